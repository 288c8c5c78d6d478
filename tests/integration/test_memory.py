"""What the bridge has forgotten leaves its memory."""

import gc
import weakref

import pytest

from colab_mcp.domain.cells import stream


@pytest.mark.in_process
async def test_a_large_run_is_freed_once_the_cell_has_run_again(unpaired, canned, request):
    await unpaired.pair(canned)
    canned.kernel.script["train"], cell = [stream("x" * 9_000_000)], canned.append("train")
    gc.disable()
    request.addfinalizer(gc.enable)
    await unpaired.call("run_code_cell", cellId=cell.id)
    first = weakref.ref(unpaired.proxy.container.tabs().unnamed.runs.get(cell.id))
    for _ in range(2):  # While it goes, a run holds the one before it.
        await unpaired.call("run_code_cell", cellId=cell.id)
    assert first() is None
