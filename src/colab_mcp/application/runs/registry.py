"""Runs: slow work that outlives the call that started it, and the waiting for it."""

import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import anyio
from anyio.abc import TaskGroup

from colab_mcp.application.waiting import Progress, Queue, Signal
from colab_mcp.domain.errors import BridgeError, MachineReplaced, NotConnected, TabLost
from colab_mcp.domain.jsontext import Json, dumps
from colab_mcp.domain.pairing import SAME_TAB_STEPS

log = logging.getLogger(__name__)

Status = Literal["running", "ok", "error", "stopped", "unconfirmed", "lost"]

KEPT_RUNS = 200
KEPT_CHARACTERS = 64 * 2**20
# What a call may spend beyond its wait, on a slow page, to give a better answer.
_GRACE = 2.0
_FIRST_PAUSE, _LONGEST_PAUSE, _PROGRESS_EVERY = 0.25, 10.0, 5.0


@dataclass(eq=False, kw_only=True)
class Run:
    id: str
    kind: Literal["cell", "cells", "transfer", "job", "import"]
    status: Status = "running"
    facts: Json = field(default_factory=dict)
    """Keys for its result."""
    note: str = ""
    failure: BridgeError | None = None
    records: Sequence[Json] = ()
    """Its output so far, as nbformat records."""
    shown: list[Any] | None = field(default_factory=list)
    """The output that the agent has had; None once that is all of an ended run."""
    parts: Sequence["Run"] = ()
    accepted: bool = False
    """Whether it has passed the checks that would make the starting call an error."""
    needs_kernel: bool = False
    followed: bool = False
    """Whether the bridge only watches it in the notebook, having no request open for it."""
    named_as_busy: bool = False
    """Whether a call has been refused because this followed run seemed to have the kernel."""
    doubt: str = ""
    """If set, a wait that finds no end says `unconfirmed`, with this note."""
    if_lost: str = ""
    """What may still be running, and how to pick it up, should the tab go."""
    look: Callable[[], Awaitable[None]] | None = None
    """Brings `records` up to date. Called only while somebody waits."""
    stop: Callable[[], Awaitable[None]] | None = None
    stopping: bool = False
    """Asks work that goes step by step to end before its next step."""
    started: float = field(default_factory=time.monotonic)
    looked: float = field(default_factory=time.monotonic)
    looking: bool = False
    elapsed: float | None = None
    """Set once it has ended."""
    changed: Signal = field(default_factory=Signal)

    @property
    def over(self) -> bool:
        return self.status != "running"

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started if self.elapsed is None else self.elapsed

    def holdings(self) -> list[object]:
        """What it keeps in memory that can be large."""
        return [*self.records, *(part.holdings() for part in self.parts)]

    def as_look(self, work: Callable[[], Awaitable[None]]) -> Callable[[], Awaitable[None]]:
        """`work` as this run's one look: from now until it ends, no other starts."""

        async def look() -> None:
            try:
                await work()
            finally:
                self.looking, self.looked = False, time.monotonic()
                self.changed.give()

        self.looking = True
        return look

    def accept(self) -> None:
        self.accepted = True
        self.changed.give()

    async def ended(self) -> None:
        while not self.over:
            await self.changed.wait()

    def end(self, status: Status, note: str = "") -> None:
        if not self.over:
            self.status, self.note, self.elapsed = status, note, self.seconds
            self.changed.give()

    def fail(self, error: BridgeError) -> None:
        if isinstance(error, TabLost):
            gone = "The tab disconnected" + (
                "." if isinstance(error, NotConnected) else ", so the outcome is unknown."
            )
            self.end("lost", f"{gone} {self.if_lost} {SAME_TAB_STEPS}")
        elif isinstance(error, MachineReplaced):
            self.end("lost", str(error))
        elif not self.over:
            # Its traceback would keep alive whatever the failed work was holding.
            self.failure = BridgeError(str(error), **error.facts)
            self.end("error")


class Runs:
    def __init__(self, tasks: TaskGroup) -> None:
        self.kernel = Queue()
        """The page gets one run at a time."""
        self._tasks = tasks
        self._runs: dict[str, Run] = {}
        self._weights: dict[Run, int] = {}
        self._serials: Counter[str] = Counter()

    def new_id(self, prefix: str) -> str:
        self._serials[prefix] += 1
        return f"{prefix}-{self._serials[prefix]}"

    def get(self, run_id: str) -> Run | None:
        return self._runs.get(run_id)

    def put(self, run: Run) -> None:
        """File the run under its present id. An id that it had before keeps working."""
        if replaced := self._runs.pop(run.id, None):
            self._weights.pop(replaced, None)
        self._runs[run.id] = run

    def forget(self, run: Run) -> None:
        del self._runs[run.id]
        self._weights.pop(run, None)

    def known(self) -> list[Run]:
        """The oldest first."""
        return [run for name, run in self._runs.items() if name == run.id]

    def active(self) -> list[Run]:
        return [run for run in self.known() if not run.over]

    def busy(self) -> Run | None:
        return next((run for run in self.active() if run.needs_kernel), None)

    async def watched(self) -> Run | None:
        """A followed cell that still seems to run; named only once, as its kernel may be dead."""
        for run in self.active():
            if run.followed and not run.named_as_busy:
                await self.refresh(run)
                if not run.over:
                    run.named_as_busy = True
                    return run
        return None

    def launch(self, run: Run, work: Callable[[], Awaitable[None]]) -> None:
        """Do the work in the long-lived task group, where no client's cancel reaches it."""
        self.put(run)
        self._tasks.start_soon(self._supervise, run, work)

    async def wait(self, run: Run, seconds: float, progress: Progress) -> None:
        """Return when the run ends, or after `seconds` with its output brought up to date."""
        begun = now = reported = time.monotonic()
        pause = _FIRST_PAUSE
        while not run.over and now < begun + seconds:
            if run.look and not run.looking and now >= run.looked + pause:
                self._look(run, run.look)
                pause = min(pause * 1.5, _LONGEST_PAUSE)
            if now >= reported + min(pause + 0.5, _PROGRESS_EVERY):
                reported = now
                await progress(now - begun, f"{run.id}: {run.seconds:.0f} s {dumps(run.facts)}")
            else:
                next_look = run.looked + pause if run.look and not run.looking else now + 1
                await run.changed.wait(min(begun + seconds, next_look, now + 1) - now)
            now = time.monotonic()
        if not run.over:
            await self.refresh(run, begun)

    async def refresh(self, run: Run, since: float | None = None) -> None:
        """Bring a run's state up to date, if the page is quick enough."""
        since = time.monotonic() - 0.05 if since is None else since
        if run.look and not run.looking and time.monotonic() > run.looked + 0.05:
            self._look(run, run.look)
        with anyio.move_on_after(_GRACE):
            while not run.over and (run.looking or not run.accepted):
                await run.changed.wait()
        if run.doubt and run.looked >= since:
            run.end("unconfirmed", run.doubt)

    def _look(self, run: Run, look: Callable[[], Awaitable[None]]) -> None:
        # In the background too: an answer that comes too late for this call serves the next.
        self._tasks.start_soon(self._supervise, run, run.as_look(look))

    async def _supervise(self, run: Run, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except BridgeError as error:
            run.fail(error)
        except Exception as error:
            log.exception("a %s run failed", run.kind)
            run.fail(BridgeError(f"A bug in the bridge ({type(error).__name__}); see its log."))
        if run.over or run.followed:
            self._forget_oldest(run)

    def _forget_oldest(self, newest: Run) -> None:
        # A followed run can be picked up again, so it may go too. Each run is weighed once, and
        # the newest is kept at any weight.
        unweighed = [run for run in self._runs.values() if run not in self._weights]
        for run in sorted(unweighed, key=lambda run: run is newest):
            if run.over or run.followed:
                self._weights[run] = _weigh(run.holdings())
        weight, forgotten = sum(self._weights.values()), set()
        for run in list(self._weights)[:-1]:
            if weight <= KEPT_CHARACTERS and len(self._weights) <= KEPT_RUNS:
                break
            weight -= self._weights.pop(run)
            forgotten.add(run)
        if forgotten:
            self._runs = {name: run for name, run in self._runs.items() if run not in forgotten}


def _weigh(value: object) -> int:
    weight, pending = 0, [value]
    while pending:
        item = pending.pop()
        weight += 50 + (len(item) if isinstance(item, str) else 0)
        if isinstance(item, list | dict):
            pending.extend(item.values() if isinstance(item, dict) else item)
    return weight
