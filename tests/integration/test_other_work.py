"""A machine is neither taken from other work, nor left running with no word."""

import contextlib

import pytest

from tests.harness import outcome, printed, until, write
from tests.integration.test_following import board, start
from tests.standin import Notebook

LEFT_BY_A_CELL = {
    "a child": "import subprocess; p = subprocess.Popen(['sleep', '99'], env={})",
    "an orphan": "import os; os.system('nohup setsid sleep 99 > /dev/null 2>&1 &')",
    "a thread": "import threading, time; threading.Thread(target=time.sleep, args=(99,)).start()",
    "a fork": "import multiprocessing as m, time; m.Process(target=time.sleep, args=(99,)).start()",
    "a pool's task": (
        "import concurrent.futures as c, time; p = c.ThreadPoolExecutor(); p.submit(time.sleep, 99)"
    ),
}
IDLE_HELPERS = """import concurrent.futures, multiprocessing, subprocess
threads = concurrent.futures.ThreadPoolExecutor(); threads.submit(int).result()
forks, spawned = multiprocessing.Pool(1), multiprocessing.get_context("spawn").Pool(1)
spawned.apply(int)
zombie = subprocess.Popen(["true"])"""


async def release_after_a_job(agent):
    await agent.call("start_job", command="true", releaseWhenDone=True)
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
    await agent.status_until(lambda status: status["jobs"][0]["status"] == "lost")
    assert "may be billed" in (await agent.wait(job))["note"]
    assert colab.kernel.has_machine


async def test_a_drop_during_a_jobs_set_up_is_recorded_and_notified(bridge, colab, workspace):
    write(workspace, {"m.py": b""})
    async with bridge(notify="sh -c 'cat > told'") as agent:
        tab = await agent.pair(colab)
        await agent.call("sync_project", setup="sleep 99", waitSeconds=0)
        await until(lambda: list(colab.kernel.home.glob(".colab-mcp/jobs/*/record.json")))
        job = await agent.call("start_job", command="true", waitSeconds=0)
        await tab.close()
        await until(lambda: (workspace / "told").exists() and (workspace / "told").read_text())
    assert "It was not run" in (workspace / "told").read_text()
    async with bridge() as later:
        (listed,) = (await later.call("get_status"))["jobs"]
    assert (listed["runId"], listed["status"]) == (job["runId"], "lost")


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
