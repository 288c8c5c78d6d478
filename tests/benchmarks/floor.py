"""The least that any FastMCP server costs: one tool that does nothing, tuned as the bridge is."""

import gc
import os

gc.disable()
os.environ["FASTMCP_LOG_ENABLED"] = "false"

import uvloop  # noqa: E402 - imported with the collector paused
from fastmcp import FastMCP  # noqa: E402
from fastmcp.server.middleware.tool_injection import ToolInjectionMiddleware  # noqa: E402
from fastmcp.tools import Tool, ToolResult  # noqa: E402

from colab_mcp.adapters.stdio import serve_stdio  # noqa: E402


class Nothing(Tool):
    async def run(self, arguments):
        return ToolResult("{}", {})


tools = ToolInjectionMiddleware([Nothing(name="nothing", parameters={"type": "object"})])
server = FastMCP("floor", middleware=[tools], dereference_schemas=False)
gc.freeze()
gc.enable()
uvloop.run(serve_stdio(server))
