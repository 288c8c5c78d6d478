"""What belongs to one agent. Several may share a tab, and none uses up what is another's."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from colab_mcp.application.notebook.editor import Editor
from colab_mcp.application.repeats import Repeats
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.edit_guard import EditGuard

T = TypeVar("T")


class Session:
    def __init__(self, heard: dict[Tab, int]) -> None:
        """`heard` is how much of each tab's news some session has had. A new one starts there."""
        self.repeats = Repeats()
        self._guards: dict[Tab, EditGuard] = defaultdict(EditGuard)
        self._heard_by_any = heard
        self._heard = dict(heard)
        self._warned: dict[Tab, int] = {}
        self._kept: dict[Callable[[], Any], Any] = {}

    async def editor(self, tab: Tab) -> Editor:
        return Editor(await tab.notebook(), self._guards[tab])

    def own(self, kind: Callable[[], T]) -> T:
        """This agent's one value of a kind that the tools define, such as what it was shown."""
        if kind not in self._kept:
            self._kept[kind] = kind()
        value: T = self._kept[kind]
        return value

    def news(self, tab: Tab) -> list[str]:
        return list(dict.fromkeys(tab.door.news[self._heard.get(tab, 0) :]))

    def take_notices(self, tab: Tab) -> list[str]:
        """What it hasn't been told yet, which the caller now tells it."""
        notices, connection = self.news(tab), tab.connection
        self._heard[tab] = self._heard_by_any[tab] = len(tab.door.news)
        is_due = connection.current and self._warned.get(tab) != connection.pairings
        if is_due and (warning := tab.pairing.unsaved_warning()):
            self._warned[tab] = connection.pairings
            notices.append(warning)
        return notices


class Sessions:
    def __init__(self) -> None:
        self._heard: dict[Tab, int] = {}
        self._current = ContextVar("session", default=Session(self._heard))  # noqa: B039

    @property
    def current(self) -> Session:
        """That of the call being served. A server with one client needs no more than the first."""
        return self._current.get()

    @contextmanager
    def open(self) -> Iterator[Session]:
        """Every call that is served within this is one agent's."""
        token = self._current.set(session := Session(self._heard))
        try:
            yield session
        finally:
            self._current.reset(token)
