"""One run of one cell, and the evidence for its status."""

from dataclasses import dataclass

from colab_mcp.application.notebook import Notebook
from colab_mcp.application.runs import Run
from colab_mcp.application.waiting import Place
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.outputs import outcome

NOT_SENT = "The cell was not run."
IF_LOST = "The cell may still be running: once re-paired, wait_for_run picks it up."
NO_SIGN = (
    "The page shows no sign that this cell ran or is running. The kernel may be busy, starting or "
    'dead, or the tab may be waiting for a click on "Run anyway". It may yet run, so look with '
    "wait_for_run before you run it again."
)
SAME_COUNT = (
    " Its execution count is the same as before, which can also happen when it did run, just "
    "after a restart."
)


@dataclass(eq=False, kw_only=True)
class CellRun(Run):
    notebook: Notebook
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

    def observe(self, cell: Cell) -> bool:
        """Take in the cell as the page shows it, and return whether that shows an end.

        Counts are compared for difference and not for growth, since a restart starts them over.
        """
        if cell.count is None:
            self.old_count = None
        ended = cell.count is not None and cell.count != self.old_count
        if ended or self.before is None or cell.outputs != self.before.outputs:
            self.records = cell.outputs
        return ended

    def may_still_run(self, cell: Cell, notebook: Notebook) -> bool:
        """Whether `cell` looks like this run, which the bridge has lost its request for."""
        if self.before is None or self.before.source != cell.source:
            return False
        if notebook is not self.notebook and notebook.wrote(cell.id):
            return False
        in_doubt = self.status in ("lost", "running") or self.held_back
        unended = cell.count in (None, self.old_count)
        new_error = outcome(cell.outputs) != "ok" and cell.outputs != self.before.outputs
        return self.sent and in_doubt and unended and not new_error

    def inherit(self, earlier: "CellRun") -> None:
        self.before, self.old_count, self.sent = earlier.before, earlier.old_count, earlier.sent
        self.started = earlier.started
