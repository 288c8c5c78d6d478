"""With nobody waiting: results come home, lost machines are replaced, and none is left running."""

import asyncio

import pytest

from tests.fakes import FakeNotifier, FakeWakefulness
from tests.harness import Process, contents, outcome, printed, until, write
from tests.integration.test_following import UNTIL_GO, board, go, in_a_turn, start, until_turns_fail

GPU = {"accelerator": "GPU", "colab": {"gpuType": "T4"}}
# Each machine does one epoch and waits, but for the one that does the last.
TRAIN = (
    "mkdir -p out; n=$(( $(cat out/epoch 2>/dev/null) + 1 )); echo $n > draft; mv draft out/epoch; "
    "echo epoch $n; [ $n = {last} ] || sleep 99"
)
pytestmark = pytest.mark.timings(pull=0.2, attention=3)


@pytest.fixture
async def linked(agent, workspace):
    write(workspace, {"m.py": b"", ".gitignore": b"out/\n"})
    await agent.call("sync_project", pull=["out/"])
    return workspace / "out"


def epoch(out):
    return (out / "epoch").exists() and (out / "epoch").read_text().strip()


async def test_results_the_log_and_the_end_come_home_for_any_later_process(
    bridge, colab, workspace
):
    ports = {"notifier": FakeNotifier(), "wakefulness": FakeWakefulness()}
    write(workspace, {"m.py": b""})
    colab.kernel.set_secret("KEY", "hunter2-hunter2")
    command = f"mkdir out; echo 1 > out/a; echo $KEY; {UNTIL_GO}; echo 2 > out/b; exit 3"
    async with bridge(ports) as agent:
        await agent.pair(colab)
        await agent.call("sync_project", pull=["out/"])
        job = await start(agent, command, secrets=["KEY"])
        await until((workspace / "out/a").exists)
        assert (ports["wakefulness"].holders, ports["notifier"].told) == (1, [])
        go(colab)
        (told,) = await until(lambda: ports["notifier"].told)
        assert (contents(workspace / "out"), ports["wakefulness"].holders) == (
            {"a": b"1\n", "b": b"2\n"},
            0,
        )
    await colab.kernel.replace_machine()
    summary = {"runId": job["runId"], "command": command, "status": "error", "exitCode": 3}
    assert told.items() >= summary.items()
    async with bridge() as later:
        assert (await later.call("get_status"))["jobs"] == [summary]
        await later.pair(colab)
        ended = await later.wait(job)
        assert (outcome(ended), printed(ended), colab.kernel.machines) == ("error 3", "***\n", 1)


async def test_a_later_process_takes_up_a_job_on_a_machine_that_it_meets(bridge, colab, workspace):
    write(workspace, {"m.py": b""})
    async with bridge() as first:
        await first.pair(colab)
        await first.call("sync_project", pull=["out/"])
        job = await start(first, f"echo a; {UNTIL_GO}; echo b; mkdir out; touch out/a")
        while "a" not in printed(job):
            job = await first.wait(job, waitSeconds=0.2)
    async with bridge() as later:
        assert (await later.call("get_status"))["jobs"][0]["status"] == "unconfirmed"
        await later.pair(colab)
        await later.run("pass")
        go(colab)
        await until((workspace / "out/a").exists)
        assert printed(await later.wait(job)) == "a\nb\n"


async def test_results_come_as_soon_as_the_users_long_cell_ends(agent, colab, linked):
    await start(agent, f"{UNTIL_GO}; mkdir out; touch out/a; sleep 99")
    cell = colab.append("!touch /content/.go; sleep 2")
    await colab.execute(cell)
    await until((linked / "a").exists)


async def test_after_a_drop_it_is_followed_again_and_a_repeat_is_refused_once(agent, tab, colab):
    command = f"echo ran >> marks; {UNTIL_GO}"
    job = await start(agent, command)
    await tab.close()
    assert outcome(await agent.wait(job)) == "unconfirmed"
    await agent.pair(colab)
    await agent.status_until(lambda status: status["jobs"][0]["status"] == "running")
    assert job["runId"] in await agent.refused("start_job", command=command)
    assert (colab.kernel.content / "marks").read_text() == "ran\n"
    second = await start(agent, command)
    listed = (await agent.call("get_status"))["jobs"]
    assert [each["runId"] for each in listed] == [second["runId"], job["runId"]]


async def test_a_user_who_disconnects_finds_no_machine_running(agent, colab, linked):
    job = await start(agent)
    await until(lambda: board(colab))
    await colab.kernel.replace_machine()
    await until(lambda: len(colab.kernel.losses) == 2 and len(colab.cells) == 1)
    lost = await agent.wait(job)
    assert (outcome(lost), "released again" in lost["notice"]) == ("lost", True)
    await asyncio.sleep(0.5)
    assert (colab.kernel.machines, colab.kernel.has_machine) == (2, False)


async def test_a_new_machine_that_the_user_has_used_is_not_released(agent, tab, colab):
    job = await start(agent)
    await tab.close()
    await colab.kernel.replace_machine()
    await colab.execute(colab.append("theirs = 1"))
    await agent.pair(colab)
    assert (outcome(await agent.wait(job)), colab.kernel.has_machine) == ("unconfirmed", True)


@pytest.mark.parametrize("drops", [False, True])
async def test_it_is_restarted_under_its_id_with_one_log_and_then_released(
    agent, tab, colab, linked, drops
):
    await agent.run("'this notebook'")
    job = await start(agent, TRAIN.format(last=3), restarts=2, releaseWhenDone=True)
    for number in "12":
        await until(lambda number=number: epoch(linked) == number, 40)
        if drops:
            await tab.close()
        await colab.kernel.replace_machine()
        tab = await agent.pair(colab) if drops else tab
    await until(lambda: colab.kernel.losses.get(3) == "released", 40)
    ended = await agent.wait(job)
    assert (outcome(ended), ended["restarts"], ended["release"]) == ("ok 0", 2, "requested")
    log = await agent.read_all(job["runId"], "outputs")
    marks = [f"[colab-mcp: restart {n} of 2, on a new machine]" for n in (1, 2)]
    assert [line for line in log.split("\n") if line] == [
        "epoch 1",
        marks[0],
        "epoch 2",
        marks[1],
        "epoch 3",
    ]
    assert (epoch(linked), colab.kernel.machines) == ("3", 3)


async def test_when_its_restarts_are_used_up_it_is_lost_and_no_machine_stays(agent, colab, linked):
    job = await start(agent, TRAIN.format(last=9), restarts=1)
    for number in "12":
        await until(lambda number=number: epoch(linked) == number, 40)
        await colab.kernel.replace_machine()
    assert (outcome(await agent.wait(job)), colab.kernel.has_machine) == ("lost", False)


@pytest.mark.parametrize("end", ["failure", "stop", "release"])
async def test_it_is_not_restarted_after(agent, colab, end):
    job = await start(agent, f"{UNTIL_GO}; exit 1", restarts=5)
    if end == "failure":
        go(colab)
    elif end == "stop":
        await agent.call("stop_run", runId=job["runId"])
    else:
        await agent.run("from google.colab import runtime; runtime.unassign()")
    expected = {"failure": "error 1", "stop": "stopped", "release": "lost"}[end]
    assert outcome(await agent.wait(job)) == expected
    await colab.kernel.replace_machine()
    await asyncio.sleep(0.5)
    assert colab.kernel.machines == 1


@pytest.mark.parametrize("gives", ["lesser", "none"])
async def test_it_is_not_restarted_on_a_machine_that_lacks_the_gpu(agent, colab, gives):
    colab.metadata = {"accelerator": "GPU", "colab": {"gpuType": "A100"}}
    await agent.connect(gpu="A100")
    job = await start(agent, restarts=2)
    assert "A100" in job["notice"]
    colab.kernel.switches.gives = gives
    await colab.kernel.replace_machine()
    lost = await agent.wait(job)
    assert (outcome(lost), "not restarted" in lost["note"]) == ("lost", True)
    assert (colab.kernel.machines, colab.kernel.has_machine) == (2, False)


@pytest.mark.timings(click=1, attention=0)
async def test_it_is_not_restarted_if_colab_wanted_a_click(agent, colab):
    job = await start(agent, restarts=2)
    await in_a_turn(colab, "before you disconnect")
    colab.switches.awaits_run_anyway = True
    await colab.kernel.replace_machine()
    await until_turns_fail(colab, 1)
    colab.switches.awaits_run_anyway = False
    lost = await agent.wait(job)
    assert (outcome(lost), "click" in lost["note"], colab.kernel.has_machine) == (
        "lost",
        True,
        False,
    )


async def test_a_job_does_not_start_without_the_accelerator_that_was_wanted(agent, colab):
    await agent.connect(gpu="T4")
    assert "no GPU or TPU" in (await agent.run("pass"))["notice"]
    assert "notice" not in await agent.run("pass")
    assert "Change runtime type" in await agent.refused("start_job", command="touch ran")
    colab.metadata = GPU
    await colab.kernel.replace_machine()
    job = await agent.call("start_job", command="true")
    assert (outcome(job), "as wanted" in job["notice"]) == ("ok 0", True)


async def finished(agent, command, **options):
    job = await agent.call("start_job", command=command, releaseWhenDone=True, **options)
    while "wait_for_run waits" in job.get("note", "") or job["status"] == "running":
        job = await agent.wait(job)
    return job


async def test_a_release_follows_a_failure_too_and_names_what_it_lets_go(agent, colab, linked):
    job = await finished(agent, "mkdir out; touch out/a; echo x > scrap; exit 2")
    assert (outcome(job), job["release"], job["notHome"]) == ("error 2", "requested", ["scrap"])
    assert (colab.kernel.drive_flushes, (linked / "a").exists()) == (["flushed"], True)
    await until(lambda: not colab.kernel.has_machine)


@pytest.mark.timings(attention=600)
async def test_a_jobs_own_start_is_no_use_that_puts_its_release_off(agent, colab):
    await agent.call("start_job", command="true", releaseWhenDone=True)
    await until(lambda: not colab.kernel.has_machine)
    assert colab.kernel.losses == {1: "released"}


@pytest.mark.parametrize("why", ["no pull", "nothing matched", "another job", "Drive"])
async def test_a_release_is_held_back_and_says_why(agent, colab, workspace, why):
    write(workspace, {"m.py": b""})
    if why == "nothing matched":
        await agent.call("sync_project", pull=["typo/"])
    other = await start(agent) if why == "another job" else {}
    colab.kernel.set_drive(fails=why == "Drive")
    job = await finished(agent, "true" if why in ("another job", "Drive") else "echo 1 > model.pt")
    says = {"another job": other.get("runId"), "Drive": "Google Drive"}.get(why, "no pull")
    assert (outcome(job), says in job["release"], colab.kernel.has_machine) == ("ok 0", True, True)


async def test_a_release_waits_for_a_cell_that_is_running(agent, colab):
    job = await start(agent, UNTIL_GO.replace("/content", "~"), releaseWhenDone=True)
    run = await agent.run("!touch ~/.go; sleep 1; echo whole")
    assert (outcome(run), printed(run), colab.kernel.has_machine) == ("ok", "whole\n", True)
    await until(lambda: not colab.kernel.has_machine)
    assert (await agent.wait(job))["release"] == "requested"


async def test_a_later_process_that_looks_for_a_lost_job_leaves_no_machine(bridge, colab):
    async with bridge() as first:
        await first.pair(colab)
        job = await start(first)
    await colab.kernel.replace_machine()
    async with bridge() as later:
        await later.pair(colab)
        assert outcome(await later.wait(job)) == "unconfirmed"
        await until(lambda: colab.kernel.losses.get(2) == "released")


async def test_a_restarted_client_that_repeats_its_start_is_refused_once(home, colab):
    async with Process.start(home, leaves=True) as first:
        await first.pair(colab)
        job = await start(first, UNTIL_GO)
    async with Process.start(home) as restarted:
        assert job["runId"] in await restarted.refused("start_job", command=UNTIL_GO)
        await start(restarted, UNTIL_GO)
