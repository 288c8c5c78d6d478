"""MCP makes an unknown tool a protocol error, where FastMCP would return an error result."""

from typing import Any

from fastmcp.exceptions import NotFoundError
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from mcp import MCPError
from mcp.types import INVALID_PARAMS


class RefuseUnknownTools(Middleware):
    async def on_call_tool(
        self, context: MiddlewareContext[Any], call_next: CallNext[Any, Any]
    ) -> Any:
        try:
            return await call_next(context)
        except NotFoundError:
            raise MCPError(INVALID_PARAMS, f"Unknown tool: {context.message.name!r}") from None
