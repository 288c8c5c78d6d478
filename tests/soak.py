"""A bounded, seeded soak of the real process on loopback: `just soak`."""

import asyncio
import contextlib
import itertools
import json
import random
import signal
import sys
import tempfile
from collections import Counter

import psutil
from websockets.exceptions import InvalidStatus

from tests.harness import Process, printed, until
from tests.standin import CannedKernel, Notebook, Tab, read_link

WORKERS = 4
# The command itself, with a signal that makes it write down how many tasks it has.
_COUNTING_TASKS = """
import asyncio, signal, sys
from colab_mcp.cli import main
report = lambda *_: print(len(asyncio.all_tasks()), file=sys.stderr, flush=True)
signal.signal(signal.SIGUSR1, report)
main()
"""


class Soak:
    def __init__(self, agent, seed):
        self.agent = agent
        self.random = random.Random(seed)
        self.notebook = Notebook(CannedKernel())
        self.notebook.before_call = self._sometimes_slow
        self.outcomes = Counter()
        self.calls = 0
        self.reconnects = 0
        self._names = (f"<{number}>" for number in itertools.count())

    async def run(self, calls, reconnects):
        """Returns (MiB, tasks, file descriptors) at rest after each fifth of the calls."""
        self.address = read_link((await self.agent.connect(openBrowser=False))["link"])
        await self._dial()
        samples = []
        for fifth in range(1, 6):
            while self.reconnects < reconnects * fifth // 5:
                share = calls * (self.reconnects + 1) // reconnects
                await asyncio.gather(
                    self._disturb(share), *(self._work(share) for _ in range(WORKERS))
                )
            samples.append(await self._at_rest())
        assert max(Counter(self.notebook.executed).values()) == 1, "a cell ran twice"
        await self.tab.close()
        await self.notebook.close()
        return samples

    async def _work(self, share):
        while self.calls < share:
            self.calls += 1
            tool, arguments = self._choose()
            call = asyncio.create_task(self.agent.checked(tool, **arguments))
            if self.random.random() < 0.03:
                asyncio.get_running_loop().call_later(self.random.random() / 200, call.cancel)
            await asyncio.wait([call], timeout=20)
            assert call.done(), f"{tool} hung"
            if call.cancelled():
                self.outcomes["cancelled"] += 1
            else:
                self._check(tool, arguments, call.result())

    def _choose(self):
        name, cells = next(self._names), self.notebook.cells
        cell_id = self.random.choice(cells).id if cells else "none"
        return self.random.choice(
            [
                ("run_code", {"code": name, "keep": self.random.random() < 0.5}),
                ("run_code", {"code": name, "waitSeconds": 0}),
                ("wait_for_run", {"runId": cell_id, "waitSeconds": 0}),
                ("stop_run", {"runId": cell_id}),
                ("add_text_cell", {"content": name}),
                ("move_cell", {"cellId": cell_id, "cellIndex": 0}),
                ("edit_cell", {"cellId": cell_id, "oldText": ">", "newText": "> "}),
                ("read_cell", {"cellId": cell_id}),
                ("get_cells", {"includeOutputs": True}),
                ("get_status", {}),
                *[("delete_cell", {"cellId": cell_id})] * (len(cells) // 5),
            ]
        )

    def _check(self, tool, arguments, result):
        """Each name is used once, so an answer to another call would show."""
        value = result["structuredContent"]
        self.outcomes["refused" if result.get("isError") else value.get("status", "done")] += 1
        assert "bug in the bridge" not in json.dumps(value)
        if tool == "run_code" and value.get("status") == "ok":
            assert printed(value).rstrip() == arguments["code"]
        cell = self.notebook.cell(value.get("newCellId") or arguments.get("cellId"))
        if cell and (text := arguments.get("content") or value.get("text")):
            assert cell.source.rstrip() == text.rstrip()

    async def _disturb(self, share):
        moment = self.random.randint(self.calls, share)
        await until(lambda: self.calls >= moment)
        token, port = self.address
        for stranger in (("wrong", port), (token, port, "https://example.org")):
            with contextlib.suppress(InvalidStatus):
                await Tab.dial(self.notebook, *stranger)
                raise AssertionError("a stranger got in")
        if self.random.random() < 0.5:
            self.tab.break_off()
        await self.tab.close()
        await self.agent.status_until(lambda status: not status["connected"])
        await self._dial()
        self.reconnects += 1

    async def _dial(self):
        self.tab = await Tab.dial(self.notebook, *self.address)
        await self.agent.status_until(lambda status: status["connected"])

    async def _sometimes_slow(self, tool, arguments):
        if self.random.random() < 0.02:
            await asyncio.sleep(self.random.random() / 20)

    async def _at_rest(self):
        await self.agent.run(next(self._names))
        await asyncio.sleep(1)  # Longer than any look or slow reply that is still out.
        process, stderr = psutil.Process(self.agent.process.pid), self.agent.folder / "stderr"
        stderr.write_text("")
        process.send_signal(signal.SIGUSR1)
        tasks = int(await until(lambda: stderr.read_text().strip()))
        return round(process.memory_info().rss / 2**20, 1), tasks, process.num_fds()


async def soak(calls, reconnects, seed=0):
    with tempfile.TemporaryDirectory() as folder:
        async with Process.start(folder, command=[sys.executable, "-c", _COUNTING_TASKS]) as agent:
            run = Soak(agent, seed)
            samples = await run.run(calls, reconnects)
            (log,) = (agent.folder / "logs").iterdir()
            assert "ERROR" not in log.read_text(), log.read_text()[-3000:]
    memory, tasks, descriptors = zip(*samples, strict=True)
    assert len(set(tasks)) == len(set(descriptors)) == 1, samples
    assert memory[-1] < memory[1] + 2, samples
    return run, samples


if __name__ == "__main__":
    done, at_rest = asyncio.run(soak(20_000, 500))
    print(f"{done.calls} calls, {done.reconnects} reconnects: {dict(done.outcomes)}")
    print(f"MiB, tasks and file descriptors after each fifth: {at_rest}")
