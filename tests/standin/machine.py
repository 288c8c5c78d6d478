"""One machine: its disk, its processes, and the service through which it asks to be released."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path, PurePosixPath

from tests.standin import gpu, isolation
from tests.standin.process import KernelProcess

ON_MACHINE = Path(__file__).with_name("on_machine")
# Paths as code on any machine sees them. The home isn't Colab's /root, where Python may lie here.
CONTENT = PurePosixPath("/content")
HOME = PurePosixPath("/vm/home")
TMP = PurePosixPath("/vm/tmp")
BIN = PurePosixPath("/vm/bin")
_SITE = PurePosixPath("/vm/site")
_PIP_OFFLINE = {
    "PIP_NO_INDEX": "1",
    "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one backwards: 0 turns isolation off.
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
}


def outside(folder, path):
    """Where a test finds what the machine in `folder` has at `path`."""
    return folder / PurePosixPath(path).relative_to("/")


class Machine:
    def __init__(self, folder, accelerator, on_unassign):
        self.folder = folder
        self._on_unassign = on_unassign
        self._service = None
        self._processes = []  # Earlier kernels too, since what they started lives on.
        for path in (CONTENT, HOME, TMP, BIN):
            outside(folder, path).mkdir(parents=True)
        shutil.copytree(ON_MACHINE, outside(folder, _SITE))
        self._variables = gpu.install(accelerator, outside(folder, BIN))

    @property
    def _neighbour(self):
        """A process that is on this machine for as long as it lasts."""
        return next((p.keeper_pid for p in self._processes if p.keeper_pid), None)

    @contextlib.contextmanager
    def visitor(self, holds=None, small_disk=None):
        """The pid of a process on this machine, which does nothing but hold a file open."""
        with subprocess.Popen(
            ["cat"],
            stdin=subprocess.PIPE,
            stdout=holds,
            preexec_fn=lambda: isolation.join(self._neighbour, small_disk),
        ) as process:
            yield process.pid

    async def start_kernel(self, arguments, on_death):
        """`on_death` gets the process, if it dies by itself."""
        self._service = self._service or await asyncio.start_server(self._serve, "127.0.0.1", 0)
        outside(self.folder, CONTENT).mkdir(exist_ok=True)  # A cell may have deleted it.
        neighbour = self._neighbour
        process = KernelProcess(lambda: on_death(process))
        self._processes.append(process)
        await process.start(self.folder, neighbour, arguments, CONTENT, self._environment())
        return process

    async def close(self):
        """Everything on the machine goes."""
        for process in reversed(self._processes):
            await process.close()
        if self._service:
            self._service.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _environment(self):
        programs = [str(BIN), os.path.dirname(sys.executable), os.environ["PATH"]]
        environment = _PIP_OFFLINE | dict(os.environ)
        environment.pop("PYTEST_CURRENT_TEST", None)  # ipykernel behaves differently under it.
        return environment | {
            **self._variables,
            "HOME": str(HOME),
            "TMPDIR": str(TMP),
            "PATH": os.pathsep.join(programs),
            "PYTHONPATH": str(_SITE),
            "TBE_RUNTIME_ADDR": f"127.0.0.1:{self._service.sockets[0].getsockname()[1]}",
            "STANDIN_ACCOUNT": str(self.folder.parent),
            # Shared, so that each new machine doesn't build a font cache.
            "MPLCONFIGDIR": str(Path(__file__).parents[2] / ".matplotlib_cache"),
        }

    async def _serve(self, reader, writer):
        try:
            request = await reader.readuntil(b"\r\n\r\n")
            is_granted = request.startswith(b"POST /unassign ") and await self._on_unassign()
            writer.write(b"HTTP/1.0 200 OK\r\n\r\n" if is_granted else b"HTTP/1.0 500 No\r\n\r\n")
        finally:
            writer.close()
