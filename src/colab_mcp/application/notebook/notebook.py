"""One tab's notebook: finding cells by id, and edits that don't overwrite what a person typed."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import TypeVar

from colab_mcp.application.waiting import Queue
from colab_mcp.domain.cell_memory import CellMemory
from colab_mcp.domain.cells import Cell, fingerprint
from colab_mcp.domain.edit_guard import EditGuard
from colab_mcp.domain.errors import BridgeError, NoSuchCell, PageError, PageRefused
from colab_mcp.domain.ports import Page

T = TypeVar("T")

MOST_AT_ONCE = 128
"""How many calls go to the page in one trip."""
_END = 1_000_000
_KEPT_LAST = "The page kept this cell, its only one. Empty it with update_cell."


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

    Callers take a place in `turns` around each step that must keep the order of the calls.
    Where a method takes `asked`, that is `guard.now` as it was when the agent's call arrived.
    """

    def __init__(self, page: Page, guard: EditGuard, memory: CellMemory) -> None:
        self.page = page
        self.guard = guard
        self.memory = memory
        self.turns = Queue()
        self.swept = False
        """Whether the notebook is known to hold no stranded temporary cell."""
        self.keeps_order = True
        """False once the page has been seen to serve two calls in another order than they came."""
        self.answers_runs = True
        """False once a cell has been seen to end with no reply to its run."""
        # The page has no look-up by id. These are the ids as last seen: hints, since a person
        # can rearrange cells at any time.
        self._ids: list[str] = []
        self._written: dict[str, int] = {}
        self._rewritten: set[str] = set()
        guard.attach()

    async def all_cells(self, deadline: float | None = None) -> list[Cell]:
        cells = await self.page.cells(deadline=deadline)
        self._ids = [cell.id for cell in cells]
        self.guard.read(cells, to_the_end=True)
        self.memory.learn(cells)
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

    async def walk(
        self, start: int, end: int | None, *, outputs: bool
    ) -> AsyncGenerator[tuple[int, Cell], None]:
        """As `scan`, for a caller that gives the agent the id of every cell."""
        async with aclosing(self.scan(start, end, outputs=outputs)) as cells:
            async for index, cell in cells:
                self.guard.listed(cell)
                yield index, cell

    async def scan(
        self, start: int, end: int | None, *, outputs: bool
    ) -> AsyncGenerator[tuple[int, Cell], None]:
        """Indexes and cells, fetched in growing windows so that a reader may stop early."""
        end = _END if end is None else end
        if end < start:
            raise BridgeError(f"cellIndexEnd ({end}) is below cellIndexStart ({start}).")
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
        last_cells = await self._slice(start, _END, False)
        return start + len(last_cells) if last_cells else len(await self.all_cells())

    async def add(self, source: str, language: str | None, index: int | None = None) -> str:
        """Insert a cell, by default at the end. What the page does past the end is unknown."""
        if index != 0:
            length = await self.length()
            if index is not None and index > length:
                raise _past_the_end(index, length, "Leave it out to append.")
            index = length if index is None else index
        return await self.insert(index, source, language)

    async def insert(self, index: int, source: str, language: str | None) -> str:
        """Insert a cell at an index that is known to be good."""
        cell_id = await self.page.add(index, source, language)
        self._ids.insert(index, cell_id)
        self._wrote(cell_id, source)
        return cell_id

    async def update(self, cell_id: str, content: str, asked: int | None = None) -> None:
        cell = await self.find(cell_id)
        if fingerprint(content) != fingerprint(cell.source):
            self.guard.check([cell], asked)
            self.guard.check_not_cut(cell, content)
        await self.write(cell_id, content)

    async def write(self, cell_id: str, source: str) -> None:
        """Replace a source with no look at what the cell holds."""
        await self._replace_source(cell_id, source)
        self._wrote(cell_id, source)

    async def edit(self, cell_id: str, old: str, new: str) -> Cell | None:
        """Replace the one `old`. Returns the cell if it holds an edit that the agent missed."""
        cell = await self.find(cell_id)
        first = cell.source.find(old)
        if first < 0 or cell.source.find(old, first + 1) >= 0:
            raise BridgeError(
                "Nothing was changed: oldText "
                + ("is not in the cell" if first < 0 else "occurs more than once in the cell")
                + '. Give text that occurs exactly once; read_cell with part="source" shows it.'
            )
        edited = replace(cell, source=cell.source.replace(old, new))
        await self._replace_source(cell_id, edited.source)
        self._written[cell_id] = fingerprint(edited.source)
        if self.guard.has_changed(cell):
            return edited
        # Replacing a part tells the agent nothing about the rest of a cell that it hasn't seen.
        if self.guard.knows(cell) or old == cell.source:
            self.guard.wrote(cell_id, edited.source, whole=False)
        return None

    async def move(self, cell_id: str, index: int) -> None:
        """A move loses nothing, so it is sent at once, with a read that shows whether it worked."""
        if cell_id not in self._ids or index >= len(self._ids):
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

    async def delete(self, cell_id: str, asked: int | None = None) -> None:
        self.guard.check([await self.find(cell_id)], asked)
        await self.remove(cell_id)

    async def delete_all(self, cell_ids: Sequence[str], asked: int | None = None) -> int:
        """Delete these cells, or none if one is missing or guarded. Returns their number."""
        cells = {cell.id: cell for cell in await self.all_cells()}
        cell_ids = list(dict.fromkeys(cell_ids))
        if missing := [cell_id for cell_id in cell_ids if cell_id not in cells]:
            raise BridgeError(f"Nothing was changed. {NoSuchCell(missing[0])}", missing=missing)
        self.guard.check([cells[cell_id] for cell_id in cell_ids], asked)
        if kept := await self.remove_all(cell_ids):
            why = _KEPT_LAST if len(self._ids) == 1 else "The page didn't delete every cell."
            raise PageRefused(why, deleted=len(cell_ids) - len(kept), kept=kept)
        return len(cell_ids)

    async def remove(self, cell_id: str) -> None:
        """Delete a cell with no look at what it holds."""
        await self.page.delete(cell_id)
        if self._ids == [cell_id] and any(c.id == cell_id for c in await self.all_cells()):
            raise PageRefused(_KEPT_LAST)
        self._forget({cell_id})

    async def remove_all(self, cell_ids: Sequence[str]) -> list[str]:
        """Delete cells with no look at what they hold. Returns those that the page kept."""
        for trip in in_trips(cell_ids):
            await together(map(self.page.delete, trip))
        left = {cell.id for cell in await self.all_cells()}
        self._forget(set(cell_ids) - left)
        return [cell_id for cell_id in cell_ids if cell_id in left]

    def is_as_written(self, cell: Cell) -> bool:
        """Whether the cell's source is what the bridge last wrote there on this connection."""
        return self._written.get(cell.id) == fingerprint(cell.source)

    def was_rewritten(self, cell: Cell) -> bool:
        """Whether the bridge has replaced the cell's source on this connection."""
        return cell.id in self._rewritten

    async def _replace_source(self, cell_id: str, source: str) -> None:
        self._rewritten.add(cell_id)
        await self.page.update(cell_id, source)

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
        joins_up = bool(cells) and start <= len(self._ids)
        to_the_end = len(cells) <= end - start
        if joins_up:
            self._ids[start : None if to_the_end else end + 1] = [cell.id for cell in cells]
        self.guard.read(cells, to_the_end=joins_up and to_the_end)
        self.memory.learn(cells)
        return cells

    async def _index_of(self, cell_id: str) -> int:
        await self.all_cells()
        if cell_id not in self._ids:
            raise NoSuchCell(cell_id)
        return self._ids.index(cell_id)

    async def _check_move(self, cell_id: str, index: int) -> None:
        await self._index_of(cell_id)
        if index >= (length := len(self._ids)):
            raise _past_the_end(index, length, f"The last index is {length - 1}.")

    def _wrote(self, cell_id: str, source: str) -> None:
        self._written[cell_id] = fingerprint(source)
        self.guard.wrote(cell_id, source)

    def _forget(self, cell_ids: set[str]) -> None:
        self._ids = [known for known in self._ids if known not in cell_ids]
        for cell_id in cell_ids:
            self._written.pop(cell_id, None)
            self._rewritten.discard(cell_id)
            self.guard.forget(cell_id)
            self.memory.forget(cell_id)


def _past_the_end(index: int, length: int, advice: str) -> BridgeError:
    return BridgeError(f"cellIndex {index} is past the end of these {length} cells. {advice}")
