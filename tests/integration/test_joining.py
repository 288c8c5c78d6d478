"""Nothing runs twice: a call joins a run that is going, whoever started it."""

import asyncio

import pytest

from colab_mcp.domain.cells import stream
from tests.harness import UNTIL_GO, Process, go, outcome, printed, until, users_cells
from tests.standin import both_kernels


async def user_starts(colab, source=UNTIL_GO):
    colab.spawn(colab.execute(cell := colab.append(source)))
    await until(lambda: cell.outputs)
    return cell


@both_kernels
@pytest.mark.parametrize("when_busy", ["block", "empty", "empty_then_run"])
async def test_running_a_cell_that_the_user_started_joins_that_run(agent, colab, when_busy):
    await agent.run("pass")
    colab.switches.when_busy = when_busy
    colab.spawn(colab.execute(cell := colab.append(UNTIL_GO)))
    await until(lambda: cell.outputs)
    joined = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0.3)
    assert (joined["status"], printed(joined)) == ("running", "begun\n")
    go(colab)
    ended = await agent.wait(joined)
    assert (outcome(ended), "not run again" in ended["note"]) == ("ok", True)
    assert colab.executed.count(UNTIL_GO) == 1


async def test_a_cell_that_was_edited_under_the_users_run_runs_its_new_source(agent, colab):
    colab.spawn(colab.execute(cell := colab.append(UNTIL_GO)))
    await until(lambda: cell.outputs)
    await agent.call("get_cells")
    await agent.call("update_cell", cellId=cell.id, content="print('new')")
    run = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0.3)
    go(colab)
    await agent.wait(run)
    assert users_cells(colab) == [UNTIL_GO, "print('new')"]


@pytest.mark.parametrize("tool", ["run_code", "start_job"])
@pytest.mark.parametrize("is_its_own", [True, False])
async def test_a_cancel_that_crosses_the_answer_lets_the_repeat_join(
    process, colab, tool, is_its_own
):
    await process.pair(colab)
    command = "echo ran >> marks"
    arguments = {"code": f"!{command}"} if tool == "run_code" else {"command": command}
    request, answer = process.begin("tools/call", {"name": tool, "arguments": arguments})
    await answer
    process.notify("notifications/cancelled", {"requestId": request if is_its_own else 0})
    again = await process.call(tool, **arguments)
    marks = colab.kernel.root / "machine1/content/marks"
    assert ("not started again" in again.get("note", "")) == is_its_own
    assert marks.read_text().count("ran") == (1 if is_its_own else 2)
    await process.call(tool, **arguments)
    assert marks.read_text().count("ran") == (2 if is_its_own else 3)


@pytest.mark.parametrize("clears_count", [True, False])
async def test_a_new_process_joins_a_silent_cell_that_the_last_one_started(
    tmp_path, colab, clears_count
):
    silent = UNTIL_GO.replace("print('begun')", "open('begun', 'w').close()")
    colab.switches.rerun_clears_count = clears_count
    cell = colab.append(silent, count=7)
    async with Process.start(tmp_path) as first:
        await first.pair(colab)
        await first.call("run_code_cell", cellId=cell.id, waitSeconds=0)
        await until((colab.kernel.root / "machine1/content/begun").exists)
    async with Process.start(tmp_path) as second:
        await second.pair(colab)
        joined = await second.call("run_code_cell", cellId=cell.id, waitSeconds=0.3)
        go(colab)
        assert (joined["status"], outcome(await second.wait(joined))) == ("running", "ok")
    assert users_cells(colab) == [silent]


async def test_saved_outputs_with_no_count_are_idle(agent, colab):
    await colab.execute(colab.append("pass"))
    cells = [colab.append(f"print({n})", outputs=[stream("saved\n")]) for n in range(4)]
    idle = await agent.call("wait_for_run", runId=cells[0].id)
    assert (idle["status"], "not running" in idle["note"]) == ("unconfirmed", True)
    assert (await agent.call("get_status"))["activeRuns"] == []
    assert printed(await agent.call("run_code_cell", cellId=cells[0].id)) == "0\n"
    colab.executed.clear()
    assert outcome(await agent.call("run_cells", fromCellId=cells[1].id)) == "ok"
    assert colab.executed[1:] == ["print(1)", "print(2)", "print(3)"]


async def test_saved_outputs_behind_run_anyway_are_not_called_running(agent, colab):
    colab.switches.awaits_run_anyway = True
    cell = colab.append("print(1)", outputs=[stream("saved\n")])
    for tool, argument in (("wait_for_run", "runId"), ("run_code_cell", "cellId")):
        run = await agent.call(tool, **{argument: cell.id}, waitSeconds=0.2)
        assert (run["status"], "Run anyway" in run["note"]) == ("unconfirmed", True)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("run_code", {"code": "!echo ran >> marks; until [ -e .go ]; do sleep .02; done"}),
        ("start_job", {"command": "echo ran >> marks; until [ -e .go ]; do sleep .02; done"}),
    ],
)
async def test_a_cancelled_call_that_is_sent_again_joins_the_first(process, colab, tool, arguments):
    await process.pair(colab)
    marks = colab.kernel.root / "machine1/content/marks"
    cancelled = asyncio.create_task(process.call(tool, **arguments))
    await until(marks.exists)
    cancelled.cancel()
    await asyncio.wait([cancelled])
    again = await process.call(tool, **arguments, waitSeconds=0)
    go(colab)
    assert "not started again" in again["note"]
    assert (outcome(await process.wait(again))[:2], marks.read_text()) == ("ok", "ran\n")
    await process.call(tool, **arguments)
    assert marks.read_text() == "ran\nran\n"


@pytest.mark.parametrize("ahead", ["wait", "run_code"])
async def test_a_users_run_is_joined_though_something_is_ahead_in_the_queue(agent, colab, ahead):
    await agent.run("pass")
    cell = await user_starts(colab)
    if ahead == "wait":
        await agent.call("wait_for_run", runId=cell.id, waitSeconds=0.3)
    else:
        await agent.run("1", waitSeconds=0.2)
    run = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0.3)
    go(colab)
    await agent.wait(run)
    assert colab.executed.count(UNTIL_GO) == 1


@pytest.fixture
async def run(agent, tab, colab):
    """Our own run, still going in a tab that has dropped and been paired again."""
    started = await agent.run(UNTIL_GO, waitSeconds=0)
    await until(lambda: colab.cell(started["cellId"]).outputs)
    await tab.close()
    await agent.pair(colab)
    return started


async def test_our_own_run_is_joined_after_a_drop_and_a_wait(agent, colab, run):
    await agent.wait(run, waitSeconds=0.3)
    again = await agent.call("run_code_cell", cellId=run["cellId"], waitSeconds=0.3)
    go(colab)
    await agent.wait(again)
    assert colab.executed.count(UNTIL_GO) == 1


async def test_our_own_run_that_was_edited_after_a_drop_runs_its_new_source(agent, colab, run):
    await agent.wait(run, waitSeconds=0)
    await agent.call("update_cell", cellId=run["cellId"], content="print('new')")
    again = await agent.call("run_code_cell", cellId=run["cellId"], waitSeconds=0.1)
    go(colab)
    assert printed(await agent.wait(again)).endswith("new\n")
    assert users_cells(colab) == [UNTIL_GO, "print('new')"]


async def test_a_batch_joins_the_users_run_after_a_wait(agent, colab):
    cell = await user_starts(colab)
    await agent.call("wait_for_run", runId=cell.id, waitSeconds=0.3)
    batch = await agent.call("run_cells", fromCellId=cell.id, waitSeconds=0.3)
    go(colab)
    await agent.wait(batch)
    assert colab.executed.count(UNTIL_GO) == 1


async def test_stop_run_on_a_joined_cell_does_not_say_stopped(agent, colab):
    cell = await user_starts(colab)
    await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0.3)
    stopped = await agent.call("stop_run", runId=cell.id)
    assert (stopped["status"], cell.running) == ("running", True)


@both_kernels
async def test_a_joined_cell_whose_kernel_dies_is_not_run_again(agent, colab):
    await agent.run("pass")
    source = UNTIL_GO + "\nos._exit(1)"
    cell = await user_starts(colab, source)
    run = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0.3)
    go(colab)
    assert (outcome(await agent.wait(run)), colab.executed.count(source)) == (
        "error kernel_died",
        1,
    )


async def test_a_joined_shell_cell_whose_exit_code_was_overwritten_is_unconfirmed(agent, colab):
    cell = await user_starts(colab, "!echo begun; until [ -e .go ]; do sleep .02; done")
    colab.spawn(colab.execute(colab.append("!true")))
    run = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0.3)
    go(colab)
    assert (await agent.wait(run))["status"] == "unconfirmed"


async def test_a_silent_cell_that_the_user_started_is_joined(agent, colab):
    source = UNTIL_GO.replace("print('begun')", "open('begun', 'w').close()")
    cell = colab.append(source, count=3)
    await agent.call("get_cells", includeOutputs=True)
    colab.spawn(colab.execute(cell))
    await until((colab.kernel.root / "machine1/content/begun").exists)
    run = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0.3)
    go(colab)
    await agent.wait(run)
    assert colab.executed.count(source) == 1


async def test_a_limit_that_a_joined_run_lacks_is_mentioned(agent, colab):
    cell = colab.append(UNTIL_GO)
    await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0)
    run = await agent.call("run_code_cell", cellId=cell.id, timeoutSeconds=0.1, waitSeconds=0)
    assert "limit doesn't hold" in run["note"]


@pytest.mark.parametrize("tool", ["run_code_cell", "run_cells"])
async def test_a_cancelled_cell_call_sent_again_joins(process, colab, tool):
    await process.pair(colab)
    cell = colab.append(UNTIL_GO)
    arguments = {"cellId": cell.id} if tool == "run_code_cell" else {}
    cancelled = asyncio.create_task(process.call(tool, **arguments))
    await until(lambda: cell.outputs)
    cancelled.cancel()
    await asyncio.wait([cancelled])
    go(colab)
    await until(lambda: cell.count)
    await process.call("get_cells")
    await process.call(tool, **arguments)
    assert colab.executed.count(UNTIL_GO) == 1


@pytest.mark.parametrize("between", ["restart_kernel", "release_runtime"])
async def test_a_cancelled_call_is_not_joined_in_another_kernel(process, colab, between):
    await process.pair(colab)
    code = "import time; model = 1; print('x', flush=True); time.sleep(0.3)"
    cancelled = asyncio.create_task(process.run(code))
    await until(lambda: code in colab.executed and colab.cells[1].outputs)
    cancelled.cancel()
    await until(lambda: colab.cells[1].count)
    await asyncio.sleep(0.1)
    await process.call(between)
    await process.run(code)
    assert outcome(await process.run("model")) == "ok"


@pytest.mark.parametrize("when_busy", ["empty", "empty_then_run"])
async def test_a_batch_over_saved_outputs_runs_once_the_kernel_is_free(agent, colab, when_busy):
    await agent.run("pass")
    colab.switches.when_busy = when_busy
    await user_starts(colab)
    saved = colab.append("print(1)", outputs=[stream("saved\n")])
    batch = await agent.call("run_cells", fromCellId=saved.id, waitSeconds=0.1)
    go(colab)
    assert (outcome(await agent.wait(batch)), users_cells(colab).count("print(1)")) == ("ok", 1)


async def test_stop_run_on_a_batch_returns_behind_an_unrelated_run(agent, colab):
    await agent.run(UNTIL_GO, waitSeconds=0)
    later = colab.append("2")
    batch = await agent.call("run_cells", fromCellId=later.id, waitSeconds=0)
    assert outcome(await agent.call("stop_run", runId=batch["runId"])) == "stopped"


@pytest.mark.parametrize(("was_edited", "status"), [(False, "ok"), (True, "unconfirmed")])
async def test_a_kernel_that_cannot_run_our_code_never_makes_a_joined_cell_run_again(
    unpaired, canned, was_edited, status
):
    await unpaired.pair(canned)
    added = await unpaired.call("add_code_cell", code="fit()", language="r")
    cell, canned.kernel.gates["fit()"] = canned.cell(added["newCellId"]), asyncio.Event()
    canned.spawn(canned.execute(cell))
    await until(lambda: cell.outputs)
    if was_edited:
        await unpaired.call("update_cell", cellId=cell.id, content="fit(2)")
    run = await unpaired.call("run_code_cell", cellId=cell.id, waitSeconds=0.1)
    canned.kernel.gates["fit()"].set()
    assert [(await unpaired.wait(run))["status"] for _ in range(2)] == [status] * 2
    assert users_cells(canned) == ["fit()"]
    assert outcome(await unpaired.call("run_code_cell", cellId=cell.id)) == "ok"


async def test_a_run_of_the_old_source_is_not_ok_after_the_join_was_given_up(agent, colab):
    cell = await user_starts(colab)
    await agent.call("get_cells")
    await agent.call("update_cell", cellId=cell.id, content="1 / 0")
    run = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0.1)
    await agent.call("stop_run", runId=cell.id)
    go(colab)
    ended = await agent.wait(run)
    assert (ended["status"], "your edit" in ended["note"]) == ("unconfirmed", True)


async def test_a_stop_while_the_kernel_is_asked_which_source_ran_sends_nothing(agent, colab):
    cell = await user_starts(colab)
    await agent.call("get_cells")
    await agent.call("update_cell", cellId=cell.id, content="print('new')")
    run = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0.1)
    stops = []

    async def stop_at_the_next_probe(tool, arguments):
        if tool == "run_code_cell" and cell.count and not stops:
            stops.append(asyncio.create_task(agent.call("stop_run", runId=cell.id)))
            await asyncio.sleep(0.02)

    colab.before_call = stop_at_the_next_probe
    go(colab)
    await until(lambda: stops)
    await stops[0]
    await until(lambda: len(colab.cells) == 2)
    assert (outcome(await agent.wait(run)), users_cells(colab)) == ("unconfirmed", [UNTIL_GO])


async def test_a_run_that_the_user_started_after_an_edit_is_joined(agent, colab):
    await agent.call("get_runtime_info")
    cell = colab.append("old")
    await agent.call("get_cells")
    await agent.call("update_cell", cellId=cell.id, content=UNTIL_GO)
    colab.spawn(colab.execute(cell))
    await until(lambda: cell.outputs)
    run = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0.1)
    go(colab)
    assert (outcome(await agent.wait(run)), users_cells(colab)) == ("ok", [UNTIL_GO])


async def test_a_saved_cell_is_not_blamed_for_the_death_of_the_cell_ahead(agent, colab):
    await agent.run(f"{UNTIL_GO}\nos._exit(1)", waitSeconds=0)
    saved = colab.append("print(1)", outputs=[stream("saved\n")])
    run = await agent.call("run_code_cell", cellId=saved.id, waitSeconds=0)
    await until(lambda: colab.cells[1].outputs)
    go(colab)
    ended = await agent.wait(run)
    assert (outcome(ended), printed(ended)) == ("ok", "1\n")


async def test_a_joined_cell_that_kills_a_kernel_without_the_hooks_runs_once(agent, colab):
    cell = await user_starts(colab, source := UNTIL_GO + "\nos._exit(1)")
    run = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0.3)
    go(colab)
    assert outcome(await agent.wait(run)) in ("unconfirmed", "error kernel_died")
    assert users_cells(colab) == [source]


async def test_a_cell_that_has_shown_a_value_may_still_be_running(agent, colab):
    await agent.run("get_ipython().ast_node_interactivity = 'all'")
    cell = colab.append(UNTIL_GO.replace("print('begun')", "1 + 1"))
    colab.spawn(colab.execute(cell))
    await until(lambda: cell.outputs)
    run = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=1)
    go(colab)
    assert (outcome(await agent.wait(run)), users_cells(colab).count(cell.source)) == ("ok", 1)


async def test_the_users_run_on_the_project_before_an_edit_is_not_ok(agent, colab, workspace):
    (workspace / "m.py").write_text("x = 1")
    await agent.call("sync_project")
    cell, _ = colab.append(UNTIL_GO), colab.append("print('publish')")
    colab.spawn(colab.execute(cell))
    await until(lambda: cell.outputs)
    (workspace / "m.py").write_text("x = 22")
    batch = await agent.call("run_cells", fromCellId=cell.id, waitSeconds=1)
    go(colab)
    ended = (await agent.raw("wait_for_run", runId=batch["runId"]))["structuredContent"]
    assert ("before your edit" in str(ended), users_cells(colab)) == (True, [UNTIL_GO])


async def test_source_that_the_user_wrote_under_their_own_run_is_then_run(agent, colab):
    await agent.run("pass")
    cell = colab.append(UNTIL_GO)
    colab.spawn(colab.execute(cell))
    await until(lambda: cell.outputs)
    cell.source = "1 / 0"
    run = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=1)
    go(colab)
    assert (outcome(await agent.wait(run)), users_cells(colab)[1:]) == (
        "error",
        [UNTIL_GO, "1 / 0"],
    )


async def test_a_cell_that_the_user_started_after_a_release_runs_once(agent, colab):
    await agent.call("release_runtime")
    await until(lambda: colab.kernel.losses)
    cell = colab.append(UNTIL_GO)
    colab.spawn(colab.execute(cell))
    await until(lambda: cell.outputs)
    run = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=1)
    go(colab)
    await agent.wait(run)
    assert users_cells(colab) == [UNTIL_GO]


@pytest.mark.parametrize("tool", ["run_code", "start_job"])
async def test_a_cancelled_call_that_released_its_machine_is_still_joined(process, colab, tool):
    await process.pair(colab)
    release = "from google.colab import runtime; runtime.unassign()"
    arguments = {"code": f"open('begun', 'w').close()\n{UNTIL_GO}\n{release}"}
    if tool == "start_job":
        command = "touch begun; until [ -e .go ]; do sleep 0.05; done; rm begun .go"
        arguments = {"command": command, "releaseWhenDone": True}
    cancelled = asyncio.create_task(process.call(tool, **arguments))
    await until((colab.kernel.root / "machine1/content/begun").exists)
    cancelled.cancel()
    await asyncio.wait([cancelled])
    go(colab)
    await until(lambda: colab.kernel.losses)
    again = await process.call(tool, **arguments)
    assert ("not started again" in again["note"], colab.kernel.machines) == (True, 1)
