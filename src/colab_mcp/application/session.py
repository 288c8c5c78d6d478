"""What belongs to one agent. Several may share a tab, and none uses up what is another's."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypeVar

from colab_mcp.application.introduction import introduction
from colab_mcp.application.notebook.editor import Editor
from colab_mcp.application.repeats import Repeats
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.edit_guard import EditGuard
from colab_mcp.domain.errors import BridgeError

T = TypeVar("T")

Kind = Literal["agent", "run", "command"]
"""`colab-mcp run` stays and works, as an agent does. Any other command makes its call and goes, so
it isn't counted as a client, and its repeat comes from another session."""
Refusals = dict[tuple[str, frozenset[Tab]], float]
"""When each act on some tabs was refused for another session's sake."""

# After this, the same call is a new idea and not an answer to the refusal.
_REFUSAL_HOLDS = 600.0


class Session:
    def __init__(self, sessions: "Sessions", kind: Kind) -> None:
        self.repeats = Repeats()
        self.refusals: Refusals = sessions.commands_refusals if kind != "agent" else {}
        self.client: object = self if kind == "agent" else sessions
        """Who hears its refusals. All commands are one person's."""
        self.used: dict[Tab, float] = {}
        """When it last called a tool on each."""
        self._sessions = sessions
        self._kind = kind
        self._guards: dict[Tab, EditGuard] = defaultdict(EditGuard)
        self._heard = dict(sessions.heard)
        self._warned: dict[Tab, int] = {}
        self._introduced: dict[Tab, int] = {}
        self._kept: dict[Callable[[], Any], Any] = {}

    async def editor(self, tab: Tab) -> Editor:
        return Editor(await tab.notebook(), self._guards[tab])

    def own(self, kind: Callable[[], T]) -> T:
        """This agent's one value of a kind that the tools define, such as what it was shown."""
        if kind not in self._kept:
            self._kept[kind] = kind()
        value: T = self._kept[kind]
        return value

    def uses(self, tab: Tab) -> None:
        self.used[tab] = time.monotonic()

    def news(self, tab: Tab) -> list[str]:
        news = [self._introduction(tab), *tab.door.news[self._heard.get(tab, 0) :]]
        return list(dict.fromkeys(filter(None, news)))

    def take_notices(self, tab: Tab) -> list[str]:
        """What it hasn't been told yet, which the caller now tells it."""
        notices, connection = self.news(tab), tab.connection
        self._heard[tab] = self._sessions.heard[tab] = len(tab.door.news)
        self._introduced[tab] = connection.pairings
        is_due = connection.current and self._warned.get(tab) != connection.pairings
        if is_due and self._kind == "agent" and (warning := tab.pairing.unsaved_warning()):
            self._warned[tab] = connection.pairings
            notices.append(warning)
        return notices

    def take_introduction(self, tab: Tab) -> str | None:
        found = self._introduction(tab)
        self._introduced[tab] = tab.connection.pairings
        return found

    def _introduction(self, tab: Tab) -> str | None:
        """Due once for each pairing that another session asked for."""
        connection = tab.connection
        is_anothers = connection.current and tab.pairing.asked_by not in (None, self)
        is_known = self._kind != "agent" or self._introduced.get(tab) == connection.pairings
        if is_known or not is_anothers:
            return None
        return introduction(tab, len(self._sessions.others(self)))


class Sessions:
    def __init__(self) -> None:
        self.heard: dict[Tab, int] = {}
        """How much of each tab's news some session has had. A new one starts there."""
        self.caveat: str | None = None
        """Why this process may not outlast its client, if it is one that users expect to."""
        self.commands_refusals: Refusals = {}
        self._clients: list[Session] = []
        self._first = Session(self, "agent")
        self._current = ContextVar("session", default=self._first)

    @property
    def current(self) -> Session:
        """That of the call being served. A server with one client needs no more than the first."""
        return self._current.get()

    @property
    def count(self) -> int:
        return len(self._clients) + (self.current is self._first)

    @property
    def outlasts_its_client(self) -> bool:
        return self.current is not self._first and self.caveat is None

    def others(self, session: Session) -> list[Session]:
        return [each for each in self._clients if each is not session]

    @contextmanager
    def open(self, kind: Kind = "agent") -> Iterator[Session]:
        """Every call that is served within this is one agent's."""
        session = Session(self, kind)
        if kind != "command":
            self._clients.append(session)
        token = self._current.set(session)
        try:
            yield session
        finally:
            self._current.reset(token)
            self._clients = self.others(session)

    @contextmanager
    def refusing_once(self, act: str, tabs: Sequence[Tab]) -> Iterator[None]:
        """Around an act that would undo the work of another client that is still connected.

        The refusal counts until the act has been done, since something else may refuse it too.
        """
        session, now, key = self.current, time.monotonic(), (act, frozenset(tabs))
        others = self.others(session)
        times = [other.used[tab] for other in others for tab in tabs if tab in other.used]
        refused_at = session.refusals.get(key)
        if times and (refused_at is None or now - refused_at > _REFUSAL_HOLDS):
            session.refusals[key] = now
            raise BridgeError(
                f"Nothing was done. Another client in this workspace has been using this notebook "
                f"or its machine, last {now - max(times):.0f} s ago. {act} would take away what "
                "it has there. If the user wants that, do the same again.",
                otherSessions=len(others),
            )
        yield
        session.refusals.pop(key, None)
