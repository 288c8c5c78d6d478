"""An output's text with its folds made, and the way back from there to the whole text."""

from bisect import bisect_right
from collections.abc import Callable, Iterator

from colab_mcp.tools.render import charts, noise, tracebacks
from colab_mcp.tools.render.fold import Fold

# The middle of a longer text is cut in any case, so only this much of each end is folded.
_REACH = 500_000
_SAMPLE = 20_000


class Folded:
    def __init__(self, whole: str, pointer: Callable[[int], str]) -> None:
        """`pointer` says how to read on from an offset in `whole`."""
        self._kept = [(0, 0)]
        """Where each stretch that is kept starts, in `text` and in the whole."""
        self._fold_starts: list[int] = []
        pieces: list[str] = []
        for start, end, what in sorted(_folds(whole), key=lambda fold: (fold.start, -fold.end)):
            length, done = self._kept[-1]
            note = what and f"[... {what} folded: {pointer(start)}]\n"
            if start >= done and end - start > len(note):
                pieces += (whole[done:start], note)
                self._fold_starts.append(start)
                self._kept.append((length + start - done + len(note), end))
        self.text = "".join([*pieces, whole[self._kept[-1][1] :]])

    def place(self, offset: int) -> int:
        """The offset in the whole of an offset in `text`. A marker stands at its fold's start."""
        index = bisect_right(self._kept, offset, key=lambda starts: starts[0]) - 1
        in_text, in_whole = self._kept[index]
        return min([in_whole + offset - in_text, *self._fold_starts[index : index + 1]])


def _folds(text: str) -> Iterator[Fold]:
    sample = text if len(text) <= 2 * _SAMPLE else text[:_SAMPLE] + text[-_SAMPLE:]
    ends = [(0, len(text))]
    if len(text) > 2 * _REACH:
        ends = [(0, text.rfind("\n", 0, _REACH) + 1)]
        ends.append((text.find("\n", len(text) - _REACH) + 1 or len(text), len(text)))
    yield from charts.folds(text)
    for start, end in ends:
        part = text[start:end]
        found = list(noise.folds(part, sample))
        if "Traceback (most recent call last)" in sample or '  File "' in sample:
            found += tracebacks.folds(part)
        yield from (Fold(start + fold.start, start + fold.end, fold.what) for fold in found)
