"""All of a workspace's jobs: starting, finding, stopping, and taking them up again."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio
from anyio.abc import TaskGroup

from colab_mcp.application.kernel.door import Door
from colab_mcp.application.kernel.machine import Machine
from colab_mcp.application.kernel.warning import Warnings
from colab_mcp.application.runs.job import Job, JobRequest
from colab_mcp.application.runs.job_logs import read_late_lines
from colab_mcp.application.runs.registry import Runs
from colab_mcp.application.runs.run import Run, new_id
from colab_mcp.application.runs.wait import wait
from colab_mcp.application.workflows.job_life import JobLife, Twin
from colab_mcp.application.workflows.releasing import CALLED_OFF, release
from colab_mcp.application.workflows.runtime import quick_visit
from colab_mcp.application.workflows.supervise import Supervisor
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.errors import BridgeError, MachineReplaced, Released
from colab_mcp.domain.job_record import MACHINE_SECONDS, JobRecord, listing
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import JobRecords, Notifier, Wakefulness
from colab_mcp.domain.run import Event, Phase
from colab_mcp.domain.timings import Bounds

_OTHER_MACHINE = (
    "The last job, {}, ran on another machine. Unless that has gone, it is not released, and is "
    "billed until it is ended in Colab, under Runtime > Manage sessions."
)
_NOT_ITS_MACHINE = (
    "Nothing was stopped, since {} ran on another machine than this tab's. What it left running "
    "has gone with that machine, or is in another notebook."
)
_IDLE_MACHINE_SECONDS = 3 * 3600
"""Colab takes back an idle machine well within this time."""
_RESTARTS_OFF = "stop_run was called on it, so it will not be restarted if its machine goes."


class Jobs:
    """A job belongs to its machine, so any tab finds it."""

    def __init__(
        self,
        tasks: TaskGroup,
        bounds: Bounds,
        store: JobRecords,
        wakefulness: Wakefulness,
        notifier: Notifier,
    ) -> None:
        self._runs = Runs(tasks, bounds)
        self._store = store
        self._wakefulness = wakefulness
        self._notifier = notifier
        self._targets: dict[Door, Target] = {}
        self._supervisors: dict[Door, Supervisor] = {}
        self._tasks_going = 0

    @property
    def is_looking_after_one(self) -> bool:
        return self._tasks_going > 0

    @property
    def awaits_a_tab(self) -> bool:
        """Whether a new pairing would take one up again."""
        return any(job.is_cut_off for job in self.known())

    def add_tab(self, target: Target) -> None:
        door = target.door
        self._targets[door], self._supervisors[door] = target, Supervisor(target)
        door.on_meeting = partial(self._meet, door)

    def of(self, door: Door) -> list[Job]:
        """Those of its machine, and those that it follows."""
        own = (job for job in self.known() if job.is_placed or not job.is_settled)
        return [j for j in own if j.machine is door.machine or (j.door is door and not j.over)]

    def through(self, door: Door) -> list[Job]:
        """Those that were last followed through that very tab."""
        return [job for job in self.known() if job.door is door and job.is_placed]

    def listing(self) -> list[Json]:
        """It runs no cell."""
        known = (job for job in self.known() if job.record.machine or not job.over)
        return listing(self._store.recent(), [replace(j.record, status=j.status) for j in known])

    def get(self, door: Door, job_id: str) -> Job | None:
        """The job as this process or an earlier one last knew it."""
        job = self._runs.get(job_id)
        if job is None and (record := self._store.get(job_id)):
            self._runs.put(job := Job.from_store(record, door, self._store, self._runs.bounds.log))
        return job if isinstance(job, Job) else None

    async def start(
        self, target: Target, request: JobRequest, linger: float, *, is_informed: bool = True
    ) -> Run:
        door = target.door
        notebook = await door.refuse_if_busy(may_queue=True)
        # The id is made here, so that a job is findable even if the reply to its start is lost.
        job = self._new(door, new_id("job"), replace(request, notebook=target.notebook_url()))
        visit = door.visit(notebook, job, asked=True)

        async def task(life: JobLife) -> Event | None:
            try:
                return await life.start(visit, linger, is_informed=is_informed)
            except Twin as twin:
                self.find(door, twin.job_id, is_named=True)
                raise

        self._launch(job, task)
        return job

    def find(self, asked: Door, job_id: str, *, is_named: bool) -> Job:
        """The job with this id, ready to be waited for, even if another process started it."""
        job = self.get(asked, job_id)
        if job is None or (job.state.is_open and not job.is_settled):
            job = job or self._new(asked, job_id, JobRequest(""))
            job.machine = job.machine if job.is_placed else asked.machine
            self._take_up(job, _door_to_follow(job, asked, is_named))
        job.is_known_to_run = job.door.connection.current is not None
        return job

    async def look_for_machine(self, door: Door, job_id: str) -> None:
        """For an ended job that an earlier process left without its last pull or its release.

        Meeting its machine takes it up.
        """
        job = self.get(door, job_id)
        is_owed = job and job.over and job.record.owed and job.record.is_unfinished
        if is_owed and not (door.machine.id or door.machine.may_be_released):
            with suppress(BridgeError):
                async with quick_visit(door, asked=False) as visit:
                    await visit.hello()

    def resume(self, door: Door) -> None:
        """Once a tab is paired again, go on with what its drop cut off."""
        for job in self.known():
            if job.door is door and job.is_cut_off:
                self._take_up(job, door)

    async def stop(self, job: Job) -> None:
        """Whatever comes of it, no restart follows: the user may next disconnect in the tab."""
        had_restarts = job.may_restart
        job.request = replace(job.request, restarts=0)
        job.note_down()
        try:
            await self._stop(job)
        except BridgeError as error:
            if had_restarts:
                job.keep(restartsOff=_RESTARTS_OFF)
                error.facts["restartsOff"] = _RESTARTS_OFF
            raise

    async def _stop(self, job: Job) -> None:
        if "release" in job.record.owed or (job.record.release and not job.leftovers):
            await self._call_off_other_releases(job)
        if job.over and "release" in job.record.owed:
            job.note_release(CALLED_OFF)
        if job.is_in_queue and job.is_code:
            raise BridgeError(
                "It holds the kernel, so only the user can stop it: by interrupting its cell twice "
                "in the tab."
            )
        # It may be on its way to the machine, or have only its results to fetch.
        if not job.needs_kernel or job.is_in_queue or not job.state.has_begun:
            await job.stop()
        # What another process's job left running isn't on record.
        is_unseen = job.launched_at is None and job.record.machine == job.door.machine.id
        if job.state.has_begun and (job.needs_kernel or job.leftovers or is_unseen):
            with suppress(Released, MachineReplaced):
                async with quick_visit(job.door, asked=False) as visit:
                    if job.is_on(job.machine):  # Any other is one that this stop may start.
                        job.machine.used_at = time.monotonic()
                    if left := (await visit.do("jobs.stop", job=job.id)).value:
                        job.facts["processesEnded"] = left
                        await read_late_lines(visit, [job] if job.over else [])
            if job.is_on(job.machine):
                job.machine.used_at, job.leftovers = time.monotonic(), 0
            elif job.leftovers:
                job.door.tell(_NOT_ITS_MACHINE.format(job.id))
            await wait([job], job.timings.fetch)

    async def _call_off_other_releases(self, job: Job) -> None:
        """Whoever calls off one job's release wants to keep the machine."""
        owing = (record.run_id for record in self._store.recent() if record.owed)
        for other in dict.fromkeys([*(self.get(job.door, each) for each in owing), *self.known()]):
            if not other or other is job or other.record.machine != job.record.machine:
                continue
            if "release" in other.record.owed:
                if not (other.over or other.lacks_results):
                    await other.stop()
                if not other.machine.may_be_released:
                    other.note_release(CALLED_OFF)
            elif other.request.release_when_done and not other.is_settled:
                job.door.tell(f"{other.id} is running, and will release the machine when it ends.")

    async def release(self, target: Target, warnings: Warnings) -> Json:
        """Its pull is also the last one of each job that still lacked that."""
        machine, project = target.door.machine, target.project
        result = await release(target, warnings)
        for record in self._store.recent():  # An earlier process may have held its release back.
            if record.machine == machine.id and record.has_left_something:
                self.get(target.door, record.run_id)
        jobs = [job for job in self.known() if job.is_on(machine) and job.state.outcome]
        last_job = max(jobs, key=lambda job: job.record.last_event, default=None)
        for job in jobs if result["status"] == "requested" else ():
            with anyio.move_on_after(job.timings.grace):
                await job.ended()
            if project.has_results and job.request.project == project.folder:
                job.owe("pull", False)
                project.note_all_home(job)
                if not project.tally.has_matched_nothing():
                    job.keep(pull=None)
            has_named_some = job.record.facts.get("notHome") and not job.record.facts.get("results")
            if has_named_some or (job is last_job and "notHome" in result):
                job.keep(notHome=result.get("notHome"))
        self._note_releases()
        if last := self._last_on_another(machine):
            result["note"] += f" {_OTHER_MACHINE.format(last.run_id)}"
        return result

    def _last_on_another(self, machine: Machine) -> JobRecord | None:
        """The newest job, if only an earlier process saw its machine, which may still be up."""
        for record in [each for each in self._store.recent() if not each.is_waiting][:1]:
            is_known = any(job.id == record.run_id and job.is_placed for job in self.known())
            is_over = record.release == "requested" or record.status == "lost"
            is_recent = time.time() < record.started + MACHINE_SECONDS
            if is_recent and record.machine != machine.id and not (is_known or is_over):
                return record
        return None

    def _note_releases(self) -> None:
        """A job whose own release was held back mustn't go on saying so after another one."""
        for job in self.known():
            if job.record.release and job.machine.released and job.is_on(job.machine):
                job.note_release("requested")

    def known(self) -> list[Job]:
        return [job for job in self._runs.known() if isinstance(job, Job)]

    def _new(self, door: Door, job_id: str, request: JobRequest) -> Job:
        record = JobRecord(job_id, request.command, time.time())
        return Job(record, request, door, self._store, self._runs.bounds.log)

    def _take_up(self, job: Job, door: Door) -> None:
        if job.missing_in is None or job.missing_in is not door.connection.current:
            job.door = door
            job.reopen()
            self._launch(job, JobLife.follow)

    def _meet(self, door: Door) -> None:
        """A machine that this process meets may have jobs that an earlier one left unfinished."""
        last = self._last_on_another(door.machine)
        if last and last.ended and time.time() < last.ended + _IDLE_MACHINE_SECONDS:
            door.tell(_OTHER_MACHINE.format(last.run_id))
        for waiting in self.known():
            if waiting.door is door and waiting.state.phase in (Phase.RECEIVED, Phase.QUEUED):
                waiting.note_waiting()
        for record in self._store.recent():
            is_left = record.ended is None or record.owed or record.facts.get("leftRunning")
            is_left = is_left and record.machine == door.machine.id
            job = self.get(door, record.run_id) if is_left else None
            if job and job.over and (job.state.is_open or job.record.owed):
                job.machine, job.is_placed, door.keeps_cell = door.machine, True, True
                self._take_up(job, door)

    def _launch(self, job: Job, work: Callable[[JobLife], Awaitable[Event | None]]) -> None:
        door, pairings = job.door, job.door.connection.pairings
        life = JobLife(job, self._targets[door], self._supervisors[door])

        async def task() -> Event | None:
            async with self._wakefulness.held(door.tell):
                return await work(life)

        async def after_its_owner() -> None:
            await job.ended()
            try:
                # A tab can be back before the work that its drop cut off has noticed.
                if door.connection.current and door.connection.pairings != pairings:
                    self.resume(door)
                self._note_releases()
                await self._notify(job)
            finally:
                self._tasks_going -= 1

        self._tasks_going += 1
        self._runs.launch(job, task)
        self._runs.tasks.start_soon(after_its_owner)

    async def _notify(self, job: Job) -> None:
        news = job.status, job.is_settled, job.record.owed
        if job.record.machine and job.over and job.told_as != news:
            job.told_as = news
            note = {"note": job.state.note} if job.state.note else {}
            await self._notifier.tell(job.facts | job.summary() | note)


def _door_to_follow(job: Job, asked: Door, is_named: bool) -> Door:
    """A tab of the job's own machine: a turn in any other could start that tab's machine.

    A tab that the agent named is taken at its word, unless one of the job's own is connected.
    """
    own = sorted(job.machine.doors, key=lambda d: (not d.connection.current, d is not asked))
    return own[0] if own and (own[0].connection.current or not is_named) else asked
