"""The cell that follows a tab's jobs. Its turns keep the machine busy, and are also the polls."""

import asyncio
import itertools
import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.job import Job
from colab_mcp.application.runs.job_logs import FIRST_CHUNK, read_logs
from colab_mcp.application.waiting import Signal, abandon, first_of
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.errors import BridgeError, ForeignKernel, PageError, RemoteError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.remote_cell import was_cut_off
from colab_mcp.domain.run import Doubted, Phase, Started

log = logging.getLogger(__name__)

Report = Json | Started | Doubted | Exception
"""A job's state on its machine; or why there is none just now; or why there will be no more."""

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0
_SHORTEST_TURN = 0.3
_BETWEEN_TURNS_OF_A_PULL = 2.0
_IDLE_PERCENT = 2
_LAST_PULLS = 3
_MOST_DOUBLINGS = 16
_HELD = (
    "One unbroken cell holds the kernel until {} ends. Until then no log or result comes home, "
    "other calls can't use the machine, and only the user can stop a job, in the tab."
)
_SILENT = "The cell that holds the kernel has shown nothing new for a while: it may have died."


class Supervisor:
    """Its loop runs while any job is followed. It only reports, to the jobs' owners."""

    def __init__(self, target: Target) -> None:
        self.no_machine_for = 0.0
        """For how long no turn ran after one was cut off, as when Colab waits for a click.

        A cell of the user's keeps turns out too, but it starts only after a turn that is whole.
        """
        self._target = target
        self._door = target.door
        self._timings = target.door.timings
        self._inboxes: dict[Job, asyncio.Queue[Report]] = {}
        self._changed = Signal()
        self._is_looping = False
        self._answered_at = self._gpu_busy_at = self._pulled_at = time.monotonic()
        self._failures = 0
        self._cut_off_at: float | None = None
        self._ended: set[Job] = set()
        """Those whose last pull is under way."""
        self._visits: WeakSet[Visit] = WeakSet()
        self._one_pull = asyncio.Lock()
        self._pull_ended: asyncio.Future[None] | None = None

    @contextmanager
    def following(self, job: Job) -> Iterator["asyncio.Queue[Report]"]:
        inbox = self._inboxes[job] = asyncio.Queue()
        self._door.keeps_cell = True
        self._want_new_machine()
        if not self._is_looping:
            self._is_looping = True
            self._target.runs.tasks.start_soon(self._loop)
        self._changed.give()
        try:
            yield inbox
        finally:
            self.let_go(job)

    async def bring_home(self, job: Job) -> bool:
        """Pull an ended job's results, and return whether all are home.

        It gives way to turns and calls between its chunks.
        """

        def has_machine() -> bool:
            return job.machine is self._door.machine and not job.machine.may_be_released

        self._ended.add(job)
        self._door.last_pulls += 1
        try:
            for attempt in range(_LAST_PULLS):
                if attempt and has_machine():  # The kernel may be restarting, or be the user's.
                    await self.until_kernel_answers(job)
                if not has_machine():
                    break
                async with self._one_pull, self._visit(job) as visit:
                    with visit.until(job.stop_asked), suppress(PageError):
                        if await self._target.project.pull(visit, job):
                            return has_machine()
            return False
        finally:
            self._ended.remove(job)
            self._door.last_pulls -= 1
            self._pulled_at = time.monotonic()

    async def until_kernel_answers(self, job: Job) -> None:
        """A stop of the job ends this with `Interrupted`."""
        for failures in itertools.count():
            async with self._visit() as visit:
                with visit.until(job.stop_asked), suppress(PageError):
                    await visit.hello()
                    return
            await first_of(job.stop_asked, seconds=_doubled(_FIRST_PAUSE, failures, _LONGEST_PAUSE))

    async def tidy(self) -> None:
        """Remove the cell if it follows nothing. A visit that has the kernel will, as it ends."""
        self._door.keeps_cell = bool(self._inboxes)
        if not (self._inboxes or self._door.machine.queue.places):
            with suppress(BridgeError):
                async with self._visit():
                    pass

    def let_go(self, job: Job) -> None:
        self._inboxes.pop(job, None)
        self._door.keeps_cell = bool(self._inboxes)
        self._changed.give()

    def _visit(self, holder: Job | None = None) -> Visit:
        """A job that may restart wants the machine that a look for its own has started."""
        visit = self._door.visit(self._door.connection.now(), holder, asked=False)
        self._visits.add(visit)
        self._want_new_machine()
        return visit

    def _want_new_machine(self) -> None:
        """Jobs may come while a visit waits for its turn."""
        is_wanted = any(job.may_restart for job in (*self._inboxes, *self._ended))
        for visit in self._visits:
            visit.wants_new_machine = is_wanted

    async def _loop(self) -> None:
        self._answered_at = self._gpu_busy_at = time.monotonic()
        self._failures, self._cut_off_at = 0, None
        while self._inboxes:
            await self._attempt_turn()
        self._is_looping = False

    async def _attempt_turn(self) -> None:
        try:
            states = await self._turn()
        except (PageError, RemoteError, ForeignKernel) as error:
            note = f"The job's state couldn't be read just now. {error}"
            is_recent = time.monotonic() < self._answered_at + self._timings.step
            self._remark(note, is_running=is_recent)
            self._failures += 1
            if shown := await self._shown():  # A turn that was only slow shows its reply by now.
                since = self._cut_off_at or time.monotonic()
                self._cut_off_at = since if was_cut_off(shown) else None
            await self._sleep(seconds=_doubled(_FIRST_PAUSE, self._failures - 1, _LONGEST_PAUSE))
            return
        except Exception as error:  # noqa: BLE001 - each job reports it
            for job in list(self._inboxes):
                self._post_last(job, error)
            return
        now = time.monotonic()
        self.no_machine_for = now - (self._cut_off_at or now)
        self._answered_at, self._failures, self._cut_off_at = now, 0, None
        for job in [job for job in states if states[job]["state"] != "running"]:
            self._post_last(job, states.pop(job))
        machine = self._door.machine
        await self._look_for_results()
        if self._door.machine is machine:  # The pull may have found that it is gone.
            for job in self._inboxes.keys() & states.keys():
                self._inboxes[job].put_nowait(states[job])
        await asyncio.sleep(0)  # The owners take it in before the next turn is planned.

    async def _turn(self) -> dict[Job, Json]:
        async with self._visit() as visit:
            await self._wait_for_kernel(visit)
            if not (jobs := list(self._inboxes)):
                return {}
            if any(job.is_code for job in jobs):
                await visit.hello()  # Holding a new machine would make it look used.
            held = [job for job in jobs if job.is_code]
            plan: Json = {
                "offsets": {job.id: job.offset for job in jobs},
                "room": FIRST_CHUNK,
                "seconds": self._turn_seconds(visit),
                "quick": self._timings.quick_turn,
                "delay": self._timings.second_stop,
                "held": [job.id for job in held],
                "may_restart": any(job.may_restart for job in jobs),
            }
            if held:
                visit.holder = held[0]
                watching = asyncio.ensure_future(self._watch(_HELD.format(held[0].id), jobs))
                try:
                    reply = await visit.hold("board.turn", **plan)
                finally:
                    abandon(watching)
            else:
                # Behind a long cell of the user's, each turn that is given up runs afterwards.
                patience = _doubled(self._timings.restart, self._failures, self._timings.hold)
                reply = await visit.probe("board.turn", patience, **plan)
            states = await read_logs(visit, jobs, reply.value["jobs"], reply.data)
            self._note_gpu(jobs, reply.value["gpu"])
            for job, state in states.items():
                # The stop takes the release over from the job: see `remote.supervisor`.
                if state.get("releases") and state["state"] == "running":
                    await visit.do("jobs.stop", job=job.id)
        return states

    async def _watch(self, note: str, jobs: list[Job]) -> None:
        """The page may never answer for a kernel that died, but its cell then stops changing."""
        self._remark(note, is_running=True)
        shown, changed_at = await self._shown(), time.monotonic()
        while True:
            await asyncio.sleep(self._timings.step / 3)
            if (latest := await self._shown()) and latest != shown:
                shown, changed_at = latest, time.monotonic()
            is_alive = time.monotonic() < changed_at + self._timings.step
            for job in self._inboxes.keys() & jobs:
                self._inboxes[job].put_nowait(Started(note) if is_alive else Doubted(_SILENT))

    async def _shown(self) -> Sequence[Json]:
        with suppress(BridgeError):
            return (await self._door.connection.now().read_own()).outputs
        return ()

    async def _wait_for_kernel(self, visit: Visit) -> None:
        while not visit.turn.done() and self._inboxes:
            if (blocker := self._door.blocker()) and blocker[1] not in self._inboxes:
                note = f"It can't be checked while run {blocker[1].id} has the kernel."
                self._remark(note, is_running=True)
            await self._sleep(visit.turn)
            self._answered_at = time.monotonic()

    def _turn_seconds(self, visit: Visit) -> float:
        """Whoever comes next waits for the turn to end, so turns are short around calls."""
        jobs, timings = self._inboxes, self._timings
        is_awaited = any(job.wants_look or job.state.phase is Phase.CHECKING for job in jobs)
        # Tabs that follow jobs on one machine take turns, so one waits behind the other.
        tabs = max(sum(door.keeps_cell for door in self._door.machine.doors), 1)
        if is_awaited or len(visit.behind) >= tabs or self._one_pull.locked():
            return 0
        unused_for = time.monotonic() - max(
            self._door.machine.used_at, *(j.watch_began for j in jobs)
        )
        if unused_for >= timings.attention:
            return timings.turn / tabs
        return min(max(unused_for / 1.5, _SHORTEST_TURN), timings.quick_turn) / tabs

    async def _look_for_results(self) -> None:
        jobs = list(self._inboxes)
        is_wanted = any(job.wants_look for job in jobs)
        is_due = is_wanted or time.monotonic() >= self._pulled_at + self._timings.pull
        if (
            jobs
            and is_due
            and not self._one_pull.locked()
            and await self._target.project.may_have_results()
        ):
            self._pull_ended = asyncio.Future()
            self._target.runs.tasks.start_soon(self._pull_meanwhile, jobs[0], self._pull_ended)
        if self._pull_ended and not self._pull_ended.done():
            await first_of(self._pull_ended, seconds=_BETWEEN_TURNS_OF_A_PULL)

    async def _pull_meanwhile(self, job: Job, ended: "asyncio.Future[None]") -> None:
        try:
            async with self._one_pull, self._visit() as visit:
                await self._target.project.pull(visit, job)
        except BridgeError:  # The next turn meets the same trouble, and reports it.
            pass
        except Exception:
            log.exception("a pull failed")
        self._pulled_at = time.monotonic()
        ended.set_result(None)

    def _note_gpu(self, jobs: list[Job], gpu: Json | None) -> None:
        if not gpu:
            return
        for job in jobs:
            job.facts["gpu"] = gpu
        if gpu["usePercent"] > _IDLE_PERCENT:
            self._gpu_busy_at = time.monotonic()
        elif time.monotonic() > self._gpu_busy_at + self._timings.idle_gpu:
            self._gpu_busy_at = math.inf
            self._door.tell(
                f"The GPU has been idle for {self._timings.idle_gpu / 60:.0f} minutes under "
                f"{jobs[0].id}, and is billed all the same. Is the job using it?"
            )

    async def _sleep(self, *also: "asyncio.Future[Any]", seconds: float | None = None) -> None:
        nudges = [job.nudged.next for job in self._inboxes]
        await first_of(self._changed.next, *nudges, *also, seconds=seconds)

    def _remark(self, note: str, *, is_running: bool) -> None:
        for job, inbox in self._inboxes.items():
            was_running = job.state.phase is Phase.RUNNING
            inbox.put_nowait(Started(note) if is_running and was_running else Doubted(note))

    def _post_last(self, job: Job, report: Report) -> None:
        if job in self._inboxes:
            self._inboxes[job].put_nowait(report)
            self.let_go(job)


def _doubled(seconds: float, times: int, most: float) -> float:
    return min(seconds * 2.0 ** min(times, _MOST_DOUBLINGS), most)
