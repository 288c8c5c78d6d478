"""Running one cell: new code, or a cell of the notebook, never on top of a run that is going."""

from collections.abc import Awaitable, Callable, Iterable
from itertools import dropwhile, takewhile

import anyio

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.notebook.editor import Editor
from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.batch import Batch
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.run import Run
from colab_mcp.application.runs.sending import UNCHECKED, pick_up
from colab_mcp.application.waiting import Place
from colab_mcp.application.workflows.passage import Passage, bring_home, read_code_cell
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.cells import Cell, normalized
from colab_mcp.domain.errors import BridgeError, NoSuchCell
from colab_mcp.domain.run import (
    Doubted,
    Event,
    Inconclusive,
    Judged,
    Phase,
    Stopped,
    WrappedUp,
    noted,
)

_OLD_CODE = (
    "The cell's old code is still running, so its new source was not run. Call wait_for_run, then "
    "run it again."
)
_OLD_PROJECT = (
    "The cell is running or queued on the project as it was before your edit, so it was not run "
    "again. Call wait_for_run, then run it again."
)
_BEFORE_OTHER_WORK = (
    "The cell's run is from before other work that has been queued since, so it was not run again. "
    "Call wait_for_run, then run it again."
)
_UNCOMPARED = (
    "The cell is already running, and was not run again. The page was too slow to show whether "
    "its source has changed since. Call wait_for_run."
)
_EDITED = "The cell was edited while it was queued, and the edited source ran."
_KEPT_UNKNOWN = "The cell stays in the notebook, since its outcome is unknown."
_KEPT_EDITED = "The cell is still in the notebook: it was edited, or couldn't be removed."


class NotJoined(BridgeError):
    """The cell has a run, whose end mustn't be taken for that of the one asked for."""

    def __init__(self, run: Run, why: str) -> None:
        super().__init__(why)
        self.run = run


def going(target: Target, cell_id: str) -> CellRun | None:
    """The cell's run, if a call has asked for one that has no outcome yet."""
    run = target.runs.get(cell_id)
    return run if isinstance(run, CellRun) and run.is_going else None


def has_its_files(target: Target, run: CellRun) -> bool:
    """Whether no edit can reach it any more. A range gets the edits once, before its first cell."""
    parts = (part for batch in batches_with(target, run) for part in batch.parts)
    return any(each.evidence for each in (run, *parts))


def has_work_behind(target: Target, run: CellRun, *, before: Run | None = None) -> bool:
    """A new call for the cell would then mean a run after that work, which this one can't be."""
    own: list[object] = [run, *batches_with(target, run)]
    visits = (place.holder for place in target.door.machine.queue.places)
    earlier = takewhile(lambda visit: not before or visit.holder is not before, visits)
    behind = dropwhile(lambda visit: visit.holder not in own, earlier)
    return any(visit.is_asked and visit.holder and visit.holder not in own for visit in behind)


def batches_with(target: Target, run: CellRun) -> list[Batch]:
    return [each for each in target.runs.active() if isinstance(each, Batch) and run in each.parts]


def refuse_to_delete_running(target: Target, cell_ids: Iterable[str]) -> None:
    """What the page does when a running cell is deleted is unknown."""
    for cell_id in cell_ids:
        if (run := going(target, cell_id)) and run.evidence:
            raise BridgeError(
                f"Nothing was changed: cell {cell_id} is running, and deleting it wouldn't stop "
                "it. Call wait_for_run, or ask the user to press Stop in the tab."
            )


async def run_cell(target: Target, cell_id: str, limit: float | None) -> Run:
    """Start the cell's run, or join the one that is going."""
    notebook, runs = await target.door.notebook(), target.runs
    named = runs.get(cell_id)
    if named and named.facts.get("cellId") != cell_id and not going(target, cell_id):
        raise NoSuchCell(cell_id)
    for batch in runs.active():  # One that was called just before may be about to queue this cell.
        if isinstance(batch, Batch) and batch.state.phase is Phase.RECEIVED:
            await batch.changed.wait(batch.timings.compare)
    if (run := going(target, cell_id)) and (joined := await _join(target, run)):
        return joined
    run, earlier = (
        CellRun(target.door, notebook, target.sent_cells, cell_id, limit),
        runs.get(cell_id),
    )

    async def find() -> Cell:
        try:
            return await read_code_cell(run)
        except BridgeError:
            if earlier:  # Such as that of a deleted cell, whose output can still be read.
                runs.put(earlier)
            raise

    turn, visit = notebook.turn(), target.door.visit(notebook, run, asked=True)
    runs.launch(run, lambda: _through(target, run, find, turn, visit))
    return run


def run_code(
    target: Target, editor: Editor, code: str, index: int | None, keep: bool, limit: float | None
) -> Run:
    notebook = editor.notebook
    run = CellRun(target.door, notebook, target.sent_cells, None, limit)
    turn, visit = notebook.turn(), target.door.visit(notebook, run, asked=True)

    async def add() -> Cell:
        run.facts["cellId"] = await editor.add(code, "python", index)
        target.runs.put(run)
        return Cell(run.cell_id, "code", code)

    async def run_and_remove() -> Event | None:
        try:
            event = await _through(target, run, add, turn, visit)
        except BridgeError:
            if run.cell_id and not run.state.has_begun:
                await _remove(editor, run)
            raise
        if event is None:
            return WrappedUp(await _remove(editor, run))
        # A cell whose outcome is unknown is the only trace of what became of it.
        note = await _remove(editor, run) if isinstance(event, Stopped) else _KEPT_UNKNOWN
        return noted(event, note)

    target.runs.launch(
        run, (lambda: _through(target, run, add, turn, visit)) if keep else run_and_remove
    )
    return run


def look_again(target: Target, run: CellRun, notebook: Notebook) -> None:
    """Give a new owner to a run that was found in the notebook, unconfirmed or lost."""
    was_unconfirmed = run.state.phase is Phase.UNCONFIRMED
    run.watch_in(notebook)
    run.apply(Doubted(run.state.note if was_unconfirmed else UNCHECKED))
    visit = target.door.visit(notebook, run, asked=False)

    async def task() -> Event | None:
        async with visit:
            event = await pick_up(run, visit, was_unconfirmed=was_unconfirmed)
            # A pull could start a machine, unless the kernel has just answered.
            if not (isinstance(event, Judged) and visit.ticket):
                return event
            run.apply(event)
            await bring_home(target, visit, run, run)
        return None

    target.runs.launch(run, task)


async def _through(
    target: Target,
    run: CellRun,
    find: Callable[[], Awaitable[Cell]],
    turn: Place[None],
    visit: Visit,
) -> Event | None:
    """Sync, run and pull. Returns the run's last event, or None once it has an outcome."""
    async with visit:
        passage = Passage(target, visit, run)
        try:
            await turn.wait()
            asked = await find()
            event = await passage.get_ready(run, asked, turn)
        finally:
            turn.leave()
        if isinstance(event, Cell):
            note = _EDITED if normalized(event.source) != normalized(asked.source) else None
            event = await passage.send(run, event, lambda: None)
            event = noted(event, note)
        if not isinstance(event, Judged):
            if isinstance(event, Inconclusive):
                passage.finish_without_a_verdict()
            return event
        run.apply(event)
        await passage.finish()
    return None


async def _join(target: Target, run: CellRun) -> Run | None:
    with anyio.move_on_after(run.timings.compare):
        async with run.notebook.turn():
            source = (await run.notebook.find(run.cell_id)).source
        if has_its_files(target, run) and await target.project.has_edits():
            if run.is_going:
                raise NotJoined(run, _OLD_PROJECT)
            return None
        if run.is_going and has_work_behind(target, run):
            raise NotJoined(run, _BEFORE_OTHER_WORK)
        for each in (run, going(target, run.cell_id)):
            if each and (each.evidence is None or each.is_of(source)):
                each.was_asked_again = not has_its_files(target, each)
                return each
            if each and each.is_going:
                raise NotJoined(each, _OLD_CODE)
        return None
    raise NotJoined(run, _UNCOMPARED)


async def _remove(editor: Editor, run: CellRun) -> str:
    """Delete a cell that isn't to be kept. Returns a note if it stays."""
    try:
        async with run.notebook.turn():
            await editor.delete(run.cell_id)
    except NoSuchCell:
        pass
    except BridgeError:
        return _KEPT_EDITED
    return ""
