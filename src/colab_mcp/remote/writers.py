"""Evidence of whether a result is whole: how whatever wrote it ended."""

import contextlib
import time
from pathlib import Path
from typing import Any

from colab_mcp.remote.jobs import poll

Span = tuple[int, int, str]
"""As in `colab_mcp.domain.wholeness`."""

_FOREVER = 2**62
_SECOND = 10**9
_TICK = 0.02
"""A file's time comes from a coarser clock than a cell's."""
_DYING_SECONDS = 7
"""A job that is told to stop may go on writing for so long."""


def job_spans(home: Path, memory: dict[str, Any]) -> list[Span]:
    ended: dict[str, Span] = memory.setdefault("job spans", {})
    running = []
    for record in (home / "jobs").glob("*/record.json"):
        if (job := record.parent.name) in ended:
            continue
        with contextlib.suppress(OSError, KeyError):
            state = poll(home, {}, {job: 0}, 0)[0][job]
            began = record.with_name("command.sh").stat().st_mtime_ns
            if state["state"] == "running" or state.get("left"):
                running.append((began, _FOREVER, "running"))
                continue
            seconds = state["elapsed"] + (_TICK if "code" in state else _DYING_SECONDS)
            end = min(record.stat().st_mtime_ns + int(seconds * _SECOND), time.time_ns())
            ended[job] = began, end, "well" if state.get("code") == 0 else "badly"
    return sorted([*ended.values(), *running])


def cell_spans(memory: dict[str, Any], jobs: list[Span]) -> list[Span]:
    """A pull follows each cell, so one has ended by the time that it is first seen here."""
    known, spans, end = memory.get("cell spans", {}), {}, time.time_ns()
    for cell in reversed(memory["journal"].entries):
        began, how = cell["began"], "badly" if cell["kind"] else "well"
        start = int((began - _TICK) * _SECOND)
        if began not in known:  # A job can't start while a cell has the kernel.
            end = min([end, *(job[0] for job in jobs if job[0] > start)])
        spans[began], end = known.get(began) or (start, end, how), start
    memory["cell spans"] = spans
    earlier = [
        (int((began - _TICK) * _SECOND), int((ended + _TICK) * _SECOND), "badly")
        for began, ended in memory.get("failed earlier", ())
    ]
    return [*spans.values(), *earlier]
