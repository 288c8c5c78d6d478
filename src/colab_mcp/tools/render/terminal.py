"""What a terminal would be showing once it had received some text."""

import re

# ECMA-48: control sequences (CSI), operating system commands (OSC), and short escapes.
_ANSI = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]?|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~]?)")
_MOVES = re.compile(r"(\r|\x08+|\x1b\[[0-9]{0,4}[ABFGK])")
_BELLS = ("\x00", "\x07")


def redraws(text: str) -> bool:
    """Whether `text` goes back over what it wrote, as a progress bar does."""
    if "\r" not in text and "\x08" not in text and "\x1b" not in text:
        return False
    return _MOVES.search(text.replace("\r\n", "\n")) is not None


def render(text: str) -> str:
    """Drop colours, and keep only the last state of each line that was redrawn."""
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    if not redraws(text):
        return _plain(text)
    screen = _Screen()
    for position, piece in enumerate(_MOVES.split(text)):
        if position % 2:
            screen.move(piece)
        elif piece:
            screen.write(_plain(piece))
    return screen.text()


def _plain(text: str) -> str:
    if "\x1b" in text:
        text = _ANSI.sub("", text)
    for bell in _BELLS:
        text = text.replace(bell, "")
    return text


class _Screen:
    """Lines and a cursor. Text at the start of a line replaces the line: no remnants stay."""

    def __init__(self) -> None:
        self._lines: list[list[str]] = [[]]
        self._redrawn: set[int] = set()
        self._row = 0
        self._at_start = False

    def write(self, text: str) -> None:
        for position, line in enumerate(text.split("\n")):
            if position:
                self._go(self._row + 1)
            if line:
                if self._at_start:
                    self._clear()
                self._lines[self._row].append(line)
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
        lines = ["".join(pieces) for pieces in self._lines]
        # A bar pads itself with spaces to cover its earlier state.
        for row in self._redrawn:
            lines[row] = lines[row].rstrip(" ")
        while len(lines) > self._row + 1 and not lines[-1]:
            lines.pop()
        return "\n".join(lines)

    def _go(self, row: int) -> None:
        if row == len(self._lines):
            self._lines.append([])
        self._row, self._at_start = row, True

    def _clear(self) -> None:
        if self._lines[self._row]:
            self._lines[self._row] = []
            self._redrawn.add(self._row)

    def _erase(self, count: int) -> None:
        pieces = self._lines[self._row]
        while count and pieces and not self._at_start:
            last = pieces.pop()
            if len(last) <= count:
                count -= len(last)
            else:
                # Short pieces keep a spinner at the end of a huge line from copying that line.
                kept, count = last[:-count], 0
                pieces.extend(kept[start : start + 256] for start in range(0, len(kept), 256))
