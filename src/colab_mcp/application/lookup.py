"""From an id to the run or the outputs that it stands for."""

from collections.abc import Sequence
from contextlib import suppress

import anyio

from colab_mcp.application.notebook.notebook import Notebook, together
from colab_mcp.application.runs.batch import Batch, status_in_batch
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.job import Job
from colab_mcp.application.runs.run import Run, kind_of
from colab_mcp.application.tabs import Tab, Tabs
from colab_mcp.application.workflows.cells import look_again
from colab_mcp.application.workflows.jobs import Jobs
from colab_mcp.domain.cells import Cell, stream
from colab_mcp.domain.errors import BridgeError, NoSuchCell, PageError, TabLost
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.run import Phase
from colab_mcp.domain.verdict import failure_in


class Lookup:
    def __init__(self, tabs: Tabs, jobs: Jobs) -> None:
        self._tabs = tabs
        self._jobs = jobs

    async def stop(self, run: Run) -> None:
        await (self._jobs.stop(run) if isinstance(run, Job) else run.stop())

    async def runs(self, tab: Tab, run_ids: Sequence[str]) -> list[Run]:
        found = await together(self._run(tab, run_id) for run_id in dict.fromkeys(run_ids))
        return list(dict.fromkeys(run for run in found if isinstance(run, Run)))

    async def runs_to_wait_for(self, tab: Tab, run_ids: Sequence[str]) -> list[Run]:
        for job_id in (run_id for run_id in run_ids if kind_of(run_id) == "job"):
            await self._jobs.look_for_machine(tab.door, job_id)
        return await self.runs(tab, run_ids)

    async def _run(self, tab: Tab, run_id: str) -> Run:
        """The run to wait for. For a cell that is its latest run, whoever started it."""
        await tab.connection.settled()
        if kind_of(run_id) == "job":
            return self._jobs.find(tab.door, run_id, is_named=bool(tab.name))
        run, notebook = self._known(tab, run_id), tab.connection.current
        if run is None:
            return _pick_up(tab, await tab.notebook(), run_id)
        if not isinstance(run, CellRun) or notebook is None or not run.over or not run.cell_id:
            return run
        if run.state.is_open:
            look_again(tab.target, run, notebook)
        elif run.state.phase is Phase.REFUSED or await _is_outdated(run, notebook):
            latest = tab.runs.get(run.cell_id)
            return latest if latest and latest is not run else _pick_up(tab, notebook, run.cell_id)
        return run

    def has_source(self, tab: Tab, name: str) -> bool:
        """False for a run that isn't a cell's."""
        run = self._known(tab, name)
        return isinstance(run, CellRun) if run else kind_of(name) != "job"

    async def records(self, tab: Tab, name: str) -> list[Json]:
        """All the outputs of a cell or a run. It never runs a cell."""
        await tab.connection.settled()
        run, notebook = self._known(tab, name), tab.connection.current
        if run is None and kind_of(name) == "job":
            raise BridgeError("This process hasn't read that job's log yet: call wait_for_run.")
        if run is None:
            return list((await _read(await tab.notebook(), name)).outputs)
        if not isinstance(run, CellRun) or notebook is None or not run.cell_id:
            return _whole(run)
        try:
            cell = await _read(notebook, run.cell_id)
        except NoSuchCell:
            if run.state.phase is Phase.REFUSED:
                raise
            return _whole(run)
        # The notebook can lag behind a run's reply, and an edit may clear it.
        is_ours = run.notebook is notebook and run.over and not _shows_another_run(run, cell)
        lags = run.evidence and not (run.evidence.count and cell.outputs)
        return _whole(run) if is_ours and lags else list(cell.outputs)

    def _known(self, tab: Tab, name: str) -> Run | None:
        kind = kind_of(name)
        if kind == "job":
            return self._jobs.get(tab.door, name)
        run = tab.runs.get(name)
        for other in self._tabs.all() if kind and run is None else ():
            if other.runs.get(name):
                raise BridgeError(
                    f"Run {name} belongs to {other.door.title}: pass that as notebook."
                )
        return run


def _pick_up(tab: Tab, notebook: Notebook, cell_id: str) -> CellRun:
    """A run for a cell that the bridge knows only from the notebook."""
    run = CellRun(tab.door, notebook, tab.target.sent_cells, cell_id)
    run.origin = "found"
    look_again(tab.target, run, notebook)
    return run


async def _read(notebook: Notebook, cell_id: str) -> Cell:
    async with notebook.turn():
        return await notebook.find(cell_id, outputs=True)


async def _is_outdated(run: CellRun, notebook: Notebook) -> bool:
    """Whether the cell has been run again since `run` ended, or is another notebook's."""
    with anyio.move_on_after(run.timings.compare), suppress(NoSuchCell, PageError, TabLost):
        cell = await notebook.find(run.cell_id, outputs=True)
        if run.evidence is None:
            return cell.count not in (None, run.count_when_queued)
        is_foreign = notebook is not run.notebook and not run.is_of(cell.source)
        return is_foreign or _shows_another_run(run, cell)
    return False


def _shows_another_run(run: CellRun, cell: Cell) -> bool:
    evidence = run.evidence
    if evidence is None:
        return True
    if evidence.count is None:  # The kernel died under it, or told of its end before the page.
        return cell.count not in (None, evidence.before.count) and cell.outputs != run.records
    if cell.count is None:  # It has been started again, unless an edit cleared it.
        return bool(cell.outputs) or run.is_of(cell.source)
    differs = bool(cell.outputs) and failure_in(cell) != failure_in(evidence.as_cell())
    return differs or cell.count != evidence.count


def _whole(run: Run) -> list[Json]:
    records = list(run.records)
    for part in run.parts if isinstance(run, Batch) else ():
        records += [stream(f"\n--- cell {part.id}: {status_in_batch(part)}\n"), *part.records]
    return records
