"""What a whole training costs, from the first call to the released machine."""

import asyncio
import itertools
import json
import tempfile
from pathlib import Path

from tests.benchmarks.rig import table
from tests.harness import Process, end_background, typed, until, write
from tests.standin import Notebook, RealKernel, Tab, read_link

STEPS, SAVE_EVERY = 1200, 300
LOSSES_AT = (450, 890, 920)
"""Half way between two saves, just before one, and while one is on its way home."""
TRAIN = f"""\
import os, pathlib, sys, time

last, draft = pathlib.Path("out/last.pt"), pathlib.Path("draft")
last.parent.mkdir(exist_ok=True)
done = int(last.read_bytes()[:8]) if last.exists() else 0
for step in range(done + 1, {STEPS} + 1):
    time.sleep(0.1)
    print(f"step {{step}} loss {{1 / step:.4f}}", flush=True)
    with open(sys.argv[1], "a") as steps:
        print(step, file=steps)
    if step % {SAVE_EVERY} == 0:
        draft.write_bytes(b"%8d" % step + os.urandom(10**7))
        draft.replace(last)
"""


class Training:
    def __init__(self, folder):
        self.folder, self.calls, self.text = folder, 0, 0
        self.notebook = Notebook(RealKernel(folder / "colab"))
        self.notebook.switches.latency, self.notebook.switches.bytes_per_second = 0.1, 4_000_000
        self.command = ["python", "train.py", str(folder / "steps")]
        write(folder, {"workspace/train.py": TRAIN.encode(), "steps": b"", "links": b""})

    def steps(self):
        """Each step that was run, on any machine."""
        return list(map(int, (self.folder / "steps").read_text().split()))

    def links(self):
        """Each is a page that opened, with a dialog to click."""
        return (self.folder / "links").read_text().split()

    async def by_an_agent(self):
        async with Process.start(self.folder) as agent:

            async def call(tool, **arguments):
                blocks = (await agent.checked(tool, **arguments))["content"]
                self.calls += 1
                self.text += sum(len(block["text"].encode()) for block in blocks)
                return json.loads(blocks[0]["text"])

            await call("open_colab_browser_connection")
            await call("sync_project", pull=["out/"])
            options = {"restarts": len(LOSSES_AT), "releaseWhenDone": True, "waitSeconds": 0}
            job = await call("start_job", command=" ".join(self.command), **options)
            await until(lambda: "released" in self.notebook.kernel.losses.values(), 600)
            assert (await call("wait_for_run", runId=job["runId"]))["status"] == "ok"

    async def by_the_command(self):
        flags = ["--pull", "out/", "--restarts", str(len(LOSSES_AT)), "--release-when-done"]
        done = await typed(self.folder, "run", *flags, "--detach", "--", *self.command)
        self.calls, self.text = 1, len(done.stdout + done.stderr)
        await until(lambda: "released" in self.notebook.kernel.losses.values(), 600)

    async def play_colab(self, losses_at):
        await Tab.dial(self.notebook, *read_link((await until(self.links, 60))[0]))
        for step in losses_at:
            await until(lambda step=step: step in self.steps()[-20:], 600)
            await self.notebook.kernel.replace_machine()


async def cost(interface, losses_at):
    with tempfile.TemporaryDirectory() as folder:
        training = Training(Path(folder))
        try:
            await asyncio.gather(interface(training), training.play_colab(losses_at))
        finally:
            await end_background(training.folder)
            await training.notebook.close()
            await training.notebook.kernel.close()
        assert int((training.folder / "workspace/out/last.pt").read_bytes()[:8]) == STEPS
        steps = training.steps()
        lost = [last - first + 1 for last, first in itertools.pairwise(steps) if first <= last]
        return [
            str(len(training.links())),
            str(training.calls),
            f"{training.text / 1000:.1f} kB",
            f"{training.notebook.bytes_sent / 10**6:.0f} MB",
            ", ".join(map(str, lost)) or "0",
        ]


async def main():
    cases = {
        "By an agent": (Training.by_an_agent, ()),
        "By an agent, on four machines": (Training.by_an_agent, LOSSES_AT),
        "By `colab-mcp run`, on four machines": (Training.by_the_command, LOSSES_AT),
    }
    costs = await asyncio.gather(*(cost(*case) for case in cases.values()))
    head = ["A training", "Clicks", "Calls", "Text", "From the machine", "Steps lost"]
    table(head, [[name, *row] for name, row in zip(cases, costs, strict=True)])
