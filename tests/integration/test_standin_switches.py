"""The stand-in's switches for the page and its machines. The bridge takes no part here."""

import asyncio
import contextlib

import pytest
from websockets.asyncio.server import serve

from tests.harness import until
from tests.integration.test_standin import call, run, shown, start
from tests.standin import FIRST_CELL, Tab

SLEEPS = "import time; print('a'); time.sleep(60)"


@contextlib.asynccontextmanager
async def dialled(notebook):
    async def accept(socket):
        await socket.wait_closed()

    async with serve(accept, "127.0.0.1", 0, subprotocols=["mcp"]) as server:
        yield await Tab.dial(notebook, "token", server.sockets[0].getsockname()[1])


async def test_a_later_page_renames_and_adds_fields(canned):
    canned.switches.renames = {"source": "code", "outputs": "results", "output_type": "kind"}
    canned.switches.extra_fields = True
    (output,) = (await call(canned, "run_code_cell", cellId=canned.append("x").id))["results"]
    assert set(output) == {"addedLater", "kind", "name", "text"}
    cell = (await call(canned, "get_cells", includeOutputs=True))["cells"][1]
    assert (cell["code"], cell["results"], "addedLater" in cell) == (["x"], [output], True)


async def test_an_unresponsive_runtime_shows_old_output_and_runs_nothing(canned):
    cell = canned.append("old")
    first = await call(canned, "run_code_cell", cellId=cell.id)
    cell.source, canned.switches.is_unresponsive = "new", True
    assert await call(canned, "run_code_cell", cellId=cell.id) == first
    assert (canned.executed, cell.count) == (["old"], 1)


@pytest.mark.parametrize(
    ("before", "is_answered", "executed"),
    [("empty", True, ["y"]), ("empty_then_run", True, ["x", "y"]), ("block", False, ["x", "y"])],
)
async def test_nothing_runs_until_the_click_on_run_anyway(canned, before, is_answered, executed):
    canned.switches.awaits_run_anyway, canned.switches.before_run_anyway = True, before
    reply = canned.spawn(call(canned, "run_code_cell", cellId=canned.append("x").id))
    await asyncio.sleep(0.01)
    assert (reply.done(), canned.executed) == (is_answered, [])
    canned.click_run_anyway()
    await asyncio.sleep(0.01)
    await call(canned, "run_code_cell", cellId=canned.append("y").id)
    assert canned.executed == executed


@pytest.mark.parametrize("pairs", [False, True])
async def test_a_reload_wipes_the_scratch_notebook_and_may_pair_again(canned, pairs):
    canned.switches.pairs_on_reload = pairs
    canned.append("x")
    async with dialled(canned) as tab:
        assert bool(await tab.reload()) == pairs
        assert ([cell.id for cell in canned.cells], canned.is_open) == ([FIRST_CELL], True)


async def test_the_socket_may_go_with_the_machine(colab):
    async with dialled(colab) as tab:
        await run(colab, "import google.colab; google.colab.runtime.unassign()")
        await (await tab.socket.ping())
        colab.switches.socket_survives_machine = False
        await run(colab, "pass")
        await colab.kernel.replace_machine()
        await tab.closed()
    assert colab.kernel.losses == {1: "released", 2: "replaced"}


async def test_the_kernel_records_what_became_of_each_cell(colab):
    colab.kernel.switches.start_seconds = 0.2
    starting = colab.spawn(run(colab, "1 / 0"))
    await asyncio.sleep(0.1)
    assert (colab.kernel.is_busy, colab.kernel.machines) == (True, 0)
    await starting
    for end in (colab.press_stop, colab.kernel.crash):
        _, running = await start(colab, SLEEPS, "a")
        await end()
        await running
    assert not await colab.press_stop()
    assert [
        (each.started_machine, each.ending, each.error, each.was_interrupted)
        for each in colab.kernel.executions
    ] == [
        (True, "ended", "ZeroDivisionError", False),
        (False, "ended", "KeyboardInterrupt", True),
        (False, "died", None, False),
    ]


async def test_a_running_cell_keeps_a_machine_and_a_detached_process_does_not(colab):
    colab.kernel.switches.idle_seconds = 0.1
    source = "import subprocess, time; job = subprocess.Popen(['sleep', '60']); time.sleep(0.4); 1"
    assert await run(colab, source) == "1"
    assert await until(lambda: colab.kernel.losses) == {1: "idle"}


async def test_with_no_tab_only_background_execution_keeps_a_machine_and_not_for_ever(colab):
    switches = colab.kernel.switches
    switches.no_tab_seconds, switches.background_execution = 0.1, True
    async with dialled(colab) as tab:
        await start(colab, SLEEPS, "a")
        await tab.close()
    await asyncio.sleep(0.3)
    assert colab.kernel.losses == {}
    switches.most_seconds = 0.2
    await until(lambda: colab.kernel.losses)
    switches.most_seconds, switches.background_execution = None, False
    await run(colab, SLEEPS)
    assert colab.kernel.losses == {1: "age", 2: "no tab"}


@pytest.mark.parametrize(
    ("accelerator", "kind", "gives", "found"),
    [
        ("GPU", "A100", "asked", "NVIDIA A100-SXM4-40GB, 87, 1200\n"),
        ("GPU", "L4", "lesser", "Tesla T4, 87, 1200\n"),
        ("GPU", "T4", "none", "\n"),
        ("TPU", "V6E1", "asked", "v6e-1\n"),
    ],
)
async def test_the_metadata_chooses_the_accelerator(colab, accelerator, kind, gives, found):
    colab.metadata = {"accelerator": accelerator, "colab": {"gpuType": kind}}
    colab.kernel.switches.gives = gives
    colab.kernel.set_gpu_use(87, 1200)
    query = "--query-gpu=name,utilization.gpu,memory.used --format=csv,noheader,nounits"
    source = f"%%shell\n/vm/bin/nvidia-smi {query} 2>/dev/null || echo $TPU_ACCELERATOR_TYPE"
    assert shown(await colab.execute(colab.append(source))) == found
