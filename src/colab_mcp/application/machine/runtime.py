"""The Colab machine as a whole: what it has, restarting its kernel, giving it back."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from colab_mcp.application.machine.jobs import JOBS
from colab_mcp.application.machine.machine import Machine, Operation
from colab_mcp.domain.errors import BridgeError, NoAnswer, PageError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import CALL_DEADLINE

# These tools aren't runs, so they must answer inside the 30 s that many clients allow.
_WHOLE_CALL = 25.0
_PROBE = 5.0
_JOBS_SHOWN = 20
_NO_GPU = (
    "No GPU. Only the user can get one: Runtime > Change runtime type, choose a GPU, Save. That "
    "replaces the machine, with its files."
)
_CHECK_IN_TAB = (
    "The bridge can't check without starting a new machine; the user can, under Runtime > Manage "
    "sessions. Running any cell starts a new one."
)


class Runtime:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    async def info(self) -> Json:
        async with self._operation() as operation:
            info: Json = (await operation.ask("runtime.info")).value
            jobs = (await operation.ask("jobs.overview", folder=JOBS)).value
        jobs.sort(key=lambda job: job["state"] != "running")
        info["jobs"] = [_job_summary(job) for job in jobs[:_JOBS_SHOWN]]
        if jobs[_JOBS_SHOWN:]:
            info["olderJobs"] = f"{len(jobs) - _JOBS_SHOWN} more are in {JOBS} on the machine."
        return info if info["gpu"] else info | {"note": _NO_GPU}

    async def restart(self) -> Json:
        give_up = anyio.current_time() + _WHOLE_CALL - 1
        async with self._operation() as operation:
            old = (await operation.do("runtime.restart")).kernel
            # The agent asked for this change, so it is no news.
            self._machine.kernel_id = None
            await anyio.sleep(0.7)
            with anyio.CancelScope(deadline=give_up):
                while True:
                    with anyio.move_on_after(_PROBE), suppress(PageError):
                        if (await operation.hello()).kernel != old:
                            return {"restarted": True, "note": "Variables are gone; files stay."}
                        self._machine.kernel_id = None
                    await anyio.sleep(0.5)
        return {
            "restarted": False,
            "note": "The kernel was told to end, and the new one is still coming. Don't restart "
            "again: get_runtime_info answers once it is up.",
        }

    async def release(self) -> Json:
        if not self._machine.released:
            async with self._operation() as operation:
                if not self._machine.released:  # Nor by a call that was ahead in the line.
                    return await self._release(operation)
        return {
            "status": "already_requested",
            "note": "The release was already asked for, and the bridge has run no cell since. If "
            "the user has connected a runtime by hand, call get_runtime_info first.",
        }

    async def _release(self, operation: Operation) -> Json:
        jobs = (await operation.ask("jobs.overview", folder=JOBS)).value
        if running := [job["id"] for job in jobs if job["state"] == "running"]:
            raise BridgeError(
                f"Not released: running jobs would be lost ({', '.join(running)}). "
                "Call wait_for_run or stop_run first."
            )
        note = "The release was sent, and the machine didn't answer, as happens when it goes."
        try:
            with anyio.move_on_after(2 * _PROBE), suppress(PageError):
                await operation.do("runtime.release")
                note = "Colab's unassign() was called, and returned."
        finally:
            # Also on a cancel or a drop: the machine may be gone, and a poll would start another.
            if operation.may_have_run:
                self._machine.released = True
                self._machine.lose_jobs()
        if not operation.may_have_run:
            raise BridgeError("Not released: the page didn't take the request. Call again.")
        return {"status": "requested", "note": f"{note} {_CHECK_IN_TAB}"}

    @asynccontextmanager
    async def _operation(self) -> AsyncIterator[Operation]:
        await self._machine.refuse_if_busy()
        with anyio.move_on_after(_WHOLE_CALL):
            async with self._machine.operation(CALL_DEADLINE) as operation:
                yield operation
            return
        raise NoAnswer(
            f"The Colab machine didn't answer within {_WHOLE_CALL:.0f} s. It may be starting, or "
            "busy with a cell that the user ran. Try again shortly."
        )


def _job_summary(job: Json) -> Json:
    status = {"exited": "error" if job.get("code") else "ok", "dead": "error"}
    summary = {
        "runId": job["id"],
        "status": status.get(job["state"], job["state"]),
        "command": job["command"],
    }
    return summary | ({"exitCode": job["code"]} if "code" in job else {})
