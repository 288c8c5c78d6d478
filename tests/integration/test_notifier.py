import asyncio
import json

import psutil
import pytest

from colab_mcp.adapters.local.notifier import CommandNotifier
from colab_mcp.container import Container
from colab_mcp.flags import ServerFlags, parse_flags
from tests.harness import until

JOB = {"runId": "job-1", "command": "echo $(touch ran) 'é'", "status": "ok"}
LARGE = {"note": "x" * 10**6}


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_the_flags_command_gets_the_job_on_stdin_and_prints_nowhere(workspace, capfd):
    flags = ["--workspace", str(workspace), "--notify", "tee told; echo noise >&2"]
    await Container(settings=parse_flags(ServerFlags, flags)).notifier().tell(JOB)
    assert json.loads((workspace / "told").read_text()) == JOB
    assert [path.name for path in workspace.iterdir()] == ["told"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("job", [JOB, LARGE], ids=["small", "large"])
@pytest.mark.parametrize(
    ("command", "logged"),
    [(None, []), ("true", []), ("exit 3 # key", ["the --notify command exited with 3"])],
)
async def test_a_command_that_fails_or_reads_nothing_raises_nothing(
    tmp_path, caplog, command, logged, job
):
    await CommandNotifier(command, tmp_path / "not made yet").tell(job)
    assert caplog.messages == logged


@pytest.mark.parametrize("job", [JOB, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("how", ["exits", "hangs", "is cancelled"])
async def test_no_process_is_left_behind(workspace, caplog, how, job):
    command = "sleep 100 & echo $! > pid" + ("" if how == "exits" else "; wait")
    notifier = CommandNotifier(command, workspace, timeout=2 if how == "hangs" else 100)
    telling, file = asyncio.create_task(notifier.tell(job)), workspace / "pid"
    child = int(await until(lambda: file.exists() and file.read_text()))
    if how == "is cancelled":
        telling.cancel()
    await until(lambda: telling.done() and has_ended(child))
    assert telling.cancelled() or telling.result() is None
    assert ("was ended" in caplog.text) == (how == "hangs")
