"""Shell commands that run on the Colab machine while the kernel stays free."""

import codecs
import re
import secrets
import time
import zlib
from dataclasses import dataclass, field
from functools import partial

from colab_mcp.application.connection import Connection
from colab_mcp.application.machine.chunks import ChunkSize
from colab_mcp.application.machine.machine import FOLDER, JOBS_LOST, Machine, Operation
from colab_mcp.application.runs.registry import Run, Runs
from colab_mcp.domain.cells import stream
from colab_mcp.domain.errors import PageError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import CALL_DEADLINE

JOBS = f"{FOLDER}/jobs"
KEPT_LOG = 32 * 2**20
"""The most of a log that the bridge holds. Past it the middle stays on the machine."""


def is_job_id(name: str) -> bool:
    return re.fullmatch(r"job-[0-9a-f]{8}", name) is not None


@dataclass(eq=False, kw_only=True)
class Job(Run):
    offset: int = 0
    """How far the log has been read."""
    log: str = ""
    decoder: codecs.IncrementalDecoder = field(
        default_factory=lambda: codecs.getincrementaldecoder("utf-8")("replace")
    )
    leftovers: int = 0
    """Processes that it left running when it exited."""
    missing_since: int | None = None
    """The pairing whose machine was found not to have it: asking again would be for nothing."""


class Jobs:
    def __init__(
        self, connection: Connection, runs: Runs, machine: Machine, down: ChunkSize
    ) -> None:
        self._connection = connection
        self._runs = runs
        self._machine = machine
        self._down = down

    async def start(self, command: str) -> Run:
        await self._machine.refuse_if_busy()
        # The id is made here, so that a job is findable even if the reply to its start is lost.
        job = self._new(f"job-{secrets.token_hex(4)}")

        async def work() -> None:
            try:
                async with self._machine.operation() as operation:
                    await operation.do("jobs.start", folder=JOBS, job=job.id, command=command)
                    job.accept()
                    state = await self._catch_up(job, operation)
            except PageError as error:
                job.end("unconfirmed", f"{error} wait_for_run shows whether the job started.")
            else:
                self._conclude(job, state)

        self._runs.launch(job, job.as_look(work))
        return job

    def find(self, run_id: str) -> Job:
        """The job with this id, ready to be waited for, even if another process started it."""
        job = self._runs.get(run_id)
        if not isinstance(job, Job):
            job = self._new(run_id)
            job.looked = 0
        elif job.status in ("lost", "unconfirmed") and not self._is_gone(job):
            job.status, job.note, job.elapsed, job.looked = "running", "", None, 0
        if self._machine.released:
            job.end("lost", JOBS_LOST)
        self._runs.put(job)
        return job

    def _new(self, job_id: str) -> Job:
        job = Job(id=job_id, kind="job")
        job.if_lost = "The job may still be running: once re-paired, wait_for_run picks it up."
        job.look, job.stop = partial(self._poll, job), partial(self._stop, job)
        return job

    def _is_gone(self, job: Job) -> bool:
        return self._machine.released or job.missing_since == self._connection.pairings

    async def _poll(self, job: Job) -> None:
        if busy := self._runs.busy():
            job.note = f"The log can't be read while run {busy.id} has the kernel."
            job.accept()
            return
        try:
            async with self._machine.operation(CALL_DEADLINE) as operation:
                # A release may have come while this waited for the kernel.
                if job.over or self._machine.released:
                    return
                state = await self._catch_up(job, operation)
        except PageError as error:
            job.note = f"The job's state couldn't be read. {error}"
        else:
            self._conclude(job, state)

    async def _stop(self, job: Job) -> None:
        if self._machine.released or (job.over and not job.leftovers):
            return
        await self._machine.refuse_if_busy()
        async with self._machine.operation(CALL_DEADLINE) as operation:
            if self._machine.released:  # While this waited for the kernel.
                return
            await operation.do("jobs.stop", folder=JOBS, job=job.id)
            state = await self._catch_up(job, operation)
        if job.leftovers:
            job.leftovers, job.note = 0, "The processes that it had left running were ended."
        self._conclude(job, state)

    async def _catch_up(self, job: Job, operation: Operation) -> Json:
        """Read the log as far as it had got, and return the job's state at that point."""

        async def read(size: int) -> tuple[Json, int]:
            reply = await operation.ask(
                "jobs.poll", folder=JOBS, job=job.id, offset=job.offset, room=size
            )
            part = zlib.decompressobj().decompress(reply.data, size)
            job.offset += len(part)
            job.log += job.decoder.decode(part)
            return reply.value | {"read": len(part)}, len(part)

        state = latest = await self._down.fit(read, 0)
        size = state.get("size", 0)
        gap = f"\n[... part of the log is left out: download_files {state.get('log')} has it]\n"
        if size - job.offset > KEPT_LOG:
            job.log, job.offset = job.log + gap, size - KEPT_LOG // 4
        while job.offset < size and latest["read"]:
            latest = await self._down.fit(read, size - job.offset)
        if len(job.log) > KEPT_LOG:
            job.log = job.log[: KEPT_LOG // 16] + gap + job.log[-KEPT_LOG // 4 :]
        job.records = [stream(job.log)]
        return state

    def _conclude(self, job: Job, state: Json) -> None:
        if state["state"] == "missing":
            job.missing_since = self._connection.pairings
            job.end(
                "lost",
                "This Colab machine has no such job: its machine is gone, it never started, or the "
                "id is wrong. get_runtime_info lists the jobs here.",
            )
        if job.over:
            return
        job.note, job.started = "", time.monotonic() - state["elapsed"]
        job.accept()
        if state["state"] == "stopped":
            job.end("stopped")
        elif state["state"] == "dead":
            job.end("error", "The job is dead: it was killed from outside, and left no exit code.")
        elif state["state"] == "exited":
            code = job.facts["exitCode"] = state["code"]
            job.leftovers = state["left"]
            notes = [
                f"The job is dead, probably killed by signal {code - 128}." * (128 < code < 160),
                "It left processes running: stop_run ends them." * bool(job.leftovers),
            ]
            job.end("error" if code else "ok", " ".join(filter(None, notes)))
