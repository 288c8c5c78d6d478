"""Time per call, start-up and memory, against the stock proxy."""

import asyncio
import itertools
import statistics
import time
from collections import defaultdict

from tests.benchmarks.rig import paired, plot, seconds, sound, started, table, training_log
from tests.standin import CannedKernel, Notebook

KINDS = ("ours", "stock", "stock --no-compression")
ROUNDS = 5


async def _round(kind):
    began = time.perf_counter()
    async with started(kind) as agent:
        await agent.request("tools/list")
        figures = {"Start to the first `tools/list`": time.perf_counter() - began}

    notebook = Notebook(
        CannedKernel({"plot": plot(190_000), "log": training_log(220_000), "x = 1": []})
    )
    cells = {source: notebook.append(source).id for source in ("small", "x = 1", "plot", "log")}
    edited, numbers = (
        [notebook.append(f"y = {n}\n" * 10).id for n in range(25)][-1],
        itertools.count(),
    )
    async with paired(kind, notebook) as agent:

        def move():
            return sound(agent, "move_cell", cellId=edited, cellIndex=10 + next(numbers) % 9)

        def update():
            return sound(agent, "update_cell", cellId=edited, content=f"y = {next(numbers)}")

        def run(source):
            return lambda: sound(agent, "run_code_cell", cellId=cells[source])

        async def first_run(source):
            notebook.cell(cells[source]).outputs = []
            notebook.cell(cells[source]).count = None
            await run(source)()

        await sound(agent, "get_cells")
        await seconds(move, 30)
        figures["`move_cell`"] = await seconds(move, 200)
        figures["`move_cell`, 50 at once"] = await seconds(
            lambda: asyncio.gather(*(move() for _ in range(50))), 9
        )
        figures["`update_cell`"] = await seconds(update, 200)
        figures["`run_code_cell`, a line of output"] = await seconds(run("small"), 200)
        figures["`run_code_cell`, a silent cell again"] = await seconds(run("x = 1"), 200)
        memory = _peak_memory(agent.process.pid)
        for source, what in (("plot", "a 190 kB plot"), ("log", "a 220 kB log")):
            figures[f"A run that returns {what}"] = await seconds(lambda s=source: first_run(s), 31)
            figures[f"The same {source} cell, run again"] = await seconds(run(source), 31)
    return {name: value * 1000 for name, value in figures.items()} | {
        "Peak memory after small calls": memory
    }


async def _floor():
    began = time.perf_counter()
    async with started("floor") as agent:
        await agent.request("tools/list")
        start = time.perf_counter() - began
        call = await seconds(lambda: sound(agent, "nothing"), 500)
        return start * 1000, call * 1000, _peak_memory(agent.process.pid)


def _peak_memory(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


async def main():
    samples = defaultdict(lambda: defaultdict(list))
    floors = []
    for _ in range(ROUNDS):
        floors.append(await _floor())
        for kind in KINDS:
            for name, value in (await _round(kind)).items():
                samples[name][kind].append(value)
    rows = []
    for name, by_kind in samples.items():
        ours, stock, bare = (statistics.median(by_kind[kind]) for kind in KINDS)
        unit = "MiB" if "memory" in name else "ms"
        rows.append(
            [
                name,
                f"{ours:.4g} {unit}",
                f"{stock:.4g} {unit}",
                f"**{ours / stock:.2f}x**",
                f"{ours / bare:.2f}x",
            ]
        )
    table(["Work", "Ours", "Stock", "Ratio", "Ratio, stock uncompressed"], rows)
    names = ("Start to the first `tools/list`", "`move_cell`", "Peak memory after small calls")
    ratios = [
        f"{statistics.median(floor) / statistics.median(samples[name]['stock']):.2f}x"
        for name, floor in zip(names, zip(*floors, strict=True), strict=True)
    ]
    table(["An empty FastMCP server", "Start", "A call", "Memory"], [["Ratio to stock", *ratios]])
