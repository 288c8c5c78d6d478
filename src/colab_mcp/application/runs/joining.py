"""A cell that the agent asked to run, and that may be running already.

Running it again would repeat it. A probe tells: a busy kernel holds it or drops it, and once it
is answered the cell either has a count or never was running.
"""

import time
from contextlib import suppress
from dataclasses import replace

import anyio

from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.ending import conclude, read_the_end, verdict
from colab_mcp.application.runs.probe import probe
from colab_mcp.application.runs.watching import KERNEL_IS_SILENT, adopt
from colab_mcp.application.waiting import Place
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import PageError
from colab_mcp.domain.run_state import Joining, Queued, State
from colab_mcp.domain.verdict import Account

# A kernel that is busy holds the probe, as it would have held the cell.
_PATIENCE = 3600.0
_LONGEST_PAUSE = 10.0
_CHECKING = (
    "The cell seems to be running already, so it was not run again. It will be only if the kernel "
    "turns out to have been busy with something else."
)
_UNANSWERED = replace(KERNEL_IS_SILENT, note=f"The cell was not run again. {KERNEL_IS_SILENT.note}")


def begin_to_join(run: CellRun, cell: Cell) -> None:
    adopt(run, cell, "joined")
    if run.evidence and not run.dispatch and run.notebook.was_rewritten(cell):
        run.evidence = replace(run.evidence, was_rewritten=True)
    run.move_to(Joining(_CHECKING))
    run.probes.after(0)


async def join(run: CellRun, cell: Cell, place: Place) -> State | None:
    """How the run that was going ended. None if there was none, and the cell is to be sent."""
    began = time.monotonic()
    account = await _wait_for_an_idle_kernel(run, place)
    if account:
        with suppress(PageError):
            await run.read()
        if run.records != cell.outputs:
            await read_the_end(run)
    if not isinstance(run.state, Joining) or run.evidence is None:
        return run.state
    if run.evidence.count:
        if state := await _unless_of_old_source(run):
            return state
    elif account and account.was_last_before and account.kernel_age < time.monotonic() - began:
        run.saw_it_running()
        return verdict(run, account)
    if not isinstance(run.state, Joining):  # A stop came while the kernel was being asked.
        return run.state
    run.tab.sent_cells.remove(cell)
    run.forget_evidence()
    run.move_to(Queued())
    return None


async def _wait_for_an_idle_kernel(run: CellRun, place: Place) -> Account | None:
    """None if a poll sees the cell end first, or the run is no longer `Joining`."""
    while isinstance(run.state, Joining):
        if place.has_turn and run.evidence and run.evidence.count:
            break
        with run.blocked():
            await place.wait()
            if not (run.probes.is_due() and run.tab.runs.is_attended()):
                await anyio.sleep(0.1)
            elif account := await _try_probe(run):
                return account
    return None


async def _try_probe(run: CellRun) -> Account | None:
    run.probes.begin()
    try:
        return await probe(run, _PATIENCE)
    except PageError:
        # Once the kernel has answered in this tab, "Run anyway" can't be the cause.
        is_proven = (run.evidence and run.evidence.was_started) or run.tab.machine.kernel.is_known
        if isinstance(run.state, Joining) and not is_proven:
            run.move_to(replace(run.state, doubt=_UNANSWERED))
        return None
    finally:
        run.probes.back_off(_LONGEST_PAUSE)


async def _unless_of_old_source(run: CellRun) -> State | None:
    """How the run ended. None if it is proven to be of the source from before the agent's edit."""
    if not (run.evidence and run.evidence.was_rewritten):
        return await conclude(run)
    account = None
    with suppress(PageError):
        account = await probe(run, _PATIENCE)
    return None if account and account.ran_other else verdict(run, account)
