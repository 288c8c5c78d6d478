"""Running a range of cells."""

import asyncio
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from colab_mcp.application.notebook.editor import Editor
from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.batch import Batch, ended_at
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.run import PULLING, QUEUED, Run
from colab_mcp.application.waiting import first_of, fulfil
from colab_mcp.application.workflows.cells import (
    batches_with,
    going,
    has_its_files,
    has_work_behind,
)
from colab_mcp.application.workflows.passage import FRESH, Passage, read_code_cell
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.cells import Cell, fingerprint
from colab_mcp.domain.errors import BridgeError, NoSuchCell
from colab_mcp.domain.run import (
    Admitted,
    Broke,
    Event,
    Inconclusive,
    Judged,
    Phase,
    Started,
    Stopped,
)

_EDITED = (
    "The user has edited it since run_cells was called, so it was not run. get_cells shows it; "
    "run_cells with fromCellId goes on from there."
)


@dataclass(frozen=True)
class Span:
    """Each end is an index, a cell's id, or None for that end of the notebook."""

    first: int | str | None
    last: int | str | None


@dataclass
class _Part:
    """A cell that the batch sends itself, as it was when `run_cells` was called."""

    cell: Cell
    earlier: Run | None
    """Its run before that."""
    is_next: "asyncio.Future[None]" = field(default_factory=asyncio.Future)
    """Set once the cell before it is over, so that the two are read in one trip."""
    is_due: "asyncio.Future[None]" = field(default_factory=asyncio.Future)


def run_cells(
    target: Target, editor: Editor, span: Span, keep_going: bool, limit: float | None
) -> Run:
    notebook = editor.notebook
    batch = Batch(target.door, partial(_code_cells, span=span), keep_going, limit)
    turn, visit = notebook.turn(), target.door.visit(notebook, batch, asked=True)

    async def task() -> Event | None:
        async with visit:
            async with turn:
                cells = await batch.read_range(notebook)
                for cell in cells:
                    editor.guard.listed(cell)
                if batch.is_stopping:
                    return Stopped("No cell was run.")
                own = await _share_out(target, batch, editor, cells)
            joined = [part for part in batch.parts if part not in own]
            pulling = {*joined, *(each for run in joined for each in batches_with(target, run))}
            passage, following = Passage(target, visit, batch), [*own.values()][1:]
            for run, after in zip(own, [*following, None], strict=False):
                run.apply(Admitted(QUEUED))
                target.runs.launch(run, partial(_send, run, passage, own[run], after))
            batch.apply(Started())
            try:
                event = await _go_through(batch, own)
            finally:
                await _withdraw_unsent(target, own)
            # The cells before one that couldn't be run have ended, and may have results.
            if isinstance(event, Broke):
                await passage.finish()
                return replace(event, facts={**event.facts, **batch.facts})
            if isinstance(event, Inconclusive):
                passage.finish_without_a_verdict()
            if not isinstance(event, Judged):
                return event
            batch.apply(event)
            await passage.finish()
        for other in pulling - {batch} if target.project.has_results else ():
            batch.finish_with(PULLING)
            while not (other.over or batch.is_stopping):
                await first_of(other.changed.next, batch.stop_asked)
        return None

    target.runs.launch(batch, task)
    return batch


async def _go_through(batch: Batch, own: dict[CellRun, _Part]) -> Event:
    failed = []
    for run in batch.parts:
        batch.move_on_to(run)
        if run in own:
            fulfil(own[run].is_next)
            fulfil(own[run].is_due)
        # Another call's run may go on to pull, for which it waits behind this batch.
        while run.needs_kernel:
            if batch.is_stopping and run not in own:
                return Judged(f"No cell after {run.id} was sent.", status="stopped")
            await first_of(run.changed.next, None if batch.is_stopping else batch.stop_asked)
        if not batch.goes_on_after(run):
            return ended_at(run)
        if run not in own and run.is_releasing and run is not batch.parts[-1]:
            return Judged(
                f"No cell after {run.id} was sent: it releases the machine.", status="stopped"
            )
        if run.status != "ok":
            failed.append(run.id)
    if failed:
        return Judged(
            f"It went on past {len(failed)} that failed, from {failed[0]}.", status="error"
        )
    return Judged(status="ok")


async def _send(run: CellRun, passage: Passage, part: _Part, after: _Part | None) -> Event:
    cell = None
    await first_of(part.is_next, run.stop_asked)
    if not run.is_stopping:
        with suppress(BridgeError):  # The run meets the same error when it reads for itself.
            cell = await read_code_cell(run)
    read_at = time.monotonic()
    await first_of(part.is_due, run.stop_asked)
    is_fresh = cell and time.monotonic() < read_at + FRESH and run.notebook.is_current(cell)
    ready = await passage.get_ready(run, cell if is_fresh else None)
    if not isinstance(ready, Cell):
        return ready
    is_as_asked = fingerprint(ready.source) == fingerprint(part.cell.source)
    if not (is_as_asked or run.notebook.is_as_written(ready)):
        return Stopped(_EDITED)
    return await passage.send(run, ready, partial(fulfil, (after or part).is_next))


async def _code_cells(notebook: Notebook, span: Span) -> list[Cell]:
    first, last = span.first, span.last
    if isinstance(first, str) or isinstance(last, str):
        ids = [cell.id for cell in await notebook.all_cells()]
        first, last = (_index(ids, end) for end in (first, last))
        if first and last is not None and last < first:
            raise BridgeError("Nothing was run: the range's last cell is above its first.")
    async with aclosing(notebook.scan(first or 0, last, outputs=False)) as scan:
        cells = [cell async for _, cell in scan if cell.is_code and not cell.is_temporary]
    if not cells:
        raise BridgeError("There is no code cell in that range. get_cells shows the cells.")
    return cells


def _index(ids: list[str], end: int | str | None) -> int | None:
    if isinstance(end, str) and end not in ids:
        raise NoSuchCell(end)
    return ids.index(end) if isinstance(end, str) else end


async def _share_out(
    target: Target, batch: Batch, editor: Editor, cells: list[Cell]
) -> dict[CellRun, _Part]:
    """Give the batch a run for each cell, and return those that it must send itself.

    A cell that an earlier call has queued or sent is joined, not run again. The same request on
    the same code, as after a client's timeout, also shares the cells that have ended, for as long
    as the earlier one has cells to run.
    """
    request = [cell.id for cell in cells], batch.keep_going, batch.limit
    shared: dict[str, CellRun] = {}
    for other in target.runs.active():
        if isinstance(other, Batch) and other.needs_kernel and other.request == request:
            shared = {part.cell_id: part for part in other.parts if part.state.has_begun}
    has_begun = shared or any(
        (run := going(target, cell.id)) and has_its_files(target, run) for cell in cells
    )
    if has_begun and await target.project.has_edits():
        raise _refusal(cells[0].id, "the range has a run that began before the project changed")
    runs, own, comes_first = [], dict[CellRun, _Part](), None
    for cell in cells:
        run = shared.get(cell.id) or going(target, cell.id)
        if run and not run.stands_for(cell):
            raise _refusal(cell.id, "its old code is still running, or part of a run that is")
        # One that is still to be admitted was called after this batch, and is queued behind it.
        if (
            run is None
            or run.state.phase is Phase.RECEIVED
            or (run.is_stopping and not run.evidence)
        ):
            run = CellRun(target.door, editor.notebook, target.sent_cells, cell.id, batch.limit)
            own[run] = _Part(cell, target.runs.get(cell.id))
            comes_first = comes_first or (None if cell.is_blank else cell.id)
        elif comes_first:
            raise _refusal(cell.id, f"it is running or queued, ahead of cell {comes_first}")
        elif has_work_behind(target, run, before=batch):
            raise _refusal(cell.id, "it has a run from before other work that is queued")
        elif batch.limit not in (None, run.limit):
            raise _refusal(cell.id, "it is running or queued without this time limit")
        run.was_asked_again = run not in own and not has_its_files(target, run)
        runs.append(run)
    batch.parts = runs
    return own


async def _withdraw_unsent(target: Target, own: dict[CellRun, _Part]) -> None:
    """A cell that the batch never reached keeps the run that it had before."""
    unsent = {run: part for run, part in own.items() if not run.state.has_begun}
    for run in unsent:
        run.ask_to_stop()
    for run, part in unsent.items():
        await run.ended()
        if target.runs.get(run.cell_id) is run:
            target.runs.forget(run)
            if part.earlier:
                target.runs.put(part.earlier)


def _refusal(cell_id: str, why: str) -> BridgeError:
    return BridgeError(
        f"Nothing was run, because of cell {cell_id}: {why}. Call wait_for_run first."
    )
