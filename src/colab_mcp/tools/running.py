"""Tools that run cells, and that wait for or stop any run."""

from functools import partial
from typing import Annotated

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.lookup import Lookup
from colab_mcp.application.repeats import Call
from colab_mcp.application.runs.job import Job
from colab_mcp.application.runs.run import Run
from colab_mcp.application.tabs import Tab
from colab_mcp.application.workflows import batch, cells
from colab_mcp.domain.errors import BridgeError
from colab_mcp.tools.calls import RunCalls
from colab_mcp.tools.definition import CellId, Index, Limit, MaxBytes, Position, Wait, tool

_ONLY_THE_USER = (
    "A running cell can't be stopped from here: only the user can, with Stop in the tab. For "
    "work that you may need to stop, use timeoutSeconds or start_job."
)
_NOT_STOPPED = (
    "Nothing shows that it has stopped, so stop it again later. It will not be restarted."
)
_MOST_RUNS = 50


def running_tools(lookup: Lookup, calls: RunCalls) -> list[Tool]:
    @tool("runs code")
    async def run_code(
        tab: Tab,
        code: str,
        keep: Annotated[bool, Field(description="False removes the cell when it ends.")] = True,
        cell_index: Position = None,
        timeout_seconds: Limit = None,
        wait_seconds: Wait = None,
    ) -> ToolResult:
        """Adds a Python cell, runs it, and returns its status, outputs and plots. After
        waitSeconds (usually 25) it returns running: call wait_for_run, don't run it again.
        timeoutSeconds interrupts it. May start a billed machine.
        """

        async def start() -> Run:
            editor = await calls.sessions.current.editor(tab)
            return cells.run_code(tab.target, editor, code, cell_index, keep, timeout_seconds)

        call = Call(("run_code", code), (cell_index, keep, timeout_seconds))
        return await calls.start(tab, start, wait_seconds, call, timeout_seconds)

    @tool("runs code")
    async def run_code_cell(
        tab: Tab, cell_id: CellId, timeout_seconds: Limit = None, wait_seconds: Wait = None
    ) -> ToolResult:
        """Runs an existing cell, or joins its run if it is running; returns as run_code does.
        May start a billed machine.
        """
        try:
            start = partial(cells.run_cell, tab.target, cell_id, timeout_seconds)
            call = Call(("run_code_cell", cell_id), timeout_seconds)
            return await calls.start(tab, start, wait_seconds, call, timeout_seconds)
        except cells.NotJoined as refusal:
            return await calls.report_now(tab, refusal.run, str(refusal))

    @tool("runs code")
    async def run_cells(
        tab: Tab,
        cell_index_start: Index = None,
        cell_index_end: Index = None,
        from_cell_id: str | None = None,
        to_cell_id: str | None = None,
        keep_going: bool = False,
        timeout_seconds: Limit = None,
        wait_seconds: Wait = None,
    ) -> ToolResult:
        """Runs the code cells in a range (inclusive, by index or id; default all) as one run, up
        to the first that fails unless keepGoing. timeoutSeconds is for each. May start a billed
        machine.
        """
        span = batch.Span(_end(cell_index_start, from_cell_id), _end(cell_index_end, to_cell_id))

        async def start() -> Run:
            editor = await calls.sessions.current.editor(tab)
            return batch.run_cells(tab.target, editor, span, keep_going, timeout_seconds)

        call = Call(("run_cells", span), (keep_going, timeout_seconds))
        return await calls.start(tab, start, wait_seconds, call)

    @tool("adds")
    async def wait_for_run(
        tab: Tab,
        run_id: str | None = None,
        run_ids: Annotated[list[str] | None, Field(max_length=_MOST_RUNS)] = None,
        wait_seconds: Wait = None,
        max_bytes: MaxBytes = None,
    ) -> ToolResult:
        """Waits for a run, or the first of runIds, and returns only new output as soon as it
        ends. waitSeconds may be 3600 if your client allows it. A cell's id picks that cell up,
        whoever started it. It may ask the kernel, which may start a billed machine.
        """
        if bool(run_id) == bool(run_ids):
            raise BridgeError("Give either runId or runIds. get_status lists the runs.")
        finding = lookup.runs_to_wait_for(tab, run_ids or [run_id or ""])
        return await calls.wait_for(tab, finding, wait_seconds, max_bytes, as_list=bool(run_ids))

    @tool("may destroy")
    async def stop_run(tab: Tab, run_id: CellId) -> ToolResult:
        """Stops a job with all its processes, a transfer, or queued cells. Only the user can stop
        a running cell. May start a billed machine.
        """
        (run,) = await lookup.runs(tab, [run_id])
        await lookup.stop(run)
        if isinstance(run, Job) and run.status == "unconfirmed":
            return await calls.report_now(tab, run, _NOT_STOPPED)
        is_beyond_reach = run.is_code and run.status == "running"
        return await calls.report_now(tab, run, _ONLY_THE_USER if is_beyond_reach else "")

    return [run_code, run_code_cell, run_cells, wait_for_run, stop_run]


def _end(index: int | None, cell_id: str | None) -> int | str | None:
    if index is not None and cell_id:
        raise BridgeError("Nothing was run: give each end of the range by index or id, not both.")
    return cell_id or index
