"""A machine is neither taken from other work, nor left running with no word."""

import contextlib

import pytest

from colab_mcp.adapters.local.job_records import JobFiles
from tests.harness import outcome, printed, until, write
from tests.integration.test_following import UNTIL_GO, board, go, start
from tests.integration.test_project_on_drive import MOUNT
from tests.integration.test_unattended_mishaps import count, counted, link, waiting_for_its_release
from tests.standin import Notebook

APPEND_LOG = JobFiles.append_log
LEFT_BY_A_CELL = {
    "a child": "import subprocess; p = subprocess.Popen(['sleep', '99'], env={})",
    "an orphan": "import os; os.system('nohup setsid sleep 99 > /dev/null 2>&1 &')",
    "a thread": "import threading, time; threading.Thread(target=time.sleep, args=(99,)).start()",
    "a fork": "import multiprocessing as m, time; m.Process(target=time.sleep, args=(99,)).start()",
    "a task": "import asyncio\nasync def f(): await asyncio.sleep(99)\nasyncio.create_task(f())",
    "a module's task": (
        "open('w.py', 'w').write('import asyncio\\nasync def f(): await asyncio.sleep(99)')\n"
        "import asyncio, os, w; t = asyncio.create_task(w.f()); os.remove('w.py')"
    ),
    "a thread with a pool's name": (
        "import threading, time\ndef _worker(): time.sleep(99)\n"
        "threading.Thread(target=_worker).start()"
    ),
    "a pool of processes": (
        "import multiprocessing as m, time; p = m.Pool(1); p.map_async(time.sleep, [99])"
    ),
    "a pool's task": (
        "import concurrent.futures as c, time; p = c.ThreadPoolExecutor(); p.submit(time.sleep, 99)"
    ),
}
IDLE_HELPERS = """import concurrent.futures, multiprocessing, subprocess
threads = concurrent.futures.ThreadPoolExecutor(); threads.submit(int).result()
forks, spawned = multiprocessing.Pool(1), multiprocessing.get_context("spawn").Pool(1)
spawned.apply(int)
zombie = subprocess.Popen(["true"])"""


async def release_after_a_job(agent, command="true"):
    await agent.call("start_job", command=command, releaseWhenDone=True)
    status = await agent.status_until(lambda status: not status["activeRuns"])
    return status["jobs"][0]["release"]


@pytest.mark.timings(pull=0.01, attention=0)
@pytest.mark.parametrize("source", LEFT_BY_A_CELL.values(), ids=LEFT_BY_A_CELL)
async def test_what_a_cell_left_running_holds_a_release_back(agent, colab, source):
    await colab.execute(colab.append(source))
    assert "which a cell left running" in await release_after_a_job(agent)
    assert "which a cell left running" in await agent.refused("release_runtime")
    assert colab.kernel.has_machine
    assert (await agent.call("release_runtime"))["status"] == "requested"


@pytest.mark.timings(pull=0.2, attention=0)
async def test_idle_helpers_do_not(agent):
    assert outcome(await agent.run(IDLE_HELPERS)) == "ok"
    assert await release_after_a_job(agent) == "requested"


@pytest.mark.parametrize("comes_with", ["files", "drive", "an earlier kernel"])
async def test_a_disconnect_leaves_no_machine_whatever_a_new_one_has(agent, colab, comes_with):
    colab.kernel.switches.comes_with = (comes_with,)
    job = await start(agent)
    await until(lambda: job["runId"] in board(colab))
    await colab.kernel.replace_machine()
    await until(lambda: colab.kernel.losses.get(2) == "released")


async def test_a_lost_job_tells_of_a_new_machine_that_is_kept(agent, tab, colab):
    job = await start(agent)
    await tab.close()
    await colab.kernel.replace_machine()
    await colab.execute(colab.append("theirs = 1"))
    await agent.pair(colab)
    await agent.status_until(lambda status: not status["activeRuns"])
    assert "may be billed" in (await agent.wait(job))["note"]
    assert colab.kernel.has_machine


async def test_a_drop_during_a_jobs_set_up_is_recorded_and_notified(bridge, colab, workspace):
    write(workspace, {"m.py": b""})
    async with bridge(notify="sh -c 'cat > told'") as agent:
        tab = await agent.pair(colab)
        await agent.call("sync_project", setup="sleep 99", waitSeconds=0)
        await until(lambda: list(colab.kernel.home.glob(".colab-mcp/jobs/*/record.json")))
        job = await agent.call("start_job", command="true", releaseWhenDone=True, waitSeconds=0)
        await tab.close()
        await until(lambda: (workspace / "told").exists() and (workspace / "told").read_text())
    assert "It was not run" in (workspace / "told").read_text()
    async with bridge() as later:
        (listed,) = (await later.call("get_status"))["jobs"]
    assert (listed["runId"], listed["status"]) == (job["runId"], "lost")
    assert "may still be billed" in listed["release"]


async def test_a_job_that_is_stopped_in_its_set_up_says_that_its_machine_stays(
    agent, colab, workspace
):
    write(workspace, {"m.py": b""})
    await agent.call("sync_project", setup="sleep 99", waitSeconds=0)
    job = await agent.call("start_job", command="true", releaseWhenDone=True, waitSeconds=0)
    stopped = await agent.call("stop_run", runId=job["runId"])
    assert (stopped["status"], "may still be billed" in stopped["release"]) == ("stopped", True)


async def test_secrets_are_asked_for_before_the_set_up(agent, colab, workspace, marks):
    write(workspace, {"m.py": b""})
    await agent.call("sync_project", setup=f"echo x >> {marks}/setups")
    await agent.call("release_runtime")
    assert "no secret KEY" in await agent.refused("start_job", command="true", secrets=["KEY"])
    assert (marks / "setups").read_text() == "x\n"


@pytest.fixture
async def two(bridge, colab, tmp_path):
    """The agents of two workspaces, whose folders have one name and whose tabs share a kernel."""
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((other := Notebook(colab.kernel, seed=1)).close)
        agents = []
        for name, notebook in (("a", colab), ("b", other)):
            write(
                tmp_path / name / "repo", {"m.py": f"NAME = {name!r}".encode(), f"{name}.py": b""}
            )
            agents.append(
                await stack.enter_async_context(bridge(workspace=tmp_path / name / "repo"))
            )
            await agents[-1].pair(notebook)
        await agents[0].call("sync_project", pull=["out/"], env=["WHO=a"])
        yield agents


WHOSE = """import importlib.util, m, os
print(m.NAME, os.getenv("WHO"), os.getcwd(), bool(importlib.util.find_spec("a")))"""


async def test_a_second_workspace_cannot_take_a_kernel_that_is_in_use(two):
    first, second = two
    assert "Another workspace is working" in await second.refused("sync_project")
    assert printed(await first.run(WHOSE)) == "a a /content/repo True\n"
    assert "project" not in await second.call("get_status")
    await first.call("sync_project", unlink=True)
    assert outcome(await second.call("sync_project")) == "ok"


@pytest.mark.timings(attention=0)
async def test_once_it_is_quiet_each_runs_in_its_own_project(two):
    first, second = two
    await second.call("sync_project")
    for _ in range(2):
        assert printed(await second.run(WHOSE)) == "b None /content/repo-2 False\n"
        assert printed(await first.run(WHOSE)) == "a a /content/repo True\n"


@pytest.mark.timings(attention=1)
async def test_a_long_cell_keeps_the_kernel_for_its_workspace(two):
    first, second = two
    await first.run("import time; time.sleep(2)")
    assert "Another workspace is working" in await second.refused("sync_project")


@pytest.mark.timings(pull=0.01, attention=0)
async def test_another_workspaces_project_holds_a_release_back(two, colab):
    _, second = two
    assert "another workspace's project, /content/repo" in await release_after_a_job(second)
    assert "another workspace's project" in await second.refused("release_runtime")
    assert colab.kernel.has_machine


async def test_the_status_tells_of_an_idle_machine_until_it_is_released(agent):
    assert "machine" not in await agent.call("get_status")
    await agent.run("pass")
    assert "may be billed" in (await agent.call("get_status"))["machine"]
    await agent.call("release_runtime")
    assert "machine" not in await agent.call("get_status")


async def mount_drive(agent):
    await agent.call("start_job", command="true")  # It sends the module that MOUNT reaches into.
    assert outcome(await agent.run(MOUNT.format(folder="/content/drive"))) == "ok"


async def test_a_job_that_had_drive_is_not_restarted_without_it(agent, colab, marks):
    await mount_drive(agent)
    job = await start(agent, counted(marks / "0"), restarts=1)
    await until(lambda: count(marks / "0"))
    await colab.kernel.replace_machine()
    await until(lambda: colab.kernel.losses.get(2) == "released")
    lost = await agent.wait(job)
    assert (outcome(lost), "Drive" in lost["note"], count(marks / "0")) == ("lost", True, 1)


async def test_a_release_that_is_held_back_tells_that_drive_is_unmounted(agent, colab):
    await mount_drive(agent)
    colab.kernel.set_drive(fails=True)
    await agent.refused("release_runtime")
    assert "mount Drive again" in (await agent.run("pass"))["notice"]


@pytest.mark.timings(attention=0)
async def test_an_earlier_jobs_weights_do_not_vouch_for_a_later_ones(agent, colab, workspace):
    await link(agent, workspace)
    await agent.call("start_job", command="mkdir out; echo 1 > out/trial.pt; sleep 0.1")
    await agent.status_until(lambda status: not status["activeRuns"])
    assert "Not released" in await release_after_a_job(agent, "echo 2 > real.pt")
    assert colab.kernel.has_machine


@pytest.mark.timings(attention=0)
async def test_a_running_jobs_results_are_not_given_up_for_another_folder(agent, colab, workspace):
    write(workspace, {"a/m.py": b"", "b/m.py": b""})
    await agent.call("sync_project", localPath="a", pull=["out/"])
    await start(agent, releaseWhenDone=True)
    assert "stop coming home" in await agent.refused("sync_project", localPath="b")
    assert "stop coming home" in await agent.refused("sync_project", unlink=True)
    await agent.call("sync_project", unlink=True)
    go(colab)
    status = await agent.status_until(lambda status: not status["activeRuns"])
    assert ("unlinked" in status["jobs"][0]["release"], colab.kernel.has_machine) == (True, True)


async def test_a_release_settles_a_job_that_was_waiting_for_its_own(agent):
    await waiting_for_its_release(agent)
    await agent.call("release_runtime")
    status = await agent.call("get_status")
    assert (status["activeRuns"], status["jobs"][0]["release"]) == ([], "requested")


async def test_a_later_process_that_releases_has_made_the_last_pull(bridge, colab, workspace):
    async with bridge() as first:
        await first.pair(colab)
        await link(first, workspace)
        job = await start(first, f"{UNTIL_GO}; mkdir out; echo 1 > out/a")
    go(colab)
    await until(lambda: list(colab.kernel.home.glob(".colab-mcp/jobs/*/exit")))
    async with bridge() as later:
        await later.pair(colab)
        while (await later.raw("release_runtime")).get("isError"):
            await later.wait(job)
        ended = await later.wait(job)
    assert (outcome(ended), "results" in ended, "Not all" in str(ended)) == ("ok 0", False, False)
    assert (workspace / "out/a").exists()


async def test_a_job_that_waited_for_a_failed_set_up_does_not_repeat_it(agent, workspace, marks):
    write(workspace, {"m.py": b""})
    setup = f"echo x >> {marks}/setups; until [ -e {marks}/go ]; do sleep 0.05; done; exit 7"
    await agent.call("sync_project", setup=setup, waitSeconds=0)
    job = await agent.call("start_job", command="true", waitSeconds=0)
    (marks / "go").touch()
    assert (outcome(await agent.wait(job)), count(marks / "setups")) == ("error setup", 1)


async def test_a_running_jobs_pull_is_dropped_only_at_the_second_asking(agent, workspace):
    await link(agent, workspace)
    await start(agent)
    await agent.call("sync_project", pull=["plots/", "out/"])
    assert "pull out/" in await agent.refused("sync_project", pull=["plots/"])
    await agent.call("sync_project", pull=["plots/"])


async def test_a_restart_has_the_variables_of_the_first_start(agent, colab, workspace, marks):
    await link(agent, workspace, env=["RATE=1"])
    job = await start(agent, f"echo $RATE$OTHER >> {marks}/saw; {UNTIL_GO}", restarts=1)
    await agent.call("sync_project", env=["RATE=2", "OTHER=3"])
    await colab.kernel.replace_machine()
    await until(lambda: count(marks / "saw") == 2)
    go(colab)
    assert (outcome(await agent.wait(job)), (marks / "saw").read_text()) == ("ok 0", "1\n1\n")


@pytest.mark.parametrize("is_new_machine", [False, True])
async def test_a_job_whose_process_ends_in_its_set_up_is_not_forgotten(
    bridge, colab, workspace, marks, is_new_machine
):
    write(workspace, {"m.py": b""})
    async with bridge() as first:
        await first.pair(colab)
        await first.run("'this notebook'")
        await first.call(
            "sync_project", setup=f"echo x >> {marks}/n; [ -e {marks}/slow ]; sleep 99"
        )
        (marks / "slow").touch()
        if is_new_machine:
            await first.call("release_runtime")
        job = await first.call("start_job", command="true", releaseWhenDone=True, waitSeconds=0)
        await until(lambda: count(marks / "n") == 2)
    async with bridge() as later:
        (listed,) = (await later.call("get_status"))["jobs"]
        assert (listed["runId"], listed["status"]) == (job["runId"], "unconfirmed")
        await later.pair(colab)
        lost = await later.wait(job)
    assert (lost["status"], "may still be billed" in lost["release"]) == ("lost", True)


async def test_a_job_that_is_refused_leaves_no_record(bridge, colab):
    async with bridge() as first:
        await first.pair(colab)
        await first.run("pass")
        await first.refused("start_job", command="true", secrets=["ABSENT"])
    async with bridge() as later:
        assert "jobs" not in await later.call("get_status")


async def test_a_job_behind_a_sync_that_is_refused_is_refused_too(agent, colab, workspace, marks):
    colab.kernel.switches.start_seconds = 3
    write(workspace, {"m.py": b""})
    await agent.call("sync_project", remotePath="/content/drive/MyDrive/p", waitSeconds=0)
    refusal = await agent.refused("start_job", command=f"touch {marks}/ran")
    assert ("linked no project" in refusal, (marks / "ran").exists()) == (True, False)


@pytest.mark.parametrize("is_gone", [False, True])
async def test_a_later_process_waits_for_a_last_pull_that_was_cut_off(
    bridge, colab, workspace, is_gone
):
    async with bridge() as night:
        tab = await night.pair(colab)
        await link(night, workspace)
        saves = f"{UNTIL_GO}; mkdir out; head -c 3000000 /dev/urandom > big; mv big out"
        job = await start(night, saves, releaseWhenDone=True)
        colab.switches.bytes_per_second = 500_000
        go(colab)
        await night.status_until(lambda status: status["jobs"][0]["status"] == "ok")
        await tab.close()
    colab.switches.bytes_per_second = None
    if is_gone:
        await colab.kernel.replace_machine()
    async with bridge() as morning:
        await morning.pair(colab)
        while "finishing" in (told := await morning.wait(job)):
            pass
    assert ("results" in told, (workspace / "out/big").exists()) == (is_gone, not is_gone)
    assert not colab.kernel.has_machine


async def test_a_later_process_stops_what_a_job_left_running(bridge, colab):
    async with bridge() as first:
        await first.pair(colab)
        job = await first.call("start_job", command="nohup sleep 99 > /dev/null 2>&1 &")
    async with bridge() as later:
        await later.pair(colab)
        assert job["runId"] in await later.refused("release_runtime")
        assert (await later.call("stop_run", runId=job["runId"]))["processesEnded"] == 1
        assert (await later.call("release_runtime"))["status"] == "requested"


async def test_a_job_whose_project_was_unlinked_says_so(bridge, colab, workspace):
    async with bridge() as first:
        await first.pair(colab)
        await link(first, workspace)
        job = await start(first, f"{UNTIL_GO}; mkdir out; touch out/a")
    go(colab)
    async with bridge() as later:
        await later.pair(colab)
        await later.call("sync_project", unlink=True)
        assert "unlinked" in (await later.wait(job))["results"]


@pytest.mark.timings(attention=0)
async def test_a_link_to_a_tools_own_log_holds_no_release_back(agent, workspace):
    await link(agent, workspace)
    command = "mkdir out; touch out/model.pt ~/.core.log; ln -s ~/.core.log out/debug.log"
    assert await release_after_a_job(agent, command) == "requested"


@pytest.mark.timings(pull=0.2, attention=3)
async def test_calling_off_one_release_keeps_the_machine_from_another(agent, colab):
    for name in "ab":
        job = await start(agent, f"echo {name}; {UNTIL_GO}", releaseWhenDone=True)
        await agent.call("stop_run", runId=job["runId"])
    await agent.call("stop_run", runId=job["runId"])
    status = await agent.status_until(lambda status: not status["activeRuns"])
    assert ["called that off" in each["release"] for each in status["jobs"]] == [True, True]
    assert colab.kernel.has_machine


async def test_stopping_what_a_job_left_on_a_lost_machine_leaves_no_new_one(bridge, colab):
    async with bridge() as agent:
        await agent.pair(colab)
        job = await agent.call("start_job", command="nohup sleep 99 >/dev/null 2>&1 &")
    await colab.kernel.replace_machine()
    async with bridge() as later:
        await later.pair(colab)
        assert "Nothing was stopped" in str(await later.call("stop_run", runId=job["runId"]))
        await until(lambda: colab.kernel.losses.get(2) == "released")


@pytest.mark.timings(pull=0.2, attention=0)
@pytest.mark.in_process
@pytest.mark.parametrize("gets_room", [False, True])
async def test_a_log_that_cannot_be_stored_is_kept_and_holds_the_release(
    bridge, colab, workspace, monkeypatch, gets_room
):
    async with bridge() as agent:
        await agent.pair(colab)
        monkeypatch.setattr(JobFiles, "append_log", lambda *_: False)
        command = f"echo early; {UNTIL_GO}; echo late"
        job = await agent.call("start_job", command=command, releaseWhenDone=True, waitSeconds=2)
        assert "can't be written on this computer" in str(job)
        if gets_room:
            monkeypatch.setattr(JobFiles, "append_log", APPEND_LOG)
        go(colab)
        status = await agent.status_until(lambda status: not status["activeRuns"])
    assert (status["jobs"][0]["release"] == "requested") == gets_room
    assert JobFiles(workspace).log(job["runId"]) == ("early\nlate\n" if gets_room else "")
