"""The life of a run: a cell, a range of cells, a job, a transfer or an import.

A run's owner says what happened, as an event. Only the table here names the next phase.
"""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Literal, TypeVar

from colab_mcp.domain.jsontext import Json

Status = Literal["running", "ok", "error", "stopped", "unconfirmed", "lost"]
Cause = Literal["usage", "shell", "kernel_died", "timeout", "setup"]


class Phase(Enum):
    RECEIVED = auto()
    """The call has come, and may still turn out to be one that must be refused."""
    QUEUED = auto()
    """Nothing of it has run. It waits for the kernel, or for a step that must come first."""
    CHECKING = auto()
    """It may be running, and its owner is finding out."""
    RUNNING = auto()
    FINISHING = auto()
    """Its outcome is known, and its results are still on their way home."""
    ENDED = auto()
    UNCONFIRMED = auto()
    LOST = auto()
    WITHDRAWN = auto()
    """It was stopped before any of it ran."""
    DROPPED = auto()
    """Its tab went before any of it ran."""
    REFUSED = auto()
    """The call was turned down, so there never was a run to speak of."""
    FAILED = auto()
    """The bridge couldn't do it. That is an error of the call, not of the user's code."""


@dataclass(frozen=True)
class Event:
    note: str = ""


class Admitted(Event):
    """The call is good, and none of its work is running."""


class Started(Event):
    """There is evidence that it is running."""


class Doubted(Event):
    """It may be running, and there is no evidence yet."""


@dataclass(frozen=True, kw_only=True)
class Judged(Event):
    """There is evidence of how it ended."""

    status: Literal["ok", "error", "stopped"]
    cause: Cause | None = None
    exit_code: int | None = None


class Inconclusive(Event):
    """All the evidence is in, and doesn't show how it ended or whether it ran."""


class Vanished(Event):
    """Its tab or its machine went away."""


class Stopped(Event):
    """Its owner gave it up, because of a stop or a release."""


@dataclass(frozen=True, kw_only=True)
class Broke(Event):
    facts: Json = field(default_factory=dict)


class Unfounded(Event):
    """It was looked up by an id that stands for no run."""


class WrappedUp(Event):
    """Its owner has nothing more to do for it."""


@dataclass(frozen=True)
class State:
    phase: Phase = Phase.RECEIVED
    note: str = ""
    outcome: Judged | None = None
    facts: Json = field(default_factory=dict)
    """Of the error, if it broke."""

    @property
    def status(self) -> Status:
        return self.outcome.status if self.outcome else _STATUSES.get(self.phase, "running")

    @property
    def is_over(self) -> bool:
        """Whether nobody is working on it any more."""
        return self.phase not in _ACTIVE

    @property
    def has_begun(self) -> bool:
        """Whether any of it may have run."""
        return self.phase not in _NOT_BEGUN

    @property
    def is_open(self) -> bool:
        """Whether another look may still show how it ended."""
        return self.phase in (Phase.UNCONFIRMED, Phase.LOST)


_ACTIVE = {Phase.RECEIVED, Phase.QUEUED, Phase.CHECKING, Phase.RUNNING, Phase.FINISHING}
_NOT_BEGUN = {Phase.RECEIVED, Phase.QUEUED, Phase.WITHDRAWN, Phase.DROPPED, Phase.REFUSED}
_STATUSES: dict[Phase, Status] = {
    Phase.CHECKING: "unconfirmed",
    Phase.UNCONFIRMED: "unconfirmed",
    Phase.LOST: "lost",
    Phase.DROPPED: "lost",
    Phase.WITHDRAWN: "stopped",
    Phase.ENDED: "stopped",  # With no outcome, it got there by a stop.
    Phase.REFUSED: "error",
    Phase.FAILED: "error",
}

_Row = dict[type[Event], Phase]
_ANY_ACTIVE: _Row = {
    Admitted: Phase.QUEUED,
    Started: Phase.RUNNING,
    Doubted: Phase.CHECKING,
    Judged: Phase.FINISHING,
    Inconclusive: Phase.UNCONFIRMED,
    Broke: Phase.FAILED,
}
_BEFORE: _Row = _ANY_ACTIVE | {Vanished: Phase.DROPPED, Stopped: Phase.WITHDRAWN}
_DURING: _Row = _ANY_ACTIVE | {Vanished: Phase.LOST, Stopped: Phase.ENDED}
_TABLE: dict[Phase, _Row] = {
    Phase.RECEIVED: _BEFORE | {Broke: Phase.REFUSED},
    Phase.QUEUED: _BEFORE,
    Phase.CHECKING: _DURING | {Unfounded: Phase.REFUSED},
    Phase.RUNNING: _DURING,
    # Nothing that happens to its results changes how it ended.
    Phase.FINISHING: dict.fromkeys((WrappedUp, Vanished, Stopped, Broke), Phase.ENDED),
    Phase.UNCONFIRMED: {Doubted: Phase.CHECKING},
    Phase.LOST: {Doubted: Phase.CHECKING},
}


class Impossible(Exception):
    """A bug in the bridge."""


def step(state: State, event: Event) -> State:
    phase = _TABLE.get(state.phase, {}).get(type(event))
    if phase is None:
        raise Impossible(f"{type(event).__name__} while {state.phase.name}")
    if state.outcome:
        return replace(state, phase=phase, note=sentences(state.note, event.note))
    outcome = event if isinstance(event, Judged) else None
    return State(phase, event.note, outcome, event.facts if isinstance(event, Broke) else {})


E = TypeVar("E", bound=Event)


def noted(event: E, *notes: str | None) -> E:
    return replace(event, note=sentences(event.note, *notes))


def sentences(*parts: str | None) -> str:
    return " ".join(part for part in parts if part)
