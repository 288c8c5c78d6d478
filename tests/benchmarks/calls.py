"""Time per call, start-up and memory, against the stock proxy."""

import asyncio
import contextlib
import itertools
import statistics
import time
from collections import defaultdict
from functools import partial

from tests.benchmarks.rig import paired, plot, seconds, sound, started, table, training_log
from tests.standin import CannedKernel, Notebook

KINDS = ("ours", "stock", "stock --no-compression")
ROUNDS, BURSTS = 5, 7
START, MOVE, MEMORY = (
    "Start to the first `tools/list`",
    "`move_cell`",
    "Peak memory after small calls",
)


async def _start(kind):
    began = time.perf_counter()
    async with started(kind) as agent:
        await agent.request("tools/list")
        return (time.perf_counter() - began) * 1000


async def _bench(kind, stack):
    """A paired process, its small works and its large ones, each with the calls in one burst."""
    notebook = Notebook(
        CannedKernel({"plot": plot(190_000), "log": training_log(220_000), "x = 1": []})
    )
    cells = {source: notebook.append(source).id for source in ("small", "x = 1", "plot", "log")}
    edited = [notebook.append(f"y = {n}\n" * 10).id for n in range(25)][-1]
    unrun = {
        source: [notebook.append(source).id for _ in range(5 * BURSTS)]
        for source in ("plot", "log")
    }
    agent, numbers = await stack.enter_async_context(paired(kind, notebook)), itertools.count()

    def move():
        return sound(agent, "move_cell", cellId=edited, cellIndex=10 + next(numbers) % 9)

    def update():
        return sound(agent, "update_cell", cellId=edited, content=f"y = {next(numbers)}")

    def run(source):
        return lambda: sound(agent, "run_code_cell", cellId=cells[source])

    async def first_run(source):
        await sound(agent, "run_code_cell", cellId=unrun[source].pop())

    await sound(agent, "get_cells")
    await seconds(move, 30)
    small = {
        MOVE: (move, 25),
        "`move_cell`, 50 at once": (lambda: asyncio.gather(*(move() for _ in range(50))), 1),
        "`update_cell`": (update, 25),
        "`run_code_cell`, a line of output": (run("small"), 25),
        "`run_code_cell`, a silent cell again": (run("x = 1"), 25),
    }
    large = {}
    for source, what in (("plot", "a 190 kB plot"), ("log", "a 220 kB log")):
        large[f"A run that returns {what}"] = partial(first_run, source), 5
        large[f"The same {source} cell, run again"] = run(source), 5
    return agent, small, large


async def _take_turns(works_by_kind, samples):
    """Short bursts in turn, so that a slow moment of the machine falls on every kind."""
    for name in works_by_kind["ours"]:
        for _, kind in itertools.product(range(BURSTS), KINDS):
            samples[name][kind].append(await seconds(*works_by_kind[kind][name]) * 1000)


async def _round(samples):
    for kind in KINDS:
        samples[START][kind].append(await _start(kind))
    async with contextlib.AsyncExitStack() as stack:
        agents, small, large = {}, {}, {}
        for kind in KINDS:
            agents[kind], small[kind], large[kind] = await _bench(kind, stack)
        await _take_turns(small, samples)
        memory = {kind: _peak_memory(agent) for kind, agent in agents.items()}
        await _take_turns(large, samples)
    for kind in KINDS:
        samples[MEMORY][kind].append(memory[kind])


async def _floor():
    began = time.perf_counter()
    async with started("floor") as agent:
        await agent.request("tools/list")
        start = time.perf_counter() - began
        call = await seconds(lambda: sound(agent, "nothing"), 500)
        return start * 1000, call * 1000, _peak_memory(agent)


def _peak_memory(agent):
    """Of the relay and the background process together, where there are two."""
    return sum(map(_peak_memory_of, {agent.process.pid, agent.bridge.pid}))


def _peak_memory_of(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


async def main():
    samples = defaultdict(lambda: defaultdict(list))
    floors = []
    for _ in range(ROUNDS):
        floors.append(await _floor())
        await _round(samples)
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
    ratios = [
        f"{statistics.median(floor) / statistics.median(samples[name]['stock']):.2f}x"
        for name, floor in zip((START, MOVE, MEMORY), zip(*floors, strict=True), strict=True)
    ]
    table(["An empty FastMCP server", "Start", "A call", "Memory"], [["Ratio to stock", *ratios]])
