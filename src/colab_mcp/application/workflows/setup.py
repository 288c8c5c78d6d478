"""Running a project's set-up on a machine that hasn't had it, before anything else runs there."""

import asyncio
import re
import time
import zlib
from contextlib import suppress
from typing import NamedTuple

from colab_mcp.application.files.project import Project
from colab_mcp.application.files.work import Step, Work
from colab_mcp.application.kernel.door import Door
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.job_logs import FIRST_CHUNK
from colab_mcp.application.runs.run import new_id
from colab_mcp.domain.errors import BridgeError, Interrupted, PageError, SetupFailed
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.project import Link
from colab_mcp.domain.setup import setup_version, suggestion

_LOG_WHILE_RUNNING, _LOG_OF_FAILURE = 200, 1200
_FAILED_POLLS = 3
_LONGEST_PAUSE = 4.0


class _Failure(NamedTuple):
    wanted: object
    at: float
    error: SetupFailed
    told: Json


class Setup:
    """One for each tab. The machine has the record; this only spares asking it before each run."""

    def __init__(self, door: Door, project: Project) -> None:
        self._door = door
        self._project = project
        self._done: object = None
        self._failure: _Failure | None = None
        self._suggested: set[str] = set()

    @property
    def is_due(self) -> bool:
        link = self._project.current
        return bool(link and link.options.setup and self._done != self._wanted(link))

    async def run(self, visit: Visit, work: Work) -> None:
        """Call it after a whole sync. The visit keeps its turn, so later runs wait behind it."""
        if not (self.is_due and (link := self._project.current)):
            return
        self._done, failure = None, self._failure
        if failure and failure.wanted == self._wanted(link) and visit.joined_at < failure.at:
            work.facts["setup"] = failure.told  # It was waiting for that very set-up.
            raise failure.error
        while "job" in (reply := await self._ensure(visit, link)):
            job = reply["job"]
            try:
                await _follow(job, visit, work)
            except Interrupted:
                with visit.until(asyncio.Future()):
                    await visit.do("jobs.stop", job=job)
                work.facts["setup"] = {"runId": job, "status": "stopped"}
                raise
            except SetupFailed as error:
                told = work.facts["setup"]
                self._failure = _Failure(self._wanted(link), time.monotonic(), error, told)
                raise
        self._done = self._wanted(link)
        if names := reply["replaced"]:
            self._project.note(
                work,
                f"Set-up replaced {', '.join(names[:8])}, which the kernel had imported already. "
                "Cells use the old version until restart_kernel.",
            )

    def after(self, sync: Step) -> Step:
        """All of `sync_project`: the sync, and then set-up or the suggestion of one."""

        async def step(visit: Visit, work: Work) -> bool:
            if is_whole := await sync(visit, work):
                self._suggest(work)
                await self.run(visit, work)
            return is_whole

        return step

    def _suggest(self, work: Work) -> None:
        link = self._project.current
        if not link or link.options.setup or link.local in self._suggested:
            return
        if text := suggestion(link.files):
            self._suggested.add(link.local)
            self._project.note(work, text)

    def _wanted(self, link: Link) -> object:
        return self._door.machine.id, link.remote, setup_version(link.options.setup, link.files)

    async def _ensure(self, visit: Visit, link: Link) -> Json:
        command = link.options.setup
        reply = await visit.do(
            "setup.ensure",
            root=link.remote,
            command=command,
            version=setup_version(command, link.files),
            job=new_id("job"),
        )
        return dict(reply.value)


async def _follow(job: str, visit: Visit, work: Work) -> None:
    """Returns once it has succeeded."""
    told = work.facts["setup"] = {"runId": job, "status": "running"}
    state, log = await _poll(job, visit)
    while state["state"] == "running":
        told["log"] = _end_of_log(log, _LOG_WHILE_RUNNING)
        await asyncio.sleep(min(0.2 + state["elapsed"] / 20, _LONGEST_PAUSE))
        state, log = await _poll(job, visit)
    told.pop("log", None)
    if state.get("code") == 0:
        told |= {"status": "ok", "elapsedSeconds": round(state["elapsed"], 1)}
        return
    told |= {"status": "error", "log": _end_of_log(log, _LOG_OF_FAILURE)}
    how = f"failed with exit code {state['code']}" if "code" in state else "was stopped or killed"
    raise SetupFailed(
        f"The project's set-up {how}, so nothing else was run. The next run tries it again; "
        'sync_project changes it, and setup="" turns it off.'
    )


async def _poll(job: str, visit: Visit) -> tuple[Json, str]:
    """Its state, and the end of its log.

    Set-up can take so much of the machine that a step gets no answer in time.
    """
    for _ in range(_FAILED_POLLS):
        with suppress(PageError):
            reply = await visit.ask("jobs.poll", offsets={job: -FIRST_CHUNK}, room=FIRST_CHUNK)
            log = zlib.decompressobj().decompress(reply.data, FIRST_CHUNK)
            return reply.value[job], log.decode(errors="replace")
    raise BridgeError(
        f"Not run, because the project's set-up, {job}, couldn't be followed. It may still be "
        "running, and the next run waits for it."
    )


def _end_of_log(text: str, length: int) -> str:
    """Without colours, and without the earlier states of progress bars."""
    lines = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", text).rstrip().split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)[-length:]
