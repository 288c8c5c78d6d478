"""The one way to run the bridge's own code on the Colab machine."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio

from colab_mcp.application.connection import Connection
from colab_mcp.application.machine.remote_code import needed_by, packed_source, version
from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.registry import Runs
from colab_mcp.domain.cells import TEMPORARY_MARK
from colab_mcp.domain.errors import (
    BridgeError,
    MachineReplaced,
    NoAnswer,
    NoProof,
    NoSuchCell,
    PageRefused,
)
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.remote_cell import Reply, cell_source, read_reply

FOLDER = "~/.colab-mcp"
"""All that the bridge keeps on the machine."""
JOBS_LOST = "The Colab machine that ran this job is gone, and its files with it."
# How long a step in a background run may take: the first may have to wait for a machine.
RUN_PATIENCE = 180.0
_TICKET_SECONDS = 5.0


class Machine:
    """What the bridge knows of the machine behind the tab."""

    def __init__(self, connection: Connection, runs: Runs) -> None:
        self.released = False
        """Whether it was released with no cell run since: a cell would start a new, billed one."""
        self.news: str | None = None
        """A change that the agent hasn't been told of."""
        self.machine_id: str | None = None
        self.kernel_id: str | None = None
        self._connection = connection
        self._runs = runs

    async def refuse_if_busy(self) -> None:
        await self._connection.notebook()
        if run := await self._runs.watched() or self._runs.busy():
            raise BridgeError(
                f"The kernel is busy with run {run.id}. Call wait_for_run on it, then try again.",
                busyWith=run.id,
            )

    @asynccontextmanager
    async def operation(self, patience: float = RUN_PATIENCE) -> AsyncIterator["Operation"]:
        """Hold the kernel, for steps that share one temporary cell."""
        notebook = await self._connection.notebook()
        async with self._runs.kernel.join():
            operation = Operation(self, notebook, patience)
            try:
                yield operation
            finally:
                with anyio.move_on_after(3, shield=True), suppress(BridgeError):
                    await operation.tidy()

    def notice(self, reply: Reply) -> bool:
        """Compare a reply with the last one, and return whether the machine is another."""
        replaced = bool(self.machine_id and reply.machine and reply.machine != self.machine_id)
        if replaced:
            self.news = (
                "The Colab machine was replaced since the bridge last looked: its files, "
                "variables, packages and jobs are gone."
            )
            self.lose_jobs()
        elif self.kernel_id not in (None, reply.kernel):
            self.news = self.news or (
                "The kernel restarted since the bridge last looked: variables are gone, files stay."
            )
        self.machine_id, self.kernel_id = reply.machine or self.machine_id, reply.kernel
        return replaced

    def lose_jobs(self) -> None:
        for run in self._runs.active():
            if run.kind == "job" and run.accepted:
                run.end("lost", JOBS_LOST)


class Operation:
    def __init__(self, machine: Machine, notebook: Notebook, patience: float) -> None:
        self.ticket: str | None = None
        """From the latest reply; so None until the kernel has answered once."""
        self.may_have_run = False
        """Whether the latest step reached the page's run, with no proof that it did nothing."""
        self._machine = machine
        self._notebook = notebook
        self._patience = patience
        self._within = _TICKET_SECONDS
        self._cell_id: str | None = None

    async def hello(self) -> Reply:
        return await self._step({})

    async def ask(self, function: str, **arguments: Any) -> Reply:
        """Call a function of `colab_mcp.remote` that changes nothing."""
        return await self._step(_request(function, arguments))

    async def do(self, function: str, data: bytes = b"", **arguments: Any) -> Reply:
        """Call one that must not happen if the cell is stranded and run later."""
        if self.ticket is None:
            await self.hello()
        for _ in range(4):
            guard = {"ticket": self.ticket, "within": self._within}
            reply = await self._step(_request(function, arguments) | guard, data)
            if not reply.stale:
                return reply
            # The reply proves that nothing was done, so this is no replay.
            self._within *= 4
        raise NoProof("Something else keeps using this kernel between the bridge's steps.")

    async def tidy(self) -> None:
        if self._cell_id:
            async with self._notebook.turns.join():
                await _discard(self._notebook, self._cell_id)
            self._notebook.swept = True

    async def _step(self, request: Json, data: bytes = b"") -> Reply:
        nonce = secrets.token_hex(6)
        needs = needed_by("journal") | needed_by(request.get("function", "journal").split(".")[0])
        request |= {"nonce": nonce, "mark": TEMPORARY_MARK, "version": version(), "needs": [*needs]}
        sources = {name: packed_source(name) for name in needs}
        self.may_have_run = False
        cell_id = await self._write(cell_source(packed_source("core"), request, sources, data))
        self._machine.released, self.may_have_run = False, True
        with anyio.move_on_after(self._patience) as waited:
            records = await self._notebook.page.run(cell_id)
        if waited.cancelled_caught:
            raise NoAnswer(
                f"The kernel didn't answer within {self._patience:.0f} s, so the outcome is "
                "unknown. It may be starting, or busy with a cell that the user ran. Try later."
            )
        reply = read_reply(records, nonce)
        if self._machine.notice(reply) and self.ticket:
            raise MachineReplaced("The Colab machine was replaced midway. Start again.")
        self.ticket, self.may_have_run = reply.ticket, not (reply.stale or reply.error)
        if reply.error:
            raise BridgeError(f"On the Colab machine: {reply.error}")
        return reply

    async def _write(self, source: str) -> str:
        notebook = self._notebook
        if self._cell_id:
            try:
                await notebook.page.update(self._cell_id, source, self._patience)
            except PageRefused:
                with suppress(NoSuchCell):
                    await notebook.find(self._cell_id)
                    raise
            else:
                return self._cell_id
        async with notebook.turns.join():
            for cell in () if notebook.swept else await notebook.all_cells():
                if cell.is_temporary:
                    await _discard(notebook, cell.id)
            notebook.swept = False
            self._cell_id = await notebook.add(source, "python")
        return self._cell_id


async def _discard(notebook: Notebook, cell_id: str) -> None:
    try:
        await notebook.remove(cell_id)
    except PageRefused:  # The page may insist on keeping one cell.
        await notebook.page.update(cell_id, "")


def _request(function: str, arguments: Json) -> Json:
    return {"function": function, "arguments": arguments}
