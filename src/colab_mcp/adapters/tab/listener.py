"""The guarded localhost WebSocket that a Colab tab dials."""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, Self, cast

import anyio
from mcp.shared.message import SessionMessage
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.typing import Subprotocol

from colab_mcp.adapters.tab.frames import parse_frame
from colab_mcp.adapters.tab.loopback import bind_loopbacks
from colab_mcp.adapters.tab.socket import TabSocket, silent_logger
from colab_mcp.adapters.tab.tokens import SecretTokens
from colab_mcp.domain.pairing import ALLOWED_ORIGINS, Sighting, screen
from colab_mcp.domain.ports import TokenIssuer

LARGEST_FRAME = 256 * 2**20
# The browser may hold its socket open and silent while the user reads a permission prompt.
_OPEN_TIMEOUT = 600.0
_MCP = Subprotocol("mcp")


class Disconnected(ConnectionError):
    """The last item that a client leaves in `read_stream`. Its message says why it went."""


class ColabWebSocketServer:
    """Accepts one Colab tab at a time, and joins it to a pair of memory streams.

    The streams last as long as the server. What is written while no client is connected, or is
    still unsent when one leaves, is dropped: it never reaches the next.
    """

    def __init__(
        self, port: int = 0, tokens: TokenIssuer | None = None, *, ping_interval: float = 10.0
    ) -> None:
        self.port = port
        self.token = (tokens or SecretTokens()).issue()
        self.allowed_origins = list(ALLOWED_ORIGINS)
        self.connection_lock = asyncio.Lock()
        self.connection_live = asyncio.Event()
        self.on_accept: Callable[[TabSocket], None] = lambda client: None
        self.on_sighting: Callable[[Sighting], None] = lambda sighting: None
        self._ping_interval = ping_interval
        self._sockets: set[TabSocket] = set()
        self._stack = AsyncExitStack()
        incoming = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        outgoing = anyio.create_memory_object_stream[SessionMessage](math.inf)
        self._incoming, self.read_stream = incoming
        self.write_stream, self._outgoing = outgoing

    @property
    def has_silent_socket(self) -> bool:
        return any(not socket.bytes_heard for socket in self._sockets)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            for stream in (self._incoming, self.read_stream, self.write_stream, self._outgoing):
                stack.enter_context(stream)
            listeners = [stack.enter_context(bound) for bound in bind_loopbacks(self.port)]
            self.port = listeners[0].getsockname()[1]
            on_empty = partial(self.on_sighting, Sighting.EMPTY_CONNECTION)
            connection: Any = partial(TabSocket, everyone=self._sockets, on_empty=on_empty)
            for listener in listeners:
                server = await serve(
                    self._serve,
                    sock=listener,
                    create_connection=connection,
                    process_request=self._screen,
                    select_subprotocol=_echo_mcp,
                    compression=None,
                    max_size=LARGEST_FRAME,
                    open_timeout=_OPEN_TIMEOUT,
                    ping_interval=self._ping_interval,
                    ping_timeout=None,
                    server_header=None,
                    logger=silent_logger(),
                )
                stack.push_async_exit(server)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        for socket in list(self._sockets):
            socket.hang_up("the bridge shut down")
        with anyio.CancelScope(shield=True):
            await self._stack.aclose()

    def _screen(self, connection: ServerConnection, request: Request) -> Response | None:
        refusal = screen(
            request.path,
            request.headers.get_all("Authorization"),
            request.headers.get_all("Origin"),
            token=self.token,
            allowed=self.allowed_origins,
        )
        if refusal is None:
            return None
        self.on_sighting(refusal.sighting)
        return connection.respond(refusal.status, f"{refusal.status.phrase}\n")

    async def _serve(self, connection: ServerConnection) -> None:
        client = cast(TabSocket, connection)
        if self.connection_lock.locked():
            self.on_sighting(Sighting.SECOND_TAB)
            await client.close(CloseCode.TRY_AGAIN_LATER, "Server is busy")
            return
        async with self.connection_lock:
            with suppress(anyio.WouldBlock, anyio.EndOfStream):
                while True:
                    self._outgoing.receive_nowait()
            self.connection_live.set()
            self.on_accept(client)
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._write, client)
                    tasks.start_soon(client.watch, self._ping_interval)
                    with suppress(ConnectionClosed):
                        while True:
                            self._deliver(parse_frame(await client.recv(decode=False)))
                    tasks.cancel_scope.cancel()
            finally:
                self.connection_live.clear()
                self._deliver(Disconnected(client.why_closed))

    def _deliver(self, item: SessionMessage | Exception) -> None:
        with suppress(anyio.BrokenResourceError):  # The reader has closed its end.
            self._incoming.send_nowait(item)

    async def _write(self, client: TabSocket) -> None:
        with suppress(ConnectionClosed):
            async for item in self._outgoing:
                await client.send(item.message.model_dump_json(by_alias=True, exclude_unset=True))


def _echo_mcp(_: ServerConnection, offered: Sequence[Subprotocol]) -> Subprotocol | None:
    return _MCP if _MCP in offered else None
