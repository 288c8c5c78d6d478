"""A job from its start to its end: started, followed, started again, brought home, let go."""

import time
from contextlib import suppress
from dataclasses import replace

from colab_mcp.application.files.report import by_folder, some
from colab_mcp.application.files.tally import NOTHING_MATCHED
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.job import UNCHECKED, Job
from colab_mcp.application.runs.job_logs import FIRST_CHUNK, read_logs
from colab_mcp.application.runs.run import PULLING, QUEUED
from colab_mcp.application.workflows.job_preparing import Preparing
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
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.project import CONFLICT_MARK, INCOMPLETE_MARK
from colab_mcp.domain.run import (
    Admitted,
    Doubted,
    Event,
    Inconclusive,
    Judged,
    Phase,
    Started,
    Stopped,
    Vanished,
    noted,
    sentences,
)
from colab_mcp.domain.setup import variables
from colab_mcp.domain.verdict import job_verdict

_RELEASES = "It called runtime.unassign(), so it was ended there, as with releaseWhenDone."
_GONE = "The Colab machine that ran this job is gone, and its files with it."
_STOPPED_MEANWHILE = "It was stopped after its machine had gone."
_DRIVE_AND_RESTARTS = (
    "Drive is mounted, and the job may need it. So it is restarted only on a machine that has "
    "Drive too, which usually takes the user's click."
)
_SET_BY_A_CELL = "{}, which a cell set. To keep one, put it in the command, env or secrets."
_EDITED_THERE = "The machine's edits to {}. To keep them, bring them home with download_files."
_NEW_MACHINE = "The machine that the tab has now may be billed until it is released."
_NEVER_STARTED = "Not released, since the job never started. A machine may still be billed."
_MAY_HAVE_COME = "A machine may have come for the stopped job, and be billed until it is released."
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

    def __init__(self, job: Job, target: Target, supervisor: Supervisor) -> None:
        self._job = job
        self._target = target
        self._door = target.door
        self._supervisor = supervisor
        self._preparing = Preparing(job, target)
        self._files: dict[str, str] | None = None
        """The project's, as the job last started with them, if this process saw that."""

    async def start(self, visit: Visit, linger: float, *, is_informed: bool) -> Event | None:
        """`linger` is how long the start waits for the job to end, to spare a short one a turn.

        An agent that has news of the tab to come, as a restarted client does, is not informed, and
        may not know that the same command is running.
        """
        job = self._job
        visit.wants_new_machine = job.may_restart
        job.note_waiting()
        async with visit:
            if self._door.blocker() != (self._door, job):
                job.apply(Admitted(QUEUED))
            try:
                with visit.until(job.stop_asked):
                    await self._preparing.for_start(visit)
                if job.is_stopping:
                    self._note_no_release()
                    return Stopped("It was not run.")
                await self._note_project()
                job.note_down(started=time.time())  # A time limit doesn't count the set-up.
                known = self._target.jobs() if is_informed else []
                beside = [other.id for other in known if other.is_known_to_run]
                await self._launch(visit, job.request.limit, linger, beside)
                job.is_known_to_run = job.state.phase is not Phase.CHECKING
                self._door.keeps_cell |= not job.state.outcome or self._target.project.has_results
            except MachineReplaced:  # It is lost or restarted like any other job.
                job.request = replace(job.request, drive=job.machine.has_drive)
                job.place_on(job.machine)
                job.apply(Doubted("Its machine went before it could start."))
                await self._note_project()
            except Interrupted:
                self._note_no_release()
                raise
            except TabLost:
                if not job.state.has_begun:  # Whoever has left it to its set-up must hear of this.
                    self._note_no_release()
                raise
            except (Twin, Released):
                raise
            except BridgeError as error:
                # With nobody there to be refused, it ends like any other failure: it is recorded,
                # and has its release.
                if not (isinstance(error, SetupFailed) or await self._is_left(visit)):
                    if job.request.release_when_done and visit.ticket:
                        error.facts["release"] = _NEVER_STARTED
                    raise
                if not visit.ticket:  # A machine may yet come, but a release would wait for it.
                    self._note_no_release()
                    return Judged(str(error), status="error", cause="setup")
                job.place_on(self._door.machine)
                job.keep(setup=job.facts.get("setup"))
                await self._end(Judged(str(error), status="error", cause="setup"))
        return await self.follow()

    async def _is_left(self, visit: Visit) -> bool:
        """Whether nobody is there to be refused. An agent may be between two waits."""
        job, timings = self._job, self._job.timings
        while not job.watchers and time.monotonic() < job.watch_ended + timings.grace:
            await job.changed.wait(0.05)
        is_long_ago = time.monotonic() > visit.joined_at + timings.attention  # A terminal waits on.
        return not job.watchers or is_long_ago or not self._door.connection.current

    async def follow(self) -> Event | None:
        job, event = self._job, None
        try:
            while not (event or (await self._until_it_ends() and await self._bring_home())):
                event = await self._when_missing()
            self._note_what_came()
            if "release" in job.record.owed:
                await release_when_done(self._target, job, self._supervisor)
                self._note_what_came()  # The release has pulled once more.
        finally:
            await self._supervisor.tidy()
        return event

    def _note_what_came(self) -> None:
        """Whoever comes back must hear of a result that isn't where they would look for it."""
        job, project = self._job, self._target.project
        self._note_what_is_astray()
        if names := project.tally.came_under(INCOMPLETE_MARK):
            job.keep(incomplete=names)
        is_there = job.state.outcome and job.machine is self._door.machine
        if is_there and job.status == "ok" and not job.lacks_results:
            job.keep(pull=NOTHING_MATCHED if project.tally.has_matched_nothing() else None)
        if is_there and job.request.project not in (None, project.folder):
            job.keep(results="Its project was unlinked, so nothing more was pulled.")

    def _note_what_is_astray(self) -> None:
        """On all of its machines. A later version of a lost result makes up for it."""
        job, tally = self._job, self._target.project.tally
        lost = [name for name, old in job.lost.items() if old in (None, tally.version_here(name))]
        conflicts = {*(job.record.facts.get("conflicts") or ()), *tally.came_under(CONFLICT_MARK)}
        job.keep(lostWithMachine=by_folder(lost) or None, conflicts=sorted(conflicts) or None)

    async def _bring_home(self) -> bool:
        """False if its machine went before its results were home."""
        job = self._job
        self._supervisor.let_go(job)
        # A process that didn't see it end picks up its project's link with a pull.
        if job.lacks_results or (job.launched_at is None and job.record.owed):
            job.finish_with(PULLING)
            with suppress(Interrupted, Released, MachineReplaced):
                if await self._supervisor.bring_home(job):
                    if names := self._target.project.tally.cannot_come:
                        job.keep(notHome=names, results="Those under notHome can't be pulled.")
                    job.owe("pull", False)
        return job.machine is self._door.machine or not job.lacks_results

    async def _end(self, outcome: Judged) -> None:
        job = self._job
        job.owe("pull", await self._target.project.may_have_results())
        job.owe("release", job.request.release_when_done)
        job.apply(noted(outcome, _RELEASES if "releases" in job.marks else None))

    def _note_no_release(self) -> None:
        if self._job.request.release_when_done:
            self._job.note_release(_NEVER_STARTED)
        elif self._job.is_stopping:
            self._door.tell(_MAY_HAVE_COME)

    async def _note_project(self) -> None:
        job, project = self._job, self._target.project
        if not job.request.project:
            job.request = replace(job.request, env=project.env, preparation=project.preparation)
        job.request = replace(job.request, project=project.folder)
        job.note_down(commit=self._preparing.commit or await self._target.commit())
        self._files = dict(project.current.files) if project.current else None

    async def _launch(
        self, visit: Visit, limit: float | None, linger: float, beside: list[str] | None
    ) -> None:
        job, request = self._job, self._job.request
        job.apply(Started())
        self._door.machine.note_work()
        try:
            reply = await visit.do(
                "jobs.start",
                job=job.id,
                command=request.command,
                limit=limit,
                secrets=request.secrets,
                project=request.project,
                env=variables(request.env) if job.record.restarts else None,
                linger=linger,
                room=FIRST_CHUNK,
                beside=beside,
                release_delay=None if self._target.project.has_results else job.timings.own_release,
            )
        except (PageError, TabLost) as error:
            if visit.may_have_run:
                job.place_on(self._door.machine)
            if isinstance(error, TabLost) or not visit.may_have_run:
                raise
            job.apply(Doubted(f"{error} wait_for_run shows whether the job started."))
        else:
            if "twin" in reply.value:
                raise Twin(reply.value["twin"])
            if job.may_restart and not job.record.restarts:
                self._tell_what_a_restart_lacks(reply.value[job.id]["from_cells"])
            job.place_on(self._door.machine)
            self._note_drive()
            with suppress(PageError, RemoteError, MachineReplaced):  # The first turn reads on.
                await self._take((await read_logs(visit, [job], reply.value, reply.data))[job])
            job.has_looked()
        job.launched_at = time.monotonic()

    def _tell_what_a_restart_lacks(self, variables: list[str]) -> None:
        files = self._job.facts.get("sync", {}).get("changedOnMachine")
        lacking = sentences(
            _SET_BY_A_CELL.format(some(variables)) if variables else None,
            _EDITED_THERE.format(some(files)) if files else None,
        )
        self._job.keep(restartsLack=lacking or None)

    def _note_drive(self) -> None:
        """It may be mounted at any time before the job first saves there."""
        job = self._job
        if job.machine.has_drive and not job.request.drive:
            job.request = replace(job.request, drive=True)
            job.note_down()
            if job.may_restart:
                self._door.tell(_DRIVE_AND_RESTARTS)

    async def _until_it_ends(self) -> bool:
        """False if the machine that answers doesn't have it."""
        job = self._job
        if job.state.outcome or job.machine.released:
            return bool(job.state.outcome)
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
                    await self._take(report)
        return True

    async def _take(self, state: Json) -> None:
        self._job.take(state)
        self._note_drive()
        if outcome := job_verdict(state):
            await self._end(outcome)
        else:
            self._job.apply(Started())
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
        if self._preparing.has_lost_a_machine():  # Each new machine uses up a restart.
            job.count_restart()
        # A job that this process never saw may have been given up long ago.
        is_due = job.is_placed and job.may_restart and not (old.release or door.machine.release)
        is_due &= is_elsewhere or job.spare is door.machine
        if is_gone or is_due:
            job.lost |= self._target.project.tally.only_there
            self._note_what_is_astray()
        if is_due or job.spare is door.machine:
            async with door.visit(door.connection.now(), job, asked=False) as visit:
                try:
                    if is_due:
                        await self._restart(visit, is_same_notebook=is_gone)
                        return None
                except TabLost:
                    raise
                except BridgeError as error:
                    note = f"{note} It was not restarted. {error}"
                    job.keep(setup=job.facts.get("setup"))
                visit.wants_new_machine = False
                if job.spare:
                    await give_back_spare(visit, job, job.spare)
        is_up = (is_elsewhere or door.machine is not old) and not door.machine.released
        billing = _NEW_MACHINE if is_up else None
        note = sentences(note, billing)
        if job.set_aside:
            await self._end(job.set_aside)
        may_run = is_elsewhere and not (is_gone or job.state.outcome)
        if may_run and not await self._target.project.has_followed_from(job.record.machine):
            return Inconclusive(note)
        if is_up and job.request.release_when_done and not job.state.outcome:
            job.note_release(f"Not released. {_NEW_MACHINE}")
        if stop.done() and is_due and not job.state.outcome:
            return Judged(sentences(_STOPPED_MEANWHILE, billing), status="stopped")
        has_never_run = job.record.machine and not (is_gone or is_elsewhere)
        if has_never_run:
            self._note_no_release()
        if is_gone or has_never_run:
            job.note_down(ended=job.record.ended or time.time())
        return Vanished(note)

    async def _restart(self, visit: Visit, *, is_same_notebook: bool) -> None:
        """One try. After one that may work next time, the job is simply looked for again."""
        job = self._job
        if self._supervisor.no_machine_for > job.timings.click:
            raise BridgeError("Colab ran no cell for minutes, as when it waits for a click.")
        if await self._preparing.for_restart(visit, is_same_notebook=is_same_notebook):
            before, files = job.record.commit, self._files
            await self._note_project()
            commits = {before, job.record.commit}
            if files == self._files:  # Its own results make the tree dirty, unless ignored.
                commits = {each and each.removesuffix("-dirty") for each in commits}
            if len(commits) > 1:
                job.keep(codeChanged=f"It ran commit {before} before its latest restart.")
            job.count_restart()
            with suppress(MachineReplaced, PageError):
                await self._launch(visit, job.request.limit and (job.time_left or 0.1), 0, None)
                if job.spare is None:  # It is known to have started, so the machine is its own.
                    self._door.machine.used_at = job.launched_at or 0
        job.missing_in = None
