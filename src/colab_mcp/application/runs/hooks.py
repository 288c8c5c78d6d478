"""What a linked project adds to runs: a sync before each, and a pull during and after."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import anyio

from colab_mcp.application.files.project import LAST_PULL_SECONDS, Project, Projects
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.probe import may_probe
from colab_mcp.application.runs.run import Run
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.errors import TabLost
from colab_mcp.domain.run_state import NotRun


class Hooks:
    def __init__(self, projects: Projects) -> None:
        self._projects = projects
        self._pulling: dict[Tab, Run] = {}

    def of(self, tab: Tab) -> Project:
        return self._projects.of(tab, lambda: tab.pairing.link.url if tab.pairing.link else None)

    async def before_run(self, run: Run, visit: Visit, *, is_job: bool = False) -> None:
        await self.of(visit.door).push(visit, run, for_job=is_job)
        if run.stop_requested:
            run.end(NotRun("It was stopped while the project was being synced, and didn't start."))

    async def after_run(self, tab: Tab, run: Run, last: CellRun | None) -> None:
        project = self.of(tab)
        if project.has_results and last and may_probe(last):
            try:
                async with Visit(tab, await tab.notebook()) as visit:
                    await project.pull(visit, run)
            except TabLost as error:
                project.note(run, f"Not all results were pulled; sync_project tries again. {error}")
        if last and last.evidence:
            project.after_cell(run, last.evidence.before)

    async def while_waiting(self, jobs: Sequence[Run], visit: Visit) -> None:
        if jobs:
            self._pulling[visit.door] = jobs[0]
            try:
                await self.of(visit.door).pull(visit, jobs[0])
            finally:
                del self._pulling[visit.door]

    @contextmanager
    def giving_way(self, tab: Tab) -> Iterator[None]:
        """Within this, a poll's pull ends at its next chunk, so that a stop gets the kernel."""
        if job := self._pulling.get(tab):
            job.stop_requested = True
        try:
            yield
        finally:
            if job:
                job.stop_requested = False

    async def after_stop(self, job: Run, visit: Visit) -> None:
        with anyio.move_on_after(LAST_PULL_SECONDS):
            await self.while_waiting([job], visit)
