"""The stdio server, as a pipe between its client and the background process.

It reads only enough of each message to know which calls have no answer yet. If the process goes,
those that it may have read get an error and are never sent again. The next call starts another.
"""

import json
import os
import threading
from collections.abc import Callable
from typing import IO, Any, NamedTuple, NoReturn

from colab_mcp.adapters.background.channel import Channel
from colab_mcp.domain.errors import CONNECT_TOOL, SetupError

_GONE = (
    "colab-mcp's background process ended before it answered, so the outcome is unknown. The call "
    f"was not repeated, and the next one starts a new process. Call {CONNECT_TOOL}, then check "
    "with get_status and get_cells."
)
_INTERNAL_ERROR = -32603


class _Call(NamedTuple):
    method: str
    line: bytes
    is_first_try: bool


class Relay:
    def __init__(self, redial: Callable[[], Channel], output: IO[bytes]) -> None:
        self._redial = redial
        self._output = output
        self._sending = threading.Lock()
        """Held to send a line or to change the channel, so lines keep their order."""
        self._lock = threading.Lock()
        """Guards the output and the unanswered calls. A send never holds it, since the process
        may not read on until its replies have been taken."""
        self._channel: Channel | None = None
        self._returning: threading.Thread | None = None
        self._unanswered: dict[object, _Call] = {}
        """By id."""
        self._handshake: dict[str, bytes] = {}
        """The client's own lines, which a new process needs to hear too."""

    def run(self, channel: Channel, lines: IO[bytes]) -> None:
        """Returns when the client has closed its end, and has had what was on its way."""
        self._attach(channel)
        for line in lines:
            with self._sending:
                self._forward(line if line.endswith(b"\n") else line + b"\n", is_first_try=True)
        with self._sending, self._lock:
            self._unanswered.clear()
            if self._channel:
                self._channel.finish_sending()
        assert self._returning
        self._returning.join()

    def _forward(self, line: bytes, *, is_first_try: bool) -> None:
        message = _parsed(line)
        method, call_id = message.get("method"), _id(message.get("id"))
        is_call = isinstance(method, str) and call_id is not None
        trouble = _GONE
        if self._channel is None and is_call and method != "ping":
            try:
                self._attach(self._resume())
            except (SetupError, OSError) as error:  # The working folder may be gone.
                trouble = f"Nothing was done. {error}"
        with self._lock:
            if is_call and self._channel is None:
                self._fail(call_id, str(method), trouble)
                return
            if is_call:
                self._unanswered[call_id] = _Call(str(method), line, is_first_try)
            elif method == "notifications/cancelled" and isinstance(message.get("params"), dict):
                self._unanswered.pop(_id(message["params"].get("requestId")), None)
        if method in ("initialize", "notifications/initialized"):
            self._handshake[method] = line
        if self._channel:
            self._channel.send(line)

    def _resume(self) -> Channel:
        channel = self._redial()
        for method, line in self._handshake.items():
            channel.send(line)
            if method == "initialize":
                channel.receive()  # The client has had its answer to this.
        return channel

    def _attach(self, channel: Channel) -> None:
        self._channel = channel
        self._returning = threading.Thread(target=self._pass_back, args=[channel], daemon=True)
        self._returning.start()

    def _pass_back(self, channel: Channel) -> None:
        while line := channel.receive():
            with self._lock:
                self._write(line)
                message = _parsed(line)
                if "method" not in message:
                    self._unanswered.pop(message.get("id"), None)
        with self._sending:
            self._channel = None
            channel.close()
            self._settle_unanswered(channel.unread())

    def _settle_unanswered(self, unread: list[bytes]) -> None:
        """A call that never reached the process goes to a new one; once, in case it kills it."""
        with self._lock:
            calls, self._unanswered = self._unanswered, {}
        for call_id, call in calls.items():
            if call.method == "initialize":
                self._handshake.clear()
            if call.is_first_try and call.line in unread:
                self._forward(call.line, is_first_try=False)
            else:
                with self._lock:
                    self._fail(call_id, call.method, _GONE)

    def _fail(self, call_id: object, method: str, why: str) -> None:
        reply: dict[str, object] = {"error": {"code": _INTERNAL_ERROR, "message": why}}
        if method == "ping":  # The relay is alive, and that is all that a client wants to know.
            reply = {"result": {}}
        elif method == "tools/call":
            blocks = [{"type": "text", "text": _compact({"error": why})}]
            result = {"content": blocks, "structuredContent": {"error": why}, "isError": True}
            # Clients of the 2026-07-28 protocol need this, and earlier ones pass over it.
            reply = {"result": result | {"resultType": "complete"}}
        self._write(_compact({"jsonrpc": "2.0", "id": call_id, **reply}).encode() + b"\n")

    def _write(self, line: bytes) -> None:
        try:
            self._output.write(line)
            self._output.flush()
        except OSError:  # The client has stopped reading for good.
            leave()


def leave(*_: object) -> NoReturn:
    """At once, since a thread that is reading a pipe can't be stopped."""
    os._exit(0)


def _parsed(line: bytes) -> dict[str, Any]:
    """What is wrong with a line is for the server to say."""
    try:
        message = json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def _id(value: object) -> str | int | None:
    return value if isinstance(value, str | int) else None


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
