"""From a cell's place in the queue to its verdict: the steps that come first, then the request."""

import time
from collections.abc import Callable
from contextlib import suppress

from colab_mcp.application.machine.project import Projects
from colab_mcp.application.machine.temporary_cell import Operation
from colab_mcp.application.runs.cell import QUIET_SECONDS, CellRun, Dispatch
from colab_mcp.application.runs.ending import conclude, read_the_end
from colab_mcp.application.runs.probe import may_probe, probe
from colab_mcp.application.runs.watching import KERNEL_IS_SILENT, SEEMS_TO_RUN, adopt
from colab_mcp.application.waiting import Place
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import BridgeError, NoAnswer, PageError, PageRefused
from colab_mcp.domain.ports import SentCell
from colab_mcp.domain.run_state import Ended, Queued, Sent, State, Watching
from colab_mcp.domain.shell import uses_shell
from colab_mcp.remote.history import digest

# A kernel that is busy holds the probe, as it would have held the cell.
_JOIN_PATIENCE = 3600.0
_CHECKING = (
    "The cell seems to be running already, so it was not run again. It will be only if the kernel "
    "turns out to have been busy with something else."
)
_NOT_AGAIN = "The cell was not run again."


async def read_code_cell(run: CellRun) -> Cell:
    cell = await run.notebook.find(run.cell_id, outputs=True)
    if not cell.is_code:
        raise BridgeError(f"Cell {cell.id} is a text cell, and only code cells run.")
    return cell


class Sending:
    """Takes one queued run through the kernel. `place` is the caller's, to leave afterwards."""

    def __init__(
        self, run: CellRun, place: Place, projects: Projects | None, *, may_be_running: bool
    ) -> None:
        """`may_be_running` is what the caller knows; the cell may give reasons of its own."""
        self._run = run
        self._place = place
        self._projects = projects
        self._is_suspect = may_be_running
        self._is_known_idle = False
        self._prepared: str | None = None
        """The source that the steps before the request were done for."""

    def know_kernel_is_idle(self) -> None:
        self._is_known_idle = True

    async def is_ready(self, cell: Cell) -> bool:
        """Whether `cell`, as just read, can be sent at once."""
        if cell.is_blank or not self._place.has_turn:
            return self._place.has_turn
        if self._may_be_running(cell):
            return False
        if cell.source == self._prepared:
            return True
        has_project = self._projects and await self._projects.is_due(self._run.tab)
        return not (has_project or self._needs_arming() or self._needs_journal(cell))

    async def get_ready(self, cell: Cell | None = None) -> Cell | State:
        """Wait for the kernel, and do what must come first. A state means there is no sending."""
        run = self._run
        if not self._place.has_turn:
            cell = None
            with run.blocked():
                await self._place.wait()
        while not run.over:
            if cell is None:
                async with run.notebook.turns.join():
                    cell = await read_code_cell(run)
                    if await self.is_ready(cell):
                        return cell
            if run.over:
                break
            if not self._may_be_running(cell):
                await self._prepare(cell)
            elif joined := await self._join_if_running(cell):
                return joined
            cell = None
        return run.state

    async def send(self, cell: Cell, on_reply: Callable[[], None] = lambda: None) -> State:
        """The request leaves before any pause, so an edit that was called later comes after it."""
        run, tab = self._run, self._run.tab
        if run.over:
            return run.state
        if cell.is_blank:
            return Ended("ok", "The cell is blank, so there was nothing to run.")
        tab.machine.will_run_cell()
        dispatch = Dispatch(time.time(), tab.kernel_changes, tab.machine.kernel.highest_count)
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
        on_reply()
        await run.probes.stop()
        state = run.state if run.over else await conclude(run)
        if isinstance(state, Ended):
            tab.machine.kernel.is_armed = False
        return state

    def _may_be_running(self, cell: Cell) -> bool:
        """A running cell has no new count. Nor have many saved ones, so only a probe can tell."""
        if self._is_known_idle or self._run.tab.machine.released:
            return False
        if sent := self._run.tab.sent_cells.find(cell):
            return cell.count in (None, sent.old_count)
        if cell.count is None and cell.outputs:
            return cell.outputs[-1].get("output_type") not in ("error", "execute_result")
        return self._is_suspect and cell.count is None

    async def _join_if_running(self, cell: Cell) -> State | None:
        run = self._run
        adopt(run, cell, "joined")
        run.move_to(Queued(_CHECKING))
        try:
            with run.blocked():
                await probe(run, _JOIN_PATIENCE)
        except PageError:
            is_open = not (run.dispatch or run.tab.machine.kernel.is_known)
            run.probes.after(1)
            doubt = f"{_NOT_AGAIN} {KERNEL_IS_SILENT}" if is_open else ""
            return Watching(f"{_NOT_AGAIN} {SEEMS_TO_RUN}", doubt)
        if run.over:
            return run.state
        with suppress(PageError):
            await run.read()
        if run.evidence and run.evidence.outputs != cell.outputs:
            await read_the_end(run)
        if run.evidence and run.evidence.count and not await self._ran_other_source(cell):
            return await conclude(run)
        run.tab.sent_cells.remove(cell)
        run.evidence, run.records, self._is_known_idle = None, (), True
        if not run.over:
            run.move_to(Queued())
        return None

    async def _ran_other_source(self, cell: Cell) -> bool:
        """Whether the run that just ended was of what the cell held before the agent edited it."""
        run = self._run
        if run.dispatch or not run.notebook.is_as_written(cell) or not may_probe(run):
            return False
        with suppress(PageError):
            return not (await probe(run, _JOIN_PATIENCE)).ran
        return False

    def _needs_arming(self) -> bool:
        """A limit that was armed for a run that never came must not stay for this one."""
        return bool(self._run.limit or self._run.tab.machine.kernel.is_armed)

    def _needs_journal(self, cell: Cell) -> bool:
        """Only a kernel that kept a journal knows of a Stop that a shell command swallowed."""
        kernel = self._run.tab.machine.kernel
        return not kernel.keeps_journal and uses_shell(cell.source, kernel.shell_functions)

    async def _prepare(self, cell: Cell) -> None:
        run, self._prepared = self._run, cell.source
        async with Operation(run.tab, run.notebook) as operation:
            if self._projects:
                await self._projects.before_run(run, operation)
            if self._needs_arming() and not run.over:
                await _arm(run, cell, operation)
            elif self._needs_journal(cell) and not run.over:
                with run.blocked(), suppress(PageError):
                    await operation.hello()


async def _arm(run: CellRun, cell: Cell, operation: Operation) -> None:
    try:
        run.tab.machine.kernel.is_armed = True
        await operation.do("journal.arm", cell=digest(cell.source), seconds=run.limit)
        run.tab.machine.kernel.is_armed = bool(run.limit)
    except PageError as error:
        if run.limit:
            raise BridgeError(f"Not run, since its time limit couldn't be set. {error}") from None
