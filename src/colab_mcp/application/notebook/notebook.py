"""One tab's notebook: finding cells by id, and changing them."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

from colab_mcp.application.waiting import Place, Queue
from colab_mcp.domain.cells import Cell, fingerprint
from colab_mcp.domain.errors import BridgeError, NoSuchCell, PageError, PageRefused
from colab_mcp.domain.ports import Page

T = TypeVar("T")

MOST_AT_ONCE = 128
"""How many calls go to the page in one trip."""
_END = 1_000_000
_JUST_NOW = 1.0
KEPT_LAST = "The page kept this cell, its only one. Empty it with update_cell."


async def together(calls: Iterable[Awaitable[T]]) -> list[T | PageRefused]:
    """Send calls in one trip, in order. Any failure but a refusal is raised once all have ended."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    everything = asyncio.gather(*tasks, return_exceptions=True)
    try:
        # Cancelled directly, `gather` raises a cancellation that no anyio scope knows as its own,
        # and that ends the server.
        results = await asyncio.shield(everything)
    finally:
        for task in tasks:
            task.cancel()
    outcomes: list[T | PageRefused] = []
    for outcome in results:
        if isinstance(outcome, BaseException) and not isinstance(outcome, PageRefused):
            raise outcome
        outcomes.append(outcome)
    return outcomes


def in_trips(items: Sequence[T]) -> list[Sequence[T]]:
    return [items[start : start + MOST_AT_ONCE] for start in range(0, len(items), MOST_AT_ONCE)]


class Notebook:
    """Lives as long as one connection, since an id doesn't identify a notebook.

    Callers take a `turn` around each step that must keep the order of the calls. Nothing here
    looks at what it replaces: an agent's changes go through its `Editor`.
    """

    def __init__(self, page: Page, counted: dict[str, int]) -> None:
        self.page = page
        self.own_id: str | None = None
        """The bridge's cell. It is kept last and left out of every read, so it shifts no index."""
        self.as_found: dict[str, int] = {}
        """Each cell's fingerprint at its first read. A cell that turns up later is the user's."""
        self.answers_runs = True
        """False once a cell has been seen to end with no reply to its run."""
        # The page has no look-up by id. These are the ids as last seen: hints, since a person
        # can rearrange cells at any time.
        self._ids: list[str] = []
        self._written: dict[str, int] = {}
        self._rewritten: set[str] = set()
        self._counted = counted
        """The fingerprint of each cell that was seen with an execution count, in any connection."""
        self._turns: Queue[None] = Queue()
        self._end_seen_at: float | None = None

    def turn(self) -> Place[None]:
        return self._turns.join(None)

    async def all_cells(self, deadline: float | None = None) -> list[Cell]:
        cells = await self.page.cells(deadline=deadline)
        if (own := self.own_id) and own in (cell.id for cell in cells[:-1]):
            with suppress(PageRefused):  # The user has added a cell below it.
                await self.page.move(own, len(cells) - 1)
        cells = [cell for cell in cells if cell.id != own]
        self._ids = [cell.id for cell in cells]
        self._learn(cells, to_the_end=True)
        return cells

    async def find(
        self, cell_id: str, *, outputs: bool = False, deadline: float | None = None
    ) -> Cell:
        """The cell as it is now: in one small trip, if it is where it was."""
        for _ in range(3):
            if cell_id in self._ids:
                index = self._ids.index(cell_id)
                cells = await self._slice(index, index, outputs, deadline)
                if cells and cells[0].id == cell_id:
                    return cells[0]
            cell = next((c for c in await self.all_cells(deadline) if c.id == cell_id), None)
            if cell is None:
                raise NoSuchCell(cell_id)
            if not outputs:
                return cell
        raise PageError("The notebook's cells keep moving. Call again when they have settled.")

    async def scan(
        self, start: int, end: int | None, *, outputs: bool
    ) -> AsyncGenerator[tuple[int, Cell], None]:
        """Indexes and cells, fetched in growing windows so that a reader may stop early."""
        end = _END if end is None else end
        if end < start:
            raise BridgeError(f"cellIndexEnd ({end}) is below cellIndexStart ({start}).")
        if self.own_id and (end := min(end, await self.length() - 1)) < start:
            return
        width, anchor = 24 if outputs else 128, None
        while True:
            last = min(start + width, end)
            cells = await self._slice(start, last, outputs)
            if anchor and [cell.id for cell in cells[:1]] != [anchor]:
                raise PageError("Cells were added or removed during the read. Call again.")
            for position, cell in enumerate(cells):
                if position or not anchor:
                    yield start + position, cell
            if last == end or len(cells) <= last - start:
                return
            # Windows overlap by one cell, which shows whether the notebook shifted.
            start, anchor, width = last, cells[-1].id, min(width * 2, 256)

    async def length(self) -> int:
        """The number of cells, read from the last known one on rather than from all."""
        start = max(len(self._ids) - 1, 0)
        expected, last_cells = self._ids[start:], await self._slice(start, _END, False)
        # If cells have shifted, the bridge's own may be among those before the start.
        is_sure = not self.own_id or [cell.id for cell in last_cells[:1]] == expected
        return start + len(last_cells) if last_cells and is_sure else len(await self.all_cells())

    async def add(self, source: str, language: str | None, index: int | None = None) -> str:
        """Insert a cell, by default at the end. What the page does past the end is unknown."""
        if index != 0:
            length = await self.length()
            if index is not None and index > length:
                raise _past_the_end(index, length, "Leave it out to append.")
            index = length if index is None else index
        return await self.insert(index, source, language)

    async def add_own(self, source: str) -> str:
        """Its exact place is mended at the next read, so a length that was just read will do."""
        self.own_id, cell_id = None, None
        if self._end_seen_at and time.monotonic() < self._end_seen_at + _JUST_NOW:
            with suppress(PageRefused):
                cell_id = await self.page.add(len(self._ids), source, "python")
        self.own_id = cell_id or await self.page.add(await self.length(), source, "python")
        self._forget({self.own_id})
        return self.own_id

    async def read_own(self) -> Cell:
        for _ in range(2):
            with suppress(PageRefused):
                cells = await self.page.cells(len(self._ids), len(self._ids), outputs=True)
                if cells and cells[0].id == self.own_id:
                    return cells[0]
            await self.all_cells()
        raise NoSuchCell(self.own_id or "")

    async def insert(self, index: int, source: str, language: str | None) -> str:
        """Insert a cell at an index that is known to be good."""
        cell_id = await self.page.add(index, source, language)
        self._ids.insert(index, cell_id)
        self._written[cell_id] = fingerprint(source)
        return cell_id

    async def write(self, cell_id: str, source: str) -> None:
        self._rewritten.add(cell_id)
        await self.page.update(cell_id, source)
        self._written[cell_id] = fingerprint(source)

    async def move(self, cell_id: str, index: int) -> None:
        """A move loses nothing, so it is sent at once, with a read that shows whether it worked."""
        if cell_id not in self._ids or index >= len(self._ids) or self.own_id:
            await self._check_move(cell_id, index)
        moved, there = await together(
            [self.page.move(cell_id, index), self.page.cells(index, index)]
        )
        if moved is None and isinstance(there, list) and [c.id for c in there] == [cell_id]:
            self._ids = [known for known in self._ids if known != cell_id]
            self._ids.insert(index, cell_id)
        elif isinstance(moved, PageRefused):
            await self._check_move(cell_id, index)
            raise moved
        # The page may have served the read first.
        elif (now := await self._index_of(cell_id)) != index:
            raise PageError(
                f"The cell is now at index {now}, not {index}: the notebook was changed in the "
                f"tab, and has {len(self._ids)} cells."
            )

    async def remove(self, cell_id: str) -> None:
        await self.page.delete(cell_id)
        self.own_id = None if cell_id == self.own_id else self.own_id
        is_last = self._ids in ([], [cell_id]) and not self.own_id
        if is_last and any(cell.id == cell_id for cell in await self.all_cells()):
            raise PageRefused(KEPT_LAST)
        self._forget({cell_id})

    async def remove_all(self, cell_ids: Sequence[str]) -> list[str]:
        """Returns the cells that the page kept."""
        for trip in in_trips(cell_ids):
            await together(map(self.page.delete, trip))
        left = {cell.id for cell in await self.all_cells()}
        self._forget(set(cell_ids) - left)
        return [cell_id for cell_id in cell_ids if cell_id in left]

    def is_as_written(self, cell: Cell) -> bool:
        """Whether the cell's source is what the bridge last wrote there on this connection."""
        return self._written.get(cell.id) == fingerprint(cell.source)

    def is_current(self, cell: Cell) -> bool:
        """Whether no call can have changed the cell since it was read."""
        is_written_over = cell.id in self._written and not self.is_as_written(cell)
        return cell.id in self._ids and not (is_written_over or self._turns.places)

    def may_be_running(self, cell: Cell) -> bool:
        """A running cell has no count. Nor have many saved ones, so only the kernel can tell."""
        was_counted = self._counted.get(cell.id) == fingerprint(cell.source)
        return cell.count is None and (bool(cell.outputs) or was_counted)

    def was_rewritten(self, cell: Cell) -> bool:
        """Whether the bridge has replaced the cell's source on this connection."""
        return cell.id in self._rewritten

    async def _slice(
        self, start: int, end: int, outputs: bool, deadline: float | None = None
    ) -> list[Cell]:
        try:
            cells = await self.page.cells(start, end, outputs=outputs, deadline=deadline)
        except PageRefused:
            # The page may refuse a start past the end.
            if len(await self.all_cells(deadline)) > start:
                raise
            return []
        to_the_end = len(cells) <= end - start
        if any(cell.id == self.own_id for cell in cells):
            if not to_the_end or cells[-1].id != self.own_id:
                everything = await self.all_cells(deadline)
                if not outputs:
                    return everything[start : end + 1]
                cells = await self.page.cells(start, end, outputs=True, deadline=deadline)
            cells = [cell for cell in cells if cell.id != self.own_id]
            to_the_end = len(cells) <= end - start
        joins_up = bool(cells) and start <= len(self._ids)
        if joins_up:
            self._ids[start : None if to_the_end else end + 1] = [cell.id for cell in cells]
        self._learn(cells, to_the_end=joins_up and to_the_end)
        return cells

    def _learn(self, cells: list[Cell], *, to_the_end: bool) -> None:
        for cell in cells:
            if self._end_seen_at is None:
                self.as_found.setdefault(cell.id, fingerprint(cell.source))
            if cell.count is not None:
                self._counted[cell.id] = fingerprint(cell.source)
        if to_the_end:
            self._end_seen_at = time.monotonic()

    async def _index_of(self, cell_id: str) -> int:
        await self.all_cells()
        if cell_id not in self._ids:
            raise NoSuchCell(cell_id)
        return self._ids.index(cell_id)

    async def _check_move(self, cell_id: str, index: int) -> None:
        await self._index_of(cell_id)
        if index >= (length := len(self._ids)):
            raise _past_the_end(index, length, f"The last index is {length - 1}.")

    def _forget(self, cell_ids: set[str]) -> None:
        self._ids = [known for known in self._ids if known not in cell_ids]
        for cell_id in cell_ids:
            self._written.pop(cell_id, None)
            self._rewritten.discard(cell_id)
            self._counted.pop(cell_id, None)


def _past_the_end(index: int, length: int, advice: str) -> BridgeError:
    return BridgeError(f"cellIndex {index} is past the end of these {length} cells. {advice}")
