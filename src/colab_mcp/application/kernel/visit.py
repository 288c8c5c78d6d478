"""The one way to run the bridge's own code on the Colab machine."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import anyio
import anyio.lowlevel

from colab_mcp.application.kernel.remote_code import needed_by, packed_source, version
from colab_mcp.application.notebook.notebook import Notebook, together
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.cells import TEMPORARY_MARK
from colab_mcp.domain.errors import (
    BridgeError,
    DriveNotMounted,
    MachineReplaced,
    NoAnswer,
    NoProof,
    NoSuchCell,
    PageError,
    PageRefused,
    RemoteError,
)
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.remote_cell import Reply, answers, cell_source, read_reply

RUN_PATIENCE = 180.0
"""How long a step of a run may take: the first may have to wait for a machine."""
_TICKET_SECONDS = 5.0
_LATE = 2.0


class Visit:
    """Steps that share one temporary cell, which the first adds and `async with` removes.

    Whoever makes one holds the kernel, or is asking about the cell that does.
    """

    def __init__(self, tab: Tab, notebook: Notebook, patience: float = RUN_PATIENCE) -> None:
        self.door = tab
        self.ticket: str | None = None
        """From the latest reply; so None until the kernel has answered once."""
        self.may_have_run = False
        """Whether the latest step reached the page's run, with no proof that it did nothing."""
        self._notebook = notebook
        self._patience = patience
        self._within = _TICKET_SECONDS
        self._nonce = ""
        self._has_added = False
        self._cell_id: str | None = None
        self._answered: str | None = None
        """The nonce of the step that the cell holds, if that step was answered."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if not self._has_added:
            return
        notebook = self._notebook
        was_swept, notebook.swept = notebook.swept, False
        with anyio.move_on_after(3, shield=True), suppress(BridgeError):
            async with notebook.turns.join():
                # Without an id, the call that added it was cancelled or went unanswered.
                await (_discard(notebook, self._cell_id) if self._cell_id else _sweep(notebook))
            notebook.swept = was_swept or not self._cell_id

    async def hello(self) -> Reply:
        return await self._call({})

    async def give_way(self) -> None:
        """Let whoever is queued for the kernel go first."""
        await anyio.lowlevel.checkpoint()

    async def peek(self, function: str, **arguments: Any) -> Any:
        """Ask something while another visit may be under way, leaving its ticket alone."""
        return (await self._call(_request(function, arguments) | {"peek": True})).value

    async def ask(self, function: str, **arguments: Any) -> Reply:
        """Call a function of `colab_mcp.remote` that changes nothing."""
        return await self._call(_request(function, arguments))

    async def do(self, function: str, data: bytes = b"", **arguments: Any) -> Reply:
        """Call one that must not happen if the cell is stranded and run later."""
        if self.ticket is None:
            await self.hello()
        return await self._call(_request(function, arguments), data, with_ticket=True)

    async def _call(self, request: Json, data: bytes = b"", *, with_ticket: bool = False) -> Reply:
        for _ in range(5):
            guard = {"ticket": self.ticket, "within": self._within} if with_ticket else {}
            reply = await self._step(request | guard, data)
            if not reply.stale:
                return reply
            # The reply proves that nothing was done, so this is no replay.
            self._within *= 4 if with_ticket else 1
        raise NoProof("Something else keeps using this kernel between the bridge's steps.")

    async def _step(self, request: Json, data: bytes) -> Reply:
        tab, nonce = self.door, secrets.token_hex(6)
        self.may_have_run, self._nonce = False, nonce
        records = await self._run(self._source(request | {"nonce": nonce}, data))
        reply = read_reply(records, nonce)
        self._answered = nonce
        if tab.machines.identify(tab, reply) and self.ticket:
            raise MachineReplaced("The Colab machine was replaced midway. Start again.")
        if reply.remade:
            tab.tell(f"The working folder {reply.remade} had been deleted, and was made again.")
        self.ticket = reply.ticket or self.ticket
        self.may_have_run = not (reply.stale or reply.error)
        if reply.error:
            kind = DriveNotMounted if reply.error_type == "NotMounted" else RemoteError
            raise kind(f"On the Colab machine: {reply.error.rstrip('.')}.")
        return reply

    def _source(self, request: Json, data: bytes) -> str:
        kernel = self.door.machine.kernel
        needs = needed_by("journal") | needed_by(request.get("function", "journal").split(".")[0])
        request |= {"mark": TEMPORARY_MARK, "version": version(), "needs": sorted(needs)}
        if kernel.witness:
            request["witness"] = kernel.witness
        # The kernel may have restarted since an earlier visit, and this spares a second try.
        sent = kernel.modules if self.ticket else frozenset()
        sources = {name: packed_source(name) for name in sorted(needs - sent)}
        return cell_source(packed_source("core"), request, sources, data)

    async def _run(self, source: str) -> Sequence[Json]:
        """Put `source` in the cell and run it: in one trip, where the page keeps their order.

        If the run overtakes the edit, it repeats the previous step. That does nothing, since that
        step was only a question or has spent its ticket, and its reply shows what happened.
        """
        notebook, previous, self._answered = self._notebook, self._answered, None
        if not (previous and self._cell_id and notebook.keeps_order):
            await self._write(source)
            return await self._request_run()
        edit = notebook.page.update(self._cell_id, source, self._patience)
        edited, records = await together([edit, self._request_run()])
        if isinstance(edited, PageRefused):
            await self._write(source)
            return await self._request_run()
        if isinstance(records, PageRefused):
            raise records
        if not records or answers(records, previous):
            notebook.keeps_order = False
        return await self._request_run() if answers(records or (), previous) else records or ()

    async def _request_run(self) -> Sequence[Json]:
        assert self._cell_id
        self.door.machine.will_run_cell()
        self.may_have_run = True
        request = asyncio.ensure_future(self._notebook.page.run(self._cell_id))
        try:
            with anyio.move_on_after(self._patience):
                return await self._reply_or_output(request, self._cell_id)
        finally:
            if not request.cancel() and not request.cancelled():
                request.exception()  # Otherwise asyncio would log it as never retrieved.
        raise NoAnswer(
            f"The kernel didn't answer within {self._patience:.0f} s, so the outcome is unknown. "
            "It may be starting, or busy with a cell that the user ran: Stop in the tab frees it."
        )

    async def _reply_or_output(
        self, request: "asyncio.Future[list[Json]]", cell_id: str
    ) -> Sequence[Json]:
        """The page may never answer a run, so a late reply is looked for in the cell.

        Past the first step the cell may hold megabytes, and is read only on a page known for that.
        """
        notebook = self._notebook
        pause = _LATE if notebook.answers_runs else 0.05
        while not (notebook.answers_runs and self.ticket):
            if (await asyncio.wait([request], timeout=pause))[0]:
                break
            pause = min(pause * 2, 60)
            with suppress(PageError, NoSuchCell):
                outputs = (await notebook.find(cell_id, outputs=True)).outputs
                if answers(outputs, self._nonce):
                    if (await asyncio.wait([request], timeout=0.5 * notebook.answers_runs))[0]:
                        break
                    notebook.answers_runs = False
                    return outputs
        return await request

    async def _write(self, source: str) -> None:
        notebook, self.may_have_run = self._notebook, False
        if self._cell_id:
            try:
                await notebook.page.update(self._cell_id, source, self._patience)
                return
            except PageRefused:
                with suppress(NoSuchCell):
                    await notebook.find(self._cell_id)
                    raise
        async with notebook.turns.join():
            if not notebook.swept:
                await _sweep(notebook)
            self._has_added, self._cell_id = True, None
            self._cell_id = await notebook.add(source, "python")


async def _sweep(notebook: Notebook) -> None:
    """Remove the temporary cells that a dropped tab or an ended process left behind."""
    for cell in await notebook.all_cells():
        if cell.is_temporary:
            await _discard(notebook, cell.id)
    notebook.swept = True


async def _discard(notebook: Notebook, cell_id: str) -> None:
    try:
        await notebook.remove(cell_id)
    except PageRefused:  # The page may insist on keeping one cell.
        await notebook.page.update(cell_id, "")


def _request(function: str, arguments: Json) -> Json:
    return {"function": function, "arguments": arguments}
