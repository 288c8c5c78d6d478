"""A range of cells as one run. Each cell is a run of its own, which the batch lets go in turn."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from colab_mcp.application.kernel.door import Door
from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.run import Run, new_id
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.run import Broke, Event, Inconclusive, Judged, Phase, Vanished, sentences


class Batch(Run):
    is_code = True

    def __init__(
        self,
        door: Door,
        read_range: Callable[[Notebook], Awaitable[list[Cell]]],
        keep_going: bool,
        limit: float | None,
    ) -> None:
        super().__init__(new_id("cells"), door.timings, if_lost="No later cell was run.")
        self.keep_going = keep_going
        self.limit = limit
        self.parts: Sequence[CellRun] = ()
        self.current: CellRun | None = None
        self.read_range = read_range
        self._door = door

    @property
    def request(self) -> tuple[list[str], bool, float | None]:
        return [part.cell_id for part in self.parts], self.keep_going, self.limit

    def holdings(self) -> list[object]:
        return [part.holdings() for part in self.parts]

    def move_on_to(self, part: CellRun | None) -> None:
        """Whoever watches the batch watches its current cell."""
        for _ in range(self.watchers):
            if self.current:
                self.current.end_watch()
            if part:
                part.begin_watch()
        self.current = part

    def begin_watch(self) -> None:
        super().begin_watch()
        if self.current:
            self.current.begin_watch()

    def end_watch(self) -> None:
        super().end_watch()
        if self.current:
            self.current.end_watch()

    async def catch_up(self) -> None:
        await super().catch_up()
        if current := self.current:
            await current.catch_up()
            self.looked_at = current.looked_at
            if current.over and current is self.parts[-1]:
                await self.changed.wait(self.timings.held / 10)
                await super().catch_up()

    async def stop(self) -> None:
        """Spare the queued cells. The batch ends when the one that is running does."""
        self.ask_to_stop()
        for part in self.parts:
            if not part.state.has_begun or part.origin == "joined":
                part.ask_to_stop()
        if self.current and self.current.state.has_begun and self.current.needs_kernel:
            await self.current.stop()
            await self.catch_up()
        else:
            await super().stop()

    async def is_as_asked(self) -> bool:
        cells = await self.read_range(await self._door.notebook()) if self.parts else []
        return [cell.id for cell in cells] == self.request[0] and all(
            part.stands_for(cell) for part, cell in zip(self.parts, cells, strict=True)
        )

    def goes_on_after(self, part: CellRun) -> bool:
        """Stop in the tab is the user's decision, and ends any batch."""
        outcome = part.state.outcome
        is_failure = outcome and (outcome.status == "error" or outcome.cause == "timeout")
        may_go_on = self.keep_going and outcome and outcome.cause != "setup"
        return part.status == "ok" or bool(may_go_on and is_failure)


def status_in_batch(part: CellRun) -> str:
    if part.state.has_begun or part.state.phase is Phase.REFUSED:
        return part.status
    return "notRun" if part.over or part.is_stopping else "queued"


def ended_at(part: CellRun) -> Event:
    """What becomes of a batch that goes no further than `part`."""
    state = part.state
    note = sentences(f"Ended at cell {part.id}.", state.note)
    if state.outcome:
        return replace(state.outcome, note=note)
    if state.status == "unconfirmed":
        return Inconclusive(f"{note} Give it that cell's id.")
    if state.status == "error":
        return Broke(note, facts=state.facts)
    return Vanished(note) if state.status == "lost" else Judged(note, status="stopped")
