"""The one cell in which the bridge's own code runs, and getting that code's reply from the page."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import anyio

from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.waiting import abandon, first_of
from colab_mcp.domain.errors import (
    BridgeError,
    NoAnswer,
    NoSuchCell,
    PageError,
    PageRefused,
)
from colab_mcp.domain.evidence import lines_in
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.remote_cell import answers, progress_in
from colab_mcp.domain.timings import Timings

_LATE = 2.0


@dataclass
class Exchange:
    """One step's way through the cell."""

    nonce: str
    source: str
    patience: float
    """How long it may take to show a sign of life, as while a machine starts."""
    is_small: bool
    """Whether its cell may be read, and its run requested again, at little cost."""
    takes: float = 0.0
    """How many seconds it is meant to take."""
    least_patience: float = 0.0
    """For which it isn't given up, though it has shown a sign of life and then no more."""
    requests: int = 0
    """How often the page was asked to run it."""
    records: Sequence[Json] = ()
    """What the page last gave for it."""


class BridgeCell:
    """The first step adds it. Only whoever has the kernel's turn uses it."""

    def __init__(self, notebook: Notebook, timings: Timings) -> None:
        self.notebook = notebook
        self._timings = timings
        self._may_have_strays = True
        """Whether a dropped tab or an ended process may have left a cell."""
        self.is_in_notebook = False
        """From when it is added until the page has said that it is removed."""
        self._answered: str | None = None
        """The nonce of the step that the cell holds, if that step was answered."""
        self._page_keeps_order = True

    async def exchange(self, step: Exchange) -> Sequence[Json]:
        """Put the step in the cell and run it: in one trip, where the page keeps their order.

        If the run overtakes the edit, it repeats the previous step. That does nothing, since that
        step was only a question or has spent its ticket, and its reply shows what happened.
        """
        previous, self._answered, own = self._answered, None, self.notebook.own_id
        if previous and own and self._page_keeps_order and self.notebook.answers_runs:
            records = await self._edit_and_run(own, step)
            if records is not None and not answers(records, previous):
                return self._noted(records, step)
            self._page_keeps_order &= records is None
        own = await self._write(step)
        if not (shown := await self._reply(own, step, self._request(own, step))):
            await self._outputs(None)  # A page may take calls for a cell that is gone.
        return self._noted(shown, step)

    async def shows_release(self, step: Exchange, machine_id: str | None) -> bool:
        """Whether the kernel's hooks said, under an unanswered step, that this machine is going."""
        records = step.records
        with anyio.move_on_after(self._timings.compare):
            records = records or await self._outputs(None)
        return any(
            line.kind == "releasing" and (machine_id or "") in line.detail
            for line in lines_in(records)
        )

    async def remove(self) -> None:
        if not self.is_in_notebook:
            return
        cell_id, self._answered = self.notebook.own_id, None
        with anyio.move_on_after(3, shield=True), suppress(BridgeError):
            async with self.notebook.turn():
                # Without an id, the call that added it was cancelled or went unanswered.
                await (self._discard(cell_id) if cell_id else self._sweep())
            self.is_in_notebook = False
        self.notebook.own_id = None

    async def remove_strays(self) -> None:
        with suppress(BridgeError):
            async with self.notebook.turn():
                await self._sweep()

    def _noted(self, records: Sequence[Json], step: Exchange) -> Sequence[Json]:
        self._answered = step.nonce if answers(records, step.nonce) else None
        step.records = records
        return records

    async def _edit_and_run(self, cell_id: str, step: Exchange) -> Sequence[Json] | None:
        """None if the edit or the run came to nothing, as when the user has deleted the cell."""
        edit = asyncio.ensure_future(self.notebook.page.update(cell_id, step.source, step.patience))
        request = self._request(cell_id, step)
        try:
            await first_of(edit)
            with suppress(PageRefused):
                edit.result()
                return await self._reply(cell_id, step, request) or None
            await first_of(request, seconds=self._timings.step)
            step.requests -= bool(edit.exception())
            return None
        finally:
            abandon(edit)
            abandon(request)

    def _request(self, cell_id: str, step: Exchange) -> "asyncio.Future[list[Json]]":
        step.requests += 1
        return asyncio.ensure_future(self.notebook.page.run(cell_id))

    async def _reply(
        self, cell_id: str, step: Exchange, request: "asyncio.Future[list[Json]]"
    ) -> Sequence[Json]:
        """The page may never answer a run, so a late reply is looked for in the cell.

        Any step but a small one may hold megabytes, and is read only when its time is up.
        """
        timings, began, again = self._timings, time.monotonic() + step.takes, None
        give_up, shown = began + step.patience, ""
        pause = step.takes + _LATE if step.is_small else step.patience
        pause = pause if self.notebook.answers_runs else 0.05
        try:
            while True:
                await first_of(request, seconds=min(pause, give_up - time.monotonic()))
                outputs = () if request.done() else await self._outputs(request)
                if has_reply := answers(outputs, step.nonce):
                    await first_of(request, seconds=0.5 if self.notebook.answers_runs else 0)
                if request.done():
                    return request.result()
                if has_reply:
                    self.notebook.answers_runs &= again is not None
                    return outputs
                now, pause = time.monotonic(), min(pause * 2, timings.step / 3)
                if self.notebook.own_id != cell_id:
                    raise NoAnswer("The bridge's cell was deleted, so the outcome is unknown.")
                if (progress := progress_in(outputs)) not in ("", shown):
                    shown = progress
                    give_up = max(began + step.least_patience, now + timings.step)
                elif now >= give_up:
                    raise NoAnswer(
                        f"The kernel didn't answer within {now - began:.0f} s, so the outcome is "
                        "unknown. It may be starting, or busy with a cell that the user ran: Stop "
                        "in the tab frees it."
                    )
                elif step.is_small and not (again or shown) and now > began + timings.step / 2:
                    again = self._request(cell_id, step)  # The first may have been lost.
        finally:
            abandon(request)
            abandon(again)

    async def _outputs(self, request: "asyncio.Future[list[Json]] | None") -> Sequence[Json]:
        """On a slow link the read queues behind a reply that is on its way, and isn't needed."""
        read = asyncio.ensure_future(self.notebook.read_own())
        try:
            await first_of(read, request)
            return read.result().outputs if read.done() else ()
        except NoSuchCell:
            self.notebook.own_id = None
        except PageError:
            pass
        finally:
            abandon(read)
        return ()

    async def _write(self, step: Exchange) -> str:
        if own := self.notebook.own_id:
            try:
                await self.notebook.page.update(own, step.source, step.patience)
                return own
            except PageRefused:
                with suppress(NoSuchCell):
                    await self.notebook.read_own()
                    raise
        async with self.notebook.turn():
            if self._may_have_strays or self.is_in_notebook:
                await self._sweep()
            self.is_in_notebook = True
            return await self.notebook.add_own(step.source)

    async def _sweep(self) -> None:
        for cell in await self.notebook.all_cells():
            if cell.is_temporary:
                await self._discard(cell.id)
        self._may_have_strays = False

    async def _discard(self, cell_id: str) -> None:
        try:
            await self.notebook.remove(cell_id)
        except PageRefused:  # The page may insist on keeping one cell.
            await self.notebook.page.update(cell_id, "")
