"""JSON-RPC with one tab, as its client.

The SDK's `ClientSession` would pass a cancel on to the page, which then withholds the reply of a
cell that goes on running; and it can't tell a call that was never sent from one left unanswered.
"""

import asyncio
import itertools
from collections.abc import Callable

from mcp.shared.message import SessionMessage
from mcp.types import (
    METHOD_NOT_FOUND,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
)
from websockets.protocol import State

from colab_mcp.adapters.tab.frames import InvalidFrame
from colab_mcp.adapters.tab.slot import Disconnected, Slot
from colab_mcp.adapters.tab.socket import TabSocket
from colab_mcp.domain.errors import BridgeError, Dropped, NoAnswer, NotConnected, PageRefused
from colab_mcp.domain.jsontext import Json

# Ids are never used again, so no reply can be taken for another tab's call.
_ids = itertools.count(1)
_UNKNOWN = "so the outcome is unknown. The call was not repeated: check with get_cells."
# However much data keeps coming, a call ends after this many times its deadline.
_MOST_DEADLINES = 15


class Rpc:
    def __init__(self, slot: Slot, socket: TabSocket) -> None:
        self.socket = socket
        self._slot = slot
        self._pending: dict[int | str, asyncio.Future[Json | BridgeError]] = {}

    async def request(self, method: str, params: Json, deadline: float) -> Json:
        """The deadline counts from the tab's last data, since a reply can queue behind others."""
        request_id, loop = next(_ids), asyncio.get_running_loop()
        self._send(JSONRPCRequest(jsonrpc="2.0", id=request_id, method=method, params=params))
        self._pending[request_id] = loop.create_future()
        sent_at = loop.time()
        timer: asyncio.TimerHandle

        def check_deadline() -> None:
            nonlocal timer
            due = min(self.socket.data_heard_at + deadline, sent_at + deadline * _MOST_DEADLINES)
            if due > loop.time():
                timer = loop.call_at(due, check_deadline)
            else:
                self._expire(request_id, loop.time() - sent_at)

        timer = loop.call_later(deadline, check_deadline)
        try:
            result = await self._pending[request_id]
        finally:
            del self._pending[request_id]
            timer.cancel()
        if isinstance(result, BridgeError):
            raise result
        return result

    def notify(self, method: str) -> None:
        self._send(JSONRPCNotification(jsonrpc="2.0", method=method))

    async def receive(self, on_notification: Callable[[str], None]) -> str:
        """Hand out replies until the tab goes, and return why it did."""
        why = "the bridge shut down"
        try:
            async for item in self._slot.read_stream:
                if isinstance(item, Disconnected):
                    why = str(item)
                    break
                if isinstance(item, InvalidFrame):
                    self._fail_unreadable(item)
                elif isinstance(item, SessionMessage):
                    self._dispatch(item.message, on_notification)
                del item  # It may be hundreds of megabytes, and the next may be long in coming.
        finally:
            for request_id in self._pending:
                self._settle(request_id, Dropped(why))
        return why

    def _dispatch(self, message: JSONRPCMessage, on_notification: Callable[[str], None]) -> None:
        if isinstance(message, JSONRPCResponse):
            self._settle(message.id, message.result)
        elif isinstance(message, JSONRPCError):
            self._settle(message.id, PageRefused(message.error.message))
        elif isinstance(message, JSONRPCNotification):
            on_notification(message.method)
        elif self.socket.state is not State.OPEN:
            return
        elif message.method == "ping":
            self._send(JSONRPCResponse(jsonrpc="2.0", id=message.id, result={}))
        else:
            error = ErrorData(code=METHOD_NOT_FOUND, message="Method not found")
            self._send(JSONRPCError(jsonrpc="2.0", id=message.id, error=error))

    def _send(self, message: JSONRPCMessage) -> None:
        # The stream is shared with later tabs, so nothing is written once this one has gone.
        if self.socket.state is not State.OPEN:
            raise NotConnected
        self._slot.write_stream.send_nowait(SessionMessage(message))

    def _fail_unreadable(self, frame: InvalidFrame) -> None:
        # A broken reply that has lost its id could be for any call, and none may hang on it.
        for request_id in self._pending:
            if frame.request_id == request_id or (frame.request_id is None and frame.broken_reply):
                self._settle(request_id, NoAnswer(f"The page's reply can't be read, {_UNKNOWN}"))

    def _expire(self, request_id: int, waited: float) -> None:
        late = f"The Colab tab didn't answer within {waited:.0f} s, {_UNKNOWN}"
        self._settle(request_id, NoAnswer(f"{late} A hidden tab is slow: bring it to the front."))

    def _settle(self, request_id: int | str | None, result: Json | BridgeError) -> None:
        reply = None if request_id is None else self._pending.get(request_id)
        if reply and not reply.done():
            reply.set_result(result)
