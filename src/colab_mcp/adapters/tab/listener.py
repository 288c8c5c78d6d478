"""The guarded localhost WebSocket that a Colab tab dials."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from http import HTTPStatus
from typing import Any, Self, cast

import anyio
from websockets.asyncio.server import ServerConnection, serve
from websockets.http11 import Request, Response
from websockets.typing import Subprotocol

from colab_mcp.adapters.tab.loopback import bind_loopbacks
from colab_mcp.adapters.tab.peer import is_another_user
from colab_mcp.adapters.tab.slot import Slot
from colab_mcp.adapters.tab.socket import TabSocket, silent_logger
from colab_mcp.adapters.tab.tokens import SecretTokens
from colab_mcp.domain.pairing import ALLOWED_ORIGINS, Refusal, Sighting, screen
from colab_mcp.domain.ports import TokenIssuer

LARGEST_FRAME = 256 * 2**20
# The browser may hold its socket open and silent while the user reads a permission prompt.
_OPEN_TIMEOUT = 600.0
_MCP = Subprotocol("mcp")


class ColabWebSocketServer:
    """Accepts one Colab tab for each slot. The token, streams, lock and event are the first's."""

    def __init__(
        self,
        port: int = 0,
        tokens: TokenIssuer | None = None,
        *,
        ping_interval: float = 10.0,
        largest_frame: int = LARGEST_FRAME,
    ) -> None:
        self.port = port
        self.allowed_origins = list(ALLOWED_ORIGINS)
        self._tokens = tokens or SecretTokens()
        self._ping_interval = ping_interval
        self._largest_frame = largest_frame
        self._sockets: set[TabSocket] = set()
        self._slots: dict[str, Slot] = {}
        """By token. A slot may have several."""
        self._stack = AsyncExitStack()
        self.first_slot = first = self.add_slot()
        self.token, self.connection_lock, self.connection_live = first.token, first.lock, first.live
        self.read_stream, self.write_stream = first.read_stream, first.write_stream

    def add_slot(self) -> Slot:
        """Make room for one more tab, with a token of its own."""
        slot = Slot(self._tokens.issue())
        self._slots[slot.token] = slot
        return slot

    def add_token(self, slot_token: str) -> str:
        """Issue one more token that admits a tab to that slot."""
        token = self._tokens.issue()
        self._slots[token] = self._slots[slot_token]
        return token

    @property
    def has_silent_socket(self) -> bool:
        return any(not socket.bytes_heard for socket in self._sockets)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            stack.callback(self._close_slots)
            listeners = [stack.enter_context(bound) for bound in bind_loopbacks(self.port)]
            self.port = listeners[0].getsockname()[1]
            on_empty = partial(self._tell_every_slot, Sighting.EMPTY_CONNECTION)
            connection: Any = partial(TabSocket, everyone=self._sockets, on_empty=on_empty)
            for listener in listeners:
                server = await serve(
                    self._serve,
                    sock=listener,
                    create_connection=connection,
                    process_request=self._screen,
                    select_subprotocol=_echo_mcp,
                    compression=None,
                    max_size=self._largest_frame,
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

    def _close_slots(self) -> None:
        for slot in set(self._slots.values()):
            slot.close()

    def _tell_every_slot(self, sighting: Sighting) -> None:
        for slot in set(self._slots.values()):
            slot.on_sighting(sighting)

    async def _screen(self, connection: ServerConnection, request: Request) -> Response | None:
        verdict = screen(
            request.path,
            request.headers.get_all("Authorization"),
            request.headers.get_all("Origin"),
            tokens=self._slots,
            allowed=self.allowed_origins,
        )
        ends = connection.remote_address, connection.local_address
        # Any user can read the token in the browser's command line, and claim any origin.
        if not isinstance(verdict, Refusal) and await anyio.to_thread.run_sync(
            is_another_user, *ends
        ):
            verdict = Refusal(HTTPStatus.FORBIDDEN, Sighting.OTHER_USER, verdict)
        if not isinstance(verdict, Refusal):
            cast(TabSocket, connection).token = verdict
            return None
        if verdict.token:
            self._slots[verdict.token].on_sighting(verdict.sighting)
        else:
            self._tell_every_slot(verdict.sighting)
        return connection.respond(verdict.status, f"{verdict.status.phrase}\n")

    async def _serve(self, connection: ServerConnection) -> None:
        client = cast(TabSocket, connection)
        await self._slots[client.token].serve(client, self._ping_interval)


def _echo_mcp(_: ServerConnection, offered: Sequence[Subprotocol]) -> Subprotocol | None:
    return _MCP if _MCP in offered else None
