"""Starting the background process so that it outlives its client. Both sides are here.

The starter holds the new process's stdin open until it has connected, so that the process doesn't
find itself without a client and exit. The process writes a line on stdout once it can be dialled.
"""

import json
import os
import sys
from typing import IO

from colab_mcp.adapters.background.address import Rendezvous
from colab_mcp.adapters.background.channel import Channel, dial, raise_refusal, unreachable
from colab_mcp.adapters.background.hello import Hello
from colab_mcp.domain.errors import CannotShare

SUBCOMMAND = "background-process"
# Another starter's process may be found, and lose its last client before we reach it.
_TRIES = 3
# DETACHED_PROCESS and CREATE_NEW_PROCESS_GROUP: what `start_new_session` is elsewhere.
_DETACHED = 0x8 | 0x200
_BREAKAWAY_FROM_JOB = 0x1000000
# Windows has no fork, so a go-between starts the process and exits. A virtual environment's
# python.exe would put it in a new job object; this variable gives the base Python its packages.
_GO_BETWEEN = f"""\
import os, subprocess, sys
os.environ["__PYVENV_LAUNCHER__"] = sys.argv[1]
subprocess.Popen(sys.argv[2:], stdin=0, stdout=1, stderr=2, creationflags={_DETACHED})
"""


def dial_or_start(rendezvous: Rendezvous, hello: Hello) -> Channel:
    """Raises `SetupError`: for a bad flag or a taken port, or as `CannotShare`."""
    for _ in range(_TRIES):
        if channel := dial(rendezvous, hello) or _start(rendezvous, hello):
            return channel
    raise unreachable("it keeps hanging up")


def _start(rendezvous: Rendezvous, hello: Hello) -> Channel | None:
    import subprocess

    # -P: a file in the client's working folder must not stand in for a module.
    arguments = ["-P", "-m", "colab_mcp", SUBCOMMAND, str(rendezvous.workspace), *hello.flags]

    def spawn(command: list[str], flags: int = 0) -> "subprocess.Popen[bytes]":
        # A client may wait for the last holder of its pipes, so the process gets none of them.
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            creationflags=flags,
        )

    try:
        if sys.platform == "win32":
            python = getattr(sys, "_base_executable", sys.executable)
            command = [python, "-I", "-S", "-c", _GO_BETWEEN, sys.executable, python, *arguments]
            try:
                child = spawn(command, _DETACHED | _BREAKAWAY_FROM_JOB)
            except PermissionError:  # The client's job object lets nothing leave it.
                child = spawn(command, _DETACHED)
        else:
            child = spawn([sys.executable, *arguments])
    except OSError as error:
        raise CannotShare(f"No background process could be started: {error.strerror}.") from None
    with child:
        assert child.stdout
        if not (report := child.stdout.readline()):
            raise CannotShare("The background process ended as it started.")
        raise_refusal(json.loads(report))
        return dial(rendezvous, hello)


def detach() -> IO[str]:
    """In the new process: stop being the client's descendant, since some clients kill them all.

    Returns the way to report to the starter. From here on a stray print goes nowhere.
    """
    if sys.platform != "win32" and os.fork():
        os._exit(0)
    starter = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return starter
