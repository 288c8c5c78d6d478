"""Which cell of a file is which cell of the notebook, in time that grows with their number."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from colab_mcp.domain.cells import Cell, fingerprint
from colab_mcp.domain.ordering import longest_rise

_CANDIDATES = 20
_COMPARED_CHARACTERS = 4000


@dataclass(slots=True)
class _Entry:
    index: int
    cell: Cell
    text: int
    gap: int = -1
    """The index in the notebook of the nearest matched cell above, among those that stay put."""


def match(in_file: Sequence[Cell], in_tab: Sequence[Cell]) -> dict[int, int]:
    """For each cell of the file that has a counterpart of its kind, that one's index in the tab.

    The evidence, strongest first, is an equal source, an equal id, and the same place between
    cells that are already matched.
    """
    ours, theirs = (
        [_Entry(index, cell, fingerprint(cell.source)) for index, cell in enumerate(cells)]
        for cells in (in_file, in_tab)
    )
    pairs: dict[int, int] = {}

    def groups(key: Callable[[_Entry], Hashable]) -> Iterator[tuple[list[_Entry], list[_Entry]]]:
        """The unmatched cells of each side that share a key."""
        found: dict[Hashable, tuple[list[_Entry], list[_Entry]]] = defaultdict(lambda: ([], []))
        for side, (entries, taken) in enumerate(((ours, set(pairs)), (theirs, {*pairs.values()}))):
            for entry in entries:
                if entry.index not in taken:
                    found[entry.cell.is_code, key(entry)][side].append(entry)
        return (group for group in found.values() if all(group))

    def pair(key: Callable[[_Entry], Hashable], *, only_unique: bool = False) -> None:
        for left, right in groups(key):
            if not only_unique or len(left) == len(right) == 1:
                pairs.update(_most_alike(left, right))

    def mark_gaps() -> None:
        staying = longest_rise([pairs[index] for index in sorted(pairs)])
        for entries, place in ((ours, pairs.get), (theirs, int)):
            gap = -1
            for entry in entries:
                if (index := place(entry.index)) is not None and index in staying:
                    gap = index
                entry.gap = gap

    pair(lambda entry: (entry.cell.id, entry.text))
    pair(lambda entry: entry.text, only_unique=True)
    pair(lambda entry: entry.cell.id)
    # A source that occurs several times is matched by its place first, which saves moves.
    mark_gaps()
    pair(lambda entry: (entry.gap, entry.text))
    pair(lambda entry: entry.text)
    mark_gaps()
    pair(lambda entry: entry.gap)
    return pairs


def likeness(first: Cell, second: Cell) -> float:
    """The share of their words that two cells have in common, from 0 to 1."""
    words, others = (
        set(re.findall(r"\w+", cell.source[:_COMPARED_CHARACTERS])) for cell in (first, second)
    )
    return len(words & others) / (len(words | others) or 1)


def _most_alike(left: list[_Entry], right: list[_Entry]) -> Iterator[tuple[int, int]]:
    """Pair every cell of the shorter list with one of the longer, keeping the order of both."""
    fewer, more = sorted((left, right), key=len)
    start = 0
    for done, entry in enumerate(fewer):
        spare = min(len(more) - start - (len(fewer) - done), _CANDIDATES)
        if spare:
            scores = [likeness(entry.cell, other.cell) for other in more[start : start + spare + 1]]
            start += scores.index(max(scores))
        other = more[start]
        yield (entry.index, other.index) if fewer is left else (other.index, entry.index)
        start += 1
