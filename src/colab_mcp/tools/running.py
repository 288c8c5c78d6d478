"""Tools that run cells, and that wait for or stop any run."""

from typing import Annotated

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.runs.batch import Batches
from colab_mcp.application.runs.cell_runs import CellRuns, NotJoined
from colab_mcp.application.runs.lookup import Lookup
from colab_mcp.tools.definition import CellId, Index, Position, Wait, tool
from colab_mcp.tools.render.reports import Reports

_ONLY_THE_USER = (
    "A running cell can't be stopped from here: only the user can, with Stop in the tab. For "
    "work that you may need to stop, use start_job."
)


def running_tools(
    cell_runs: CellRuns, batches: Batches, lookup: Lookup, reports: Reports
) -> list[Tool]:
    @tool("may destroy")
    async def run_code(
        code: str,
        keep: Annotated[bool, Field(description="False removes the cell when it ends.")] = True,
        cell_index: Position = None,
        wait_seconds: Wait = None,
    ) -> ToolResult:
        """Adds a Python cell, runs it, and returns its status, outputs and plots. If the status
        is running, call wait_for_run; don't run it again. May start a billed machine.
        """
        return await reports.after_waiting(cell_runs.run_code(code, cell_index, keep), wait_seconds)

    @tool("may destroy")
    async def run_code_cell(cell_id: CellId, wait_seconds: Wait = None) -> ToolResult:
        """Runs an existing cell, or joins its run if it is running; returns as run_code does.
        May start a billed machine.
        """
        try:
            return await reports.after_waiting(cell_runs.run_cell(cell_id), wait_seconds)
        except NotJoined as refusal:
            return await reports.now(refusal.run, str(refusal))

    @tool("may destroy")
    async def run_cells(
        cell_index_start: Index = None, cell_index_end: Index = None, wait_seconds: Wait = None
    ) -> ToolResult:
        """Runs the code cells in a range (inclusive; default all) in order, as one run, up to
        the first that isn't ok. May start a billed machine.
        """
        starting = batches.start(cell_index_start or 0, cell_index_end)
        return await reports.after_waiting(starting, wait_seconds)

    @tool("adds")
    async def wait_for_run(run_id: CellId, wait_seconds: Wait = None) -> ToolResult:
        """Waits for a run and returns only its new output, as soon as it ends. waitSeconds may
        be 3600 if your client allows it. Given a cell's id, it also picks the cell up after a
        reconnect. For a job it runs a temporary cell, which may start a billed machine.
        """
        return await reports.after_waiting(lookup.run(run_id), wait_seconds, only_new=True)

    @tool("may destroy")
    async def stop_run(run_id: CellId) -> ToolResult:
        """Stops a job with all its processes, a transfer, or cells that are still queued. Only
        the user can stop a running cell. For a job it may start a billed machine.
        """
        run = await lookup.stop(run_id)
        stuck = not run.over and run.kind in ("cell", "cells")
        return await reports.now(run, _ONLY_THE_USER if stuck else "")

    return [run_code, run_code_cell, run_cells, wait_for_run, stop_run]
