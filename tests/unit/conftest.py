import pytest

from tests.fakes import FakeChannel, FakeNotebook


@pytest.fixture
def channel(skipping_clock):
    return FakeChannel()


@pytest.fixture
def notebook():
    return FakeNotebook()


@pytest.fixture
async def unpaired(bridge, channel):
    async with bridge({"channel": channel}, connect_timeout=0.3) as agent:
        yield agent


@pytest.fixture
async def page(unpaired, channel, notebook):
    return await channel.pair(notebook)


@pytest.fixture
def agent(unpaired, page):
    return unpaired
