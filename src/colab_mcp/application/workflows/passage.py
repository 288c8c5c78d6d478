"""A cell's way from its place in the queue to its verdict."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from colab_mcp.application.files.reloads import reload_line_in
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.batch import Batch
from colab_mcp.application.runs.cell import NOT_SENT, CellRun
from colab_mcp.application.runs.run import QUEUED, Run
from colab_mcp.application.runs.sending import join, may_be_running, send
from colab_mcp.application.waiting import Place
from colab_mcp.application.workflows.releasing import release_for_a_cell
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.cells import Cell, may_release, mounts_drive
from colab_mcp.domain.errors import (
    BridgeError,
    DriveNotMounted,
    ForeignKernel,
    PageError,
    SetupFailed,
)
from colab_mcp.domain.run import Admitted, Event, Judged, Phase, Stopped, Vanished
from colab_mcp.remote.endings import digest

FRESH = 1.0
"""For how many seconds a read of a cell stands, if no call has changed the cell."""
_BEFORE_THE_SYNC = (
    "The project's folder or its set-up may need Drive, so the cell with drive.mount went before "
    "the sync and the set-up, which come with the next cell."
)
_RAN_ON_OLD_PROJECT = (
    "The cell was not run: it was running already, on the project as it was before your edit. That "
    "run has ended, so the same call now runs it."
)
_NOT_PULLED = "The machine was released, so any results that weren't home could not be pulled."


async def read_code_cell(run: CellRun) -> Cell:
    cell = await run.notebook.find(run.cell_id, outputs=True)
    if not cell.is_code:
        raise BridgeError(f"Cell {cell.id} is a text cell, and only code cells run.")
    return cell


async def bring_home(target: Target, visit: Visit, work: Run, last: CellRun) -> None:
    """Pull the results of `work`, which has its outcome, and whose `last` cell this is."""
    if target.door.machine.kernel.is_foreign:
        return
    if last.has_no_machine:
        if target.project.has_results:
            target.project.note(work, _NOT_PULLED)
        return
    target.project.note_where_it_ran(work)
    with visit.until(work.stop_asked):
        if last.is_releasing:
            await release_for_a_cell(target, visit, work)
        await target.bring_home(visit, work)
    runs = work.parts if isinstance(work, Batch) else [last]
    outputs = [record for run in runs for record in run.records]
    target.project.after_cell(work, last.gathered.before, outputs)
    for run in runs if any(map(reload_line_in, outputs)) else ():  # The sync's note now says it.
        run.records = [record for record in run.records if not reload_line_in(record)]


class Passage:
    """One visit, for one cell or a batch's cells in turn. What the sync did is told in `work`."""

    def __init__(self, target: Target, visit: Visit, work: Run) -> None:
        self._target = target
        self._visit = visit
        self._work = work
        self._last_run: CellRun | None = None
        self._is_synced = False
        self._went_ahead_of: BridgeError | None = None
        """What kept the project from being made ready for the last cell, which mounts Drive."""
        self._may_have_results = False
        """Whether the last cell took long enough to be worth a pull before the next."""
        self._saw_idle_kernel = False

    async def get_ready(
        self, run: CellRun, cell: Cell | None, turn: Place[None] | None = None
    ) -> Cell | Event:
        """Do what must come first, and return the cell as it then is; or how the run ends instead.

        `cell` is as just read, in the `turn` that the call took. If nothing must come first, the
        turn lasts until the cell is sent, so that an edit that was called later comes later.
        """
        is_releasing = self._last_run and self._last_run.is_releasing
        if is_releasing and not (cell or await read_code_cell(run)).is_blank:
            return Stopped(f"The cell before it releases the machine. {NOT_SENT}")
        prepared = self._went_ahead_of = None
        while not run.is_stopping:
            async with turn or run.notebook.turn():
                cell = cell or await read_code_cell(run)
                if run.state.phase is Phase.RECEIVED:
                    run.count_when_queued = cell.count
                run.apply(Admitted(QUEUED if self._is_behind_a_run() else ""))
                if cell.is_blank:
                    return Judged("The cell is blank, so there was nothing to run.", status="ok")
                if run.was_asked_again and not self._went_ahead_of:
                    run.was_asked_again, prepared = False, None
                step = await self._next_step(run, cell, prepared)
            if step is None:
                break
            began = time.monotonic()
            prepared = cell.source if step == self._prepare else None
            if event := await step(run, cell):
                return event
            is_fresh = time.monotonic() < began + FRESH and run.notebook.is_current(cell)
            cell, turn = cell if is_fresh and step == self._prepare else None, None
        return cell if cell and not run.is_stopping else Stopped(NOT_SENT)

    async def send(self, run: CellRun, cell: Cell, on_end: Callable[[], object]) -> Event:
        project = self._target.project
        self._is_synced |= self._went_ahead_of is None
        self._saw_idle_kernel, self._last_run = True, run
        began = time.monotonic()
        event = await send(run, self._visit, cell, keep_own_cell=project.has_results, on_end=on_end)
        is_long = time.monotonic() > began + run.timings.pull
        self._may_have_results = is_long and self._is_synced and project.has_results
        return event

    async def finish(self) -> None:
        """Once the last cell has its verdict."""
        run, has_folder = self._last_run, not isinstance(self._went_ahead_of, DriveNotMounted)
        if run and (has_folder or run.origin == "joined" or run.is_releasing):
            if self._work.is_stopping and run.state.outcome:  # That stop was for the later cells.
                self._work.stop_asked = asyncio.Future()
            await bring_home(self._target, self._visit, self._work, run)

    def finish_without_a_verdict(self) -> None:
        """No step follows, since it might start a machine."""
        if self._last_run:
            self._target.project.note_where_it_ran(self._work)

    async def _next_step(
        self, run: CellRun, cell: Cell, prepared: str | None
    ) -> Callable[[CellRun, Cell], Awaitable[Event | None]] | None:
        # This can't wait for the kernel's turn: by then a cell that was running has its count.
        if not self._saw_idle_kernel and may_be_running(run, cell):
            return self._join
        if not self._visit.turn.done():
            return self._wait_for_turn
        if self._may_have_results:
            return self._pull_so_far
        if cell.source == prepared:
            return None
        is_due = run.limit or self._needs_greeting(cell) or await self._needs_sync()
        return self._prepare if is_due else None

    def _is_behind_a_run(self) -> bool:
        blocker = self._target.door.blocker()
        return blocker is not None and blocker[1] is not self._work

    def _needs_greeting(self, cell: Cell) -> bool:
        """A release would go unseen in a kernel that lacks the hooks, so they are made sure of."""
        return self._target.needs_greeting or may_release(cell.source)

    async def _needs_sync(self) -> bool:
        is_foreign = self._target.door.machine.kernel.is_foreign
        return not (self._is_synced or is_foreign) and await self._target.needs_preparing()

    async def _join(self, run: CellRun, cell: Cell) -> Event | None:
        self._saw_idle_kernel = True
        has_edits = await self._target.project.has_edits()
        if event := await join(run, self._visit, cell):
            self._last_run = run
        if has_edits and isinstance(event, Judged) and event.status == "ok":
            raise BridgeError(_RAN_ON_OLD_PROJECT)
        return event

    async def _pull_so_far(self, run: CellRun, cell: Cell) -> Event | None:
        """The machine may go during the next cell. No other call's cell comes in between."""
        door, self._may_have_results = self._target.door, False
        machine = door.machine
        with self._visit.until(run.stop_asked), self._visit.keeping_the_turn():
            await self._target.project.pull(self._visit, self._work)
        return None if door.machine is machine else Vanished(f"The machine is gone. {NOT_SENT}")

    async def _wait_for_turn(self, run: CellRun, cell: Cell) -> None:
        with self._visit.until(run.stop_asked):
            await self._visit.wait_for_turn()

    async def _prepare(self, run: CellRun, cell: Cell) -> None:
        target, visit = self._target, self._visit
        with visit.until(run.stop_asked):
            if self._needs_greeting(cell):
                await target.greet(visit)
            try:
                if await self._needs_sync():
                    await target.prepare(visit, self._work, for_job=False)
            except (DriveNotMounted, SetupFailed) as error:
                if not mounts_drive(cell.source):
                    raise
                self._went_ahead_of = error
                target.project.note(self._work, _BEFORE_THE_SYNC)
            try:
                if run.limit and not run.is_stopping:
                    await visit.do("journal.arm", source=digest(cell.source), seconds=run.limit)
            except (PageError, ForeignKernel) as error:
                raise BridgeError(f"Not run: its time limit couldn't be set. {error}") from None
