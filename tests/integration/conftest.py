import tempfile
from pathlib import Path

import pytest

from tests.harness import Process, end_background
from tests.standin import Notebook, RealKernel


@pytest.fixture
async def home():
    """As `tmp_path`, but short enough to hold a socket. Its background processes end with it."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "workspace").mkdir()
        yield Path(folder)
        await end_background(Path(folder))


@pytest.fixture
def marks(tmp_path):
    """A folder that outlasts the machines."""
    (tmp_path / "marks").mkdir()
    return tmp_path / "marks"


@pytest.fixture
async def elsewhere(tmp_path):
    """An unrelated notebook, on a machine of its own."""
    notebook = Notebook(RealKernel(tmp_path / "elsewhere"), seed=1)
    yield notebook
    await notebook.close()
    await notebook.kernel.close()


@pytest.fixture
async def process(tmp_path):
    async with Process.start(tmp_path) as agent:
        yield agent


@pytest.fixture
async def unpaired(request, bridge, tmp_path):
    """The bridge on a real socket: in this process, which is quicker, unless `--through-stdio`."""
    looks_inside = any(map(request.node.get_closest_marker, ("in_process", "timings", "bounds")))
    if request.config.option.through_stdio and not looks_inside:
        started = Process.start(tmp_path, "--connect-timeout", "0.3")
    else:
        started = bridge(connect_timeout=0.3)
    async with started as agent:
        yield agent


@pytest.fixture
async def tab(unpaired, colab):
    return await unpaired.pair(colab)


@pytest.fixture
def agent(unpaired, tab):
    """Paired with the stand-in, on a real kernel."""
    return unpaired
