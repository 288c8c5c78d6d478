"""The machine behind the notebook: a real IPython kernel."""

import asyncio
import contextlib
import importlib.metadata
import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from packaging.version import Version

from tests.standin import gpu
from tests.standin.machine import BIN, CONTENT, HOME, TMP, Machine, outside
from tests.standin.reclaiming import until_reclaimed
from tests.standin.switches import MachineSwitches

# The command-line arguments of each kind of kernel.
FLAVOURS = {
    "colab": [
        "--IPKernelApp.kernel_class=colab_like.Kernel",
        "--HistoryManager.hist_file=:memory:",
    ],
    "plain": [],
    "newest": [],  # A local runtime's. `just newest-kernel` makes its environment.
}
_HAS_NEWEST = Version(importlib.metadata.version("ipython")) >= Version("9.8")
INSTALLED_FLAVOURS = ["newest"] if _HAS_NEWEST else ["colab", "plain"]
# How long a cell has to end, between a restart's interrupt and its kill.
_SHUTDOWN_SECONDS = 1

both_kernels = pytest.mark.parametrize("flavour", INSTALLED_FLAVOURS)
"""Runs a test that uses the `colab` fixture on each kind of kernel that this environment has."""


@dataclass
class Execution:
    """What really became of one cell that reached a kernel."""

    source: str
    cell_id: str | None
    machine: int
    started_machine: bool
    ending: str | None = None  # "ended" or "died"; None while it runs.
    error: str | None = None  # The name of the exception that it showed.
    was_interrupted: bool = False


class RealKernel:
    """Starts on the first run, as Colab allocates a machine. Each machine is a new folder.

    Notebooks may share one. A kernel that dies comes back by itself, after `restart_delay`.
    `content`, `home`, `tmp` and `bin` are where a test finds the present machine's folders. Code
    on any machine sees them as `CONTENT`, `HOME`, `TMP` and `BIN`.
    """

    def __init__(self, root, flavour=INSTALLED_FLAVOURS[0], switches=None):
        assert flavour in INSTALLED_FLAVOURS, f"This environment has no {flavour} kernel."
        self.root = Path(root)
        self.flavour = flavour
        self.switches = switches or MachineSwitches()
        self.machines = 0
        self.notebooks = []
        self.executions = []
        self.losses = {}
        """Why each machine went: "released", "replaced", "idle", "no tab" or "age"."""
        self.accelerator = None
        self.restart_delay = 0.0
        self._account = {
            "secrets": {},
            "drive": {"fails": False, "seconds": 0},
            "gpu": {"percent": 0, "mebibytes": 0},
        }
        self._machine = self._process = None
        self._lock = asyncio.Lock()
        self._idle = asyncio.Event()
        self._restarting = self._releasing = self._reclaiming = self._closing = None

    @property
    def machine(self):
        return self.root / f"machine{self.machines}"

    @property
    def content(self):
        return self.outside(CONTENT)

    @property
    def home(self):
        return self.outside(HOME)

    @property
    def tmp(self):
        return self.outside(TMP)

    @property
    def bin(self):
        return self.outside(BIN)

    def outside(self, path):
        """Where a test finds what the present machine has at `path`."""
        return outside(self.machine, path)

    @contextlib.contextmanager
    def open(self, path, *arguments):
        """As `path.open(...)`, but so that the machine sees a process with that file open."""
        with path.open(*arguments) as file, self._machine.visitor(holds=file):
            yield file

    @contextlib.contextmanager
    def small_disk(self, path):
        """Mount 1 MiB at the machine's `path`, and give the place where a test sees into it."""
        self.outside(path).mkdir(exist_ok=True)
        with self._machine.visitor(small_disk=path) as pid:
            yield outside(Path(f"/proc/{pid}/root"), path)

    @property
    def has_machine(self):
        """Whether a run would use the present machine, and not start another."""
        return bool(self._machine and not self._releasing)

    @property
    def pid(self):
        return self._process.pid

    @property
    def is_busy(self):
        return self._lock.locked()

    @property
    def is_down(self):
        return bool(self._restarting and not self._restarting.done())

    @property
    def drive_flushes(self):
        """Each call of `drive.flush_and_unmount`, as "started", "flushed" or "failed"."""
        calls = sorted(self.root.glob("drive-flush-*"))
        return [call.suffix.removeprefix(".") for call in calls]

    def set_drive(self, *, fails=False, seconds=0):
        """Make `drive.flush_and_unmount` fail, or take time. A call under way follows suit."""
        self._account["drive"] = {"fails": fails, "seconds": seconds}
        self._save_account()

    def set_gpu_use(self, percent, mebibytes=0):
        self._account["gpu"] = {"percent": percent, "mebibytes": mebibytes}
        self._save_account()

    def set_secret(self, name, value, access=True, *, seconds=0):
        """Put a secret in the panel. The user takes `seconds` to answer; with None, never does."""
        # It is encoded so that a test can search the disk for a leak of the value.
        encoded = value.encode().hex()
        self._account["secrets"][name] = {"hex": encoded, "access": access, "seconds": seconds}
        self._save_account()

    async def execute(self, code, emit, cell_id=None):
        """Pass each message to `emit`, and return the count; None if the kernel died."""
        metadata = {"colab": {"cell_id": cell_id}} if cell_id and self.flavour == "colab" else {}
        async with self._lock:
            machines = self.machines
            # After `unassign()` the page has let go of the machine, though it may still be there.
            if self._releasing:
                await self.replace_machine()
            while self.is_down or not self._process:
                await self._come_up()
            execution = Execution(code, cell_id, self.machines, self.machines > machines)
            self.executions.append(execution)

            def note_and_emit(kind, content):
                execution.error = content["ename"] if kind == "error" else execution.error
                emit(kind, content)

            self._reclaiming = self._reclaiming or asyncio.create_task(self._reclaim())
            self._idle.clear()
            try:
                count = await self._process.execute(code, note_and_emit, metadata)
            finally:
                self._idle.set()
            execution.ending = "died" if count is None else "ended"
            if self._releasing and self.switches.releases != "later":
                await self.replace_machine()
            return count

    async def interrupt(self):
        """As Stop in the tab."""
        if self._process and not self.is_down:
            self._interrupt()

    async def crash(self):
        """As when memory runs out: the kernel dies with no warning, and comes back by itself."""
        if self._process and not self.is_down:
            await self._process.crash()

    async def restart(self):
        """As Restart session in the tab: Jupyter's kernel manager sends an interrupt first."""
        if self._process and not self.is_down:
            self._restarting = asyncio.create_task(self._restart())
        if self.is_down:
            await asyncio.wait([self._restarting])

    async def replace_machine(self, why="replaced"):
        """Everything on the machine goes, and the next run gets a new one."""
        machine, self._machine, self._process = self._machine, None, None
        if machine:
            tasks = [task for task in (self._restarting, self._releasing, self._reclaiming) if task]
            self.losses[self.machines] = "released" if self._releasing else why
            self._releasing = self._reclaiming = None
            for task in tasks:
                task.cancel()
            self._closing = asyncio.create_task(_close(machine, tasks))
            for notebook in self.notebooks:
                notebook.on_machine_gone()
        if self._closing:
            await asyncio.shield(self._closing)

    async def close(self):
        await self.replace_machine()

    def _save_account(self):
        self.root.mkdir(parents=True, exist_ok=True)
        draft = self.root / "account.draft"
        draft.write_text(json.dumps(self._account))
        draft.replace(self.root / "account.json")

    async def connect(self):
        """As the Connect button, which starts a machine and runs nothing."""
        await self._come_up()

    async def _come_up(self):
        if not self._machine:
            await self.replace_machine()  # The last one may still be on its way out.
            await self._allocate()
        if not self.is_down:
            self._restarting = asyncio.create_task(self._start())
        starting = self._restarting
        await asyncio.wait([starting])
        if not starting.cancelled():
            starting.result()

    async def _allocate(self):
        await asyncio.sleep(self.switches.start_seconds)
        wishes = (gpu.asked_for(notebook.metadata) for notebook in self.notebooks)
        self.accelerator = gpu.granted(next(filter(None, wishes), None), self.switches.gives)
        self.machines += 1
        self._machine = Machine(self.machine, self.accelerator, self._unassign)
        self._save_account()
        if "files" in self.switches.comes_with:
            (self.content / "README.md").touch()
            os.utime(self.content / "README.md", (0, 0))
        if "an earlier kernel" in self.switches.comes_with:
            (self.home / ".ipython/profile_default/security").mkdir(parents=True)
            await asyncio.sleep(0.05)

    async def _reclaim(self):
        await self.replace_machine(await until_reclaimed(self))

    def _interrupt(self):
        if self.executions and self.executions[-1].ending is None:
            self.executions[-1].was_interrupted = True
        self._process.interrupt()

    async def _start(self):
        def on_death(process):
            if process is self._process and not self.is_down:
                self._restarting = asyncio.create_task(self._revive())

        self._process = await self._machine.start_kernel(FLAVOURS[self.flavour], on_death)
        if "drive" in self.switches.comes_with:
            (self.content / "drive").mkdir(exist_ok=True)

    async def _restart(self):
        process = self._process
        if self.is_busy:
            self._interrupt()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), _SHUTDOWN_SECONDS)
        await process.kill()
        await self._start()

    async def _unassign(self):
        """Whether the request is granted."""
        if self.switches.releases == "at_once":
            await self.replace_machine("released")
        elif self.switches.releases != "never":
            self._releasing = self._releasing or asyncio.create_task(self._release())
        return self.switches.releases != "never"

    async def _release(self):
        if self.switches.releases == "later":
            await asyncio.sleep(self.switches.release_delay)
        else:
            await self._idle.wait()
        await self.replace_machine()

    async def _revive(self):
        waited = 0
        while waited < self.restart_delay:  # A test may shorten the delay meanwhile.
            await asyncio.sleep(0.02)
            waited += 0.02
        await self._start()


async def _close(machine, tasks):
    await asyncio.gather(*tasks, return_exceptions=True)
    await machine.close()
