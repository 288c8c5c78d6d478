"""Running cells: one at a time, never twice, and with a status that is true."""

from contextlib import suppress
from functools import partial

import anyio

from colab_mcp.application.cell_run import IF_LOST, NO_SIGN, NOT_SENT, SAME_COUNT, CellRun
from colab_mcp.application.connection import Connection
from colab_mcp.application.following import follow
from colab_mcp.application.machine import Machine
from colab_mcp.application.notebook import Notebook
from colab_mcp.application.runs import Run, Runs, Status
from colab_mcp.application.waiting import Place
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import BridgeError, NoSuchCell, PageError, TabLost
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.outputs import outcome

# The notebook may show a cell's count a little later than the page replies.
_PAUSES_FOR_COUNT = (0.0, 0.1, 0.4)
_MAY_HAVE_CRASHED = (
    "The page shows no new execution count for this cell. If its output stops short, the kernel "
    "may have crashed, and lost its variables."
)
_HELD_BACK = (
    "Not run again: this cell may still be running from before. If the tab shows that it isn't, "
    "ask to run it once more."
)


class OldCodeRunning(BridgeError):
    def __init__(self, run: Run) -> None:
        super().__init__(
            "The cell's old code is still running, so its new source was not run. Call "
            "wait_for_run, then run it again."
        )
        self.run = run


class CellRuns:
    def __init__(self, connection: Connection, runs: Runs, machine: Machine) -> None:
        self._connection = connection
        self._runs = runs
        self._machine = machine

    async def run_cell(self, cell_id: str) -> Run:
        """Start the cell's run, or join the one that is going."""
        notebook = await self._connection.notebook()
        if joined := self.going(cell_id, notebook):
            async with notebook.turns.join():
                source = (await notebook.find(cell_id)).source
            for run in (joined, self.going(cell_id, notebook)):
                if run and (run.before is None or run.before.source == source):
                    return run
                if run and not run.over:
                    raise OldCodeRunning(run)
        earlier = self._runs.get(cell_id)
        if earlier and not isinstance(earlier, CellRun):
            raise NoSuchCell(cell_id)
        run = self.new(cell_id, notebook)
        self._runs.launch(run, partial(self._one_cell, run, notebook.turns.join(), earlier))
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
        run.facts["cellId"], run.if_lost = cell_id, NOT_SENT
        run.look, run.stop = self.look, partial(self._stop, run)
        return run

    async def run_in_place(self, part: CellRun, earlier: Run | None) -> None:
        """Run one cell of a batch, which holds the place in the line for all of them."""
        assert part.place
        await part.place.wait()
        if part.over:
            return
        try:
            cell = await self._read(part)
            if self._holds_back(part, cell, earlier):
                part.end("unconfirmed", _HELD_BACK)
            else:
                part.end(*await self._execute(part, cell))
        except BridgeError as error:
            part.fail(error)

    async def _one_cell(self, run: CellRun, turn: Place, earlier: Run | None) -> None:
        async with turn:
            if run.place or run.over:  # A `run_cells` that was called first has taken it on.
                return
            try:
                cell = await self._read(run)
            except BridgeError:
                if earlier:
                    self._runs.put(earlier)
                raise
            if self._holds_back(run, cell, earlier):
                follow(run, _HELD_BACK)
                return
            place = self._queue(run)
        try:
            # Nothing pauses between the turn and the request, so a later edit comes after both.
            run.end(*await self._execute(run, cell if place.is_first else None))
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
            status, note = await self._execute(
                run, Cell(run.id, "code", code) if place.is_first else None
            )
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

    async def _read(self, run: CellRun) -> Cell:
        cell = await run.notebook.find(run.id, outputs=True)
        if not cell.is_code:
            raise BridgeError(f"Cell {run.id} is a text cell, and only code cells run.")
        return cell

    def _holds_back(self, run: CellRun, cell: Cell, earlier: Run | None) -> bool:
        """Running a running cell runs it again. In doubt, say so once rather than risk that."""
        if not isinstance(earlier, CellRun) or not earlier.may_still_run(cell, run.notebook):
            return False
        if earlier.held_back and list(cell.outputs) == list(earlier.records):
            return False
        run.inherit(earlier)
        run.held_back, run.records = True, cell.outputs
        return True

    def _queue(self, run: CellRun) -> Place:
        run.place = self._runs.kernel.join()
        if not run.place.is_first:
            run.note = "Queued behind another run."
        run.accept()
        return run.place

    async def _execute(self, run: CellRun, cell: Cell | None) -> tuple[Status, str]:
        """Wait for the kernel, and run the cell. `cell` is its state, if that was just read."""
        assert run.place
        await run.place.wait()
        if not run.over:
            cell = cell or await self._read(run)
        if run.over or cell is None:
            return "stopped", NOT_SENT
        run.before, run.old_count, run.note = cell, cell.count, ""
        if cell.is_blank:
            return "ok", "The cell is blank, so there was nothing to run."
        run.sent = True
        run.if_lost = IF_LOST
        self._machine.released = False
        began = anyio.current_time()
        if cell.count is None or cell.outputs:
            records = await run.notebook.page.run(run.id)
        else:
            records = await self._run_and_watch(run)
        run.replied, run.records = True, records
        if not records and not await self._shows_an_end(run):
            run.sent = False
            return "unconfirmed", NO_SIGN + (SAME_COUNT if run.old_count else "")
        # A kernel that dies leaves output with no exception. A quick cell is spared that check.
        slow = records and outcome(records) == "ok" and anyio.current_time() > began + 0.25
        note = _MAY_HAVE_CRASHED if slow and not await self._shows_an_end(run) else ""
        run.records = records or run.records
        return outcome(run.records), note

    async def _run_and_watch(self, run: CellRun) -> list[Json]:
        """After a restart a silent cell may get its old count again; seeing it cleared tells."""

        async def watch() -> None:
            with suppress(BridgeError):
                run.observe(await run.notebook.find(run.id, outputs=True))

        try:
            async with anyio.create_task_group() as watching:
                watching.start_soon(watch)
                records = await run.notebook.page.run(run.id)
                watching.cancel_scope.cancel()
        except* BridgeError as errors:
            raise errors.exceptions[0] from None
        return records

    async def _shows_an_end(self, run: CellRun) -> bool:
        for pause in _PAUSES_FOR_COUNT:
            if pause:
                await anyio.sleep(pause)
            try:
                if run.observe(await run.notebook.find(run.id, outputs=True)):
                    return True
            except (NoSuchCell, PageError):
                break
            except TabLost:
                if not run.records:
                    raise
                break
        return False

    async def look(self) -> None:
        """Read the cell that has the kernel, whichever run is being waited for."""
        for run in self._runs.active():
            if isinstance(run, CellRun) and run.sent and run.needs_kernel:
                try:
                    cell = await run.notebook.find(run.id, outputs=True)
                except NoSuchCell:
                    # The page may never answer for a deleted cell, and mustn't block the line.
                    run.note, run.needs_kernel = "The cell was deleted while it ran.", False
                    assert run.place
                    run.place.leave()
                except (PageError, TabLost):
                    pass  # The open request decides how the run ends.
                else:
                    if not run.replied:
                        run.observe(cell)

    async def _stop(self, run: CellRun) -> None:
        if not run.sent and not run.followed:
            run.end("stopped", NOT_SENT)
            if run.place:
                run.place.leave()
