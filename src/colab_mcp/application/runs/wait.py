"""Waiting for runs. A waiter only watches: their owners do all the work, and pace it."""

import asyncio
import math
import time
from collections.abc import Sequence

from colab_mcp.application.runs.run import Run
from colab_mcp.application.waiting import Progress, first_of
from colab_mcp.domain.jsontext import dumps

_FIRST_PROGRESS, _PROGRESS_EVERY = 0.75, 5.0
_FIRST_PAUSE, _LONGEST_PAUSE, _UNWATCHED, _LONGEST_REST = 0.25, 10.0, 60.0, 300.0
# The page can only send a cell's output whole, so a large one is read less often. A read in the
# middle of a wait shows the agent nothing, and gets a tenth of this.
_BYTES_PER_SECOND = 100_000
_SMALL = 256_000
_SLOW_LOOK = 2.0


async def wait(runs: Sequence[Run], seconds: float, progress: Progress | None = None) -> None:
    """Return when one that is running ends, or after `seconds` with their output up to date."""
    if not (active := [run for run in runs if not run.over]):
        return
    for run in active:
        run.begin_watch()
    try:
        await _until_one_ends(active, seconds, progress)
        if not any(run.over for run in active):
            await asyncio.shield(asyncio.gather(*(run.catch_up() for run in active)))
    finally:
        for run in active:
            run.end_watch()


async def _until_one_ends(runs: list[Run], seconds: float, progress: Progress | None) -> None:
    """An end is told without its results if they take long. The next wait is then for those."""
    untold = [run for run in runs if not run.state.outcome]
    begun = now = time.monotonic()
    give_up, report_at = begun + seconds, begun + _FIRST_PROGRESS if progress else math.inf
    while now < give_up and not any(run.over for run in runs):
        if ended := [run for run in untold if run.state.outcome and run.finishing]:
            give_up, untold = min(give_up, now + ended[0].timings.fetch), []
        if progress and now >= report_at:
            run, report_at = runs[0], now + min(now - begun, _PROGRESS_EVERY)
            await progress(now - begun, f"{run.id}: {run.seconds:.0f} s {dumps(run.facts)}")
        else:
            changes = (run.changed.next for run in runs)
            await first_of(*changes, seconds=min(give_up, report_at) - now)
        now = time.monotonic()


class Pace:
    """When an owner looks again. It leaves a slow link mostly free."""

    def __init__(self) -> None:
        self._finished = -math.inf
        self._size = 0
        self._took = 0.0

    def looked(self, began: float, size: int = 0) -> None:
        self._finished, self._size = time.monotonic(), size
        self._took = self._finished - began

    def next_look(self, awaited_since: float | None) -> float:
        """Less and less often while someone waits, and rarely while nobody does."""
        pause = _UNWATCHED
        if awaited_since is not None:
            pause = min(max((self._finished - awaited_since) / 2, _FIRST_PAUSE), _LONGEST_PAUSE)
        rest = max(pause, 10 * self._size / _BYTES_PER_SECOND, 4 * self._took)
        return self._finished + min(rest, _LONGEST_REST)

    def allows_look_to_report(self) -> bool:
        """For a look whose output the agent is about to see."""
        for_size = self._size / _BYTES_PER_SECOND if self._size > _SMALL else 0
        rest = max(for_size, self._took if self._took > _SLOW_LOOK else 0)
        return time.monotonic() >= self._finished + min(rest, _LONGEST_REST)
