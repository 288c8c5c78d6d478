"""The runs that the bridge remembers, within a bound on memory."""

import gc
import time
from collections.abc import Awaitable, Callable

from anyio.abc import TaskGroup

from colab_mcp.application.runs.run import Run
from colab_mcp.domain.run_state import Watching

KEPT_RUNS = 200
KEPT_CHARACTERS = 64 * 2**20
_WORTH_COLLECTING = 8 * 2**20
_ATTENTION_SPAN = 60.0


class Runs:
    def __init__(self, tasks: TaskGroup) -> None:
        self.tasks = tasks
        self._runs: dict[str, Run] = {}
        self._weights: dict[Run, int] = {}
        self._forgotten_weight = 0

    def get(self, name: str) -> Run | None:
        return self._runs.get(name)

    def put(self, run: Run) -> None:
        """File the run under its names. A cell's new run takes the place of its last one."""
        for name in run.names:
            if replaced := self._runs.get(name):
                self.forget(replaced)
        self._runs |= dict.fromkeys(run.names, run)

    def forget(self, run: Run) -> None:
        self._forgotten_weight += self._weights.pop(run, 0)
        for name in run.names:
            if self._runs.get(name) is run:
                del self._runs[name]

    def known(self) -> list[Run]:
        """The oldest first."""
        return list(dict.fromkeys(self._runs.values()))

    def active(self) -> list[Run]:
        return [run for run in self.known() if not run.over]

    def is_attended(self) -> bool:
        """Whether the agent is waiting for any of them, or just was."""
        return any(time.monotonic() < run.waited_at + _ATTENTION_SPAN for run in self.known())

    def launch(self, run: Run, work: Callable[[], Awaitable[object]]) -> None:
        """File the run, and start its work."""
        self.put(run)
        self.start(run, work)

    def start(self, run: Run, work: Callable[[], Awaitable[object]]) -> None:
        """Do work in the long-lived task group, where no client's cancel reaches it."""

        async def work_then_prune() -> None:
            await run.supervise(work)
            self.prune(run)

        self.tasks.start_soon(work_then_prune)

    def prune(self, newest: Run) -> None:
        """Forget the oldest of the runs that have ended, or that can be picked up again."""
        self._weights.pop(newest, None)
        unweighed = [run for run in self.known() if run not in self._weights]
        for run in sorted(unweighed, key=lambda run: run is newest):
            if run.over or isinstance(run.state, Watching):
                self._weights[run] = _weigh(run.holdings())
        weight = sum(self._weights.values())
        # The newest is kept at any weight.
        for run in list(self._weights)[:-1]:
            if weight <= KEPT_CHARACTERS and len(self._weights) <= KEPT_RUNS:
                break
            if not run.waiters:
                weight -= self._weights[run]
                self.forget(run)
        # A run refers to itself, and Python's collector goes by objects made, not by their size.
        if self._forgotten_weight > _WORTH_COLLECTING:
            self._forgotten_weight = 0
            gc.collect()


def _weigh(value: object) -> int:
    weight, pending = 0, [value]
    while pending:
        item = pending.pop()
        weight += 50 + (len(item) if isinstance(item, str) else 0)
        if isinstance(item, list | dict):
            pending.extend(item.values() if isinstance(item, dict) else item)
    return weight
