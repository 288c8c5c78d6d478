"""Running one cell: new code, or a cell of the notebook, never on top of a run that is going."""

from dataclasses import replace
from functools import partial

import anyio

from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.hooks import Hooks
from colab_mcp.application.runs.run import Run
from colab_mcp.application.runs.sending import Sending, Sync, read_code_cell
from colab_mcp.application.runs.watching import look
from colab_mcp.application.tabs import Tab
from colab_mcp.application.waiting import Place, holding
from colab_mcp.domain.cells import Cell, normalized
from colab_mcp.domain.errors import BridgeError, NoSuchCell
from colab_mcp.domain.run_state import (
    Ended,
    Joining,
    NotRun,
    Queued,
    Received,
    Sent,
    State,
    Unconfirmed,
    Watching,
)

_COMPARE_WITHIN = 4.0
_OLD_CODE = (
    "The cell's old code is still running, so its new source was not run. Call wait_for_run, then "
    "run it again."
)
_UNCOMPARED = (
    "The cell is already running, and was not run again. The page was too slow to show whether "
    "its source has changed since. Call wait_for_run."
)
_EDITED = "The cell was edited while it was queued, and the edited source ran."
_KEPT_UNKNOWN = "The cell stays in the notebook, since its outcome is unknown."
_KEPT_EDITED = "The cell is still in the notebook: it was edited, or couldn't be removed."


class NotJoined(BridgeError):
    """The cell has a run, whose end mustn't be taken for that of the one asked for."""

    def __init__(self, run: Run, why: str) -> None:
        super().__init__(why)
        self.run = run


def going(tab: Tab, cell_id: str) -> CellRun | None:
    """The cell's run, if the bridge has sent or queued one that hasn't ended."""
    run = tab.runs.get(cell_id)
    is_going = isinstance(run, CellRun) and isinstance(
        run.state, Received | Queued | Joining | Sent
    )
    return run if isinstance(run, CellRun) and is_going else None


def is_running(tab: Tab, cell_id: str) -> bool:
    run = going(tab, cell_id)
    return run is not None and run.evidence is not None


class CellRuns:
    def __init__(self, projects: Hooks) -> None:
        self._projects = projects

    async def run_cell(self, tab: Tab, cell_id: str, limit: float | None) -> Run:
        """Start the cell's run, or join the one that is going."""
        notebook = await tab.notebook()
        named = tab.runs.get(cell_id)
        if named and named.facts.get("cellId") != cell_id and not going(tab, cell_id):
            raise NoSuchCell(cell_id)
        if (run := going(tab, cell_id)) and (joined := await _join(run)):
            return joined
        run, earlier = CellRun(tab, notebook, cell_id, look, limit), tab.runs.get(cell_id)
        turn, place = notebook.turns.join(), tab.machine.kernel.join(tab, run)

        async def work() -> None:
            await turn.wait()
            if not isinstance(run.state, Received):  # An earlier `run_cells` has taken it on.
                return
            try:
                cell = await read_code_cell(run)
            except BridgeError:
                if earlier:  # Such as that of a deleted cell, whose output can still be read.
                    tab.runs.put(earlier)
                raise
            run.end(await self._through(run, cell, turn, place))

        tab.runs.launch(run, partial(holding, (turn, place), work))
        return run

    async def run_code(
        self, tab: Tab, code: str, index: int | None, keep: bool, limit: float | None
    ) -> Run:
        notebook = await tab.notebook()
        run = CellRun(tab, notebook, None, look, limit)
        turn, place = notebook.turns.join(), tab.machine.kernel.join(tab, run)

        async def work() -> None:
            await turn.wait()
            run.facts["cellId"] = await notebook.add(code, "python", index)
            tab.runs.put(run)
            try:
                state = await self._through(run, Cell(run.cell_id, "code", code), turn, place)
            except BridgeError:
                if not keep and not run.has_begun:
                    await _remove(run, NotRun(""))
                raise
            run.end(state if keep else await _remove(run, state))

        tab.runs.launch(run, partial(holding, (turn, place), work))
        return run

    async def _through(self, run: CellRun, asked: Cell, turn: Place, place: Place) -> State:
        sending = Sending(run, place, Sync(self._projects, run))
        try:
            cell = await sending.get_ready(asked, turn)
        finally:
            turn.leave()
        if not isinstance(cell, Cell):
            return cell
        state = await sending.send(cell)
        if isinstance(state, Ended) and run.evidence and not sending.put_off_sync:
            await self._projects.after_run(run.tab, run, run)
        was_edited = normalized(cell.source) != normalized(asked.source)
        return _noted(state, _EDITED) if was_edited else state


async def _join(run: CellRun) -> Run | None:
    with anyio.move_on_after(_COMPARE_WITHIN):
        async with run.notebook.turns.join():
            source = (await run.notebook.find(run.cell_id)).source
        for each in (run, going(run.tab, run.cell_id)):
            if each and (each.evidence is None or each.is_of(source)):
                return each
            if each and not each.over:
                raise NotJoined(each, _OLD_CODE)
        return None
    raise NotJoined(run, _UNCOMPARED)


async def _remove(run: CellRun, state: State) -> State:
    """Delete a cell that isn't to be kept, unless it is the only trace of what became of it."""
    if not isinstance(state, Ended | NotRun):
        return _noted(state, _KEPT_UNKNOWN)
    try:
        async with run.notebook.turns.join():
            await run.notebook.delete(run.cell_id)
    except NoSuchCell:
        pass
    except BridgeError:
        return _noted(state, _KEPT_EDITED)
    return state


def _noted(state: State, note: str) -> State:
    if isinstance(state, Ended | Unconfirmed | Watching):
        return replace(state, note=f"{state.note} {note}".strip())
    return state
