"""Moves that put cells in order, on a page that may serve calls sent together in any order."""

from bisect import bisect_left
from collections.abc import Collection, Sequence

Move = tuple[str, int]
"""A cell's id, and the index that it has afterwards."""


def longest_rise(numbers: Sequence[int]) -> set[int]:
    """The members of a longest increasing subsequence of distinct numbers."""
    ends: list[int] = []
    previous: dict[int, int | None] = {}
    for number in numbers:
        length = bisect_left(ends, number)
        previous[number] = ends[length - 1] if length else None
        ends[length : length + 1] = [number]
    members, member = set(), ends[-1] if ends else None
    while member is not None:
        members.add(member)
        member = previous[member]
    return members


class Disorder:
    """How far a notebook is from having the `wanted` cells in order, after those in `below`.

    Only wanted cells are ever moved, so all others keep their order whatever goes wrong.
    """

    def __init__(
        self, current: Sequence[str], wanted: Sequence[str], below: Collection[str] = ()
    ) -> None:
        self._current = current
        self._index = {cell_id: index for index, cell_id in enumerate(current)}
        self._wanted = [cell_id for cell_id in wanted if cell_id in self._index]
        self._floor = max((self._index.get(cell_id, -1) for cell_id in below), default=-1)

    def fewest_moves(self) -> list[Move]:
        """Moves that are right only if the page serves them in this order."""
        indexes = [self._index[cell_id] for cell_id in self._wanted]
        staying = longest_rise([index for index in indexes if index > self._floor])
        order, moves = list(self._current), []
        previous = self._current[self._floor] if self._floor >= 0 else None
        for cell_id in self._wanted:
            if self._index[cell_id] not in staying:
                order.remove(cell_id)
                index = min(staying) if previous is None else order.index(previous) + 1
                order.insert(index, cell_id)
                moves.append((cell_id, index))
            previous = cell_id
        return moves

    def rounds(self) -> list[list[Move]]:
        """Rounds of moves that are right in whatever order each round is served."""
        return min([[move] for move in self.fewest_moves()], self._halving(), key=len)

    def _halving(self) -> list[list[Move]]:
        """Moving a range's first half to its start splits it in two, in whatever order it is done.

        Ranges that don't overlap are split in the same round, so n cells take log2(n) rounds.
        """
        places = sorted(self._index[cell_id] for cell_id in self._wanted)
        wrong = [
            position
            for position, (cell_id, place) in enumerate(zip(self._wanted, places, strict=True))
            if self._index[cell_id] != place or place < self._floor
        ]
        if not wrong:
            return []
        cells = self._wanted[wrong[0] : wrong[-1] + 1]
        last = max(places[wrong[-1]], self._floor)
        start, rounds = last + 1 - len(cells), []
        if places[wrong[0]] != start:
            # Other cells lie among these, so these are first gathered at the range's end.
            rounds.append([(cell_id, last) for cell_id in cells])
        ranges = [(start, cells)]
        while ranges := [(at, ids) for at, ids in ranges if len(ids) > 1]:
            halves = [(at, ids[: len(ids) // 2], ids[len(ids) // 2 :]) for at, ids in ranges]
            rounds.append([(cell_id, at) for at, first, _ in halves for cell_id in first])
            ranges = [
                half
                for at, first, rest in halves
                for half in ((at, first), (at + len(first), rest))
            ]
        return rounds
