"""The three ways in which a cell's run comes about: it is sent, joined, or picked up."""

import time
from collections.abc import Callable
from dataclasses import replace

import anyio

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.asking import conclude
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.watching import Unsettled, Watch
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import NoSuchCell, PageError, PageRefused, UnknownShape
from colab_mcp.domain.evidence import Evidence, release_in
from colab_mcp.domain.pairing import SAME_TAB_STEPS
from colab_mcp.domain.ports import SentCell
from colab_mcp.domain.run import (
    Admitted,
    Doubted,
    Event,
    Inconclusive,
    Judged,
    Started,
    Unfounded,
    Vanished,
    noted,
)
from colab_mcp.domain.verdict import NO_SIGN, failure_in

UNCHECKED = "The bridge can't check yet whether this cell is running. wait_for_run looks again."
_SEEMS_TO_RUN = (
    "The cell has not ended, so it seems to be running; the bridge can only watch it. The outputs "
    "may be from an earlier run."
)
_JOINING = (
    "The cell seems to be running already, so it was not run again. It will be only if the kernel "
    "turns out to have been busy with something else."
)
_JOINED = "The cell was running already, so it was not run again. This is how that run ended."
_FOUND = (
    "The bridge didn't see it run: this is what the cell shows now, perhaps from an earlier run."
)
_NEW_KERNEL = (
    "The cell was not run. It has outputs and no execution count, and the kernel is newer than "
    "this call: it has just started, or this cell was running and killed the last one. The same "
    "call now runs it."
)
_LIMIT_LOST = "The kernel restarted, so the time limit may not have held for this run."
_NOT_HERE = f"This tab doesn't have the cell that was running. {SAME_TAB_STEPS}"


def may_be_running(run: CellRun, cell: Cell) -> bool:
    if not cell.count and release_in(cell.outputs) == "releasing":
        return False
    if sent := run.sent_cells.find(cell):
        return cell.count in (None, sent.old_count)
    return run.notebook.may_be_running(cell)


async def send(
    run: CellRun, visit: Visit, cell: Cell, *, keep_own_cell: bool, on_end: Callable[[], object]
) -> Judged | Inconclusive:
    """The caller has the turn. `on_end` is called once the cell is over, before its verdict."""
    request, kernel = visit.run_cell(cell.id), run.door.machine.kernel
    run.begin(Evidence(cell, next_count=kernel.next_count), "sent", sent_at := time.time())
    kernel.next_count = None
    run.sent_cells.add(cell, SentCell(cell.count, sent_at))
    run.apply(Started())
    watch = Watch(run, visit, request, "")
    try:
        await anyio.lowlevel.checkpoint()  # So that the request leaves first.
        if not keep_own_cell:
            await visit.tidy()
        answer = await watch.until_over()
        on_end()
        verdict, _ = await conclude(run, visit, answer)
    except (Unsettled, UnknownShape) as why:
        return _unsettled(run, why)
    except PageRefused:
        run.sent_cells.remove(cell)
        raise
    # The limit is set in the kernel just before the cell is sent, and a restart forgets it.
    is_cut_short = isinstance(verdict, Judged) and verdict.cause in ("kernel_died", "timeout")
    is_lost = run.limit and run.is_in_another_kernel and not (is_cut_short or run.has_no_machine)
    return noted(verdict, _LIMIT_LOST if is_lost else None)


async def join(run: CellRun, visit: Visit, cell: Cell) -> Judged | Inconclusive | None:
    """How the run that was going ended. None if there was none, and the cell is to be sent."""
    visit.pass_billing_guard()  # After a release, the user may have connected a machine by hand.
    run.adopt(cell, "joined")
    run.apply(Doubted(_JOINING))
    watch = Watch(run, visit, None, _JOINING)
    try:
        verdict, word = await conclude(run, visit, await watch.until_over())
    except (Unsettled, UnknownShape) as why:
        return noted(_unsettled(run, why), "The cell was not run again.")
    if run.gathered.count or word is None:
        was_idle = bool(word and word.ran_other)
    elif word.died_under_it is None:
        return Inconclusive(_NEW_KERNEL)
    else:
        # An idle kernel that has no record of it never ran it, unless it printed meanwhile.
        was_idle = not (word.died_under_it or word.ending or watch.saw_it_print)
    if not was_idle or run.is_stopping:
        return noted(
            verdict, _JOINED if run.gathered.count or isinstance(verdict, Judged) else None
        )
    run.evidence, run.origin, run.records = None, "sent", ()
    run.apply(Admitted())
    return None


async def pick_up(run: CellRun, visit: Visit, *, was_unconfirmed: bool) -> Event:
    """Follow a cell that the bridge knows only from the notebook, or that it had lost sight of."""
    try:
        if event := await _first_look(run):
            return event
        if run.origin == "found" and not run.gathered.has_ended:
            run.origin = "watched"
        is_presumed = not was_unconfirmed or run.gathered.has_started
        watch = Watch(run, visit, None, _SEEMS_TO_RUN if is_presumed else None)
        verdict, _ = await conclude(run, visit, await watch.until_over())
    except (Unsettled, UnknownShape) as why:
        return _unsettled(run, why)
    return noted(verdict, _FOUND if run.origin == "found" else None)


async def _first_look(run: CellRun) -> Event | None:
    """What ends the run with no question to the kernel, which could start a machine."""
    try:
        cell = await run.read()
    except NoSuchCell as error:
        if run.evidence is None:
            return Unfounded(str(error))
        return Vanished(_NOT_HERE) if run.origin == "found" else None
    except UnknownShape:
        raise
    except PageError as error:
        return Inconclusive(f"{error} wait_for_run looks again.")
    if run.evidence:
        is_another_cell = not (run.is_of(cell.source) or cell.count or cell.outputs)
        run.evidence = replace(run.evidence, next_count=None)
        return Vanished(_NOT_HERE) if run.origin == "found" and is_another_cell else None
    if not cell.is_code:
        return Unfounded(f"Cell {cell.id} is a text cell, so it has no run.")
    if cell.is_blank:
        return Inconclusive(f"This cell is blank, and has nothing to run. {SAME_TAB_STEPS}")
    run.adopt(cell, "found")
    kernel = run.door.machine.kernel
    if run.sent_at or (cell.count and kernel.is_known and kernel.silent_for < run.timings.idle):
        return None
    if cell.count:
        unknown = Inconclusive("It ended with no exception, and the kernel wasn't asked for more.")
        return noted(failure_in(cell) or unknown, _FOUND)
    return None if cell.outputs or run.notebook.may_be_running(cell) else Inconclusive(NO_SIGN)


def _unsettled(run: CellRun, why: Unsettled | UnknownShape) -> Inconclusive:
    if isinstance(why, UnknownShape):
        run.facts |= why.facts
    return Inconclusive(str(why))
