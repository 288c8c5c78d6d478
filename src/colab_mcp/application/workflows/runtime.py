"""The Colab machine as a whole: what it has, restarting its kernel, giving it back."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from colab_mcp.application.kernel.door import Door
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain.errors import BridgeError, NoAnswer, PageError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.verdict import job_verdict

_PROBE = 5.0
_JOBS_SHOWN = 20
_NO_GPU = (
    "No GPU. Only the user can get one: Runtime > Change runtime type, choose a GPU, Save. That "
    "replaces the machine, with its files."
)


@asynccontextmanager
async def quick_visit(door: Door, *, asked: bool = True) -> AsyncIterator[Visit]:
    """A visit for a tool that isn't a run: refused if the kernel is busy, and never long."""
    with anyio.move_on_after(door.timings.whole_call):
        async with door.visit(await door.refuse_if_busy(), asked=asked) as visit:
            yield visit
        return
    raise NoAnswer(
        f"The Colab machine didn't answer within {door.timings.whole_call:.0f} s. It may be "
        "starting, or busy with a cell that the user ran, which Stop in the tab ends. Try again "
        "shortly."
    )


async def describe(door: Door) -> Json:
    async with quick_visit(door) as visit:
        info: Json = (await visit.ask("runtime.info")).value
    jobs = sorted(info["jobs"], key=lambda job: not has_processes(job))
    info["jobs"] = [_job_summary(job) for job in jobs[:_JOBS_SHOWN]]
    if older := len(jobs[_JOBS_SHOWN:]):
        info["olderJobs"] = f"{older} more are in ~/.colab-mcp/jobs on the machine."
    return info if info["gpu"] or "tpu" in info else info | {"note": _NO_GPU}


async def restart(door: Door) -> Json:
    give_up = anyio.current_time() + door.timings.whole_call - 1
    if door.machine.released:
        raise BridgeError("There is no kernel: the machine was released. A cell starts a new one.")
    async with quick_visit(door) as visit:
        old = (await visit.do("runtime.restart")).kernel
        door.machine.note_restart()
        await anyio.sleep(0.7)
        with anyio.CancelScope(deadline=give_up):
            while True:
                with anyio.move_on_after(_PROBE), suppress(PageError):
                    if (await visit.hello()).kernel != old:
                        return {"restarted": True, "note": "Variables are gone; files stay."}
                    door.machine.kernel.id = None
                await anyio.sleep(0.5)
    return {
        "restarted": False,
        "note": "The kernel was told to end, and the new one is still coming. Don't restart "
        "again: get_runtime_info answers once it is up.",
    }


def has_processes(job: Json) -> bool:
    return bool(job["state"] == "running" or job.get("left"))


def _job_summary(job: Json) -> Json:
    ended = job_verdict(job)
    summary = {"runId": job["id"], "status": ended.status if ended else "running"}
    optional = {"exitCode": job.get("code"), "leftRunning": job.get("left") or None}
    return (
        summary | {"command": job["command"]} | {k: v for k, v in optional.items() if v is not None}
    )
