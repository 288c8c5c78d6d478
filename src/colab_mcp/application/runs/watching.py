"""Following a cell until it is over.

The page shows that by its reply, or by the cell's count. Neither may come for a cell whose kernel
died, or that never was running. So a quiet cell gets a probe: a question to the kernel, which is
answered only once that is idle.
"""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import replace

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.asking import Answer, ask, awaited_since, is_wanted
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.wait import Pace
from colab_mcp.application.waiting import abandon, first_of
from colab_mcp.domain.cells import may_release, size_of
from colab_mcp.domain.errors import (
    MachineReplaced,
    NoAnswer,
    NoSign,
    NoSuchCell,
    PageError,
    Released,
)
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.run import Phase, Started

Request = asyncio.Future[list[Json]]

_LONGEST_PAUSE = 600.0
_IS_SILENT = (
    "The cell has no execution count, and the kernel takes no other cell. It may be running this "
    'one, or the tab may be waiting for a click on "Run anyway". wait_for_run looks again.'
)
_DELETED = "The cell was deleted while it ran, and may still be running. wait_for_run looks again."
_MAY_RELEASE = (
    "The cell has not ended, and may release the machine. The kernel was not asked, since that "
    "would start a new one. If the tab shows it idle, run_code runs the same source."
)


class Unsettled(Exception):
    """Nothing more can be learned of the cell for now. The message says why."""


class Watch:
    """It works in the task of the run's owner, whose visit may still be waiting for its turn."""

    def __init__(
        self, run: CellRun, visit: Visit, request: Request | None, if_busy: str | None
    ) -> None:
        """`request` is the page's run, if the bridge has just sent the cell. `if_busy` is the
        run's note once the kernel is found busy; None if that is no sign that the cell is running.
        """
        self.saw_it_print = False
        self._run = run
        self._visit = visit
        self._request = request
        self._if_busy = if_busy
        self._timings = run.timings
        self._began = self._probed_at = time.monotonic()
        self._pace = Pace()
        self._pace.looked(self._began)
        self._probe: asyncio.Future[Answer] | None = None
        self._answer: Answer | None = None
        self._pause = 0.0
        self._probe_due = self._began
        run.followed_since = time.time()
        if request:
            # A probe that is queued behind a release starts the next machine.
            is_risky = may_release(run.gathered.before.source)
            self._put_off_probe(self._timings.idle if is_risky else self._timings.quiet)

    async def until_over(self) -> Answer | None:
        """Returns what a probe was answered, if one was."""
        try:
            while not self._is_over():
                await self._sleep()
                if not (self._request and self._request.done()):
                    await self._look_if_due()
                    self._take_answer()
                    self._probe_if_due()
            await self._take_reply()
            await self._hear_probe_out()
            return self._answer
        finally:
            abandon(self._request)
            abandon(self._probe)

    def _is_over(self) -> bool:
        run, request = self._run, self._request
        if run.gathered.count or self._answer or (request and request.done()):
            return True
        # With the machine gone, the page may never show an end, and no probe can be sent.
        return run.has_no_machine and time.monotonic() >= self._gives_up_at()

    def _gives_up_at(self) -> float:
        release = self._run.door.machine.release
        return release.at + self._timings.quiet if release and self._request else -math.inf

    async def _sleep(self) -> None:
        run, visit = self._run, self._visit
        times = [self._pace.next_look(awaited_since(run, visit))]
        if run.has_no_machine:
            times.append(self._gives_up_at())
        elif self._may_probe():
            times.append(self._probe_due)
        if self._if_busy is not None and run.state.phase is Phase.CHECKING:
            times.append(self._found_busy_at())
        if not run.wants_look:
            turn = None if visit.turn.done() else visit.turn
            nudges = run.nudged.next, run.door.machine.queue.joined.next
            seconds = min(times) - time.monotonic()
            await first_of(self._request, self._probe, turn, *nudges, seconds=seconds)

    async def _look_if_due(self) -> None:
        run, now = self._run, time.monotonic()
        # A look before a probe may show a release, after which the probe would start a machine.
        is_before_probe = self._request and now >= self._probe_due and self._may_probe()
        is_asked_for = (run.wants_look or is_before_probe) and self._pace.allows_look_to_report()
        has_left = run.door.connection.current is not run.notebook
        if is_asked_for or has_left or now >= self._pace.next_look(awaited_since(run, self._visit)):
            self._pace.looked(now, await self._look())
        if not run.gathered.count:
            run.has_looked()

    async def _look(self) -> int:
        """Returns the size of the cell's outputs."""
        run, earlier = self._run, self._run.gathered.after
        try:
            cell = await run.read()
        except NoSuchCell:
            if self._request or run.origin == "joined":
                # The page may never answer for a deleted cell, which mustn't hold up the queue.
                raise Unsettled(_DELETED) from None
            return 0
        except PageError:
            return 0  # A read that fails is evidence of nothing.
        if earlier and cell.outputs != earlier.outputs:
            self.saw_it_print = True
            run.evidence = replace(run.gathered, was_started=True)
            self._take_for_running(self._if_busy or "")
            self._put_off_probe(max(self._pause, self._timings.quiet))
        return size_of(cell.outputs)

    def _may_probe(self) -> bool:
        # With a ticket, the probe that is out has been answered, and is finishing.
        is_free = self._visit.turn.done() and not (self._probe and self._visit.ticket)
        return is_free and is_wanted(self._run, self._visit)

    def _probe_if_due(self) -> None:
        """A probe that the kernel holds is listened to until the next one takes its place.

        It may come to run on a new machine, which is only released again if its answer is heard.
        """
        run, now = self._run, time.monotonic()
        if self._is_over() or run.has_no_machine:
            return
        if now >= self._found_busy_at():
            self._take_for_running(self._if_busy)
        if now < self._probe_due or not self._may_probe():
            return
        if not self._request and may_release(run.gathered.before.source):
            raise Unsettled(_MAY_RELEASE)
        abandon(self._probe)
        self._probe, self._probed_at = asyncio.ensure_future(ask(run, self._visit, math.inf)), now
        self._pause = min(max(self._pause * 2, self._timings.held), _LONGEST_PAUSE)
        self._probe_due = now + max(self._pause, self._timings.restart)

    def _take_answer(self) -> None:
        if not (self._probe and self._probe.done()):
            return
        probe, self._probe = self._probe, None
        # Someone else's cell gets no reply, so that its end shows only by a look or a probe.
        self._put_off_probe(self._pause if self._request else min(self._pause, 10))
        try:
            self._answer = probe.result()
        except NoSign:
            self._on_turned_away()
        except (PageError, Released):
            pass
        except MachineReplaced:
            if not (self._run.gathered.count or self._run.gathered.has_released):
                raise

    def _on_turned_away(self) -> None:
        run = self._run
        # Once the kernel has answered in this tab, "Run anyway" can't be the cause.
        if run.gathered.was_started or run.door.machine.kernel.is_known:
            self._take_for_running(self._if_busy)
        if run.state.phase is Phase.CHECKING and not run.gathered.count:
            if time.monotonic() > self._began + self._timings.held:
                raise Unsettled(_IS_SILENT)
            self._put_off_probe(self._timings.held / 3)

    def _found_busy_at(self) -> float:
        """The kernel is busy if another run has the turn, or once it has held a probe a while."""
        if not self._visit.turn.done():
            return -math.inf
        return self._probed_at + self._timings.held if self._probe else math.inf

    def _take_for_running(self, note: str | None) -> None:
        if note is not None and self._run.state.phase is Phase.CHECKING:
            self._run.apply(Started(note))

    def _put_off_probe(self, seconds: float) -> None:
        self._pause, self._probe_due = seconds, time.monotonic() + seconds

    async def _take_reply(self) -> None:
        run, request = self._run, self._request
        if request is None:
            return
        if not request.done():
            await first_of(request, seconds=self._timings.held)
        if request.done():
            with suppress(NoAnswer):  # The cell shows what a garbled reply held.
                run.take(replace(run.gathered, reply=request.result()))
        elif run.gathered.count and run.records:
            run.notebook.answers_runs = False

    async def _hear_probe_out(self) -> None:
        """The page might turn the next cell away while it is out."""
        if self._probe:
            run, timings = self._run, self._timings
            patience = timings.first_step if run.has_no_machine else timings.step
            with run.asking() as stop:
                await first_of(self._probe, None if run.has_no_machine else stop, seconds=patience)
            with suppress(Unsettled):
                self._take_answer()
