"""`FrontendChannel` on the WebSocket server: a new MCP handshake for each socket."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup

from colab_mcp.adapters.tab.listener import ColabWebSocketServer
from colab_mcp.adapters.tab.page import ColabPage, UnknownProtocol
from colab_mcp.adapters.tab.rpc import Rpc
from colab_mcp.adapters.tab.slot import Slot
from colab_mcp.adapters.tab.socket import TabSocket
from colab_mcp.domain.errors import BridgeError, PageRefused
from colab_mcp.domain.pairing import Sighting
from colab_mcp.domain.ports import CALL_DEADLINE, ChannelObserver


class WebSocketFrontend:
    def __init__(
        self,
        server: ColabWebSocketServer,
        handshake_timeout: float = 10.0,
        call_deadline: float = CALL_DEADLINE,
    ) -> None:
        self._server = server
        self._handshake_timeout = handshake_timeout
        self._call_deadline = call_deadline
        self._tasks: TaskGroup | None = None

    @property
    def token(self) -> str:
        return self._server.token

    @property
    def port(self) -> int:
        return self._server.port

    @property
    def has_silent_socket(self) -> bool:
        return self._server.has_silent_socket

    @asynccontextmanager
    async def listening(self, observer: ChannelObserver) -> AsyncIterator[None]:
        serve_first = self._observe(self._server.first_slot, observer)
        async with self._server, anyio.create_task_group() as self._tasks:
            self._tasks.start_soon(serve_first)
            yield
            self._tasks.cancel_scope.cancel()

    def add_slot(self, observer: ChannelObserver) -> str:
        assert self._tasks, "slots are added while listening"
        slot = self._server.add_slot()
        self._tasks.start_soon(self._observe(slot, observer))
        return slot.token

    def add_token(self, slot_token: str) -> str:
        return self._server.add_token(slot_token)

    def _observe(
        self, slot: Slot, observer: ChannelObserver
    ) -> Callable[[], Coroutine[Any, Any, None]]:
        """Report the slot's events from now on, and return the task that serves its tabs."""
        accepted: asyncio.Queue[TabSocket] = asyncio.Queue()

        def on_accept(socket: TabSocket) -> None:
            observer.arriving()
            accepted.put_nowait(socket)

        # Sockets and their stretches of the read stream come in the same order.
        async def serve_in_turn() -> None:
            while True:
                await self._serve(Rpc(slot, await accepted.get()), observer)

        slot.on_accept, slot.on_sighting = on_accept, observer.sighted
        return serve_in_turn

    async def _serve(self, rpc: Rpc, observer: ChannelObserver) -> None:
        page, tools_changed = ColabPage(rpc, self._call_deadline), asyncio.Event()

        def on_notification(method: str) -> None:
            if method == "notifications/tools/list_changed":
                tools_changed.set()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._attend, page, rpc.socket.token, tools_changed, observer)
            why = await rpc.receive(on_notification)
            tasks.cancel_scope.cancel()
        await observer.gone(why)

    async def _attend(
        self, page: ColabPage, token: str, tools_changed: asyncio.Event, observer: ChannelObserver
    ) -> None:
        try:
            with anyio.fail_after(self._handshake_timeout):
                await page.initialize()
                # The page's first frame announces a change that this listing covers.
                tools_changed.clear()
                with suppress(PageRefused):
                    await page.list_tools()
        except UnknownProtocol as version:
            observer.sighted(Sighting.unknown_protocol(str(version)))
            page.hang_up("it speaks an unknown version of MCP")
            return
        except (TimeoutError, BridgeError):
            page.hang_up("it didn't complete the MCP handshake")
            return
        await observer.paired(page, token)
        while await tools_changed.wait():
            tools_changed.clear()
            with suppress(BridgeError):
                await page.list_tools()
                await observer.tools_changed()
