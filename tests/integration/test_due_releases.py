"""A job's machine once the job is out of sight: a release that is due, and what is said of it."""

import asyncio

import pytest

from tests.harness import until
from tests.integration.test_following import UNTIL_GO, go, start
from tests.integration.test_unattended_mishaps import link, until_there


def are_home(status):
    return all(job["status"] == "ok" and "results" not in job for job in status["jobs"])


async def ended_in_use(agent, colab, *commands):
    """Jobs whose releases wait for a quiet minute."""
    jobs = [await start(agent, f"{UNTIL_GO}; {each}", releaseWhenDone=True) for each in commands]
    await agent.run("pass")
    await asyncio.sleep(0.5)
    go(colab)
    await agent.status_until(are_home)
    return jobs


@pytest.mark.timings(attention=10)
async def test_a_later_process_makes_a_release_that_is_all_that_is_owed(bridge, colab, workspace):
    async with bridge() as agent:
        await agent.pair(colab)
        await link(agent, workspace)
        (job,) = await ended_in_use(agent, colab, "mkdir out; echo 1 > out/model.pt")
    async with bridge() as later:
        await later.pair(colab)
        ended = await later.wait(job)
        assert (ended["release"], "results" in ended) == ("requested", False)


async def test_a_later_process_calls_off_every_due_release(bridge, colab):
    async with bridge() as agent:
        await agent.pair(colab)
        first, _ = await ended_in_use(agent, colab, ": 1", ": 2")
    async with bridge() as later:
        await later.pair(colab)
        await later.call("stop_run", runId=first["runId"])
        jobs = (await later.call("get_status"))["jobs"]
        assert ["called that off" in job["release"] for job in jobs] == [True, True]


async def test_a_stop_of_a_job_that_held_back_calls_off_the_next_ones_release(agent, colab):
    second = await start(agent, releaseWhenDone=True)
    first = await agent.call("start_job", command="true", releaseWhenDone=True)
    await agent.run("pass")
    go(colab)
    await agent.status_until(are_home)
    await agent.call("stop_run", runId=first["runId"])
    assert "called that off" in (await agent.wait(second))["release"]


@pytest.mark.timings(attention=0, pull=1)
async def test_a_release_that_waits_for_an_open_result_is_called_off_too(
    agent, colab, workspace, marks
):
    await link(agent, workspace)
    writes = f"mkdir out; (echo 1; {until_there(marks / 'go')}) > out/model.bin & {UNTIL_GO}"
    first = await start(agent, releaseWhenDone=True)
    await start(agent, writes, releaseWhenDone=True)
    go(colab)
    await agent.status_until(lambda status: all(j["status"] == "ok" for j in status["jobs"]))
    await asyncio.sleep(2)
    await agent.call("stop_run", runId=first["runId"])
    (marks / "go").touch()
    await agent.status_until(lambda status: not status["activeRuns"])
    assert colab.kernel.has_machine


async def test_a_stop_before_the_first_machine_comes_tells_of_that_machine(agent, colab):
    colab.kernel.switches.start_seconds = 4
    job = await agent.call("start_job", command="sleep 99", waitSeconds=1)
    assert "billed" in str(await agent.call("stop_run", runId=job["runId"]))
    await until(lambda: colab.kernel.has_machine)


async def test_a_later_process_tells_of_the_last_jobs_other_machine(bridge, colab, elsewhere):
    async with bridge() as agent:
        await agent.pair(colab)
        first = await agent.call("start_job", command="true")
    async with bridge() as later:
        await later.pair(elsewhere)
        second = await later.call("start_job", command="true", releaseWhenDone=True)
        assert f"{first['runId']}, ran on another machine" in second["notice"]


async def test_a_projects_job_is_not_lost_while_the_tab_holds_another_notebook(
    agent, tab, elsewhere, workspace
):
    await link(agent, workspace)
    job = await start(agent)
    await tab.close()
    await agent.pair(elsewhere)
    assert (await agent.wait(job))["status"] == "unconfirmed"


async def test_a_stop_in_another_notebook_claims_nothing(agent, tab, colab, elsewhere, workspace):
    await link(agent, workspace)
    job = await start(agent, restarts=1)
    await tab.close()
    other = await agent.pair(elsewhere)
    await agent.run("import time; time.sleep(8)", waitSeconds=0)
    await asyncio.sleep(4)
    await agent.raw("stop_run", runId=job["runId"])
    await agent.status_until(lambda status: not status["activeRuns"])
    assert (await agent.wait(job))["status"] == "unconfirmed"
    await other.close()
    await agent.pair(colab)
    assert (await agent.call("stop_run", runId=job["runId"]))["status"] == "stopped"


@pytest.mark.timings(attention=0, pull=0.5)
async def test_a_release_waits_for_a_worker_that_cut_every_tie(agent, colab, workspace, marks):
    await link(agent, workspace)
    worker = f"{until_there(marks / 'go')}; echo 1 > out/model.pt"
    command = f"mkdir out; touch out/cfg; env -i setsid sh -c '{worker}' >/dev/null 2>&1 & sleep .3"
    job = await agent.call("start_job", command=command, releaseWhenDone=True, waitSeconds=2)
    assert (job["leftRunning"] > 0, colab.kernel.has_machine) == (True, True)
    (marks / "go").touch()
    await until(lambda: not colab.kernel.has_machine)
    assert (workspace / "out/model.pt").exists()


async def test_an_orphan_that_has_ended_is_gone_for_its_job(agent):
    command = "pid=$(sleep .2 >/dev/null & echo $!); while kill -0 $pid; do sleep .1; done; exit 3"
    assert (await agent.call("start_job", command=command))["exitCode"] == 3


@pytest.mark.timings(grace=3, attention=8)
async def test_a_refusal_that_nobody_hears_is_recorded_and_has_its_release(agent, colab):
    colab.kernel.switches.start_seconds = 4
    job = await agent.call(
        "start_job", command="true", secrets=["MISTYPED"], releaseWhenDone=True, waitSeconds=0
    )
    await until(lambda: colab.kernel.losses == {1: "released"})
    assert (await agent.wait(job))["cause"] == "setup"
