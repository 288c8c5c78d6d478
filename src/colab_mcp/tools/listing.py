"""The tool that lists cells, a page at a time."""

from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.notebook.failures import Failure, failure_of
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.cells import TEMPORARY_MARK, Cell
from colab_mcp.domain.jsontext import Json, size
from colab_mcp.domain.search import matching_lines
from colab_mcp.tools.definition import Index, MaxBytes, tool
from colab_mcp.tools.headings import heading
from colab_mcp.tools.paging import Reader
from colab_mcp.tools.render.budget import first_line, fit_outputs, fit_source, head
from colab_mcp.tools.render.outputs import clean
from colab_mcp.tools.render.results import Attachments, Results, off_the_loop

_LEAST_SHARE = 350
_SOURCE_OF_A_FAILURE = 450
_LONGEST_MESSAGE = 200


def listing_tool(results: Results) -> Tool:
    @tool("reads")
    async def get_cells(
        tab: Tab,
        cell_index_start: Index = None,
        cell_index_end: Annotated[int | None, Field(ge=0, description="Inclusive.")] = None,
        include_outputs: bool = False,
        outline: Annotated[
            bool, Field(description="First lines only; with includeOutputs, counts and errors.")
        ] = False,
        search: Annotated[str | None, Field(description="Only lines with this text.")] = None,
        errors_only: bool = False,
        max_bytes: MaxBytes = None,
    ) -> ToolResult:
        """Lists cells with their ids and sources. When more remain, pass nextIndex as
        cellIndexStart.
        """
        editor = await results.session.editor(tab)
        notebook = editor.notebook
        start = cell_index_start or 0
        left = results.room({"cells": [], "nextIndex": 10**6, "imagesNotShown": 999}, max_bytes)
        attachments = results.attachments()
        alone = cell_index_end == start
        view = _View(outline, search, errors_only, include_outputs, left, alone, attachments)
        page, rest = list[tuple[Cell, Json]](), {}
        cells = notebook.scan(start, cell_index_end, outputs=include_outputs or errors_only)
        async with notebook.turn(), aclosing(cells):
            async for index, cell in cells:
                before = len(attachments.pictures), attachments.not_shown
                failure = _failure(tab, cell) if view.names_failures else None
                if (entry := await view.entry(index, cell, failure)) is None:
                    continue
                left -= size(entry) + 1
                if left < 0 and page:
                    del attachments.pictures[before[0] :]
                    attachments.not_shown, rest = before[1], {"nextIndex": index}
                    break
                page.append((cell, entry))
        results.session.own(Reader).forget()
        for cell, entry in page:
            if "source" in entry:
                editor.guard.shown(cell, entry["source"])
            else:
                editor.guard.listed(cell)
        return results.of(tab, {"cells": [entry for _, entry in page], **rest}, attachments)

    return get_cells


@dataclass(frozen=True)
class _View:
    """What one call shows of each cell."""

    outline: bool
    search: str | None
    errors_only: bool
    include_outputs: bool
    room: int
    """The bytes that the whole page may take."""
    alone: bool
    """Whether the call asks for one cell, which may then take all the room."""
    attachments: Attachments

    @property
    def names_failures(self) -> bool:
        return self.errors_only or (self.outline and self.include_outputs)

    async def entry(self, index: int, cell: Cell, failure: Failure | None) -> Json | None:
        """None for a cell that the call's filters leave out."""
        entry: Json = {"id": cell.id, "index": index, "cell_type": cell.kind}
        if cell.is_temporary:
            is_filtered = self.search or self.errors_only
            return None if is_filtered else entry | {"source": first_line(TEMPORARY_MARK)}
        if self.errors_only and not failure:
            return None
        if self.search:
            entry |= _matches(cell, self.search, self._share(self.room - size(entry)) // 2)
            if not entry["matches"]:
                return None
        elif self.outline:
            entry["source"] = first_line(cell.source) if cell.is_code else heading(cell.source)
        if cell.is_code and self.include_outputs:
            entry["execution_count"] = cell.count
        shows_outputs = cell.is_code and self.include_outputs and not self.outline
        if failure:
            entry["error"] = _short(failure.name, 60)
        if failure and self.errors_only and not shows_outputs and (message := _message(failure)):
            entry["message"] = message
        await self._fill(entry, cell, shows_outputs)
        return entry

    async def _fill(self, entry: Json, cell: Cell, shows_outputs: bool) -> None:
        """A source is whole if a page can hold it. What must be cut leaves room for other cells."""
        outputs = []
        if shows_outputs:
            entry["outputs"] = []
            outputs = await off_the_loop(cell.outputs, clean, cell.outputs)
            outputs = await self.attachments.attach(outputs, cell.id)
        room = self.room - size(entry | {"source": ""})
        share = self._share(room)
        if not (self.outline or self.search):
            fits_in = room - (max(room // 4, _LEAST_SHARE) if outputs else 0)
            if self.errors_only and not self.include_outputs:
                fits_in = min(fits_in, _SOURCE_OF_A_FAILURE)
            entry["source"] = fit_source(cell.source, fits_in, cell.id, min(share, fits_in))
            room -= size(entry["source"])
        if outputs:
            entry["outputs"] = fit_outputs(outputs, min(share, room), cell.id)

    def _share(self, room: int) -> int:
        return room if self.alone else max(room // 4, _LEAST_SHARE)


def _failure(tab: Tab, cell: Cell) -> Failure | None:
    run = tab.runs.get(cell.id)
    return failure_of(cell, run.verdict_on(cell) if isinstance(run, CellRun) else None)


def _matches(cell: Cell, wanted: str, room: int) -> Json:
    matches, cut = list[Json](), 0
    for number, text in matching_lines(cell.source, wanted):
        match = {"line": number, "text": text}
        if room >= 0:
            room -= size(match) + 1
        if room >= 0 or not matches:
            matches.append(match)
        else:
            cut += 1
    return {"matches": matches} | ({"matchesCut": cut} if cut else {})


def _message(failure: Failure) -> str:
    """An exception's message goes through `clean`, which knows where saved notebooks keep it."""
    message = clean([failure.record])[0].value if failure.record else failure.message
    return _short(message, _LONGEST_MESSAGE)


def _short(text: str, room: int) -> str:
    start = head(text, room)
    return text if start == text else f"{start}..."
