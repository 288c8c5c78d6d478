"""The one holder of "connected"."""

import logging
import time
from collections.abc import Awaitable, Callable

from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.waiting import Signal
from colab_mcp.domain.errors import CONNECT_FIRST, NotConnected
from colab_mcp.domain.pairing import SAME_TAB_STEPS, Sighting
from colab_mcp.domain.ports import FrontendChannel, Page

log = logging.getLogger(__name__)


class Connection:
    """Observes one slot of the channel, and gives each paired tab a `Notebook` of its own."""

    def __init__(
        self, name: str | None, channel: FrontendChannel, on_change: Callable[[], Awaitable[None]]
    ) -> None:
        self.channel = channel
        self.token = channel.token
        """That of its slot."""
        self.current: Notebook | None = None
        self.changed = Signal()
        self.sightings: set[Sighting] = set()
        """What the listener saw since the last pairing, or the start of an attempt at one."""
        self.last_refusal: tuple[str, float] | None = None
        self.last_disconnect: tuple[str, float] | None = None
        self.paired_with: list[str] = []
        """The token that each paired tab came with, the latest last."""
        self._name = name
        self._counted: dict[str, int] = {}
        self._on_change = on_change
        self._handshakes = 0

    @property
    def pairings(self) -> int:
        return len(self.paired_with)

    async def notebook(self) -> Notebook:
        """The paired tab's notebook. A call that comes during a handshake waits for it."""
        await self.settled()
        return self.now()

    def now(self) -> Notebook:
        if self.current:
            return self.current
        advice = CONNECT_FIRST
        if self.last_disconnect:
            advice = f"The last one went: {self.last_disconnect[0]}. {SAME_TAB_STEPS}"
        if self._name:
            # Without the name, that tool would pair the unnamed tab.
            advice += f" Give that tool notebook={self._name!r}."
        raise NotConnected(advice)

    async def settled(self) -> None:
        while self._handshakes:
            await self.changed.wait()

    async def _publish(self) -> None:
        await self._on_change()
        self.changed.give()

    def sighted(self, sighting: Sighting) -> None:
        # Any web page can knock, so a repeat doesn't grow the log.
        if sighting not in self.sightings:
            log.info("refused: %s", sighting.value)
        self.sightings.add(sighting)
        self.last_refusal = sighting.value, time.monotonic()
        self.changed.give()

    def arriving(self) -> None:
        self._handshakes += 1

    async def paired(self, page: Page, token: str) -> None:
        log.info("a tab paired")
        self.current = Notebook(page, self._counted)
        self._handshakes -= 1
        self.paired_with.append(token)
        self.sightings.clear()
        await self._publish()

    async def tools_changed(self) -> None:
        await self._publish()

    async def gone(self, why: str) -> None:
        log.info("a tab left: %s", why)
        if self.current:
            self.current = None
            self.last_disconnect = why, time.monotonic()
            await self._publish()
        else:
            self._handshakes -= 1
            self.sighted(Sighting.NO_HANDSHAKE)
