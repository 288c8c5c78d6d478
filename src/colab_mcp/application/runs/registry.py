"""The runs that the bridge remembers, within a bound on memory."""

import gc

from anyio.abc import TaskGroup

from colab_mcp.application.runs.run import Run, Task
from colab_mcp.domain.timings import Bounds

_WORTH_COLLECTING = 8 * 2**20


class Runs:
    def __init__(self, tasks: TaskGroup, bounds: Bounds) -> None:
        self.tasks = tasks
        self.bounds = bounds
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

    def launch(self, run: Run, task: Task) -> None:
        """File the run, and give it its owner: in the long-lived task group, past any cancel."""

        async def own_then_prune() -> None:
            await run.own(task)
            self._prune(run)

        self.put(run)
        self.tasks.start_soon(own_then_prune)

    def _prune(self, newest: Run) -> None:
        """Forget the oldest of the runs that have ended."""
        self._weights.pop(newest, None)
        unweighed = [run for run in self.known() if run not in self._weights]
        for run in sorted(unweighed, key=lambda run: run is newest):
            if run.over:
                self._weights[run] = _weigh(run.holdings())
        weight = sum(self._weights.values())
        # The newest is kept at any weight.
        for run in list(self._weights)[:-1]:
            if weight <= self.bounds.characters and len(self._weights) <= self.bounds.runs:
                break
            if not run.watchers:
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
