"""The tool that gives back whatever was cut."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.lookup import Lookup
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.tools.definition import MaxBytes, tool
from colab_mcp.tools.render.budget import head
from colab_mcp.tools.render.outputs import Output, clean, transcript
from colab_mcp.tools.render.results import Results, off_the_loop


@dataclass
class _Reading:
    """What is being paged. Keeping it makes the pages join up, and spares fetching it for each."""

    subject: tuple[object, ...]
    text: str
    images: list[Output]
    whole_source_of: Cell | None = None
    next_offset: int | None = None


class Reader:
    """One for each agent."""

    def __init__(self) -> None:
        self._last: _Reading | None = None

    def forget(self) -> None:
        """For when the agent is given offsets into outputs that may be newer than those kept."""
        self._last = None

    async def open(self, lookup: Lookup, tab: Tab, name: str, part: str, offset: int) -> _Reading:
        """A read from the start is always fresh. Any part of an ended run's output can be kept."""
        run, last = tab.runs.get(name), self._last
        has_ended = bool(run and run.over)
        subject = tab.connection.current, name, part, run, has_ended
        is_next = last and (offset == last.next_offset or (has_ended and part != "source"))
        if not (last and offset and last.subject == subject and is_next):
            self._last = last = await self._fetch(lookup, tab, name, part, offset, subject)
        return last

    async def _fetch(
        self,
        lookup: Lookup,
        tab: Tab,
        name: str,
        part: str,
        offset: int,
        subject: tuple[object, ...],
    ) -> _Reading:
        if part == "source" and lookup.has_source(tab, name):
            notebook = await tab.notebook()
            async with notebook.turn():
                cell = await notebook.find(name)
            return _Reading(subject, cell.source, [], None if offset else cell)
        records = await lookup.records(tab, name)
        outputs = await off_the_loop(records, clean, records)
        return _Reading(subject, transcript(outputs), [each for each in outputs if each.image])


def paging_tool(lookup: Lookup, results: Results) -> Tool:
    async def read_images(tab: Tab, reading: _Reading, cell_id: str, offset: int) -> ToolResult:
        images = reading.images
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
        attachments.not_shown, reading.next_offset = 0, result.get("nextOffset")
        return results.of(tab, {"images": captions, **result}, attachments)

    @tool("reads")
    async def read_cell(
        tab: Tab,
        cell_id: Annotated[str, Field(min_length=1, description="Or any runId.")],
        part: Literal["source", "outputs", "images"] = "source",
        offset: Annotated[int, Field(ge=0, description="From nextOffset, or a cut's marker.")] = 0,
        max_bytes: MaxBytes = None,
    ) -> ToolResult:
        """Reads a cell's source, outputs or images uncut, a page at a time; or a job's log, as
        far as wait_for_run has fetched it.
        """
        reading = await results.session.own(Reader).open(lookup, tab, cell_id, part, offset)
        if part == "images":
            return await read_images(tab, reading, cell_id, offset)
        total = len(reading.text)
        _check(offset, total)
        room = results.room({"text": "", "nextOffset": total, "total": total}, max_bytes)
        room = max(room, min((max_bytes or 0) // 2, 200), 6)
        result: Json = {"text": head(reading.text[offset : offset + room], room)}
        end = offset + len(result["text"])
        if end < total:
            result |= {"nextOffset": end, "total": total}
        elif reading.whole_source_of and tab.connection.current:
            (await results.session.editor(tab)).guard.shown(reading.whole_source_of, reading.text)
        reading.next_offset = result.get("nextOffset")
        return results.of(tab, result)

    return read_cell


def _check(offset: int, total: int) -> None:
    if offset > total:
        raise BridgeError(f"offset {offset} is past the end, which is at {total}.")
