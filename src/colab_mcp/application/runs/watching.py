"""Following a cell until it is over, and then getting the kernel's word on it.

A probe is a question to the kernel about the cell. That it is answered at all shows an idle
kernel, and so a cell that isn't running.
"""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace

import anyio

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.wait import Pace
from colab_mcp.application.waiting import abandon, first_of
from colab_mcp.domain.cells import may_release, size_of
from colab_mcp.domain.errors import (
    ForeignKernel,
    NoAnswer,
    NoSign,
    NoSuchCell,
    PageError,
    Released,
    RemoteError,
    TabLost,
    UnknownShape,
)
from colab_mcp.domain.evidence import Account, Ending, Evidence
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import CALL_DEADLINE
from colab_mcp.domain.run import Inconclusive, Judged, Phase, Started, sentences
from colab_mcp.domain.verdict import failure_in, is_vouched_for, judge
from colab_mcp.remote.endings import digest

# The notebook may show a cell's count a little later than the page replies. Reading again costs
# less than a probe, unless the output is large.
_PAUSES_FOR_COUNT = (0.1, 0.4)
_SMALL_OUTPUT = 50_000
_SLOWEST_LINK = 1000
"""Bytes a second, from a hidden tab."""
_LONGEST_PAUSE = 600.0
_IS_SILENT = (
    "The cell has no execution count, and the kernel takes no other cell. It may be running this "
    'one, or the tab may be waiting for a click on "Run anyway". wait_for_run looks again.'
)
_DELETED = "The cell was deleted while it ran, and may still be running. wait_for_run looks again."
_RELEASED = (
    "The machine was released, so the kernel was not asked how the cell ended: that would start a "
    "new one."
)
_MAY_BE_RELEASED = (
    "The cell has not ended, and may have released the machine. The kernel was not asked, since "
    "that would start a new one."
)


class Unsettled(Exception):
    """Nothing more can be learned of the cell for now. The message says why."""


@dataclass(frozen=True)
class _Answer:
    said: Json | None
    """None from a kernel that can't run the bridge's code."""
    at: float
    count: int | None
    """The cell's, when the kernel was asked."""


class Watch:
    """It works in the task of the run's owner, whose visit may still be waiting for its turn."""

    def __init__(self, run: CellRun, visit: Visit, if_running: str | None) -> None:
        """`if_running` is the run's note once the kernel is found busy; None if that is no sign."""
        self.saw_it_print = False
        self._run = run
        self._visit = visit
        self._if_running = if_running
        self._timings = run.timings
        self._began = time.time()
        self._pace = Pace()
        self._pace.looked(time.monotonic())
        self._probe: asyncio.Future[_Answer] | None = None
        self._probe_at = time.monotonic()
        self._pause = 0.5
        self._answer: _Answer | None = None

    @property
    def _evidence(self) -> Evidence:
        assert self._run.evidence
        return self._run.evidence

    async def until_over(self, request: "asyncio.Future[list[Json]] | None" = None) -> None:
        """Until the page has answered `request`, the cell has a count, or the kernel is idle."""
        if request:
            self._put_off_probe(self._timings.quiet)
        try:
            while not (self._evidence.count or self._answer or (request and request.done())):
                await self._sleep(request)
                if not (request and request.done()):
                    await self._look_if_due(is_sent=request is not None)
                    self._tend_probe(is_sent=request is not None)
            if request:
                await self._take_reply(request)
            if self._probe:  # The page might turn the next cell away while it is out.
                await first_of(self._probe, seconds=self._timings.restart)
                with suppress(PageError, Released):
                    self._answer = self._probe.result() if self._probe.done() else None
        finally:
            abandon(request)
            abandon(self._probe)

    async def verdict(self) -> tuple[Judged | Inconclusive, Account | None]:
        """Read how the cell ended, and ask the kernel unless its hooks have said it all."""
        run, account = self._run, None
        try:
            await self._read_the_end()
            account = await self._account()
        except TabLost:
            if not failure_in(self._evidence.as_cell()):
                raise
        verdict = judge(self._evidence, account)
        if isinstance(verdict, Judged) or account:
            run.sent_cells.remove(self._evidence.before)
        if isinstance(verdict, Judged) and (self._evidence.count or (account and account.ending)):
            run.take(self._evidence.confirmed())
        if isinstance(verdict, Inconclusive) and not account and run.door.machine.released:
            verdict = Inconclusive(_RELEASED)
        return verdict, account

    async def _sleep(self, request: "asyncio.Future[list[Json]] | None") -> None:
        visit, now = self._visit, time.monotonic()
        wake = self._pace.next_look(self._awaited_since())
        if self._probe is None and self._may_probe():
            wake = min(wake, self._probe_at)
        elif self._run.state.phase is Phase.CHECKING:
            wake = min(wake, now + self._timings.held / 4)
        if not self._run.wants_look:
            turn = None if visit.turn.done() else visit.turn
            nudges = self._run.nudged.next, visit.door.machine.queue.joined.next
            await first_of(request, self._probe, turn, *nudges, seconds=wake - now)

    def _awaited_since(self) -> float | None:
        """Whoever is queued behind the cell waits for it too."""
        times = [
            visit.joined_at
            for visit in self._visit.behind
            if visit.holder and visit is not self._visit
        ]
        return max([*times, self._run.watch_began] if self._run.watchers else times, default=None)

    async def _look_if_due(self, *, is_sent: bool) -> None:
        run, began = self._run, time.monotonic()
        is_wanted = run.wants_look and self._pace.allows_look_to_report()
        has_left = run.door.connection.current is not run.notebook
        if is_wanted or has_left or began >= self._pace.next_look(self._awaited_since()):
            earlier, size = self._evidence.after, 0
            try:
                size = size_of((cell := await run.read()).outputs)
            except NoSuchCell:
                if is_sent or run.origin == "joined":
                    # The page may never answer for a deleted cell, which mustn't hold up the queue.
                    raise Unsettled(_DELETED) from None
            except PageError:
                pass  # A read that fails is evidence of nothing.
            else:
                if earlier and cell.outputs != earlier.outputs:
                    self.saw_it_print = True
                    run.evidence = replace(self._evidence, was_started=True)
                    self._is_running(self._if_running or "")
                    self._put_off_probe(self._timings.quiet)
            self._pace.looked(began, size)
        if not self._evidence.count:
            run.has_looked()

    def _may_probe(self) -> bool:
        """A probe for a cell that has lost its machine starts another, so someone must want it."""
        run = self._run
        is_attended = time.monotonic() < run.watch_ended + self._timings.attention
        is_wanted = is_attended or run.origin == "joined" or self._awaited_since() is not None
        return is_wanted and self._visit.turn.done() and self._probe_at < math.inf

    def _tend_probe(self, *, is_sent: bool) -> None:
        now, kernel = time.monotonic(), self._run.door.machine.kernel
        if self._probe and self._probe.done():
            probe, self._probe = self._probe, None
            self._put_off_probe(min(self._pause * 2, _LONGEST_PAUSE if is_sent else 10))
            try:
                self._answer = probe.result()
            except Released:
                raise Unsettled(_RELEASED) from None
            except NoSign:
                # Once the kernel has answered in this tab, "Run anyway" can't be the cause.
                is_busy = self._evidence.was_started or kernel.is_known
                if not (is_sent or (is_busy and self._is_running(self._if_running))):
                    if time.time() > self._began + self._timings.held:
                        raise Unsettled(_IS_SILENT) from None
                    self._put_off_probe(self._timings.held / 3)
            except PageError:
                pass
        elif self._probe or not self._visit.turn.done():
            if now >= self._probe_at + self._timings.held or not self._probe:
                self._is_running(self._if_running)
        elif now >= self._probe_at and self._may_probe() and not self._evidence.count:
            # A question that is queued behind a release would start the next machine.
            if may_release(self._evidence.before.source):
                self._probe_at = math.inf
                if self._run.state.phase is Phase.CHECKING:
                    raise Unsettled(_MAY_BE_RELEASED)
                return
            patience = max(self._timings.restart, self._pause)
            self._probe_at, self._probe = now, asyncio.ensure_future(self._ask(patience))

    def _put_off_probe(self, seconds: float) -> None:
        self._pause, self._probe_at = seconds, time.monotonic() + seconds

    def _is_running(self, note: str | None) -> bool:
        if note is not None and self._run.state.phase is Phase.CHECKING:
            self._run.apply(Started(note))
        return self._run.state.phase is Phase.RUNNING

    async def _take_reply(self, request: "asyncio.Future[list[Json]]") -> None:
        run = self._run
        if not request.done():
            await first_of(request, seconds=self._timings.held)
        if request.done():
            with suppress(NoAnswer):  # The cell shows what a garbled reply held.
                run.answered(request.result())
        elif self._evidence.count and run.records:
            run.notebook.answers_runs = False

    async def _read_the_end(self) -> None:
        run = self._run
        patience = CALL_DEADLINE + size_of(run.records) / _SLOWEST_LINK
        with anyio.move_on_after(patience):
            for pause in (0, *_PAUSES_FOR_COUNT):
                is_large = size_of(run.records) > _SMALL_OUTPUT
                if self._evidence.count or (pause and (self._evidence.has_ended or is_large)):
                    return
                await anyio.sleep(pause)
                try:
                    await run.read()
                except UnknownShape:
                    raise
                except (NoSuchCell, PageError):
                    return

    async def _account(self) -> Account | None:
        evidence, kernel = self._evidence, self._run.door.machine.kernel
        count, answer = evidence.count, self._answer
        if count and not answer and self._run.origin == "sent":
            # A foreign kernel's counts are only known to grow, until another takes its place.
            is_same = kernel.is_foreign and count >= (evidence.next_count or 0)
            if is_same or is_vouched_for(evidence):
                kernel.next_count, kernel.heard_at = count + 1, time.time()
                return Account(is_foreign=True) if is_same else None
        account = self._read_account(answer) if answer else None
        if answer and answer.count != count and account and not account.ending:
            account = None  # It was asked before the cell had the count that finds its record.
        if account is None and (count or self._may_probe()) and not self._is_kept_from_asking():
            answer = await self._ask_patiently()
            account = self._read_account(answer) if answer else None
        return account

    def _is_kept_from_asking(self) -> bool:
        """A failure that the page shows needn't wait behind another cell to be told."""
        return not self._visit.turn.done() and bool(failure_in(self._evidence.as_cell()))

    async def _ask(self, patience: float) -> _Answer:
        evidence = self._evidence
        cell, source, count = evidence.before.id, digest(evidence.before.source), evidence.count
        try:
            ask = self._visit.probe(
                "journal.account", patience, cell=cell, source=source, count=count
            )
            said = (await ask).value
        except ForeignKernel:
            said = None
        except RemoteError as error:
            raise NoAnswer(str(error)) from None
        return _Answer(said, time.time(), count)

    async def _ask_patiently(self) -> _Answer | None:
        """Wait out a restart, during which the page may hold a probe or turn it away."""
        await self._visit.wait_for_turn()
        is_failed = failure_in(self._evidence.as_cell())
        patience = self._timings.take_turns if is_failed else self._timings.restart
        give_up, pause = time.monotonic() + patience, 0.25
        while (left := give_up - time.monotonic()) > 0:
            try:
                return await self._ask(left)
            except NoSign:
                if not (self._evidence.outputs or self._evidence.count):
                    break
            except (PageError, Released):
                break
            await anyio.sleep(pause := min(pause * 2, 4))
        return None

    def _read_account(self, answer: _Answer) -> Account:
        run, said, evidence = self._run, answer.said, self._evidence
        if said is None:
            return Account(is_foreign=True)
        source, entry = digest(evidence.before.source), said.get("entry", {})
        # The cell may have run before. Its count or its age ties an entry to this run.
        is_recent = entry and run.sent_at and entry["age"] <= answer.at - run.sent_at
        is_this = entry and (is_recent or entry["count"] == evidence.count)
        ran = entry["source"] if is_this else said.get("unrecorded", source)
        # An edit in the moment before the cell was sent doesn't make it another run.
        is_own = is_this and (ran == source or not evidence.was_rewritten)
        since = self._began if run.origin == "joined" else run.sent_at or self._began
        is_young = said["kernel_age"] < answer.at - since
        died_under_it = None if said["died_in"] is None else said["died_in"] == source
        return Account(
            ending=Ending(entry["count"], entry["kind"], entry["detail"]) if is_own else None,
            ran_other=ran != source,
            is_fresh=said["is_fresh"],
            is_another=run.kernel_changes != run.door.kernel_changes,
            died_under_it=died_under_it if is_young else False,
        )


def noted(verdict: Judged | Inconclusive, *notes: str | None) -> Judged | Inconclusive:
    return replace(verdict, note=sentences(verdict.note, *notes))
