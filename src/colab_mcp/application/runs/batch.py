"""Running a range of cells as one run."""

from contextlib import aclosing
from functools import partial

from colab_mcp.application.connection import Connection
from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.cell_run import NOT_SENT, CellRun
from colab_mcp.application.runs.cell_runs import CellRuns
from colab_mcp.application.runs.registry import Run, Runs
from colab_mcp.application.waiting import Place
from colab_mcp.domain.errors import BridgeError


class Batches:
    def __init__(self, connection: Connection, runs: Runs, cell_runs: CellRuns) -> None:
        self._connection = connection
        self._runs = runs
        self._cell_runs = cell_runs

    async def start(self, start: int, end: int | None) -> Run:
        notebook = await self._connection.notebook()
        batch = Run(id=self._runs.new_id("cells"), kind="cells", needs_kernel=True)
        batch.if_lost = "No cell was run."
        batch.look, batch.stop = partial(self._look, batch), partial(_stop, batch)
        turn = notebook.turns.join()
        self._runs.launch(batch, partial(self._work, batch, notebook, turn, start, end))
        return batch

    async def _work(
        self, batch: Run, notebook: Notebook, turn: Place, start: int, end: int | None
    ) -> None:
        async with turn:
            parts = await self._parts(notebook, start, end)
            if batch.over:
                return
            place = self._runs.kernel.join()
            # A part that has a place is ahead in the line, so it only needs waiting for.
            own = dict.fromkeys(part for part in parts if part.place is None)
            for part in own:
                part.place, part.accepted = place, True
                part.stop = partial(_stop, batch, part)
                self._runs.put(part)
            batch.parts = parts
            batch.accept()
        try:
            for part in parts:
                if part in own:
                    try:
                        part.end(*await self._cell_runs.in_place(part))
                    except BridgeError as error:
                        part.fail(error)
                await part.ended()
                if part.status != "ok" or part.seems_crashed:
                    why = part.failure or part.note
                    status = "unconfirmed" if part.seems_crashed else part.status
                    batch.end(status, f"Ended at cell {part.id}. {why}".strip())
                    return
            batch.end("ok")
        finally:
            place.leave()
            for part in own:
                part.end("stopped", NOT_SENT)
                if part.before is None:
                    self._cell_runs.withdraw(part)

    async def _parts(self, notebook: Notebook, start: int, end: int | None) -> list[CellRun]:
        """A run for each code cell. Those that are going already are joined, not run again."""
        async with aclosing(notebook.walk(start, end, outputs=False)) as walk:
            cells = [cell async for _, cell in walk if cell.is_code and not cell.is_temporary]
        if not cells:
            raise BridgeError("There is no code cell in that range. get_cells shows the cells.")
        # The same range again, as after a client's timeout, also shares the cells that have ended.
        ids = [cell.id for cell in cells]
        same = next((r.parts for r in self._runs.active() if [p.id for p in r.parts] == ids), ())
        shared = {part.id: part for part in same if isinstance(part, CellRun)}
        parts, comes_first = [], None
        for cell in cells:
            part = shared.get(cell.id) or self._cell_runs.going(cell.id, notebook)
            if part and part.before and part.before.source != cell.source:
                raise _refusal(cell.id, "its old code is still running, or part of a run that is")
            if part and part.place and comes_first:
                raise _refusal(cell.id, f"it is running or queued, ahead of cell {comes_first}")
            if not (part and part.place) and not cell.is_blank:
                comes_first = comes_first or cell.id
            parts.append(part or self._cell_runs.new(cell.id, notebook))
        return parts

    async def _look(self, batch: Run) -> None:
        await self._cell_runs.look()
        for part in batch.parts:
            if not part.over and not part.needs_kernel:
                await _stop(batch)
                batch.end("stopped", f"Ended at cell {part.id}. {part.note}")


def _refusal(cell_id: str, why: str) -> BridgeError:
    return BridgeError(
        f"Nothing was run, because of cell {cell_id}: {why}. Call wait_for_run first."
    )


async def _stop(batch: Run, first: Run | None = None) -> None:
    """Stop the queued cells, from `first` on. The batch ends when none is left running."""
    for part in batch.parts[batch.parts.index(first) if first else 0 :]:
        if isinstance(part, CellRun) and part.before is None:
            part.end("stopped", NOT_SENT)
    if all(part.over for part in batch.parts) and not all(p.status == "ok" for p in batch.parts):
        batch.end("stopped", "The queued cells were not run.")
    elif not batch.parts:
        batch.end("stopped", "No cell was run.")
