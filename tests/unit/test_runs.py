import asyncio

import pytest

from colab_mcp.domain.cells import stream
from colab_mcp.domain.errors import NoAnswer
from tests.fakes import FakeChannel, FakeNotebook
from tests.harness import printed, until


def error(name):
    return {"output_type": "error", "ename": name, "evalue": "why", "traceback": [f"{name}: why"]}


async def started(agent, notebook, code):
    notebook.hold(code)
    run = await agent.run(code, waitSeconds=0.1)
    assert run["status"] == "running"
    return run


@pytest.mark.parametrize(
    ("outputs", "status"),
    [
        ([stream("a")], "ok"),
        ([], "ok"),
        ([error("ValueError")], "error"),
        ([error("KeyboardInterrupt")], "stopped"),
    ],
)
async def test_a_short_cell_returns_inline_with_its_true_status(agent, notebook, outputs, status):
    notebook.script["x"] = outputs
    run = await agent.run("x")
    assert run.pop("elapsedSeconds") >= 0
    assert run == {"runId": "c1", "cellId": "c1", "status": status, "outputs": outputs}


async def test_a_long_cell_gives_its_output_in_parts_that_join_up(agent, notebook):
    run = await started(agent, notebook, "epoch 1\n")
    assert printed(run) == "epoch 1\n"
    notebook.set(run["runId"], outputs=[stream("epoch 1\nepoch 2\n")])
    assert printed(await agent.wait(run, waitSeconds=0.1)) == "epoch 2\n"
    notebook.set(run["runId"], outputs=[stream("epoch 1\nepoch 2\ndone\n")])
    notebook.hold("epoch 1\n").set()
    ended = await agent.wait(run, waitSeconds=3600)
    assert (ended["status"], printed(ended)) == ("ok", "done\n")
    again = await agent.wait(run)
    assert (again["status"], again["outputs"]) == ("ok", [])
    assert "read_cell" in again["note"]


async def test_a_wait_sends_progress(agent, notebook):
    run = await started(agent, notebook, "x")
    reports = []

    async def on_progress(progress, total, message):
        reports.append(message)
        notebook.hold("x").set()

    arguments = {"runId": run["runId"], "waitSeconds": 60}
    await agent.client.call_tool_mcp("wait_for_run", arguments, progress_handler=on_progress)
    assert run["runId"] in reports[0]


async def test_a_slow_page_does_not_hold_the_call_past_its_wait(agent, notebook, page):
    page.delay = 3
    run = await agent.run("x", waitSeconds=0.1)
    assert (run["status"], notebook.executed) == ("running", [])
    page.delay = 0
    ended = await agent.wait(run)
    assert (ended["status"], ended["cellId"], printed(ended)) == ("ok", "c1", "x")
    assert ended["runId"] == run["runId"]


async def test_a_cancel_neither_stops_nor_repeats_nor_loses_a_run(agent, notebook):
    gate = notebook.hold("x")
    call = asyncio.create_task(agent.run("x"))
    await until(lambda: notebook.executed)
    call.cancel()
    assert (await agent.call("get_status"))["activeRuns"]
    gate.set()
    status = await agent.status_until(lambda status: "recentRuns" in status)
    assert printed(await agent.wait(status["recentRuns"][0])) == "x"
    assert notebook.executed == ["x"]


async def test_running_a_running_cell_joins_it_unless_its_source_changed(agent, notebook):
    run = await started(agent, notebook, "old")
    joined = asyncio.create_task(agent.call("run_code_cell", cellId=run["runId"]))
    await agent.call("get_cells")
    await agent.call("update_cell", cellId=run["runId"], content="new")
    refused = await agent.call("run_code_cell", cellId=run["runId"])
    assert refused["status"] == "running"
    assert "old code is still running" in refused["note"]
    notebook.hold("old").set()
    assert printed(await joined) == "old"
    assert notebook.executed == ["old"]


async def test_runs_queue_in_the_bridge_where_they_can_be_stopped(agent, notebook):
    first = await started(agent, notebook, "a")
    second, third = await agent.run("b", waitSeconds=0), await agent.run("c", waitSeconds=0)
    assert "Queued" in second["note"]
    assert len((await agent.call("get_status"))["activeRuns"]) == 3
    assert (await agent.call("stop_run", runId=second["runId"]))["status"] == "stopped"
    cannot = await agent.call("stop_run", runId=first["runId"])
    assert (cannot["status"], notebook.executed) == ("running", ["a"])
    assert "Stop in the tab" in cannot["note"]
    assert "running" in await agent.refused("delete_cell", cellId=first["runId"])
    notebook.hold("a").set()
    assert (await agent.wait(third))["status"] == "ok"
    assert notebook.executed == ["a", "c"]


@pytest.mark.parametrize("old_count", [None, 7])
async def test_an_empty_reply_with_no_evidence_is_unconfirmed_until_the_cell_runs(
    agent, notebook, old_count
):
    notebook.set(
        "first", source="x", count=old_count, outputs=[stream("stale")] if old_count else ()
    )
    notebook.ignores_runs = True
    run = await agent.call("run_code_cell", cellId="first")
    assert (run["status"], run["outputs"]) == ("unconfirmed", [])
    assert "Run anyway" in run["note"]
    assert (await agent.wait(run, waitSeconds=0))["status"] == "unconfirmed"
    notebook.ignores_runs = False
    await notebook.start("first")
    late = await agent.wait(run)
    assert (late["status"], printed(late), "note" in late) == ("ok", "x", False)


@pytest.mark.parametrize("old_count", [1, 7])
async def test_a_silent_rerun_is_ok_when_counts_start_over(agent, notebook, old_count):
    notebook.script["x"] = []
    notebook.set("first", source="x", count=old_count)
    asyncio.get_running_loop().call_later(0.6, notebook.hold("x").set)
    assert (await agent.call("run_code_cell", cellId="first"))["status"] == "ok"
    assert notebook.cell("first").count == 1


@pytest.mark.parametrize(
    ("code", "call"),
    [
        ("drive.mount('/content/drive')", "drive.mount"),
        ("name = input('Name? ')", "input"),
        ("key = google.colab.userdata.get('k')", "google.colab.userdata.get"),
        ("model.input(1)  # input()", None),
    ],
)
async def test_a_silent_cell_that_prompts_is_said_to_wait_for_the_user(agent, notebook, code, call):
    notebook.script[code] = []
    run = await agent.wait(await started(agent, notebook, code), waitSeconds=0.1)
    expected = f"It calls {call}, so it is probably waiting for the user in the tab."
    assert run.get("note") == (call and expected)


async def test_a_cell_that_is_not_kept_goes_and_its_output_can_still_be_read(agent, notebook):
    notebook.script["x"] = [stream(log := "".join(f"row {n}\n" for n in range(9000)))]
    run = await agent.run("x", keep=False)
    assert len(notebook.cells) == 1
    assert await agent.read_all(run["runId"], "outputs") == log


async def test_a_cell_that_is_not_kept_stays_if_the_user_typed_in_it(agent, notebook):
    notebook.hold("x")
    run = await agent.run("x", keep=False, waitSeconds=0)
    notebook.set(run["runId"], source="theirs")
    notebook.hold("x").set()
    assert "still in the notebook" in (await agent.wait(run))["note"]
    assert notebook.cells[1].source == "theirs"


async def test_a_cell_that_is_not_kept_stays_while_its_outcome_is_unknown(agent, notebook):
    notebook.ignores_runs = True
    run = await agent.run("x", keep=False)
    assert (run["status"], notebook.cells[1].source) == ("unconfirmed", "x")
    assert "stays in the notebook" in run["note"]


async def test_status_says_when_a_running_cell_was_last_looked_at(agent, notebook):
    run = await started(agent, notebook, "x")
    await asyncio.sleep(0.3)
    (idle,) = (await agent.call("get_status"))["activeRuns"]
    await agent.wait(run, waitSeconds=0)
    (fresh,) = (await agent.call("get_status"))["activeRuns"]
    assert fresh["lastCheckedSecondsAgo"] < idle["lastCheckedSecondsAgo"] >= 0.3


async def test_another_process_gives_out_other_run_ids(agent, bridge):
    async with bridge({"channel": (channel := FakeChannel())}) as other:
        await channel.pair(FakeNotebook())
        assert (await other.call("run_cells"))["runId"] != (await agent.call("run_cells"))["runId"]


async def test_a_read_that_fails_after_the_reply_does_not_invent_a_crash(agent, notebook, page):
    run = await started(agent, notebook, "x")
    cells = page.cells

    async def no_answer(*_, **__):
        raise NoAnswer("too slow")

    page.cells = no_answer
    notebook.hold("x").set()
    assert (await agent.wait(run, waitSeconds=0.3))["status"] == "unconfirmed"
    page.cells = cells
    assert (await agent.wait(run))["status"] == "ok"


async def test_read_cell_gives_the_users_later_run_and_not_the_bridges(agent, notebook):
    run = await agent.run("x")
    notebook.set(run["runId"], outputs=[stream("theirs")], count=9)
    assert await agent.read_all(run["runId"], "outputs") == "theirs"


@pytest.mark.bounds(characters=25_000)
async def test_old_runs_are_forgotten_within_a_memory_bound(agent, notebook):
    notebook.script["x"] = [stream("y" * 10_000)]
    ids = [(await agent.run("x", keep=False))["runId"] for _ in range(3)]
    assert "no cell" in await agent.refused("read_cell", cellId=ids[0], part="outputs")
    assert await agent.read_all(ids[1], "outputs") == "y" * 10_000


@pytest.mark.bounds(runs=2)
async def test_only_so_many_ended_runs_are_kept(agent):
    ids = [(await agent.run("x", keep=False))["runId"] for _ in range(3)]
    assert (await agent.call("wait_for_run", runId=ids[1]))["status"] == "ok"
    assert "no cell" in await agent.refused("wait_for_run", runId=ids[0])


class TestRunCells:
    async def test_it_runs_code_in_order_past_blanks_to_the_first_failure(self, agent, notebook):
        notebook.script["bad"] = [error("KeyError")]
        notebook.append("# notes", "markdown")
        for source in ("a", " \n", "bad", "never"):
            notebook.append(source)
        run = await agent.call("run_cells")
        assert run["status"] == "error"
        assert [cell["status"] for cell in run["cells"]] == ["ok", "ok", "ok", "error", "notRun"]
        assert printed(run["cells"][3]) == "KeyError: why"
        assert notebook.executed == ["a", "bad"]

    async def test_a_stop_spares_the_queued_cells(self, agent, notebook):
        gate = notebook.hold("a")
        notebook.append("a")
        notebook.append("b")
        run = await agent.call("run_cells", cellIndexStart=1, waitSeconds=0.1)
        assert [cell["status"] for cell in run["cells"]] == ["running", "queued"]
        assert "Stop in the tab" in (await agent.call("stop_run", runId=run["runId"]))["note"]
        gate.set()
        ended = await agent.wait(run)
        assert [ended["status"], *(c["status"] for c in ended["cells"])] == [
            "stopped",
            "ok",
            "notRun",
        ]
        assert notebook.executed == ["a"]

    async def test_the_same_range_again_takes_up_what_a_stop_spared(self, agent, notebook):
        gate = notebook.hold("a")
        notebook.append("a")
        notebook.append("b")
        run = await agent.call("run_cells", waitSeconds=0)
        await agent.call("stop_run", runId=run["runId"])
        again = await agent.call("run_cells", waitSeconds=0)
        gate.set()
        assert ((await agent.wait(again))["status"], notebook.executed) == ("ok", ["a", "b"])

    async def test_it_shares_cells_with_runs_called_before_and_after_it(self, agent, notebook):
        before = await started(agent, notebook, "a")
        later = notebook.append("b")
        calls = asyncio.gather(agent.call("run_cells"), agent.call("run_code_cell", cellId=later))
        await agent.call("get_cells")
        notebook.hold("a").set()
        assert [run["status"] for run in (*await calls, await agent.wait(before))] == ["ok"] * 3
        assert notebook.executed == ["a", "b"]

    async def test_a_thousand_cells_stay_in_budget_and_keep_the_exception(self, agent, notebook):
        for n in range(1000):
            notebook.append(f"cell {n} " * 40)
        notebook.script["bad"] = [stream("z" * 50_000), error("KeyError")]
        notebook.append("bad")
        run = await agent.call("run_cells")
        assert run["counts"] == {"ok": 1001, "error": 1}
        assert printed(run["cells"][-1]).endswith("KeyError: why")
        assert "cell 500 " in await agent.read_all(run["runId"], "outputs")

    async def test_the_same_range_again_joins_it_and_one_out_of_order_is_refused(
        self, agent, notebook
    ):
        gate = notebook.hold("train")
        ids = [notebook.append(source) for source in ("load", "train", "save")]
        first = await agent.call("run_cells", waitSeconds=0.1)
        again = await agent.call("run_cells", waitSeconds=0.1)
        assert ids[1] in await agent.refused("run_cells", cellIndexStart=1, cellIndexEnd=2)
        gate.set()
        assert [(await agent.wait(run))["status"] for run in (first, again)] == ["ok", "ok"]
        assert notebook.executed == ["load", "train", "save"]

    async def test_it_ends_when_the_user_deletes_its_running_cell(self, agent, notebook):
        gate = notebook.hold("a")
        notebook.append("a")
        notebook.append("b")
        run = await agent.call("run_cells", waitSeconds=0.1)
        del notebook.cells[1]
        assert "deleted" in (await agent.wait(run))["note"]
        gate.set()
        await agent.run("c")
        assert notebook.executed == ["a", "c"]

    async def test_its_lost_cell_is_remembered_however_many_were_queued(
        self, agent, notebook, page, channel
    ):
        notebook.hold("train")
        ids = [notebook.append(source) for source in ("train", *map(str, range(300)))]
        run = await agent.call("run_cells", waitSeconds=0.1)
        await page.drop()
        assert (await agent.wait(run))["status"] == "lost"
        await channel.pair(notebook)
        both = asyncio.gather(
            agent.call("run_cells", waitSeconds=0.2),
            agent.call("run_code_cell", cellId=ids[0], waitSeconds=0.2),
        )
        for result in await both:
            while result.get("note", "Queued").startswith("Queued"):
                result = await agent.wait(result, waitSeconds=0.05)
            assert "not run again" in result["note"]
        assert notebook.executed == ["train"]

    async def test_a_range_may_be_given_by_ids(self, agent, notebook):
        ids = [notebook.append(source) for source in "abcd"]
        await agent.call("run_cells", fromCellId=ids[1], toCellId=ids[2])
        await agent.call("run_cells", fromCellId=ids[3])
        for span, why in [
            ({"fromCellId": ids[2], "toCellId": ids[1]}, "above"),
            ({"toCellId": "typo"}, "no cell"),
            ({"fromCellId": ids[0], "cellIndexStart": 0}, "not both"),
        ]:
            assert why in await agent.refused("run_cells", **span)
        assert notebook.executed == ["b", "c", "d"]

    async def test_it_stops_at_a_cell_that_the_user_edited_but_not_at_the_agents_edit(
        self, agent, notebook
    ):
        gate = notebook.hold("a")
        ids = [notebook.append(source) for source in "abcd"]
        await agent.call("get_cells")
        run = await agent.call("run_cells", cellIndexStart=1, keepGoing=True, waitSeconds=0.1)
        await agent.call("update_cell", cellId=ids[1], content="the agent's")
        notebook.set(ids[2], source="half typed")
        gate.set()
        ended = await agent.wait(run)
        assert [cell["status"] for cell in ended["cells"]] == ["ok", "ok", "notRun", "notRun"]
        assert (ended["status"], "edited" in ended["note"]) == ("stopped", True)
        assert notebook.executed == ["a", "the agent's"]

    async def test_the_room_goes_to_the_failed_and_the_last_cells_first(self, agent, notebook):
        for n in range(12):
            notebook.script[str(n)] = [stream(f"line of {n}\n" * 150), *[error("E")] * (n == 2)]
            notebook.append(str(n))
        cells = (await agent.call("run_cells", cellIndexStart=1, keepGoing=True))["cells"]
        whole = [n for n, c in enumerate(cells) if "outputs" in c and "cut" not in printed(c)]
        assert {2, 11} <= set(whole)
        assert not {0, 1, 3} & set(whole)

    async def test_a_range_with_no_code_is_an_error(self, agent):
        assert "no code cell" in await agent.refused("run_cells", cellIndexStart=5)


class TestAfterADrop:
    @pytest.fixture
    async def lost(self, agent, notebook, page):
        run = await started(agent, notebook, "train")
        queued = await agent.run("next", waitSeconds=0)
        await page.drop()
        assert "was not run" in (await agent.wait(queued))["note"]
        return await agent.wait(run)

    async def test_it_is_lost_and_says_how_to_pair_the_same_tab(self, lost):
        assert lost["status"] == "lost"
        assert "outcome is unknown" in lost["note"]
        assert "pairing code" in lost["note"]
        assert "the-token" not in lost["note"]

    async def test_the_same_tab_gives_the_run_back(self, agent, notebook, channel, lost):
        await channel.pair(notebook)
        assert (await agent.wait(lost, waitSeconds=0))["status"] == "running"
        notebook.hold("train").set()
        ended = await agent.wait(lost)
        assert (ended["status"], "note" in ended) == ("ok", False)
        assert notebook.executed == ["train"]

    async def test_running_it_again_joins_it_for_as_long_as_it_runs(
        self, agent, notebook, channel, lost
    ):
        await channel.pair(notebook)
        for _ in range(2):
            joined = await agent.call("run_code_cell", cellId=lost["runId"], waitSeconds=0.1)
            assert (joined["status"], "not run again" in joined["note"]) == ("running", True)
        notebook.hold("train").set()
        assert (await agent.wait(joined))["status"] == "ok"
        assert notebook.executed == ["train"]

    async def test_an_end_that_the_bridge_missed_may_be_an_earlier_runs(
        self, agent, notebook, channel, lost
    ):
        notebook.hold("train").set()
        await channel.pair(notebook)
        ended = await agent.wait(lost)
        assert (ended["status"], printed(ended)) == ("ok", "train")
        assert "earlier run" in ended["note"]

    async def test_a_second_drop_does_not_make_the_bridge_forget_it(
        self, agent, notebook, channel, lost
    ):
        page = await channel.pair(notebook)
        page.delay = 0.1
        waiting = asyncio.create_task(agent.wait(lost))
        await until(lambda: page.trips)
        await page.drop()
        assert (await waiting)["status"] == "lost"
        await channel.pair(notebook)
        await agent.call("run_code_cell", cellId=lost["runId"], waitSeconds=0.1)
        assert notebook.executed == ["train"]

    async def test_once_picked_up_it_keeps_new_code_and_our_own_off_the_kernel(
        self, agent, notebook, channel, lost
    ):
        await channel.pair(notebook)
        await agent.wait(lost, waitSeconds=0)
        await agent.call("update_cell", cellId=lost["runId"], content="new")
        held = await agent.call("run_code_cell", cellId=lost["runId"], waitSeconds=0.1)
        assert (held["status"], notebook.executed) == ("running", ["train"])
        notebook.hold("train").set()
        # This kernel can't say which source it ran.
        assert (await agent.wait(held))["status"] == "unconfirmed"
        assert printed(await agent.call("run_code_cell", cellId=lost["runId"])) == "new"
        notebook.hold("theirs")
        notebook.start(theirs := notebook.append("theirs"))
        await agent.call("wait_for_run", runId=theirs, waitSeconds=0)
        assert f"busy with run {theirs}" in await agent.refused("get_runtime_info")
        await agent.call("run_code_cell", cellId=theirs, waitSeconds=0.1)
        assert notebook.executed == ["train", "new", "theirs"]

    async def test_a_queued_rerun_is_not_reported_with_the_old_outputs(
        self, agent, notebook, page, channel
    ):
        old = await agent.run("old")
        await started(agent, notebook, "train")
        await agent.call("run_code_cell", cellId=old["runId"], waitSeconds=0)
        await page.drop()
        await channel.pair(notebook)
        run = await agent.wait(old)
        assert (run["status"], run["outputs"]) == ("lost", [])
        assert "was not run" in run["note"]

    async def test_a_fresh_tab_is_not_taken_for_the_old_one(self, agent, notebook, page, channel):
        notebook.hold("train")
        await agent.call("update_cell", cellId="first", content="train")
        run = await agent.call("run_code_cell", cellId="first", waitSeconds=0.1)
        await page.drop()
        await channel.pair(fresh := FakeNotebook())
        assert (await agent.wait(run))["status"] == "lost"
        await agent.call("update_cell", cellId="first", content="train")
        assert (await agent.call("run_code_cell", cellId="first"))["status"] == "ok"
        assert fresh.executed == ["train"]

    async def test_a_finished_run_says_nothing_of_another_tabs_cell(self, agent, page, channel):
        await agent.call("update_cell", cellId="first", content="old tab")
        run = await agent.call("run_code_cell", cellId="first")
        await page.drop()
        await channel.pair(FakeNotebook())
        assert (await agent.wait(run))["status"] == "unconfirmed"
        assert await agent.read_all("first", "outputs") == ""


async def test_a_queued_cell_that_was_edited_says_which_source_ran(agent, notebook):
    await started(agent, notebook, "a")
    queued = await agent.run("old", waitSeconds=0)
    await agent.call("update_cell", cellId=queued["runId"], content="new")
    notebook.hold("a").set()
    assert "edited source ran" in (await agent.wait(queued))["note"]


async def test_joining_on_a_slow_page_neither_blocks_nor_runs_again(agent, notebook, page):
    run = await started(agent, notebook, "a")
    page.delay = 60
    assert "not run again" in (await agent.call("run_code_cell", cellId=run["runId"]))["note"]


async def test_stopping_what_is_no_run_leaves_none_behind(agent, notebook):
    assert "no cell" in await agent.refused("stop_run", runId="typo")
    assert (await agent.call("stop_run", runId=notebook.append("x")))["status"] == "unconfirmed"
    assert (await agent.call("get_status"))["activeRuns"] == []


async def test_a_cell_that_the_user_started_is_picked_up_from_the_notebook(agent, notebook):
    gate = notebook.hold("theirs")
    notebook.start(cell_id := notebook.append("theirs"))
    run = await agent.call("wait_for_run", runId=cell_id, waitSeconds=0)
    assert (run["status"], printed(run)) == ("running", "theirs")
    gate.set()
    assert (await agent.wait(run))["status"] == "ok"
    assert "no cell" in await agent.refused("wait_for_run", runId="nothing")


async def test_a_cell_whose_id_looks_like_a_runs_can_be_run_again(agent, notebook):
    notebook.set("first", id="cell-00000001", source="x")
    for _ in range(2):
        assert (await agent.call("run_code_cell", cellId="cell-00000001"))["status"] == "ok"


async def test_white_space_that_the_editor_tidied_is_no_edit(agent, notebook):
    notebook.hold(code := "a\r\nb\n")
    call = asyncio.create_task(agent.run(code))
    await until(lambda: notebook.executed)
    call.cancel()
    await asyncio.wait([call])
    notebook.set("c1", source="a\nb")
    await asyncio.sleep(0.1)
    assert "not started again" in (await agent.run(code, waitSeconds=0))["note"]
    assert "note" not in await agent.call("run_code_cell", cellId="c1", waitSeconds=0)
