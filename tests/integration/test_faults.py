"""No fault of the tab hangs the bridge."""

import asyncio
import json

import pytest

from colab_mcp import ColabWebSocketServer
from colab_mcp.adapters.tab.frontend import WebSocketFrontend
from tests.harness import printed, until
from tests.standin import FIRST_CELL, Tab, read_link


def address(agent):
    channel = agent.proxy.container.channel()
    return channel.token, channel.port


def stall(notebook):
    """Make the page sit on every tool call."""
    notebook.before_call = lambda *_: asyncio.Event().wait()


@pytest.mark.in_process
async def test_a_tab_that_comes_after_the_connect_call_gave_up_works(unpaired, browser, canned):
    assert (await unpaired.connect())["result"] is False
    await Tab.dial(canned, *read_link(browser.links[0]))
    assert (await unpaired.call("get_cells"))["cells"][0]["id"] == FIRST_CELL
    assert "reason" not in await unpaired.call("get_status")


async def test_each_socket_gets_its_own_handshake(unpaired, canned):
    for _ in range(20):
        tab = await unpaired.pair(canned)
        await unpaired.call("get_cells")
        await tab.close()
    assert (
        canned.methods
        == ["initialize", "notifications/initialized", "tools/list", "tools/call"] * 20
    )


@pytest.mark.in_process
async def test_a_call_that_comes_mid_handshake_waits_for_it(unpaired, canned):
    canned.switches.latency = 0.2
    await Tab.dial(canned, *address(unpaired))
    assert len((await unpaired.call("get_cells"))["cells"]) == 1


async def test_a_tab_that_never_answers_initialize_loses_the_slot(bridge, browser, canned):
    channel = WebSocketFrontend(ColabWebSocketServer(), handshake_timeout=0.3)
    async with bridge({"channel": channel}) as agent:
        connecting = asyncio.create_task(agent.connect())
        canned.switches.answers_initialize = False
        await (await Tab.dial(canned, *read_link(await browser.opened.get()))).closed()
        assert (await connecting)["reason"] == "no_handshake"
        canned.switches.answers_initialize = True
        await agent.pair(canned)
        assert await agent.connect() == {"result": True}


@pytest.mark.parametrize("how", ["closes", "breaks", "half closes"])
async def test_a_drop_mid_call_ends_the_call_as_unknown_with_no_replay(unpaired, canned, how):
    tab = await unpaired.pair(canned)
    stall(canned)
    call = asyncio.create_task(unpaired.refused("add_code_cell", code="x", cellIndex=0))
    await until(lambda: canned.calls)
    if how == "breaks":
        tab.break_off()
    elif how == "half closes":
        tab.socket.transport.pause_reading()
        tab.socket.transport.write(b"\x88\x80\0\0\0\0")  # A close frame, and then nothing.
    else:
        await tab.close()
    assert "outcome is unknown" in await asyncio.wait_for(call, 5)
    tab.break_off()
    canned.before_call = None
    await unpaired.pair(canned)
    await unpaired.call("get_cells")
    assert len(canned.called("add_code_cell")) == 1


async def test_keep_alive_ends_a_silent_tab_and_spares_a_quiet_one(bridge, canned):
    async with bridge({"wss": ColabWebSocketServer(ping_interval=0.1)}) as agent:
        tab = await agent.pair(canned)
        canned.kernel.gates["x"] = asyncio.Event()
        run = await agent.run("x", waitSeconds=1)
        assert run["status"] == "running"
        tab.socket.transport.pause_reading()
        # More than the socket's buffers hold, so that the bridge's write is stuck too.
        assert "silent" in await agent.refused("add_text_cell", content="x" * 2**24, cellIndex=0)
        assert (await agent.wait(run))["status"] == "lost"
        tab.break_off()


async def test_every_call_but_a_run_has_a_deadline(bridge, canned):
    channel = WebSocketFrontend(ColabWebSocketServer(), call_deadline=1)
    async with bridge({"channel": channel}) as agent:
        await agent.pair(canned)
        canned.kernel.gates["x"] = gate = asyncio.Event()
        run = await agent.run("x", waitSeconds=0.5)
        stall(canned)
        assert "didn't answer" in await agent.refused("get_cells")
        canned.before_call = None
        gate.set()
        assert (await agent.wait(run))["status"] == "ok"


async def test_a_result_of_over_64_mib_and_garbage_keep_the_connection(unpaired, canned):
    tab = await unpaired.pair(canned)
    for garbage in ("", "[]", b"\xff\xfe", '{"jsonrpc":"2.0","id":0,"result":{}}', "[" * 100_000):
        await tab.socket.send(garbage)
    await tab.socket.send('{"jsonrpc":"2.0","id":"theirs","method":"ping"}')
    text = ("x" * 1023 + "\n") * 34 * 1024 + "the end"
    canned.kernel.script["big"] = [{"output_type": "stream", "name": "stdout", "text": text}]
    assert printed(await unpaired.run("big", waitSeconds=100)).endswith("the end")
    assert printed(await unpaired.run("after")) == "after"


@pytest.mark.parametrize("result_as", ["text", "structured"])
async def test_whatever_json_a_browser_emits_is_read(unpaired, canned, result_as):
    canned.switches.result_as = result_as
    await unpaired.pair(canned)
    canned.kernel.script["x"] = [
        {"output_type": "stream", "name": "stdout", "text": "half \ud83d whole 😀 \u2028"},
        {
            "output_type": "display_data",
            "data": {"application/json": json.loads("[" * 300 + "]" * 300)},
        },
    ]
    assert printed(await unpaired.run("x")).startswith("half \ufffd whole 😀 \u2028[[[")


@pytest.mark.parametrize(
    "damage",
    [
        lambda frame: frame[:40],
        lambda frame: frame.replace('"content"', "content"),
        lambda frame: frame.replace('"jsonrpc":"2.0"', '"jsonrpc":"1"'),
    ],
    ids=["cut", "not JSON", "not JSON-RPC"],
)
async def test_a_reply_that_cannot_be_read_fails_its_call(unpaired, canned, damage):
    tab = await unpaired.pair(canned)
    tab.rewrite = lambda frame: damage(frame) if "outputs" in frame else frame
    assert "can't be read" in await unpaired.refused("get_cells", includeOutputs=True)
    run = await unpaired.run("x")
    assert (run["status"], "couldn't be read" in run["note"]) == ("unconfirmed", True)
    tab.rewrite = lambda frame: frame
    assert printed(await unpaired.wait(run)) == "x"
    assert (await unpaired.call("get_status"))["connected"]


async def test_a_changed_page_shows_in_status_and_in_the_error_that_it_causes(unpaired, canned):
    tools = {tool["name"]: tool["inputSchema"] for tool in canned.switches.tools}
    tools["add_text_cell"]["properties"]["mood"] = {"type": "string"}
    tools["add_text_cell"]["required"].append("mood")
    canned.switches.tools = [t for t in canned.switches.tools if t["name"] != "move_cell"]
    await unpaired.pair(canned)
    assert (await unpaired.call("get_status"))["pageDifferences"] == {
        "add_text_cell": "mood is now required",
        "move_cell": "the page doesn't offer it",
    }
    assert "mood is now required" in await unpaired.refused("add_text_cell", content="x")
    assert "newCellId" in await unpaired.call("add_code_cell", code="x")


@pytest.mark.parametrize(
    ("token", "origin", "reason"),
    [
        ("old", "https://colab.google.com", "stale_token"),
        (None, "https://example.org", "wrong_origin"),
    ],
)
async def test_a_refused_tab_gives_the_connect_call_its_reason(
    bridge, browser, canned, token, origin, reason
):
    async with bridge() as agent:
        connecting = asyncio.create_task(agent.connect())
        right, port = read_link(await browser.opened.get())
        with pytest.raises(Exception, match="403"):
            await Tab.dial(canned, token or right, port, origin)
        assert (await asyncio.wait_for(connecting, 20))["reason"] == reason
