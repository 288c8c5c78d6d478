"""The baseline: FastMCP's stock proxy over a default `websockets` socket, with nothing added.

It listens on the port in its first argument. `--no-compression` makes the socket like the bridge's.
"""

import asyncio
import contextlib
import sys

import anyio
from fastmcp import Client
from fastmcp.client.transports import ClientTransport
from fastmcp.server.providers.proxy import FastMCPProxy
from mcp import ClientSession
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter
from websockets.asyncio.server import serve


class SocketTransport(ClientTransport):
    legacy_only = True

    def __init__(self, socket):
        self.socket = socket

    @contextlib.asynccontextmanager
    async def connect_session(self, *, transport_options=None, **session_kwargs):
        incoming, read = anyio.create_memory_object_stream(0)
        write, outgoing = anyio.create_memory_object_stream(0)

        async def receive():
            async for frame in self.socket:
                await incoming.send(SessionMessage(jsonrpc_message_adapter.validate_json(frame)))

        async def send():
            async for item in outgoing:
                text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
                await self.socket.send(text)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(receive)
            tasks.start_soon(send)
            async with ClientSession(read, write, **session_kwargs) as session:
                yield session
            tasks.cancel_scope.cancel()


async def main():
    from fastmcp import FastMCP

    clients = [Client(FastMCP("no tab yet"))]

    async def attend(socket):
        async with Client(SocketTransport(socket)) as client:
            clients.append(client)
            await socket.wait_closed()

    compression = None if "--no-compression" in sys.argv else "deflate"
    port = int(sys.argv[1])
    async with serve(
        attend, "127.0.0.1", port, subprotocols=["mcp"], max_size=None, compression=compression
    ):
        proxy = FastMCPProxy(client_factory=lambda: clients[-1])
        await proxy.run_async("stdio", show_banner=False)


if __name__ == "__main__":
    asyncio.run(main())
