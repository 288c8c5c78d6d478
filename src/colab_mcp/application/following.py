"""Picking up a cell's run from the notebook, when the bridge has no request open for it."""

from functools import partial

from colab_mcp.application.cell_run import IF_LOST, NO_SIGN, CellRun
from colab_mcp.application.notebook import Notebook
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import BridgeError, NoSuchCell, NotConnected, PageError
from colab_mcp.domain.outputs import outcome
from colab_mcp.domain.pairing import SAME_TAB_STEPS

_LAST_RECORDED = (
    "These are the cell's last recorded outputs. The bridge didn't see it run, so they may be "
    "from an earlier run."
)
_WATCHED = (
    "The cell has no new execution count, so it seems to be running; the bridge can only watch "
    "it. The outputs are the last recorded ones, and may be from an earlier run."
)


def pick_up(cell_id: str, notebook: Notebook, earlier: CellRun | None) -> CellRun:
    run = CellRun(id=cell_id, kind="cell", notebook=notebook, facts={"cellId": cell_id}, looked=0)
    if earlier:
        # It is superseded, and its look would keep the run before it in memory, and so on.
        earlier.fail(NotConnected())
        earlier.look = None
    follow(run, _WATCHED, earlier)
    return run


def follow(run: CellRun, note: str, earlier: CellRun | None = None) -> None:
    run.followed, run.needs_kernel = True, False
    run.if_lost = IF_LOST
    run.note, run.look = note, partial(_look, run, earlier)
    run.accept()


async def _look(run: CellRun, earlier: CellRun | None) -> None:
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
    first_look = run.before is None
    if first_look and not _recognize(run, cell, earlier):
        return
    # From here on only `run` matters, and `earlier` can be forgotten.
    run.look = partial(_look, run, None)
    assert run.before
    new_error = outcome(cell.outputs) != "ok" and cell.outputs != run.before.outputs
    if run.observe(cell) or new_error:
        watched = earlier and earlier.notebook is run.notebook and earlier.before is run.before
        run.end(outcome(cell.outputs), "" if watched or not first_look else _LAST_RECORDED)
    elif cell.is_blank:
        run.end("unconfirmed", f"This cell is blank, and has nothing to run. {SAME_TAB_STEPS}")
    else:
        run.sent = run.sent or bool(run.records)
        run.doubt = "" if run.sent else NO_SIGN


def _recognize(run: CellRun, cell: Cell, earlier: CellRun | None) -> bool:
    """Set what `cell` is measured against. False if it can't be the cell that was lost."""
    unsettled = earlier and earlier.status in ("lost", "unconfirmed")
    if earlier and earlier.before and unsettled:
        if earlier.before.source == cell.source:
            run.inherit(earlier)
            return True
        if earlier.status == "lost" and cell.count is None and not cell.outputs:
            _recall(run, earlier)
            return False
    run.before = Cell(cell.id, cell.kind, cell.source)
    return True


def _recall(run: CellRun, earlier: CellRun) -> None:
    """The notebook doesn't have the cell, so all there is to say is what the bridge had."""
    run.inherit(earlier)
    run.notebook, run.records, run.shown = earlier.notebook, earlier.records, earlier.shown
    if earlier.status == "lost":
        run.end("lost", f"This tab doesn't have the cell that was running. {SAME_TAB_STEPS}")
    else:
        run.elapsed = earlier.elapsed
        run.end(earlier.status, "The cell is no longer in the notebook.")
