"""`BrowserLauncher` on `webbrowser`, from a detached child.

In this process `webbrowser` could block, print into the protocol stream, try a second browser
when the chosen one fails, and leave the browser in a process group that the client kills.
"""

import subprocess
import sys
from pathlib import Path

import anyio

from colab_mcp.adapters.local.desktop import Desktop
from colab_mcp.domain.errors import NoBrowser

_SCRIPT = str(Path(__file__).with_name("open_link.py"))
# DETACHED_PROCESS and CREATE_NEW_PROCESS_GROUP: what `start_new_session` is elsewhere.
_DETACHED = 0x8 | 0x200
_BREAKAWAY_FROM_JOB = 0x1000000


class SystemBrowser:
    def __init__(self, command: str | None, desktop: Desktop | None = None) -> None:
        """`desktop` is that of the client, if this process isn't its child."""
        self._desktop = desktop
        self._command = command

    async def open(self, url: str) -> None:
        command, environment = (self._desktop or Desktop.here()).opener(self._command)

        def run(python: str, flags: int) -> int:
            return subprocess.run(
                [python, "-I", _SCRIPT, *command],
                input=url.encode(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,
                creationflags=flags,
            ).returncode

        def launch() -> int:
            if sys.platform != "win32":
                return run(sys.executable, 0)
            # Clients end a job object with all that it holds, so the child has to leave it. A
            # virtual environment's python.exe would put the child in a new one.
            python = getattr(sys, "_base_executable", sys.executable)
            try:
                return run(python, _DETACHED | _BREAKAWAY_FROM_JOB)
            except PermissionError:  # The job forbids leaving; see `open_link`.
                return run(python, _DETACHED)

        try:
            # A limiter of its own: a browser may run for days, and stdio needs the shared threads.
            failed = await anyio.to_thread.run_sync(
                launch, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
            )
        except OSError as error:
            raise NoBrowser(f"its launcher couldn't start ({error.strerror})") from None
        if failed:
            raise NoBrowser(
                f"{command[0]} failed" if command else "the system has none that starts"
            )
