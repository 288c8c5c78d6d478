"""The machine behind the notebook: a real IPython kernel, or canned outputs for speed."""

import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest

from tests.standin.process import KernelProcess

ON_MACHINE = Path(__file__).with_name("on_machine")
# The command-line arguments of each kind of kernel.
FLAVOURS = {"colab": ["--IPKernelApp.kernel_class=colab_like.Kernel"], "plain": []}

both_kernels = pytest.mark.parametrize("flavour", list(FLAVOURS))
"""Runs a test that uses the `colab` fixture on each kind of kernel."""


class RealKernel:
    """Starts on the first run, as Colab allocates a machine. Each machine is a new folder.

    Notebooks may share one. A kernel that dies comes back by itself, after `restart_delay`.
    """

    def __init__(self, root, flavour="colab"):
        self.root = Path(root)
        self.flavour = flavour
        self.machines = 0
        self.restart_delay = 0.0
        self._account = {"secrets": {}, "drive": {"fails": False, "seconds": 0}}
        self._process = None
        self._processes = []  # Earlier kernels too, since what they started lives on.
        self._lock = asyncio.Lock()
        self._restarting = None

    @property
    def machine(self):
        return self.root / f"machine{self.machines}"

    @property
    def content(self):
        return self.machine / "content"

    @property
    def home(self):
        return self.machine / "home"

    @property
    def tmp(self):
        return self.machine / "tmp"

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

    async def execute(self, code, emit):
        """Pass each message to `emit`, and return the count; None if the kernel died."""
        async with self._lock:
            while self.is_down:
                await asyncio.wait([self._restarting])
            if self._process is None:
                await self._allocate()
            count = await self._process.execute(code, emit)
            if (self.machine / "released").exists():
                await self.replace_machine()
            return count

    async def interrupt(self):
        """As Stop in the tab."""
        self._process.interrupt()

    async def restart(self):
        await self._cancel_restart()
        self._restarting = asyncio.create_task(self._restart())
        await asyncio.shield(self._restarting)

    async def replace_machine(self):
        """Everything on the machine goes, and the next run gets a new one."""
        await self._cancel_restart()
        machine, self._process = self.machine, None
        for process in reversed(self._processes.copy()):
            await process.close()
            if process in self._processes:
                self._processes.remove(process)
        shutil.rmtree(machine, ignore_errors=True)

    async def close(self):
        await self.replace_machine()

    def _save_account(self):
        self.root.mkdir(parents=True, exist_ok=True)
        draft = self.root / "account.draft"
        draft.write_text(json.dumps(self._account))
        draft.replace(self.root / "account.json")

    async def _allocate(self):
        self.machines += 1
        for folder in (self.content, self.home, self.tmp, self.machine / "bin"):
            folder.mkdir(parents=True)
        shutil.copytree(ON_MACHINE, self.machine / "site")
        self._save_account()
        await self._start()

    async def _start(self):
        environment = os.environ | {
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "PATH": f"{self.machine / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(self.machine / "site"),
            "STANDIN_MACHINE": str(self.machine),
            # Shared, so that each new machine doesn't build a font cache.
            "MPLCONFIGDIR": str(Path(__file__).parents[2] / ".matplotlib_cache"),
        }
        environment.pop("PYTEST_CURRENT_TEST", None)  # ipykernel behaves differently under it.
        self.content.mkdir(exist_ok=True)  # A cell may have deleted it.

        def on_death():
            if process is self._process:
                self._restarting = asyncio.create_task(self._revive())

        process = KernelProcess(on_death)
        self._processes.append(process)
        arguments = FLAVOURS[self.flavour]
        await process.start(self.machine / "kernel.json", arguments, self.content, environment)
        self._process = process

    async def _restart(self):
        await self._process.kill()
        await self._start()

    async def _revive(self):
        waited = 0
        while waited < self.restart_delay:  # A test may shorten the delay meanwhile.
            await asyncio.sleep(0.02)
            waited += 0.02
        await self._start()

    async def _cancel_restart(self):
        if self.is_down:
            self._restarting.cancel()
            await asyncio.wait([self._restarting])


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

    async def execute(self, code, emit):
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
