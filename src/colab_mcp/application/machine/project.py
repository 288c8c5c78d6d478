"""A local folder that is linked to one on the Colab machine, as runs see it."""

from collections.abc import Sequence

from colab_mcp.application.machine.temporary_cell import Operation
from colab_mcp.application.runs.run import Run
from colab_mcp.application.tabs import Tab


class Projects:
    """Each method is called with the kernel held. A `BridgeError` from one fails the run."""

    def folder(self, tab: Tab) -> str | None:
        """Where the tab's jobs start, if not in the kernel's working folder."""
        return None

    async def is_due(self, tab: Tab) -> bool:
        """Whether `before_run` has anything to do for a cell. It runs no cell itself."""
        return False

    async def before_run(self, run: Run, operation: Operation) -> None:
        """Called before a cell, a batch or a job. The operation's first step adds its cell."""

    async def after_run(self, tab: Tab, run: Run) -> None:
        """Called when a cell or a batch has ended, before that is reported."""

    async def while_waiting(
        self, jobs: Sequence[Run], operation: Operation, *, have_ended: bool
    ) -> None:
        """Called after each poll of jobs, before it is reported. `have_ended` is true of any."""
