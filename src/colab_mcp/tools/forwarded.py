"""Whatever tools the page offers beyond the known ones, passed on as they are."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from fastmcp import FastMCP
from fastmcp.server.providers import FastMCPProvider, Provider
from fastmcp.tools import Tool, ToolResult
from fastmcp.utilities.versions import VersionSpec
from mcp import types
from pydantic import Field, ValidationError

from colab_mcp.application.tabs import Tabs
from colab_mcp.domain.errors import BridgeError, NoAnswer
from colab_mcp.domain.ports import Page
from colab_mcp.tools.render.results import failure


class _PageTool(Tool):
    page: Any = Field(exclude=True)

    async def run(self, arguments: dict[str, Any]) -> ToolResult:
        page: Page = self.page
        try:
            result = await page.forward(self.name, arguments)
            return ToolResult.from_mcp_result(types.CallToolResult.model_validate(result))
        except ValidationError:
            return failure(NoAnswer("The page's reply isn't an MCP result: outcome unknown."))
        except BridgeError as error:
            return failure(error)


class PageTools(Provider):
    """The default tab's extra tools: the upstream of the `FastMCPProxy`, which outlives tabs."""

    def __init__(self, tabs: Tabs, ours: Sequence[Tool]) -> None:
        super().__init__()
        self._tabs = tabs
        self._ours = {tool.name for tool in ours}

    async def _list_tools(self) -> Sequence[Tool]:
        page, tools = _default_page(self._tabs), []
        if page is None:
            return []
        for listed in page.extra_tools:
            if listed["name"] not in self._ours:
                with suppress(ValidationError):
                    tools.append(_forwarding(page, types.Tool.model_validate(listed)))
        return tools


def _default_page(tabs: Tabs) -> Page | None:
    notebook = tabs.default and tabs.default.connection.current
    return notebook.page if notebook else None


def _forwarding(page: Page, tool: types.Tool) -> Tool:
    same = ("name", "title", "description", "annotations", "icons", "meta")
    return _PageTool(
        page=page,
        parameters=tool.input_schema,
        output_schema=tool.output_schema,
        **{name: getattr(tool, name) for name in same},
    )


class ProxyOnDemand(Provider):
    """Mounts the proxy only while the page has extra tools: loading it is a sixth of start-up."""

    def __init__(self, tabs: Tabs, proxy: Callable[[], FastMCP[Any]]) -> None:
        super().__init__()
        self._tabs = tabs
        self._proxy = proxy

    def _mounted(self) -> Provider:
        page = _default_page(self._tabs)
        return FastMCPProvider(self._proxy()) if page and page.extra_tools else Provider()

    async def _list_tools(self) -> Sequence[Tool]:
        return await self._mounted().list_tools()

    async def _get_tool(self, name: str, version: VersionSpec | None = None) -> Tool | None:
        await self._tabs.all()[0].connection.settled()
        return await self._mounted().get_tool(name, version)
