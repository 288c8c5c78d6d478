"""One connection to the listener, from its first byte to its end."""

import asyncio
import logging
import socket
from collections.abc import Callable
from typing import Any

from websockets.asyncio.server import ServerConnection
from websockets.frames import CTRL_OPCODES, CloseCode, Frame

# How long a peer gets to finish closing, so that a call in flight ends within a second.
_LINGER = 0.3
_MISSED_BEATS = 3
# A browser's control frame has two bytes of header and four of mask (RFC 6455, section 5.2).
_CONTROL_HEADER = 6


class TabSocket(ServerConnection):
    """Adds what `websockets` doesn't tell: whether bytes come, and why the connection ended."""

    def __init__(
        self,
        *args: Any,
        everyone: set["TabSocket"],
        on_empty: Callable[[], None],
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.token = ""
        """The token that admitted it."""
        self.bytes_heard = 0
        self.data_heard_at = self.loop.time()
        """When the last byte of a data frame came. A browser sends pongs for a frozen page too."""
        self._control_bytes = 0
        self._why: str | None = None
        self._everyone = everyone
        self._on_empty = on_empty
        self._timer: asyncio.TimerHandle | None = None

    @property
    def why_closed(self) -> str:
        sent = self.protocol.close_sent
        if sent and sent.code == CloseCode.MESSAGE_TOO_BIG:
            return "it sent a result over the size limit; ask for fewer cells, or print less"
        if self.protocol.close_rcvd:
            return self._why or "it was closed or reloaded"
        return self._why or "the connection broke"

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._everyone.add(self)
        # asyncio sets this only on sockets that it made itself.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def data_received(self, data: bytes) -> None:
        self.bytes_heard += len(data)
        self._control_bytes = 0
        super().data_received(data)
        if len(data) > self._control_bytes:
            self.data_heard_at = self.loop.time()
        if self.protocol.close_expected():
            self._abort_soon()

    def process_event(self, event: Any) -> None:
        super().process_event(event)
        if isinstance(event, Frame) and event.opcode in CTRL_OPCODES:
            self._control_bytes += _CONTROL_HEADER + len(event.data)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._everyone.discard(self)
        if self._timer:
            self._timer.cancel()
        if not self.bytes_heard and not self._why:
            self._on_empty()

    def hang_up(self, why: str) -> None:
        """End the connection soon, whether or not the peer listens."""
        if self._why or self.transport.is_closing():
            return
        self._why = why
        if self.response is None or self.protocol.close_expected():
            self.transport.abort()
        else:
            self.protocol.send_close(CloseCode.GOING_AWAY)
            self.send_data()
            self._abort_soon()

    async def watch(self, beat: float) -> None:
        """Hang up on a peer that stays silent though `websockets` pings it every `beat` seconds.

        Any byte counts, as a pong can queue behind a large result. Beats are counted rather than
        time, so waking from sleep doesn't end a good connection. The library's own timeout does
        neither, and never starts while a write is stuck.
        """
        missed, heard = 0, self.bytes_heard
        while missed < _MISSED_BEATS:
            await asyncio.sleep(beat)
            missed, heard = missed + 1 if heard == self.bytes_heard else 0, self.bytes_heard
        self.hang_up("it went silent, as when a computer sleeps or a tunnel dies")

    def _abort_soon(self) -> None:
        self._timer = self._timer or self.loop.call_later(_LINGER, self.transport.abort)


def silent_logger() -> logging.Logger:
    """For `websockets`, which would log request lines and frames: the token, code and outputs."""
    return logging.Logger("websockets", level=logging.CRITICAL + 1)
