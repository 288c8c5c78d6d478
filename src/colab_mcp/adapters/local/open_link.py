"""The detached child's script: opens the link on stdin with the command in its arguments, if any.

It runs outside the virtual environment, so it imports only the standard library.
"""

import os
import subprocess
import sys
import webbrowser
from contextlib import suppress

# Finds the desktop's own window (8 is SWC_DESKTOP), whose process then starts the browser.
# `explorer.exe LINK` would be shorter, but it fails silently on some links.
_ASK_THE_DESKTOP = (
    "$ErrorActionPreference = 'Stop'; $handle = 0; "
    "$desktop = (New-Object -ComObject Shell.Application).Windows()"
    ".FindWindowSW(0, 0, 8, [ref]$handle, 1); "
    "$desktop.Document.Application.ShellExecute($env:LINK); 'opened'"
)
_CREATE_NO_WINDOW = 0x8000000


def open_link(link: str, command: list[str]) -> bool:
    if command:
        return webbrowser.GenericBrowser(command).open(link)
    if would_end_with_the_client() and _desktop_opens(link):
        return True
    return webbrowser.get().open(link)


def _desktop_opens(link: str) -> bool:
    with suppress(OSError, KeyError, subprocess.TimeoutExpired):
        powershell = os.environ["SYSTEMROOT"] + r"\System32\WindowsPowerShell\v1.0\powershell.exe"
        done = subprocess.run(
            [powershell, "-NoProfile", "-NonInteractive", "-Command", _ASK_THE_DESKTOP],
            env={**os.environ, "LINK": link},
            input=b"",
            capture_output=True,
            timeout=15,
            creationflags=_CREATE_NO_WINDOW,
        )
        return done.stdout.strip() == b"opened"
    return False


def would_end_with_the_client() -> bool:
    """Whether we are still in a Windows job object. Codex's lets no process leave it."""
    in_job = False
    if sys.platform == "win32":
        import ctypes

        answer, this_process = ctypes.c_int(), ctypes.c_void_p(-1)
        ctypes.windll.kernel32.IsProcessInJob(this_process, None, ctypes.byref(answer))
        in_job = bool(answer.value)
    return in_job


if __name__ == "__main__":
    sys.exit(not open_link(sys.stdin.read(), sys.argv[1:]))
