"""Polling a cell that is running, or that may be."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.cell import QUIET_SECONDS, SEEMS_TO_RUN, CellRun, Dispatch, Origin
from colab_mcp.application.runs.ending import conclude, read_the_end, verdict
from colab_mcp.application.runs.probe import (
    IDLE_KERNEL_PATIENCE,
    RESTART_PATIENCE,
    may_probe,
    probe,
)
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.cells import Cell, size_of
from colab_mcp.domain.errors import NoSign, NoSuchCell, PageError, TabLost
from colab_mcp.domain.pairing import SAME_TAB_STEPS
from colab_mcp.domain.run_state import (
    Ended,
    Failed,
    Gap,
    Joining,
    Lost,
    Sent,
    Unconfirmed,
    Watching,
)
from colab_mcp.domain.verdict import NO_SIGN, NOT_ASKED, exception_in, judge, needs_account

# When a poll sees the end first, the page's reply gets this long to follow.
_REPLY_GRACE = 1.0

KERNEL_IS_SILENT = Unconfirmed(
    "The cell has no execution count, and the kernel takes no other cell. It may be running this "
    'one, or the tab may be waiting for a click on "Run anyway". wait_for_run looks again.',
    "no answer",
)
_UNCHECKED = Unconfirmed(
    "The bridge can't check yet whether this cell is running. wait_for_run looks again.",
    "not asked yet",
)
_NOT_ASKED = Unconfirmed(f"Nothing shows that it is still running. {NOT_ASKED}", "may not ask")
_HELD = Unconfirmed(
    "The kernel is busy or starting, and can't say yet what became of this cell. wait_for_run "
    "looks again."
)
_DELETED = "The cell was deleted while it ran, and may still be running. wait_for_run looks again."
_NOT_HERE = f"This tab doesn't have the cell that was running. {SAME_TAB_STEPS}"


def pick_up(tab: Tab, notebook: Notebook, cell_id: str) -> CellRun:
    """A run for a cell that the bridge knows only from the notebook."""
    run = CellRun(tab, notebook, cell_id, look)
    run.move_to(Watching(SEEMS_TO_RUN, _UNCHECKED))
    tab.runs.put(run)
    return run


def resume(run: CellRun, notebook: Notebook) -> None:
    """Look again at a run that is lost or unconfirmed."""
    doubt = run.state if isinstance(run.state, Unconfirmed) else None
    if notebook is not run.notebook:
        run.move_to_notebook(notebook)
    run.move_to(Watching(SEEMS_TO_RUN, doubt))
    run.probes.after(0)
    run.own_poller.hurry()


def adopt(run: CellRun, cell: Cell, origin: Origin) -> None:
    """Take what the cell shows for this run's own, unless it is from before the bridge sent it."""
    sent = run.tab.sent_cells.find(cell)
    # A page that lags may still show the traceback of the run before.
    stale = cell.outputs if sent and exception_in(cell.outputs[-1:]) else ()
    before = Cell(cell.id, cell.kind, cell.source, stale, sent.old_count if sent else None)
    if run.notebook.memory.may_release(cell.source) and origin == "found":
        run.tab.machine.may_be_released = True
    run.begin(before, origin, Dispatch(sent.time, run.tab.kernel_changes) if sent else None)
    run.observe(cell)


async def look(run: CellRun) -> int:
    """One poll. Returns about how many bytes it fetched."""
    earlier = run.evidence and run.evidence.after
    try:
        cell = await run.read()
    except NoSuchCell as error:
        _lose_cell(run, error)
        return 0
    except (PageError, TabLost):
        return 0  # A read that fails is evidence of nothing.
    if run.evidence is None and isinstance(run.state, Watching):
        _first_look(run, cell)
    elif earlier and cell.outputs != earlier.outputs:
        run.probes.after(QUIET_SECONDS)
        run.saw_it_running()
    if isinstance(run.state, Watching):
        await _watch(run, cell)
    elif run.evidence and run.evidence.count:
        run.unblock(_REPLY_GRACE)
    elif isinstance(run.state, Sent):
        _probe_if_due(run)
    return size_of(cell.outputs)


def _first_look(run: CellRun, cell: Cell) -> None:
    if not cell.is_code:
        run.end(Failed(f"Cell {cell.id} is a text cell, so it has no run.", was_refused=True))
    elif cell.is_blank:
        run.end(Unconfirmed(f"This cell is blank, and has nothing to run. {SAME_TAB_STEPS}"))
    else:
        adopt(run, cell, "found")
        if run.dispatch or cell.outputs or run.notebook.memory.may_be_running(cell):
            run.probes.after(0)
        else:  # As far as anything shows it never ran, and a probe could start a machine.
            run.move_to(Watching(SEEMS_TO_RUN, Unconfirmed(NO_SIGN)))


async def _watch(run: CellRun, cell: Cell) -> None:
    evidence, kernel = run.evidence, run.tab.machine.kernel
    assert evidence
    is_another_cell = not (run.is_of(cell.source) or cell.count or cell.outputs)
    if run.origin == "found" and is_another_cell:
        run.end(Lost(_NOT_HERE))
    elif not evidence.has_ended:
        run.origin = "watched" if run.origin == "found" else run.origin
        _probe_if_due(run)
    elif not needs_account(evidence) or kernel.blocker:
        run.unblock()
        run.end(verdict(run, None))
    else:
        run.unblock()
        async with kernel.join(run.tab):
            if not run.over:
                run.end(await conclude(run))


def _lose_cell(run: CellRun, error: NoSuchCell) -> None:
    if isinstance(run.state, Sent | Joining):
        # The page may never answer for a deleted cell, which mustn't hold up the queue.
        run.end(Unconfirmed(_DELETED))
        run.unblock()
    elif run.evidence is None or not isinstance(run.state, Watching):
        run.end(Failed(str(error), was_refused=True))
        run.unblock()
    elif run.origin == "found":
        run.end(Lost(_NOT_HERE))
    else:
        _probe_if_due(run)


def _probe_if_due(run: CellRun) -> None:
    is_sent = isinstance(run.state, Sent)
    may_use_kernel = is_sent or not run.tab.machine.kernel.queue.places
    if run.probes.is_due() and not may_probe(run):
        _replace_doubt(run, {None: _NOT_ASKED, "not asked yet": _NOT_ASKED})
    elif run.probes.is_due() and may_use_kernel:
        run.probes.begin()
        # In the background, since polls must go on while a busy kernel holds the probe.
        run.tab.runs.start(run, partial(_probe_sent if is_sent else _probe_watched, run))


async def _probe_sent(run: CellRun) -> None:
    try:
        with suppress(PageError, TabLost):
            account = await probe(run, IDLE_KERNEL_PATIENCE)
            if run.evidence and isinstance(judge(run.evidence, account), Ended):
                run.unblock(_REPLY_GRACE)
    finally:
        run.probes.back_off()


async def _probe_watched(run: CellRun) -> None:
    account, kernel = None, run.tab.machine.kernel
    # A probe that is held shows a busy kernel, which is as much evidence as there can be.
    _replace_doubt(run, {"not asked yet": None, "no answer": None, "may not ask": _HELD})
    try:
        async with kernel.join(run.tab):
            with run.blocked():
                account = await probe(run, RESTART_PATIENCE)
            if account and not run.over:
                await read_the_end(run)  # It may have ended while the probe was held behind it.
                has_ended = run.evidence and run.evidence.has_ended and not account.ran
                run.end(await conclude(run) if has_ended else verdict(run, account))
    except NoSign:
        if run.evidence and not run.evidence.was_started and not kernel.is_known:
            _replace_doubt(run, {None: KERNEL_IS_SILENT})
    except (PageError, TabLost):
        pass
    finally:
        run.probes.back_off()


def _replace_doubt(run: CellRun, by_gap: dict[Gap | None, Unconfirmed | None]) -> None:
    """None stands for no doubt. One whose gap isn't listed stays."""
    if isinstance(run.state, Watching):
        gap = run.doubt.gap if run.doubt else None
        run.move_to(replace(run.state, doubt=by_gap.get(gap, run.doubt)))
