"""Running a range of cells as one run."""

from contextlib import aclosing
from functools import partial

from colab_mcp.application.cell_run import NOT_SENT, CellRun
from colab_mcp.application.cell_runs import CellRuns
from colab_mcp.application.connection import Connection
from colab_mcp.application.notebook import Notebook
from colab_mcp.application.runs import Run, Runs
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
        batch.look, batch.stop = self._cell_runs.look, partial(_stop, batch)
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
            own = {part: self._runs.get(part.id) for part in parts if part.place is None}
            for part in own:
                part.place, part.accepted = place, True
                part.stop = partial(_stop, batch, part)
                self._runs.put(part)
            batch.parts = parts
            batch.accept()
        try:
            for part in parts:
                if part in own:
                    await self._cell_runs.run_in_place(part, own[part])
                await part.ended()
                if part.status != "ok":
                    why = part.failure or part.note
                    batch.end(part.status, f"Ended at cell {part.id}. {why}".strip())
                    return
            batch.end("ok")
        finally:
            place.leave()
            for part, earlier in own.items():
                part.end("stopped", NOT_SENT)
                if earlier and part.before is None and self._runs.get(part.id) is part:
                    self._runs.put(earlier)

    async def _parts(self, notebook: Notebook, start: int, end: int | None) -> list[CellRun]:
        async with aclosing(notebook.walk(start, end, outputs=False)) as walk:
            cells = [cell async for _, cell in walk if cell.is_code and not cell.is_temporary]
        if not cells:
            raise BridgeError("There is no code cell in that range. get_cells shows the cells.")
        parts = []
        for cell in cells:
            going = self._cell_runs.going(cell.id, notebook)
            if going and going.before and going.before.source != cell.source:
                raise BridgeError(
                    f"Cell {cell.id} is still running its old code. Call wait_for_run first."
                )
            parts.append(going or self._cell_runs.new(cell.id, notebook))
        return parts


async def _stop(batch: Run, first: Run | None = None) -> None:
    """Stop the queued cells, from `first` on. The batch ends when none is left running."""
    for part in batch.parts[batch.parts.index(first) if first else 0 :]:
        if isinstance(part, CellRun) and part.before is None:
            part.end("stopped", NOT_SENT)
    if all(part.over for part in batch.parts) and not all(p.status == "ok" for p in batch.parts):
        batch.end("stopped", "The queued cells were not run.")
    elif not batch.parts:
        batch.end("stopped", "No cell was run.")
