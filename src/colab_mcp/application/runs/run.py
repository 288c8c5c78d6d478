"""What every kind of run has: an id, a state that one task writes, and output."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence

import anyio

from colab_mcp.application.waiting import Signal
from colab_mcp.domain.errors import (
    BridgeError,
    MachineReplaced,
    NotConnected,
    Released,
    SetupFailed,
    TabLost,
)
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.pairing import SAME_TAB_STEPS
from colab_mcp.domain.run import (
    Broke,
    Event,
    Judged,
    Phase,
    Started,
    State,
    Status,
    Stopped,
    Vanished,
    WrappedUp,
    sentences,
    step,
)
from colab_mcp.domain.timings import Timings

log = logging.getLogger(__name__)

Task = Callable[[], Awaitable[Event | None]]
"""All that a run's owner does. It returns the run's last event, unless that is `Judged` already."""

PULLING = "Its results are still on their way home: wait_for_run waits for them."
QUEUED = "Queued behind another run."
_STOP_WAIT = 8.0


def new_id(kind: str) -> str:
    """Random, so that no other process or tab gives out the same one."""
    return f"{kind}-{secrets.token_hex(4)}"


def kind_of(run_id: str) -> str | None:
    """The kind that `new_id` was given. None for a cell's id."""
    match = re.fullmatch(r"([a-z]+)-[0-9a-f]{8}", run_id)
    return match and match[1]


class Run:
    """Work that the bridge does step by step, such as a transfer. Other kinds extend it.

    Anyone may watch it, or ask its owner for a look or a stop. Only the owner calls `apply`.
    """

    is_code = False
    """Whether it runs the user's cells."""
    is_polled = False
    """Whether its owner learns of it by looking, so that what it shows may be out of date."""

    def __init__(self, run_id: str, timings: Timings, *, if_lost: str = "") -> None:
        self.timings = timings
        self.facts: Json = {}
        """Keys for its result."""
        self.records: Sequence[Json] = ()
        """Its output so far, as nbformat records."""
        self.finishing = ""
        """What is still being done for it after its end, if that may take long."""
        self.changed = Signal()
        """From the owner to those who watch."""
        self.nudged = Signal()
        """From them to the owner."""
        self.stop_asked: asyncio.Future[None] = asyncio.Future()
        self.wants_look = False
        self.watchers = 0
        self.started = self.looked_at = self.watch_began = self.watch_ended = time.monotonic()
        self._id = run_id
        self._if_lost = if_lost
        self._state = State()
        self._owner: asyncio.Task[object] | None = None
        self._changed_at = 0.0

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
        return self._state.is_over

    @property
    def needs_kernel(self) -> bool:
        return not (self.over or self._state.outcome)

    @property
    def is_stopping(self) -> bool:
        return self.stop_asked.done()

    @property
    def seconds(self) -> float:
        return (time.monotonic() if self.needs_kernel else self._changed_at) - self.started

    def holdings(self) -> list[object]:
        """What it keeps in memory that can be large."""
        return list(self.records)

    # For the owner.

    async def own(self, task: Task) -> None:
        """A run is over only once its task has let go of everything, so none has two owners."""
        self._owner = asyncio.current_task()
        try:
            event = await task()
        except Exception as error:  # noqa: BLE001 - it becomes the run's state
            event = self._event_for(error)
        if event:
            self.apply(event)
        if not self.over:
            self.apply(WrappedUp())
        self._owner, self.wants_look, self.finishing = None, False, ""

    def apply(self, event: Event) -> None:
        assert self._owner in (None, asyncio.current_task()), "only a run's owner writes its state"
        if not self._state.outcome:
            self._changed_at = time.monotonic()
        self._state = step(self._state, event)
        self.changed.give()

    def accept(self) -> None:
        self.apply(Started())

    def finish_with(self, work: str) -> None:
        self.finishing, self.wants_look = work, False
        self.changed.give()

    def has_looked(self) -> None:
        self.wants_look = False
        self.changed.give()

    def advice_if_lost(self) -> str:
        """What may still be running, and how to pick it up."""
        return self._if_lost if self._state.has_begun else "It was not run."

    def _event_for(self, error: Exception) -> Event:
        state = self._state
        if not isinstance(error, BridgeError):
            log.error("a %s failed", type(self).__name__, exc_info=error)
            return Broke(f"A bug in the bridge ({type(error).__name__}); see its log.")
        if isinstance(error, TabLost) and state.outcome:
            return Vanished("The tab disconnected, so its results may not all be home.")
        if isinstance(error, TabLost):
            is_unknown = state.has_begun and not isinstance(error, NotConnected)
            gone = "The tab disconnected" + (", so the outcome is unknown." if is_unknown else ".")
            return Vanished(sentences(gone, self.advice_if_lost(), SAME_TAB_STEPS))
        if isinstance(error, SetupFailed):
            return Judged(str(error), status="error", cause="setup")
        if isinstance(error, MachineReplaced):
            return Vanished(str(error))
        if isinstance(error, Released):
            return Stopped(sentences(str(error), None if state.outcome else self.advice_if_lost()))
        if self.is_stopping:
            return Stopped("" if state.outcome else self.advice_if_lost())
        return Broke(str(error), facts=error.facts)

    # For everyone else.

    def begin_watch(self) -> None:
        self.watchers, self.watch_began = self.watchers + 1, time.monotonic()
        self.nudged.give()

    def end_watch(self) -> None:
        self.watchers, self.watch_ended = self.watchers - 1, time.monotonic()

    def ask_to_stop(self) -> None:
        if not (self.over or self.is_stopping):
            self.stop_asked.set_result(None)
            self.nudged.give()

    async def stop(self) -> None:
        self.ask_to_stop()
        with anyio.move_on_after(_STOP_WAIT):
            await self.ended()

    async def ended(self) -> None:
        while not self.over:
            await self.changed.wait()

    async def catch_up(self) -> None:
        """Give the owner a moment to bring the output up to date, or to settle a doubt."""
        with anyio.move_on_after(self.timings.grace):
            while self._is_in_passing():
                await self.changed.wait()
            self.wants_look = self.is_polled and self._state.phase is Phase.RUNNING
            self.nudged.give()
            while self.wants_look or self._is_in_passing():
                await self.changed.wait()

    async def is_as_asked(self) -> bool:
        """Whether the call that started it would start the same work now."""
        return True

    def _is_in_passing(self) -> bool:
        """Whether its phase is one that usually lasts only a moment."""
        phase = self._state.phase
        is_tidying = phase is Phase.FINISHING and not self.finishing
        is_next = phase is Phase.QUEUED and not self._state.note
        return is_tidying or is_next or phase in (Phase.RECEIVED, Phase.CHECKING)
