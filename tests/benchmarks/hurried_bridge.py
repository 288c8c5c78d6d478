"""The bridge on stdio, with no pause in a job's turns, and a tool that weighs its memory."""

import asyncio
import gc
import tracemalloc
from pathlib import Path

from colab_mcp import ColabSessionProxy, Settings
from colab_mcp.domain.timings import Timings


async def weigh() -> dict:
    """The bytes that Python holds, of all that it has allocated since the bridge started."""
    gc.collect()
    return {"bytes": tracemalloc.get_traced_memory()[0]}


async def main():
    proxy = ColabSessionProxy(Settings(workspace=Path.cwd()))
    proxy.container.timings.override(Timings(turn=0, quick_turn=0, pull=0))
    async with proxy:
        proxy.server.tool(weigh)
        tracemalloc.start()
        await proxy.server.run_stdio_async(show_banner=False)


asyncio.run(main())
