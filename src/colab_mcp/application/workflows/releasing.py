"""Giving a machine back, once that loses no work."""

import time
from contextlib import suppress

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.job import Job
from colab_mcp.application.waiting import first_of
from colab_mcp.application.workflows.runtime import has_processes, quick_visit
from colab_mcp.application.workflows.supervise import Supervisor
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.errors import BridgeError, PageError, Released, TabLost
from colab_mcp.domain.jsontext import Json

_CHECK_IN_TAB = (
    "The bridge can't check without starting a new machine; the user can, under Runtime > Manage "
    "sessions. Running any cell starts a new one."
)
_PULLS = 3
_WAITS_FOR_QUIET = 10


async def release(target: Target) -> Json:
    if not target.door.machine.released:
        with suppress(Released):  # Another release may have been ahead in the queue.
            async with quick_visit(target.door) as visit:
                await _refuse_while_jobs_run(visit)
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
    try:
        if not target.door.machine.released:
            await _release_after(target, job, supervisor)
        job.facts["release"] = "requested"
    except TabLost:
        job.facts["release"] = "Not released: the tab went. It is tried again once re-paired."
        raise
    except BridgeError as error:
        why = "Not released: stop_run called that off." if job.is_stopping else str(error)
        job.facts |= error.facts | {"release": why}


async def _release_after(target: Target, job: Job, supervisor: Supervisor) -> None:
    door = target.door
    for _ in range(_WAITS_FOR_QUIET):
        for _ in range(_PULLS):
            if await supervisor.pull(job):
                break
            await first_of(job.stop_asked, seconds=door.timings.grace)
        async with door.visit(door.connection.now(), asked=False) as visit:
            with visit.until(job.stop_asked):
                await _refuse_while_jobs_run(visit)
                if door.machine is not job.machine:
                    raise BridgeError("Not released: this is no longer the job's machine.")
                if (pause := await _until_quiet(visit, job)) <= 0:
                    job.facts |= await target.project.before_release_unattended(visit)
                    while not await _flush_drive(visit) and not visit.behind:
                        pass
                    if (pause := await _until_quiet(visit, job)) <= 0:
                        await _let_go(visit)
                        return
        await first_of(job.stop_asked, seconds=pause)
    raise BridgeError("Not released: the kernel is in use for other work.")


async def _until_quiet(visit: Visit, job: Job) -> float:
    """Seconds until nobody has used the kernel for a while, unless that was before the job."""
    since_cell = (await visit.ask("board.seconds_unused")).value
    attention, machine = job.timings.attention, visit.door.machine
    since = min(since_cell, time.monotonic() - machine.used_at)
    if any(other.holder or other.is_asked for other in visit.behind):
        return attention
    return attention - since if since < time.time() - job.launched_at else 0


async def _refuse_while_jobs_run(visit: Visit) -> None:
    jobs = (await visit.ask("jobs.overview")).value
    if busy := [job["id"] for job in jobs if has_processes(job)]:
        raise BridgeError(
            f"Not released: it would end running jobs, or what a finished job left running "
            f"({', '.join(busy)}). Call wait_for_run or stop_run first."
        )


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
