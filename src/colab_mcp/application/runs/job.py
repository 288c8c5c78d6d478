"""A shell command that runs detached on the Colab machine, and its log as far as it is home."""

import codecs
import time
import zlib
from functools import partial

from colab_mcp.application.kernel.door import Door
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.run import Run
from colab_mcp.domain.cells import stream
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.remote_cell import Reply

FIRST_CHUNK = 16_000
"""Small enough for any page, since a start can't be repeated with less."""
_IF_LOST = "The job may still be running: once re-paired, wait_for_run picks it up."


class Job(Run):
    is_polled = True

    def __init__(self, job_id: str, door: Door, kept_log: int) -> None:
        super().__init__(job_id, door.timings, if_lost=_IF_LOST)
        self.door = door
        """The one that it is polled through."""
        self.machine = door.machine
        """Where it was started, found or last looked for."""
        self.was_seen = False
        """False while it is known only by its id, so that its machine is a guess."""
        self.offset = 0
        """How far the log has been read."""
        self.leftovers = 0
        """Processes that it left running when it exited."""
        self.missing_in: object = None
        """The connection whose machine doesn't have it: asking there again would be for nothing."""
        self._kept_log = kept_log
        self._log: list[str] = []
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def append(self, chunk: bytes) -> None:
        self.offset += len(chunk)
        self._log.append(self._decoder.decode(chunk))

    def skip_to_tail(self, state: Json) -> None:
        if state["size"] - self.offset > self._kept_log:
            self._log.append(_gap(state))
            self.offset = state["size"] - self._kept_log // 4

    def take(self, state: Json) -> None:
        """Take in a state from the machine, once the log has been read as far as it went then."""
        log, kept = "".join(self._log), self._kept_log
        if len(log) > kept:
            log = log[: kept // 16] + _gap(state) + log[-kept // 4 :]
        self._log, self.records, self.looked_at = [log], [stream(log)], time.monotonic()
        self.facts |= {"filesSyncedWhileRunning": state["changed"]} if state.get("changed") else {}
        if state["state"] != "missing":
            self.was_seen, self.machine = True, self.door.machine
            self.started, self.leftovers = time.monotonic() - state["elapsed"], state.get("left", 0)


def _gap(state: Json) -> str:
    return f"\n[... part of the log is left out: download_files {state.get('log')} has it]\n"


async def read_logs(visit: Visit, jobs: list[Job], first: Reply | None = None) -> dict[Job, Json]:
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
        take_in(first, jobs, FIRST_CHUNK)[0] if first else await chunks.fit(partial(read, jobs), 0)
    )
    for job in jobs:
        job.skip_to_tail(states[job])
    while behind := [job for job in jobs if job.offset < states[job]["size"]]:
        waiting = sum(states[job]["size"] - job.offset for job in behind)
        latest = await chunks.fit(partial(read, behind), waiting)
        if not any(state["read"] for state in latest.values()):
            break
    return states
