"""The bridge as one object, which owns every lifetime and the task group."""

import asyncio
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import anyio
from fastmcp import FastMCP
from fastmcp.server.middleware import Middleware
from fastmcp.server.middleware.tool_injection import ToolInjectionMiddleware

from colab_mcp import __version__
from colab_mcp.adapters.tab.listener import ColabWebSocketServer
from colab_mcp.adapters.unknown_tools import RefuseUnknownTools
from colab_mcp.container import Container
from colab_mcp.domain.ports import BrowserLauncher
from colab_mcp.settings import Settings
from colab_mcp.tools.calls import LateCancels
from colab_mcp.tools.forwarded import PageTools, ProxyOnDemand
from colab_mcp.tools.instructions import INSTRUCTIONS

if TYPE_CHECKING:
    from fastmcp.server.providers.proxy import FastMCPProxy


class ColabSessionProxy:
    """Start it, then serve `server`; or mount `proxy_server` and add `middleware` to your own."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.container = Container()
        if settings:
            self.container.settings.override(settings)
        self.middleware: list[Middleware] = []
        self._owner: asyncio.Task[None] | None = None
        self._stop = asyncio.Event()

    @property
    def wss(self) -> ColabWebSocketServer:
        return self.container.wss()

    @cached_property
    def proxy_server(self) -> "FastMCPProxy":
        """The notebook tools, and any others that the page offers."""
        from fastmcp import Client
        from fastmcp.server.providers.proxy import FastMCPProxy, ProxyProvider

        ours = [self.container.connect_tool(), *self.container.notebook_tools()]
        page_tools = PageTools(self.container.tabs(), ours)
        page: FastMCP[Any] = FastMCP("page", providers=[page_tools], dereference_schemas=False)
        proxy = FastMCPProxy(
            client_factory=lambda: Client(page),
            name="colab",
            middleware=[self._notebook_tools()],
            dereference_schemas=False,
        )
        # The stock provider would remember one tab's tools for five minutes.
        proxy.providers[-1] = ProxyProvider(proxy.client_factory, cache_ttl=0)
        return proxy

    @cached_property
    def server(self) -> FastMCP[Any]:
        """The whole server, as the `colab-mcp` command runs it."""
        return self._server(self.middleware)

    def server_for(self, settings: Settings, browser: BrowserLauncher) -> FastMCP[Any]:
        """The same tabs and jobs, behind tools that keep to one client's limits and browser."""
        with self.container.override_providers(settings=settings, browser=browser):
            return self._server(self._middleware())

    async def start_proxy_server(self) -> None:
        """Start listening. Raises `SetupError` if the port is taken."""
        if self._owner:
            raise RuntimeError("a ColabSessionProxy starts only once")
        started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # A task of its own enters and leaves the scopes, so any task may call `cleanup`.
        self._owner = asyncio.create_task(self._own(started))
        await asyncio.wait((started, self._owner), return_when=asyncio.FIRST_COMPLETED)
        if not started.done():
            self._owner.result()

    async def cleanup(self) -> None:
        """Close the tab's socket and the listener, and end every task. Cells go on running."""
        self._stop.set()
        if self._owner and not self._owner.done():
            with anyio.CancelScope(shield=True):
                await self._owner

    async def __aenter__(self) -> Self:
        await self.start_proxy_server()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cleanup()

    async def _own(self, started: asyncio.Future[None]) -> None:
        tasks = anyio.create_task_group()
        self.container.tasks.override(tasks)
        tabs = self.container.tabs()
        async with tabs.channel.listening(tabs.unnamed.connection), tasks:
            self.middleware = self._middleware()
            await tabs.publish()
            started.set_result(None)
            await self._stop.wait()
            tasks.cancel_scope.cancel()

    def _server(self, middleware: list[Middleware]) -> FastMCP[Any]:
        cancels = LateCancels(self.container.sessions())
        return FastMCP(
            "colab-mcp",
            INSTRUCTIONS,
            version=__version__,
            middleware=[cancels, *middleware, self._notebook_tools(), RefuseUnknownTools()],
            providers=[ProxyOnDemand(self.container.tabs(), lambda: self.proxy_server)],
            dereference_schemas=False,
        )

    def _middleware(self) -> list[Middleware]:
        return [self.container.state(), ToolInjectionMiddleware([self.container.connect_tool()])]

    def _notebook_tools(self) -> Middleware:
        # An injected tool is found at once; an added one only after every provider was asked.
        return ToolInjectionMiddleware(self.container.notebook_tools())
