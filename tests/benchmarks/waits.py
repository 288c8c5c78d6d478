"""What waiting for a cell moves over the link, and whether the server stays responsive."""

import asyncio
import time

from tests.benchmarks.rig import paired, plot, seconds, sound, table, training_log
from tests.standin import CannedKernel, Notebook


class Printing(CannedKernel):
    """Prints a log in `steps` even parts, with `pause` seconds after each."""

    def __init__(self, text, steps, pause):
        super().__init__()
        self._parts = [
            text[len(text) * n // steps : len(text) * (n + 1) // steps] for n in range(steps)
        ]
        self._pause = pause

    async def execute(self, code, emit, cell_id=None):
        if code != "train":
            return await super().execute(code, emit)
        async with self._lock:
            emit("execute_input", {"execution_count": self.count + 1})
            for part in self._parts:
                emit("stream", {"name": "stdout", "text": part})
                await asyncio.sleep(self._pause)
            self.count += 1
            return self.count


async def _copies(steps, pause, wait):
    notebook = Notebook(Printing(training_log(3 * 10**6)[0]["text"], steps, pause))
    async with paired("ours", notebook) as agent:
        run = await agent.run("train", waitSeconds=wait)
        while run["status"] == "running":
            run = await agent.wait(run, waitSeconds=wait)
        assert run["status"] == "ok", run
        waited = notebook.bytes_sent
        await agent.read_all(run["runId"], "outputs")
        paged = notebook.bytes_sent
        await agent.call("get_cells", cellIndexStart=1, includeOutputs=True)
    copy = notebook.bytes_sent - paged
    return [f"{waited / copy:.1f}", f"{(paged - waited) / copy:.1f}"]


async def _images(count):
    async with paired("ours", Notebook(CannedKernel({"plots": plot(40_000) * count}))) as agent:

        async def see_all():
            run, offset = await sound(agent, "run_code", code="plots"), 20
            while offset and offset < count:
                page = await sound(
                    agent, "read_cell", cellId=run["runId"], part="images", offset=offset
                )
                offset = page.get("nextOffset")

        await see_all()
        bridge = agent.bridge
        before = sum(bridge.cpu_times()[:2])
        taken = await seconds(see_all, 15)
        busy = (sum(bridge.cpu_times()[:2]) - before) / 15
    return [str(count), f"{taken * 1000:.0f} ms", f"{busy * 1000:.0f} ms"]


async def _slowest_ping():
    """The page shares this process, so only pings that it didn't hold up are counted."""
    notebook, slowest = Notebook(CannedKernel({"log": training_log(30 * 10**6)})), 0
    async with paired("ours", notebook) as agent:
        running = asyncio.create_task(sound(agent, "run_code", code="log", waitSeconds=600))
        while not running.done():
            began, busy = time.perf_counter(), time.process_time()
            await agent.request("ping")
            slowest = max(slowest, time.perf_counter() - began - (time.process_time() - busy))
            await asyncio.sleep(0.005)
        await running
    return slowest


async def main():
    cases = {
        "Printed at once, then 15 s of work; one wait": (1, 15, 60),
        "The same; waits of 2 s": (1, 15, 2),
        "Printed over 15 s; one wait": (150, 0.1, 60),
        "Printed over 60 s; waits of 25 s": (600, 0.1, 25),
    }
    copies = await asyncio.gather(*(_copies(*case) for case in cases.values()))
    rows = [[name, *row] for name, row in zip(cases, copies, strict=True)]
    table(["A cell with a 3 MB log", "Copies to wait for it", "Copies to page it"], rows)
    rows = [await _images(count) for count in (20, 50, 100, 200)]
    table(["A cell's images, all seen", "Time", "The bridge's processor time"], rows)
    pings = sorted([await _slowest_ping() * 1000 for _ in range(9)])
    row = ["The slowest ping", *(f"{pings[n]:.0f} ms" for n in (4, 0, 8))]
    table(["While a 30 MB log is reported", "Median of nine", "Least", "Most"], [row])
