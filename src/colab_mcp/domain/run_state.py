"""The states of a run, and the one table of the moves between them.

Every kind of run uses them: a cell, a range of cells, a job, a transfer, an import.
"""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from colab_mcp.domain.jsontext import Json

Status = Literal["running", "ok", "error", "stopped", "unconfirmed", "lost"]
Cause = Literal["usage", "shell", "kernel_died", "timeout"]
Gap = Literal["not asked yet", "may not ask", "no answer", "no proof"]
"""Why the kernel hasn't settled a doubt."""


@dataclass(frozen=True)
class Received:
    """The call has come, and may still turn out to be one that must be refused."""

    status: ClassVar[Status] = "running"
    note: ClassVar[str] = ""


@dataclass(frozen=True)
class Queued:
    """Nothing of it has run. It waits for the kernel, or for a step that must come first."""

    status: ClassVar[Status] = "running"
    note: str = ""


@dataclass(frozen=True)
class Joining:
    """Its cell may be running already, and will be sent only if the kernel shows that it isn't."""

    status: ClassVar[Status] = "running"
    note: str = ""
    doubt: "Unconfirmed | None" = None
    """As for `Watching`."""


@dataclass(frozen=True)
class Sent:
    """The bridge has set it going, and will hear how it ends."""

    status: ClassVar[Status] = "running"
    note: ClassVar[str] = ""


@dataclass(frozen=True)
class Watching:
    """It goes on without the bridge, which learns of it only by polling."""

    status: ClassVar[Status] = "running"
    note: str = ""
    doubt: "Unconfirmed | None" = None
    """Set while there is no evidence that it is running. A wait that finds none ends in this."""


@dataclass(frozen=True)
class Unconfirmed:
    """The evidence doesn't show how it ended, or whether it ran."""

    status: ClassVar[Status] = "unconfirmed"
    note: str
    gap: Gap = "no proof"


@dataclass(frozen=True)
class Lost:
    """The tab or the machine went away under it."""

    status: ClassVar[Status] = "lost"
    note: str


@dataclass(frozen=True)
class Ended:
    status: Literal["ok", "error", "stopped"]
    note: str = ""
    cause: Cause | None = None
    exit_code: int | None = None


@dataclass(frozen=True)
class NotRun:
    """It was stopped, or its tab went, before any of it ran."""

    note: str
    status: Literal["stopped", "lost"] = "stopped"


@dataclass(frozen=True)
class Failed:
    """The bridge couldn't do it. That is an error of the call, not of the user's code."""

    status: ClassVar[Status] = "error"
    note: str
    facts: Json = field(default_factory=dict)
    was_refused: bool = False
    """Whether it failed while `Received`, so that there never was a run to speak of."""


State = Received | Queued | Joining | Sent | Watching | Unconfirmed | Lost | Ended | NotRun | Failed

MOVES: dict[type[State], set[type[State]]] = {
    Received: {Queued, Sent, Watching, NotRun, Failed},
    Queued: {Joining, Sent, Ended, NotRun, Failed},
    Joining: {Queued, Joining, Watching, Unconfirmed, Lost, Ended, Failed},
    Sent: {Watching, Unconfirmed, Lost, Ended, Failed},
    Watching: {Watching, Unconfirmed, Lost, Ended, Failed},
    Unconfirmed: {Watching},
    Lost: {Watching},
    Ended: set(),
    NotRun: set(),
    Failed: set(),
}


class IllegalMove(Exception):
    """A bug in the bridge."""


def move(state: State, to: State) -> State:
    if type(to) not in MOVES[type(state)]:
        raise IllegalMove(f"{type(state).__name__} -> {type(to).__name__}")
    return to
