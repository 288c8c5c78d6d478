"""The tool that gives back whatever was cut."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.connection import Connection
from colab_mcp.application.runs.lookup import Lookup
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.tools.definition import MaxBytes, tool
from colab_mcp.tools.render.budget import head
from colab_mcp.tools.render.outputs import clean, transcript
from colab_mcp.tools.render.results import Results


@dataclass
class _Reading:
    """A text being paged. Keeping it makes the pages join up, and spares fetching it for each."""

    text: str
    whole_source_of: Cell | None = None


def paging_tool(connection: Connection, lookup: Lookup, results: Results) -> Tool:
    bookmark: dict[tuple[object, ...], _Reading] = {}

    async def fetch(cell_id: str, part: str, offset: int) -> _Reading:
        if part == "outputs" or not lookup.has_source(cell_id):
            return _Reading(transcript(clean(await lookup.records(cell_id))))
        notebook = await connection.notebook()
        async with notebook.turns.join():
            cell = await notebook.find(cell_id)
        return _Reading(cell.source, None if offset else cell)

    async def read_images(cell_id: str, offset: int) -> ToolResult:
        images = [output for output in clean(await lookup.records(cell_id)) if output.image]
        _check(offset, len(images))
        attachments, captions = results.attachments(), list[str]()
        result: Json = {"total": len(images)}
        for image in images[offset : offset + results.room(result) // 80 + 1]:
            (caption,) = await attachments.attach([image], cell_id)
            if attachments.not_shown:
                break
            captions.append(caption.text)
        if offset + len(captions) < len(images):
            result["nextOffset"] = offset + len(captions)
        attachments.not_shown = 0
        return results.of({"images": captions, **result}, attachments)

    @tool("reads")
    async def read_cell(
        cell_id: Annotated[str, Field(min_length=1, description="Or any runId.")],
        part: Literal["source", "outputs", "images"] = "source",
        offset: Annotated[int, Field(ge=0, description="From nextOffset, or a cut's marker.")] = 0,
        max_bytes: MaxBytes = None,
    ) -> ToolResult:
        """Reads a cell's source, outputs or images uncut, a page at a time; or a job's log, as
        far as wait_for_run has fetched it.
        """
        if part == "images":
            return await read_images(cell_id, offset)
        place = connection.pairings, cell_id, part
        reading = bookmark.pop((*place, offset), None) or await fetch(cell_id, part, offset)
        total = len(reading.text)
        _check(offset, total)
        room = results.room({"text": "", "nextOffset": total, "total": total}, max_bytes)
        room = max(room, min((max_bytes or 0) // 2, 200), 6)
        result: Json = {"text": head(reading.text[offset : offset + room], room)}
        end = offset + len(result["text"])
        if end < total:
            bookmark.clear()
            bookmark[(*place, end)] = reading
            result |= {"nextOffset": end, "total": total}
        elif reading.whole_source_of and connection.current:
            connection.current.shown(reading.whole_source_of, reading.text)
        return results.of(result)

    return read_cell


def _check(offset: int, total: int) -> None:
    if offset > total:
        raise BridgeError(f"offset {offset} is past the end, which is at {total}.")
