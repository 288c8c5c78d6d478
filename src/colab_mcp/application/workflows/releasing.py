"""Giving a machine back, once that loses no work."""

import math
import time
from contextlib import suppress

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.job import Job
from colab_mcp.application.waiting import first_of
from colab_mcp.application.workflows.runtime import has_processes, quick_visit
from colab_mcp.application.workflows.supervise import Supervisor
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.errors import BridgeError, MachineReplaced, PageError, Released, TabLost
from colab_mcp.domain.jsontext import Json

_CHECK_IN_TAB = (
    "The bridge can't check without starting a new machine; the user can, under Runtime > Manage "
    "sessions. Running any cell starts a new one."
)
_WAITS_FOR_QUIET = 10


async def release(target: Target) -> Json:
    if not target.door.machine.released:
        with suppress(Released):  # Another release may have been ahead in the queue.
            async with quick_visit(target.door) as visit:
                ended = await _refuse_while_jobs_run(visit)
                if ended and _is_followed(visit):
                    raise BridgeError(
                        "Not released yet: a job has just ended, and its log isn't home. Call "
                        "wait_for_run on it first."
                    )
                pulled = await target.project.before_release(visit)
                if not await _flush_drive(visit):
                    raise BridgeError(
                        "Not released yet: the last writes are still being sent to Google Drive, "
                        "which is then unmounted. That goes on; call release_runtime again."
                    )
                return {"status": "requested", "note": await _let_go(visit)} | pulled
    return {
        "status": "already_requested",
        "note": "The release was already asked for, and the bridge has run no cell since. If "
        "the user has connected a runtime by hand, call get_runtime_info first.",
    }


async def release_when_done(target: Target, job: Job, supervisor: Supervisor) -> None:
    """What came of it is the job's `release`: `requested`, or why it was held back."""
    job.finish_with("The machine is yet to be released: wait_for_run waits for that.")
    why = "Not released: the kernel is in use for other work."
    try:
        await _release_after(target, job, supervisor)
    except TabLost:
        job.facts["release"] = "Not released: the tab went. It is tried again once re-paired."
        raise
    except BridgeError as error:
        job.facts |= error.facts
        why = str(error)
    if job.machine.released:  # Perhaps after another job that ended with it.
        why = "requested"
    elif job.is_stopping:
        why = "Not released: stop_run called that off."
    elif job.machine is not target.door.machine:
        why = "Not released: the job's machine is gone, or is no longer this tab's."
    job.facts["release"] = why


async def give_back_spare(visit: Visit, job: Job) -> None:
    """Release the machine that a look for the job started, if nothing else has used it."""
    door, machine = visit.door, job.spare
    if door.blocker() != (door, job):  # The run ahead uses the machine, or gives it back itself.
        return
    with suppress(PageError, Released, MachineReplaced):
        await visit.wait_for_turn()
        if machine is not door.machine or machine.used_at > -math.inf:
            return
        # Other jobs that were lost with this one join the queue meanwhile, if they want it.
        if not (await visit.ask("board.is_in_use")).value:
            await visit.release_if_unwanted()


async def _release_after(target: Target, job: Job, supervisor: Supervisor) -> None:
    door = target.door
    for _ in range(_WAITS_FOR_QUIET):
        if job.machine.released or job.machine is not door.machine or job.is_stopping:
            return
        try:
            async with door.visit(door.connection.now(), asked=False) as visit:
                with visit.until(job.stop_asked):
                    pause = await _release_if_quiet(target, visit, job)
        except PageError:
            await supervisor.until_kernel_answers(job)
        else:
            await first_of(job.stop_asked, seconds=pause)


async def _release_if_quiet(target: Target, visit: Visit, job: Job) -> float:
    """Returns the seconds until it is worth trying again."""
    await _refuse_while_jobs_run(visit)
    if visit.door.machine is not job.machine:
        return 0
    if (pause := await _until_quiet(visit, job)) > 0:
        return pause
    job.facts |= await target.project.before_release_unattended(visit)
    while not await _flush_drive(visit):
        if visit.behind:
            return 0
    if (pause := await _until_quiet(visit, job)) > 0:
        return pause
    await _let_go(visit)
    return 0


def _is_followed(visit: Visit) -> bool:
    """Whether a job there has an end that hasn't been fetched."""
    return any(door.keeps_cell for door in visit.door.machine.doors)


async def _until_quiet(visit: Visit, job: Job) -> float:
    """Seconds until nobody has used the kernel for a while, unless that was before the job."""
    since_cell = (await visit.ask("board.seconds_unused")).value
    attention, now = job.timings.attention, time.monotonic()
    used_at = max(now - since_cell, visit.door.machine.used_at)
    if any(other.is_asked for other in visit.behind):
        return attention
    if _is_followed(visit) or any(other.holder for other in visit.behind):
        return job.timings.pull
    return used_at + attention - now if used_at > job.launched_at else 0


async def _refuse_while_jobs_run(visit: Visit) -> list[Json]:
    """Returns the machine's jobs, which have then all ended."""
    jobs: list[Json] = (await visit.ask("jobs.overview")).value
    if busy := [job["id"] for job in jobs if has_processes(job)]:
        raise BridgeError(
            f"Not released: it would end running jobs, or what a finished job left running "
            f"({', '.join(busy)}). Call wait_for_run or stop_run first."
        )
    return jobs


async def _flush_drive(visit: Visit) -> bool:
    """False while that goes on."""
    try:
        flushed = (await visit.do("runtime.flush_drive", seconds=visit.door.timings.flush)).value
    except PageError as error:
        raise BridgeError(f"Not released: Drive may hold unsent writes. {error}") from None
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
        raise BridgeError("Not released: the page didn't take the request. Call release_runtime.")
    return f"{note} {_CHECK_IN_TAB}"
