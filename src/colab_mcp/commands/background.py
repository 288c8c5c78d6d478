"""The background process's start: from its starter's flags to a socket that can be dialled."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import anyio

from colab_mcp.adapters.background.address import Rendezvous
from colab_mcp.adapters.background.channel import refusal
from colab_mcp.adapters.background.listener import Listener, claim
from colab_mcp.adapters.background.starting import detach
from colab_mcp.commands.startup import bridge, run_to_the_end, stop_signal
from colab_mcp.domain.errors import SetupError
from colab_mcp.domain.jsontext import Json
from colab_mcp.flags import ServerFlags, parse_flags
from colab_mcp.logs import start_logging


def serve_in_background(arguments: list[str]) -> int:
    starter = detach()

    def report(news: Json) -> None:
        with suppress(OSError), starter:  # The starter may have been killed meanwhile.
            starter.write(json.dumps(news) + "\n")

    async def serve() -> None:
        stop = stop_signal()
        async with bridge(settings) as proxy:
            from colab_mcp.adapters.stdio import alive
            from colab_mcp.commands.host import Host

            host = Host(proxy, stop)
            listener = Listener(rendezvous, host.attend)
            async with alive(proxy.server), listener.listening():
                report({})
                await anyio.to_thread.run_sync(os.read, sys.stdin.fileno(), 1)
                await host.live(listener.can_be_found)

    workspace, *flags = arguments
    rendezvous = Rendezvous(Path(workspace))
    try:
        settings = parse_flags(ServerFlags, flags)
        settings.workspace = rendezvous.workspace
        if lock := claim(rendezvous):
            with lock:
                start_logging(settings.log)
                run_to_the_end(serve)
        report({})
    except SetupError as error:
        report(refusal(error))
    return 0
