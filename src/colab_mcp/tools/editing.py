"""Tools that change cells."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.notebook.editor import Editor
from colab_mcp.application.tabs import Tab
from colab_mcp.application.workflows.cells import refuse_to_delete_running
from colab_mcp.domain.edit_guard import Guarded
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.tools.definition import CellId, Position, tool
from colab_mcp.tools.guarded import refusal, source_now
from colab_mcp.tools.render.results import Results

_ALSO_EDITED = "The cell had also been edited in the tab. This is its source now."


def editing_tools(results: Results) -> list[Tool]:
    async def in_turn(tab: Tab, edit: Callable[[Editor], Awaitable[Json | None]]) -> ToolResult:
        editor = await results.session.editor(tab)
        try:
            async with editor.notebook.turn():
                return results.of(tab, await edit(editor) or {})
        except Guarded as error:
            return refusal(tab, error, results)

    async def add(tab: Tab, source: str, language: str | None, index: int | None) -> ToolResult:
        async def edit(editor: Editor) -> Json:
            return {"newCellId": await editor.add(source, language, index)}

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
        return await in_turn(tab, lambda editor: editor.update(cell_id, content))

    @tool("may destroy")
    async def edit_cell(
        tab: Tab, cell_id: CellId, old_text: Annotated[str, Field(min_length=1)], new_text: str
    ) -> ToolResult:
        """Replaces the one occurrence of oldText in a cell. None or several is an error."""

        async def edit(editor: Editor) -> Json | None:
            cell = await editor.edit(cell_id, old_text, new_text)
            if cell is None:
                return None
            room = results.room({"note": _ALSO_EDITED, "source": ""})
            return {"note": _ALSO_EDITED, "source": source_now(editor.guard, cell, room)}

        return await in_turn(tab, edit)

    @tool("adds")
    async def move_cell(
        tab: Tab, cell_id: CellId, cell_index: Annotated[int, Field(ge=0)]
    ) -> ToolResult:
        """Moves a cell to an index."""
        return await in_turn(tab, lambda editor: editor.notebook.move(cell_id, cell_index))

    @tool("may destroy")
    async def delete_cell(
        tab: Tab, cell_id: str | None = None, cell_ids: list[str] | None = None
    ) -> ToolResult:
        """Deletes cellId, or all or none of cellIds. If the user has edited one since you saw it,
        refuses once and returns the current source.
        """

        async def edit(editor: Editor) -> Json | None:
            if bool(cell_id) == bool(cell_ids):
                raise BridgeError("Nothing was changed: give either cellId or cellIds.")
            refuse_to_delete_running(tab.target, cell_ids or [cell_id or ""])
            if cell_id:
                await editor.delete(cell_id)
                return None
            return {"deleted": await editor.delete_all(cell_ids or [])}

        return await in_turn(tab, edit)

    return [add_code_cell, add_text_cell, update_cell, edit_cell, move_cell, delete_cell]
