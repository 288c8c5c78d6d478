"""The quick way in: a plain socket that dials as the page does."""

import contextlib
import json
from urllib.parse import parse_qs

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from tests.standin.notebook import DropSocket, stringify

ORIGIN = "https://colab.research.google.com"


def read_link(link):
    """The token and port in a link's fragment."""
    _, fragment = link.split("#")
    fields = parse_qs(fragment)
    return fields["mcpProxyToken"][0], int(fields["mcpProxyPort"][0])


class Tab:
    def __init__(self, notebook, socket):
        self.notebook = notebook
        self.socket = socket
        self.rewrite = lambda frame: frame
        """Changes each reply's text on its way out."""
        self._serving = notebook.spawn(self._serve())

    @classmethod
    async def dial(cls, notebook, token, port, origin=ORIGIN):
        socket = await connect(
            f"ws://localhost:{port}/?access_token={token}",
            origin=origin,
            subprotocols=["mcp"],
            max_size=None,
            ping_interval=None,
            proxy=None,
        )
        assert socket.subprotocol == "mcp"
        return cls(notebook, socket)

    async def close(self):
        """As when the tab is closed. Cells go on running."""
        await self.socket.close(1001)
        await self.closed()

    def break_off(self):
        self.socket.transport.abort()

    async def closed(self):
        await self.socket.wait_closed()

    async def announce_tools(self):
        await self.socket.send('{"method":"notifications/tools/list_changed","jsonrpc":"2.0"}')

    async def _serve(self):
        with contextlib.suppress(ConnectionClosed):
            await self.announce_tools()
            async for frame in self.socket:
                self.notebook.spawn(self._answer(json.loads(frame)))

    async def _answer(self, message):
        try:
            if reply := await self.notebook.answer(message):
                await self.socket.send(self.rewrite(stringify(reply)))
        except DropSocket:
            self.break_off()
        except ConnectionClosed:
            pass
