"""The command line, as its user types it."""

import asyncio
import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from colab_mcp.adapters.background.address import Rendezvous
from colab_mcp.adapters.background.listener import Listener
from colab_mcp.adapters.local.job_records import JobFiles
from colab_mcp.commands.host import Host
from colab_mcp.domain.job_record import JobRecord
from tests.harness import (
    Process,
    background_processes,
    environment_in,
    go,
    is_alive,
    typed,
    until,
    write,
)
from tests.standin import Tab, read_link

WAITS = "echo begun; until [ -e ../.go ]; do sleep .05; done; echo ended"


@pytest.fixture
async def agent(home, colab):
    """An agent that has paired the workspace."""
    async with Process.start(home) as agent:
        await agent.pair(colab)
        yield agent


@pytest.fixture
async def hosted(home, bridge, monkeypatch):
    """An agent of a bridge in this process, which commands take for the background process.

    So it has the test's timings, and its own wait for a click is short.
    """
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    workspace = (home / "workspace").resolve()
    variables = {"BROWSER": environment_in(home)["BROWSER"], "COLAB_MCP_CONNECT_TIMEOUT": "0.1"}
    async with bridge(workspace=workspace) as agent:
        host, rendezvous = Host(agent.proxy, asyncio.Event()), Rendezvous(workspace)

        def attend(caller):
            hello = replace(caller.hello, environment=variables | {"PATH": os.environ["PATH"]})
            return host.attend(replace(caller, hello=hello))

        rendezvous.folder.mkdir(parents=True, exist_ok=True)
        async with Listener(rendezvous, attend).listening():
            yield agent


async def statuses(home):
    found = json.loads((await typed(home, "status", "--json")).stdout)
    return [job["status"] for job in found["jobs"]]


@contextlib.asynccontextmanager
async def running(home, *words, terminal=None, stdout=subprocess.PIPE):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "colab_mcp", *words),
        cwd=home / "workspace",
        env=environment_in(home) | {"TERM": "xterm"},
        stdin=terminal or subprocess.DEVNULL,
        stdout=stdout,
        stderr=terminal or subprocess.PIPE,
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def said(process, words):
    """The next line on stderr that has these words."""
    lines = []
    async for line in process.stderr:
        if words in line.decode():
            return line.decode()
        lines.append(line)
    raise AssertionError(lines)


async def opened_link(home):
    return await until(
        lambda: (home / "links").exists() and (home / "links").read_text().strip(), 60
    )


async def pair_by_hand(process, notebook):
    link = (await said(process, "Open this link")).split()[-1]
    return await Tab.dial(notebook, *read_link(link))


async def test_run_does_the_whole_job_with_no_agent(home, colab):
    script = b"""
import json, os, sys
print(json.dumps(sys.argv[1:]))
for step in range(3000): print('step', step % 7, end='\\r' if step % 2 else '\\n')
os.makedirs('checkpoints')
open('checkpoints/last.pt', 'w').write('weights')
sys.exit(3)
"""
    write(home / "workspace", {"train.py": script})
    words = ["--version", "--help", "--", "a b", "", "$HOME; `id`", "it's", "*", "größe\n"]
    flags = ["--pull", "checkpoints/", "--account", "2"]
    run = asyncio.create_task(typed(home, "run", *flags, "--", "python", "train.py", *words))
    link = await opened_link(home)
    assert "authuser=2" in link
    await Tab.dial(colab, *read_link(link))
    done = await run
    steps = "".join(f"step {step % 7}\n" for step in range(3000))  # Read with universal newlines.
    assert (done.returncode, done.stdout) == (3, f"{json.dumps(words)}\n{steps}")
    assert (home / "workspace/checkpoints/last.pt").read_text() == "weights"
    assert all(line.startswith("colab-mcp: ") for line in done.stderr.splitlines())
    assert "checkpoints/last.pt" in done.stderr
    assert "exit code 3" in done.stderr
    assert done.stderr.endswith("billed. Release it with `colab-mcp release`.\n")

    again = await typed(home, "run", "--", "cat", "checkpoints/last.pt")
    assert (again.returncode, again.stdout) == (0, "weights")
    assert len((home / "links").read_text().split()) == 1

    assert "Manage sessions" in (await typed(home, "quit")).stderr
    cells = len(colab.executed)
    assert (await typed(home, "logs")).stdout == "weights"
    assert sorted(await statuses(home)) == ["error", "ok"]
    assert (background_processes(home), len(colab.executed)) == ([], cells)


async def test_with_no_browser_run_prints_the_link_and_waits(home, colab):
    async with running(home, "run", "--no-open-browser", "--", "echo", "hello") as process:
        await pair_by_hand(process, colab)
        assert (await process.stdout.read(), await process.wait()) == (b"hello\n", 0)


async def test_run_waits_for_a_click_that_comes_after_the_tool_has_given_up(home, hosted, colab):
    async with running(home, "run", "--", "echo", "hello") as process:
        await said(process, "Nothing has come from the browser")
        await Tab.dial(colab, *read_link(await opened_link(home)))
        assert (await process.stdout.read(), await process.wait()) == (b"hello\n", 0)


@pytest.mark.timings(step=5)
async def test_run_stays_while_its_job_is_unconfirmed_for_a_time(home, hosted, colab):
    await hosted.pair(colab)
    async with running(home, "run", "--", "bash", "-c", WAITS) as process:
        assert await process.stdout.readline() == b"begun\n"
        (job,) = hosted.proxy.container.tabs().jobs.of(hosted.proxy.container.tabs().unnamed.door)
        colab.switches.is_unresponsive = True
        await until(lambda: job.status == "unconfirmed")
        for _ in range(3):  # By its third wait from now, it has been told so and has stayed.
            await until(lambda last=job.watch_began: job.watch_began != last)
        colab.switches.is_unresponsive = False
        go(colab)
        assert (await process.stdout.read(), await process.wait()) == (b"ended\n", 0)


async def test_whoever_leaves_a_job_hears_that_its_machine_may_stay_up(home, agent):
    releasing = await typed(home, "run", "--detach", "--release-when-done", "--", "sleep", "99")
    assert (releasing.returncode, "billed" in releasing.stderr) == (0, False)
    left = await typed(home, "run", "--detach", "--", "sleep", "98")
    assert "may stay up, and billed, after" in left.stderr


async def test_run_tells_of_an_unconfirmed_job_before_another_tab_is_paired(home, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    records = JobFiles((home / "workspace").resolve())
    records.save(JobRecord("job-00000001", "python train.py", 0, machine="m"))
    records.save(JobRecord("job-00000002", "true", 1, ended=2, status="ok", machine="m"))
    told = (await typed(home, "run", "--connect-timeout", "0.1", "--", "true")).stderr
    assert "may still be running, and billed" in told
    assert re.findall(r"colab-mcp wait (job-\w+)", told) == ["job-00000001"]


async def test_a_time_limit_has_the_exit_code_of_timeout(home, agent):
    done = await typed(home, "run", "--timeout-seconds", "1", "--", "sleep", "99")
    assert done.returncode == 124


async def test_the_owner_sees_and_ends_what_an_agent_started(home, agent, colab):
    (home / "workspace/.git").mkdir()
    (home / "workspace/src").mkdir()
    job = await agent.call("start_job", command="echo begun # \x1b[2J\nsleep 99", waitSeconds=2)
    shown = (await typed(home, "status", inside="src")).stdout
    assert f"{job['runId']}  running  echo begun # \\x1b[2J\\nsleep 99\n" in shown
    async with running(home, "logs", "-f") as following:
        assert await following.stdout.readline() == b"begun\n"
        for words in (["quit"], ["stop", "job-00000000"], ["logs", "job-00000000"]):
            assert (await typed(home, *words)).returncode != 0
        assert (await typed(home, "stop")).returncode == 0
        assert await following.wait() == 0
    assert (await agent.wait(job))["status"] == "stopped"
    assert "No job is known to be running" in (await typed(home, "stop")).stderr

    assert "Another" in (await typed(home, "release")).stderr
    assert (await typed(home, "release")).returncode == 0
    assert (await agent.call("get_status"))["runtimeReleased"]
    process = agent.bridge
    assert (await typed(home, "quit")).returncode == 0
    await until(lambda: not is_alive(process))


async def test_detach_prints_the_id_and_a_forced_quit_leaves_the_job_unconfirmed(home, agent):
    ids = [(await typed(home, "run", "--detach", "--", "sleep", n)).stdout for n in ("98", "99")]
    refusal = (await typed(home, "stop")).stderr
    assert all(each.strip() in refusal for each in ids)
    assert await statuses(home) == ["running"] * 2
    quick = await typed(home, "run", "--detach", "--", "echo", "its log")
    assert re.fullmatch(r"job-\w+\n", quick.stdout)
    await typed(home, "wait", quick.stdout.strip())
    assert (await typed(home, "quit", "--force")).returncode == 0
    assert await statuses(home) == ["ok", "unconfirmed", "unconfirmed"]
    assert "unconfirmed" in (await typed(home, "logs", "-f", ids[0].strip())).stderr


@pytest.mark.parametrize("how", ["Ctrl-C", "closed pipe"])
async def test_with_no_terminal_the_job_is_left_running(home, agent, colab, how):
    command = "while [ ! -e ../.go ]; do echo begun; sleep .1; done"
    async with running(home, "run", "--", "bash", "-c", command) as process:
        assert await process.stdout.readline() == b"begun\n"
        if how == "Ctrl-C":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout._transport.close()
        told = (await process.stderr.read()).decode()
        assert await process.wait() == (130 if how == "Ctrl-C" else 1)
    (job,) = (await agent.call("get_status"))["jobs"]
    assert job["status"] == "running"
    assert f"colab-mcp wait {job['runId']}" in told
    assert "Traceback" not in told


@contextlib.contextmanager
def terminal():
    """The end that a command gets, what has been shown on it, and the way to type."""
    ours, theirs = pty.openpty()
    screen, loop = bytearray(), asyncio.get_running_loop()
    loop.add_reader(ours, lambda: screen.extend(os.read(ours, 65536)))
    try:
        yield theirs, screen, lambda keys: os.write(ours, keys)
    finally:
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", "stopped"), (b"\n", "running")])
async def test_on_a_terminal_there_is_progress_and_ctrl_c_asks(home, agent, answer, status):
    with terminal() as (theirs, screen, press):
        async with running(home, "run", "--", "bash", "-c", WAITS, terminal=theirs) as process:
            assert await process.stdout.readline() == b"begun\n"
            process.send_signal(signal.SIGINT)
            await until(lambda: b"[y/N]" in screen)
            press(answer)
            assert await process.wait() == 130
    assert b"Syncing the project" in screen
    assert await statuses(home) == [status]


async def test_no_cell_runs_before_the_user_has_picked_a_gpu_that_only_they_can(home, colab):
    words = ["run", "--gpu", "A100", "--notebook", "scratch", "--", "echo", "hello"]
    with terminal() as (theirs, screen, press):
        async with running(home, *words, terminal=theirs) as process:
            await Tab.dial(colab, *read_link(await opened_link(home)))
            await until(lambda: b"Press Enter" in screen)
            assert colab.executed == []
            colab.metadata = {"accelerator": "GPU", "colab": {"gpuType": "A100"}}
            press(b"\n")
            assert (await process.stdout.read(), await process.wait()) == (b"hello\n", 0)


async def test_results_that_cannot_come_home_are_no_success(home, agent):
    write(home / "workspace", {"out": b"a file, where the results' folder would go"})
    options = ["--pull", "out/", "--exclude", "out"]
    done = await typed(home, "run", *options, "--", "bash", "-c", "mkdir out; echo 1 > out/model")
    assert (done.returncode, "exit code 0" in done.stderr) == (1, True)
    assert (await typed(home, "sync")).returncode == 1


async def test_with_no_process_nothing_starts_one(home):
    codes = {"status": 0, "logs": 1, "stop": 1, "wait": 1, "release": 1, "quit": 0}
    for command, code in codes.items():
        done = await typed(home, command)
        assert (done.returncode, done.stderr.count("\n")) == (code, int(command != "status"))
    assert not (home / "state").exists()
    assert not (home / "logs").exists()


@pytest.mark.parametrize(
    ("words", "code", "says"),
    [
        (["run", "python", "train.py"], 2, "after --"),
        (["run", "--restarts", "some", "--", "true"], 2, "--restarts"),
        (["run", "--pul", "out", "--", "true"], 2, "--pul"),
        (["run", "--workspace", "absent", "--", "true"], 2, "no folder"),
        (["run", "--gpu", "T5", "--", "true"], 1, "T4"),
        (["run", "--no-background", "--", "true"], 2, "--linger 0"),
        (["status", "extra"], 2, "status --help"),
        (["stauts"], 2, "--help"),
    ],
)
async def test_a_mistake_gets_one_line(home, words, code, says):
    done = await typed(home, *words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (code, "", 1)
    assert says in done.stderr
    assert not (home / "links").exists()


async def test_the_home_folder_is_no_project_and_the_error_names_the_flag(home, colab):
    as_in_cursor = {"HOME": str(home / "workspace")}
    assert "--workspace" in (await typed(home, "run", "--", "true", env=as_in_cursor)).stderr
    async with Process.start(home, env=as_in_cursor) as agent:
        await agent.pair(colab)
        assert "--workspace" in await agent.refused("sync_project")


async def test_help_lists_the_commands_with_an_example(home):
    shown = (await typed(home, "--help")).stdout
    commands = re.findall(r"(?m)^  ([a-z]+) .*  [a-z]", shown)
    assert " ".join(commands) == "run wait status logs stop release connect sync quit doctor"
    for command in commands:
        assert (await typed(home, command, "--help")).stdout.startswith(
            "usage: colab-mcp " + command
        )
    assert "colab-mcp run --gpu T4" in shown


async def test_run_sets_up_passes_variables_and_releases(home, agent, colab):
    failed = await typed(home, "run", "--setup", "echo no such package; false", "--", "echo", "ran")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "no such package" in failed.stderr
    options = ["--setup", "touch ../ready", "--env", "A=1 2", "--env", "B=3", "--pull", "out"]
    script = "ls ../ready; echo $A $B | tee out"
    done = await typed(home, "run", *options, "--release-when-done", "--", "bash", "-c", script)
    assert (done.returncode, done.stdout) == (0, "../ready\n1 2 3\n")
    assert (home / "workspace/out").read_text() == "1 2 3\n"
    assert "release: requested" in done.stderr
    assert "may still be up" not in done.stderr


async def test_a_job_whose_set_up_fails_has_its_machine_released_too(home, colab):
    words = ["run", "--no-open-browser", "--release-when-done", "--setup", "false", "--", "true"]
    async with running(home, *words) as process:
        await pair_by_hand(process, colab)
        told = (await process.stderr.read()).decode()
        assert await process.wait() == 1
    await until(lambda: colab.kernel.losses)
    assert colab.kernel.losses == {1: "released"}
    assert "the user" not in told


async def test_a_run_that_is_refused_at_once_releases_nothing_and_says_so(home, agent, colab):
    await colab.execute(colab.append("model = 'trained by hand'"))
    done = await typed(home, "run", "--release-when-done", "--secrets", "ABSENT", "--", "true")
    assert (done.returncode, "billed" in done.stderr, colab.kernel.losses) == (1, True, {})


async def test_detach_waits_to_see_the_job_start(home, agent, colab):
    colab.switches.latency = 0.05
    done = await typed(home, "run", "--detach", "--secrets", "ABSENT", "--", "true")
    assert (done.returncode, done.stdout, "no secret ABSENT" in done.stderr) == (1, "", True)


async def test_a_run_beside_a_job_leaves_it_its_pull(home, agent, colab):
    training = ["--pull", "ckpt", "--", "bash", "-c", f"{WAITS}; touch ckpt"]
    job = (await typed(home, "run", "--detach", *training)).stdout.strip()
    assert (await typed(home, "run", "--pull", "plot", "--", "touch", "plot")).returncode == 0
    go(colab)
    assert (await typed(home, "wait", job)).returncode == 0
    assert [(home / "workspace" / name).exists() for name in ("ckpt", "plot")] == [True, True]


async def test_a_run_that_is_typed_again_during_its_set_up_is_refused(home, agent):
    words = ["run", "--setup", "sleep 99", "--", "true"]
    async with running(home, *words) as process:
        await agent.status_until(lambda status: status.get("jobs"))
        process.kill()
    assert "the same command is still running" in (await typed(home, *words)).stderr


async def test_runs_that_wait_for_one_machine_each_keep_their_options(home, agent, colab):
    def words(n):
        script = f"sleep 2; echo $N > out{n}"
        return ["run", "--pull", f"out{n}", "--env", f"N={n}", "--", "bash", "-c", script]

    colab.kernel.switches.start_seconds = 4
    async with running(home, *words(1)) as one, running(home, *words(2)) as two:
        assert (await one.wait(), await two.wait()) == (0, 0)
    assert [(home / f"workspace/out{n}").read_text() for n in (1, 2)] == ["1\n", "2\n"]


async def test_a_terminal_that_closes_before_the_machine_comes_leaves_the_job_to_run(
    home, agent, colab
):
    colab.kernel.switches.start_seconds = 8
    async with running(home, "run", "--release-when-done", "--", "true") as process:
        await agent.status_until(lambda status: status.get("jobs"))
        assert "project" not in await agent.call("get_status")
        process.kill()
    await until(lambda: colab.kernel.losses == {1: "released"})


async def test_an_unfinished_job_is_not_hidden_by_later_ones(home, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    records, now = JobFiles((home / "workspace").resolve()), time.time()
    records.save(JobRecord("job-00000000", "python train.py", now - 9, machine="m"))
    for n in range(1, 7):
        records.save(JobRecord(f"job-0000000{n}", "ls", now - n, now, "ok", machine="m"))
    assert "job-00000000" in (await typed(home, "status")).stdout
    assert "No tab was paired" in (await typed(home, "wait", "--connect-timeout", "0.1")).stderr


@pytest.mark.parametrize(("ended", "release"), [(0, None), (8, "Not released: a cell runs.")])
async def test_nor_is_one_that_ended_last_or_kept_its_machine(home, monkeypatch, ended, release):
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    records, now = JobFiles((home / "workspace").resolve()), time.time()
    records.save(JobRecord("job-00000000", "train", now - 9, now - ended, "ok", release=release))
    for n in range(1, 7):
        records.save(JobRecord(f"job-0000000{n}", "ls", now - n, now - n, "ok"))
    assert "job-00000000" in (await typed(home, "status")).stdout


async def test_status_tells_of_what_a_job_left_running(home, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    record = JobRecord("job-00000000", "sh sweep.sh", 1, 2, "ok", facts={"leftRunning": 1})
    JobFiles((home / "workspace").resolve()).save(record)
    assert "It left processes running" in (await typed(home, "status")).stdout


async def test_what_an_agent_was_refused_is_news_to_the_user(home, agent, colab):
    await typed(home, "run", "--", "touch", "model.pt")
    await agent.call("get_status")
    while "model.pt" not in await agent.refused("release_runtime"):
        pass
    told = [(await typed(home, "release")).stderr for _ in range(2)]
    assert "model.pt" in "".join(told)


async def test_a_second_failed_run_is_no_consent_to_lose_a_machines_files(home, agent, colab):
    await typed(home, "run", "--", "bash", "-c", "echo 1 > model.pt")
    for mistake in (["--setup", "false"], ["--setup", "", "--secrets", "ABSENT"]) * 2:
        failed = await typed(home, "run", "--release-when-done", *mistake, "--", "true")
        assert (failed.returncode, colab.kernel.has_machine) == (1, True)


async def test_a_terminal_that_closes_during_the_set_up_leaves_the_job_to_run(home, agent, colab):
    setup = "until [ -e /content/.go ]; do sleep 0.05; done"
    async with running(
        home, "run", "--release-when-done", "--setup", setup, "--", "true"
    ) as process:
        await agent.status_until(lambda status: status.get("jobs"))
        process.kill()
    await until(lambda: colab.kernel.has_machine and colab.kernel.content.exists())
    go(colab)
    await until(lambda: colab.kernel.losses == {1: "released"})


async def test_run_waits_for_the_click_on_run_anyway(home, colab):
    colab.switches.awaits_run_anyway = True
    async with running(home, "run", "--no-open-browser", "--", "echo", "hello") as process:
        await pair_by_hand(process, colab)
        await said(process, '"Run anyway", click that')
        colab.click_run_anyway()
        assert (await process.stdout.read(), await process.wait()) == (b"hello\n", 0)


async def test_after_the_tab_drops_wait_pairs_again_and_brings_the_results_home(home, colab):
    job = ["--pull", "out", "--", "bash", "-c", f"{WAITS}; echo weights > out; exit 4"]
    async with running(home, "run", "--no-open-browser", *job) as process:
        tab = await pair_by_hand(process, colab)
        assert await process.stdout.readline() == b"begun\n"
        await tab.close()
        await said(process, "`colab-mcp wait`")
        assert await process.wait() == 1
    await typed(home, "quit")
    go(colab)
    async with running(home, "wait") as process:
        await pair_by_hand(process, colab)
        assert (await process.stdout.read(), await process.wait()) == (b"begun\nended\n", 4)
    assert (home / "workspace/out").read_text() == "weights\n"

    await typed(home, "quit")
    cells, stored = len(colab.executed), await typed(home, "wait")
    assert (stored.returncode, stored.stdout, len(colab.executed)) == (4, "begun\nended\n", cells)
    assert not (home / "links").exists()


async def test_the_same_command_again_starts_no_second_copy_unless_asked(home, agent):
    first = await typed(home, "run", "--detach", "--", "sleep", "99")
    again = await typed(home, "run", "--", "sleep", "99")
    assert again.returncode == 1
    assert f"`colab-mcp wait {first.stdout.strip()}`" in again.stderr
    await typed(home, "run", "--detach", "--second-copy", "--", "sleep", "99")
    assert await statuses(home) == ["running"] * 2


async def test_connect_runs_no_cell_and_sync_moves_files_both_ways(home, colab):
    write(home / "workspace", {"train.py": b"pass"})
    async with running(home, "connect", "--no-open-browser") as process:
        await pair_by_hand(process, colab)
        assert (await process.wait(), colab.executed) == (0, [])
    synced = await typed(home, "sync", "--pull", "out", "--setup", "cp train.py out")
    assert synced.returncode == 0
    assert (await typed(home, "sync")).returncode == 0
    assert (home / "workspace/out").read_text() == "pass"
    assert (await typed(home, "sync", "--unlink")).returncode == 0
    assert "Project" not in (await typed(home, "status")).stdout


async def test_a_link_that_nobody_opens_is_not_said_to_go_on_working(home):
    done = await typed(home, "connect", "--connect-timeout", "0.2")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "The link ends with this command" in done.stderr


@pytest.mark.parametrize("words", ["doctor", "status", "logs"])
async def test_a_closed_pipe_or_a_full_disk_gives_no_traceback(home, monkeypatch, words):
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    records = JobFiles(home / "workspace")
    records.save(JobRecord("job-00000001", "true", 0))
    records.append_log("job-00000001", "a line\n")
    gone, closed_pipe = os.pipe()
    os.close(gone)
    with open(closed_pipe, "wb") as closed, Path("/dev/full").open("wb") as full:  # noqa: ASYNC230
        for stdout, lines in ((closed, 0), (full, 1)):
            async with running(home, words, stdout=stdout) as process:
                told = await process.stderr.read()
                assert (await process.wait(), told.count(b"\n")) == (1, lines)


async def test_a_failed_set_up_fails_a_detached_run(home, agent):
    done = await typed(home, "run", "--detach", "--setup", "sleep 1; false", "--", "true")
    assert (done.returncode, "is running" in done.stderr) == (1, False)


async def test_logs_are_followed_until_the_results_are_home(home, agent, colab):
    saves = f"{WAITS}; mkdir out; head -c 2000000 /dev/urandom > out/a"
    await typed(home, "run", "--detach", "--pull", "out/", "--", "bash", "-c", saves)
    write(home / "workspace", {"out/a": b"a trial at home"})
    colab.switches.bytes_per_second = 1_000_000
    go(colab)
    assert "conflicts: out/a.colab-conflict" in (await typed(home, "logs", "-f")).stderr
    await typed(home, "quit")
    assert "conflicts: out/a.colab-conflict" in (await typed(home, "status")).stdout


async def test_the_morning_after_in_a_subfolder(home, agent, colab):
    write(home / "workspace", {".git/HEAD": b"", "sub/m.py": b""})
    await typed(home, "run", "--release-when-done", "--", "echo", "trained")
    await typed(home, "quit")
    logs = await typed(home, "logs", inside="sub")
    assert (logs.stdout, "no jobs of its own" in logs.stderr) == ("trained\n", True)


async def test_a_subfolders_own_jobs_come_before_a_process_above(home, agent):
    write(home / "workspace", {".git/HEAD": b"", "sub/m.py": b""})
    sub = (home / "workspace/sub").resolve()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(home / "state"))
        JobFiles(sub).save(JobRecord("job-0000000a", "train", time.time(), machine="m"))
    assert "job-0000000a" in (await typed(home, "status", inside="sub")).stdout


async def test_wait_leads_back_to_the_notebook_that_run_opened(home, colab):
    async with running(home, "run", "--detach", "--", "bash", "-c", WAITS) as process:
        tab = await Tab.dial(colab, *read_link(await opened_link(home)))
        await process.wait()
    await tab.close()
    await typed(home, "quit", "--force")
    assert "It started in https://" in (await typed(home, "status")).stdout
    async with running(home, "wait") as waiting:
        await pair_by_hand(waiting, colab)
        go(colab)
        assert (await waiting.stdout.read(), await waiting.wait()) == (b"begun\nended\n", 0)


async def test_a_slow_click_on_run_anyway_leaves_no_row_of_failed_jobs(home, colab):
    colab.switches.awaits_run_anyway = True
    async with running(home, "run", "--no-open-browser", "--", "true") as process:
        await pair_by_hand(process, colab)
        await said(process, '"Run anyway", click that')
        await asyncio.sleep(12)
        colab.click_run_anyway()
        assert await process.wait() == 0
    assert await statuses(home) in (["ok"], ["ok", "error"])


async def test_a_cell_of_the_users_during_the_upload_does_not_double_the_job(home, colab):
    write(home / "workspace", {f"d/{n}.bin": os.urandom(2**20) for n in range(12)})
    colab.switches.when_busy, colab.switches.latency = "empty", 0.15
    async with running(home, "connect", "--no-open-browser") as connecting:
        await pair_by_hand(connecting, colab)
        await connecting.wait()
    run = asyncio.ensure_future(typed(home, "run", "--", "sleep", "1"))
    await until(lambda: colab.kernel.has_machine and [*colab.kernel.content.glob("workspace/d/*")])
    await colab.kernel.execute("import time; time.sleep(8)", lambda *_: None)
    await run
    assert await statuses(home) == ["ok"]


@pytest.mark.parametrize("has_ended", [False, True])
async def test_pairing_again_takes_a_job_up_or_says_how_to(home, colab, has_ended):
    flags = "--no-open-browser", "--detach", "--release-when-done"
    async with running(home, "run", *flags, "--", "bash", "-c", WAITS) as process:
        tab = await pair_by_hand(process, colab)
        await process.wait()
    await tab.close()
    await asyncio.sleep(1)
    if has_ended:
        await typed(home, "quit")
    async with running(home, "connect", "--no-open-browser") as connecting:
        await pair_by_hand(connecting, colab)
        assert (b"colab-mcp wait job-" in await connecting.stderr.read()) == has_ended
    go(colab)
    await until(lambda: has_ended or colab.kernel.losses)


@pytest.mark.parametrize(("source", "flag"), [("echo 1/0", "-u"), ("sleep 1", "-")])
async def test_a_script_on_standard_input_is_refused(home, source, flag):
    piped = ("sh", "-c", f'{source} | {sys.executable} -m colab_mcp "$@"', "-")
    done = await typed(home, "run", "--", "python", flag, command=piped)
    assert (done.returncode, "no standard input" in done.stderr) == (2, True)


@pytest.mark.parametrize("top", ["{home}/workspace", "/content/workspace"])
async def test_a_full_path_is_a_pattern_too(home, agent, top):
    pull = f"{top.format(home=home.resolve())}/out"
    await typed(home, "run", "--pull", pull, "--", "touch", "out")
    assert (home / "workspace/out").exists()


async def test_wait_takes_the_only_tab_whatever_its_name(home, colab):
    flags = "--tab", "b", "--no-open-browser", "--detach"
    async with running(home, "run", *flags, "--", "sleep", "2") as process:
        await pair_by_hand(process, colab)
        await process.wait()
    assert (await typed(home, "wait", "--connect-timeout", "2")).returncode == 0


async def test_a_job_is_found_in_its_own_tab_and_a_release_names_the_other(
    home,
    colab,
    elsewhere,
):
    async with Process.start(home) as agent:
        await agent.pair(colab, "a")
        await agent.pair(elsewhere, "b")
        job = (await typed(home, "run", "--tab", "a", "--detach", "--", "sleep", "99")).stdout
        assert "(tab a)" in (await typed(home, "status")).stdout
        assert (await typed(home, "stop", job.strip())).returncode == 0
        assert "release --tab a" in (await typed(home, "wait", "--connect-timeout", "2")).stderr
        released = await agent.call("release_runtime", notebook="b")
        assert "notebook 'a' is another, and is not released" in released["note"]


@pytest.mark.parametrize("goes", ["the tab", "the process"])
async def test_a_job_that_waits_for_its_machine_does_not_vanish(home, colab, goes):
    colab.kernel.switches.start_seconds = 99
    async with Process.start(home) as agent:
        tab = await agent.pair(colab)
        async with running(home, "run", "--release-when-done", "--", "true"):
            await agent.status_until(lambda status: status.get("jobs"))
        if goes == "the tab":
            await tab.close()
            await agent.status_until(lambda status: not status["activeRuns"])
    await typed(home, "quit", "--force")
    assert await statuses(home) in (["error"], ["lost"], ["unconfirmed"])


@pytest.mark.parametrize("command", ["wait", "stop", "logs"])
async def test_an_empty_id_is_no_other_job(home, command):
    done = await typed(home, command, "")
    assert (done.returncode, "the id is empty" in done.stderr) == (2, True)


async def left_on_a_gpu(home, colab, *command):
    """A job of a process that has since ended."""
    options = "--gpu", "T4", "--no-open-browser", "--detach"
    colab.metadata = {"accelerator": "GPU", "colab": {"gpuType": "T4"}}
    async with running(home, "run", *options, "--", *command) as run:
        await pair_by_hand(run, colab)
        assert await run.wait() == 0
    await typed(home, "quit", "--force")


async def test_wait_links_to_the_jobs_notebook_and_no_other_makes_it_lost(home, colab, elsewhere):
    await left_on_a_gpu(home, colab, "bash", "-c", WAITS)
    async with running(home, "wait") as waiting:
        link = (await said(waiting, "Open this link")).split()[-1]
        await Tab.dial(elsewhere, *read_link(link))
        assert await waiting.wait() == 1
    assert ("gpu.ipynb" in link, await statuses(home)) == (True, ["unconfirmed"])


async def test_a_release_in_another_notebook_names_the_last_jobs_machine(home, colab, elsewhere):
    await left_on_a_gpu(home, colab, "true")
    async with running(home, "connect", "--no-open-browser") as connecting:
        await pair_by_hand(connecting, elsewhere)
        await connecting.wait()
    assert "ran on another machine" in (await typed(home, "release")).stderr


async def test_a_run_that_must_wait_for_another_says_so(home, agent, colab):
    colab.kernel.switches.start_seconds = 8
    async with running(home, "run", "--", "true"):
        await agent.status_until(lambda status: status["activeRuns"])
        async with running(home, "run", "--", "false") as second:
            assert "keep this terminal open" in await said(second, "Another run is starting")
