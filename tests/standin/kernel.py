"""The machine behind the notebook: a real IPython kernel, or canned outputs for speed."""

import asyncio
import contextlib
import os
import queue
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
from jupyter_client.manager import AsyncKernelManager

# Finding the kernel imports its debugger, which otherwise warns on stderr.
os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"

# On import, this ipykernel warms `strptime` up with a format that Python 3.15 refuses.
_SITECUSTOMIZE = """
import _strptime

parse = _strptime._strptime
_strptime._strptime = lambda text, form: parse(*(("2000", "%Y") if form == "%d" else (text, form)))
import ipykernel.jsonutil
_strptime._strptime = parse
"""
_GOOGLE_COLAB = """
import os, pathlib

def unassign():
    pathlib.Path(os.environ["STANDIN_MACHINE"], "released").touch()
"""


class RealKernel:
    """Starts on the first run, as Colab allocates a machine. Each machine is a new folder."""

    def __init__(self, root):
        self.root = Path(root)
        self.machines = 0
        self.restart_delay = 0.0
        self.is_down = False
        self._manager = self._client = None
        self._lock = asyncio.Lock()
        self._reviving = None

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
    def is_busy(self):
        return self._lock.locked()

    async def execute(self, code, emit):
        """Pass each message to `emit`, and return the count; None if the kernel died."""
        async with self._lock:
            if self._reviving:
                await asyncio.shield(self._reviving)
            if self._manager is None:
                await self._allocate()
            count = await self._execute(code, emit)
            if (self.machine / "released").exists():
                await self.replace_machine()
            return count

    async def check_alive(self):
        """A kernel that was killed comes back by itself, after `restart_delay`."""
        if self._manager and not self._reviving and not await self._manager.is_alive():
            self.is_down = True
            self._reviving = asyncio.create_task(self._revive())

    async def interrupt(self):
        await self._manager.interrupt_kernel()

    async def restart(self):
        await self._stop_kernel()
        await self._start_kernel()

    async def replace_machine(self):
        """Everything on the machine goes, and the next run gets a new one."""
        await self._stop_kernel()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("STANDIN_MACHINE") == str(self.machine):
                    process.kill()
        shutil.rmtree(self.machine, ignore_errors=True)

    async def close(self):
        if self._reviving:
            self.restart_delay = 0
            await self._reviving
        await self.replace_machine()

    async def _revive(self):
        waited = 0
        while waited < self.restart_delay:
            await asyncio.sleep(0.05)
            waited += 0.05
        await self.restart()
        self.is_down, self._reviving = False, None

    async def _allocate(self):
        self.machines += 1
        package = self.machine / "site/google/colab"
        for folder in (self.content, self.home, package, self.machine / "bin"):
            folder.mkdir(parents=True)
        (self.machine / "site/sitecustomize.py").write_text(_SITECUSTOMIZE)
        (package / "runtime.py").write_text(_GOOGLE_COLAB)
        await self._start_kernel()

    async def _start_kernel(self):
        environment = os.environ | {
            "HOME": str(self.home),
            "PATH": f"{self.machine / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(self.machine / "site"),
            "STANDIN_MACHINE": str(self.machine),
            # Shared, so that each new machine doesn't build a font cache.
            "MPLCONFIGDIR": str(Path(__file__).parents[2] / ".matplotlib_cache"),
        }
        environment.pop("PYTEST_CURRENT_TEST", None)  # ipykernel behaves differently under it.
        self._manager = AsyncKernelManager(connection_file=str(self.machine / "kernel.json"))
        await self._manager.start_kernel(
            cwd=self.content, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self._client = self._manager.client()
        self._client.start_channels(hb=False)
        await self._client.wait_for_ready(60)

    async def _stop_kernel(self):
        manager, self._manager = self._manager, None
        if manager:
            self._client.stop_channels()
            with contextlib.suppress(ProcessLookupError):
                if await manager.is_alive():
                    os.kill(manager.provisioner.pid, signal.SIGKILL)
            await manager.shutdown_kernel(now=True)

    async def _execute(self, code, emit):
        client, manager, count = self._client, self._manager, None
        request = client.execute(code, stop_on_error=False, allow_stdin=True)
        while True:
            try:
                message = await client.get_iopub_msg(timeout=0.1)
            except queue.Empty:
                if self._manager is not manager or not await manager.is_alive():
                    await self.check_alive()
                    return None
                continue
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if kind == "execute_input":
                count = content["execution_count"]
            elif kind == "status" and content["execution_state"] == "idle":
                with contextlib.suppress(queue.Empty):
                    await client.get_shell_msg(timeout=0)
                return count
            elif kind != "status":
                emit(kind, content)


class CannedKernel:
    """Runs nothing. `script` maps a source to outputs; other sources are printed back.

    A source in `gates` emits its outputs, then doesn't end until that event is set.
    """

    is_down = False

    def __init__(self, script=None):
        self.script = script or {}
        self.gates = {}
        self.count = 0
        self._lock = asyncio.Lock()

    @property
    def is_busy(self):
        return self._lock.locked()

    async def check_alive(self):
        pass

    async def execute(self, code, emit):
        async with self._lock:
            echo = [{"output_type": "stream", "name": "stdout", "text": code}]
            for output in self.script.get(code, echo):
                emit(output["output_type"], output)
            if code in self.gates:
                await self.gates[code].wait()
            self.count += 1
            return self.count

    async def close(self):
        pass
