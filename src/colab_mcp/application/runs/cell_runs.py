"""Starting cells' runs: one at a time, in order, and never on top of one that is going."""

from functools import partial

import anyio

from colab_mcp.application.connection import Connection
from colab_mcp.application.machine.machine import Machine
from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.cell_run import NOT_SENT, CellRun
from colab_mcp.application.runs.execution import execute, look_at
from colab_mcp.application.runs.following import follow
from colab_mcp.application.runs.registry import Run, Runs, Status
from colab_mcp.application.waiting import Place
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import BridgeError, NoSuchCell, TabLost

_COMPARE_WITHIN = 4.0
_OLD_CODE = (
    "The cell's old code is still running, so its new source was not run. Call wait_for_run, then "
    "run it again."
)
_UNCOMPARED = (
    "The cell is already running, and was not run again. The page was too slow to show whether "
    "its source has changed since. Call wait_for_run."
)
_HELD_BACK = (
    "Not run again: this cell's earlier run, with the source that it had then, seems to be still "
    "going. If the tab shows that it isn't, ask to run it once more."
)


class NotJoined(BridgeError):
    """The cell has a run, whose end mustn't be taken for that of the one asked for."""

    def __init__(self, run: Run, why: str) -> None:
        super().__init__(why)
        self.run = run


class CellRuns:
    def __init__(self, connection: Connection, runs: Runs, machine: Machine) -> None:
        self._connection = connection
        self._runs = runs
        self._machine = machine

    async def run_cell(self, cell_id: str) -> Run:
        """Start the cell's run, or join the one that is going."""
        notebook = await self._connection.notebook()
        if (going := self.going(cell_id, notebook)) and (joined := await self._join(going)):
            return joined
        if (known := self._runs.get(cell_id)) and known.kind != "cell":
            raise NoSuchCell(cell_id)
        run = self.new(cell_id, notebook)
        self._runs.launch(run, partial(self._one_cell, run, notebook.turns.join()))
        return run

    async def run_code(self, code: str, index: int | None, keep: bool) -> Run:
        notebook = await self._connection.notebook()
        # Until the page has named the cell, which a slow page may not do within the wait.
        run = self.new(self._runs.new_id("code"), notebook)
        run.facts.clear()
        turn = notebook.turns.join()
        self._runs.launch(run, partial(self._new_cell, run, turn, code, index, keep))
        return run

    def going(self, cell_id: str, notebook: Notebook) -> CellRun | None:
        """The cell's run, if the bridge has sent or queued one that hasn't ended."""
        run = self._runs.get(cell_id)
        if isinstance(run, CellRun) and run.notebook is notebook and not (run.over or run.followed):
            return run
        return None

    def new(self, cell_id: str, notebook: Notebook) -> CellRun:
        run = CellRun(id=cell_id, kind="cell", notebook=notebook, needs_kernel=True)
        run.succeed(self._runs.get(cell_id))
        run.facts["cellId"], run.if_lost = cell_id, NOT_SENT
        run.look, run.stop = self.look, partial(_stop, run)
        return run

    def withdraw(self, run: CellRun) -> None:
        """Give a run that never started no place in memory, least of all an earlier run's."""
        if self._runs.get(run.id) is run:
            self._runs.put(run.earlier) if run.earlier else self._runs.forget(run)

    async def look(self) -> None:
        """Read the cell that has the kernel, whichever run is being waited for."""
        for run in self._runs.active():
            if isinstance(run, CellRun) and run.sent and run.needs_kernel:
                await look_at(run)

    async def in_place(self, run: CellRun, cell: Cell | None = None) -> tuple[Status, str]:
        """Wait for the kernel, and run the cell. `cell` is as it was in the run's turn."""
        assert run.place
        current = cell
        if cell is None or not run.place.is_first:
            await run.place.wait()
            current = None if run.over else await _read(run)
        if run.over or current is None or not run.place.is_first:
            return "stopped", NOT_SENT
        if _holds_back(run, current):
            return "unconfirmed", _HELD_BACK
        run.begin(current)
        run.note = ""
        if current.is_blank:
            return "ok", "The cell is blank, so there was nothing to run."
        self._machine.released = False
        status, note = await execute(run, current)
        if cell and cell.source != current.source:
            note += " The cell was edited while it was queued, and the edited source ran."
        return status, note.strip()

    async def _join(self, going: CellRun) -> Run | None:
        notebook = going.notebook
        with anyio.move_on_after(_COMPARE_WITHIN):
            async with notebook.turns.join():
                source = (await notebook.find(going.id)).source
            for run in (going, self.going(going.id, notebook)):
                if run and (run.before is None or run.before.source == source):
                    return run
                if run and not run.over:
                    raise NotJoined(run, _OLD_CODE)
            return None
        raise NotJoined(going, _UNCOMPARED)

    async def _one_cell(self, run: CellRun, turn: Place) -> None:
        async with turn:
            if run.place or run.over:  # A `run_cells` that was called first has taken it on.
                return
            try:
                cell = await _read(run)
            except BridgeError:
                if run.earlier:
                    self.withdraw(run)
                raise
            if _holds_back(run, cell):
                follow(run, _HELD_BACK)
                return
            place = self._queue(run)
        try:
            # Nothing pauses between the turn and the request, so a later edit comes after both.
            run.end(*await self.in_place(run, cell))
        finally:
            place.leave()

    async def _new_cell(
        self, run: CellRun, turn: Place, code: str, index: int | None, keep: bool
    ) -> None:
        async with turn:
            run.id = run.facts["cellId"] = await run.notebook.add(code, "python", index)
            self._runs.put(run)
            place = self._queue(run)
        try:
            status, note = await self.in_place(run, Cell(run.id, "code", code))
        except TabLost:
            run.if_lost += "" if keep else " It stays in the notebook until you delete it."
            raise
        finally:
            place.leave()
        if not keep:
            try:
                async with run.notebook.turns.join():
                    await run.notebook.delete(run.id)
            except NoSuchCell:
                pass
            except BridgeError:
                note += " The cell is still in the notebook: it was edited, or couldn't be removed."
        run.end(status, note.strip())

    def _queue(self, run: CellRun) -> Place:
        run.place = self._runs.kernel.join()
        if not run.place.is_first:
            run.note = "Queued behind another run."
        run.accept()
        return run.place


async def _read(run: CellRun) -> Cell:
    cell = await run.notebook.find(run.id, outputs=True)
    if not cell.is_code:
        raise BridgeError(f"Cell {run.id} is a text cell, and only code cells run.")
    return cell


def _holds_back(run: CellRun, cell: Cell) -> bool:
    """Running a running cell runs it again. In doubt, say so once rather than risk that."""
    earlier = run.earlier
    if earlier is None or not earlier.may_still_run(cell, run.notebook):
        return False
    if earlier.held_back and list(cell.outputs) == list(earlier.records):
        return False
    run.inherit(earlier)
    run.held_back, run.records = True, cell.outputs
    return True


async def _stop(run: CellRun) -> None:
    if not run.sent and not run.followed:
        run.end("stopped", NOT_SENT)
        if run.place:
            run.place.leave()
