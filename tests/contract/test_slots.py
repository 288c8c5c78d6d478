"""Several tabs on one port, and the deadlines of their calls."""

import asyncio
import contextlib
import json
import math

import pytest
from websockets.exceptions import InvalidStatus

from colab_mcp import ColabWebSocketServer
from colab_mcp.adapters.tab.frontend import WebSocketFrontend
from colab_mcp.domain.errors import NoAnswer
from colab_mcp.domain.pairing import Sighting
from tests.contract.test_page import Recorder
from tests.fakes import FakeChannel, FakeNotebook
from tests.standin import CannedKernel, Notebook, Tab


@pytest.fixture
def first():
    return Recorder()


@pytest.fixture
def second():
    return Recorder()


@pytest.fixture
async def channel(first):
    channel = WebSocketFrontend(ColabWebSocketServer())
    async with channel.listening(first):
        yield channel


async def paired(observer):
    assert await observer.events.get() == "arriving"
    return await observer.events.get()


@pytest.mark.parametrize("kind", ["fake", "websocket"])
async def test_each_slot_serves_its_own_tab_and_outlives_the_others(kind, first, second):
    channel = FakeChannel() if kind == "fake" else WebSocketFrontend(ColabWebSocketServer())
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(channel.listening(first))
        for token in (channel.add_slot(second), channel.token):
            if kind == "fake":
                await channel.pair(FakeNotebook(), token)
            else:
                notebook = Notebook(CannedKernel())
                stack.push_async_callback(notebook.close)
                stack.push_async_callback((await Tab.dial(notebook, token, channel.port)).close)
        one, two = await paired(first), await paired(second)
        await asyncio.gather(one.add(0, "one", None), two.add(0, "two", None))
        assert [cell.source for cell in await one.cells()] == ["one", ""]
        one.hang_up("testing")
        assert await first.events.get() == "testing"
        assert [cell.source for cell in await two.cells(deadline=math.inf)] == ["two", ""]
        assert second.events.empty()


async def test_a_sighting_goes_to_the_slot_of_its_token_or_else_to_all(
    channel, canned, first, second
):
    token = channel.add_slot(second)
    tab = await Tab.dial(canned, token, channel.port)
    await paired(second)
    late = await Tab.dial(canned, token, channel.port)
    await late.closed()
    assert late.socket.close_code == 1013
    with pytest.raises(InvalidStatus):
        await Tab.dial(canned, token, channel.port, "https://example.org")
    with pytest.raises(InvalidStatus):
        await Tab.dial(canned, "stale", channel.port)
    seen = [await second.events.get() for _ in range(3)]
    assert seen == [Sighting.SECOND_TAB, Sighting.WRONG_ORIGIN, Sighting.STALE_TOKEN]
    assert await first.events.get() == Sighting.STALE_TOKEN
    await tab.close()


async def test_a_slots_tokens_all_admit_one_tab_to_it_and_say_which_came(channel, canned, first):
    tokens = [channel.add_token(channel.token), channel.token]
    assert len(set(tokens)) == 2
    for token, other in (tokens, reversed(tokens)):
        tab = await Tab.dial(canned, token, channel.port)
        await paired(first)
        assert first.token == token
        await (await Tab.dial(canned, other, channel.port)).closed()
        with pytest.raises(InvalidStatus):
            await Tab.dial(canned, "stale", channel.port)
        await tab.close()
        seen = [await first.events.get() for _ in range(3)]
        assert seen == [Sighting.SECOND_TAB, Sighting.STALE_TOKEN, "it was closed or reloaded"]


@pytest.fixture
async def stalled(channel, canned, first):
    """A page that answers only once `release` is set, and the socket of its tab."""
    tab = await Tab.dial(canned, channel.token, channel.port)
    page, release = await paired(first), asyncio.Event()
    canned.before_call = lambda *_: release.wait()
    yield page, tab.socket, release
    tab.break_off()


async def trickle(write, until):
    while not until():
        write()
        await asyncio.sleep(0.01)


async def test_a_deadline_waits_for_a_frame_that_is_still_arriving(stalled, skipping_clock):
    page, socket, release = stalled
    call = asyncio.create_task(page.cells(deadline=0.5))
    socket.transport.write(b"\x81\xfd\0\0\0\0")  # The header of a text frame of 125 bytes.
    for _ in range(125):
        socket.transport.write(b" ")
        await asyncio.sleep(0.006)
    skipping_clock()
    release.set()
    assert len(await call) == 1


async def test_pongs_do_not_put_off_a_deadline(stalled, skipping_clock):
    page, socket, _ = stalled
    call = asyncio.create_task(page.cells(deadline=0.4))
    await trickle(lambda: socket.transport.write(b"\x8a\x81\0\0\0\0x"), call.done)
    with pytest.raises(NoAnswer, match=r"within [0-5] s"):
        await call


async def test_data_that_never_stops_does_not_put_off_a_deadline_for_ever(stalled, skipping_clock):
    page, socket, _ = stalled
    call = asyncio.create_task(page.cells(deadline=0.03))
    await trickle(lambda: socket.transport.write(b"\x81\x81\0\0\0\0x"), call.done)
    with pytest.raises(NoAnswer):
        await call


async def test_a_forwarded_result_keeps_its_content_however_long(channel, canned, first):
    tab = await Tab.dial(canned, channel.token, channel.port)
    page = await paired(first)
    await page.add(0, "x" * 10_000, None)
    result = await page.forward("get_cells", {})
    assert json.loads(result["content"][0]["text"]) == result["structuredContent"]
    await tab.close()
