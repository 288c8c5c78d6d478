"""What a terminal would be showing once it had received some text.

Text is read a slice at a time. A regular expression holds the interpreter's lock until it
returns, so one pass over a huge log would stall every other thread.
"""

import re
from collections.abc import Iterator

# ECMA-48: control sequences (CSI), operating system commands (OSC), and short escapes.
_ANSI = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]?|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~]?)")
_MOVES = re.compile(r"(\r|\x08+|\x1b\[[0-9]{0,4}[ABFGK])")
_UP = re.compile(r"\x1b\[[0-9]{0,4}[AF]")
_CURSOR_CODES = ("\r", "\x08", "\x1b")
_BELLS = ("\x00", "\x07")
_SLICE = 1 << 16


def redraws(text: str) -> bool:
    """Whether `text` goes back over what it wrote, as a progress bar does."""
    return _has_any(text, _CURSOR_CODES) and any(map(_MOVES.search, _slices(text)))


def climbs(text: str) -> bool:
    """Whether `text` goes back to lines that it had ended, as nested bars do."""
    return _has_any(text, ("\x1b",)) and any(map(_UP.search, _slices(text)))


def render(text: str) -> str:
    """Drop colours, and keep only the last state of each line that was redrawn."""
    if not _has_any(text, _CURSOR_CODES + _BELLS):
        return text
    if not redraws(text):
        return "".join([_plain(part) for part in _slices(text)])
    screen = _Screen()
    for part in _slices(text):
        for position, piece in enumerate(_MOVES.split(part)):
            if position % 2:
                screen.move(piece)
            elif piece:
                screen.write(_plain(piece))
    return screen.text()


def _has_any(text: str, characters: tuple[str, ...]) -> bool:
    return any(
        text.find(character, start, start + 16 * _SLICE) >= 0
        for start in range(0, len(text), 16 * _SLICE)
        for character in characters
    )


def _slices(text: str) -> Iterator[str]:
    """Parts that split no control code, with every line ending in a plain newline."""
    start = 0
    while start < len(text):
        end = start + _SLICE
        if end < len(text):
            before_code = max(text.rfind(code, start, end) for code in "\r\x1b")
            end = before_code if before_code > start else end
        yield text[start:end].replace("\r\n", "\n")
        start = end


def _plain(text: str) -> str:
    if "\x1b" in text:
        text = _ANSI.sub("", text)
    for bell in _BELLS:
        text = text.replace(bell, "")
    return text


class _Screen:
    """Lines and a cursor. Text at the start of a line replaces the line: no remnants stay."""

    def __init__(self) -> None:
        self._lines = [""]
        self._row = 0
        # The cursor's line is kept in pieces, so that adding to a long line doesn't copy it.
        self._pieces: list[str] = []
        self._at_start = False
        self._redrawn = False

    def write(self, text: str) -> None:
        for position, line in enumerate(text.split("\n")):
            if position:
                self._go(self._row + 1)
            if line:
                if self._at_start:
                    self._clear()
                self._pieces.append(line)
                self._at_start = False

    def move(self, code: str) -> None:
        if code[0] == "\x08":
            self._erase(len(code))
        elif code[-1] in "\rG":
            self._at_start = True
        elif code[-1] == "K":
            if self._at_start or code[2] in "12":
                self._clear()
        elif code[-1] == "B":
            self._go(min(self._row + int(code[2:-1] or 1), len(self._lines) - 1))
        else:
            self._go(max(self._row - int(code[2:-1] or 1), 0))

    def text(self) -> str:
        self._go(self._row)
        lines = self._lines
        while len(lines) > self._row + 1 and not lines[-1]:
            lines.pop()
        # Taking the lines off in blocks also frees them in blocks.
        blocks = []
        while lines:
            blocks.append("\n".join(lines[-4096:]))
            del lines[-4096:]
        return "\n".join(reversed(blocks))

    def _go(self, row: int) -> None:
        line = "".join(self._pieces)
        # A bar pads itself with spaces to cover its earlier state.
        self._lines[self._row] = line.rstrip(" ") if self._redrawn else line
        if row == len(self._lines):
            self._lines.append("")
        self._pieces = [self._lines[row]] if self._lines[row] else []
        self._row, self._at_start, self._redrawn = row, True, False

    def _clear(self) -> None:
        if self._pieces:
            self._pieces, self._redrawn = [], True

    def _erase(self, count: int) -> None:
        pieces = self._pieces
        while count and pieces and not self._at_start:
            last = pieces.pop()
            if len(last) <= count:
                count -= len(last)
            else:
                # Short pieces keep a spinner at the end of a huge line from copying that line.
                kept, count = last[:-count], 0
                pieces.extend(kept[start : start + 256] for start in range(0, len(kept), 256))
