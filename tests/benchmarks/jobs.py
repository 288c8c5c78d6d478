"""What looking after a job costs: bytes on the link, waits behind a turn, and growth."""

import asyncio
import json
import os
import tempfile
from unittest import mock

import psutil
from fastmcp import Client

from colab_mcp import ColabSessionProxy, Settings
from colab_mcp.domain.timings import Timings
from tests.benchmarks.rig import paired, seconds, sound, table
from tests.harness import ClientAgent, printed, until, write
from tests.standin import Notebook, RealKernel

TURNS_AN_HOUR = round(3600 / Timings().turn)
KEPT = """import linecache
manager = get_ipython().history_manager
print(sum(map(len, (In, manager.input_hist_raw, manager._input_hist_cells, linecache.cache))))"""


async def _minute(notebook):
    """Both ways, as JSON."""
    calls, sent = len(notebook.calls), notebook.bytes_sent
    await asyncio.sleep(60)
    asked = sum(len(json.dumps(call)) + 70 for call in notebook.calls[calls:])
    return f"{(asked + notebook.bytes_sent - sent) / 1000:.0f} kB"


async def _quiet(notebook):
    async with paired("ours", notebook) as agent:
        write(agent.folder / "workspace", {"m.py": b""})
        await sound(agent, "sync_project", pull=["out/"])
        write(notebook.kernel.content / "workspace", {f"out/{n}": b"%d" % n for n in range(2000)})
        await sound(agent, "sync_project", waitSeconds=120)
        await agent.call("start_job", command="echo begun; sleep 999", waitSeconds=0)
        yield ["A quiet job with 2,000 results: its first minute", await _minute(notebook)]
        await asyncio.sleep(5)
        yield ["The same: a later minute", await _minute(notebook)]

        async def cell():
            await sound(agent, "run_code", code="pass", keep=False)

        yield ["A cell after a quiet minute", f"{await seconds(cell):.1f} s"]
        waits = []
        for pause in (0.5, 3, 6, 7, 8):
            await asyncio.sleep(pause)
            waits.append(await seconds(cell))
        yield ["The slowest of five cells after that", f"{max(waits):.1f} s"]


async def _hours(notebook, folder):
    """As many turns as the hours have, with no pause in any. The bridge shares this process."""
    proxy = ColabSessionProxy(Settings(workspace=folder, keep_awake=False))
    proxy.container.timings.override(Timings(turn=0, quick_turn=0, pull=0))
    async with proxy, Client(proxy.server, mode="legacy") as client:
        agent = ClientAgent(client)
        await agent.pair(notebook)
        write(proxy.container.workspace().root, {"m.py": b""})
        await sound(agent, "sync_project", pull=["out/"])
        await agent.call("start_job", command="while sleep 1; do date; done", waitSeconds=0)
        for hour in range(1, 13):
            await until(lambda: len(notebook.executed) >= 2 * TURNS_AN_HOUR, 600)
            for seen in (
                notebook.executed,
                notebook.calls,
                notebook.methods,
                notebook.kernel.executions,
            ):
                seen.clear()  # The stand-in's own lists would pass for the bridge's growth.
            if hour in (1, 12):
                entries = printed(await agent.run(KEPT, keep=False)).strip()
                sizes = [
                    psutil.Process(pid).memory_info().rss >> 20
                    for pid in (None, notebook.kernel.pid)
                ]
                yield [
                    f"After the turns of {hour} h: bridge; kernel; history entries; cells",
                    f"{sizes[0]} MiB; {sizes[1]} MiB; {entries}; {len(notebook.cells)}",
                ]


async def main():
    for measure in (lambda notebook, _: _quiet(notebook), _hours):
        with tempfile.TemporaryDirectory() as folder:
            notebook = Notebook(RealKernel(folder))
            with mock.patch.dict(os.environ, XDG_STATE_HOME=f"{folder}/state"):
                rows = [row async for row in measure(notebook, f"{folder}/workspace")]
            await notebook.close()
            await notebook.kernel.close()
        table(["A job", "Cost"], rows)
