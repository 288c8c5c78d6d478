"""One run of one cell, and the evidence for its status."""

from dataclasses import dataclass

from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.registry import Run
from colab_mcp.application.waiting import Place
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import NotConnected
from colab_mcp.domain.verdict import outcome

NOT_SENT = "The cell was not run."
IF_LOST = "The cell may still be running: once re-paired, wait_for_run on its id picks it up."
NO_SIGN = (
    "The page shows no sign that this cell ran or is running. The kernel may be busy, starting or "
    'dead, or the tab may be waiting for a click on "Run anyway". It may yet run, so look with '
    "wait_for_run before you run it again."
)


@dataclass(eq=False, kw_only=True)
class CellRun(Run):
    notebook: Notebook
    earlier: "CellRun | None" = None
    """The cell's previous run, kept until this one has read the cell."""
    before: Cell | None = None
    """The cell when it was sent to the page, or first seen by a follower."""
    old_count: int | None = None
    """An execution count that predates this run, and so is no evidence of it."""
    place: Place | None = None
    """Its place in the line for the kernel, once it has one."""
    sent: bool = False
    """Whether the page was asked to run it and, as far as the bridge knows, took it up."""
    replied: bool = False
    """Whether the page has answered the request, after which a late look must change nothing."""
    held_back: bool = False
    """Whether the agent has been told that a new run was not started on top of this one."""
    seems_crashed: bool = False
    """Whether it ended with output and no exception, yet the page shows no count at all."""

    @property
    def is_unsettled(self) -> bool:
        """Whether the cell may be running with no request of the bridge's open for it."""
        ended = self.status in ("ok", "error", "stopped") and not self.failure
        return self.sent and not ended

    def holdings(self) -> list[object]:
        return [*self.records, *((self.before.source, *self.before.outputs) if self.before else ())]

    def succeed(self, displaced: Run | None) -> None:
        """Take the place of the cell's previous run, without losing word of one still going."""
        if isinstance(displaced, CellRun):
            older = displaced.earlier
            knows_less = older and (displaced.followed or older.is_unsettled)
            self.earlier = older if older and knows_less else displaced
            self.earlier.earlier = None
            if displaced.notebook is not self.notebook:
                displaced.fail(NotConnected())

    def begin(self, cell: Cell) -> None:
        self.before, self.old_count, self.earlier = cell, cell.count, None

    def inherit(self, earlier: "CellRun") -> None:
        self.before, self.old_count, self.sent = earlier.before, earlier.old_count, earlier.sent
        self.started, self.earlier = earlier.started, None

    def observe(self, cell: Cell) -> bool:
        """Take in the cell as the page shows it, and return whether that shows an end."""
        if cell.count is None:
            self.old_count = None
        ended = self._has_ended(cell)
        if ended or self.before is None or cell.outputs != self.before.outputs:
            self.records = cell.outputs
        return ended

    def may_still_run(self, cell: Cell, notebook: Notebook) -> bool:
        """Whether `cell` looks like this run, which the bridge has no request open for."""
        if not self.is_unsettled or self.before is None or self._has_ended(cell):
            return False
        # In another connection, only the source says that it is the same cell.
        is_same = self.before.source == cell.source and not notebook.wrote(cell.id)
        return is_same or notebook is self.notebook

    def _has_ended(self, cell: Cell) -> bool:
        # Counts are compared for difference and not for growth, since a restart starts them over.
        is_new = self.before is None or cell.outputs != self.before.outputs
        return cell.count not in (None, self.old_count) or (
            is_new and outcome(cell.outputs) != "ok"
        )


def status_in_batch(part: Run) -> str:
    started = isinstance(part, CellRun) and part.before is not None
    if started or part.status not in ("running", "stopped"):
        return part.status
    return "notRun" if part.over else "queued"
