"""The `colab-mcp` command."""

import asyncio
import gc
import logging
import os
import signal
import sys
from contextlib import AsyncExitStack
from typing import NoReturn

from colab_mcp import __version__
from colab_mcp.domain.errors import SetupError

log = logging.getLogger(__name__)


def main() -> None:
    # Imports make many objects and no garbage, so collecting during them only costs time.
    gc.disable()
    # A `.env` in the client's folder is not ours to obey, and FastMCP would log to stderr.
    os.environ.update(FASTMCP_ENV_FILE=os.devnull, FASTMCP_LOG_ENABLED="false")
    arguments = sys.argv[1:]
    try:
        if "--version" in arguments:
            print(f"colab-mcp {__version__}", flush=True)
        elif arguments[:1] == ["doctor"]:
            from colab_mcp.doctor import examine

            gc.enable()
            code = examine(arguments[1:])
            sys.stdout.flush()
            sys.exit(code)
        else:
            import anyio

            # uvloop takes a fifth off each call.
            anyio.run(_serve, arguments, backend_options={"use_uvloop": sys.platform != "win32"})
    except SetupError as error:
        print(f"colab-mcp: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python flushes stdout once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


async def _serve(arguments: list[str]) -> NoReturn:
    from colab_mcp.flags import ServerFlags, parse_flags
    from colab_mcp.logs import log_folder, start_logging

    settings = parse_flags(ServerFlags, arguments)
    try:
        start_logging(log_folder(settings.log))
    except OSError as error:
        if settings.log:
            raise SetupError(f"--log: can't write in {settings.log}: {error.strerror}") from None
        print(f"colab-mcp: running with no log: {error}", file=sys.stderr)

    from fastmcp import FastMCP

    from colab_mcp.adapters.stdio import serve_stdio
    from colab_mcp.adapters.unknown_tools import RefuseUnknownTools
    from colab_mcp.proxy import ColabSessionProxy

    # Defining the tools does make garbage, so from here on only new objects are collected.
    gc.freeze()
    gc.enable()
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    async with AsyncExitStack() as stack:
        if settings.enable_proxy:
            proxy = await stack.enter_async_context(ColabSessionProxy(settings))
            server = proxy.server
            log.info("version %s, listening on port %d", __version__, proxy.wss.port)
        else:
            server = FastMCP("colab-mcp", version=__version__, middleware=[RefuseUnknownTools()])
        gc.collect()
        gc.freeze()
        serving = asyncio.create_task(serve_stdio(server))
        serving.add_done_callback(lambda _: stop.set())
        await stop.wait()
    crash = serving.exception() if serving.done() else None
    log.log(logging.ERROR if crash else logging.INFO, "stopped", exc_info=crash)
    # A thread that reads stdin can't be cancelled, and would keep the process alive.
    os._exit(1 if crash else 0)
