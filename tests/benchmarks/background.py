"""What the background process saves, and what its relay costs, against the stock proxy."""

import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.benchmarks.rig import seconds, sound, started, table
from tests.harness import Process, end_background, typed
from tests.standin import Notebook, RealKernel

ROUNDS, RESTARTS = 7, 3


async def _restarts(folder, *flags):
    """The clicks that it takes to go on after each kill, and the calls to find the job."""
    notebook, clicks, calls = Notebook(RealKernel(folder, "colab")), 0, 0
    try:
        async with Process.start(folder, *flags, leaves=True) as agent:
            await agent.pair(notebook)
            job = await agent.call("start_job", command="sleep 600", waitSeconds=2)
        for _ in range(RESTARTS):
            async with Process.start(folder, *flags, leaves=True) as agent:
                status = await sound(agent, "get_status")
                calls += 1
                if not status["connected"]:
                    await agent.pair(notebook)
                    status = await sound(agent, "get_runtime_info")
                    clicks, calls = clicks + 1, calls + 2
                found = {each["runId"]: each["status"] for each in status["jobs"]}
                assert found[job["runId"]] == "running"
    finally:
        await end_background(folder)
        await notebook.close()
        await notebook.kernel.close()
    return [str(clicks), f"{calls / RESTARTS:g}"]


async def _to_first_list(starting):
    began = time.perf_counter()
    async with starting as agent:
        await agent.request("tools/list")
        return time.perf_counter() - began


async def _round(folder, samples):
    async def status():
        assert (await typed(folder, "status")).returncode == 0

    samples["stock"].append(await _to_first_list(started("stock")))
    start = "Start to the first `tools/list`"
    samples[f"{start}, with no process up"].append(await _to_first_list(started("ours")))
    async with Process.start(folder):
        second = Process.start(folder, leaves=True)
        samples[f"{start}, with the process up"].append(await _to_first_list(second))
        samples["`colab-mcp status`, with the process up"].append(await seconds(status))
    samples["`colab-mcp status`, with no process up"].append(await seconds(status))


async def main():
    rows, samples = [], defaultdict(list)
    for name, flags in (("The default", []), ("`--no-background`", ["--no-background"])):
        with tempfile.TemporaryDirectory() as folder:
            rows.append([name, *await _restarts(Path(folder), *flags)])
    table(["Three client restarts during a job", "Clicks", "Calls each, to find it running"], rows)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(ROUNDS):
            await _round(Path(folder), samples)
    times = {name: statistics.median(taken) * 1000 for name, taken in samples.items()}
    stock = times.pop("stock")
    rows = [[name, f"{ms:.0f} ms", f"**{ms / stock:.2f}x**"] for name, ms in times.items()]
    table(["Work", "Time", f"Ratio to stock's start ({stock:.0f} ms)"], rows)
