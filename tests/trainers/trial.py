"""One training: started once by `colab-mcp run`, then left alone while things go wrong."""

import asyncio
import contextlib
import json
import random
import re
import shlex
import sys
import time
from itertools import pairwise

import psutil

from tests.harness import end_background, environment_in, until
from tests.simulation.server import check_log
from tests.standin import Notebook, RealKernel, Tab, read_link
from tests.trainers import moments

STEP_SECONDS = 0.1
"""What each step waits, in place of a GPU's work."""
_LINKS = [500_000, 1_000_000, 2_000_000]
_PATIENCE = 400
_STEP = re.compile(r"step (\d+) done")


class Trial:
    def __init__(self, trainer, seed, folder):
        self.trainer = trainer
        self.folder = folder
        self.workspace = folder / "workspace"
        self.kernel = RealKernel(folder / "colab")
        self.notebook = Notebook(self.kernel)
        self.story = []
        self.strikes = []
        """Each fault, with the moment at which it really struck."""
        self.steps_lost = []
        """For each machine that went while it trained: how many steps were done again."""
        self._dice = random.Random(f"{trainer.name} {seed}")
        self._steps_by_machine = {}
        self._client = None
        self._began = time.monotonic()

    @property
    def is_over(self):
        notice = self.folder / "notice"
        return notice.exists() and notice.stat().st_size > 0

    @property
    def has_exited(self):
        """Whether the trainer on this machine has written its final weights, or failed."""
        return self.is_over or any(self.kernel.content.glob(f"*/{self.trainer.weights}"))

    def last_step(self):
        """On this machine, or 0."""
        logs = self.kernel.home.glob(".colab-mcp/jobs/*/log")
        with contextlib.suppress(FileNotFoundError):  # The machine may be going.
            if steps := [int(step) for log in logs for step in _STEP.findall(log.read_text())]:
                self._steps_by_machine[self.kernel.machines] = steps
                return steps[-1]
        return 0

    def trainer_process(self):
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                is_trainer = process.cmdline() == ["python", *self.trainer.arguments]
                if is_trainer and process.environ()["STANDIN_ACCOUNT"] == str(self.kernel.root):
                    return process
        return None

    async def until(self, condition):
        """Or until the job is over."""
        deadline = time.monotonic() + _PATIENCE
        while not (condition() or self.is_over):
            assert time.monotonic() < deadline, "it stalls"
            await asyncio.sleep(0.1)

    async def run(self, weights):
        """`weights` are those of an unbroken run."""
        try:
            await self._start()
            for fault, moment in self._plan():
                async with moment(self, random.Random(self._dice.random())) as has_come:
                    if not (self.is_over or self._is_released):
                        self.strikes.append(
                            (fault.__name__, moment.__name__ if has_come else "another time")
                        )
                        self._tell(f"{' at '.join(self.strikes[-1])}, step {self.last_step()}")
                        await fault()
            await self.until(lambda: self.last_step() < 0)
            await self._check(weights)
        finally:
            await self.kill_client()
            await end_background(self.folder)
            await self.notebook.close()
            await self.kernel.close()

    async def replace_machine(self):
        await self.kernel.replace_machine()

    async def kill_kernel(self):
        await self.kernel.crash()

    async def kill_client(self):
        if self._client and self._client.returncode is None:
            self._client.kill()
            await self._client.wait()

    @property
    def _is_released(self):
        return self.kernel.losses.get(self.kernel.machines) == "released"

    def _plan(self):
        """Each of the three faults, at a save, a pull or a step; and then perhaps one more."""
        dice = self._dice
        faults = dice.sample([self.replace_machine, self.kill_kernel, self.kill_client], 3)
        when = [moments.mid_save, moments.mid_pull, moments.mid_step]
        plan = [(fault, dice.choices(when, [2, 2, 1])[0]) for fault in faults]
        fault = dice.choice([self.replace_machine, self.replace_machine, self.kill_kernel])
        moment = dice.choice([*when, moments.mid_restart, moments.last_pull])
        place = faults.index(self.replace_machine) + 1
        plan.insert(len(plan) if moment is moments.last_pull else place, (fault, moment))
        return plan

    async def _start(self):
        self.trainer.check_out(self.workspace)
        switches, links = self.notebook.switches, self.folder / "links"
        switches.bytes_per_second, switches.latency = self._dice.choice(_LINKS), 0.03
        self.kernel.restart_delay = self._dice.choice([0, 3])
        self._tell(f"the link carries {switches.bytes_per_second} bytes a second")
        notify = shlex.join(["sh", "-c", f"cat > {shlex.quote(str(self.folder / 'notice'))}"])
        with (self.folder / "stdout").open("w") as out, (self.folder / "stderr").open("w") as err:
            self._client = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "colab_mcp", "run", *self.trainer.options),
                *("--restarts", "5", "--release-when-done", "--notify", notify),
                *("--env", f"STEP_SECONDS={STEP_SECONDS}", "--", "python", *self.trainer.arguments),
                cwd=self.workspace,
                env=environment_in(self.folder),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        link = await until(lambda: links.exists() and links.read_text().strip(), _PATIENCE)
        await Tab.dial(self.notebook, *read_link(link))
        await self.until(lambda: self.last_step() or self._client.returncode is not None)
        assert self.last_step(), f"it didn't start: {(self.folder / 'stderr').read_text()}"

    async def _check(self, weights):
        notice = json.loads((self.folder / "notice").read_text())
        self._tell(f"{notice['status']}, with {notice.get('restarts', 0)} restarts")
        assert notice["status"] == "ok", f"the job didn't end well: {notice}"
        home = self.workspace / self.trainer.weights
        assert home.exists(), "the final weights aren't home"
        assert home.read_bytes() == weights, "the final weights differ from an unbroken run's"
        await asyncio.sleep(2)  # A stray cell would have started another machine by then.
        assert not self.kernel.has_machine, "a machine was left running"
        assert self._is_released, "the last machine wasn't released"
        check_log(self)
        runs = list(self._steps_by_machine.values())
        self.steps_lost = [old[-1] + 1 - new[0] for old, new in pairwise(runs)]

    def _tell(self, line):
        self.story.append(f"{time.monotonic() - self._began:6.1f} {line}")
