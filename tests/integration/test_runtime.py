"""Jobs, and the machine that they run on."""

import asyncio
import os
import signal

import psutil
import pytest

from tests.harness import LOSES_ITS_FOLDER, outcome, printed, until, write
from tests.integration.test_project_on_drive import MOUNT
from tests.standin import Notebook
from tests.standin.notebook import DropSocket

UNTIL_GO = "until [ -e .go ]; do sleep 0.05; done"


async def start(agent, command):
    """A job that has started, and printed its first line."""
    job = await agent.call("start_job", command=command, waitSeconds=0)
    while not printed(job):
        job = await agent.wait(job, waitSeconds=0.3)
    assert job["status"] == "running"
    return job


def alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


async def test_a_job_leaves_the_kernel_free_and_gives_its_log_in_parts(agent, colab):
    await agent.run("import os; os.mkdir('sub'); os.chdir('sub')")
    job = await start(
        agent, f'basename "$PWD"; {UNTIL_GO}; printf \'\\r1%%\\r\\033[1m"é"\\n\' >&2; exit 3'
    )
    assert printed(job) == "sub\n"
    await agent.run("open('.go', 'w').close()")
    ended = await agent.wait(job)
    assert (ended["status"], ended["exitCode"], printed(ended)) == ("error", 3, '"é"\n')
    assert len(colab.cells) == 3


async def test_a_long_log_is_cut_and_pages_back_whole(agent, colab):
    job = await agent.call("start_job", command="seq -f 'é%g' 100000")
    assert printed(job).endswith("é100000\n")
    runs = len(colab.executed)
    log = await agent.read_all(job["runId"], "outputs")
    assert log == "".join(f"é{n}\n" for n in range(1, 100_001))
    assert len(colab.executed) == runs


@pytest.mark.bounds(log=400_000)
async def test_the_middle_of_a_log_that_is_too_long_stays_on_the_machine(agent):
    job = await agent.call("start_job", command="seq 1000000")
    log = await agent.read_all(job["runId"], "outputs")
    assert len(log) < 401_000
    assert ("/log has it" in log, "only on the machine" in job["log"]) == (True, True)
    assert log.endswith("\n1000000\n")


async def test_stop_ends_the_whole_tree(agent):
    children = [
        "sleep 99",
        "setsid sleep 99",
        "env -i sleep 99",
        "sh -c 'trap \"\" TERM; sleep 99'",
    ]
    job = await start(
        agent, "".join(f"({c} & echo $! >> pids)\n" for c in children) + "cat pids; sleep 99"
    )
    pids = [int(pid) for pid in printed(job).split()]
    assert list(map(alive, pids)) == [True] * 4
    assert (await agent.call("stop_run", runId=job["runId"]))["status"] == "stopped"
    assert list(map(alive, pids)) == [False] * 4


async def test_what_a_job_leaves_running_is_named_and_can_be_stopped(agent):
    job = await agent.call("start_job", command="sleep 99 & echo $!")
    assert (job["status"], "stop_run" in job["note"]) == ("ok", True)
    stopped = await agent.call("stop_run", runId=job["runId"])
    assert (alive(int(printed(job))), "left processes" in stopped["note"]) == (False, False)


@pytest.mark.parametrize(
    "kill",
    [os.kill, lambda pid, number: os.killpg(os.getpgid(pid), number)],
    ids=["alone", "group"],
)
async def test_a_job_that_was_killed_from_outside_is_dead(agent, kill):
    job = await start(agent, "echo $$; exec sleep 99")
    kill(int(printed(job)), signal.SIGKILL)
    ended = await agent.wait(job)
    assert (ended["status"], "dead" in ended["note"]) == ("error", True)


async def test_a_job_outlasts_a_dropped_tab_and_a_restart_but_not_its_machine(agent, colab, tab):
    job = await start(agent, f"echo a; {UNTIL_GO}; echo b; sleep 99")
    await tab.close()
    assert (await agent.wait(job))["status"] == "unconfirmed"
    await agent.pair(colab)
    await colab.kernel.restart()
    (colab.kernel.content / ".go").touch()
    resumed = await agent.wait(job, waitSeconds=1)
    assert (resumed["status"], printed(resumed)) == ("running", "b\n")
    assert "kernel restarted" in resumed["notice"]
    await colab.kernel.replace_machine()
    lost = await agent.wait(job)
    assert (lost["status"], "replaced" in lost["notice"]) == ("lost", True)


async def test_a_busy_kernel_is_named_at_once(agent, colab):
    job = await start(agent, f"echo a; {UNTIL_GO}")
    run = await agent.run(f"!{UNTIL_GO}", waitSeconds=0.2)
    await until(lambda: f"!{UNTIL_GO}" in colab.executed)
    runs = len(colab.called("run_code_cell"))
    for tool, arguments in [
        ("start_job", {"command": "true"}),
        ("download_files", {"remotePath": "x"}),
        ("stop_run", {"runId": job["runId"]}),
        ("get_runtime_info", {}),
        ("restart_kernel", {}),
        ("release_runtime", {}),
    ]:
        assert f"busy with run {run['runId']}" in await agent.refused(tool, **arguments)
    assert run["runId"] in (await agent.wait(job, waitSeconds=0.3))["note"]
    assert len(colab.called("run_code_cell")) == runs


@pytest.mark.timings(whole_call=0.5)
async def test_a_kernel_that_is_busy_with_the_users_cell_does_not_hang_a_call(agent, colab):
    colab.spawn(colab.execute(colab.append(f"!{UNTIL_GO}")))
    assert "busy" in await agent.refused("get_runtime_info")
    assert len(colab.cells) == 2


@pytest.mark.parametrize("when", ["before it ran", "after it ran"])
@pytest.mark.timings(ticket=1)
async def test_a_stranded_cell_is_harmless_and_the_next_visit_removes_it(agent, colab, when):
    await agent.call("get_runtime_info")
    colab.calls.clear()

    async def strand(tool, arguments):
        if len(colab.called("run_code_cell")) == 2:
            colab.before_call = None
            if when == "after it ran":
                await colab.execute(colab.cells[-1])
            raise DropSocket

    colab.before_call = strand
    job = await agent.call("start_job", command="echo ran >> marks")
    await asyncio.sleep(1.1)  # For the ticket to lapse.
    assert (job["status"], len(colab.cells)) == ("unconfirmed", 2)
    await colab.run_all()
    await colab.kernel.restart()
    await colab.run_all()
    await agent.pair(colab)
    found = await agent.wait(job)
    marks = colab.kernel.content / "marks"
    expected = ("ok", "ran\n") if when == "after it ran" else ("lost", False)
    assert (found["status"], marks.exists() and marks.read_text()) == expected
    assert len(colab.cells) == 1


async def test_runtime_info_reports_the_hardware_that_is_there(agent, colab):
    info = await agent.call("get_runtime_info")
    assert (info["gpu"], info["driveMounted"], info["jobs"]) == ([], False, [])
    assert info["memory"]["totalGiB"] == round(psutil.virtual_memory().total / 2**30, 1)
    assert "Change runtime type" in info["note"]
    (colab.kernel.bin / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla T4, 15360, 3'\n")
    (colab.kernel.bin / "nvidia-smi").chmod(0o755)
    job = await agent.call("start_job", command="true")
    info = await agent.call("get_runtime_info")
    assert info["gpu"] == [{"name": "Tesla T4", "totalMiB": 15360, "usedMiB": 3}]
    assert info["jobs"] == [
        {"runId": job["runId"], "status": "ok", "command": "true", "exitCode": 0}
    ]
    assert "note" not in info


@pytest.mark.parametrize("when_busy", ["block", "empty"])
async def test_restart_returns_once_the_new_kernel_answers(agent, colab, when_busy):
    colab.switches.when_busy, colab.kernel.restart_delay = when_busy, 1
    await agent.run("x = 1")
    result = await agent.call("restart_kernel")
    assert (result["restarted"], "notice" in result) == (True, False)
    assert (await agent.run("x"))["outputs"][0]["ename"] == "NameError"
    assert len(colab.cells) == 3


@pytest.mark.timings(whole_call=3)
async def test_restart_says_when_the_new_kernel_is_still_coming(agent, colab):
    await agent.run("pass")
    colab.kernel.restart_delay = 60
    result = await agent.call("restart_kernel")
    assert (result["restarted"], "still coming" in result["note"]) == (False, True)


async def test_release_waits_for_jobs_and_afterwards_nothing_starts_a_machine(agent, colab):
    job = await start(agent, "echo $$; sleep 99")
    assert job["runId"] in await agent.refused("release_runtime")
    os.killpg(os.getpgid(int(printed(job))), signal.SIGKILL)
    released = await agent.call("release_runtime")
    assert (released["status"], "can't check" in released["note"]) == ("requested", True)
    runs = len(colab.called("run_code_cell"))
    for run_id, ends in ((job["runId"], ("error", "lost")), ("job-00000000", ("lost",))):
        for tool in ("wait_for_run", "stop_run"):
            assert (await agent.call(tool, runId=run_id))["status"] in ends
    assert (await agent.call("release_runtime"))["status"] == "already_requested"
    assert (len(colab.called("run_code_cell")), colab.kernel.machines, len(colab.cells)) == (
        runs,
        1,
        1,
    )
    assert (await agent.call("get_status"))["runtimeReleased"]
    assert "replaced" in (await agent.call("get_runtime_info"))["notice"]
    assert (await agent.call("release_runtime"))["status"] == "requested"


async def test_a_release_that_fails_is_an_error_and_can_be_tried_again(agent, colab):
    colab.kernel.switches.releases = "never"
    assert "refused to release" in await agent.refused("release_runtime")
    assert "refused to release" in await agent.refused("release_runtime")


@pytest.mark.parametrize("reaction", ["error", "ignore"])
async def test_a_page_that_keeps_its_last_cell_is_left_a_blank_one(agent, colab, reaction):
    colab.cells.clear()
    colab.switches.delete_last_cell = reaction
    await agent.call("get_runtime_info")
    await until(lambda: [cell.source for cell in colab.cells] == [""])


async def test_two_releases_at_once_start_no_second_machine(agent, colab):
    results = await asyncio.gather(agent.call("release_runtime"), agent.call("release_runtime"))
    assert [result["status"] for result in results] == ["requested", "already_requested"]
    assert colab.kernel.machines == 1


async def test_a_release_that_never_reached_the_kernel_is_not_taken_for_done(agent, colab):
    update = next(tool for tool in colab.switches.tools if tool["name"] == "update_cell")
    colab.switches.tools.remove(update)
    assert "No release is confirmed" in await agent.refused("release_runtime")
    colab.switches.tools.append(update)
    assert (await agent.call("release_runtime"))["status"] == "requested"


async def test_a_job_whose_start_gave_no_reply_is_found_with_its_log(agent, colab, tab):
    def garble_the_second(frame):
        is_due = len(colab.called("run_code_cell")) == 2 and '"outputs"' in frame
        return frame.replace("<", "") if is_due else frame

    tab.rewrite = garble_the_second
    job = await agent.call("start_job", command="echo once")
    assert (outcome(job), printed(job)) == ("ok 0", "once\n")


async def test_a_working_folder_on_a_drive_that_has_gone_prevents_no_release(agent):
    job = await agent.call("start_job", command=UNTIL_GO, waitSeconds=0)
    await agent.run(f"{LOSES_ITS_FOLDER}\nopen('.go', 'w').close()")
    assert outcome(await agent.wait(job)) == "ok 0"
    assert (await agent.call("get_runtime_info"))["workingFolder"] is None
    assert (await agent.call("release_runtime"))["status"] == "requested"


async def test_a_poll_that_fails_on_the_machine_does_not_end_the_job(agent, colab):
    job = await start(agent, f"echo a; {UNTIL_GO}; echo b")
    (log,) = colab.kernel.home.glob(".colab-mcp/jobs/*/log")
    hidden = log.rename(log.with_name("hidden"))
    assert "couldn't be read" in (await agent.wait(job, waitSeconds=0.1))["note"]
    hidden.rename(log)
    (colab.kernel.content / ".go").touch()
    assert printed(await agent.wait(job)) == "b\n"


@pytest.mark.timings(flush=1)
async def test_a_drive_that_was_mounted_again_is_flushed_again(agent, colab):
    colab.kernel.set_drive(seconds=99)
    assert "Not released yet" in await agent.refused("release_runtime")
    colab.kernel.set_drive()
    await until(lambda: colab.kernel.drive_flushes == ["flushed"])
    await agent.run(MOUNT.format(folder="drive"))
    assert (await agent.call("release_runtime"))["status"] == "requested"
    assert colab.kernel.drive_flushes == ["flushed", "flushed"]


async def test_a_job_that_one_notebook_lacks_is_found_through_the_other(agent, colab, tmp_path):
    other = Notebook(type(colab.kernel)(tmp_path / "other"), seed=1)
    try:
        await agent.pair(other, "train")
        await agent.call("get_runtime_info", notebook="train")
        files = {"command.sh": b"true", "log": b"", "exit": b"0", "record.json": b'{"started": 0}'}
        write(other.kernel.home / ".colab-mcp/jobs/job-0123abcd", files)
        job = {"runId": "job-0123abcd"}
        assert outcome(await agent.wait(job)) == "lost"
        assert outcome(await agent.wait(job, notebook="train")) == "ok 0"
    finally:
        await other.close()
        await other.kernel.close()


async def test_a_job_that_is_still_to_start_after_a_release_can_be_stopped(agent, colab):
    await agent.call("release_runtime")
    page_is_back = asyncio.Event()
    colab.before_call = lambda *_: page_is_back.wait()
    starting = asyncio.create_task(agent.call("start_job", command="true"))
    (job,) = (await agent.status_until(lambda status: status["activeRuns"]))["activeRuns"]
    assert outcome(await agent.call("stop_run", runId=job["runId"])) == "stopped"
    assert outcome(await starting) == "stopped"
    page_is_back.set()
    assert (await agent.call("get_runtime_info"))["jobs"] == []
