"""What looking after a job costs: bytes on the link, waits behind a turn, and growth."""

import asyncio
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import psutil

from colab_mcp.domain.timings import Timings
from tests.benchmarks.rig import paired, sound, table
from tests.harness import Process, printed, until, write
from tests.standin import Notebook, RealKernel

LATENCY = 0.1
# Each turn is followed by a look for results.
STEPS_AN_HOUR = 2 * round(3600 / Timings().turn)
# It leaves out its own entries.
HISTORIES = """import linecache
manager = get_ipython().history_manager
kept = (*In, *manager.input_hist_raw, *manager._input_hist_cells, *linecache.cache.values())
print(sum("get_ipython().history_manager" not in str(entry) for entry in kept))"""


@contextlib.asynccontextmanager
async def _notebook():
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(RealKernel(folder))
        try:
            yield notebook
        finally:
            await notebook.close()
            await notebook.kernel.close()


async def _start_a_quiet_job(agent, notebook):
    write(agent.folder / "workspace", {"m.py": b""})
    await sound(agent, "sync_project", pull=["out/"])
    write(notebook.kernel.content / "workspace", {f"out/{n}": b"%d" % n for n in range(2000)})
    await sound(agent, "sync_project", waitSeconds=120)
    await agent.call("start_job", command="echo begun; sleep 999", waitSeconds=0)
    notebook.switches.latency = LATENCY


async def _minute(notebook):
    """Both ways, as JSON."""
    calls, sent = len(notebook.calls), notebook.bytes_sent
    await asyncio.sleep(60)
    asked = sum(len(json.dumps(call)) + 70 for call in notebook.calls[calls:])
    return f"{(asked + notebook.bytes_sent - sent) / 1000:.0f} kB"


async def _bytes():
    async with _notebook() as notebook, paired("ours", notebook) as agent:
        await _start_a_quiet_job(agent, notebook)
        return [
            ["Its first minute", await _minute(notebook)],
            ["The next", await _minute(notebook)],
        ]


async def _worst_wait(notebook, run):
    """From the worst moment, at which a turn has just begun, until the cell reaches the kernel."""

    def turns():
        shown = "".join(output.get("text", "") for output in notebook.cells[-1].outputs)
        return "$ echo begun" in shown and len(notebook.executed)

    earlier = len(notebook.executed)
    await until(lambda: turns() > earlier)
    seen, began = len(notebook.kernel.executions), time.perf_counter()
    running = asyncio.ensure_future(run())
    await until(lambda: any(each.source == "pass" for each in notebook.kernel.executions[seen:]))
    waited = time.perf_counter() - began
    await running
    return waited


async def _waits():
    async with _notebook() as notebook, paired("ours", notebook) as agent:
        theirs = notebook.append("pass")
        await _start_a_quiet_job(agent, notebook)
        runs = {
            "A call": lambda: sound(agent, "run_code", code="pass", keep=False),
            "The user's own cell": lambda: notebook.execute(theirs),
        }
        await asyncio.sleep(Timings().attention + 1)
        waited = await _worst_wait(notebook, runs["A call"])
        rows = [["A call's longest wait, after a quiet minute", f"{waited:.1f} s"]]
        for name, run in runs.items():
            waits = []
            for _ in range(3):
                await asyncio.sleep(4)  # The turns that follow a call are shorter still.
                waits.append(await _worst_wait(notebook, run))
            rows.append([f"{name}, at worst, if the kernel is in use", f"{max(waits):.2f} s"])
        return rows


async def _sizes(agent, notebook):
    entries = printed(await agent.run(HISTORIES, keep=False)).strip()
    held = (await sound(agent, "weigh"))["bytes"]
    pids = agent.process.pid, notebook.kernel.pid
    resident = [f"{psutil.Process(pid).memory_info().rss >> 20} MiB" for pid in pids]
    return [f"{held / 2**20:.2f} MiB", *resident, entries, str(len(notebook.cells))]


async def _hours():
    """As many steps as the hours have. The bridge has a process of its own."""
    command, rows = [sys.executable, Path(__file__).with_name("hurried_bridge.py")], []
    with tempfile.TemporaryDirectory() as folder:
        async with _notebook() as notebook, Process.start(folder, command=command) as agent:
            await agent.pair(notebook)
            write(agent.folder / "workspace", {"m.py": b""})
            await sound(agent, "sync_project", pull=["out/"])
            await agent.call("start_job", command="while sleep 1; do date; done", waitSeconds=0)
            await _sizes(agent, notebook)  # The first use of a tool loads its code.
            for hours in (1, 12):
                await until(lambda n=hours * STEPS_AN_HOUR: len(notebook.executed) >= n, 1800)
                rows.append([f"{hours} h", *await _sizes(agent, notebook)])
    return rows


async def main():
    sent, waits = await asyncio.gather(_bytes(), _waits())  # Both mostly sleep.
    table(
        [f"A quiet job with 2,000 results, on a {LATENCY * 1000:.0f} ms page", "Cost"], sent + waits
    )
    head = ["After the turns of", "The bridge's objects", "Bridge", "Kernel", "History entries"]
    table([*head, "Cells"], await _hours())
