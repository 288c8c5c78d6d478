"""Shell commands that run on the Colab machine while the kernel stays free."""

import codecs
import time
import zlib
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial

from colab_mcp.application.kernel.machine import JOBS_LOST, Machine
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.hooks import Hooks
from colab_mcp.application.runs.polling import Poller
from colab_mcp.application.runs.run import Run, new_id
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.cells import stream
from colab_mcp.domain.errors import PageError, RemoteError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import CALL_DEADLINE
from colab_mcp.domain.remote_cell import Reply
from colab_mcp.domain.run_state import Lost, Queued, Sent, Unconfirmed, Watching
from colab_mcp.domain.verdict import job_verdict

KEPT_LOG = 32 * 2**20
"""The most of a log that the bridge holds. Past it the middle stays on the machine."""
# Small enough for any page, since a start can't be repeated with less.
_FIRST_CHUNK = 16_000
_UNCHECKED = Unconfirmed(
    "The bridge can't check yet whether this job exists, or how it stands.", "not asked yet"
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


class Job(Run):
    def __init__(self, job_id: str, tab: Tab, jobs: "Jobs") -> None:
        advice = "The job may still be running: once re-paired, wait_for_run picks it up."
        super().__init__(job_id, if_lost=advice)
        self.tab = tab
        """The tab that it is polled through."""
        self.machine: Machine = tab.machine
        self.is_unseen = False
        """Whether it is known only by its id, so that its machine is a guess."""
        self.offset = 0
        """How far the log has been read."""
        self.leftovers = 0
        """Processes that it left running when it exited."""
        self.missing_in: object = None
        """The connection whose machine doesn't have it: asking there again would be for nothing."""
        self._jobs = jobs
        self._log: list[str] = []
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        tab.machine.jobs.put(self)

    @property
    def is_starting(self) -> bool:
        return super().is_starting or isinstance(self.state, Sent)

    @property
    def poller(self) -> Poller | None:
        return self._jobs.poller(self.tab) if isinstance(self.state, Watching) else super().poller

    async def stop(self) -> None:
        await self._jobs.stop(self)

    def settle_on(self, machine: Machine) -> None:
        """It belongs to the machine where it was started, found or last looked for."""
        self.machine.jobs.forget(self)
        self.machine = machine
        machine.jobs.put(self)

    def append(self, chunk: bytes) -> None:
        self.offset += len(chunk)
        self._log.append(self._decoder.decode(chunk))

    def skip_to_tail(self, state: Json) -> None:
        if state["size"] - self.offset > KEPT_LOG:
            self._log.append(_gap(state))
            self.offset = state["size"] - KEPT_LOG // 4

    def take(self, state: Json) -> None:
        """Take in a state from the machine, once the log has been read as far as it went then."""
        log = "".join(self._log)
        if len(log) > KEPT_LOG:
            log = log[: KEPT_LOG // 16] + _gap(state) + log[-KEPT_LOG // 4 :]
        self._log, self.records, self.looked_at = [log], [stream(log)], time.monotonic()
        if state["state"] == "missing":
            self.missing_in = self.tab.connection.current
            self.end(Lost(_MISSING))
        elif not self.over:
            self.is_unseen = False
            self.settle_on(self.tab.machine)
            self.started, self.leftovers = time.monotonic() - state["elapsed"], state.get("left", 0)
            self.move_to(job_verdict(state) or Watching())


def _gap(state: Json) -> str:
    return f"\n[... part of the log is left out: download_files {state.get('log')} has it]\n"


class Jobs:
    def __init__(self, projects: Hooks) -> None:
        self._projects = projects
        self._pollers: dict[Tab, Poller] = {}

    async def start(self, tab: Tab, request: JobRequest) -> Run:
        await tab.refuse_if_busy(may_queue=True)
        notebook = await tab.notebook()
        # The id is made here, so that a job is findable even if the reply to its start is lost.
        job = Job(new_id("job"), tab, self)
        place = tab.machine.kernel.join(tab, job)

        async def work() -> None:
            if not place.has_turn:
                job.move_to(Queued("Queued behind another run."))
            async with place, Visit(tab, notebook) as visit:
                if not job.over:
                    await self._projects.before_run(job, visit, is_job=True)
                if not job.over and visit.ticket is None:
                    await visit.hello()  # Until this is answered, nothing can have started.
                if job.over:
                    return
                state = await self._start(job, visit, request)
            if state:
                job.take(state)
            self.poller(tab).rest()

        tab.machine.jobs.start(job, work)
        return job

    async def find(self, tab: Tab, job_id: str) -> Job:
        """The job with this id, ready to be waited for, even if another process started it."""
        job = tab.machines.job(job_id)
        if not isinstance(job, Job):
            job = Job(job_id, tab, self)
            job.is_unseen = True
            job.move_to(Watching(doubt=_UNCHECKED))
        if not job.has_begun:
            return job
        if job.is_unseen:
            job.settle_on(tab.machine)
        job.tab = _tab_to_poll(job, tab)
        if job.machine.released or job.tab.machine.released:
            job.end(Lost(JOBS_LOST if job.machine.released else _MISSING))
        elif isinstance(job.state, Lost | Unconfirmed) and not _is_known_missing(job):
            job.move_to(Watching(doubt=_UNCHECKED))
        if isinstance(job.state, Watching) and job.state.doubt:
            self.poller(job.tab).hurry()
        return job

    async def stop(self, job: Job) -> None:
        tab = job.tab
        if not job.has_begun:
            await Run.stop(job)
            return
        if job.machine.released or tab.machine.released or (job.over and not job.leftovers):
            return
        await tab.refuse_if_busy()
        notebook = await tab.notebook()
        async with AsyncExitStack() as held:
            with self._projects.giving_way(tab):
                await held.enter_async_context(tab.machine.kernel.join(tab))
            if tab.machine.released:  # A release was ahead in the queue.
                return
            visit = await held.enter_async_context(Visit(tab, notebook, CALL_DEADLINE))
            left = (await visit.do("jobs.stop", job=job.id)).value
            states = await _read_logs(visit, [job])
            await self._projects.after_stop(job, visit)
        job.take(states[job])
        job.leftovers = 0
        if left:
            job.facts["processesEnded"] = left

    def poller(self, tab: Tab) -> Poller:
        """One for all of a tab's jobs, so that one cell checks those that are being waited for."""
        if tab not in self._pollers:
            self._pollers[tab] = Poller(partial(self._poll, tab), tab.runs.tasks.start_soon)
        return self._pollers[tab]

    async def _start(self, job: Job, visit: Visit, request: JobRequest) -> Json | None:
        job.settle_on(visit.door.machine)
        job.move_to(Sent())
        try:
            reply = await visit.do(
                "jobs.start",
                job=job.id,
                project=self._projects.of(visit.door).folder,
                room=_FIRST_CHUNK,
                **asdict(request),
            )
        except PageError as error:
            if not visit.may_have_run:
                raise
            job.end(Unconfirmed(f"{error} wait_for_run shows whether the job started."))
            return None
        try:
            state = (await _read_logs(visit, [job], reply))[job]
        except (PageError, RemoteError):
            if not job.over:
                job.move_to(Watching())
            return None
        if state["state"] != "running":
            await self._projects.while_waiting([job], visit)
        return state

    async def _poll(self, tab: Tab) -> int:
        jobs = [job for job in tab.machines.jobs() if isinstance(job, Job) and job.tab is tab]
        jobs = [job for job in jobs if job.waiters and isinstance(job.state, Watching)]
        try:
            await self._poll_jobs(tab, jobs)
        except (PageError, RemoteError) as error:
            _remark(jobs, f"The job's state couldn't be read just now. {error}")
        except Exception as error:  # noqa: BLE001 - each job reports it
            for job in jobs:
                job.fail(error)
        for job in jobs:
            job.machine.jobs.prune(job)
        return 0

    async def _poll_jobs(self, tab: Tab, jobs: list[Job]) -> None:
        notebook, kernel = await tab.notebook(), tab.machine.kernel
        if (blocker := kernel.blocker) and time.monotonic() >= blocker.due(0.25):
            blocker.poll()  # The page may not have said that the cell is over.
        if busy := kernel.busy_with(may_queue=False):
            _remark(jobs, f"It can't be checked while run {busy.id} has the kernel.")
            return
        async with kernel.join(tab), Visit(tab, notebook, CALL_DEADLINE) as visit:
            jobs = [job for job in jobs if not job.over]
            if tab.machine.released or not jobs:  # A release may have been ahead in the queue.
                return
            states = await _read_logs(visit, jobs)
            found = [job for job in jobs if states[job]["state"] != "missing"]
            await self._projects.while_waiting(found, visit)
        for job in jobs:
            job.take(states[job])


async def _read_logs(visit: Visit, jobs: list[Job], first: Reply | None = None) -> dict[Job, Json]:
    """Read each log as far as it had got, and return each job's state at that point."""

    def take_in(reply: Reply, some: list[Job], room: int) -> tuple[dict[Job, Json], int]:
        data, start = zlib.decompressobj().decompress(reply.data, room), 0
        for job in some:
            job.append(data[start : (start := start + reply.value[job.id]["read"])])
        return {job: reply.value[job.id] for job in some}, len(data)

    async def read(some: list[Job], room: int) -> tuple[dict[Job, Json], int]:
        offsets = {job.id: job.offset for job in some}
        return take_in(await visit.ask("jobs.poll", offsets=offsets, room=room), some, room)

    chunks = visit.door.down
    states = (
        take_in(first, jobs, _FIRST_CHUNK)[0] if first else await chunks.fit(partial(read, jobs), 0)
    )
    for job in jobs:
        job.skip_to_tail(states[job])
    while behind := [job for job in jobs if job.offset < states[job]["size"]]:
        waiting = sum(states[job]["size"] - job.offset for job in behind)
        latest = await chunks.fit(partial(read, behind), waiting)
        if not any(state["read"] for state in latest.values()):
            break
    return states


def _remark(jobs: list[Job], note: str) -> None:
    for job in jobs:
        if isinstance(job.state, Watching):
            doubt = job.doubt and replace(_UNCHECKED, note=f"{_UNCHECKED.note} {note}")
            job.move_to(replace(job.state, note=note, doubt=doubt))


def _tab_to_poll(job: Job, asked: Tab) -> Tab:
    """A tab of the job's own machine: a poll through any other could start that tab's machine.

    A tab that the agent named is taken at its word, unless one of the job's own is connected.
    """
    own = sorted(job.machine.tabs, key=lambda tab: (not tab.connection.current, tab is not asked))
    return own[0] if own and (own[0].connection.current or not asked.name) else asked


def _is_known_missing(job: Job) -> bool:
    was_told = isinstance(job.state, Lost) and job.missing_in is not None
    return was_told and job.missing_in is job.tab.connection.current
