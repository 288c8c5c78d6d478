"""A job from its start to its end: started, followed, started again, brought home, let go."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.job import Job
from colab_mcp.application.runs.job_logs import FIRST_CHUNK, read_logs
from colab_mcp.application.runs.run import PULLING, QUEUED
from colab_mcp.application.workflows.releasing import give_back_spare, release_when_done
from colab_mcp.application.workflows.supervise import Supervisor
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.errors import (
    BridgeError,
    Interrupted,
    MachineReplaced,
    PageError,
    Released,
    RemoteError,
    SetupFailed,
    TabLost,
)
from colab_mcp.domain.gpu import has_accelerator, has_wanted, what_came
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.run import (
    Admitted,
    Doubted,
    Event,
    Judged,
    Phase,
    Started,
    Stopped,
    Vanished,
    sentences,
)
from colab_mcp.domain.verdict import job_verdict

UNCHECKED = "The bridge can't check yet whether this job exists, or how it stands."
_GONE = "The Colab machine that ran this job is gone, and its files with it."
_ELSEWHERE = (
    "This tab is now on another machine. If it is the same notebook, the job is gone with its "
    "machine. Otherwise it may still be running, and billing, in the notebook that started it."
)
_MISSING = (
    "This Colab machine has no such job: its machine is gone or is another notebook's, it never "
    "started, or the id is wrong. get_runtime_info lists the jobs here."
)


class Twin(BridgeError):
    """The same command is running already, and the agent may not know."""

    def __init__(self, job_id: str) -> None:
        super().__init__(
            f"Nothing was started: the same command is still running on this machine, as {job_id}. "
            "Call wait_for_run on that; or call again to run a second copy beside it.",
            runId=job_id,
        )
        self.job_id = job_id


class JobLife:
    """It runs in the task that owns the job. A method returns the job's last event, if any."""

    def __init__(
        self, job: Job, target: Target, supervisor: Supervisor, known: Callable[[], list[Job]]
    ) -> None:
        self._known = known
        self._job = job
        self._target = target
        self._door = target.door
        self._supervisor = supervisor

    async def start(self, visit: Visit, linger: float) -> Event | None:
        """`linger` is how long the start waits for the job to end, to spare a short one a turn."""
        job = self._job
        async with visit:
            if self._door.blocker() != (self._door, job):
                job.apply(Admitted(QUEUED))
            try:
                with visit.until(job.stop_asked):
                    await visit.wait_for_turn()
                    await self._refuse_a_machine_with_no_accelerator(visit)
                    await self._prepare(visit)
            except SetupFailed as error:  # It ends like any other failure, with a release if asked.
                job.place_here()
                job.apply(Judged(str(error), status="error", cause="setup"))
            else:
                if job.is_stopping:
                    return Stopped("It was not run.")
                job.request = replace(job.request, project=self._target.project.folder)
                job.note_down(commit=await self._target.commit())
                await self._launch(
                    visit, linger, [j.id for j in self._known() if j.is_known_to_run]
                )
                job.launched_at = time.monotonic()
                job.is_known_to_run = job.state.phase is not Phase.CHECKING
                self._door.keeps_cell |= not job.state.outcome or self._target.project.has_results
        return await self.follow()

    async def follow(self) -> Event | None:
        try:
            while not self._job.state.outcome:
                if not await self._until_it_ends() and (event := await self._when_missing()):
                    return event
            await self.wrap_up()
        finally:
            await self._supervisor.tidy()
        return None

    async def wrap_up(self) -> None:
        """It writes no state, so that it can be done again after a dropped tab."""
        job, project = self._job, self._target.project
        try:
            if await project.may_have_results():
                job.finish_with(PULLING)
                self._supervisor.let_go(job)
                with suppress(Interrupted, Released, MachineReplaced):  # The release says which.
                    await self._supervisor.bring_home(job)
            if job.request.release_when_done:
                await release_when_done(self._target, job, self._supervisor)
        except TabLost:
            job.is_owed_wrap_up = True
            raise

    async def _prepare(self, visit: Visit) -> None:
        await self._target.prepare(visit, self._job, for_job=True)
        if visit.ticket is None:
            await visit.hello()  # Until this is answered, nothing can have started.

    async def _refuse_a_machine_with_no_accelerator(self, visit: Visit) -> None:
        job = self._job
        if not (wish := self._target.wish()):
            return
        job.request = replace(job.request, gpu=wish)
        if not has_accelerator(machine := await self._target.meet(visit)):
            raise BridgeError(
                f"Nothing was started. {what_came(wish, machine)} To do without, call the connect "
                "tool with this notebook's notebookUrl and no gpu."
            )

    async def _launch(self, visit: Visit, linger: float, beside: list[str] | None) -> None:
        job, request = self._job, self._job.request
        limit = request.limit
        if limit and job.record.restarts:
            limit = max(limit - (time.time() - job.record.started), 0.1)
        job.apply(Started())
        try:
            reply = await visit.do(
                "jobs.start",
                job=job.id,
                command=request.command,
                limit=limit,
                secrets=request.secrets,
                project=request.project,
                linger=linger,
                room=FIRST_CHUNK,
                beside=beside,
            )
        except (PageError, TabLost) as error:
            if visit.may_have_run:
                job.place_here()
            if isinstance(error, TabLost) or not visit.may_have_run:
                raise
            job.apply(Doubted(f"{error} wait_for_run shows whether the job started."))
            return
        if "twin" in reply.value:
            raise Twin(reply.value["twin"])
        job.place_here()
        try:
            self._take((await read_logs(visit, [job], reply.value, reply.data))[job])
        except (PageError, RemoteError):  # The first turn reads on.
            job.has_looked()

    async def _until_it_ends(self) -> bool:
        """False if the machine that answers doesn't have it."""
        job = self._job
        if job.machine.released:
            return False
        with self._supervisor.following(job) as reports:
            while not job.state.outcome:
                report = await reports.get()
                if isinstance(report, Released | MachineReplaced):
                    return False
                if isinstance(report, Exception):
                    job.is_known_to_run = False
                    raise report
                if isinstance(report, Event):
                    is_unplaced = isinstance(report, Doubted) and not job.is_placed
                    job.apply(Doubted(sentences(UNCHECKED, report.note)) if is_unplaced else report)
                    job.has_looked()
                elif report["state"] == "missing":
                    return False
                else:
                    self._take(report)
        return True

    def _take(self, state: Json) -> None:
        self._job.take(state)
        self._job.apply(job_verdict(state) or Started())
        self._job.has_looked()

    async def _when_missing(self) -> Event | None:
        """None if it is to be followed again."""
        job, door = self._job, self._door
        old, job.missing_in, stop = job.machine, door.connection.current, job.stop_asked
        is_gone = job.is_placed and (old.released or old.was_replaced)
        is_elsewhere = job.record.machine not in (None, door.machine.id)
        note = _GONE if is_gone else _ELSEWHERE if is_elsewhere else _MISSING
        if door.machine.is_stray:
            job.spare = door.machine
        # A job that this process never saw may have been given up long ago.
        is_due = job.is_placed and job.may_restart and not (old.released or door.machine.released)
        is_due &= is_elsewhere or job.spare is door.machine
        if is_due or job.spare is door.machine:
            async with door.visit(door.connection.now(), job, asked=False) as visit:
                try:
                    if is_due:
                        await self._restart(visit, is_sure=is_gone)
                        return None
                except TabLost:
                    raise
                except BridgeError as error:
                    note = f"{note} It was not restarted. {error}"
                visit.wants_new_machine = False
                await give_back_spare(visit, job)
        if stop.done() and is_due:
            return Judged("It was stopped after its machine had gone.", status="stopped")
        if is_gone:
            job.note_down(ended=time.time())
        return Vanished(note)

    async def _restart(self, visit: Visit, *, is_sure: bool) -> None:
        job, restarts = self._job, self._job.record.restarts
        if self._supervisor.unanswered_for > job.timings.first_step:
            raise BridgeError("Colab ran no cell for minutes, as when it waits for a click.")
        if not job.is_as_stored():
            raise BridgeError("Another process has restarted it.")
        job.apply(Started("Its machine is gone, and it is being started again on a new one."))
        visit.wants_new_machine = True
        try:
            with visit.until(job.stop_asked):
                await self._prepare_restart(visit, is_sure=is_sure)
            job.missing_in = None
            job.begin_again()
            await self._launch(visit, 0, None)
            job.launched_at = self._door.machine.used_at = time.monotonic()
        except (MachineReplaced, PageError):  # Another try is worth one of its restarts.
            if restarts + 1 >= job.request.restarts:
                raise
            if job.record.restarts == restarts:
                job.begin_again()

    async def _prepare_restart(self, visit: Visit, *, is_sure: bool) -> None:
        job, request, door = self._job, self._job.request, self._door
        found = await self._target.meet(visit)
        if door.machine.is_stray:
            job.spare = door.machine
        wish = request.gpu or ("any" if "gpu" in job.facts else None)
        if wish and not has_wanted(wish, found):
            raise BridgeError(what_came(wish, found))
        for other in self._known():
            is_new = other.is_placed and other.machine is door.machine and not other.record.restarts
            if is_new and other is not job and other.request.command == request.command:
                raise BridgeError(f"The same command has been started anew, as {other.id}.")
        await self._prepare(visit)
        await visit.wait_for_turn()
        # A link follows its tab to another machine only if that is the same notebook's.
        if self._target.project.folder != request.project or not (is_sure or request.project):
            raise BridgeError("This may be another notebook, or the project's link has changed.")
