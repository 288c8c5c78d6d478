"""No cell follows a release that a cell made, however it made it."""

import asyncio
import os

import pytest

from tests.harness import UNTIL_GO, go, outcome, printed, until, users_cells, write
from tests.standin import Notebook

PROJECT = b"""from google.colab import runtime
def finish(): runtime.unassign()
def save():
    import os; os.makedirs("out", exist_ok=True); open("out/a", "w").write("1")
"""


@pytest.fixture
async def here(agent, colab, workspace):
    """A linked project with results, whose pull would follow each cell."""
    await colab.execute(colab.append("from google.colab.runtime import unassign as early"))
    write(workspace / "p", {"train.py": PROJECT})
    await agent.call("sync_project", localPath="p", pull=["out/"])
    await agent.run("import train; from google.colab import runtime; alias = runtime.unassign")
    return workspace / "p"


@pytest.fixture
async def no_pull(agent, here):
    """With nothing to fetch, a release waits for no bridge."""
    await agent.call("sync_project", pull=[])


async def assert_nothing_followed(agent, colab, source):
    status = await agent.status_until(lambda status: not status["activeRuns"])
    await until(lambda: colab.kernel.losses)
    assert (users_cells(colab)[-1], colab.kernel.machines) == (source, 1)
    assert "runtimeReleased" in status


@pytest.mark.parametrize(
    "source",
    [
        "runtime.unassign()",
        "train.finish()",
        "alias()",
        "early()",
        "!python -c 'import train; train.finish()' || true",
        "%%capture\ntrain.finish()",
        "train.finish()\nfrom IPython.display import clear_output; clear_output()",
        "import threading; t = threading.Thread(target=alias); t.start(); t.join()",
    ],
)
@pytest.mark.parametrize("pull", [[], ["out/"]], ids=str)
async def test_however_it_is_written(agent, colab, here, source, pull):
    await agent.call("sync_project", pull=pull)
    run = await agent.run(source)
    assert [outcome(run), outcome(await agent.wait(run))] == ["ok", "ok"]
    await assert_nothing_followed(agent, colab, source)


@pytest.mark.timings(quiet=1.5)
@pytest.mark.parametrize(
    ("releases", "page"),
    [
        ("at_once", {}),
        ("at_once", {"when_kernel_dies": "silence"}),
        ("at_once", {"when_kernel_dies": "silence", "live_outputs": False}),
        ("at_once", {"count_when_killed": True}),
        ("later", {}),
        ("after_cell", {"answers_runs": False}),
        ("after_cell", {"when_busy": "empty"}),
    ],
    ids=str,
)
async def test_whenever_the_machine_goes(agent, colab, no_pull, releases, page):
    colab.kernel.switches.releases, colab.kernel.switches.release_delay = releases, 5
    vars(colab.switches).update(page)
    run = await agent.run("train.finish()")
    expected = "unconfirmed" if releases == "at_once" else "ok"
    assert [outcome(run), outcome(await agent.wait(run))] == [expected] * 2
    await assert_nothing_followed(agent, colab, "train.finish()")


@pytest.mark.parametrize("releases", ["after_cell", "at_once"])
async def test_nor_does_a_wait_start_a_machine_if_the_tab_went_too(agent, colab, no_pull, releases):
    colab.kernel.switches.releases, colab.switches.socket_survives_machine = releases, False
    run = await agent.run("train.finish()")
    await agent.pair(colab)
    await until(lambda: not colab.kernel.is_busy)
    expected = "unconfirmed" if releases == "at_once" else "ok"
    assert (outcome(await agent.wait(run)), colab.kernel.machines) == (expected, 1)


async def test_the_cell_that_a_release_strands_goes_once_the_tab_is_back(agent, colab):
    colab.kernel.switches.releases, colab.switches.socket_survives_machine = "at_once", False
    await agent.raw("release_runtime")
    assert [cell for cell in colab.cells if cell.source.startswith("# colab-mcp")]
    await agent.pair(colab)
    await until(lambda: not any(cell.source for cell in colab.cells))
    assert colab.kernel.machines == 1


async def until_done(agent, run):
    while "finishing" in (run := await agent.wait(run)) or run["status"] == "running":
        pass
    return run


@pytest.mark.parametrize("releases", ["after_cell", "at_once", "later"])
async def test_a_cells_release_waits_until_its_results_are_home(agent, colab, here, releases):
    colab.kernel.switches.releases = releases
    run = await until_done(agent, await agent.run("train.save(); train.finish()"))
    assert (outcome(run), run["release"], (here / "out/a").read_text()) == ("ok", "requested", "1")
    await until(lambda: colab.kernel.losses == {1: "released"})
    assert colab.kernel.machines == 1


CHILD = "!python -c 'import train; train.save(); train.finish()'"


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("source", ["import train; train.save(); train.finish()", CHILD])
async def test_so_does_a_scripts_and_one_in_a_later_kernel(agent, colab, here, source, restarts):
    if restarts:
        await colab.kernel.restart()
    await until_done(agent, await agent.run(source))
    assert ((here / "out/a").exists(), colab.kernel.losses) == (True, {1: "released"})


async def while_a_large_result_comes_home(agent, colab, then=""):
    colab.switches.bytes_per_second = 4_000_000
    source = f"import os; train.save(); open('out/big', 'wb').write(os.urandom(3_000_000)); {then}"
    before, run = colab.bytes_sent, await agent.run(source, waitSeconds=0)
    await until(lambda: colab.bytes_sent > before + 300_000)
    return run


async def test_so_does_one_that_comes_during_an_earlier_runs_pull(agent, colab, here):
    await while_a_large_result_comes_home(agent, colab)
    assert (await until_done(agent, await agent.run("train.finish()")))["release"] == "requested"
    assert (here / "out/big").stat().st_size == 3_000_000


async def test_a_job_that_starts_meanwhile_is_not_ended_by_it(agent, colab, here):
    run = await while_a_large_result_comes_home(agent, colab, "train.finish()")
    job = await agent.call("start_job", command="sleep 99", waitSeconds=0)
    release = (await until_done(agent, run))["release"]
    status = (await agent.wait(job, waitSeconds=0))["status"]
    assert (status, colab.kernel.has_machine) in (("running", True), ("stopped", False)), release


async def test_a_batch_ends_at_a_release_that_waits(agent, colab, here):
    cells = [colab.append(source) for source in ("train.save()", "train.finish()", "print(1)")]
    batch = await until_done(agent, await agent.call("run_cells", fromCellId=cells[0].id))
    assert (batch["status"], batch["release"], cells[2].count) == ("stopped", "requested", None)
    assert ((here / "out/a").exists(), colab.kernel.losses) == (True, {1: "released"})


async def test_a_blank_cell_after_it_stops_nothing(agent, colab, here):
    first, _ = colab.append("train.finish()"), colab.append("")
    batch = await until_done(agent, await agent.call("run_cells", fromCellId=first.id))
    assert (batch["status"], batch["release"]) == ("ok", "requested")


async def test_with_no_bridge_to_take_it_over_the_user_can_insist(agent, colab, here):
    await colab.execute(cell := colab.append("runtime.unassign(); runtime.unassign()"))
    assert ("a cell again" in str(cell.outputs), colab.kernel.has_machine) == (True, True)
    await colab.execute(cell)
    await until(lambda: colab.kernel.losses == {1: "released"})


@pytest.mark.parametrize("release", ["train.finish()", "runtime.unassign()"])
async def test_an_agents_cell_is_never_taken_for_that(agent, colab, here, release):
    await agent.run("import threading; threading.Timer(0.3, train.finish).start()")
    await until((colab.kernel.home / ".colab-mcp/release").exists)
    await until_done(agent, await agent.run(f"train.save(); {release}"))
    assert ((here / "out/a").exists(), colab.kernel.losses) == (True, {1: "released"})


async def test_a_wait_for_the_users_own_run_pulls_and_releases(agent, colab, here):
    await colab.execute(cell := colab.append("train.save(); train.finish()"))
    run = await until_done(agent, {"runId": cell.id})
    assert (run["release"], (here / "out/a").exists()) == ("requested", True)


@pytest.mark.timings(own_release=0.2)
@pytest.mark.parametrize(
    "form", ["{}", "import os; os.system({!r}.join(['python -c \"', '\" &']))"]
)
async def test_otherwise_it_waits_for_a_call(agent, colab, here, form):
    await colab.execute(colab.append(form.format("import train; train.save(); train.finish()")))
    await until((colab.kernel.home / ".colab-mcp/release").exists)
    await asyncio.sleep(1)
    assert colab.kernel.has_machine
    assert (await agent.call("release_runtime"))["status"] == "requested"
    assert ((here / "out/a").exists(), colab.kernel.machines) == (True, 1)


async def test_a_release_that_is_cancelled_before_it_runs_is_not_called_one(agent, colab):
    await agent.run("x = 1")
    is_held = asyncio.Event()

    async def hold_the_third_step(tool, arguments):
        if tool == "run_code_cell" and len(colab.executed) == steps + 2:
            colab.before_call = None
            is_held.set()
            await asyncio.Future()

    steps, colab.before_call = len(colab.executed), hold_the_third_step
    releasing = asyncio.create_task(agent.call("release_runtime"))
    await is_held.wait()
    releasing.cancel()
    await until(lambda: not any(cell.source.startswith("# colab-mcp") for cell in colab.cells))
    assert "runtimeReleased" not in await agent.call("get_status")
    assert (await agent.call("release_runtime"))["status"] == "requested"
    await until(lambda: colab.kernel.losses == {1: "released"})


async def test_a_release_is_refused_once_for_files_that_a_cell_wrote_outside_pull(agent, here):
    await agent.run("open('model.pt', 'w').write('1'); open('plot.png', 'w').write('1')")
    await agent.call("restart_kernel")
    refusal = await agent.refused("release_runtime")
    assert "lost: model.pt, plot.png (" in refusal
    assert (await agent.call("release_runtime"))["status"] == "requested"


async def test_a_release_that_is_refused_is_an_ordinary_error(agent, colab, no_pull):
    colab.kernel.switches.releases = "never"
    assert outcome(await agent.run("train.finish()")) == "error"
    assert "runtimeReleased" not in await agent.call("get_status")


async def test_so_is_one_that_waited_for_its_results(agent, colab, here):
    colab.kernel.switches.releases = "never"
    run = await until_done(agent, await agent.run("train.save(); train.finish()"))
    assert ("refused to release" in run["release"], (here / "out/a").exists()) == (True, True)


@pytest.mark.parametrize("releases", ["after_cell", "at_once", "later"])
async def test_a_batch_ends_there(agent, colab, here, releases):
    colab.kernel.switches.releases = releases
    first, _ = colab.append("train.finish()"), colab.append("print(1)")
    batch = await agent.call("run_cells", fromCellId=first.id, keepGoing=True)
    assert (batch["status"] != "ok", batch["cells"][1]["status"]) == (True, "notRun")
    await assert_nothing_followed(agent, colab, first.source)


async def test_what_was_queued_behind_it_is_stopped(agent, colab, here):
    await agent.run(source := f"{UNTIL_GO}\ntrain.finish()", waitSeconds=0)
    queued = [
        await agent.run("print(1)", waitSeconds=0),
        await agent.run("print(2)", timeoutSeconds=9, waitSeconds=0),
        await agent.call("run_cells", fromCellId=colab.append("3").id, waitSeconds=0),
    ]
    go(colab)
    assert [outcome(await agent.wait(run)) for run in queued] == ["stopped"] * 3
    await assert_nothing_followed(agent, colab, source)


@pytest.mark.parametrize("releases", ["after_cell", "at_once"])
async def test_a_later_call_gets_a_new_machine_and_may_release_that_too(
    agent, colab, no_pull, releases
):
    colab.kernel.switches.releases = releases
    run = await agent.run(source := "import train; train.finish()")
    after = await agent.run("import train; print(1)")
    assert (outcome(after), printed(after)) == ("ok", "1\n")
    await agent.call("run_code_cell", cellId=run["cellId"])
    assert (colab.executed[-1], colab.kernel.machines) == (source, 2)


async def test_the_cell_after_a_release_is_judged_without_a_project_too(agent):
    await agent.run("from google.colab import runtime; runtime.unassign()")
    assert outcome(await agent.run("!exit 3")) == "error shell 3"


async def test_a_function_beside_one_that_releases_is_ordinary(agent, colab, here):
    await agent.run("def finish(): runtime.unassign()\ndef work(): train.save()")
    assert outcome(await agent.run("work()")) == "ok"
    await until((here / "out/a").exists)


@pytest.mark.timings(quiet=0.2, restart=0.5)
async def test_a_machine_that_a_held_probe_starts_is_released_again(agent, colab, here):
    run = await agent.run(source := f"{UNTIL_GO}\ntrain.finish()", waitSeconds=0)
    queued = await agent.run("print(1)", waitSeconds=0)
    await until(lambda: source in colab.executed[:-2])
    go(colab)
    assert [outcome(await agent.wait(each)) for each in (run, queued)] == ["ok", "stopped"]
    assert (colab.kernel.has_machine, users_cells(colab)[-1]) == (False, source)


async def test_so_is_one_that_a_pull_starts_after_a_release_that_no_hook_saw(agent, colab, here):
    (colab.kernel.content / "child.py").write_text(
        "import http.client, os\n"
        "service = http.client.HTTPConnection(os.environ['COLAB_MCP_SERVICE'])\n"
        "service.request('POST', '/unassign'); service.getresponse()"
    )
    run = await agent.run("!python /content/child.py")
    await agent.status_until(lambda status: not status["activeRuns"])
    assert (outcome(run), colab.kernel.has_machine) == ("ok", False)


@pytest.mark.timings(step=8)
async def test_a_call_that_comes_while_such_a_machine_is_given_back_runs(agent, colab):
    run = await agent.run(UNTIL_GO, waitSeconds=0)
    await until(lambda: colab.cell(run["cellId"]).outputs)
    colab.kernel.switches.releases = "at_once"

    async def fall_silent(*_):
        if colab.kernel.machines == 2:
            colab.switches.when_kernel_dies = "silence"

    colab.before_call = fall_silent
    await colab.kernel.replace_machine()
    await until(lambda: colab.kernel.losses.get(2) == "released")
    assert outcome(await agent.run("pass")) == "ok"


async def test_a_wait_in_a_new_process_gives_back_the_machine_that_it_started(bridge, colab):
    async with bridge() as first:
        await first.pair(colab)
        run = await first.run(UNTIL_GO, waitSeconds=0)
        await until(lambda: colab.cells[-1].outputs and colab.cells[-1].source == UNTIL_GO)
    await colab.kernel.replace_machine()
    async with bridge() as second:
        await second.pair(colab)
        assert outcome(await second.wait(run)) == "lost"
    await until(lambda: colab.kernel.losses.get(2) == "released")


@pytest.mark.timings(take_turns=0)
async def test_a_release_that_the_page_turned_away_is_not_called_one(agent, colab):
    await agent.run("x = 1")

    async def turn_the_third_step_away(tool, arguments):
        colab.switches.is_unresponsive = len(colab.executed) == steps + 2

    steps, colab.before_call = len(colab.executed), turn_the_third_step_away
    colab.switches.update_clears_outputs = True
    assert "release_runtime" in await agent.refused("release_runtime")
    colab.before_call, colab.switches.is_unresponsive = None, False
    assert (await agent.call("release_runtime"))["status"] == "requested"
    await until(lambda: colab.kernel.losses == {1: "released"})


async def test_a_thread_that_prints_does_not_fail_a_release(agent, colab):
    colab.kernel.switches.releases = "at_once"
    await agent.run(
        "import threading, time\n"
        "def watch():\n    while True: print('gpu 3%', flush=True); time.sleep(0.05)\n"
        "threading.Thread(target=watch, daemon=True).start()"
    )
    assert (await agent.call("release_runtime"))["status"] == "requested"


async def test_a_transfer_whose_machine_goes_midway_leaves_no_other_running(
    agent, colab, workspace
):
    write(workspace, {"big": os.urandom(3 * 2**20)})
    await agent.run("pass")

    async def replace_after_two_steps(*_):
        if len(colab.executed) == steps + 2 and colab.kernel.machines == 1:
            colab.before_call = None
            await colab.kernel.replace_machine()

    steps, colab.before_call = len(colab.executed), replace_after_two_steps
    assert outcome(await agent.call("upload_files", localPath="big")) == "lost"
    await until(lambda: colab.kernel.losses.get(2) == "released")


async def test_a_switch_of_notebook_tells_of_the_machine_that_it_leaves(agent, colab):
    await agent.run("x = 1")
    await agent.connect(notebookUrl="https://colab.research.google.com/drive/b", openBrowser=False)
    await agent.pair(colab)
    assert "machine was not released" in (await agent.run("pass"))["notice"]


async def test_a_first_look_keeps_the_users_machine_whose_kernel_has_just_died(agent, colab):
    cell = colab.append(f"{UNTIL_GO}\nos.remove('.go'); os._exit(1)")
    colab.spawn(colab.execute(cell))
    await until(lambda: cell.outputs)
    run = await agent.wait({"runId": cell.id}, waitSeconds=1)
    go(colab)
    assert outcome(await agent.wait(run)) in ("error kernel_died", "unconfirmed")
    assert (colab.kernel.machines, colab.kernel.losses) == (1, {})


async def test_a_look_keeps_a_new_machine_that_has_the_users_upload(agent, tab, colab):
    run = await agent.run(UNTIL_GO, waitSeconds=0)
    await until(lambda: colab.cells[-1].outputs and colab.cells[-1].source == UNTIL_GO)
    await tab.close()
    await colab.kernel.replace_machine()
    await colab.kernel.connect()
    write(colab.kernel.content, {"data.csv": b"1"})
    await agent.pair(colab)
    assert outcome(await agent.wait(run)) != "ok"
    assert colab.kernel.losses == {1: "replaced"}


async def test_a_wait_after_run_anyway_keeps_the_machine_that_was_asked_for(agent, colab):
    colab.switches.awaits_run_anyway = True
    run = await agent.run("print(1)")
    colab.click_run_anyway()
    assert (outcome(await agent.wait(run)), colab.kernel.losses) == ("unconfirmed", {})


@pytest.fixture
async def other(agent, colab):
    """The name of a second tab on the same kernel."""
    notebook = Notebook(colab.kernel, seed=1)
    await agent.pair(notebook, "other")
    yield "other"
    await notebook.close()


@pytest.mark.timings(attention=0)
@pytest.mark.parametrize("when_done", [False, True])
async def test_a_release_through_one_tab_brings_anothers_results_home(
    agent, colab, here, other, when_done
):
    await colab.execute(colab.append("train.save()"))
    if when_done:
        await agent.call("start_job", command="true", releaseWhenDone=True, notebook=other)
    else:
        await agent.call("release_runtime", notebook=other)
    await until(lambda: colab.kernel.losses == {1: "released"})
    assert (here / "out/a").read_text() == "1"


async def test_a_repeated_release_names_a_tab_that_has_started_a_machine_since(agent, other):
    await agent.call("release_runtime")
    await agent.run("pass", notebook=other)
    assert "notebook 'other' is not released" in (await agent.call("release_runtime"))["note"]


@pytest.mark.timings(whole_call=0.2)
async def test_a_release_that_gets_no_answer_says_that_it_may_have_started_a_machine(agent, colab):
    colab.kernel.switches.start_seconds = 99
    assert "may have started a billed" in await agent.refused("release_runtime")


async def test_a_look_keeps_a_new_machine_whose_kernel_the_user_has_restarted(agent, colab):
    await agent.run("pass")
    await colab.kernel.replace_machine()
    await colab.execute(installs := colab.append("'as pip install'"))
    await colab.kernel.restart()
    await agent.wait({"runId": installs.id})
    assert colab.kernel.losses == {1: "replaced"}


async def in_a_cell_that_will_release(agent, colab):
    """A range's run, and the cell that is queued behind that one."""
    first, later = colab.append(f"{UNTIL_GO}\ntrain.save(); train.finish()"), colab.append("1")
    run = await agent.call("run_cells", fromCellId=first.id, waitSeconds=0)
    await until(lambda: first.outputs)
    await agent.call("get_cells")
    return run, later


@pytest.mark.parametrize("how", ["stop_run", "delete_cell"])
async def test_a_range_that_is_cut_short_still_takes_over_a_release(agent, colab, here, how):
    run, later = await in_a_cell_that_will_release(agent, colab)
    await agent.call(
        how, **({"runId": run["runId"]} if how == "stop_run" else {"cellId": later.id})
    )
    go(colab)
    await until(lambda: colab.kernel.losses)
    assert (here / "out/a").exists()


async def test_a_cell_that_releases_and_ends_its_kernel_is_released(agent, colab, here):
    source = "import os, time; train.save(); train.finish(); time.sleep(0.3); os._exit(0)"
    await agent.run(source)
    await until(lambda: colab.kernel.losses)
    assert (here / "out/a").exists()


async def test_a_cells_release_holds_back_for_a_result_that_cannot_come(agent, colab, here):
    source = "train.save(); open('out/model.bin', 'wb').truncate(5 << 30); train.finish()"
    run = await until_done(agent, await agent.run(source))
    assert (run["notHome"], colab.kernel.has_machine) == (["out/model.bin"], True)


@pytest.mark.timings(own_release=4)
async def test_new_work_calls_off_a_release_that_nobody_took_over(agent, tab, colab, here):
    await in_a_cell_that_will_release(agent, colab)
    await tab.close()
    go(colab)
    await until(lambda: not colab.kernel.is_busy)
    await agent.pair(colab)
    run = await until_done(agent, first := await agent.run("import time; time.sleep(4)"))
    assert (outcome(run), "called it off" in first["notice"]) == ("ok", True)
    assert ((here / "out/a").exists(), colab.kernel.losses) == (True, {})


@pytest.mark.timings(pull=0.2)
async def test_a_range_brings_a_long_cells_results_home_before_the_next(agent, colab, here):
    first = colab.append("import time; time.sleep(0.3); train.save()")
    second = colab.append(UNTIL_GO)
    run = await agent.call("run_cells", fromCellId=first.id, waitSeconds=0)
    other = await agent.run("'queued behind the range'", waitSeconds=0)
    await until(lambda: second.outputs)
    assert ((here / "out/a").exists(), colab.cell(other["runId"]).count) == (True, None)
    go(colab)
    assert outcome(await until_done(agent, run)) == "ok"


async def test_a_cell_whose_machine_goes_during_its_pull_says_just_that(agent, colab, here):
    run = await while_a_large_result_comes_home(agent, colab)
    later = await agent.run(UNTIL_GO, waitSeconds=0)
    await until(lambda: colab.cell(later["runId"]).outputs)
    await colab.kernel.replace_machine()
    await agent.wait(later)
    told = str(await until_done(agent, run))
    assert ("went before all of its" in told, "without the project" in told) == (True, False)


async def test_a_range_that_joins_a_cell_which_releases_runs_no_more(agent, colab, here):
    first = colab.append(f"{UNTIL_GO}\ntrain.save(); train.finish()")
    later = colab.append("'later'")
    await agent.call("run_code_cell", cellId=first.id, waitSeconds=0)
    await until(lambda: first.outputs)
    run = await agent.call("run_cells", fromCellId=first.id, waitSeconds=0.3)
    go(colab)
    assert outcome(await until_done(agent, run)) == "stopped"
    await until(lambda: colab.kernel.losses)
    assert ((here / "out/a").exists(), later.count, colab.kernel.machines) == (True, None, 1)


async def test_a_cell_of_a_range_says_that_its_results_come_with_that(agent, colab, here):
    first, second = colab.append("train.save()"), colab.append(UNTIL_GO)
    run = await agent.call("run_cells", fromCellId=first.id, waitSeconds=0)
    await until(lambda: second.outputs)
    assert run["runId"] in (await agent.wait({"runId": first.id}))["results"]
    go(colab)
    await until_done(agent, run)
    assert "results" not in await agent.wait({"runId": first.id})


async def test_a_large_result_comes_though_an_earlier_one_is_on_its_way(agent, colab, here):
    await while_a_large_result_comes_home(agent, colab)
    await until_done(agent, await agent.run("!head -c 2000000 /dev/urandom > out/second"))
    assert (here / "out/second").stat().st_size == 2_000_000
