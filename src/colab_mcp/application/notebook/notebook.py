"""One tab's notebook: finding cells by id, and edits that don't overwrite what a person typed."""

from collections.abc import AsyncGenerator
from dataclasses import replace

from colab_mcp.application.waiting import Queue
from colab_mcp.domain.cells import CUT_MARK, Cell, Sight, fingerprint
from colab_mcp.domain.errors import BridgeError, NoSuchCell, PageError, PageRefused
from colab_mcp.domain.ports import Page

_END = 1_000_000


class SourceChanged(BridgeError):
    def __init__(self, cell: Cell) -> None:
        super().__init__(
            "Nothing was changed: this cell was edited in the tab since you last saw it. Here is "
            "its current source. Take that edit into account, and call again."
        )
        self.cell = cell


class Notebook:
    """Lives as long as one connection, since an id doesn't identify a notebook.

    Callers take a place in `turns` around each step that must keep the order of the calls.
    """

    def __init__(self, page: Page) -> None:
        self.page = page
        self.turns = Queue()
        self.swept = False
        """Whether the notebook is known to hold no stranded temporary cell."""
        # The page has no look-up by id. These are the ids as last seen: hints, since a person
        # can rearrange cells at any time.
        self._ids: list[str] = []
        self._sights: dict[str, Sight] = {}
        self._written: dict[str, int] = {}

    async def all_cells(self, deadline: float | None = None) -> list[Cell]:
        cells = await self.page.cells(deadline=deadline)
        self._ids = [cell.id for cell in cells]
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
        self._place(cell_id, index)
        self._wrote(cell_id, source)
        return cell_id

    async def update(self, cell_id: str, content: str) -> None:
        cell = await self._unchanged(cell_id)
        sight = self._sights.get(cell_id)
        if _has_new_cut_mark(content, cell) or (
            sight and sight.is_echoed_cut_by(content, cell.source)
        ):
            raise BridgeError(
                "Nothing was changed: this source was shown cut, and writing it back would lose "
                "the rest. Use edit_cell to change a part, or read all of it with read_cell."
            )
        await self.page.update(cell_id, content)
        self._wrote(cell_id, content)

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
        changed, sight = self._has_changed(cell), self._sights.get(cell_id)
        await self.page.update(cell_id, edited.source)
        self._wrote(cell_id, edited.source, sight.hidden if sight else 0)
        return edited if changed else None

    async def move(self, cell_id: str, index: int) -> None:
        # A move loses nothing, so the ids as last seen are check enough, and it takes one trip.
        if cell_id not in self._ids or index >= len(self._ids):
            await self._check_move(cell_id, index)
        try:
            await self.page.move(cell_id, index)
        except PageRefused:
            await self._check_move(cell_id, index)
            raise
        self._place(cell_id, index)

    async def delete(self, cell_id: str) -> None:
        await self._unchanged(cell_id)
        await self.remove(cell_id)

    async def remove(self, cell_id: str) -> None:
        """Delete a cell with no look at what it holds."""
        await self.page.delete(cell_id)
        if self._ids == [cell_id] and any(c.id == cell_id for c in await self.all_cells()):
            raise PageRefused("The page kept this cell, its only one. Empty it with update_cell.")
        self._ids = [known for known in self._ids if known != cell_id]
        self._sights.pop(cell_id, None)
        self._written.pop(cell_id, None)

    def shown(self, cell: Cell, text: str, *, told_of_change: bool = False) -> None:
        """Note what the agent saw. A cut source may hide an edit, so it doesn't stand for one."""
        hidden = 0 if text == cell.source else max(len(cell.source) - len(text), 1)
        sight = self._sights.get(cell.id)
        if sight and hidden and not told_of_change:
            seen_whole = not sight.hidden and not self._has_changed(cell)
            self._sights[cell.id] = sight if seen_whole else replace(sight, hidden=hidden)
        else:
            self._sights[cell.id] = Sight(fingerprint(cell.source), hidden, self.wrote(cell.id))

    def is_as_written(self, cell: Cell) -> bool:
        """Whether the cell's source is what the bridge last wrote there on this connection."""
        return self._written.get(cell.id) == fingerprint(cell.source)

    def wrote(self, cell_id: str) -> bool:
        return cell_id in self._sights and self._sights[cell_id].written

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
        if cells and start <= len(self._ids):
            stop = end + 1 if len(cells) > end - start else None
            self._ids[start:stop] = [cell.id for cell in cells]
        return cells

    async def _unchanged(self, cell_id: str) -> Cell:
        cell = await self.find(cell_id)
        if self._has_changed(cell):
            raise SourceChanged(cell)
        return cell

    async def _check_move(self, cell_id: str, index: int) -> None:
        cells = await self.all_cells()
        if all(cell.id != cell_id for cell in cells):
            raise NoSuchCell(cell_id)
        if index >= len(cells):
            raise _past_the_end(index, len(cells), f"The last index is {len(cells) - 1}.")

    def _has_changed(self, cell: Cell) -> bool:
        sight = self._sights.get(cell.id)
        return sight is not None and sight.fingerprint != fingerprint(cell.source)

    def _wrote(self, cell_id: str, source: str, hidden: int = 0) -> None:
        self._sights[cell_id] = Sight(fingerprint(source), hidden, written=True)
        self._written[cell_id] = fingerprint(source)

    def _place(self, cell_id: str, index: int) -> None:
        if cell_id in self._ids:
            self._ids.remove(cell_id)
        self._ids.insert(index, cell_id)


def _has_new_cut_mark(content: str, cell: Cell) -> bool:
    return any(mark not in cell.source for mark in CUT_MARK.findall(content))


def _past_the_end(index: int, length: int, advice: str) -> BridgeError:
    return BridgeError(f"cellIndex {index} is past the end of these {length} cells. {advice}")
