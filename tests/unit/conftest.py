import asyncio
import time

import anyio
import pytest

from tests.fakes import FakeChannel, FakeNotebook


@pytest.fixture
async def skipping_clock(monkeypatch):
    """On fakes, only a timer or a thread can wake the loop. So time jumps to the next timer."""
    selector = asyncio.get_running_loop()._selector
    threads = anyio.to_thread.current_default_thread_limiter()
    select, monotonic, skipped = selector.select, time.monotonic, 0

    def select_or_skip(timeout):
        nonlocal skipped
        if not timeout or threads.borrowed_tokens:
            return select(timeout)
        ready = select(0)
        skipped += 0 if ready else timeout
        return ready

    monkeypatch.setattr(selector, "select", select_or_skip)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + skipped)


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
