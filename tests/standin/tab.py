"""The quick way in: a plain socket that dials as the page does."""

import asyncio
import contextlib
import json
import time
from urllib.parse import parse_qs

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from tests.standin.notebook import DropSocket
from tests.standin.results import stringify

ORIGIN = "https://colab.research.google.com"


def read_link(link):
    """The token and port in a link's fragment."""
    _, fragment = link.split("#")
    fields = parse_qs(fragment)
    return fields["mcpProxyToken"][0], int(fields["mcpProxyPort"][0])


class SlowLink:
    """A transport that lets out `bytes_per_second`. Pongs wait their turn, as on a real socket."""

    def __init__(self, transport, notebook):
        self._transport = transport
        self._notebook = notebook
        self._queued = bytearray()

    def __getattr__(self, name):
        return getattr(self._transport, name)

    def write(self, data):
        if self._queued:
            self._queued += data
        elif self._notebook.switches.bytes_per_second:
            self._queued += data
            self._notebook.spawn(self._trickle())
        else:
            self._transport.write(data)

    def flush(self):
        self._let_out(len(self._queued))

    def write_eof(self):
        self.flush()
        self._transport.write_eof()

    async def _trickle(self):
        allowance, last = 0, time.monotonic()
        while self._queued and not self._transport.is_closing():
            await asyncio.sleep(0.01)
            rate, now = self._notebook.switches.bytes_per_second, time.monotonic()
            allowance += rate * (now - last) if rate else len(self._queued)
            self._let_out(int(allowance))
            allowance, last = allowance % 1, now

    def _let_out(self, size):
        if size and not self._transport.is_closing():
            self._transport.write(bytes(self._queued[:size]))
        del self._queued[:size]


class Tab:
    def __init__(self, notebook, socket, address):
        self.notebook = notebook
        """Set it to play a user who opens another notebook under a live socket."""
        notebook.tab, notebook.is_open = self, True
        self.socket = socket
        self.address = address
        socket.transport = SlowLink(socket.transport, notebook)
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
        return cls(notebook, socket, (token, port))

    async def close(self):
        """As when the tab is closed. Cells go on running."""
        self.notebook.is_open = self.notebook.is_open and self.notebook.tab is not self
        self.socket.transport.flush()
        await self.socket.close(1001)
        await self.closed()

    async def reload(self, *, is_saved=False):
        """Returns the new tab, if the page pairs again. A notebook that isn't saved is wiped."""
        await self.close()
        self.notebook.is_open = True
        if not is_saved:
            self.notebook.wipe()
        if self.notebook.switches.pairs_on_reload:
            return await self.dial(self.notebook, *self.address)
        return None

    def break_off(self):
        """The socket drops, and the tab stays open."""
        self.socket.transport.abort()

    async def closed(self):
        await self.socket.wait_closed()

    async def announce_tools(self):
        await self.socket.send('{"method":"notifications/tools/list_changed","jsonrpc":"2.0"}')

    async def _serve(self):
        try:
            with contextlib.suppress(ConnectionClosed):
                await self.announce_tools()
                async for frame in self.socket:
                    self.notebook.spawn(self._answer(json.loads(frame)))
        except asyncio.CancelledError:  # The notebook was closed, perhaps before the bridge.
            self.break_off()
            raise

    async def _answer(self, message):
        try:
            if reply := await self.notebook.answer(message):
                frame = self.rewrite(stringify(reply)).encode()
                self.notebook.bytes_sent += len(frame)
                await self.socket.send(frame, text=True)
        except DropSocket:
            self.break_off()
        except ConnectionClosed:
            pass
