import pytest

from tests.harness import Process


@pytest.fixture
async def process(tmp_path):
    async with Process.start(tmp_path) as agent:
        yield agent


@pytest.fixture
async def unpaired(bridge):
    """The bridge in this process, on a real socket."""
    async with bridge(connect_timeout=0.3) as agent:
        yield agent


@pytest.fixture
async def tab(unpaired, colab):
    return await unpaired.pair(colab)


@pytest.fixture
def agent(unpaired, tab):
    """Paired with the stand-in, on a real kernel."""
    return unpaired
