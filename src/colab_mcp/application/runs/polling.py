"""Waiting for runs. Only a call that waits makes the bridge poll, one read at a time."""

import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence

from colab_mcp.application.runs.run import Run
from colab_mcp.application.waiting import Progress, Signal
from colab_mcp.domain.jsontext import dumps

Start = Callable[[Callable[[], Coroutine[None, None, None]]], object]

# What a call may spend beyond its wait, on a slow page, to give a better answer.
_GRACE = 2.0
_FIRST_PAUSE, _LONGEST_PAUSE, _PROGRESS_EVERY = 0.25, 10.0, 5.0
# The page can only send a cell's output whole, so a large one is read less often. A read in the
# middle of a wait shows the agent nothing, and gets a tenth of this.
_BYTES_PER_SECOND = 100_000
_SMALL = 256_000
_LONGEST_REST = 300.0


class Poller:
    """Runs `look`, which returns the bytes that it fetched, and says when it may run again."""

    def __init__(self, look: Callable[[], Awaitable[int]], start: Start) -> None:
        self.is_busy = False
        self.waiters: set[Signal] = set()
        self._look = look
        self._start = start
        self._finished = -math.inf
        self._size = 0
        self._took = 0.0

    def rest(self) -> None:
        """Count the pause before the next poll from now."""
        self._finished = time.monotonic()

    def hurry(self) -> None:
        self._finished = -math.inf

    def due(self, pause: float) -> float:
        """When a poll in the middle of a wait may start. It leaves a slow link mostly free."""
        rest = max(pause, 10 * self._size / _BYTES_PER_SECOND, 4 * self._took)
        return math.inf if self.is_busy else self._finished + min(rest, _LONGEST_REST)

    def due_to_report(self) -> float:
        """When a poll whose output the agent will see may start."""
        for_size = self._size / _BYTES_PER_SECOND if self._size > _SMALL else 0.05
        rest = max(for_size, self._took if self._took > _GRACE else 0)
        return math.inf if self.is_busy else self._finished + min(rest, _LONGEST_REST)

    def poll(self) -> None:
        """Start one in the background: an answer too late for this call serves the next."""
        self.is_busy = True
        self._start(self._poll)

    async def _poll(self) -> None:
        began = time.monotonic()
        try:
            self._size = await self._look()
        finally:
            self.is_busy, self._finished = False, time.monotonic()
            self._took = self._finished - began
            for waiter in self.waiters:
                waiter.give()


async def wait(runs: Sequence[Run], seconds: float, progress: Progress | None = None) -> None:
    """Return when one that is running ends, or after `seconds` with their output up to date."""
    running, changed = [run for run in runs if not run.over], Signal()
    if not running:
        return
    for run in running:
        run.waiters.add(changed)
    try:
        await _poll_until(running, seconds, changed, progress)
        if not any(run.over for run in running):
            await _catch_up(running, changed)
            for run in running:
                run.settle()
    finally:
        for run in running:
            run.waiters.remove(changed)


async def _poll_until(
    runs: list[Run], seconds: float, changed: Signal, progress: Progress | None
) -> None:
    begun = now = reported = time.monotonic()
    pause = _FIRST_PAUSE
    while now < begun + seconds and not any(run.over for run in runs):
        pollers = _pollers(runs)
        if due := [poller for poller in pollers if now >= poller.due(pause)]:
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        for poller in due:
            poller.poll()
        if progress and now >= reported + min(pause + 0.5, _PROGRESS_EVERY):
            run, reported = runs[0], now
            await progress(now - begun, f"{run.id}: {run.seconds:.0f} s {dumps(run.facts)}")
        else:
            wake = min(begun + seconds, now + min(pause, 1), *(p.due(pause) for p in pollers))
            await changed.wait(wake - now)
        now = time.monotonic()


async def _catch_up(runs: list[Run], changed: Signal) -> None:
    give_up, pollers = time.monotonic() + _GRACE, _pollers(runs)
    for poller in pollers:
        poller.waiters.add(changed)
        if time.monotonic() >= poller.due_to_report():
            poller.poll()
    try:
        while time.monotonic() < give_up and not all(run.over for run in runs):
            if not any(p.is_busy for p in pollers) and not any(run.is_starting for run in runs):
                break
            await changed.wait(min(give_up - time.monotonic(), 0.05))
    finally:
        for poller in pollers:
            poller.waiters.remove(changed)


def _pollers(runs: list[Run]) -> set[Poller]:
    for run in runs:
        run.waited_at = time.monotonic()
    return {poller for run in runs if (poller := run.poller)}
