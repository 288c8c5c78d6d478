"""Calls that a client gave up on, and may send again."""

import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from colab_mcp.application.runs.batch import Batch
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.run import Run
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.run import Phase

# The same call twice within this time is meant twice, unless the first was cancelled.
_TOGETHER = 2.0
_IN_VAIN = (Phase.REFUSED, Phase.FAILED, Phase.WITHDRAWN, Phase.DROPPED)


@dataclass(frozen=True)
class Call:
    subject: Hashable
    """What it runs: the code, the cell, the range or the command."""
    options: Hashable = None
    """Every other argument, but how long to wait."""


@dataclass
class Untold:
    """A run whose id may not have reached the agent."""

    run: Run
    options: Hashable
    kernel_changes: int
    joinable_from: float = field(default_factory=lambda: time.monotonic() + _TOGETHER)
    may_be_outdated: bool = False
    """Whether work has started since that may have sent other code: a transfer, or a sync."""
    answer: str | None = None
    """The request whose answer has the id. A client that cancels it drops that answer."""


class Repeats:
    def __init__(self) -> None:
        self._untold: dict[tuple[Tab, Hashable], Untold] = {}

    async def earlier(self, tab: Tab, call: Call) -> Run | None:
        """The run that answers this call too: that of the same request on the same code."""
        untold = self._untold.get((tab, call.subject))
        if not untold or untold.answer or time.monotonic() < untold.joinable_from:
            return None
        run, door = untold.run, tab.door
        # What an ended run left in a kernel that has since gone is no answer to a new call.
        is_gone = door.machine.may_be_released or door.kernel_changes != untold.kernel_changes
        if run.state.phase in _IN_VAIN or (is_gone and not _is_the_cause(run)):
            return None
        is_same = untold.options == call.options and await run.is_as_asked()
        is_synced = run.state.has_begun or "setup" in run.facts
        if is_same and not (is_synced and await _code_may_differ(tab, untold)):
            return run
        if run.state.outcome:
            return None
        self.told_of([run])
        raise BridgeError(
            f"Nothing was started: an earlier call, whose result never reached you, started this "
            f"as run {run.id}, with other arguments or code. Call wait_for_run or stop_run on it; "
            "or call again to start this one too.",
            runId=run.id,
        )

    def started(self, tab: Tab, call: Call | None, run: Run) -> Untold:
        """Once other work has started, a call whose run has ended is a new one."""
        own = [untold for (each, _), untold in self._untold.items() if each is tab]
        self.told_of([untold.run for untold in own if untold.run.over])
        for untold in own:
            untold.may_be_outdated |= call is None or bool(tab.project.folder)
        untold = Untold(run, call and call.options, tab.door.kernel_changes)
        if call:
            self._untold[tab, call.subject] = untold
        return untold

    def answered(self, run: Run, request: str) -> None:
        for untold in self._untold.values():
            if untold.run is run:
                untold.answer = request

    def cancelled(self, request: str) -> None:
        """The cancel may have crossed the answer."""
        for untold in self._untold.values():
            if untold.answer == request:
                untold.answer = None

    def told_of(self, runs: Sequence[Run]) -> None:
        self._untold = {key: each for key, each in self._untold.items() if each.run not in runs}


def _is_the_cause(run: Run) -> bool:
    """Whether the kernel may have gone with the run: it was cut off, killed it, or released it."""
    outcome = run.state.outcome
    if not outcome or outcome.status == "stopped" or outcome.cause == "kernel_died":
        return True
    cells = run.parts if isinstance(run, Batch) else [run] if isinstance(run, CellRun) else []
    return "release" in run.facts or any(cell.evidence and cell.gathered.release for cell in cells)


async def _code_may_differ(tab: Tab, untold: Untold) -> bool:
    was_synced = tab.project.has_sent_edits_since(untold.run.started, untold.run)
    return untold.may_be_outdated or was_synced or await tab.project.has_edits()
