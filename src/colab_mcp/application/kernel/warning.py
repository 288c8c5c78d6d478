"""A release is refused once for each thing that it would lose."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import anyio.lowlevel

from colab_mcp.application.kernel.door import Door
from colab_mcp.domain.errors import BridgeError


class Warnings:
    """Those of one call. Only a refusal that had reached its client before the call counts."""

    def __init__(self, door: Door, client: object) -> None:
        self._door = door
        self._client = client
        self._heard_before = self._heard()
        self._given: set[str] = set()

    def first_of(self, losses: Iterable[str]) -> list[str]:
        """The losses that are news to the client. If there are any, the caller refuses."""
        heard = self._heard_before & self._heard()
        news = [each for each in losses if each not in heard]
        self._given.update(news)
        return news

    @asynccontextmanager
    async def delivering(self) -> AsyncIterator[None]:
        try:
            yield
        except BridgeError:
            await anyio.lowlevel.checkpoint()  # A call that was cancelled tells nobody.
            self._door.machine.warned = self._client, self._heard() | self._given
            raise

    def _heard(self) -> frozenset[str]:
        client, losses = self._door.machine.warned
        return losses if client is self._client else frozenset()
