"""The server under a simulation, watched for hangs, bugs and growth."""

import asyncio
import contextlib
import json
import signal
import sys
import tempfile

import psutil

from tests.harness import Process, until

PATIENCE = 60
# The command itself, with a signal that makes it write down how many tasks it has.
_COUNTING_TASKS = """
import asyncio, signal, sys
from colab_mcp.cli import main
from colab_mcp.container import Container, Timings
Container.timings.override(Timings(**{timings}))
report = lambda *_: print(len(asyncio.all_tasks()), file=sys.stderr, flush=True)
signal.signal(signal.SIGUSR1, report)
main()
"""


def start_server(folder, **timings):
    """One process that does it all, so that killing it is a restart and its size is the whole."""
    command = [sys.executable, "-c", _COUNTING_TASKS.format(timings=timings)]
    return Process.start(folder, command=command, env={"COLAB_MCP_BACKGROUND": "false"})


def check_log(agent):
    for log in (agent.folder / "logs").iterdir():
        _, error, rest = log.read_text().partition("ERROR")
        assert not error, f"the server logged an error: {rest[:3000]}"


@contextlib.asynccontextmanager
async def server():
    with tempfile.TemporaryDirectory() as folder:
        async with start_server(folder) as agent:
            try:
                yield agent
            finally:  # If the server has crashed, this says so better than the call that failed.
                check_log(agent)


async def attempt(agent, tool, arguments, cancel_after=None):
    """The result's object, with the status `refused` or `cancelled` for a call that was."""
    call = asyncio.create_task(agent.checked(tool, **arguments))
    if cancel_after is not None:
        asyncio.get_running_loop().call_later(cancel_after, call.cancel)
    try:
        await asyncio.wait([call], timeout=PATIENCE)
        assert call.done(), f"{tool} hung"
    finally:
        call.cancel()
    if call.cancelled():
        return {"status": "cancelled"}
    value = call.result()["structuredContent"]
    assert "bug in the bridge" not in json.dumps(value), value
    return value | {"status": "refused"} if call.result().get("isError") else value


async def at_rest(agent, earlier):
    """MiB, tasks and file descriptors, once the polls and slow replies that are out have ended."""
    process, stderr = psutil.Process(agent.process.pid), agent.folder / "stderr"
    if not earlier:
        await asyncio.sleep(0.3)
    for _ in range(100):
        stderr.write_text("")
        process.send_signal(signal.SIGUSR1)
        tasks = int(await until(lambda: stderr.read_text().strip("\0\n")))
        sample = round(process.memory_info().rss / 2**20, 1), tasks, process.num_fds()
        if not earlier or _has_no_more(sample, earlier[0]):
            break
        await asyncio.sleep(0.05)
    return sample


def check_growth(samples, mebibytes):
    """Memory counts from the second sample on, since code is imported on first use."""
    assert all(_has_no_more(sample, samples[0]) for sample in samples), samples
    assert samples[-1][0] < samples[1][0] + mebibytes, samples


def _has_no_more(sample, first):
    return sample[1] <= first[1] and sample[2] <= first[2]
