import asyncio
import re
from pathlib import Path

import pytest
from fastmcp import Client, Context, FastMCP
from fastmcp.server.middleware.tool_injection import ToolInjectionMiddleware
from fastmcp.server.providers.proxy import FastMCPProxy

import colab_mcp
from colab_mcp import (
    FE_CONNECTED_KEY,
    PROXY_PORT_KEY,
    PROXY_TOKEN_KEY,
    ColabProxyMiddleware,
    ColabSessionProxy,
    ColabWebSocketServer,
)
from tests.harness import ClientAgent, printed
from tests.standin import Tab

EXTRA = {
    "name": "new_tool",
    "description": "Something that Colab added.",
    "inputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}},
}


@pytest.fixture
async def proxy():
    proxy = ColabSessionProxy()
    # Start and cleanup may come from different tasks.
    await asyncio.create_task(proxy.start_proxy_server())
    yield proxy
    await proxy.cleanup()


@pytest.fixture
def host(proxy):
    """A server of one's own, made by the docs' example."""
    page = (Path(__file__).parents[2] / "docs/embedding.md").read_text()
    example = {"__name__": "example"}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], example)
    return example["build"](proxy)


def test_every_public_name_is_exported():
    assert all(getattr(colab_mcp, name) for name in colab_mcp.__all__)
    assert (FE_CONNECTED_KEY, PROXY_TOKEN_KEY, PROXY_PORT_KEY) == (
        "fe_connected",
        "proxy_token",
        "proxy_port",
    )


async def test_it_has_the_parts_that_the_docs_name(proxy):
    assert isinstance(proxy.wss, ColabWebSocketServer)
    assert isinstance(proxy.proxy_server, FastMCPProxy)
    assert [type(each) for each in proxy.middleware] == [
        ColabProxyMiddleware,
        ToolInjectionMiddleware,
    ]
    assert [t.name for t in proxy.middleware[1].injected_tools] == ["open_colab_browser_connection"]


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
async def test_mounted_in_a_server_of_ones_own_it_does_the_main_job(host, canned, mode):
    async with Client(host, mode=mode) as client:
        agent = ClientAgent(client)
        assert len(await client.list_tools()) == 26
        assert (await client.call_tool("colab_is_ready")).data is False
        await agent.pair(canned)
        assert (await client.call_tool("colab_is_ready")).data is True
        assert printed(await agent.run("x")) == "x"


async def test_the_context_stays_current_during_a_call(proxy, host, canned):
    @host.tool
    async def watch(context: Context) -> list[bool]:
        before = await context.get_state(FE_CONNECTED_KEY)
        token, port = (
            await context.get_state(PROXY_TOKEN_KEY),
            await context.get_state(PROXY_PORT_KEY),
        )
        await Tab.dial(canned, token, port)
        await proxy.container.tabs().unnamed.connection.settled()
        return [before, await context.get_state(FE_CONNECTED_KEY)]

    async with Client(host) as client:
        assert (await client.call_tool("watch")).data == [False, True]


@pytest.mark.parametrize("mounted", [False, True])
async def test_a_tool_that_the_page_adds_is_forwarded_untouched(proxy, host, canned, mounted):
    clash = EXTRA | {"name": "get_status"}
    canned.switches.tools += [EXTRA, clash]
    server: FastMCP = host if mounted else proxy.server
    async with Client(server) as client:
        agent = ClientAgent(client)
        await client.list_tools()
        tab = await agent.pair(canned)
        result = await agent.raw("new_tool", n=1)
        assert result["content"] == [{"type": "text", "text": '{"echo":{"n":1}}'}]
        assert result["structuredContent"] == {"echo": {"n": 1}}
        assert (await agent.raw("new_tool", n="x"))["isError"]
        (listed,) = [tool for tool in await client.list_tools() if tool.name == "new_tool"]
        assert (listed.description, listed.input_schema) == (
            EXTRA["description"],
            EXTRA["inputSchema"],
        )

        canned.switches.tools[-1] = EXTRA | {"name": "newer_tool"}
        await tab.announce_tools()
        await agent.status_until(lambda status: "newer_tool" in status["extraTools"])
        assert "newer_tool" in [tool.name for tool in await client.list_tools()]

        await tab.close()
        await agent.status_until(lambda status: not status["connected"])
        assert "new_tool" not in [tool.name for tool in await client.list_tools()]


async def test_the_listeners_token_admits_a_tab_whatever_links_were_made(proxy, host, canned):
    token = proxy.wss.token
    async with Client(host) as client:
        agent = ClientAgent(client)
        for name in "abc":
            await agent.connect(openBrowser=False, notebookUrl=f"{colab_mcp.COLAB}/drive/{name}")
        await Tab.dial(canned, token, proxy.wss.port)
        assert printed(await agent.run("x")) == "x"
        assert (proxy.wss.token, proxy.wss.connection_live.is_set()) == (token, True)
