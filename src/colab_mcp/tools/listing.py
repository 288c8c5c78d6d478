"""The tool that lists cells, a page at a time."""

from contextlib import aclosing
from typing import Annotated

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.connection import Connection
from colab_mcp.domain.cells import TEMPORARY_MARK, Cell
from colab_mcp.domain.jsontext import Json, size
from colab_mcp.tools.definition import Index, MaxBytes, tool
from colab_mcp.tools.render.budget import first_line, fit_outputs, fit_source
from colab_mcp.tools.render.outputs import clean
from colab_mcp.tools.render.results import Attachments, Results

_LEAST_SHARE = 350


def listing_tool(connection: Connection, results: Results) -> Tool:
    @tool("reads")
    async def get_cells(
        cell_index_start: Index = None,
        cell_index_end: Annotated[int | None, Field(ge=0, description="Inclusive.")] = None,
        include_outputs: bool = False,
        outline: Annotated[bool, Field(description="Only each cell's first line.")] = False,
        max_bytes: MaxBytes = None,
    ) -> ToolResult:
        """Lists cells with their ids and sources. When more remain, pass nextIndex as
        cellIndexStart.
        """
        notebook = await connection.notebook()
        start, with_outputs = cell_index_start or 0, include_outputs and not outline
        room = left = results.room(
            {"cells": [], "nextIndex": 10**6, "imagesNotShown": 999}, max_bytes
        )
        attachments, page = results.attachments(), list[tuple[Cell, Json]]()
        rest = {}
        walk = notebook.walk(start, cell_index_end, outputs=with_outputs)
        async with notebook.turns.join(), aclosing(walk):
            async for index, cell in walk:
                before = len(attachments.pictures), attachments.not_shown
                entry: Json = {"id": cell.id, "index": index, "cell_type": cell.kind}
                if cell.is_temporary or outline:
                    entry["source"] = first_line(
                        TEMPORARY_MARK if cell.is_temporary else cell.source
                    )
                else:
                    alone = cell_index_end == start
                    await _fill(entry, cell, room, alone, attachments if with_outputs else None)
                left -= size(entry) + 1
                if left < 0 and page:
                    del attachments.pictures[before[0] :]
                    attachments.not_shown, rest = before[1], {"nextIndex": index}
                    break
                page.append((cell, entry))
        for cell, entry in page:
            notebook.shown(cell, entry["source"])
        return results.of({"cells": [entry for _, entry in page], **rest}, attachments)

    return get_cells


async def _fill(
    entry: Json, cell: Cell, room: int, alone: bool, attachments: Attachments | None
) -> None:
    """A source is whole if a page can hold it. What must be cut leaves room for other cells."""
    outputs = []
    if attachments and cell.is_code:
        entry |= {"execution_count": cell.count, "outputs": []}
        outputs = await attachments.attach(clean(cell.outputs), cell.id)
    room -= size(entry | {"source": ""})
    share = room if alone else max(room // 4, _LEAST_SHARE)
    for_source = room - (max(room // 4, _LEAST_SHARE) if outputs else 0)
    entry["source"] = fit_source(cell.source, for_source, cell.id, cut_to=min(share, for_source))
    if outputs:
        entry["outputs"] = fit_outputs(outputs, min(share, room - size(entry["source"])), cell.id)
