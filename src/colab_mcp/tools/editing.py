"""Tools that change cells."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.notebook.running import refuse_to_delete_running
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.edit_guard import Guarded
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.tools.definition import CellId, Position, tool
from colab_mcp.tools.guarded import refusal, source_now
from colab_mcp.tools.render.results import Results

_ALSO_EDITED = "The cell had also been edited in the tab. This is its source now."


def editing_tools(results: Results) -> list[Tool]:
    async def in_turn(
        tab: Tab, edit: Callable[[Notebook, int], Awaitable[Json | None]]
    ) -> ToolResult:
        notebook = await tab.notebook()
        asked = notebook.guard.now
        try:
            async with notebook.turns.join():
                return results.of(tab, await edit(notebook, asked) or {})
        except Guarded as error:
            return refusal(tab, error, results)

    async def add(tab: Tab, source: str, language: str | None, index: int | None) -> ToolResult:
        async def edit(notebook: Notebook, _: int) -> Json:
            return {"newCellId": await notebook.add(source, language, index)}

        return await in_turn(tab, edit)

    @tool("adds")
    async def add_code_cell(
        tab: Tab,
        code: str,
        cell_index: Position = None,
        language: Literal["python", "r", "julia"] = "python",
    ) -> ToolResult:
        """Adds a code cell without running it. To run it too, use run_code."""
        return await add(tab, code, language, cell_index)

    @tool("adds")
    async def add_text_cell(tab: Tab, content: str, cell_index: Position = None) -> ToolResult:
        """Adds a Markdown cell."""
        return await add(tab, content, None, cell_index)

    @tool("may destroy")
    async def update_cell(tab: Tab, cell_id: CellId, content: str) -> ToolResult:
        """Replaces a cell's whole source. If the user has edited it since you saw it, refuses
        once and returns the current source.
        """
        return await in_turn(tab, lambda notebook, asked: notebook.update(cell_id, content, asked))

    @tool("may destroy")
    async def edit_cell(
        tab: Tab, cell_id: CellId, old_text: Annotated[str, Field(min_length=1)], new_text: str
    ) -> ToolResult:
        """Replaces the one occurrence of oldText in a cell. None or several is an error."""

        async def edit(notebook: Notebook, _: int) -> Json | None:
            cell = await notebook.edit(cell_id, old_text, new_text)
            if cell is None:
                return None
            room = results.room({"note": _ALSO_EDITED, "source": ""})
            return {"note": _ALSO_EDITED, "source": source_now(notebook.guard, cell, room)}

        return await in_turn(tab, edit)

    @tool("adds")
    async def move_cell(
        tab: Tab, cell_id: CellId, cell_index: Annotated[int, Field(ge=0)]
    ) -> ToolResult:
        """Moves a cell to an index."""
        return await in_turn(tab, lambda notebook, _: notebook.move(cell_id, cell_index))

    @tool("may destroy")
    async def delete_cell(
        tab: Tab, cell_id: str | None = None, cell_ids: list[str] | None = None
    ) -> ToolResult:
        """Deletes cellId, or all or none of cellIds. If the user has edited one since you saw it,
        refuses once and returns the current source.
        """

        async def edit(notebook: Notebook, asked: int) -> Json | None:
            if bool(cell_id) == bool(cell_ids):
                raise BridgeError("Nothing was changed: give either cellId or cellIds.")
            refuse_to_delete_running(tab, cell_ids or [cell_id or ""])
            if cell_id:
                await notebook.delete(cell_id, asked)
                return None
            return {"deleted": await notebook.delete_all(cell_ids or [], asked)}

        return await in_turn(tab, edit)

    return [add_code_cell, add_text_cell, update_cell, edit_cell, move_cell, delete_cell]
