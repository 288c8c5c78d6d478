"""One run of one cell, and the evidence that has been gathered on it."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Literal

from colab_mcp.application.kernel.door import Door
from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.run import Run, new_id
from colab_mcp.application.waiting import fulfil
from colab_mcp.domain.cells import Cell, normalized
from colab_mcp.domain.errors import NoSuchCell, UnknownShape
from colab_mcp.domain.evidence import Evidence, exception_in, line_in
from colab_mcp.domain.ports import SentCells
from colab_mcp.domain.run import Judged

NOT_SENT = "The cell was not run."
_IF_LOST = "The cell may still be running: once re-paired, wait_for_run on its id picks it up."
# A throttled tab can take minutes over a large output, and a second read would only queue behind.
_READ_DEADLINE = 120.0

Origin = Literal["sent", "joined", "found", "watched"]
"""How the bridge came by a run. It sent the cell; or it was asked to, but the cell was running
already; or it found the cell in the notebook; or it found it, and has seen it unfinished."""


class CellRun(Run):
    is_code = True
    is_polled = True

    def __init__(
        self,
        door: Door,
        notebook: Notebook,
        sent_cells: SentCells,
        cell_id: str | None,
        limit: float | None = None,
    ) -> None:
        """`cell_id` is None for new code, until the page has named its cell."""
        super().__init__(cell_id or new_id("code"), door.timings)
        self.door = door
        self.notebook = notebook
        self.sent_cells = sent_cells
        self.limit = limit
        self.origin: Origin = "sent"
        self.evidence: Evidence | None = None
        """None until the cell is sent or watched."""
        self.sent_at: float | None = None
        """When any bridge sent it. By the wall clock, which goes on while this computer sleeps."""
        self.followed_since = 0.0
        """When this bridge last began to follow it, by the same clock."""
        self.count_when_queued: int | None = None
        self.was_asked_again = False
        """Whether a call has joined it since its sync, and expects its own edits to be run."""
        self._kernel_changes = 0
        self._stop_asking: asyncio.Future[None] | None = None
        self._public_id: str | None = None
        if cell_id:
            self.facts["cellId"] = cell_id

    @property
    def id(self) -> str:
        """The cell's id; or a stand-in for good, if one was asked for before the cell had any."""
        self._public_id = self._public_id or self.cell_id or self._id
        return self._public_id

    @property
    def names(self) -> set[str]:
        return {self._id, self.cell_id or self._id}

    @property
    def cell_id(self) -> str:
        return str(self.facts.get("cellId", ""))

    @property
    def gathered(self) -> Evidence:
        """Its evidence, for those who know that it has been sent or watched."""
        assert self.evidence
        return self.evidence

    @property
    def is_releasing(self) -> bool:
        """Whether it has called `unassign()`, and that release waits for the results."""
        return bool(self.evidence and self.evidence.release == "waiting")

    @property
    def is_in_another_kernel(self) -> bool:
        """Whether the tab's kernel is known to have changed since the evidence began."""
        return self._kernel_changes != self.door.kernel_changes

    @property
    def has_no_machine(self) -> bool:
        """Whether a question about it would go to a new machine, because of a release."""
        return self.door.machine.may_be_released or self.gathered.has_released

    @property
    def is_going(self) -> bool:
        """Whether a call asked for it, and it has no outcome yet."""
        return self.needs_kernel and self.origin in ("sent", "joined")

    def holdings(self) -> list[object]:
        before = self.evidence.before if self.evidence else Cell("", "", "")
        return [*self.records, before.source, *before.outputs]

    def advice_if_lost(self) -> str:
        return _IF_LOST if self.state.has_begun else NOT_SENT

    def stands_for(self, cell: Cell) -> bool:
        """Whether it is of the cell as that is now, or will be. A blank one ends unsent."""
        if self.evidence:
            return self.is_of(cell.source)
        return cell.is_blank or not self.state.outcome

    def is_of(self, source: str) -> bool:
        """Whether this is the source that it ran, but for what an editor may have tidied."""
        return bool(self.evidence and normalized(self.evidence.before.source) == normalized(source))

    def verdict_on(self, cell: Cell) -> Judged | None:
        """How it ended, if it is still the cell's last run."""
        left = self.evidence and (self.evidence.after or self.evidence.before)
        is_last = left and left.count == cell.count and self.is_of(cell.source)
        return self.state.outcome if is_last else None

    def begin(self, evidence: Evidence, origin: Origin, sent_at: float | None) -> None:
        self.evidence, self.origin, self.sent_at, self.records = evidence, origin, sent_at, ()
        self._kernel_changes = self.door.kernel_changes

    def adopt(self, cell: Cell, origin: Origin) -> None:
        """Take what the cell shows for this run's own, unless it is from before it was sent."""
        sent = self.sent_cells.find(cell)
        # A page that lags may still show the traceback of the run before.
        stale = cell.outputs if sent and exception_in(cell.outputs[-1:]) else ()
        before = Cell(cell.id, cell.kind, cell.source, stale, sent.old_count if sent else None)
        is_rewritten = origin == "joined" and not sent and self.notebook.was_rewritten(cell)
        evidence = Evidence(before, was_started=bool(sent), was_rewritten=is_rewritten)
        self.begin(evidence, origin, sent.time if sent else None)
        self.take(evidence.with_read(cell))

    def watch_in(self, notebook: Notebook) -> None:
        """After a new pairing, nothing says yet that the cell with this id is the same one."""
        if notebook is not self.notebook or self.origin == "found":
            self.notebook, self.origin = notebook, "found"
            self.evidence = self.evidence and replace(self.evidence, after=None)
        else:
            self.origin = "watched"
        self.facts.pop("pageSaid", None)
        self.stop_asked, self._stop_asking = asyncio.Future(), None

    async def read(self) -> Cell:
        """Read the cell, and take in what it shows."""
        try:
            cell = await self.notebook.find(self.cell_id, outputs=True, deadline=_READ_DEADLINE)
        except UnknownShape as error:
            self.facts |= error.facts
            raise
        if self.evidence:
            self.take(self.evidence.with_read(cell))
        return cell

    def take(self, evidence: Evidence) -> None:
        # In a cell that was only found, the line may be about an earlier machine.
        is_of_this_machine = self.origin != "found" and not self.is_in_another_kernel
        if is_of_this_machine and evidence.release != self.gathered.release:
            if evidence.has_released:
                self.door.machine.note_release()
            elif evidence.release == "kept":
                self.door.machine.release = None
        self.evidence, self.looked_at = evidence, time.monotonic()
        if evidence.outputs or evidence.count:
            # The status says what the kernel's own lines do.
            self.records = [record for record in evidence.outputs if not line_in(record)]

    @contextmanager
    def asking(self) -> Iterator["asyncio.Future[None]"]:
        """Within this the cell is over and only the kernel's word is missing, so a stop works."""
        self._stop_asking = stop = self._stop_asking or asyncio.Future()
        try:
            yield stop
        finally:
            self._stop_asking = stop if stop.done() else None

    async def stop(self) -> None:
        """Only the user can stop a cell that is running. One that isn't will not be sent."""
        if self._stop_asking and not self.over:
            fulfil(self._stop_asking)
            await super().stop()
        elif self.state.has_begun and not self.state.outcome:
            if self.origin == "joined":
                self.ask_to_stop()
            await self.catch_up()
        else:
            await super().stop()

    async def is_as_asked(self) -> bool:
        with suppress(NoSuchCell):
            if self.evidence:
                return self.is_of((await (await self.door.notebook()).find(self.cell_id)).source)
        return True
