"""`ConnectionState` on the FastMCP context."""

import asyncio
import contextvars
from collections import deque
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import anyio
from fastmcp import Context, FastMCP
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from mcp.server.session import ServerSession

FE_CONNECTED_KEY = "fe_connected"
PROXY_TOKEN_KEY = "proxy_token"
PROXY_PORT_KEY = "proxy_port"


class ColabProxyMiddleware(Middleware):
    """Keeps the connection's state in each request's context, and tells clients when it changes."""

    def __init__(self) -> None:
        self._state: dict[str, object] = {}
        self._in_flight: dict[int, tuple[Context, contextvars.Context]] = {}
        self._servers: WeakSet[FastMCP[Any]] = WeakSet()
        # Nothing says when a client has left, so only the latest are remembered.
        self._sessions: deque[ServerSession] = deque(maxlen=64)

    async def publish(self, *, connected: bool, token: str, port: int) -> None:
        self._state = {FE_CONNECTED_KEY: connected, PROXY_TOKEN_KEY: token, PROXY_PORT_KEY: port}
        for context, variables in list(self._in_flight.values()):
            # FastMCP finds a request's state through that request's context variables.
            await asyncio.create_task(self._fill(context), context=variables)
        # The first reaches clients of the handshake era, the second 2026-07-28 listeners.
        notifications = [session.send_tool_list_changed for session in self._sessions]
        for notify in [*notifications, *(server.notify_tools_changed for server in self._servers)]:
            # A client that has gone or stalled must not take the listener with it.
            with anyio.move_on_after(1), suppress(Exception):
                await notify()

    async def on_message(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, Any]
    ) -> Any:
        current = context.fastmcp_context
        if current is None:
            return await call_next(context)
        self._servers.add(current.fastmcp)
        if context.method == "notifications/initialized":
            self._sessions.append(current.session)
        self._in_flight[id(context)] = current, contextvars.copy_context()
        try:
            await self._fill(current)
            return await call_next(context)
        finally:
            del self._in_flight[id(context)]

    async def _fill(self, context: Context) -> None:
        with suppress(RuntimeError):  # A call made in-process has no session to hold state.
            for key, value in self._state.items():
                # Not serializable, so the token stays out of FastMCP's 24-hour store.
                await context.set_state(key, value, serializable=False)
