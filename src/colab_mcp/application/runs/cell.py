"""One run of one cell, and the evidence that has been gathered on it."""

import math
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import anyio

from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.polling import Poller, wait
from colab_mcp.application.runs.run import Run, new_id
from colab_mcp.application.tabs import Tab
from colab_mcp.application.waiting import Signal
from colab_mcp.domain.cells import Cell, normalized
from colab_mcp.domain.errors import NoSuchCell, NotConnected
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.run_state import Joining, NotRun, Queued, Received, Watching
from colab_mcp.domain.verdict import Evidence

NOT_SENT = "The cell was not run."
SEEMS_TO_RUN = (
    "The cell has not ended, so it seems to be running; the bridge can only watch it. The outputs "
    "may be from an earlier run."
)
_IF_LOST = "The cell may still be running: once re-paired, wait_for_run on its id picks it up."
# A throttled tab can take minutes over a large output, and a second read would only queue behind.
_READ_DEADLINE = 120.0
QUIET_SECONDS = 20.0
"""The page may never answer for a cell whose kernel died. So the kernel is probed when a cell has
printed nothing for this long, and from then on half as often each time."""
_LONGEST_QUIET = 600.0

Origin = Literal["sent", "joined", "found", "watched"]
"""How the bridge came by a run. It sent the cell; or it was asked to, but the cell was running
already; or it found the cell in the notebook; or it found it, and has seen it unfinished."""


@dataclass(frozen=True)
class Dispatch:
    """How things stood when the bridge sent the cell."""

    time: float
    """By the wall clock, which goes on while this computer sleeps, as the kernel's does."""
    kernel_changes: int
    highest_count: int = 0
    knew_kernel: bool = False


class ProbeSchedule:
    def __init__(self) -> None:
        self.began: float | None = None
        """When the probe that is out was sent."""
        self._pause = self._due = math.inf
        self._returned = Signal()

    def after(self, seconds: float) -> None:
        self._pause, self._due = seconds, time.monotonic() + seconds

    def is_due(self) -> bool:
        return self.began is None and time.monotonic() >= self._due

    def begin(self) -> None:
        self.began = time.monotonic()

    def back_off(self, longest: float = _LONGEST_QUIET) -> None:
        self.began = None
        self._returned.give()
        self.after(min(max(self._pause * 2, 1), longest))

    async def stop(self) -> None:
        """Wait for the probe that is out, which could make the page drop the next cell."""
        while self.began:
            await self._returned.wait()
        self.after(math.inf)


class CellRun(Run):
    is_code = True

    def __init__(
        self,
        tab: Tab,
        notebook: Notebook,
        cell_id: str | None,
        look: Callable[["CellRun"], Awaitable[int]],
        limit: float | None = None,
    ) -> None:
        """`cell_id` is None for new code, until the page has named its cell."""
        super().__init__(cell_id or new_id("code"), if_lost=_IF_LOST)
        self.tab = tab
        self.notebook = notebook
        self.limit = limit
        self.origin: Origin = "sent"
        self.evidence: Evidence | None = None
        """None until the cell is sent or watched."""
        self.dispatch: Dispatch | None = None
        self.count_when_queued: int | None = None
        self.probes = ProbeSchedule()
        self.own_poller = Poller(partial(look, self), partial(tab.runs.start, self))
        self._reading = anyio.Lock(fast_acquire=True)
        self._public_id: str | None = None
        self._blocked: anyio.CancelScope | None = None
        if cell_id:
            self.facts["cellId"] = cell_id

    @property
    def id(self) -> str:
        """The cell's id; or a stand-in for good, if one was asked for before the cell had any."""
        self._public_id = self._public_id or self.cell_id or self._id
        return self._public_id

    @property
    def names(self) -> set[str]:
        return {self._id, self.cell_id or self._id}

    @property
    def cell_id(self) -> str:
        return str(self.facts.get("cellId", ""))

    @property
    def is_starting(self) -> bool:
        # An idle kernel answers a probe at once, and that settles whether the cell is running.
        is_probing = self.probes.began and time.monotonic() < self.probes.began + 1
        return super().is_starting or bool(is_probing)

    @property
    def poller(self) -> Poller | None:
        is_watched = self.evidence or isinstance(self.state, Watching)
        return self.own_poller if is_watched else super().poller

    @property
    def blocker(self) -> Poller | None:
        return self.own_poller if self.evidence and not self.over else None

    def holdings(self) -> list[object]:
        before = self.evidence.before if self.evidence else Cell("", "", "")
        return [*self.records, before.source, *before.outputs]

    def is_of(self, source: str) -> bool:
        """Whether this is the source that it ran, but for what an editor may have tidied."""
        return bool(self.evidence and normalized(self.evidence.before.source) == normalized(source))

    def begin(self, before: Cell, origin: Origin, dispatch: Dispatch | None) -> Evidence:
        """Start gathering evidence. The outputs and count of `before` are an earlier run's."""
        self.notebook.memory.learn([before])
        has_shell = self.notebook.memory.uses_shell(before.source)
        self.evidence = Evidence(before, uses_shell=has_shell, was_started=dispatch is not None)
        self.origin, self.dispatch, self.records = origin, dispatch, ()
        self.own_poller.rest()
        return self.evidence

    async def read(self) -> Cell:
        """Read the cell, one read at a time, and take in what it shows."""
        async with self._reading:
            if self.evidence and self.evidence.after and self.evidence.count:
                return self.evidence.after
            cell = await self.notebook.find(self.cell_id, outputs=True, deadline=_READ_DEADLINE)
            if self.evidence and not self.over:
                self.observe(cell)
            return cell

    def observe(self, cell: Cell) -> None:
        assert self.evidence
        self._take(self.evidence.with_read(cell))

    def answered(self, reply: Sequence[Json]) -> None:
        assert self.evidence
        self._take(replace(self.evidence, reply=reply))

    def saw_it_running(self) -> None:
        if self.evidence:
            self.evidence = replace(self.evidence, was_started=True)
        if isinstance(self.state, Joining | Watching):
            self.move_to(replace(self.state, doubt=None))

    def move_to_notebook(self, notebook: Notebook) -> None:
        """After a new pairing, nothing says yet that the cell with this id is the same one."""
        self.notebook, self.origin = notebook, "found"
        self.evidence = self.evidence and replace(self.evidence, after=None)

    def compact_evidence(self) -> None:
        self.evidence = self.evidence and self.evidence.compacted()

    def forget_evidence(self) -> None:
        self.evidence, self.dispatch, self.records = None, None, ()

    def _take(self, evidence: Evidence) -> None:
        if self.limit and self.dispatch and not (self.evidence and self.evidence.has_ended):
            evidence = replace(evidence, is_overdue=time.time() >= self.dispatch.time + self.limit)
        self.evidence, self.looked_at = evidence, time.monotonic()
        self.records = evidence.outputs if evidence.count else evidence.outputs or self.records

    @contextmanager
    def blocked(self) -> Iterator[None]:
        """Goes around a wait that may never end by itself, so that `unblock` can end it."""
        with anyio.CancelScope() as self._blocked:
            yield

    def unblock(self, after: float = 0) -> None:
        if self._blocked:
            self._blocked.deadline = min(self._blocked.deadline, anyio.current_time() + after)

    def cancel(self) -> None:
        """Make sure that the cell isn't sent, if it hasn't been."""
        if isinstance(self.state, Received | Queued):
            self.move_to(NotRun(NOT_SENT))
            self.unblock()
        elif isinstance(self.state, Joining):
            self.move_to(Watching(SEEMS_TO_RUN, self.doubt))
            self.unblock()

    def settle(self) -> None:
        was_joining = isinstance(self.state, Joining)
        super().settle()
        if was_joining and self.over:
            self.unblock()

    async def is_as_asked(self) -> bool:
        with suppress(NoSuchCell):
            if self.evidence:
                cell = await (await self.tab.notebook()).find(self.cell_id)
                return self.is_of(cell.source)
        return True

    async def stop(self) -> None:
        self.cancel()
        await wait([self], 0)

    def tab_dropped(self) -> None:
        if isinstance(self.state, Joining | Watching):
            self.fail(NotConnected())
            self.unblock()

    def _advice_if_lost(self) -> str:
        return _IF_LOST if self.has_begun else NOT_SENT
