"""The `colab-mcp` command. Each subcommand is imported only when it is the one that was typed."""

import errno
import gc
import io
import os
import sys
from importlib import import_module

from colab_mcp import __version__
from colab_mcp.commands.terminal import say
from colab_mcp.domain.errors import BridgeError, SetupError

_SUBCOMMANDS = {
    "run": "commands.run:run",
    "wait": "commands.run:wait",
    "connect": "commands.pairing:connect",
    "sync": "commands.syncing:sync",
    "status": "commands.status:status",
    "logs": "commands.logs:logs",
    "stop": "commands.ending:stop",
    "release": "commands.ending:release",
    "quit": "commands.ending:quit_process",
    "doctor": "doctor:examine",
    "background-process": "commands.background:serve_in_background",
}
_READER_LEFT = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)


def main() -> None:
    # A `.env` in the client's folder is not ours to obey, and FastMCP would log to stderr.
    os.environ.update(FASTMCP_ENV_FILE=os.devnull, FASTMCP_LOG_ENABLED="false")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows has few characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = _dispatch(sys.argv[1:])
        sys.stdout.flush()
    except BridgeError as error:
        from colab_mcp.commands.telling import tell_failure

        tell_failure(error)
        code = 2 if isinstance(error, SetupError) else 1
    except KeyboardInterrupt:
        code = 130
    except OSError as error:
        # A reader that has left, as `head` does, is no news.
        if error.errno not in _READER_LEFT:
            say(str(error))
        # Python flushes stdout once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 1
    sys.exit(code)


def _dispatch(arguments: list[str]) -> int:
    name = arguments[0] if arguments else ""
    # What follows `run` may be another program's --version.
    if "--version" in arguments and name != "run":
        print(f"colab-mcp {__version__}")
        return 0
    module, _, function = _SUBCOMMANDS.get(name, "commands.serve:serve").partition(":")
    # Imports make many objects and no garbage, so collecting during them only costs time.
    gc.disable()
    command = getattr(import_module(f"colab_mcp.{module}"), function)
    gc.enable()
    try:
        return int(command(arguments[1:] if name in _SUBCOMMANDS else arguments))
    except SystemExit as done:  # From argparse, after --help, which may still have to be flushed.
        return int(done.code or 0)
