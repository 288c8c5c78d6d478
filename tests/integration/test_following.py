"""A job is a visible cell, which keeps the machine busy and is otherwise in nobody's way."""

import asyncio
import json

import pytest

from tests.harness import outcome, printed, until, users_cells

UNTIL_GO = "until [ -e /content/.go ]; do sleep 0.05; done"


def board(colab):
    """What the bridge's cell shows now."""
    ours = [cell for cell in colab.cells if cell.source.startswith("# colab-mcp")]
    return "".join(output.get("text", "") for cell in ours for output in cell.outputs)


async def has_begun(agent, job):
    active = (await agent.call("get_status"))["activeRuns"]
    return all("lastCheckedSecondsAgo" in run for run in active if run["runId"] == job["runId"])


async def start(agent, command=f"echo begun; {UNTIL_GO}; echo done", **options):
    job = await agent.call("start_job", command=command, waitSeconds=0, **options)
    while job["outputs"] == [] and not await has_begun(agent, job):
        job |= await agent.wait(job, waitSeconds=0.1)
    assert job["status"] == "running"
    return job


def go(colab):
    (colab.kernel.content / ".go").touch()


async def in_a_turn(colab, showing):
    """Returns in its midst."""

    def turn():
        is_shown = showing in board(colab) and "<" not in board(colab)
        return is_shown and colab.kernel.is_busy and len(colab.executed)

    while True:
        seen = await until(turn)
        await asyncio.sleep(0.5)
        if turn() == seen:
            break


async def until_turns_fail(colab, seconds):
    runs = len(colab.called("run_code_cell"))
    await until(lambda: len(colab.called("run_code_cell")) > runs + 1)
    await asyncio.sleep(seconds)


async def interrupt_a_turn(colab, showing):
    """A kernel ignores an interrupt that comes as a cell ends."""
    await in_a_turn(colab, showing)
    await colab.kernel.interrupt()


async def test_the_cell_shows_the_job_and_goes_with_it_though_nobody_waits(agent, colab):
    job = await start(agent, f"printf 'a\\n1%%\\r\\033[1m2%%\\n'; {UNTIL_GO}")
    assert "must stay up" in job["note"]
    shown = await until(lambda: "  2%" in board(colab) and board(colab))
    assert all(part in shown for part in (job["runId"], "0:00:0", "$ printf", "  a\n", "twice"))
    assert "note" not in await agent.wait(job, waitSeconds=0)
    go(colab)
    await until(lambda: len(colab.cells) == 1)
    runs = len(colab.executed)
    assert outcome(await agent.wait(job)) == "ok 0"
    await asyncio.sleep(0.5)
    assert len(colab.executed) == runs


async def test_a_machine_that_goes_when_idle_stays_under_a_job_and_goes_after_it(agent, colab):
    colab.kernel.switches.idle_seconds = 2
    job = await start(agent, "sleep 5; echo done")
    await until(lambda: colab.kernel.losses, 30)
    ended = await agent.wait(job)
    assert (outcome(ended), printed(ended), colab.kernel.machines) == ("ok 0", "done\n", 1)


async def test_listings_indexes_and_exports_do_not_have_it(agent, colab, workspace):
    await start(agent)
    await until(lambda: board(colab))
    await agent.call("add_code_cell", code="a")
    for source in "bc":  # The user adds cells below it.
        colab.append(source)
    listed = (await agent.call("get_cells", cellIndexStart=3, includeOutputs=True))["cells"]
    assert [(cell["index"], cell["source"]) for cell in listed] == [(3, "c")]
    assert "past the end" in await agent.refused("add_code_cell", code="x", cellIndex=5)
    await agent.call("move_cell", cellId=colab.cells[1].id, cellIndex=3)
    await agent.run("'d'")
    await agent.call("export_notebook", localPath="n.ipynb")
    exported = json.loads((workspace / "n.ipynb").read_text())["cells"]
    assert ["".join(cell["source"]) for cell in exported][-4:] == ["b", "c", "a", "'d'"]
    assert colab.cells[-1].source.startswith("# colab-mcp")


@pytest.mark.timings(turn=9, quick_turn=0.5, attention=2)
async def test_turns_are_short_while_the_kernel_is_in_use(agent, colab):
    await start(agent)
    await asyncio.sleep(4)
    turns = len(colab.executed)
    await asyncio.sleep(1.5)
    assert len(colab.executed) - turns <= 1
    await colab.execute(colab.append("pass"))
    turns = len(colab.executed)
    await until(lambda: len(colab.executed) > turns + 3, 8)


@pytest.mark.timings(second_stop=0.2, attention=0)
@pytest.mark.parametrize("hold", [False, True])
async def test_the_second_interrupt_stops_the_job_and_the_first_says_so(agent, colab, hold):
    job = await start(agent, holdKernel=hold)
    await interrupt_a_turn(colab, "interrupt this cell twice")
    await until(lambda: "again within a minute" in board(colab))
    assert not list(colab.kernel.home.glob(".colab-mcp/jobs/*/stopped"))
    await interrupt_a_turn(colab, "again within a minute")
    assert outcome(await agent.wait(job)) == "stopped"


@pytest.mark.timings(second_stop=3, attention=0)
async def test_a_restart_stops_nothing_even_straight_after_an_interrupt(agent, colab):
    job = await start(agent)
    await interrupt_a_turn(colab, "interrupt this cell twice")
    await until(lambda: "again within a minute" in board(colab) and colab.kernel.is_busy)
    await colab.kernel.restart()
    await asyncio.sleep(3.5)
    go(colab)
    assert outcome(await agent.wait(job)) == "ok 0"


@pytest.mark.parametrize(
    "switches", [{}, {"missing_cell": "ignore", "delete_running_cell": "silence"}]
)
async def test_deleting_the_cell_or_running_all_stops_nothing(agent, colab, switches):
    vars(colab.switches).update(switches)
    job = await start(agent, f"echo ran >> marks; {UNTIL_GO}")
    await until(lambda: board(colab))
    await colab.run_all()
    colab.cells.pop()
    await until(lambda: board(colab))
    go(colab)
    assert outcome(await agent.wait(job)) == "ok 0"
    assert ((colab.kernel.content / "marks").read_text(), len(colab.cells)) == ("ran\n", 1)


async def test_a_job_that_holds_the_kernel_is_one_cell_that_outlasts_the_tab(agent, tab, colab):
    job = await start(agent, holdKernel=True)
    await until(lambda: "begun" in board(colab))
    assert "only the user" in (await agent.wait(job, waitSeconds=0.1))["note"]
    assert job["runId"] in await agent.refused("get_runtime_info")
    assert "twice" in await agent.refused("stop_run", runId=job["runId"])
    cells = len(colab.executed)
    await tab.close()
    await asyncio.sleep(2.5)
    assert (len(colab.executed), colab.kernel.is_busy) == (cells, True)
    go(colab)
    await until(lambda: not colab.kernel.is_busy)
    await agent.pair(colab)
    ended = await agent.wait(job)
    assert (outcome(ended), printed(ended).endswith("done\n")) == ("ok 0", True)


@pytest.mark.timings(quick_turn=0, turn=0)
async def test_turns_leave_no_trace_in_the_kernel_and_use_up_no_count(agent, colab):
    measure = """import linecache, sys
manager = get_ipython().history_manager
kept = [In, manager.input_hist_raw, manager._input_hist_cells, linecache.cache, globals()]
kept += [vars(sys.modules["_colab_mcp"]), getattr(linecache, "_ipython_cache", ())]
print(sum(map(len, kept)))"""
    await start(agent)
    first, second = [await agent.run(measure) for _ in range(2)]
    turns = len(colab.executed)
    await until(lambda: len(colab.executed) > turns + 60, 60)
    third = await agent.run(measure)
    sizes = [int(printed(run)) for run in (first, second, third)]
    assert sizes[2] - sizes[1] <= sizes[1] - sizes[0]
    counts = [colab.cell(run["cellId"]).count for run in (first, second, third)]
    assert (counts, users_cells(colab)) == ([2, 3, 4], [measure] * 3)


@pytest.mark.timings(idle_gpu=1)
async def test_a_result_has_the_gpus_use_and_says_once_that_it_is_idle(agent, colab):
    colab.metadata = {"accelerator": "GPU", "colab": {"gpuType": "T4"}}
    colab.kernel.set_gpu_use(0, 300)
    job = await start(agent)
    results = [await agent.wait(job, waitSeconds=1.2) for _ in range(3)]
    assert results[-1]["gpu"] == {"usePercent": 0, "usedMiB": 300, "totalMiB": 15360}
    assert sum("has been idle" in result.get("notice", "") for result in results) == 1
