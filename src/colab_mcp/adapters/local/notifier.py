"""`Notifier` on the user's `--notify` command."""

import json
import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import anyio

from colab_mcp.adapters.local.desktop import Desktop
from colab_mcp.domain.jsontext import Json

log = logging.getLogger(__name__)


class CommandNotifier:
    """The job goes only to the command's stdin, so nothing in it can be run."""

    def __init__(self, command: str | None, workspace: Path, timeout: float = 30.0) -> None:
        self._command = command
        self._workspace = workspace
        self._timeout = timeout

    async def tell(self, job: Json) -> None:
        if not self._command:
            return
        # The log gets neither the command, which may hold a key, nor what it prints.
        try:
            if code := await self._run(self._command, f"{json.dumps(job)}\n".encode()):
                log.warning("the --notify command exited with %d", code)
        except TimeoutError:
            log.warning("the --notify command was ended after %g s", self._timeout)
        except OSError as error:
            log.warning("the --notify command couldn't start: %s", error.strerror)

    async def _run(self, command: str, data: bytes) -> int:
        # Windows would look for programs in the workspace first, where a download could put one.
        environment = Desktop.here().with_session() | {"NoDefaultCurrentDirectoryInExePath": "1"}
        # It starts with no pause, so a cancel can't come between its start and the `try`.
        process = subprocess.Popen(  # noqa: ASYNC220
            command,
            shell=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=self._workspace if os.path.isdir(self._workspace) else None,  # noqa: ASYNC240
            env=environment,
            start_new_session=True,
        )
        try:
            with anyio.fail_after(self._timeout):
                await anyio.to_thread.run_sync(process.communicate, data, abandon_on_cancel=True)
            return process.returncode
        finally:
            _end_with_children(process)


def _end_with_children(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError, subprocess.SubprocessError):  # They have all ended, or can't be ended.
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
        elif process.poll() is None:
            taskkill = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32/taskkill.exe")
            command = [str(taskkill), "/T", "/F", "/PID", str(process.pid)]
            subprocess.run(command, input=b"", capture_output=True, timeout=5)
        process.wait(1)
