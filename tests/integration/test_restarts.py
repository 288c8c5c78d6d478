"""What a lost machine is taken for: Colab's doing, or the wish of the job or its owner."""

import asyncio

import pytest

from tests.harness import outcome, printed, until, write
from tests.integration.test_following import (
    UNTIL_GO,
    board,
    go,
    in_a_turn,
    interrupt_a_turn,
    start,
    until_turns_fail,
)
from tests.integration.test_git_commit import commit
from tests.integration.test_project_on_drive import MOUNT
from tests.integration.test_unattended_mishaps import (
    count,
    counted,
    into_a_restarts_set_up,
    link,
    until_there,
)

UNASSIGN = "from google.colab import runtime; runtime.unassign()"
pytestmark = pytest.mark.timings(pull=0.2, attention=1)


async def ended(agent, job):
    await agent.status_until(lambda status: not status["activeRuns"])
    return await agent.wait(job)


@pytest.mark.parametrize("hold", [False, True])
async def test_a_jobs_own_release_comes_after_its_results(agent, colab, workspace, hold):
    await link(agent, workspace)
    command = f"{UNTIL_GO}; mkdir out; touch out/model; echo saved; python -c '{UNASSIGN}'; echo on"
    job = await start(agent, command, restarts=2, holdKernel=hold)
    go(colab)
    await until(lambda: colab.kernel.losses, 40)
    end = await ended(agent, job)
    assert (outcome(end), printed(end), end["release"]) == ("stopped", "saved\n", "requested")
    assert ("unassign()" in end["note"], (workspace / "out/model").exists()) == (True, True)
    assert (colab.kernel.losses, colab.kernel.machines) == ({1: "released"}, 1)


@pytest.mark.timings(own_release=0.3)
async def test_it_waits_for_a_pull_that_was_added_after_its_start(agent, tab, colab, workspace):
    job = await start(agent, f"{UNTIL_GO}; mkdir -p p/out; touch p/out/w; python -c '{UNASSIGN}'")
    await link(agent, workspace, remotePath="p")
    await tab.close()
    go(colab)
    await until(lambda: list(colab.kernel.home.glob(".colab-mcp/jobs/*/releases")))
    await asyncio.sleep(1.5)
    await agent.pair(colab)
    await agent.wait(job)
    assert (workspace / "out/w").exists()


@pytest.mark.timings(own_release=0.1)
@pytest.mark.parametrize("how", ["{}", "({}) >/dev/null 2>&1 &"], ids=["itself", "left running"])
async def test_it_goes_through_if_no_bridge_takes_it_over(agent, tab, colab, how):
    await agent.run("pass")
    command = how.format(f"touch begun; {UNTIL_GO}; python -c '{UNASSIGN}'")
    await agent.call("start_job", command=command, waitSeconds=0)
    await until((colab.kernel.content / "begun").exists)
    await tab.close()
    go(colab)
    await until(lambda: colab.kernel.losses == {1: "released"})


@pytest.mark.timings(own_release=0.1, attention=0)
async def test_with_results_at_stake_it_waits_for_a_bridge(agent, tab, colab, workspace):
    await link(agent, workspace)
    job = await start(agent, f"{UNTIL_GO}; mkdir out; touch out/model; python -c '{UNASSIGN}'")
    await tab.close()
    go(colab)
    await until((colab.kernel.home / f".colab-mcp/jobs/{job['runId']}/releases").exists)
    await asyncio.sleep(1)
    await agent.pair(colab)
    await until(lambda: colab.kernel.losses)
    assert ((workspace / "out/model").exists(), colab.kernel.losses) == (True, {1: "released"})


async def test_a_release_that_the_user_types_in_the_tab_is_no_loss(agent, colab):
    job = await start(agent, restarts=2)
    await colab.execute(colab.append(UNASSIGN))
    lost = await ended(agent, job)
    assert (outcome(lost), "released its machine" in lost["note"]) == ("lost", True)
    assert not colab.kernel.has_machine


async def test_an_earlier_machines_release_prevents_no_restart(agent, colab, marks):
    await agent.run(UNASSIGN)
    await start(agent, counted(marks / "0"), restarts=1)
    await until(lambda: count(marks / "0"))
    await colab.kernel.replace_machine()
    await until(lambda: count(marks / "0") == 2)


@pytest.mark.timings(second_stop=99, attention=0)
@pytest.mark.parametrize("hold", [False, True])
async def test_the_user_may_disconnect_straight_after_the_second_interrupt(agent, colab, hold):
    job = await start(agent, restarts=2, holdKernel=hold)
    await interrupt_a_turn(colab, "before you disconnect")
    await interrupt_a_turn(colab, "again within a minute")
    await in_a_turn(colab, "Stopping")
    await colab.kernel.replace_machine()
    assert (outcome(await ended(agent, job)), colab.kernel.has_machine) == ("lost", False)


async def test_a_job_whose_time_is_up_gets_no_new_machine(agent, tab, colab, workspace, marks):
    await link(agent, workspace)
    options = {"restarts": 2, "timeoutSeconds": 3, "waitSeconds": 0}
    job = await agent.call("start_job", command=counted(marks / "0"), **options)
    await until(lambda: count(marks / "0"))
    await tab.close()
    await colab.kernel.replace_machine()
    await asyncio.sleep(3)
    await agent.pair(colab)
    end = await ended(agent, job)
    assert ("restarts" in end, colab.kernel.has_machine) == (False, False)


@pytest.mark.timings(restart=0.5, click=1)
@pytest.mark.parametrize("when_busy", ["block", "empty"])
async def test_a_loss_under_the_users_long_cell_is_no_wait_for_a_click(
    agent, colab, marks, when_busy
):
    await start(agent, counted(marks / "0"), restarts=1)
    colab.switches.when_busy = when_busy
    colab.spawn(colab.execute(colab.append("import time; time.sleep(99)")))
    await until(lambda: colab.kernel.executions[-1].source.startswith("import time"))
    await until_turns_fail(colab, 1)
    await colab.kernel.replace_machine()
    await until(lambda: count(marks / "0") == 2, 40)


@pytest.mark.parametrize("restarts", [0, 1])
async def test_a_machine_that_goes_under_the_first_set_up(agent, colab, workspace, marks, restarts):
    (marks / "go").touch()
    await link(agent, workspace, setup=f"echo x >> {marks}/setups; {until_there(marks / 'go')}")
    (marks / "go").unlink()
    await colab.kernel.replace_machine()
    job = await agent.call("start_job", command="true", restarts=restarts, waitSeconds=0)
    await until(lambda: count(marks / "setups") == 2)
    await colab.kernel.replace_machine()
    (marks / "go").touch()
    expected = ("ok 0", True) if restarts else ("lost", False)
    assert (outcome(await ended(agent, job)), colab.kernel.has_machine) == expected


@pytest.mark.timings(take_turns=0.1, pull=0.2)
async def test_a_kernel_that_dies_in_a_restart_uses_none_up(agent, colab, workspace, marks):
    (job,) = await into_a_restarts_set_up(agent, colab, workspace, marks)
    colab.switches.when_busy, colab.kernel.restart_delay = "empty", 2
    await colab.kernel.crash()
    (marks / "code").write_text("0")
    await until(lambda: count(marks / "0") == 2, 40)
    assert (await agent.wait(job, waitSeconds=0))["restarts"] == 1


async def into_the_last_pull(agent, colab, workspace, marks, **options):
    await link(agent, workspace)
    saves = "mkdir -p out; head -c 3000000 /dev/urandom > out/model"
    command = f"echo x >> {marks}/0; {until_there(marks / 'go')}; {saves}"
    job = await start(agent, command, releaseWhenDone=True, **options)
    colab.switches.bytes_per_second = 200_000
    (marks / "go").touch()
    status = await agent.status_until(lambda status: status["jobs"][0]["status"] == "ok")
    assert "may not all be home" in status["jobs"][0]["results"]
    return job


@pytest.mark.timings(pull=99, attention=0)
@pytest.mark.parametrize(
    ("mishap", "restarts", "runs"), [("machine", 1, 2), ("kernel", 1, 1), ("tab", 0, 1)]
)
async def test_the_last_results_come_home_though_that_pull_loses_its(
    agent, tab, colab, workspace, marks, mishap, restarts, runs
):
    job = await into_the_last_pull(agent, colab, workspace, marks, restarts=restarts)
    kernel = colab.kernel
    await {"machine": kernel.replace_machine, "kernel": kernel.crash, "tab": tab.close}[mishap]()
    colab.switches.bytes_per_second = None
    if mishap == "tab":
        cut_off = await ended(agent, job)
        assert (outcome(cut_off), "results" in cut_off) == ("ok 0", True)
        await agent.pair(colab)
    await until(lambda: kernel.losses.get(runs) == "released", 40)
    end = await ended(agent, job)
    assert (outcome(end), end["release"], "be home" in str(end)) == ("ok 0", "requested", False)
    assert ((workspace / "out/model").stat().st_size, count(marks / "0")) == (3_000_000, runs)


@pytest.mark.timings(pull=99, attention=0)
async def test_with_no_restart_any_later_process_says_that_they_are_missing(
    bridge, colab, workspace, marks
):
    async with bridge() as agent:
        await agent.pair(colab)
        job = await into_the_last_pull(agent, colab, workspace, marks)
        await colab.kernel.replace_machine()
        colab.switches.bytes_per_second = None
        await ended(agent, job)
    async with bridge() as later:
        end = await later.wait(job)
    assert (outcome(end), "results" in end, "is gone" in end["note"]) == ("ok 0", True, True)
    assert not colab.kernel.has_machine


@pytest.mark.parametrize("restarts", [0, 1])
async def test_a_tab_that_goes_with_each_machine_looks_only_once(agent, colab, marks, restarts):
    colab.switches.socket_survives_machine = False
    await start(agent, counted(marks / "0"), restarts=restarts)
    await colab.kernel.replace_machine()
    await agent.pair(colab)
    await until(lambda: colab.kernel.losses.get(2) == "released")
    await agent.status_until(lambda status: not status["activeRuns"])
    await agent.pair(colab)
    assert ((await agent.call("get_status"))["activeRuns"], colab.kernel.machines) == ([], 2)


async def test_a_start_that_a_dead_kernel_left_half_done_is_made_anew(agent, colab, marks):
    job = await start(agent, counted(marks / "0"), restarts=1)
    await until(lambda: count(marks / "0"))

    async def leave_its_folder(*_):
        if colab.kernel.machines == 2:
            colab.before_call = None
            (colab.kernel.home / ".colab-mcp/jobs" / job["runId"]).mkdir(parents=True)

    colab.before_call = leave_its_folder
    await colab.kernel.replace_machine()
    await until(lambda: count(marks / "0") == 2)


async def test_a_restart_on_other_code_says_so(bridge, colab, workspace, marks):
    commits = ["first"]

    async def latest(_):
        return commits[-1]

    async with bridge({"git_commit": latest}) as agent:
        await agent.pair(colab)
        await link(agent, workspace)
        job = await start(agent, counted(marks / "0"), restarts=1)
        await until(lambda: count(marks / "0"))
        commits.append("second")
        await colab.kernel.replace_machine()
        await until(lambda: count(marks / "0") == 2)
        assert "first" in (await agent.wait(job, waitSeconds=0))["codeChanged"]
        assert (await agent.call("get_status"))["jobs"][0]["commit"] == "second"


@pytest.mark.parametrize("is_edited", [False, True])
async def test_a_jobs_own_results_are_no_change_of_code(agent, colab, workspace, marks, is_edited):
    await link(agent, workspace)
    commit(workspace, {"train.py": b"", ".gitignore": b""})
    job = await start(agent, f"mkdir -p out; echo 1 > out/m; {counted(marks / '0')}", restarts=1)
    await until((workspace / "out/m").exists)
    write(workspace, {"train.py": b"lr = 2"} if is_edited else {})
    await colab.kernel.replace_machine()
    await until(lambda: count(marks / "0") == 2)
    assert ("codeChanged" in await agent.wait(job, waitSeconds=0)) == is_edited


async def test_a_commit_made_during_the_set_up_is_not_the_jobs(agent, workspace, marks):
    write(workspace, {"pyproject.toml": b""})
    (marks / "go").touch()
    await link(agent, workspace, setup=f"echo x >> {marks}/0; {until_there(marks / 'go')}")
    (marks / "go").unlink()
    sent = commit(workspace, {"pyproject.toml": b"# More."})
    job = await agent.call("start_job", command="true", waitSeconds=0)
    await until(lambda: count(marks / "0") == 2)
    commit(workspace, {"train.py": b""})
    (marks / "go").touch()
    await ended(agent, job)
    assert (await agent.call("get_status"))["jobs"][0]["commit"] == sent


@pytest.mark.timings(grace=0, attention=0)
async def test_a_start_that_fails_with_nobody_there_is_recorded_and_released(agent, colab):
    is_back = asyncio.Event()
    colab.before_call = lambda *_: is_back.wait()
    options = {"secrets": ["MISSING"], "releaseWhenDone": True, "waitSeconds": 0}
    job = await agent.call("start_job", command="true", **options)
    is_back.set()
    await until(lambda: colab.kernel.losses == {1: "released"})
    end = await ended(agent, job)
    assert (outcome(end), "Add new secret" in end["note"]) == ("error setup", True)
    assert (await agent.call("get_status"))["jobs"][0]["status"] == "error"


@pytest.mark.timings(pull=0.3)
async def test_a_result_that_went_with_a_machine_is_named(agent, tab, colab, workspace):
    await link(agent, workspace)
    colab.switches.bytes_per_second = 2_000_000
    first = "mkdir out; head -c 30000000 /dev/urandom > big; mv big out; touch out/done; sleep 99"
    job = await start(agent, f"test -e out/done || {{ {first}; }}; {UNTIL_GO}", restarts=1)
    await until((workspace / "out/done").exists)
    await colab.kernel.replace_machine()
    await agent.status_until(lambda status: status["jobs"][0].get("restarts"))
    await tab.close()
    await agent.pair(colab)
    go(colab)
    end = await ended(agent, job)
    assert (outcome(end), end["lostWithMachine"]) == ("ok 0", ["out/big"])


async def test_a_restart_is_prepared_as_its_first_start_was(agent, colab, workspace, marks):
    write(workspace, {"data/.gitignore": b"*", "data/a": b"1\n"})
    await link(agent, workspace, include=["data/a"], setup="cp data/$F ~/b", env=["F=a"])
    job = await start(agent, f"cat data/a ~/b >> {marks}/saw; {UNTIL_GO}", restarts=1)
    await agent.call("sync_project", include=[], setup="true", env=[])
    await colab.kernel.replace_machine()
    await until(lambda: count(marks / "saw") == 4)
    go(colab)
    assert outcome(await agent.wait(job)) == "ok 0"
    assert (await agent.call("get_status"))["project"]["setup"] == "true"


@pytest.mark.timings(pull=0.3)
async def test_so_is_one_that_was_open_though_the_restart_made_another(agent, colab, workspace):
    await link(agent, workspace)
    writes = "mkdir -p out; exec 3>> out/trials.db; head -c 9 /dev/zero >&3"
    job = await start(agent, f"{writes}; test -e out/a || (touch out/a; sleep 99)", restarts=1)
    await until((workspace / "out/a").exists)
    await colab.kernel.replace_machine()
    assert (await ended(agent, job))["lostWithMachine"] == ["out/trials.db"]


@pytest.mark.timings(pull=0.3)
@pytest.mark.parametrize("drops", [False, True])
async def test_so_is_one_of_which_only_an_older_version_came(agent, tab, colab, workspace, drops):
    await link(agent, workspace)
    write(workspace, {"out/mine": b"mine"})
    colab.switches.bytes_per_second = 2_000_000
    first = f"mkdir out; echo 1 | tee out/mine > out/best; {UNTIL_GO}"
    later = "head -c 30000000 /dev/urandom > big; mv big out/best; touch out/done; sleep 99"
    job = await start(agent, f"test -e out/done || {{ {first}; {later}; }}", restarts=1)
    await until((workspace / "out/best").exists)
    go(colab)
    await until((workspace / "out/done").exists)
    if drops:
        await tab.close()
    await colab.kernel.replace_machine()
    if drops:
        await agent.pair(colab)
    await ended(agent, job)
    (end,) = (await agent.call("get_status"))["jobs"]
    assert (end["lostWithMachine"], end["conflicts"]) == (["out/best"], ["out/mine.colab-conflict"])


async def test_a_sync_in_another_notebook_is_no_reason_to_restart_there(
    agent, tab, colab, elsewhere, workspace, marks
):
    await link(agent, workspace)
    job = await start(agent, f"echo x >> {marks}/starts; {UNTIL_GO}", restarts=1)
    await tab.close()
    await agent.pair(elsewhere)
    await agent.call("sync_project")
    end = await ended(agent, job)
    assert (end["status"], "may still be running" in end["note"]) == ("unconfirmed", True)
    assert count(marks / "starts") == 1


async def test_back_in_its_own_notebook_a_job_has_its_link_and_its_restarts(
    agent, tab, colab, elsewhere, workspace, marks
):
    await link(agent, workspace)
    command = f"echo x >> {marks}/starts; {UNTIL_GO}; mkdir -p out; echo 1 > out/a; sleep 99"
    job = await start(agent, command, restarts=1)
    await tab.close()
    other = await agent.pair(elsewhere)
    await agent.call("sync_project")
    await other.close()
    await agent.pair(colab)
    await agent.wait(job, waitSeconds=1)
    go(colab)
    await until((workspace / "out/a").exists)
    await colab.kernel.replace_machine()
    await until(lambda: count(marks / "starts") == 2)


@pytest.mark.parametrize("writes", ["out/new", "~/.runs/new"])
async def test_only_its_own_results_vouch_for_a_restarted_job(
    agent, colab, workspace, marks, writes
):
    await link(agent, workspace)
    await agent.call("start_job", command="mkdir out; echo 1 > out/old")
    first = f"test -e {marks}/starts || (mkdir -p ~/.runs; echo 1 > {writes})"
    job = await start(
        agent, f"{first}; {counted(marks / 'starts')}", restarts=1, releaseWhenDone=True
    )
    await until((workspace / "out/new" if writes == "out/new" else marks / "starts").exists)
    await colab.kernel.replace_machine()
    await until(lambda: count(marks / "starts") == 2)
    go(colab)
    assert ((await ended(agent, job))["release"] == "requested") == (writes == "out/new")


async def test_a_stop_that_reached_no_machine_ends_the_restarts_for_later_processes_too(
    bridge, colab, workspace, marks
):
    async with bridge(connect_timeout=0.3) as agent:
        tab = await agent.pair(colab)
        job = await start(agent, counted(marks / "starts"), restarts=1)
        await tab.close()
        await agent.status_until(lambda status: not status["activeRuns"])
        assert "not be restarted" in (await agent.call("stop_run", runId=job["runId"]))["note"]
    async with bridge() as later:
        await later.pair(colab)
        await later.wait(job, waitSeconds=1)
        await colab.kernel.replace_machine()
        assert (await ended(later, job))["status"] == "lost"
    assert count(marks / "starts") == 1


async def test_a_refused_stop_says_that_it_ended_the_restarts(agent, colab):
    job = await start(agent, restarts=1, holdKernel=True)
    await until(lambda: job["runId"] in board(colab))
    refusal = await agent.checked("stop_run", runId=job["runId"])
    assert refusal["isError"]
    assert "not be restarted" in refusal["structuredContent"]["restartsOff"]
    assert "restartsOff" in await agent.wait(job, waitSeconds=0)


@pytest.mark.timings(pull=99, attention=0)
async def test_the_release_of_a_later_machine_brings_no_lost_result_home(
    bridge, colab, workspace, marks
):
    async with bridge() as night:
        tab = await night.pair(colab)
        job = await into_the_last_pull(night, colab, workspace, marks)
        await tab.close()
    colab.switches.bytes_per_second = None
    await colab.kernel.replace_machine()
    async with bridge() as morning:
        await morning.pair(colab)
        await morning.call("sync_project")
        await morning.wait(job)
        await morning.call("release_runtime")
        assert "results" in await morning.wait(job)


async def test_a_held_job_is_not_restarted_without_the_gpu_that_it_had(agent, colab, marks):
    colab.metadata = {"accelerator": "GPU", "colab": {"gpuType": "T4"}}
    job = await start(agent, counted(marks / "starts"), restarts=1, holdKernel=True)
    await until(lambda: job["runId"] in board(colab))
    colab.kernel.switches.gives = "none"
    await colab.kernel.replace_machine()
    assert ((await ended(agent, job))["status"], count(marks / "starts")) == ("lost", 1)


async def test_a_rerun_resumes_from_its_own_table_and_the_earlier_one_is_kept(
    agent, colab, workspace
):
    await link(agent, workspace)
    await agent.call("start_job", command="mkdir out; seq 999 > out/t.csv")
    begin = "test -e out/begun || { echo first > out/t.csv; touch out/begun; sleep 99; }"
    job = await start(agent, f"{begin}; echo second >> out/t.csv", restarts=1)
    await until(lambda: len(list(workspace.glob("out/*"))) == 3)
    await agent.wait(job, waitSeconds=1)
    await colab.kernel.replace_machine()
    assert (await ended(agent, job))["status"] == "ok"
    assert (workspace / "out/t.csv").read_text() == "first\nsecond\n"
    assert [len(p.read_text().split()) for p in workspace.glob("out/*earlier*")] == [999]


async def test_a_drive_that_was_mounted_after_the_start_is_needed_too(
    agent, colab, workspace, marks
):
    await link(agent, workspace)
    job = await start(agent, counted(marks / "0"), restarts=1)
    await agent.run(MOUNT.format(folder="/content/drive"))
    await agent.wait(job, waitSeconds=1)
    await colab.kernel.replace_machine()
    end = await ended(agent, job)
    assert (end["status"], "Google Drive" in end["note"], count(marks / "0")) == ("lost", True, 1)


async def test_a_table_whose_last_rows_went_with_the_machine_is_named(
    agent, colab, workspace, marks
):
    await link(agent, workspace)
    table, rows = (
        workspace / "out/preds.jsonl",
        "head -c {} /dev/urandom | base64 >> out/preds.jsonl",
    )
    more = f"{until_there(marks / 'go')}; [ -e {marks}/0 ] || {rows.format(3_000_000)}"
    command = f"mkdir -p out; {rows.format(300)}; {more}; {counted(marks / '0')}"
    job = await start(agent, command, restarts=1)
    await until(table.exists)
    colab.switches.bytes_per_second = 200_000
    (marks / "go").touch()
    await until(lambda: any(workspace.rglob(".colab-mcp-partial/**/*")), 30)
    await colab.kernel.replace_machine()
    colab.switches.bytes_per_second = None
    await until(lambda: count(marks / "0") == 2, 60)
    go(colab)
    assert (await ended(agent, job))["lostWithMachine"] == ["out/preds.jsonl"]
