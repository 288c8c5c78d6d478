"""Where work goes, and what comes before and after any of it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from colab_mcp.application.files.project import Project
from colab_mcp.application.kernel.door import Door
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.job import Job
from colab_mcp.application.runs.registry import Runs
from colab_mcp.application.runs.run import PULLING, Run
from colab_mcp.application.workflows.setup import Setup
from colab_mcp.domain.errors import ForeignKernel, PageError
from colab_mcp.domain.gpu import Gpu, what_came
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import GitCommit, SentCells


@dataclass(frozen=True, eq=False)
class Target:
    """The parts of a tab that work is done with."""

    door: Door
    runs: Runs
    project: Project
    sent_cells: SentCells
    setup: Setup
    wish: Callable[[], Gpu | None]
    """The accelerator that was asked for when the tab was opened."""
    notebook_url: Callable[[], str | None]
    git_commit: GitCommit
    all_tabs: Callable[[], list["Target"]]
    """The bridge's, since any may share the machine."""
    jobs: Callable[[], list[Job]]
    """All that this process knows of, on any machine."""

    @property
    def other_projects(self) -> list[Project]:
        """Those that other tabs have linked to its machine, whose results would go with it too."""
        sharing = (tab for tab in self.all_tabs() if tab.door.machine is self.door.machine)
        return [tab.project for tab in sharing if tab is not self and tab.project.folder]

    @property
    def needs_greeting(self) -> bool:
        """Whether the kernel may lack the hooks, without which no cell can be called `ok`."""
        kernel = self.door.machine.kernel
        is_unchecked = self.wish() not in (None, self.door.machine.checked_for)
        if (is_unchecked or self.door.machine.release_waits) and not kernel.is_foreign:
            return True
        # Meanwhile the user may have changed the machine, and run as many cells on the new one.
        return kernel.next_count is None or kernel.silent_for > self.door.timings.attention

    async def greet(self, visit: Visit) -> None:
        """A cell is sent whatever comes of it, and is then judged by what there is."""
        with suppress(PageError, ForeignKernel):
            await (self.meet(visit) if self.wish() else visit.hello())

    async def meet(self, visit: Visit) -> Json:
        """The machine's accelerators. If one was wished for, each machine's are told once."""
        found: Json = (await visit.ask("gpus.accelerators")).value
        wish, machine = self.wish(), self.door.machine
        if wish and machine.checked_for != wish:
            machine.checked_for = wish
            self.door.tell(what_came(wish, found))
        return found

    async def commit(self) -> str | None:
        return await self.git_commit(link.local) if (link := self.project.current) else None

    async def needs_preparing(self) -> bool:
        """For a cell. It runs no cell itself."""
        return self.setup.is_due or await self.project.is_due()

    async def prepare(self, visit: Visit, run: Run, *, for_job: bool) -> None:
        """Make the machine ready for a cell or a job."""
        # Set-up is a job, and like any other it must not start on a machine that lacks the files.
        await self.project.push(visit, run, for_job=for_job or self.setup.is_due)
        await self.setup.run(visit, run)

    async def bring_home(self, visit: Visit, run: Run) -> None:
        if self.project.has_results and not self.door.machine.may_be_released:
            run.finish_with(PULLING)
            await self.project.pull(visit, run)
