"""The stdio server as one process, which ends with its client."""

import asyncio
from contextlib import AsyncExitStack
from typing import NoReturn

from colab_mcp import __version__
from colab_mcp.commands.startup import bridge, run_to_the_end, stop_signal
from colab_mcp.commands.terminal import say
from colab_mcp.domain.errors import SetupError
from colab_mcp.flags import ServerFlags, parse_flags
from colab_mcp.logs import start_logging


def serve_alone(arguments: list[str], why: str | None) -> NoReturn:
    """`why` is given when the background process was wanted, and couldn't be had."""
    settings = parse_flags(ServerFlags, arguments)
    if trouble := start_logging(settings.log):
        say(trouble)

    async def serve() -> None:
        stop = stop_signal()
        async with AsyncExitStack() as stack:
            if settings.enable_proxy:
                proxy = await stack.enter_async_context(bridge(settings))
                server = proxy.server
                caveat = "This process ends with its client, and the pairing with it."
                proxy.container.sessions().caveat = f"{caveat} {why}" if why else caveat
                if why:
                    say(f"Serving this client apart. {why}")
            else:
                from fastmcp import FastMCP

                from colab_mcp.adapters.unknown_tools import RefuseUnknownTools

                server = FastMCP(
                    "colab-mcp", version=__version__, middleware=[RefuseUnknownTools()]
                )
            from colab_mcp.adapters.stdio import serve_stdio

            serving = asyncio.create_task(serve_stdio(server))
            serving.add_done_callback(lambda _: stop.set())
            await stop.wait()
        if serving.done():
            serving.result()

    try:
        run_to_the_end(serve)
    except SetupError as error:  # The port is taken, most likely by that other process.
        raise SetupError(f"{error} {why}" if why else str(error)) from None
