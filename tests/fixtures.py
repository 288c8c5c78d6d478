"""The fixtures that every test may use."""

import asyncio
import contextlib
import time
from functools import partial

import anyio
import pytest
from fastmcp import Client
from hypothesis import HealthCheck, settings

from colab_mcp import ColabSessionProxy, Settings
from colab_mcp.domain.timings import Bounds, Timings
from tests.fakes import FakeBrowser, FakeWakefulness
from tests.harness import ClientAgent
from tests.standin import INSTALLED_FLAVOURS, CannedKernel, Notebook, RealKernel

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _no_real_browser(monkeypatch):
    monkeypatch.setenv("BROWSER", "false")


@pytest.fixture(autouse=True)
def state_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
async def skipping_clock(monkeypatch):
    """Time jumps to the next timer, for a test that waits for nothing but timers and threads.

    Calling it makes time pass as usual again.
    """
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
    stop_skipping = partial(monkeypatch.setattr, selector, "select", select)
    yield stop_skipping
    stop_skipping()  # As the loop closes, it waits a limited time for its own threads.


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "workspace").mkdir(exist_ok=True)
    return tmp_path / "workspace"


@pytest.fixture
def browser():
    return FakeBrowser()


@pytest.fixture
def bridge(request, workspace, browser):
    """Starts a bridge in this process: `async with bridge(ports, **settings) as agent`.

    It gets what the test's `timings` and `bounds` marks say.
    """
    injected = {
        name: kind(**mark.kwargs)
        for name, kind in (("timings", Timings), ("bounds", Bounds))
        if (mark := request.node.get_closest_marker(name))
    }

    @contextlib.asynccontextmanager
    async def start(ports=None, **chosen):
        proxy = ColabSessionProxy(Settings(**{"workspace": workspace} | chosen))
        proxy.container.override_providers(
            **{"browser": browser, "wakefulness": FakeWakefulness(), **injected, **(ports or {})}
        )
        async with proxy, Client(proxy.server, mode="legacy") as client:
            agent = ClientAgent(client, proxy.container.settings().max_output)
            agent.proxy = proxy
            yield agent

    return start


@pytest.fixture
async def canned():
    """The stand-in, with no real kernel."""
    notebook = Notebook(CannedKernel())
    yield notebook
    await notebook.close()


@pytest.fixture
def flavour():
    """The kind of kernel behind `colab`. `@both_kernels` runs a test on each."""
    return INSTALLED_FLAVOURS[0]


@pytest.fixture
async def colab(tmp_path, flavour):
    """The stand-in, on a real kernel."""
    notebook = Notebook(RealKernel(tmp_path, flavour))
    yield notebook
    await notebook.close()
    await notebook.kernel.close()
