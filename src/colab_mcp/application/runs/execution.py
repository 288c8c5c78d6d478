"""Sending one cell to the page, and finding out truly how it went."""

from contextlib import suppress

import anyio

from colab_mcp.application.runs.cell_run import IF_LOST, NO_SIGN, CellRun
from colab_mcp.application.runs.registry import Status
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import BridgeError, NoSuchCell, PageError, TabLost
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.verdict import outcome

# The notebook may show a cell's count a little later than the page replies.
_PAUSES_FOR_COUNT = (0.0, 0.1, 0.4)
_SAME_COUNT = (
    " Its execution count is the same as before, which can also happen when it did run, just "
    "after a restart."
)
_MAY_HAVE_CRASHED = (
    "The page shows no new execution count for this cell. If its output stops short, the kernel "
    "may have crashed, and lost its variables."
)


async def execute(run: CellRun, cell: Cell) -> tuple[Status, str]:
    """Run `cell`, as just read. The request leaves before any pause."""
    run.sent, run.if_lost = True, IF_LOST
    began = anyio.current_time()
    if cell.count is None or cell.outputs:
        records = await run.notebook.page.run(run.id)
    else:
        records = await _run_and_watch(run)
    run.replied, run.records = True, records
    if not records and not await _shows_an_end(run):
        run.sent = False
        return "unconfirmed", NO_SIGN + (_SAME_COUNT if run.old_count else "")
    # A kernel that dies leaves output with no exception. A quick cell is spared that check.
    slow = records and outcome(records) == "ok" and anyio.current_time() > began + 0.25
    uncounted = bool(slow) and not await _shows_an_end(run)
    run.records, run.seems_crashed = records or run.records, uncounted and run.old_count is None
    return outcome(run.records), _MAY_HAVE_CRASHED if uncounted else ""


async def look_at(run: CellRun) -> None:
    """Bring the output of a cell that the page is running up to date."""
    try:
        cell = await run.notebook.find(run.id, outputs=True)
    except NoSuchCell:
        # The page may never answer for a deleted cell, which mustn't block the line.
        run.note, run.needs_kernel = "The cell was deleted while it ran.", False
        assert run.place
        run.place.leave()
    except (PageError, TabLost):
        pass  # The open request decides how the run ends.
    else:
        if not run.replied:
            run.observe(cell)


async def _run_and_watch(run: CellRun) -> list[Json]:
    """After a restart a silent cell may get its old count again; seeing it cleared tells."""

    async def watch() -> None:
        with suppress(BridgeError):
            run.observe(await run.notebook.find(run.id, outputs=True))

    try:
        async with anyio.create_task_group() as watching:
            watching.start_soon(watch)
            records = await run.notebook.page.run(run.id)
            watching.cancel_scope.cancel()
    except* BridgeError as errors:
        raise errors.exceptions[0] from None
    return records


async def _shows_an_end(run: CellRun) -> bool:
    for pause in _PAUSES_FOR_COUNT:
        if pause:
            await anyio.sleep(pause)
        try:
            if run.observe(await run.notebook.find(run.id, outputs=True)):
                return True
        except (NoSuchCell, PageError):
            break
        except TabLost:
            if not run.records:
                raise
            break
    return False
