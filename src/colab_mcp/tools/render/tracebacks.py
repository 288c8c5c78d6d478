"""Tracebacks, as IPython 7, later IPythons and Python itself write them."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from colab_mcp.domain.jsontext import Json, joined
from colab_mcp.tools.render.fold import Fold
from colab_mcp.tools.render.terminal import render

# A heading, such as `File a.py:3, in f(x)`, `Cell In[1], line 3` or `a.py in f(x)`, and then
# numbered lines of code.
_IPYTHON_FRAME = re.compile(
    r"^(?:File (?P<path>.{1,300}?):\d+(?:, in |$)|Cell In ?\[|(?P<old_path>\S+|<.{1,40}>) in )"
    r"(?P<function>[\w.<>]*).*\n"
    r"(?:(?:(?: +|-*> *)\d+(?: .*)?| +\(\.\.\.\).*| +\[\.\.\. skipping .*)?\n)++",
    re.MULTILINE,
)
# Each line may have a prefix, such as the bars of an exception group or `[rank0]:`. TensorFlow puts
# an empty line between frames.
_PYTHON_FRAME = re.compile(
    r'^(?P<prefix>.{0,20}?)  File "(?P<path>[^"\n]+)", line (?P<line>\d+), in (?P<function>\S+).*\n'
    r'(?:(?P=prefix)    .*\n)*+(?:\n(?=(?P=prefix)  File "))?',
    re.MULTILINE,
)
_ARROW = re.compile(r"^-*> *(\d+)", re.MULTILINE)
_LIBRARY = re.compile(
    r".*[/\\](?:site|dist)-packages[/\\]|.*/lib/python[\d.]+/|(?=<frozen |<decorator-gen-)"
    r"|(?=\w.*\.(?:pyx|pxi|pxd)$)"
)
_NO_MESSAGE = re.compile(r"(?!KeyboardInterrupt)[\w.]+:? ?$", re.MULTILINE)
# Colab ends an ImportError with advice about a button in the tab.
_BUTTON_ADVICE = "-" * 75 + "\nNOTE: If your import is failing"


class _Frame(NamedTuple):
    start: int
    end: int
    library_place: str
    """Its file, line and function, if it is in a library."""


def read_error(record: Json) -> tuple[str, str, str]:
    """An error record's traceback, the exception's name, and its message."""
    name, value = render(joined(record.get("ename"))), render(joined(record.get("evalue")))
    frames = record.get("traceback")
    text = render("\n".join(map(str, frames)) if isinstance(frames, list) else joined(frames))
    # IPython opens a traceback with a rule of dashes.
    text = text.partition(_BUTTON_ADVICE)[0].lstrip("-\n").rstrip("\n")
    if not text or name not in text:
        text = f"{text}\n{name}: {value}".lstrip("\n")
    if value == "ignored":
        # Colab saved this word in place of the message, which also ends the traceback.
        starts = re.finditer(rf"^[\w.]*{re.escape(name[:200])}(?:: ?|$)", text, re.MULTILINE)
        value = text[max((start.end() for start in starts), default=len(text)) :].strip()
    return text, name, value


def folds(text: str) -> Iterator[Fold]:
    """Runs of library frames, and frames that a recursion repeats."""
    for padding in re.finditer(r"(?<=\w)  +(?= Traceback \(most recent call last\))", text):
        yield Fold(*padding.span())
    for stack in _stacks(text):
        # Where an exception has no message, the line that raised it is all that explains it.
        if _NO_MESSAGE.match(text, stack[-1].end):
            stack.pop()
        first_starts: dict[str, int] = {}
        repeats = {
            frame
            for frame in stack
            if first_starts.setdefault(text[frame.start : frame.end], frame.start) < frame.start
        }
        marked = [(bool(frame.library_place) or frame in repeats, frame) for frame in stack]
        for is_folded, group in groupby(marked, lambda pair: pair[0]):
            if is_folded:
                frames = [frame for _, frame in group]
                yield Fold(frames[0].start, frames[-1].end, _what(frames, frames[-1] == stack[-1]))


def _what(frames: list[_Frame], ends_stack: bool) -> str:
    in_libraries = sum(bool(frame.library_place) for frame in frames)
    kind = {0: "repeated", len(frames): "library"}.get(in_libraries, "repeated or library")
    what = f"{len(frames)} {kind} frame{'s' * (len(frames) > 1)}"
    place = frames[-1].library_place
    return f"{what} (to {place})" if place and ends_stack else what


def _stacks(text: str) -> Iterator[list[_Frame]]:
    """Each run of adjacent frames. A chained exception has one for each link."""
    for pattern in (_IPYTHON_FRAME, _PYTHON_FRAME):
        stack: list[_Frame] = []
        for match in pattern.finditer(text):
            if stack and stack[-1].end != match.start():
                yield stack
                stack = []
            stack.append(_Frame(*match.span(), _library_place(match)))
        if stack:
            yield stack


def _library_place(frame: re.Match[str]) -> str:
    parts = frame.groupdict()
    path = (parts["path"] or parts.get("old_path") or "")[-300:]
    if not (root := _LIBRARY.match(path)):
        return ""
    arrow = _ARROW.search(frame[0])
    line = parts.get("line") or (arrow and arrow[1])
    function = parts["function"][:60]
    return f"{path[root.end() :]}{f':{line}' if line else ''}{function and ' in '}{function}"
