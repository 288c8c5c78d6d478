"""A machine's kernel: the queue for it, and what tells it from the next one."""

from typing import TYPE_CHECKING, NamedTuple

from colab_mcp.application.runs.polling import Poller
from colab_mcp.application.runs.run import Run
from colab_mcp.application.waiting import Place, Queue

if TYPE_CHECKING:
    from colab_mcp.application.tabs import Tab

# Calls that a client sends together arrive within this many seconds.
_TOGETHER = 1.0


class _Holder(NamedTuple):
    tab: "Tab"
    run: Run | None
    """None for a short visit of the bridge's own."""


class Kernel:
    """It stands for whichever kernel the machine has now, so its queue outlasts a restart."""

    def __init__(self) -> None:
        self.queue = Queue()
        """The page gets one cell at a time, in the order of the calls."""
        self.forget()

    def forget(self) -> None:
        """The kernel has been replaced, in a way that the agent already knows of."""
        self.id: str | None = None
        self.modules: frozenset[str] = frozenset()
        """Those of the bridge's modules that needn't be sent again."""
        self.highest_count = 0
        self.witness: tuple[str, int] | None = None
        """Until there is an id: the digest and count of a cell that is in this kernel's history."""
        self.is_armed = False
        """Whether a time limit may be waiting there for its cell."""

    @property
    def is_known(self) -> bool:
        return bool(self.id or self.witness)

    @property
    def keeps_journal(self) -> bool:
        return "journal" in self.modules

    @property
    def runs(self) -> list[Run]:
        """Those that have the kernel or are queued for it, in order."""
        runs = (place.holder.run for place in self.queue.places)
        return [run for run in runs if run and not run.over]

    @property
    def blocker(self) -> Poller | None:
        """The poller of the cell that has the kernel, if a cell has it."""
        return next((run.blocker for run in self.runs[:1]), None)

    def busy_with(self, *, may_queue: bool) -> Run | None:
        """The run that work would have to wait for. With `may_queue`, only a cell counts."""
        for run in self.runs[:1]:
            came_together = run.waiters and run.seconds < _TOGETHER
            if not may_queue or (run.is_code and not came_together):
                return run
        return None

    def join(self, tab: "Tab", run: Run | None = None) -> Place:
        place = self.queue.join(_Holder(tab, run))
        if run:
            run.place = place
        return place

    def places_of(self, tab: "Tab") -> list[Place]:
        return [place for place in self.queue.places if place.holder.tab is tab]

    def ran(self, digest: str, count: int) -> None:
        self.highest_count = max(self.highest_count, count)
        if not self.is_known:
            self.witness = digest, count
