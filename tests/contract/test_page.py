"""One suite for the `FrontendChannel` and `Page` ports, on the fake and on the real adapter."""

import asyncio

import pytest

from colab_mcp import ColabWebSocketServer
from colab_mcp.adapters.tab.frontend import WebSocketFrontend
from colab_mcp.domain.errors import Dropped, NotConnected, PageRefused
from colab_mcp.tools.render.outputs import clean, transcript
from tests.fakes import FakeChannel, FakeNotebook, FakeTokens
from tests.standin import Tab


class Recorder:
    def __init__(self):
        self.events = asyncio.Queue()

    def sighted(self, sighting):
        self.events.put_nowait(sighting)

    def arriving(self):
        self.events.put_nowait("arriving")

    async def paired(self, page, token):
        self.token = token
        self.events.put_nowait(page)

    async def gone(self, why):
        self.events.put_nowait(why)


@pytest.fixture
def observer():
    return Recorder()


@pytest.fixture
def gate():
    return asyncio.Event()


@pytest.fixture(params=["fake", "websocket"])
async def page(request, observer, canned, gate):
    is_fake = request.param == "fake"
    channel = FakeChannel() if is_fake else WebSocketFrontend(ColabWebSocketServer(0, FakeTokens()))
    async with channel.listening(observer):
        if is_fake:
            notebook = FakeNotebook()
            notebook.gates["slow"] = gate
            await channel.pair(notebook)
        else:
            canned.kernel.gates["slow"] = gate
            tab = await Tab.dial(canned, "a-fixed-token", channel.port)
        assert await observer.events.get() == "arriving"
        yield await observer.events.get()
        gate.set()
        if not is_fake:
            await tab.close()


async def test_cells_are_added_changed_moved_and_deleted(page):
    (first,) = await page.cells()
    code, text = await page.add(1, "a\nb", "python"), await page.add(2, "# é", None)
    await page.update(code, "a\r\nc\n")
    await page.move(text, 0)
    await page.delete(first.id)
    listed = [(cell.id, cell.kind, cell.source) for cell in await page.cells()]
    assert listed == [(text, "markdown", "# é"), (code, "code", "a\r\nc\n")]
    assert [cell.id for cell in await page.cells(1, 99)] == [code]
    assert [cell.id for cell in await page.cells(0, 0)] == [text]


async def test_a_running_cell_shows_output_and_gets_its_count_when_it_ends(page, gate):
    running = asyncio.create_task(page.run(await page.add(0, "slow", "python")))
    await asyncio.sleep(0)
    (during,) = await page.cells(0, 0, outputs=True)
    assert (transcript(clean(during.outputs)), during.count) == ("slow", None)
    gate.set()
    assert transcript(clean(await running)) == "slow"
    assert (await page.cells(0, 0, outputs=True))[0].count == 1


async def test_a_refusal_is_page_refused(page):
    with pytest.raises(PageRefused):
        await page.update("absent", "x")


async def test_a_hang_up_fails_the_call_in_flight_and_later_ones_are_never_sent(page, observer):
    running = asyncio.create_task(page.run(await page.add(0, "slow", "python")))
    await asyncio.sleep(0)
    page.hang_up("testing")
    with pytest.raises(Dropped, match="testing"):
        await running
    with pytest.raises(NotConnected):
        await page.cells()
    assert await observer.events.get() == "testing"
