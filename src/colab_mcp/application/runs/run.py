"""What every kind of run has: an id, a state, and output."""

import logging
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, ClassVar

import anyio

from colab_mcp.application.waiting import Place, Signal
from colab_mcp.domain.errors import BridgeError, MachineReplaced, NotConnected, TabLost
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.pairing import SAME_TAB_STEPS
from colab_mcp.domain.run_state import (
    Failed,
    Joining,
    Lost,
    NotRun,
    Queued,
    Received,
    Sent,
    State,
    Status,
    Unconfirmed,
    Watching,
    move,
)

if TYPE_CHECKING:
    from colab_mcp.application.runs.polling import Poller

log = logging.getLogger(__name__)

_STOP_WAIT = 5.0


def new_id(kind: str) -> str:
    """Random, so that no other process or tab gives out the same one."""
    return f"{kind}-{secrets.token_hex(4)}"


def kind_of(run_id: str) -> str | None:
    """The kind that `new_id` was given. None for a cell's id."""
    match = re.fullmatch(r"([a-z]+)-[0-9a-f]{8}", run_id)
    return match and match[1]


class Run:
    """Work that the bridge does step by step, such as a transfer. Other kinds extend it."""

    is_code: ClassVar[bool] = False
    """Whether it runs the user's cells, which can keep the kernel for hours."""

    def __init__(self, run_id: str, *, if_lost: str = "") -> None:
        self.facts: Json = {}
        """Keys for its result."""
        self.records: Sequence[Json] = ()
        """Its output so far, as nbformat records."""
        self.stop_requested = False
        """Asks the work to end before its next step."""
        self.place: Place | None = None
        """Its place in the queue for the kernel."""
        self.waiters: set[Signal] = set()
        self.started = self.looked_at = self.waited_at = time.monotonic()
        self._id = run_id
        self._if_lost = if_lost
        self._state: State = Received()
        self._ended_at = 0.0

    @property
    def id(self) -> str:
        return self._id

    @property
    def names(self) -> set[str]:
        """The ids that it can be looked up by."""
        return {self._id}

    @property
    def state(self) -> State:
        return self._state

    @property
    def status(self) -> Status:
        return self._state.status

    @property
    def over(self) -> bool:
        return self._state.status != "running"

    @property
    def has_begun(self) -> bool:
        return not isinstance(self._state, Received | Queued | NotRun)

    @property
    def was_refused(self) -> bool:
        return isinstance(self._state, Failed) and self._state.was_refused

    @property
    def is_starting(self) -> bool:
        """Whether it is worth a moment past a short wait to learn if the call will be refused."""
        return isinstance(self._state, Received)

    @property
    def doubt(self) -> Unconfirmed | None:
        """Set while it only may be running."""
        return self._state.doubt if isinstance(self._state, Joining | Watching) else None

    @property
    def seconds(self) -> float:
        return (self._ended_at if self.over else time.monotonic()) - self.started

    @property
    def poller(self) -> "Poller | None":
        """What a call that waits for this run should poll.

        While it is queued that is the cell ahead, whose end the page may never announce.
        """
        places = self.place.queue.places if self.place and not self.place.has_turn else []
        ahead: Run | None = places[0].holder.run if places else None
        return ahead.blocker if ahead else None

    @property
    def blocker(self) -> "Poller | None":
        """Set while it keeps the kernel busy with a cell, for as long as that cell takes."""
        return None

    @property
    def is_stopping(self) -> bool:
        return self.stop_requested or self.over

    def accept(self) -> None:
        if not self.over:
            self.move_to(Sent())

    def holdings(self) -> list[object]:
        """What it keeps in memory that can be large."""
        return list(self.records)

    def move_to(self, state: State) -> None:
        """The only way that a run's state changes."""
        self._state, self._ended_at = move(self._state, state), time.monotonic()
        for waiter in self.waiters:
            waiter.give()

    def end(self, state: State) -> None:
        """Move to `state`, unless something else has ended the run meanwhile."""
        if not self.over:
            self.move_to(state)

    def settle(self) -> None:
        """Called at the end of a wait: a run that only may be running isn't called `running`."""
        if self.doubt:
            self.move_to(self.doubt)

    def tab_dropped(self) -> None:
        """Called when its tab goes. Work that is using the tab finds that out by itself."""

    async def ended(self) -> None:
        self.waiters.add(changed := Signal())
        try:
            while not self.over:
                await changed.wait()
        finally:
            self.waiters.remove(changed)

    async def is_as_asked(self) -> bool:
        """Whether the call that started it would start the same work now."""
        return True

    async def stop(self) -> None:
        self.stop_requested = True
        if isinstance(self._state, Received | Queued):
            self.move_to(NotRun("It had not begun, and nothing of it was done."))
        with anyio.move_on_after(_STOP_WAIT):
            await self.ended()

    async def supervise(self, work: Callable[[], Awaitable[object]]) -> None:
        """Do some of its work, and turn whatever that raises into its state."""
        try:
            await work()
        except Exception as error:  # noqa: BLE001 - it becomes the run's state
            self.fail(error)

    def fail(self, error: Exception) -> None:
        if not isinstance(error, BridgeError):
            log.error("a %s failed", type(self).__name__, exc_info=error)
            error = BridgeError(f"A bug in the bridge ({type(error).__name__}); see its log.")
        if not isinstance(error, TabLost | MachineReplaced):
            self.end(Failed(str(error), error.facts, isinstance(self._state, Received)))
            return
        note = str(error)
        if isinstance(error, TabLost):
            unknown = self.has_begun and not isinstance(error, NotConnected)
            gone = "The tab disconnected" + (", so the outcome is unknown." if unknown else ".")
            note = f"{gone} {self._advice_if_lost()} {SAME_TAB_STEPS}"
        self.end(Lost(note) if self.has_begun else NotRun(note, "lost"))

    def _advice_if_lost(self) -> str:
        """What may still be running, and how to pick it up."""
        return self._if_lost if self.has_begun else "It was not run."
