"""Gathering what the verdict needs, once a cell seems to be over."""

from contextlib import suppress
from dataclasses import replace

import anyio

from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.probe import IDLE_KERNEL_PATIENCE, may_probe, probe, probe_patiently
from colab_mcp.domain.cells import size_of
from colab_mcp.domain.errors import NoSuchCell, PageError, TabLost
from colab_mcp.domain.ports import CALL_DEADLINE
from colab_mcp.domain.run_state import Ended, Sent, Unconfirmed
from colab_mcp.domain.verdict import NOT_ASKED, Account, exception_in, judge, needs_account
from colab_mcp.remote.sources import digest

# The notebook may show a cell's count a little later than the page replies. Reading again costs
# less than a probe, unless the output is large.
_PAUSES_FOR_COUNT = (0.1, 0.4)
_SMALL_OUTPUT = 50_000
_SLOWEST_LINK = 1000
"""Bytes a second, from a hidden tab."""
_LIMIT_LOST = "The kernel restarted, so the time limit may not have held for this run."
_CAVEATS = {
    "found": "The bridge didn't see it run: this is what the cell shows now, perhaps from an "
    "earlier run.",
    "joined": "The cell was running already, so it was not run again. This is how that run ended.",
}


async def conclude(run: CellRun) -> Ended | Unconfirmed:
    """The caller holds the kernel."""
    account = None
    try:
        await read_the_end(run)
        account = await _ask_if_in_doubt(run)
    except TabLost:
        if not exception_in(run.records):
            raise
    return verdict(run, account)


async def read_the_end(run: CellRun) -> None:
    patience = CALL_DEADLINE + size_of(run.records) / _SLOWEST_LINK
    with anyio.move_on_after(patience), suppress(NoSuchCell, PageError):
        await run.read()
        for pause in _PAUSES_FOR_COUNT:
            if (run.evidence and run.evidence.has_ended) or size_of(run.records) > _SMALL_OUTPUT:
                return
            await anyio.sleep(pause)
            await run.read()


def verdict(run: CellRun, account: Account | None) -> Ended | Unconfirmed:
    evidence = run.evidence
    assert evidence
    state = judge(evidence, account)
    if isinstance(state, Ended) or account:
        run.tab.sent_cells.remove(evidence.before)
    if isinstance(state, Unconfirmed):
        not_asked = Unconfirmed(f"{state.note} {NOT_ASKED}", "may not ask")
        return state if account or may_probe(run) else not_asked
    run.compact_evidence()
    notes = [state.note, _CAVEATS.get(run.origin), _lost_its_limit(run, state) and _LIMIT_LOST]
    return replace(state, note=" ".join(note for note in notes if note))


def _lost_its_limit(run: CellRun, state: Ended) -> bool:
    """The limit is set in the kernel just before the cell is sent, and a restart forgets it."""
    is_new = bool(run.dispatch and run.dispatch.kernel_changes != run.tab.kernel_changes)
    return bool(run.limit) and is_new and state.cause not in ("kernel_died", "timeout")


async def _ask_if_in_doubt(run: CellRun) -> Account | None:
    evidence, tab = run.evidence, run.tab
    assert evidence
    # Only a cell that has just run tells anything about the kernel as it is now.
    dispatch = run.dispatch if isinstance(run.state, Sent) else None
    exception = exception_in(run.records)
    started_over = bool(dispatch and evidence.count and evidence.count <= dispatch.highest_count)
    may_have_restarted = started_over or (exception == "NameError" and tab.machine.kernel.is_known)
    if dispatch and evidence.count:
        tab.machine.kernel.ran(digest(evidence.before.source), evidence.count)
    # A cell that didn't end may have lost its machine. Nobody is there to want another.
    if not may_probe(run) or not (evidence.has_ended or tab.runs.is_attended()):
        return None
    account = None
    if needs_account(evidence) and not exception:
        account = await probe_patiently(run)
    elif needs_account(evidence) or (dispatch and may_have_restarted):
        with suppress(PageError):
            account = await probe(run, IDLE_KERNEL_PATIENCE)
    if dispatch and started_over and dispatch.kernel_changes == tab.kernel_changes:
        tab.machine.counts_started_over()
        tab.machine.kernel.ran(digest(evidence.before.source), evidence.count or 0)
    return account
