"""Starting, finding and stopping shell commands that run while the kernel stays free."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from anyio.abc import TaskGroup

from colab_mcp.application.kernel.door import Door
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.job import FIRST_CHUNK, Job, read_logs
from colab_mcp.application.runs.registry import Runs
from colab_mcp.application.runs.run import QUEUED, Run, new_id
from colab_mcp.application.runs.wait import wait
from colab_mcp.application.workflows.runtime import quick_visit
from colab_mcp.application.workflows.supervise import Supervisor
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.errors import MachineReplaced, PageError, Released, RemoteError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.run import (
    Admitted,
    Doubted,
    Event,
    Inconclusive,
    Phase,
    Started,
    Stopped,
    Vanished,
    sentences,
)
from colab_mcp.domain.timings import Bounds
from colab_mcp.domain.verdict import job_verdict

_UNCHECKED = "The bridge can't check yet whether this job exists, or how it stands."
_GONE = "The Colab machine that ran this job is gone, and its files with it."
_ELSEWHERE = (
    "This tab is now on another machine. If it is the same notebook, the job is gone with its "
    "machine. Otherwise it may still be running, and billing, in the notebook that started it."
)
_MISSING = (
    "This Colab machine has no such job: its machine is gone or is another notebook's, it never "
    "started, or the id is wrong. get_runtime_info lists the jobs here."
)


@dataclass(frozen=True)
class JobRequest:
    command: str
    limit: float | None = None
    secrets: Sequence[str] = ()
    linger: float = 1.5
    """How long the start waits for the job to end, which spares a short one a poll."""


class Jobs:
    """A job belongs to its machine, so any tab finds it."""

    def __init__(self, tasks: TaskGroup, bounds: Bounds) -> None:
        self.runs = Runs(tasks, bounds)
        self._targets: dict[Door, Target] = {}
        self._supervisors: dict[Door, Supervisor] = {}

    def add_tab(self, target: Target) -> None:
        self._targets[target.door], self._supervisors[target.door] = target, Supervisor(target)

    def of(self, door: Door) -> list[Job]:
        jobs = (job for job in self.runs.known() if isinstance(job, Job))
        return [
            job
            for job in jobs
            if job.machine is door.machine or (job.door is door and not job.over)
        ]

    async def start(self, target: Target, request: JobRequest) -> Run:
        door = target.door
        notebook = await door.refuse_if_busy(may_queue=True)
        # The id is made here, so that a job is findable even if the reply to its start is lost.
        job = Job(new_id("job"), door, self.runs.bounds.log)
        visit = door.visit(notebook, job, asked=True)

        async def task() -> Event | None:
            async with visit:
                if door.blocker() != (door, job):
                    job.apply(Admitted(QUEUED))
                with visit.until(job.stop_asked):
                    await visit.wait_for_turn()
                    await target.prepare(visit, job, for_job=True)
                    if visit.ticket is None:
                        await visit.hello()  # Until this is answered, nothing can have started.
                if job.is_stopping:
                    return Stopped("It was not run.")
                if event := await _launch(target, job, visit, request):
                    return event
                if job.state.outcome:
                    await target.bring_home(visit, job)
                    return None
            return await self._follow(job)

        self.runs.launch(job, task)
        return job

    def find(self, asked: Door, job_id: str, *, is_named: bool) -> Job:
        """The job with this id, ready to be waited for, even if another process started it."""
        job = self.runs.get(job_id)
        if isinstance(job, Job) and not job.state.is_open:
            return job
        if not isinstance(job, Job):
            job = Job(job_id, asked, self.runs.bounds.log)
        if not job.was_seen:
            job.machine = asked.machine
        job.door = _door_to_poll(job, asked, is_named)
        if job.missing_in is None or job.missing_in is not job.door.connection.current:
            job.apply(Doubted(_UNCHECKED))
            self.runs.launch(job, lambda: self._follow(job))
            self._supervisors[job.door].hurry()
        return job

    async def stop(self, job: Job) -> None:
        if not job.state.has_begun or job.state.phase is Phase.FINISHING:
            await job.stop()
        if not (job.needs_kernel or job.leftovers) or not job.state.has_begun:
            return
        try:
            async with quick_visit(job.door, asked=False) as visit:
                if left := (await visit.do("jobs.stop", job=job.id)).value:
                    job.facts["processesEnded"] = left
        except (Released, MachineReplaced):
            pass
        job.leftovers = 0
        self._supervisors[job.door].hurry()
        await wait([job], job.timings.whole_call / 3)

    async def _follow(self, job: Job) -> Event | None:
        door, target = job.door, self._targets[job.door]
        if job.machine.released:
            return Vanished(_GONE)
        with self._supervisors[door].following(job) as reports:
            while not job.state.outcome:
                report = await reports.get()
                if isinstance(report, Released | MachineReplaced):
                    return _missing(job)
                if isinstance(report, Exception):
                    raise report
                if isinstance(report, str):
                    is_seen = job.state.phase is Phase.RUNNING
                    job.apply(
                        Started(report) if is_seen else Doubted(sentences(_UNCHECKED, report))
                    )
                elif event := _take(job, report):
                    return event
                job.has_looked()
        async with door.visit(await door.notebook(), job, asked=False) as visit:
            with visit.until(job.stop_asked):
                await target.bring_home(visit, job)
        return None


async def _launch(target: Target, job: Job, visit: Visit, request: JobRequest) -> Event | None:
    job.machine, job.was_seen = target.door.machine, True
    job.apply(Started())
    try:
        folder = target.project.folder
        reply = await visit.do(
            "jobs.start", job=job.id, project=folder, room=FIRST_CHUNK, **asdict(request)
        )
    except PageError as error:
        if not visit.may_have_run:
            raise
        return Inconclusive(f"{error} wait_for_run shows whether the job started.")
    try:
        return _take(job, (await read_logs(visit, [job], reply))[job])
    except (PageError, RemoteError):
        return None
    finally:
        job.has_looked()


def _take(job: Job, state: Json) -> Event | None:
    """Apply what the machine says of the job. Returns its last event if it isn't there."""
    job.take(state)
    if state["state"] == "missing":
        return _missing(job)
    job.apply(job_verdict(state) or Started())
    return None


def _missing(job: Job) -> Vanished:
    job.missing_in = job.door.connection.current
    if not job.was_seen or (job.machine is job.door.machine and not job.machine.released):
        return Vanished(_MISSING)
    return Vanished(_GONE if job.machine.released or job.machine.was_replaced else _ELSEWHERE)


def _door_to_poll(job: Job, asked: Door, is_named: bool) -> Door:
    """A tab of the job's own machine: a poll through any other could start that tab's machine.

    A tab that the agent named is taken at its word, unless one of the job's own is connected.
    """
    own = sorted(
        job.machine.doors, key=lambda door: (not door.connection.current, door is not asked)
    )
    return own[0] if own and (own[0].connection.current or not is_named) else asked
