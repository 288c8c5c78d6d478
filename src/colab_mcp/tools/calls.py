"""A tool call that starts or waits for a run: how long it waits, and what a cancel leaves."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from fastmcp.tools import ToolResult

from colab_mcp.application.repeats import Call
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.run import Run
from colab_mcp.application.runs.wait import wait
from colab_mcp.application.session import Sessions
from colab_mcp.application.tabs import Tab
from colab_mcp.tools.definition import progress, request_id
from colab_mcp.tools.render.reports import Reports

_LONGEST_WAIT = 24 * 3600
_JOINED = (
    "This is the run that the same call started earlier, whose result never reached you. It was "
    "not started again: if the kernel's state has changed since, call again after its end."
)
_NO_LIMIT = "This time limit doesn't hold for a run that had begun."


class LateCancels(Middleware):
    """The SDK acts only on the cancel of a call that it hasn't answered yet."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    async def on_notification(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, Any]
    ) -> Any:
        if context.method == "notifications/cancelled":
            self._sessions.current.repeats.cancelled(str(context.message.get("requestId")))
        return await call_next(context)


class RunCalls:
    def __init__(self, sessions: Sessions, reports: Reports, default_wait: float) -> None:
        self.sessions = sessions
        self._reports = reports
        self._default_wait = default_wait

    async def start(
        self,
        tab: Tab,
        start: Callable[[], Awaitable[Run]],
        seconds: float | None,
        call: Call | None = None,
        limit: float | None = None,
    ) -> ToolResult:
        """A client that gave up on this `call`, and sends it again, joins it."""
        deadline, repeats = self._deadline(seconds), self.sessions.current.repeats
        if call and (earlier := await repeats.earlier(tab, call)):
            return await self._report(tab, earlier, deadline, _JOINED, limit)
        run = await start()
        untold = repeats.started(tab, call, run)
        try:
            return await self._report(tab, run, deadline, "", limit)
        finally:
            untold.joinable_from, untold.kernel_changes = 0, tab.door.kernel_changes

    async def wait_for(
        self,
        tab: Tab,
        finding: Awaitable[Sequence[Run]],
        seconds: float | None,
        max_bytes: int | None,
        *,
        as_list: bool,
    ) -> ToolResult:
        deadline = self._deadline(seconds)
        runs = await finding
        self.sessions.current.repeats.told_of(runs)
        shown = self._reports.shown(runs)
        await wait(runs, deadline - time.monotonic(), progress)
        if as_list:
            return await self._reports.several(tab, runs, shown, max_bytes)
        return await self._reports.one(tab, runs[0], shown, max_bytes=max_bytes)

    async def report_now(self, tab: Tab, run: Run, remark: str) -> ToolResult:
        self.sessions.current.repeats.told_of([run])
        return await self._reports.one(tab, run, self._reports.shown([run]), remark)

    async def _report(
        self, tab: Tab, run: Run, deadline: float, remark: str, limit: float | None
    ) -> ToolResult:
        await wait([run], deadline - time.monotonic(), progress)
        if limit and isinstance(run, CellRun) and (run.origin != "sent" or run.limit != limit):
            remark = f"{remark} {_NO_LIMIT}".strip()
        result = await self._reports.one(tab, run, {}, remark)
        self.sessions.current.repeats.answered(run, request_id())
        return result

    def _deadline(self, seconds: float | None) -> float:
        seconds = self._default_wait if seconds is None else seconds
        return time.monotonic() + min(seconds, _LONGEST_WAIT)
