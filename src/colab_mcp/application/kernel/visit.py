"""One turn at the kernel: steps of the bridge's own code, and the user's cells between them.

Every request to run a cell passes the billing guard here.
"""

import asyncio
import math
import random
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

import anyio

from colab_mcp.application.kernel.bridge_cell import BridgeCell, Exchange
from colab_mcp.application.kernel.machine import Kernel
from colab_mcp.application.kernel.remote_code import needed_by, packed_source, version
from colab_mcp.application.waiting import first_of
from colab_mcp.domain.errors import (
    DriveNotMounted,
    ForeignKernel,
    Interrupted,
    MachineReplaced,
    NoAnswer,
    NoProof,
    PageError,
    Released,
    RemoteError,
    TabLost,
)
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.remote_cell import Reply, cell_source, read_reply

if TYPE_CHECKING:
    from colab_mcp.application.kernel.door import Door, Holder

_RELEASE = "releases.release"
_STRAY_KEPT = (
    "Looking for it started a new machine, which may be billed, and nothing shows that the "
    "bridge's release of it worked. The user can end it under Runtime > Manage sessions."
)
_CALLED_OFF = (
    "An earlier runtime.unassign() was still waiting for its results to come home, and this call "
    "has called it off. So it has not released the machine, as release_runtime does."
)
_STRAY = "Looking for it started a new machine, which the bridge has released again."


class Visit:
    """`async with` removes the bridge's cell and leaves the queue. Steps wait for the turn."""

    def __init__(
        self, door: "Door", cell: BridgeCell, holder: "Holder | None", *, asked: bool
    ) -> None:
        self.door = door
        self.notebook = cell.notebook
        self.holder = holder
        self.ticket: str | None = None
        """From the latest reply; so None until the kernel has answered once."""
        self.wants_new_machine = False
        """Whether a machine that its own steps start is of use, though no call asked for it."""
        self.joined_at = time.monotonic()
        self._asked_at = self.joined_at if asked else -math.inf
        self._cell = cell
        self._place = door.machine.queue.join(self)
        self._within = door.timings.ticket
        self._stop: asyncio.Future[None] | None = None
        self._gives_way = True
        self._unanswered: Exchange | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.tidy()
        finally:
            self.leave()

    @property
    def turn(self) -> "asyncio.Future[None]":
        return self._place.turn

    @property
    def behind(self) -> list["Visit"]:
        """Those that wait for this one, if it has the turn."""
        return [place.holder for place in self._place.queue.places if not place.turn.done()]

    @property
    def is_asked(self) -> bool:
        return self._asked_at > -math.inf

    @property
    def may_have_run(self) -> bool:
        """Whether the latest step reached the page's run, with no word on what came of it."""
        return bool(self._unanswered and self._unanswered.requests)

    @contextmanager
    def until(self, stop: "asyncio.Future[None]") -> Iterator[None]:
        """Within this, a stop ends any wait for the kernel with `Interrupted`."""
        outer, self._stop = self._stop, stop
        try:
            yield
        finally:
            self._stop = outer

    @contextmanager
    def keeping_the_turn(self) -> Iterator[None]:
        """Within this, it gives way to nobody."""
        self._gives_way = False
        try:
            yield
        finally:
            self._gives_way = True

    async def wait_for_turn(self) -> None:
        if not self.turn.done():
            await first_of(self.turn, self._stop)
        if self._stop and self._stop.done():
            raise Interrupted

    async def give_way(self) -> None:
        """Let those who are waiting go first."""
        if self.behind and self._gives_way:
            await self.tidy()
            self.leave()
            self._place = self.door.machine.queue.join(self)
            await self.wait_for_turn()

    async def tidy(self) -> None:
        """Take the bridge's cell out of the notebook. A later step adds it again."""
        if self.turn.done() and not self.door.keeps_cell:
            await self._cell.remove()

    def leave(self) -> None:
        self._place.leave()

    def run_cell(self, cell_id: str) -> "asyncio.Future[list[Json]]":
        """Send the user's cell. Whatever follows it in this visit is the bridge's own doing."""
        self.pass_billing_guard()
        self.door.machine.note_work()
        self._asked_at, self.ticket = -math.inf, None
        return asyncio.ensure_future(self.notebook.page.run(cell_id))

    async def hello(self) -> Reply:
        return await self._call({})

    async def ask(self, function: str, **arguments: Any) -> Reply:
        """Call a function of `colab_mcp.remote` that changes nothing."""
        return await self._call({"function": function, "arguments": arguments})

    async def probe(self, function: str, patience: float, **arguments: Any) -> Reply:
        """Ask a kernel that may be busy. It holds the question, or the page turns it away.

        An argument named `seconds` is how long the function is meant to take.
        """
        self.ticket = None
        return await self._call({"function": function, "arguments": arguments}, b"", patience)

    async def hold(self, function: str, **arguments: Any) -> Reply:
        """As `do`, for a function that keeps the kernel for as long as it goes on printing."""
        await self.hello()
        request = {"function": function, "arguments": arguments, "ticket": ""}
        return await self._call(request, b"", self.door.timings.hold)

    async def do(self, function: str, data: bytes = b"", **arguments: Any) -> Reply:
        """Call one that must not happen if the cell is stranded and run later."""
        if self.ticket is None:
            await self.hello()
        return await self._call({"function": function, "arguments": arguments, "ticket": ""}, data)

    async def release(self) -> bool:
        """Give the machine back. Returns whether it answered, which one that goes may not.

        The machine counts as released only if the kernel said that it began on that.
        """
        # A call that comes while the bridge gives a machine back unasked is for the next machine.
        machine, at = self.door.machine, None if self.is_asked else time.monotonic()
        try:
            with anyio.move_on_after(self.door.timings.step / 2), suppress(PageError):
                await self.do(_RELEASE)
                self.door.machine.note_release(at)
                return True
            if (step := self._unanswered) and await self._cell.shows_release(step, machine.id):
                machine.note_release(at)
        except BaseException:
            # After a cancel or a drop the machine may be gone, and a step would start another.
            if self.may_have_run:
                machine.note_release(at, is_confirmed=False)
            raise
        return False

    async def finds_another_machine(self) -> bool:
        """A look that is no use of the machine, so one that it starts can be given back."""
        machine, asked_at, self._asked_at = self.door.machine, self._asked_at, -math.inf
        await self.hello()
        self._asked_at = asked_at
        return machine is not self.door.machine and machine.was_replaced

    async def release_if_unwanted(self, released_at: float = -math.inf) -> None:
        """For a machine that the bridge's own cell started, and that nothing else has used."""
        self._stop = None
        if not any(visit._wants_machine(released_at) for visit in self.behind):
            with suppress(RemoteError, TabLost):  # The socket may go with the machine.
                await self.release()
            machine = self.door.machine
            self.door.tell(_STRAY if machine.released else _STRAY_KEPT)
            if self.may_have_run and not machine.released:  # Another step could start another.
                machine.note_release(is_confirmed=False)

    async def _call(self, request: Json, data: bytes = b"", patience: float | None = None) -> Reply:
        await self.wait_for_turn()
        for attempt in range(5):
            # After an answer a machine is running, whichever it is, so a second try starts none.
            if not attempt:
                self.pass_billing_guard()
            if "ticket" in request:
                request |= {"ticket": self.ticket, "within": self._within}
            try:
                reply = await self._step(request, data, patience)
            except ForeignKernel:
                # A kernel that dies under a step may leave only a thread's text for an answer.
                if self.ticket:
                    raise NoProof("The bridge's code gave no reply. Try again.") from None
                if not attempt and self.door.machine.kernel.id:
                    continue
                foreign = Kernel(is_foreign=True, next_count=0, heard_at=time.time())
                self.door.machine.kernel = foreign
                raise
            if reply and not reply.stale:
                # Nobody has taken it over, and the work that is now asked for wants the machine.
                if reply.release_waits and self.is_asked:
                    await self.do("releases.take_over")
                    self.door.tell(_CALLED_OFF)
                return reply
            # The reply proves that nothing was done, so this is no replay.
            self._within *= 4 if reply and "ticket" in request else 1
        raise NoProof("The page is too slow between the bridge's steps.")

    async def _step(self, request: Json, data: bytes, patience: float | None) -> Reply | None:
        """None if the kernel doesn't have the bridge's code, so that nothing was done."""
        door, nonce, is_first = self.door, secrets.token_hex(6), self.ticket is None
        usual = door.timings.first_step if is_first else door.timings.step
        source = self._source(request | {"nonce": nonce}, data)
        takes = request["arguments"].get("seconds", 0) if patience else 0
        is_small = is_first or patience is not None
        step = Exchange(nonce, source, patience or usual, is_small, takes, patience or 0)
        self._unanswered = step
        is_once = patience is not None or request.get("function") == _RELEASE
        kernel, door.machine.kernel.next_count = door.machine.kernel.id, None
        reply = read_reply(await self._taking_turns(step, is_once=is_once), nonce)
        is_stale_elsewhere = reply is None or (reply.stale and reply.kernel != kernel)
        if is_stale_elsewhere and "ticket" in request and step.requests > 1:
            raise NoAnswer("The kernel restarted under a step, so its outcome is unknown.")
        self._unanswered = None
        if reply is None:
            door.machine.kernel.modules = frozenset()
            return None
        released_at = door.machine.release.at if door.machine.release else -math.inf
        # With no earlier machine to compare it with, its age shows that this visit started it.
        is_young = (reply.unused_for or math.inf) < time.monotonic() - self.joined_at
        is_new = is_young and not door.machine.id and door.machine.used_at == -math.inf
        self.ticket, is_replaced = reply.ticket, door.machines.identify(door, reply)
        if self.is_asked and (is_first or not is_replaced):
            door.machine.used_at = time.monotonic()
        if is_replaced or is_new:
            await self._on_another_machine(reply, is_first, released_at)
        if reply.remade:
            door.tell(f"The working folder {reply.remade} had been deleted, and was made again.")
        if reply.error:
            kind = DriveNotMounted if reply.error_type == "NotMounted" else RemoteError
            raise kind(f"On the Colab machine: {reply.error.rstrip('.')}.")
        return reply

    async def _taking_turns(self, step: Exchange, *, is_once: bool) -> Sequence[Json]:
        """A page may turn a run away while another bridge has the kernel, so the step is offered
        again. The kernel answers a step that it has done with its first reply.
        """
        give_up = time.monotonic() + (0 if is_once else self.door.timings.take_turns)
        with self._unless_stopped():
            while True:
                if step.requests:
                    self.pass_billing_guard()
                if (records := await self._cell.exchange(step)) or time.monotonic() >= give_up:
                    return records
                await anyio.sleep(random.uniform(0.02, 0.06) * 1.6**step.requests)
        raise Interrupted

    @contextmanager
    def _unless_stopped(self) -> Iterator[None]:
        """A step that is under way gets a moment to finish, so that its outcome is known."""
        stop = self._stop or asyncio.Future()

        def hurry(_: object) -> None:
            scope.deadline = anyio.current_time() + self.door.timings.grace

        with anyio.CancelScope() as scope:
            stop.add_done_callback(hurry)
            try:
                yield
            finally:
                stop.remove_done_callback(hurry)

    def _wants_machine(self, released_at: float) -> bool:
        """Whatever was queued before a release doesn't want the next machine."""
        return self._asked_at > released_at or (self.wants_new_machine and released_at < 0)

    async def _on_another_machine(self, reply: Reply, is_first: bool, released_at: float) -> None:
        if not is_first:  # The call that wanted a machine ends here.
            self._asked_at = -math.inf
        is_unwanted = not self._wants_machine(released_at)
        if is_unwanted and reply.stale:
            await self.hello()
        if is_unwanted and self.door.machine.kernel.is_unused:
            await self.release_if_unwanted(released_at)
            raise MachineReplaced("The Colab machine is gone, and its files with it.")
        if not is_first:
            raise MachineReplaced("The Colab machine was replaced midway. Start again.")

    def pass_billing_guard(self) -> None:
        machine = self.door.machine
        if machine.release and self._asked_at < machine.release.at:
            raise Released
        machine.release = None

    def _source(self, request: Json, data: bytes) -> str:
        kernel = self.door.machine.kernel
        needs = needed_by("journal") | needed_by(request.get("function", "journal").split(".")[0])
        request |= {"sender": self.door.sender, "workspace": self.door.machines.workspace}
        request["needs"] = sorted(needs - needed_by("journal"))
        # After a silence the kernel may be another, and sending the code spares a second try.
        is_same = self.ticket or kernel.silent_for < self.door.timings.attention
        known = kernel.modules if is_same else frozenset()
        sources = {name: packed_source(name) for name in sorted(needs - known)}
        return cell_source(
            None if known else packed_source("core"), version(), request, sources, data
        )
