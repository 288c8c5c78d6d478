"""Showing the agent the sources that a person changed."""

from fastmcp.tools import ToolResult

from colab_mcp.application.tabs import Tab
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.edit_guard import EditGuard, Guarded
from colab_mcp.domain.jsontext import Json, size
from colab_mcp.tools.render.budget import fit_source, share_out
from colab_mcp.tools.render.results import Results

_LEAST_SHARE = 350


def source_now(guard: EditGuard, cell: Cell, room: int) -> str:
    """The cell's source within `room`. Having had it, the agent may replace the cell."""
    source = fit_source(cell.source, room, cell.id)
    guard.shown(cell, source, told_of_change=True)
    return source


def refusal(tab: Tab, error: Guarded, results: Results) -> ToolResult:
    room = results.room({"error": str(error)})
    return results.failure(tab, error, _sources(error.guard, error.cells, room))


def _sources(guard: EditGuard, cells: list[Cell], room: int) -> Json:
    """The refused cells' sources. A cell that there is no room for stays guarded."""

    def bare(cell: Cell) -> Json:
        return {"cellId": cell.id, "source": ""}

    def entry(cell: Cell, share: int) -> Json:
        return bare(cell) | {"source": source_now(guard, cell, share - size(bare(cell)) - 1)}

    if len(cells) == 1:
        return entry(cells[0], room)
    more = "get_cells shows the other cells"
    left = room = room - size({"cells": [], "cellsCut": f"{len(cells)}: {more}"})
    chosen: list[Cell] = []
    for cell in cells:
        left -= size(bare(cell)) + min(size(cell.source[:_LEAST_SHARE]), _LEAST_SHARE)
        if left < 0 and chosen:
            break
        chosen.append(cell)
    cut = len(cells) - len(chosen)
    entries = share_out(chosen, room, lambda cell: size(cell.source), entry)
    return {"cells": entries} | ({"cellsCut": f"{cut}: {more}"} if cut else {})
