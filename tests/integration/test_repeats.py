"""Only the same request on the same code joins an earlier run."""

import asyncio

import pytest

from tests.harness import UNTIL_GO, go, outcome, printed, until, users_cells, write

JOB = "cat m.py; touch /content/begun; until [ -e /content/.go ]; do sleep .02; done"


@pytest.fixture
async def here(agent, workspace):
    write(workspace / "p", {"m.py": b"N = 1"})
    await agent.call("sync_project", localPath="p", pull=["out/"])
    return workspace / "p"


async def give_up_on(agent, has_begun, tool, **arguments):
    """Call a tool, and cancel the call once its run is going, as a client's timeout does."""
    call = asyncio.create_task(agent.call(tool, **arguments))
    await until(has_begun)
    call.cancel()
    await asyncio.wait([call])
    await agent.call("get_cells")


async def test_a_job_repeated_after_an_edit_is_not_answered_by_the_old_one(agent, colab, here):
    await give_up_on(agent, (colab.kernel.content / "begun").exists, "start_job", command=JOB)
    write(here, {"m.py": b"N = 22"})
    assert "other arguments or code" in await agent.refused("start_job", command=JOB)
    go(colab)
    assert printed(await agent.call("start_job", command=JOB)) == "N = 22"


async def test_nor_is_one_repeated_after_an_upload(agent, colab, workspace):
    await agent.run("!echo old > m.py")
    await give_up_on(agent, (colab.kernel.content / "begun").exists, "start_job", command=JOB)
    write(workspace, {"m.py": b"new"})
    await agent.call("upload_files", localPath="m.py", overwrite=True)
    assert "other arguments or code" in await agent.refused("start_job", command=JOB)


@pytest.mark.parametrize("change", ["keepGoing", "timeoutSeconds", "cell", "project", "range"])
async def test_an_ended_batch_is_no_answer_to_another_request(agent, colab, here, change):
    first, last = colab.append(UNTIL_GO), colab.append("print(1)")
    await give_up_on(agent, lambda: first.outputs, "run_cells")
    go(colab)
    await until(lambda: last.count)
    await agent.status_until(lambda status: not status["activeRuns"])
    arguments = {"keepGoing": {change: True}, "timeoutSeconds": {change: 99}}.get(change, {})
    if change == "cell":
        last.source = "print(2)"
    if change == "project":
        write(here, {"m.py": b"N = 22"})
    added = [colab.append("print(3)").source] if change == "range" else []
    assert outcome(await agent.call("run_cells", **arguments)) == "ok"
    assert users_cells(colab) == [UNTIL_GO, "print(1)", UNTIL_GO, last.source, *added]


async def test_a_batch_with_a_time_limit_does_not_join_a_run_without_it(agent, colab):
    await agent.run(UNTIL_GO, waitSeconds=0)
    assert "without this time limit" in await agent.refused("run_cells", timeoutSeconds=5)


async def test_a_cell_that_runs_on_the_old_project_is_not_joined(agent, colab, here):
    run = await agent.run(UNTIL_GO, waitSeconds=0)
    await until(lambda: colab.cell(run["cellId"]).outputs)
    write(here, {"m.py": b"N = 22"})
    again = await agent.call("run_code_cell", cellId=run["cellId"])
    assert (again["status"], "before your edit" in again["note"]) == ("running", True)
    assert "before the project changed" in await agent.refused("run_cells")


async def test_a_batch_that_joins_a_run_does_not_hold_up_its_pull(agent, colab, here):
    writes = "\n!mkdir out; for n in a b c; do head -c 999999 /dev/urandom > out/$n; done"
    run = await agent.run(UNTIL_GO + writes, waitSeconds=0)
    await until(lambda: colab.cell(run["cellId"]).outputs)
    colab.append("print(1)")
    batch = await agent.call("run_cells", fromCellId=run["cellId"], waitSeconds=0)
    go(colab)
    while "finishing" in (ended := await agent.wait(batch)):
        pass
    assert sorted(file.name for file in (here / "out").iterdir()) == [*"abc"]
    assert [outcome(ended), outcome(await agent.wait(run))] == ["ok"] * 2


@pytest.mark.parametrize("how", ["joined", "picked up"])
async def test_a_run_that_the_bridge_did_not_see_through_has_its_results_pulled(
    agent, tab, colab, here, how
):
    cell = colab.append(UNTIL_GO + "\n!mkdir out; echo 1 > out/a")
    if how == "joined":
        colab.spawn(colab.execute(cell))
        await until(lambda: cell.outputs)
    run = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0.2)
    if how == "picked up":
        await until(lambda: cell.outputs)
        await tab.close()
        await agent.pair(colab)
    go(colab)
    assert [outcome(await agent.wait(run)) for _ in "12"] == ["ok"] * 2
    assert (here / "out/a").read_text() == "1\n"


async def test_a_range_that_is_only_pulling_is_run_again(agent, colab, here):
    await agent.run("runs = 0")
    cell = colab.append("runs += 1\n!mkdir -p out; head -c 3000000 /dev/urandom > out/big")
    colab.switches.bytes_per_second = 2_000_000
    span = {"fromCellId": cell.id, "toCellId": cell.id}
    await agent.call("run_cells", **span, waitSeconds=0)
    await agent.status_until(lambda status: [r for r in status["activeRuns"] if "finishing" in r])
    await agent.call("run_cells", **span, waitSeconds=0)
    colab.switches.bytes_per_second = None
    assert printed(await agent.run("print(runs)")) == "2\n"


@pytest.mark.parametrize("since", ["an edit", "other work"])
async def test_a_queued_cell_is_no_answer_to_a_call_after_a_change(agent, colab, here, since):
    first, second = colab.append(UNTIL_GO), colab.append("import m; print(m.N)")
    await agent.call("run_cells", fromCellId=first.id, waitSeconds=0)
    await until(lambda: first.outputs)
    if since == "an edit":
        write(here, {"m.py": b"N = 22"})
    else:
        await agent.run("import m; m.N = 22", waitSeconds=0)
    assert "not run again" in (await agent.call("run_code_cell", cellId=second.id))["note"]
    for start in (first, second):
        refusal = await agent.refused("run_cells", fromCellId=start.id, toCellId=second.id)
        assert "Nothing was run" in refusal


@pytest.mark.parametrize("tool", ["run_code_cell", "run_cells"])
async def test_a_call_that_joins_during_the_set_up_gets_its_edit(agent, colab, here, marks, tool):
    write(here, {"needs": b""})
    await agent.call("sync_project", setup=f"test ! -s needs || {{ touch {marks}/in; {JOB}; }}")
    write(here, {"needs": b"1"})
    cell = colab.append("!cat m.py")
    call = {"cellId" if tool == "run_code_cell" else "fromCellId": cell.id, "waitSeconds": 0}
    await agent.call(tool, **call)
    await until((marks / "in").exists)
    write(here, {"m.py": b"N = 22"})
    again = await agent.call(tool, **call | {"waitSeconds": 0.3})
    go(colab)
    assert outcome(await agent.wait(again)) == "ok"
    assert await agent.read_all(cell.id, "outputs") == "N = 22"


async def test_a_blank_cell_that_was_filled_has_not_run(agent, colab):
    running = colab.append(UNTIL_GO)
    await agent.call("run_cells", waitSeconds=0)
    await until(lambda: running.outputs)
    colab.cells[0].source = "1 / 0"
    assert "Nothing was run" in await agent.refused("run_cells")


async def test_an_error_from_before_a_restart_is_no_answer(agent, colab):
    source = f"{UNTIL_GO}\n1 / 0"
    await give_up_on(agent, lambda: source in users_cells(colab), "run_code", code=source)
    go(colab)
    await until(lambda: colab.cells[-1].count)
    await agent.call("restart_kernel")
    await agent.run(source)
    assert users_cells(colab) == [source] * 2
