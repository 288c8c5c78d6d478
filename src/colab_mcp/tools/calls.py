"""A tool call that starts or waits for a run: how long it waits, and what a cancel leaves."""

import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field

from fastmcp.tools import ToolResult

from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.polling import wait
from colab_mcp.application.runs.run import Run
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.run_state import Failed, NotRun
from colab_mcp.tools.definition import progress
from colab_mcp.tools.render.reports import Reports

_LONGEST_WAIT = 24 * 3600
# The same call twice within this time is meant twice, unless the first was cancelled.
_TOGETHER = 2.0
_JOINED = (
    "This is the run that the same call started earlier, whose result never reached you. It was "
    "not started again."
)
_NO_LIMIT = "This time limit doesn't hold for a run that had begun."


@dataclass
class _Untold:
    """A run whose id hasn't reached the agent."""

    run: Run
    kernel_changes: int
    limit: float | None
    joinable_from: float = field(default_factory=lambda: time.monotonic() + _TOGETHER)

    async def can_be_joined(self, tab: Tab) -> bool:
        """What an ended run left in a kernel that has since gone is no answer to a new call."""
        run, is_gone = self.run, tab.machine.released or tab.kernel_changes != self.kernel_changes
        if time.monotonic() < self.joinable_from or isinstance(run.state, Failed | NotRun):
            return False
        return not (run.status == "ok" and is_gone) and await run.is_as_asked()


class RunCalls:
    def __init__(self, reports: Reports, default_wait: float) -> None:
        self._reports = reports
        self._default_wait = default_wait
        self._untold: dict[tuple[Tab, Hashable], _Untold] = {}

    async def start(self, tab: Tab, starting: Awaitable[Run], seconds: float | None) -> ToolResult:
        """The time that `starting` takes is part of the wait."""
        deadline = self._deadline(seconds)
        run = await starting
        self._drop_ended(tab)
        return await self._report(tab, run, deadline)

    async def start_once(
        self,
        tab: Tab,
        call: Hashable,
        start: Callable[[], Awaitable[Run]],
        seconds: float | None,
        limit: float | None = None,
    ) -> ToolResult:
        """As `start`; but a client that gave up on this `call`, and sends it again, joins it."""
        deadline, earlier = self._deadline(seconds), self._untold.get((tab, call))
        if earlier and await earlier.can_be_joined(tab):
            return await self._report(tab, earlier.run, deadline, _JOINED, limit, earlier.limit)
        run = await start()
        self._drop_ended(tab)
        untold = self._untold[tab, call] = _Untold(run, tab.kernel_changes, limit)
        try:
            return await self._report(tab, run, deadline, "", limit, limit)
        finally:
            untold.joinable_from, untold.kernel_changes = 0, tab.kernel_changes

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
        self.tell_of(runs)
        shown = self._reports.shown(runs)
        await wait(runs, deadline - time.monotonic(), progress)
        if as_list:
            return await self._reports.several(tab, runs, shown, max_bytes)
        return await self._reports.one(tab, runs[0], shown, max_bytes=max_bytes)

    async def report_now(self, tab: Tab, run: Run, remark: str) -> ToolResult:
        self.tell_of([run])
        return await self._reports.one(tab, run, self._reports.shown([run]), remark)

    def tell_of(self, runs: Sequence[Run]) -> None:
        self._untold = {key: each for key, each in self._untold.items() if each.run not in runs}

    async def _report(
        self,
        tab: Tab,
        run: Run,
        deadline: float,
        remark: str = "",
        limit: float | None = None,
        first_limit: float | None = None,
    ) -> ToolResult:
        """`limit` is this call's, and `first_limit` that of the same call as it first came."""
        await wait([run], deadline - time.monotonic(), progress)
        is_anothers = isinstance(run, CellRun) and (run.origin != "sent" or run.limit != limit)
        if limit and (is_anothers or limit != first_limit):
            remark = f"{remark} {_NO_LIMIT}".strip()
        result = await self._reports.one(tab, run, {}, remark)
        self.tell_of([run])
        return result

    def _deadline(self, seconds: float | None) -> float:
        seconds = self._default_wait if seconds is None else seconds
        return time.monotonic() + min(seconds, _LONGEST_WAIT)

    def _drop_ended(self, tab: Tab) -> None:
        """Once other work has started, the same call is a new one, since things have changed."""
        self.tell_of([e.run for key, e in self._untold.items() if key[0] is tab and e.run.over])
