"""Giving a machine back, once that loses no work."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from colab_mcp.application.files.tally import NOTHING_MATCHED
from colab_mcp.application.kernel.machine import Machine
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.kernel.warning import Warnings
from colab_mcp.application.runs.job import Job
from colab_mcp.application.runs.job_logs import read_late_lines
from colab_mcp.application.runs.run import PULLING, Run
from colab_mcp.application.waiting import first_of
from colab_mcp.application.workflows.runtime import has_processes, quick_visit
from colab_mcp.application.workflows.supervise import Supervisor
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.errors import (
    BridgeError,
    MachineReplaced,
    NoAnswer,
    PageError,
    Released,
    TabLost,
)
from colab_mcp.domain.jsontext import Json

_CHECK_IN_TAB = (
    "The bridge can't check without starting a new machine; the user can, under Runtime > Manage "
    "sessions. Running any cell starts a new one."
)
_UNCONFIRMED = (
    "The release was sent, and the tab disconnected before it answered, as it may when its machine "
    "goes. Nothing confirms it: the user can check under Runtime > Manage sessions."
)
_UNMOUNTED = (
    "A release has begun to flush and unmount Google Drive. If the machine stays, mount Drive "
    "again before anything uses it."
)
CALLED_OFF = "Not released: stop_run called that off."
_IN_USE = "Not released: the kernel is in use for other work."
_USED_SINCE = (
    "Not released: no server saw the job end, and the kernel has been used since. Call "
    "release_runtime when that work is done."
)
_MOST_TRIES = 10
_OTHERS_SHOWN = 5


class _NotYet(BridgeError):
    """What holds the release back may pass, so it is worth another try in `seconds`."""

    def __init__(self, why: str, seconds: float) -> None:
        super().__init__(why)
        self.seconds = seconds


class _Work(NamedTuple):
    """What a machine has that a release would end. All but the jobs are in words."""

    jobs: list[Json]
    left_by_cells: list[str]
    other_projects: list[str]
    has_drive: bool


async def release(target: Target, warnings: Warnings) -> Json:
    if not target.door.machine.released:
        with suppress(Released):  # Another release may have been ahead in the queue.
            try:
                async with quick_visit(target.door) as visit:
                    return await _release_now(target, visit, warnings)
            except PageError as error:
                raise BridgeError(
                    f"{error} No release is confirmed, and if there was no machine, this call may "
                    "have started a billed one. Call release_runtime again.",
                    **error.facts,
                ) from None
    note = (
        "The release was already asked for, and the bridge has run no cell in this tab since. If "
        "the user has connected a runtime by hand, call get_runtime_info first."
    )
    if titles := _with_a_machine(target):
        note += f" The machine of {titles} is not released, and this tab may share it."
    return {"status": "already_requested", "note": note}


def _with_a_machine(target: Target) -> str:
    """The titles of the tabs whose machine has answered, and hasn't been released."""
    doors = (tab.door for tab in target.all_tabs())
    return " and ".join(d.title for d in doors if d.machine.id and not d.machine.released)


async def _release_now(target: Target, visit: Visit, warnings: Warnings) -> Json:
    await visit.wait_for_turn()
    # Unlike other calls, this one has no use for the next machine.
    if target.door.machine.released:
        raise Released
    there = await _work_there(visit)
    _refuse_while_any_runs(there.jobs)
    if there.jobs and _is_followed(visit):
        raise BridgeError(
            "Not released yet: a job has just ended, and its log isn't home. Call wait_for_run on "
            "it first."
        )
    if news := warnings.first_of(there.left_by_cells + there.other_projects):
        raise BridgeError(f"{_would_end(news)} Call release_runtime again to go ahead.")
    await _fetch_logs(target, visit, there)
    pulled: Json = {}
    for project in (*target.other_projects, target.project):
        pulled |= await project.before_release(visit, warnings)
    if not await _flush_drive(visit, there):
        raise BridgeError(
            "Not released yet: the last writes are still being sent to Google Drive, which is then "
            "unmounted. That goes on; call release_runtime again."
        )
    note = await _let_go(visit)
    if titles := _with_a_machine(target):
        note += f" The machine of {titles} is another, and is not released."
    return {"status": "requested", "note": note} | pulled


async def release_when_done(target: Target, job: Job, supervisor: Supervisor) -> None:
    """What came of it is the job's `release`: `requested`, or why it was held back."""
    job.finish_with("The machine is yet to be released: wait_for_run waits for that.")
    why = _IN_USE
    try:
        with _tab_may_go_with(job.machine):
            await _release_after(target, job, supervisor)
    except TabLost:
        raise
    except BridgeError as error:
        job.facts |= error.facts
        job.keep(notHome=job.facts.get("notHome"))
        why = str(error)
    if job.machine.released:  # Perhaps after another job that ended with it.
        why = "requested"
    elif job.machine.may_be_released:
        why = _UNCONFIRMED
    elif _is_called_off(job):
        why = CALLED_OFF
    elif job.machine is not target.door.machine:
        why = "Not released: the job's machine is gone, or is no longer this tab's."
    job.note_release(why)


async def release_for_a_cell(target: Target, visit: Visit, work: Run) -> None:
    """Make the release that a cell's `unassign()` has left waiting, once its results are home."""
    work.finish_with(PULLING)
    if not (await visit.do("releases.take_over")).value:
        return
    work.facts["release"] = "Not released so far, so the machine may still be billed."
    try:
        for project in (*target.other_projects, target.project):
            while not await project.pull(visit, work):
                # An earlier run's pull may be moving them. It waits behind this one.
                if not visit.behind or _is_followed(visit):
                    raise BridgeError("Not released: some results couldn't be brought home.")
                await visit.give_way()
            work.facts |= await project.before_release_unattended(visit)
        if target.project.tally.has_matched_nothing():
            target.project.note(work, NOTHING_MATCHED)
        # Work may have been started during the pull. What cells left running is meant to end.
        there = await _work_there(visit)
        _refuse_while_any_runs(there.jobs)
        if there.other_projects:
            raise BridgeError(_would_end(there.other_projects))
        await _fetch_logs(target, visit, there)
        while not await _flush_drive(visit, there):
            pass
        await _let_go(visit)
    except BridgeError as error:
        is_sent = target.door.machine.may_be_released
        work.facts |= error.facts
        work.facts["release"] = _UNCONFIRMED if is_sent else f"{error} Call release_runtime."
    else:
        work.facts["release"] = "requested"


async def give_back_spare(visit: Visit, job: Job, machine: Machine) -> None:
    """Release the machine that a look for the job started, if nothing else has used it."""
    door = visit.door
    if door.blocker() not in (None, (door, job)):  # That run uses the machine, or gives it back.
        return
    with suppress(PageError, Released, MachineReplaced), _tab_may_go_with(machine):
        await visit.wait_for_turn()
        if machine is not door.machine or machine.used_at > -math.inf:
            return
        # Other jobs that were lost with this one join the queue meanwhile, if they want it.
        if not (await visit.ask("board.is_in_use")).value:
            await visit.release_if_unwanted()


@contextmanager
def _tab_may_go_with(machine: Machine) -> Iterator[None]:
    """A release may drop the tab, which is then no reason to try again."""
    try:
        yield
    except TabLost:
        if not machine.may_be_released:
            raise


async def _release_after(target: Target, job: Job, supervisor: Supervisor) -> None:
    door = target.door
    for tries_left in reversed(range(_MOST_TRIES)):
        if job.machine.may_be_released or job.machine is not door.machine or _is_called_off(job):
            return
        try:
            async with door.visit(door.connection.now(), asked=False) as visit:
                with visit.until(job.stop_asked):
                    await _release_if_quiet(target, visit, job)
        except PageError:
            if not tries_left:
                raise
            await supervisor.until_kernel_answers(job)
        except _NotYet as not_yet:
            if not tries_left:
                raise
            await first_of(job.stop_asked, job.machine.on_release.next, seconds=not_yet.seconds)


async def _release_if_quiet(target: Target, visit: Visit, job: Job) -> None:
    there = await _work_there(visit)
    if visit.door.machine is not job.machine:
        return
    own = next((each for each in there.jobs if each["id"] == job.id), {})
    began = own.get("began", 0)
    is_done = job.status == "ok" or "releases" in job.marks
    if is_done or job.record.cause == "timeout":
        job.note_down(kept_since=began)  # If this is held back, a later release looks as far back.
    _refuse_while_any_runs([each for each in there.jobs if each["state"] == "running"])
    job.leftovers = own.get("left", 0)
    try:
        _refuse_while_any_runs(there.jobs)
        if others := there.left_by_cells + there.other_projects:
            raise BridgeError(f"{_would_end(others)} Call release_runtime when that is done.")
    except BridgeError as error:
        # A trainer's helpers, such as a logger, often outlive it a little.
        raise _NotYet(str(error), job.timings.pull) from None
    await _refuse_unless_quiet(visit, job)
    await _fetch_logs(target, visit, there)
    if job.unstored:
        raise BridgeError("Not released: this computer couldn't store the end of the job's log.")
    for project in target.other_projects:
        await project.before_release_unattended(visit)
    if job.request.project not in (None, target.project.folder):
        raise BridgeError(
            "Not released: the job's project was unlinked, so its results stay there."
        )
    facts = await target.project.before_release_unattended(
        visit, min(job.kept_since() or began, began), is_users_own="releases" in job.marks
    )
    job.keep(notHome=facts.get("notHome"))
    job.owe("pull", False)
    # Its results may be where no search looks.
    first_began = int(job.record.started * 1e9) if job.record.restarts else began
    if is_done and target.project.tally.has_matched_nothing(first_began):
        raise BridgeError(
            "Not released: pull matched nothing of this job's. If so meant, call release_runtime."
        )
    while not await _flush_drive(visit, there):
        if visit.behind:
            raise _NotYet(_IN_USE, 0)
    await _refuse_unless_quiet(visit, job)
    await _let_go(visit)


async def _work_there(visit: Visit) -> _Work:
    work = (await visit.ask("in_use.work")).value
    left = [f"{each}, which a cell left running" for each in work["left"]]
    left += [f"{each}, which can't be read until a cell closes it" for each in work["open"]]
    roots = [f"another workspace's project, {root}, and its results" for root in work["projects"]]
    return _Work(work["jobs"], left, roots, work["has_drive"])


async def _fetch_logs(target: Target, visit: Visit, there: _Work) -> None:
    sizes = {each["id"]: each.get("size", 0) for each in there.jobs}
    await read_late_lines(visit, (j for j in target.jobs() if sizes.get(j.id, 0) > j.offset))


def _would_end(others: list[str]) -> str:
    return f"Not released, since the machine also has {'; '.join(others[:_OTHERS_SHOWN])}."


def _is_called_off(job: Job) -> bool:
    return job.is_stopping or "release" not in job.record.owed


def _is_followed(visit: Visit) -> bool:
    """Whether a job there has an end that hasn't been fetched."""
    return any(door.keeps_cell for door in visit.door.machine.doors)


async def _refuse_unless_quiet(visit: Visit, job: Job) -> None:
    """Nobody must have used the kernel for a while, unless that was before the job."""
    since_cell = (await visit.ask("board.seconds_unused")).value
    if _is_called_off(job):
        raise BridgeError(CALLED_OFF)
    attention, now = job.timings.attention, time.monotonic()
    unused_for = min(since_cell, now - visit.door.machine.used_at)
    # Whoever has come back to the machine since can't know that a release is still due.
    if job.launched_at is None and time.time() - unused_for > (job.record.ended or 0):
        raise BridgeError(_USED_SINCE)
    if any(other.is_asked for other in visit.behind):
        raise _NotYet(_IN_USE, attention)
    if _is_followed(visit) or any(other.holder for other in visit.behind):
        raise _NotYet(_IN_USE, job.timings.pull)
    if unused_for < attention and now - unused_for > (job.launched_at or -math.inf):
        raise _NotYet(_IN_USE, attention - unused_for)


def _refuse_while_any_runs(jobs: list[Json]) -> None:
    if busy := [job["id"] for job in jobs if has_processes(job)]:
        raise BridgeError(
            f"Not released: it would end running jobs, or what a finished job left running "
            f"({', '.join(busy)}). Call wait_for_run or stop_run first."
        )


async def _flush_drive(visit: Visit, there: _Work) -> bool:
    """False while that goes on, which it does even if the release is then held back."""
    if there.has_drive and visit.door.news[-1:] != [_UNMOUNTED]:
        visit.door.tell(_UNMOUNTED)
    try:
        flushed = (await visit.do("runtime.flush_drive", seconds=visit.door.timings.flush)).value
    except PageError as error:
        raise NoAnswer(f"Not released: Drive may hold unsent writes. {error}") from None
    if isinstance(flushed, str):
        raise BridgeError(
            f"Not released: the last writes couldn't be sent to Google Drive ({flushed}), and "
            "would be lost. Fetch them with download_files, or call release_runtime."
        )
    return bool(flushed)


async def _let_go(visit: Visit) -> str:
    note = "Colab's unassign() was called, and returned."
    if not await visit.release():
        note = "The release was sent, and the machine didn't answer, as happens when it goes."
    if not visit.door.machine.released:
        raise NoAnswer("Nothing shows that the machine was released, so it may still be billed.")
    return f"{note} {_CHECK_IN_TAB}"
