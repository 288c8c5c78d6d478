"""Running a range of cells as one run."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.cells import going
from colab_mcp.application.runs.hooks import Hooks
from colab_mcp.application.runs.polling import Poller
from colab_mcp.application.runs.read_ahead import ReadAhead
from colab_mcp.application.runs.run import Run, new_id
from colab_mcp.application.runs.sending import Sending, Sync
from colab_mcp.application.runs.watching import look
from colab_mcp.application.tabs import Tab
from colab_mcp.application.waiting import Place, holding
from colab_mcp.domain.cells import Cell, fingerprint
from colab_mcp.domain.errors import BridgeError, NoSuchCell
from colab_mcp.domain.run_state import (
    Ended,
    Failed,
    Lost,
    NotRun,
    Queued,
    Received,
    Sent,
    State,
    Unconfirmed,
)

_EDITED = (
    "The user has edited it since run_cells was called, so it was not run. get_cells shows it; "
    "run_cells with fromCellId goes on from there."
)


@dataclass(frozen=True)
class Span:
    """Each end is an index, a cell's id, or None for that end of the notebook."""

    first: int | str | None
    last: int | str | None


class Batch(Run):
    is_code = True

    def __init__(self) -> None:
        super().__init__(new_id("cells"), if_lost="No cell was run.")
        self.parts: Sequence[CellRun] = ()
        self.current: CellRun | None = None

    @property
    def poller(self) -> Poller | None:
        return (self.current.poller if self.current else None) or super().poller

    @property
    def blocker(self) -> Poller | None:
        return self.current.blocker if self.current else None

    def holdings(self) -> list[object]:
        return [part.holdings() for part in self.parts]

    def settle(self) -> None:
        if self.current:
            self.current.settle()
            self.looked_at = self.current.looked_at
            if isinstance(self.current.state, Unconfirmed):
                self.end(ended_at(self.current))

    async def stop(self) -> None:
        """Spare the queued cells. The batch ends when the one that is running does."""
        for part in self.parts:
            part.cancel()
        if not self.has_begun:
            self.end(NotRun("No cell was run."))
        elif not any(isinstance(part.state, Sent) for part in self.parts):
            await super().stop()

    async def is_as_asked(self) -> bool:
        sent = [part for part in self.parts if part.evidence]
        cells = await (await sent[0].tab.notebook()).all_cells() if sent else []
        now = {cell.id: cell.source for cell in cells}
        return all(part.is_of(now.get(part.cell_id, "")) for part in sent)


def status_in_batch(part: CellRun) -> str:
    if isinstance(part.state, NotRun):
        return "notRun"
    return part.status if part.has_begun or part.evidence else "queued"


def ended_at(part: CellRun) -> State:
    """The state of a batch that goes no further than `part`."""
    state = part.state
    note = f"Ended at cell {part.id}. {state.note}".strip()
    if isinstance(state, Ended):
        return replace(state, note=note)
    if isinstance(state, Unconfirmed):
        return Unconfirmed(f"{note} Give it that cell's id.")
    if isinstance(state, Failed):
        return Failed(note, state.facts)
    if state.status == "lost":
        return Lost(note)
    return Ended("stopped", note)


class Batches:
    def __init__(self, projects: Hooks) -> None:
        self._projects = projects

    async def start(self, tab: Tab, span: Span, keep_going: bool, limit: float | None) -> Run:
        notebook, batch = await tab.notebook(), Batch()
        turn, place = notebook.turns.join(), tab.machine.kernel.join(tab, batch)

        async def work() -> None:
            async with turn:
                cells = await _code_cells(notebook, span)
                if batch.over:
                    return
                own = _share_out(batch, tab, notebook, cells, limit)
            try:
                await self._run(batch, tab, own, place, keep_going)
            finally:
                _withdraw_unsent(tab, own)

        tab.runs.launch(batch, partial(holding, [place], work))
        return batch

    async def _run(
        self, batch: Batch, tab: Tab, own: dict[CellRun, "_Asked"], place: Place, keep_going: bool
    ) -> None:
        batch.move_to(Sent())
        following, failed = dict(pairwise(own)), list[str]()
        state: State | None = None
        sync: Sync | None = Sync(self._projects, batch)
        has_run = False
        for part in batch.parts:
            batch.current = part
            if part in own:
                sending = Sending(part, place, sync, kernel_is_idle=has_run)
                after = own[following[part]] if part in following else None
                await part.supervise(partial(_send, part, sending, own[part], after))
                if part.dispatch and part.origin == "sent" and not sending.put_off_sync:
                    sync = None
                if not part.over:  # A stop came while it was joining a run of someone else's.
                    state = Ended("stopped", f"Cell {part.id} seems to run; no later one was sent.")
                    break
            await part.ended()
            has_run = has_run or part.evidence is not None
            if part.status != "ok" and not (keep_going and _is_a_failure(part.state)):
                state = ended_at(part)
                break
            failed += [part.id] * (part.status != "ok")
        if state is None and failed:
            state = Ended("error", f"It went on past {len(failed)} that failed, from {failed[0]}.")
        if sync is None and not isinstance(state, Lost | Unconfirmed):
            await self._projects.after_run(tab, batch, batch.current)
        batch.end(state or Ended("ok"))


@dataclass(frozen=True)
class _Asked:
    """A cell as it was when `run_cells` was called, and its run before that."""

    cell: Cell
    earlier: Run | None
    read_ahead: ReadAhead


async def _send(part: CellRun, sending: Sending, asked: _Asked, after: _Asked | None) -> None:
    cell = await sending.get_ready(await asked.read_ahead.take())
    if not isinstance(cell, Cell):
        part.end(cell)
    elif fingerprint(cell.source) == fingerprint(asked.cell.source) or (
        part.notebook.is_as_written(cell)
    ):
        part.end(await sending.send(cell, after.read_ahead.start if after else lambda: None))
    else:
        part.end(NotRun(_EDITED))


def _is_a_failure(state: State) -> bool:
    """Of the cell's own code. Stop in the tab is the user's decision, and ends any batch."""
    return isinstance(state, Ended) and (state.status == "error" or state.cause == "timeout")


async def _code_cells(notebook: Notebook, span: Span) -> list[Cell]:
    first, last = span.first, span.last
    if isinstance(first, str) or isinstance(last, str):
        ids = [cell.id for cell in await notebook.all_cells()]
        first, last = (_index(ids, end) for end in (first, last))
        if first and last is not None and last < first:
            raise BridgeError("Nothing was run: the range's last cell is above its first.")
    async with aclosing(notebook.walk(first or 0, last, outputs=False)) as walk:
        cells = [cell async for _, cell in walk if cell.is_code and not cell.is_temporary]
    if not cells:
        raise BridgeError("There is no code cell in that range. get_cells shows the cells.")
    return cells


def _index(ids: list[str], end: int | str | None) -> int | None:
    if isinstance(end, str) and end not in ids:
        raise NoSuchCell(end)
    return ids.index(end) if isinstance(end, str) else end


def _share_out(
    batch: Batch, tab: Tab, notebook: Notebook, cells: list[Cell], limit: float | None
) -> dict[CellRun, _Asked]:
    """Give the batch a run for each cell, and return those that it must send itself.

    A cell that an earlier call has queued or sent is joined, not run again.
    """
    # The same range again, as after a client's timeout, also shares the cells that have ended.
    ids = [cell.id for cell in cells]
    others = (run.parts for run in tab.runs.active() if isinstance(run, Batch))
    same = next((parts for parts in others if [part.cell_id for part in parts] == ids), ())
    shared = {part.cell_id: part for part in same if not isinstance(part.state, NotRun)}
    parts, own, comes_first = [], dict[CellRun, _Asked](), None
    for cell in cells:
        part = shared.get(cell.id) or going(tab, cell.id)
        if part and part.evidence and not part.is_of(cell.source):
            raise _refusal(cell.id, "its old code is still running, or part of a run that is")
        # A run that is still `Received` was called after this batch, which takes it on.
        if part is None or isinstance(part.state, Received):
            earlier = None if part else tab.runs.get(cell.id)
            part = part or CellRun(tab, notebook, cell.id, look, limit)
            own[part] = _Asked(cell, earlier, ReadAhead(part))
            comes_first = comes_first or (None if cell.is_blank else cell.id)
        elif comes_first:
            raise _refusal(cell.id, f"it is running or queued, ahead of cell {comes_first}")
        parts.append(part)
    for part in own:
        part.move_to(Queued())
        tab.runs.put(part)
    batch.parts = parts
    return own


def _withdraw_unsent(tab: Tab, own: dict[CellRun, _Asked]) -> None:
    """A cell that the batch never reached keeps the run that it had before."""
    for part, asked in own.items():
        part.cancel()
        if isinstance(part.state, NotRun) and tab.runs.get(part.cell_id) is part:
            tab.runs.forget(part)
            if asked.earlier:
                tab.runs.put(asked.earlier)


def _refusal(cell_id: str, why: str) -> BridgeError:
    return BridgeError(
        f"Nothing was run, because of cell {cell_id}: {why}. Call wait_for_run first."
    )
