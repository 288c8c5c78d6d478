"""`FrontendChannel` on the WebSocket server: a new MCP handshake for each socket."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from colab_mcp.adapters.tab.listener import ColabWebSocketServer
from colab_mcp.adapters.tab.page import ColabPage
from colab_mcp.adapters.tab.rpc import Rpc
from colab_mcp.adapters.tab.socket import TabSocket
from colab_mcp.domain.errors import BridgeError, PageRefused
from colab_mcp.domain.ports import ChannelObserver


class WebSocketFrontend:
    def __init__(self, server: ColabWebSocketServer, handshake_timeout: float = 10.0) -> None:
        self._server = server
        self._handshake_timeout = handshake_timeout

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
        accepted: asyncio.Queue[TabSocket] = asyncio.Queue()

        def on_accept(socket: TabSocket) -> None:
            observer.arriving()
            accepted.put_nowait(socket)

        self._server.on_accept, self._server.on_sighting = on_accept, observer.sighted

        # Sockets and their stretches of the read stream come in the same order.
        async def serve_in_turn() -> None:
            while True:
                await self._serve(await accepted.get(), observer)

        async with self._server, anyio.create_task_group() as tasks:
            tasks.start_soon(serve_in_turn)
            yield
            tasks.cancel_scope.cancel()

    async def _serve(self, socket: TabSocket, observer: ChannelObserver) -> None:
        rpc, tools_changed = Rpc(self._server, socket), asyncio.Event()

        def on_notification(method: str) -> None:
            if method == "notifications/tools/list_changed":
                tools_changed.set()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._attend, ColabPage(rpc), tools_changed, observer)
            why = await rpc.receive(on_notification)
            tasks.cancel_scope.cancel()
        await observer.gone(why)

    async def _attend(
        self, page: ColabPage, tools_changed: asyncio.Event, observer: ChannelObserver
    ) -> None:
        try:
            with anyio.fail_after(self._handshake_timeout):
                await page.initialize()
                # The page's first frame announces a change that this listing covers.
                tools_changed.clear()
                with suppress(PageRefused):
                    await page.list_tools()
        except (TimeoutError, BridgeError):
            page.hang_up("it didn't complete the MCP handshake")
            return
        await observer.paired(page)
        while await tools_changed.wait():
            tools_changed.clear()
            with suppress(BridgeError):
                await page.list_tools()
                await observer.tools_changed()
