"""From an id to the run or the outputs that it stands for."""

import anyio

from colab_mcp.application.connection import Connection
from colab_mcp.application.machine.jobs import Jobs, is_job_id
from colab_mcp.application.runs.cell_run import CellRun, status_in_batch
from colab_mcp.application.runs.following import pick_up
from colab_mcp.application.runs.registry import Run, Runs
from colab_mcp.domain.cells import stream
from colab_mcp.domain.errors import BridgeError, NoSuchCell
from colab_mcp.domain.jsontext import Json

_STOP_WAIT = 5.0


class Lookup:
    def __init__(self, connection: Connection, runs: Runs, jobs: Jobs) -> None:
        self._connection = connection
        self._runs = runs
        self._jobs = jobs

    async def run(self, run_id: str) -> Run:
        """The run to wait for. Where memory can't say how a cell's run ended, the notebook can."""
        await self._connection.settled()
        if is_job_id(run_id):
            return self._jobs.find(run_id)
        run, notebook = self._runs.get(run_id), self._connection.current
        if run is None:
            picked = pick_up(run_id, await self._connection.notebook(), None)
        elif not isinstance(run, CellRun) or notebook is None:
            return run
        elif run.notebook is not notebook or run.status == "unconfirmed" or _is_in_doubt(run):
            picked = pick_up(run.id, notebook, run)
        else:
            return run
        self._runs.put(picked)
        return picked

    async def stop(self, run_id: str) -> Run:
        run = await self.run(run_id)
        run.stopping = True
        if run.followed:
            await self._runs.refresh(run)
        if run.stop:
            await run.stop()
        if run.kind in ("transfer", "import"):
            with anyio.move_on_after(_STOP_WAIT):
                await run.ended()
        return run

    def has_source(self, name: str) -> bool:
        """False for a run that isn't a cell's."""
        run = self._runs.get(name)
        return run.kind == "cell" if run else not is_job_id(name)

    async def records(self, name: str) -> list[Json]:
        """All the outputs of a cell or a run. It never runs a cell."""
        await self._connection.settled()
        run, notebook = self._runs.get(name), self._connection.current
        if run is None and is_job_id(name):
            raise BridgeError("This process hasn't read that job's log yet: call wait_for_run.")
        if run and (not isinstance(run, CellRun) or notebook is None):
            return _whole(run)
        notebook = await self._connection.notebook()
        try:
            async with notebook.turns.join():
                cell = await notebook.find(run.id if run else name, outputs=True)
        except NoSuchCell:
            if run is None or run.failure:
                raise
            return _whole(run)
        # The notebook can lag behind a run's reply, and an edit may clear it. Only a count from
        # some other run outdates the reply.
        if isinstance(run, CellRun) and run.notebook is notebook and run.replied and run.records:
            assert run.before
            if cell.count is None or cell.outputs == run.before.outputs:
                return _whole(run)
        return list(cell.outputs)


def _is_in_doubt(run: CellRun) -> bool:
    """The page's reply came to nothing, and the agent has been told so."""
    return run.sent and run.failure is not None and run.shown is None


def _whole(run: Run) -> list[Json]:
    records = list(run.records)
    for part in run.parts:
        records += [stream(f"\n--- cell {part.id}: {status_in_batch(part)}\n"), *part.records]
    return records
