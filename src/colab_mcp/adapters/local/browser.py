"""`BrowserLauncher` on `webbrowser`, from a detached child.

In this process `webbrowser` could block, print into the protocol stream, try a second browser
when the chosen one fails, and leave the browser in a process group that the client kills.
"""

import subprocess
import sys

import anyio

from colab_mcp.adapters.local.desktop import Desktop
from colab_mcp.domain.errors import NoBrowser

_CHILD = """
import sys, webbrowser
command = sys.argv[1:]
browser = webbrowser.GenericBrowser(command) if command else webbrowser.get()
sys.exit(not browser.open(sys.stdin.read()))
"""
# DETACHED_PROCESS and CREATE_NEW_PROCESS_GROUP: what `start_new_session` is elsewhere.
_WINDOWS_FLAGS = 0x8 | 0x200


class SystemBrowser:
    def __init__(self, command: str | None) -> None:
        self._command = command

    async def open(self, url: str) -> None:
        command, environment = Desktop.here().opener(self._command)

        def launch() -> int:
            return subprocess.run(
                [sys.executable, "-I", "-c", _CHILD, *command],
                input=url.encode(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,
                creationflags=_WINDOWS_FLAGS if sys.platform == "win32" else 0,
            ).returncode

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
