"""The machine behind the notebook: a real IPython kernel, or canned outputs for speed."""

import asyncio
import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.standin.machine import BIN, CONTENT, HOME, TMP, Machine, outside

# The command-line arguments of each kind of kernel.
FLAVOURS = {
    "colab": [
        "--IPKernelApp.kernel_class=colab_like.Kernel",
        "--HistoryManager.hist_file=:memory:",
    ],
    "plain": [],
}
# How long a cell has to end, between a restart's interrupt and its kill.
_SHUTDOWN_SECONDS = 1

both_kernels = pytest.mark.parametrize("flavour", list(FLAVOURS))
"""Runs a test that uses the `colab` fixture on each kind of kernel."""


@dataclass
class MachineSwitches:
    """One for each quirk and each unknown of Colab's machines."""

    # When the machine goes after `unassign()`: as that cell ends, "at_once", or "later", which is
    # `release_delay` after the call, whether the cell has ended or not. With "never" it raises.
    releases: str = "after_cell"
    release_delay: float = 0.2


class RealKernel:
    """Starts on the first run, as Colab allocates a machine. Each machine is a new folder.

    Notebooks may share one. A kernel that dies comes back by itself, after `restart_delay`.
    `content`, `home`, `tmp` and `bin` are where a test finds the present machine's folders. Code
    on any machine sees them as `CONTENT`, `HOME`, `TMP` and `BIN`.
    """

    def __init__(self, root, flavour="colab", switches=None):
        self.root = Path(root)
        self.flavour = flavour
        self.switches = switches or MachineSwitches()
        self.machines = 0
        self.restart_delay = 0.0
        self._account = {"secrets": {}, "drive": {"fails": False, "seconds": 0}}
        self._machine = self._process = None
        self._lock = asyncio.Lock()
        self._idle = asyncio.Event()
        self._restarting = self._releasing = self._closing = None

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
        return self._machine is not None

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
            if (
                self._releasing
            ):  # The page has let go of that machine, though it may still be there.
                await self.replace_machine()
            while self.is_down or not self._process:
                await self._come_up()
            self._idle.clear()
            try:
                count = await self._process.execute(code, emit, metadata)
            finally:
                self._idle.set()
            if self._releasing and self.switches.releases != "later":
                await self.replace_machine()
            return count

    async def interrupt(self):
        """As Stop in the tab."""
        if self._process and not self.is_down:
            self._process.interrupt()

    async def restart(self, *, interrupts=True):
        """As Restart session in the tab: Jupyter's kernel manager sends an interrupt first."""
        if self._process and not self.is_down:
            self._restarting = asyncio.create_task(self._restart(interrupts))
        if self.is_down:
            await asyncio.wait([self._restarting])

    async def replace_machine(self):
        """Everything on the machine goes, and the next run gets a new one."""
        machine, self._machine, self._process = self._machine, None, None
        if machine:
            tasks = [task for task in (self._restarting, self._releasing) if task]
            self._releasing = None
            for task in tasks:
                task.cancel()
            self._closing = asyncio.create_task(_close(machine, tasks))
        if self._closing:
            await asyncio.shield(self._closing)

    async def close(self):
        await self.replace_machine()

    def _save_account(self):
        self.root.mkdir(parents=True, exist_ok=True)
        draft = self.root / "account.draft"
        draft.write_text(json.dumps(self._account))
        draft.replace(self.root / "account.json")

    async def _come_up(self):
        if not self.has_machine:
            await self.replace_machine()  # The last one may still be on its way out.
            self.machines += 1
            self._machine = Machine(self.machine, self._unassign)
            self._save_account()
        if not self.is_down:
            self._restarting = asyncio.create_task(self._start())
        starting = self._restarting
        await asyncio.wait([starting])
        if not starting.cancelled():
            starting.result()

    async def _start(self):
        def on_death(process):
            if process is self._process and not self.is_down:
                self._restarting = asyncio.create_task(self._revive())

        self._process = await self._machine.start_kernel(FLAVOURS[self.flavour], on_death)

    async def _restart(self, interrupts):
        process = self._process
        if interrupts and self.is_busy:
            process.interrupt()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), _SHUTDOWN_SECONDS)
        await process.kill()
        await self._start()

    async def _unassign(self):
        """Whether the request is granted."""
        if self.switches.releases == "at_once":
            await self.replace_machine()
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


class CannedKernel:
    """Runs nothing. `script` maps a source to outputs; other sources are printed back.

    A source in `gates` emits its outputs, then doesn't end until that event is set.
    The kernel dies at the end of a source in `fatal`.
    """

    is_down = False

    def __init__(self, script=None):
        self.script = script or {}
        self.gates = {}
        self.fatal = set()
        self.count = 0
        self._lock = asyncio.Lock()

    @property
    def is_busy(self):
        return self._lock.locked()

    async def execute(self, code, emit, cell_id=None):
        async with self._lock:
            emit("execute_input", {"execution_count": self.count + 1})
            echo = [{"output_type": "stream", "name": "stdout", "text": code}]
            for output in self.script.get(code, echo):
                emit(output["output_type"], output)
            if code in self.gates:
                await self.gates[code].wait()
            self.count = 0 if code in self.fatal else self.count + 1
            return self.count or None

    async def close(self):
        pass
