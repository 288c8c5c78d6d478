"""What both kinds of process that hold the bridge do as they start and end."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, NoReturn

import anyio

from colab_mcp import __version__
from colab_mcp.commands.terminal import say
from colab_mcp.domain.errors import SetupError

if TYPE_CHECKING:
    from colab_mcp.proxy import ColabSessionProxy
    from colab_mcp.settings import Settings

log = logging.getLogger(__name__)


def run_to_the_end(main: Callable[[], Coroutine[None, None, None]]) -> NoReturn:
    """Ends the process once `main` has returned. A `SetupError` is left to the caller."""

    async def run_and_exit() -> NoReturn:
        try:
            await main()
        except SetupError:
            raise
        except Exception as error:
            log.exception("stopped")
            say(f"stopped by a fault ({type(error).__name__}); its log says where")
            os._exit(1)
        log.info("stopped")
        # A thread that reads stdin can't be cancelled, and would keep the process alive.
        os._exit(0)

    # uvloop takes a fifth off each call.
    anyio.run(run_and_exit, backend_options={"use_uvloop": sys.platform != "win32"})


def stop_signal() -> asyncio.Event:
    """Set by SIGINT and SIGTERM."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    return stop


@asynccontextmanager
async def bridge(settings: "Settings") -> AsyncIterator["ColabSessionProxy"]:
    # Imports make no garbage. Defining the tools does, so then only new objects are collected.
    gc.disable()
    from colab_mcp.proxy import ColabSessionProxy

    gc.freeze()
    gc.enable()
    async with ColabSessionProxy(settings) as proxy:
        log.info("version %s, listening on port %d", __version__, proxy.wss.port)
        _ = proxy.server
        gc.collect()
        gc.freeze()
        yield proxy
