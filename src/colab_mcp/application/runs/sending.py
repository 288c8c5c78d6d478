"""From a cell's place in the queue to its verdict: the steps that come first, then the request."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.cell import QUIET_SECONDS, CellRun, Dispatch
from colab_mcp.application.runs.ending import conclude
from colab_mcp.application.runs.hooks import Hooks
from colab_mcp.application.runs.joining import begin_to_join, join
from colab_mcp.application.runs.run import Run
from colab_mcp.application.waiting import Place
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import BridgeError, DriveNotMounted, NoAnswer, PageError, PageRefused
from colab_mcp.domain.ports import SentCell
from colab_mcp.domain.run_state import Ended, Queued, Received, Sent, State
from colab_mcp.domain.shell import mounts_drive
from colab_mcp.remote.sources import digest

Step = Callable[[Cell], Awaitable[State | None]]

_BEFORE_THE_SYNC = (
    "The project's folder is on a Drive that wasn't mounted, so the cell with drive.mount went "
    "before the sync, which comes with the next cell."
)


@dataclass(frozen=True)
class Sync:
    """The linked project is brought up to date first, and what that did is told in `run`."""

    projects: Hooks
    run: Run


async def read_code_cell(run: CellRun) -> Cell:
    cell = await run.notebook.find(run.cell_id, outputs=True)
    if not cell.is_code:
        raise BridgeError(f"Cell {cell.id} is a text cell, and only code cells run.")
    return cell


class Sending:
    """Takes one run through the kernel. `place` is the caller's, to leave afterwards."""

    def __init__(
        self, run: CellRun, place: Place, sync: Sync | None, *, kernel_is_idle: bool = False
    ) -> None:
        self.put_off_sync = False
        """Whether the cell goes first, to mount the Drive that the project is on."""
        self._run = run
        self._place = place
        self._sync = sync
        self._kernel_is_idle = kernel_is_idle
        self._prepared: str | None = None
        """The source that the steps before the request were done for."""

    async def get_ready(self, cell: Cell | None, turn: Place | None = None) -> Cell | State:
        """Do what must come first, and return the cell as it then is; or a state, to send nothing.

        `cell` is as just read, in the `turn` that the call took. A turn ends before any step.
        """
        run = self._run
        while not run.over:
            async with turn or run.notebook.turns.join():
                cell = cell or await read_code_cell(run)
                step = await self._next_step(cell)
            if run.over:
                break
            if step is None:
                return cell
            if state := await step(cell):
                return state
            cell = turn = None
        return run.state

    async def send(self, cell: Cell, on_reply: Callable[[], None] = lambda: None) -> State:
        """The request leaves before any pause, so an edit that was called later comes after it."""
        run, tab = self._run, self._run.tab
        if run.over:
            return run.state
        if cell.is_blank:
            return Ended("ok", "The cell is blank, so there was nothing to run.")
        tab.machine.will_run_cell(may_release=run.notebook.memory.may_release(cell.source))
        kernel = tab.machine.kernel
        dispatch = Dispatch(time.time(), tab.kernel_changes, kernel.highest_count, kernel.is_known)
        run.begin(cell, "sent", dispatch)
        run.probes.after(QUIET_SECONDS)
        tab.sent_cells.add(cell, SentCell(cell.count, dispatch.time))
        run.move_to(Sent())
        try:
            with run.blocked(), suppress(NoAnswer):  # The cell shows what a garbled reply held.
                run.answered(await run.notebook.page.run(cell.id))
        except PageRefused:
            tab.sent_cells.remove(cell)
            raise
        if run.evidence and run.evidence.count and not run.evidence.reply and run.records:
            run.notebook.answers_runs = False
        on_reply()
        await run.probes.stop()
        state = run.state if run.over else await conclude(run)
        if isinstance(state, Ended):
            tab.machine.kernel.is_armed = False
        return state

    async def _next_step(self, cell: Cell) -> Step | None:
        run = self._run
        if isinstance(run.state, Received):
            run.count_when_queued = cell.count
            run.move_to(Queued("" if self._place.has_turn else "Queued behind another run."))
        if cell.is_blank or run.over:
            return None
        # This can't wait for the kernel's turn: by then a cell that was running has its count.
        if self._may_be_running(cell):
            begin_to_join(run, cell)
            return self._join
        if not self._place.has_turn:
            return self._wait_for_turn
        if cell.source == self._prepared:
            return None
        is_due = self._needs_arming() or self._needs_journal(cell)
        is_due = is_due or bool(self._sync and await self._sync.projects.of(run.tab).is_due())
        return self._prepare if is_due else None

    def _may_be_running(self, cell: Cell) -> bool:
        if self._kernel_is_idle or self._run.tab.machine.released:
            return False
        if sent := self._run.tab.sent_cells.find(cell):
            return cell.count in (None, sent.old_count)
        return self._run.notebook.memory.may_be_running(cell)

    async def _join(self, cell: Cell) -> State | None:
        self._kernel_is_idle = True
        return await join(self._run, cell, self._place)

    async def _wait_for_turn(self, cell: Cell) -> None:
        with self._run.blocked():
            await self._place.wait()

    def _needs_arming(self) -> bool:
        """A limit that was armed for a run that never came must not stay for this one."""
        return bool(self._run.limit or self._run.tab.machine.kernel.is_armed)

    def _needs_journal(self, cell: Cell) -> bool:
        """Only a kernel that kept a journal knows of a Stop that a shell command swallowed."""
        has_journal = self._run.tab.machine.kernel.keeps_journal
        return not has_journal and self._run.notebook.memory.uses_shell(cell.source)

    async def _prepare(self, cell: Cell) -> None:
        run, self._prepared = self._run, cell.source
        async with Visit(run.tab, run.notebook) as visit:
            if self._sync:
                await self._sync_project(self._sync, cell, visit)
            if self._needs_arming() and not run.over:
                await _arm(run, cell, visit)
            elif self._needs_journal(cell) and not run.over:
                with run.blocked(), suppress(PageError):
                    await visit.hello()

    async def _sync_project(self, sync: Sync, cell: Cell, visit: Visit) -> None:
        try:
            await sync.projects.before_run(sync.run, visit)
        except DriveNotMounted:
            if not mounts_drive(cell.source):
                raise
            self.put_off_sync = True
            sync.projects.of(visit.door).note(sync.run, _BEFORE_THE_SYNC)


async def _arm(run: CellRun, cell: Cell, visit: Visit) -> None:
    try:
        run.tab.machine.kernel.is_armed = True
        await visit.do("journal.arm", cell=digest(cell.source), seconds=run.limit)
        run.tab.machine.kernel.is_armed = bool(run.limit)
    except PageError as error:
        if run.limit:
            raise BridgeError(f"Not run, since its time limit couldn't be set. {error}") from None
