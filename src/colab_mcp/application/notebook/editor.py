"""One agent's edits, which never overwrite what it hasn't seen."""

from collections.abc import Sequence
from dataclasses import replace

from colab_mcp.application.notebook.notebook import KEPT_LAST, Notebook
from colab_mcp.domain.cells import Cell, fingerprint
from colab_mcp.domain.edit_guard import EditGuard
from colab_mcp.domain.errors import BridgeError, NoSuchCell, PageRefused


class Editor:
    """Made when a call arrives. What the agent is shown later can't have informed that call."""

    def __init__(self, notebook: Notebook, guard: EditGuard) -> None:
        self.notebook = notebook
        self.guard = guard
        self.asked = guard.now
        guard.as_found = notebook.as_found

    async def add(self, source: str, language: str | None, index: int | None = None) -> str:
        cell_id = await self.notebook.add(source, language, index)
        self.guard.wrote(cell_id, source)
        return cell_id

    async def update(self, cell_id: str, content: str) -> None:
        cell = await self.notebook.find(cell_id)
        if fingerprint(content) != fingerprint(cell.source):
            self.guard.check([cell], self.asked)
            self.guard.check_not_cut(cell, content)
        await self.notebook.write(cell_id, content)
        self.guard.wrote(cell_id, content)

    async def edit(self, cell_id: str, old: str, new: str) -> Cell | None:
        """Replace the one `old`. Returns the cell if it holds an edit that the agent missed."""
        cell = await self.notebook.find(cell_id)
        first = cell.source.find(old)
        if first < 0 or cell.source.find(old, first + 1) >= 0:
            raise BridgeError(
                "Nothing was changed: oldText "
                + ("is not in the cell" if first < 0 else "occurs more than once in the cell")
                + '. Give text that occurs exactly once; read_cell with part="source" shows it.'
            )
        edited = replace(cell, source=cell.source.replace(old, new))
        await self.notebook.write(cell_id, edited.source)
        if self.guard.has_changed(cell):
            return edited
        # Replacing a part tells the agent nothing about the rest of a cell that it hasn't seen.
        if self.guard.knows(cell) or old == cell.source:
            self.guard.wrote(cell_id, edited.source, whole=False)
        return None

    async def delete(self, cell_id: str) -> None:
        self.guard.check([await self.notebook.find(cell_id)], self.asked)
        await self.notebook.remove(cell_id)
        self.guard.forget(cell_id)

    async def delete_all(self, cell_ids: Sequence[str]) -> int:
        """Delete these cells, or none if one is missing or guarded. Returns their number."""
        cells = {cell.id: cell for cell in await self.notebook.all_cells()}
        cell_ids = list(dict.fromkeys(cell_ids))
        if missing := [cell_id for cell_id in cell_ids if cell_id not in cells]:
            raise BridgeError(f"Nothing was changed. {NoSuchCell(missing[0])}", missing=missing)
        self.guard.check([cells[cell_id] for cell_id in cell_ids], self.asked)
        kept = await self.notebook.remove_all(cell_ids)
        for cell_id in set(cell_ids).difference(kept):
            self.guard.forget(cell_id)
        if kept:
            deleted = len(cell_ids) - len(kept)
            why = KEPT_LAST if len(cells) - deleted == 1 else "The page didn't delete every cell."
            raise PageRefused(why, deleted=deleted, kept=kept)
        return len(cell_ids)
