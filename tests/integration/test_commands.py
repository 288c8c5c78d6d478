"""The command line, as its user types it."""

import asyncio
import contextlib
import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.harness import (
    Process,
    background_processes,
    environment_in,
    is_alive,
    typed,
    until,
    write,
)
from tests.standin import Tab, read_link

WAITS = "echo begun; until [ -e ../go ]; do sleep .05; done; echo ended"


@pytest.fixture
async def agent(home, colab):
    """An agent that has paired the workspace."""
    async with Process.start(home) as agent:
        await agent.pair(colab)
        yield agent


async def statuses(home):
    found = json.loads((await typed(home, "status", "--json")).stdout)
    return [job["status"] for job in found["jobs"]]


@contextlib.asynccontextmanager
async def running(home, *words, terminal=None):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "colab_mcp", *words),
        cwd=home / "workspace",
        env=environment_in(home) | {"TERM": "xterm"},
        stdin=terminal or subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=terminal or subprocess.PIPE,
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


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
    await until(lambda: (home / "links").exists() and (home / "links").read_text(), 60)
    link = (home / "links").read_text().strip()
    assert "authuser=2" in link
    await Tab.dial(colab, *read_link(link))
    done = await run
    steps = "".join(f"step {step % 7}\n" for step in range(3000))  # Read with universal newlines.
    assert (done.returncode, done.stdout) == (3, f"{json.dumps(words)}\n{steps}")
    assert (home / "workspace/checkpoints/last.pt").read_text() == "weights"
    assert all(line.startswith("colab-mcp: ") for line in done.stderr.splitlines())
    assert "checkpoints/last.pt" in done.stderr
    assert "exit code 3" in done.stderr

    again = await typed(home, "run", "--", "cat", "checkpoints/last.pt")
    assert (again.returncode, again.stdout) == (0, "weights")
    assert len((home / "links").read_text().split()) == 1

    assert (await typed(home, "quit")).returncode == 0
    cells = len(colab.executed)
    assert (await typed(home, "logs")).stdout == "weights"
    assert sorted(await statuses(home)) == ["error", "ok"]
    assert (background_processes(home), len(colab.executed)) == ([], cells)


async def test_with_no_browser_run_prints_the_link_and_waits(home, colab):
    async with running(home, "run", "--no-open-browser", "--", "echo", "hello") as process:
        link = (await process.stderr.readline()).decode().split()[-1]
        await Tab.dial(colab, *read_link(link))
        assert (await process.stdout.read(), await process.wait()) == (b"hello\n", 0)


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
    assert "No job is running" in (await typed(home, "stop")).stderr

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
    assert (await typed(home, "quit", "--force")).returncode == 0
    assert await statuses(home) == ["unconfirmed"] * 2
    assert "unconfirmed" in (await typed(home, "logs", "-f")).stderr


@pytest.mark.parametrize("how", ["Ctrl-C", "closed pipe"])
async def test_with_no_terminal_the_job_is_left_running(home, agent, colab, how):
    command = "while [ ! -e ../go ]; do echo begun; sleep .1; done"
    async with running(home, "run", "--", "bash", "-c", command) as process:
        assert await process.stdout.readline() == b"begun\n"
        if how == "Ctrl-C":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout._transport.close()
        said = (await process.stderr.read()).decode()
        assert await process.wait() == (130 if how == "Ctrl-C" else 1)
    (job,) = (await agent.call("get_status"))["jobs"]
    assert job["status"] == "running"
    assert f"colab-mcp logs -f {job['runId']}" in said
    assert "Traceback" not in said


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", "stopped"), (b"\n", "running")])
async def test_on_a_terminal_there_is_progress_and_ctrl_c_asks(home, agent, answer, status):
    ours, theirs = pty.openpty()
    screen = bytearray()
    loop = asyncio.get_running_loop()
    loop.add_reader(ours, lambda: screen.extend(os.read(ours, 65536)))
    try:
        async with running(home, "run", "--", "bash", "-c", WAITS, terminal=theirs) as process:
            assert await process.stdout.readline() == b"begun\n"
            process.send_signal(signal.SIGINT)
            await until(lambda: b"[y/N]" in screen)
            os.write(ours, answer)
            assert await process.wait() == 130
    finally:
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)
    assert b"Syncing the project" in screen
    assert await statuses(home) == [status]


async def test_with_no_process_nothing_starts_one(home):
    codes = {"status": 0, "logs": 1, "stop": 1, "release": 1, "quit": 0}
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
    for command in ("run", "status", "logs", "stop", "release", "quit", "doctor"):
        assert f"\n  {command} " in shown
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
