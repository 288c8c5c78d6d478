"""MCP as lines on standard input and output, or on a socket, served by the event loop.

The SDK hands each read, write and flush to a thread, which is a third of a small call's time.
"""

import asyncio
import os
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any

from fastmcp import FastMCP
from fastmcp.server.context import set_transport
from mcp.server.stdio import stdio_server


async def serve_stdio(server: FastMCP[Any]) -> None:
    """Returns when the client closes its end."""
    if not _has_two_pipes():
        await server.run_async("stdio", show_banner=False)
        return
    async with alive(server):
        await serve_streams(server, *await _take_over_pipes())


def alive(server: FastMCP[Any]) -> AbstractAsyncContextManager[None]:
    """The server's lifespan, which one task holds around all of its clients."""
    return server._lifespan_manager()


async def serve_streams(
    server: FastMCP[Any], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Serve one client, in stdio's framing, until it closes its end."""
    set_transport("stdio")
    # So that a flush waits for the last byte, and none is left behind when the process ends.
    writer.transport.set_write_buffer_limits(0)
    lines: Any = _Lines(reader, writer)
    core = server._mcp_server
    async with stdio_server(lines, lines) as (incoming, outgoing):
        await core.run(incoming, outgoing, core.create_initialization_options())


def _has_two_pipes() -> bool:
    """Node.js gives a child sockets for pipes. The loop can't serve a file, or a Windows pipe."""
    if sys.platform == "win32" or os.path.sameopenfile(0, 1):
        return False
    return all(stat.S_IFMT(os.stat(fd).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK) for fd in (0, 1))


async def _take_over_pipes() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """From here on a stray print goes to stderr, and no child process can reach the client."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(limit=sys.maxsize)
    stdin, stdout = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    os.dup2(2, 1)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), stdin)
    transport, flow = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, stdout)
    return reader, asyncio.StreamWriter(transport, flow, None, loop)


class _Lines:
    """As much of a text file as the SDK uses."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._reader:
            yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        await self._writer.drain()
