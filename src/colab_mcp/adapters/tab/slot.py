"""The place of one tab on the listener: its token, its lock and its streams."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress

import anyio
from mcp.shared.message import SessionMessage
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from colab_mcp.adapters.tab.frames import parse_frame
from colab_mcp.adapters.tab.socket import TabSocket
from colab_mcp.domain.pairing import Sighting


class Disconnected(ConnectionError):
    """The last item that a client leaves in `read_stream`. Its message says why it went."""


class Slot:
    """Accepts one tab at a time, and joins it to a pair of memory streams.

    The streams last as long as the listener. What is written while no client is connected, or is
    still unsent when one leaves, is dropped: it never reaches the next.
    """

    def __init__(self, token: str) -> None:
        self.token = token
        self.lock = asyncio.Lock()
        self.live = asyncio.Event()
        self.on_accept: Callable[[TabSocket], None] = lambda client: None
        self.on_sighting: Callable[[Sighting], None] = lambda sighting: None
        incoming = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        outgoing = anyio.create_memory_object_stream[SessionMessage](math.inf)
        self._incoming, self.read_stream = incoming
        self.write_stream, self._outgoing = outgoing

    def close(self) -> None:
        for stream in (self._incoming, self.read_stream, self.write_stream, self._outgoing):
            stream.close()

    async def serve(self, client: TabSocket, ping_interval: float) -> None:
        if self.lock.locked():
            self.on_sighting(Sighting.SECOND_TAB)
            await client.close(CloseCode.TRY_AGAIN_LATER, "Server is busy")
            return
        async with self.lock:
            with suppress(anyio.WouldBlock, anyio.EndOfStream):
                while True:
                    self._outgoing.receive_nowait()
            self.live.set()
            self.on_accept(client)
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._write, client)
                    tasks.start_soon(client.watch, ping_interval)
                    with suppress(ConnectionClosed):
                        while True:
                            await self._read_one(client)
                    tasks.cancel_scope.cancel()
            finally:
                self.live.clear()
                self._deliver(Disconnected(client.why_closed))

    async def _read_one(self, client: TabSocket) -> None:
        self._deliver(await parse_frame(await client.recv(decode=False)))

    def _deliver(self, item: SessionMessage | Exception) -> None:
        with suppress(anyio.BrokenResourceError):  # The reader has closed its end.
            self._incoming.send_nowait(item)

    async def _write(self, client: TabSocket) -> None:
        with suppress(ConnectionClosed):
            async for item in self._outgoing:
                await client.send(item.message.model_dump_json(by_alias=True, exclude_unset=True))
