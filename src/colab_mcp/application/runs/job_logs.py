"""Fetching jobs' logs, in as many chunks as they need."""

import zlib
from collections.abc import Iterable
from functools import partial

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.job import Job
from colab_mcp.domain.jsontext import Json

FIRST_CHUNK = 16_000
"""What comes with a start or a turn. Any page takes it, and a start can't be repeated with less."""


async def read_logs(visit: Visit, jobs: list[Job], polled: Json, data: bytes) -> dict[Job, Json]:
    """Take in a poll, and read each log as far as it had got then. Returns each job's state."""

    async def read(some: list[Job], room: int) -> tuple[int, int]:
        reply = await visit.ask("jobs.poll", offsets={j.id: j.offset for j in some}, room=room)
        size = _share_out(some, reply.value, reply.data, room)
        return size, size

    _share_out(jobs, polled, data, FIRST_CHUNK)
    states = {job: polled[job.id] for job in jobs}
    for job in jobs:
        job.skip_to_tail(states[job])
    while behind := [job for job in jobs if job.offset < states[job]["size"]]:
        waiting = sum(states[job]["size"] - job.offset for job in behind)
        if not await visit.door.down.fit(partial(read, behind), waiting):
            break
    return states


async def read_late_lines(visit: Visit, jobs: Iterable[Job]) -> None:
    """What an ended job left running may have written to its log since."""
    if ended := [j for j in jobs if j.state.outcome and j.door.machine is visit.door.machine]:
        reply = await visit.ask(
            "jobs.poll", offsets={j.id: j.offset for j in ended}, room=FIRST_CHUNK
        )
        for job, state in (await read_logs(visit, ended, reply.value, reply.data)).items():
            job.take(state)


def _share_out(jobs: list[Job], polled: Json, packed: bytes, room: int) -> int:
    data, start = zlib.decompressobj().decompress(packed, room), 0
    for job in jobs:
        job.append(data[start : (start := start + polled[job.id]["read"])])
    return len(data)
