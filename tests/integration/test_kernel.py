"""Real output from a real kernel, and each of the stand-in's switches."""

import asyncio

import pytest

from tests.harness import printed, until
from tests.standin import FIRST_CELL

UNTIL_GO = "import os, time\nprint('begun')\nwhile not os.path.exists('go'): time.sleep(0.02)"
PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9]);"


async def test_tqdm_pandas_matplotlib_and_errors_come_back_in_their_useful_form(agent):
    bars = await agent.run(
        "from tqdm import tqdm\n"
        "for i in tqdm(range(3), mininterval=0, desc='outer'):\n"
        "    print('epoch', i, flush=True)\n"
        "    for j in tqdm(range(50), mininterval=0, leave=False): pass"
    )
    lines = printed(bars).strip().split("\n")
    assert [line[:11] for line in lines if line] == ["outer: 100%", "epoch 0", "epoch 1", "epoch 2"]

    table = await agent.run("import pandas as pd\nframe = pd.DataFrame({'größe': [1, 2]})\nframe")
    assert printed(table) == "   größe\n0      1\n1      2"
    html = await agent.run("from IPython.display import HTML\nHTML(frame.to_html())")
    assert printed(html).endswith("größe\n0\t1\n1\t2")
    assert printed(await agent.run("!printf 'a\\nb\\n'")) == "a\nb\n"

    _, image = (await agent.checked("run_code", code=PLOT))["content"]
    assert image["mimeType"] == "image/png"

    failed = await agent.run("for n in range(100_000): print(n)\nraise KeyError('k' * 50_000)")
    assert failed["status"] == "error"
    assert failed["outputs"][0]["text"].startswith("0\n1\n")
    assert failed["outputs"][0]["text"].endswith("99999\n")
    assert failed["outputs"][-1]["ename"] == "KeyError"
    assert "\x1b" not in printed(failed)
    whole = await agent.read_all(failed["runId"], "outputs")
    assert whole.startswith("".join(f"{n}\n" for n in range(100_000)))


@pytest.mark.parametrize(
    "switches",
    [
        {},
        {"errors_as": "jsonrpc", "result_as": "text", "text_as_lists": False},
        {"missing_cell": "ignore", "past_the_end": "clamp", "run_text_cell": "empty"},
        {"result_as": "structured", "bare_outputs": True, "update_clears_outputs": True},
        {"rerun_clears_count": False, "when_busy": "empty"},
        {"live_outputs": False, "when_busy": "empty_then_run", "most_lines": 50},
        {"latency": 0.01, "jitter": 0.02},
    ],
    ids=lambda switches: "-".join(switches) or "defaults",
)
async def test_the_bridge_is_right_either_way(agent, colab, switches):
    vars(colab.switches).update(switches)
    text = (await agent.call("add_text_cell", content="# notes"))["newCellId"]
    for tool, arguments, why in [
        ("update_cell", {"cellId": "nope", "content": "x"}, "no cell 'nope'"),
        ("delete_cell", {"cellId": "nope"}, "no cell 'nope'"),
        ("move_cell", {"cellId": "nope", "cellIndex": 0}, "no cell 'nope'"),
        ("run_code_cell", {"cellId": "nope"}, "no cell 'nope'"),
        ("run_code_cell", {"cellId": text}, "text cell"),
        ("move_cell", {"cellId": FIRST_CELL, "cellIndex": 2}, "past the end"),
        ("add_code_cell", {"code": "x", "cellIndex": 3}, "past the end"),
        ("run_code", {"code": "x", "cellIndex": 3}, "past the end"),
    ]:
        assert why in await agent.refused(tool, **arguments)
    assert (await agent.call("get_cells", cellIndexStart=7))["cells"] == []
    assert (await agent.call("run_code_cell", cellId=FIRST_CELL))["status"] == "ok"
    assert ([cell.id for cell in colab.cells], colab.kernel.machines) == ([FIRST_CELL, text], 0)

    silent = await agent.run("x = 1")
    again = await agent.call("run_code_cell", cellId=silent["runId"])
    await colab.kernel.restart()
    restarted = await agent.call("run_code_cell", cellId=silent["runId"])
    assert [run["status"] for run in (silent, again, restarted)] == ["ok"] * 3

    long = await agent.run(UNTIL_GO, waitSeconds=0.7)
    queued = await agent.run("x + 1", waitSeconds=0)
    assert (long["status"], queued["status"]) == ("running", "running")
    await agent.call("update_cell", cellId=text, content="edited during a run")
    (colab.kernel.content / "go").touch()
    assert printed(long) + printed(await agent.wait(long)) == "begun\n"
    assert printed(await agent.wait(queued)) == "2"
    assert len((await agent.checked("run_code", code=PLOT))["content"]) == 2
    assert (await agent.call("run_cells", cellIndexEnd=2))["status"] == "ok"
    assert printed(await agent.call("start_job", command="seq 100")).split()[-1] == "100"
    assert (await agent.call("export_notebook", localPath="n.ipynb"))["cellCount"] == 5


@pytest.mark.parametrize("when_busy", ["block", "empty", "empty_then_run"])
async def test_behind_the_users_own_cell_a_run_is_never_falsely_ok(agent, colab, when_busy):
    run = await agent.run("x = 1")
    colab.switches.when_busy, colab.switches.rerun_clears_count = when_busy, False
    theirs = colab.spawn(colab.execute(colab.append(UNTIL_GO)))
    await until(lambda: colab.kernel.is_busy)
    run = await agent.call("run_code_cell", cellId=run["runId"], waitSeconds=2)
    assert run["status"] == ("running" if when_busy == "block" else "unconfirmed")
    (colab.kernel.content / "go").touch()
    await theirs
    later = await agent.wait(run, waitSeconds=1)
    assert later["status"] == ("unconfirmed" if when_busy == "empty" else "ok")
    assert colab.called("run_code_cell").count({"cellId": run["runId"]}) == 2


async def test_a_page_that_awaits_run_anyway_runs_nothing_and_is_not_asked_twice(agent, colab):
    colab.switches.awaits_run_anyway = True
    run = await agent.run("x = 1")
    assert run["status"] == "unconfirmed"
    assert "Run anyway" in await agent.refused("get_runtime_info")
    assert colab.called("run_code_cell").count({"cellId": run["runId"]}) == 1
    assert (colab.executed, len(colab.cells)) == ([], 2)


async def test_the_users_stop_button_and_a_prompt_are_told_as_such(agent, colab):
    await agent.run("pass")
    run = await agent.run("input('Name? ')", waitSeconds=0.7)
    assert "waiting for the user" in run["note"]
    await colab.kernel.interrupt()
    assert (await agent.wait(run))["status"] == "stopped"


async def test_a_range_of_cells_takes_two_trips_for_each(unpaired, canned):
    for n in range(10):
        canned.append(str(n))
    await unpaired.pair(canned)
    canned.switches.latency, before = 0.01, canned.trips
    assert (await unpaired.call("run_cells", cellIndexStart=1))["status"] == "ok"
    assert canned.trips - before < 2.5 * 10 + 3


@pytest.mark.parametrize("reaction", ["reply", "silence"])
async def test_a_cell_that_the_user_deletes_mid_run_does_not_block_the_line(
    unpaired, canned, reaction
):
    canned.switches.delete_running_cell = reaction
    gate = canned.kernel.gates["x"] = asyncio.Event()
    await unpaired.pair(canned)
    run = await unpaired.run("x", waitSeconds=0.1)
    canned.cells.pop()
    assert "deleted" in (await unpaired.wait(run, waitSeconds=0.3))["note"]
    gate.set()
    assert printed(await unpaired.run("y")) == "y"
    assert await unpaired.read_all(run["runId"], "outputs") == "x"


@pytest.mark.parametrize("reaction", ["allow", "error", "ignore", "replace"])
async def test_deleting_the_last_cell_is_reported_as_it_went(unpaired, canned, reaction):
    canned.switches.delete_last_cell = reaction
    await unpaired.pair(canned)
    result = await unpaired.checked("delete_cell", cellId=FIRST_CELL)
    assert bool(result.get("isError")) == bool(canned.cell(FIRST_CELL))
    await unpaired.call("add_code_cell", code="x")
    assert canned.cells[-1].source == "x"


async def test_a_run_survives_a_dropped_tab_where_a_rerun_keeps_its_old_count(agent, colab, tab):
    colab.switches.rerun_clears_count = False
    run = await agent.run("pass")
    await agent.call("update_cell", cellId=run["runId"], content=UNTIL_GO)
    await agent.call("run_code_cell", cellId=run["runId"], waitSeconds=0.5)
    tab.break_off()
    assert (await agent.wait(run))["status"] == "lost"
    await agent.pair(colab)
    assert (await agent.wait(run, waitSeconds=0.3))["status"] == "running"
    (colab.kernel.content / "go").touch()
    assert (await agent.wait(run))["status"] == "ok"
    assert colab.executed.count(UNTIL_GO) == 1
