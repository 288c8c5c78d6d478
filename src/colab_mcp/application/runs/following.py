"""Picking up a cell's run from the notebook, when the bridge has no request open for it."""

from functools import partial

from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.cell_run import IF_LOST, NO_SIGN, CellRun
from colab_mcp.application.runs.registry import Run
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import BridgeError, NoSuchCell, PageError
from colab_mcp.domain.pairing import SAME_TAB_STEPS
from colab_mcp.domain.verdict import outcome

_LAST_RECORDED = (
    "These are the cell's last recorded outputs. The bridge didn't see it run, so they may be "
    "from an earlier run."
)
_WATCHED = (
    "The cell has no new execution count, so it seems to be running; the bridge can only watch "
    "it. The outputs are the last recorded ones, and may be from an earlier run."
)
_NOT_AGAIN = "This is how the cell's earlier run ended. It was not run again."
_NEVER_SENT = "The cell was not run: it was still queued when its run ended. Run it again."


def pick_up(cell_id: str, notebook: Notebook, displaced: Run | None) -> CellRun:
    run = CellRun(id=cell_id, kind="cell", notebook=notebook, facts={"cellId": cell_id}, looked=0)
    run.succeed(displaced)
    follow(run, _WATCHED)
    return run


def follow(run: CellRun, note: str) -> None:
    run.followed, run.needs_kernel, run.if_lost = True, False, IF_LOST
    run.note, run.look = note, partial(_look, run)
    run.accept()


async def _look(run: CellRun) -> None:
    earlier = run.earlier
    try:
        cell = await run.notebook.find(run.id, outputs=True)
    except PageError:
        return
    except NoSuchCell:
        if earlier is None or earlier.failure:
            raise
        _recall(run, earlier)
        return
    if not cell.is_code:
        raise BridgeError(f"Cell {run.id} is a text cell, so it has no run.")
    has_watched = run.before is not None or _recognize(run, cell, earlier)
    if run.over:
        return
    if run.observe(cell):
        note = "" if run.note == _WATCHED else _NOT_AGAIN
        run.end(outcome(cell.outputs), note if has_watched else _LAST_RECORDED)
    elif cell.is_blank:
        run.end("unconfirmed", f"This cell is blank, and has nothing to run. {SAME_TAB_STEPS}")
    else:
        run.sent = run.sent or bool(run.records)
        run.doubt = "" if run.sent else NO_SIGN


def _recognize(run: CellRun, cell: Cell, earlier: CellRun | None) -> bool:
    """Set what `cell` is measured against, and return whether this connection saw that state."""
    if earlier and earlier.before and (earlier.is_unsettled or earlier.status == "unconfirmed"):
        if earlier.notebook is run.notebook or earlier.before.source == cell.source:
            run.inherit(earlier)
            return earlier.notebook is run.notebook
        if earlier.status == "lost" and cell.count is None and not cell.outputs:
            _recall(run, earlier)
            return False
    if earlier and not (earlier.before or earlier.followed or earlier.failure):
        run.begin(cell)
        run.end("unconfirmed", _NEVER_SENT)
    else:
        run.begin(Cell(cell.id, cell.kind, cell.source))
    return False


def _recall(run: CellRun, earlier: CellRun) -> None:
    """The notebook doesn't have the cell, so all there is to say is what the bridge had."""
    run.inherit(earlier)
    run.notebook, run.records, run.shown = earlier.notebook, earlier.records, earlier.shown
    if earlier.status in ("lost", "running"):
        run.end("lost", f"This tab doesn't have the cell that was running. {SAME_TAB_STEPS}")
    else:
        run.elapsed = earlier.elapsed
        run.end(earlier.status, "The cell is no longer in the notebook.")
