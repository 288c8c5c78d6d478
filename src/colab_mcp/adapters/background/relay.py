"""The stdio server, as a pipe between its client and the background process.

It reads only enough of each message to know which calls have no answer yet. If the process goes,
they get an error and are never sent again, and the next call starts another process.
"""

import json
import os
import threading
from collections.abc import Callable
from typing import IO, Any, NoReturn

from colab_mcp.adapters.background.channel import Channel
from colab_mcp.domain.errors import CONNECT_TOOL, SetupError

_GONE = (
    "colab-mcp's background process ended before it answered, so the outcome is unknown. The call "
    f"was not repeated, and the next one starts a new process. Call {CONNECT_TOOL}, then check "
    "with get_status and get_cells."
)
_INTERNAL_ERROR = -32603


class Relay:
    def __init__(self, redial: Callable[[], Channel], output: IO[bytes]) -> None:
        self._redial = redial
        self._output = output
        self._lock = threading.Lock()
        """Guards the output, the channel and the unanswered calls."""
        self._channel: Channel | None = None
        self._unanswered: dict[object, str] = {}
        """Each one's method, by its id."""
        self._handshake: dict[str, bytes] = {}
        """The client's own lines, which a new process needs to hear too."""

    def run(self, channel: Channel, lines: IO[bytes]) -> None:
        """Returns when the client has closed its end, and has had what was on its way."""
        returning = self._attach(channel)
        for line in lines:
            message = _parsed(line)
            method, call_id = message.get("method"), _id(message.get("id"))
            is_call = isinstance(method, str) and call_id is not None
            if self._channel is None and is_call and method != "ping":
                try:
                    returning = self._attach(self._resume())
                except SetupError as error:
                    with self._lock:
                        self._fail(call_id, str(method), f"Nothing was done. {error}")
                    continue
            self._send(line if line.endswith(b"\n") else line + b"\n", message)
        with self._lock:
            self._unanswered.clear()
            if self._channel:
                self._channel.finish_sending()
        returning.join()

    def _send(self, line: bytes, message: dict[str, Any]) -> None:
        method, call_id = message.get("method"), _id(message.get("id"))
        if method in ("initialize", "notifications/initialized"):
            self._handshake[method] = line
        with self._lock:
            channel = self._channel
            if isinstance(method, str) and call_id is not None:
                if channel:
                    self._unanswered[call_id] = method
                else:
                    self._fail(call_id, method, _GONE)
            elif method == "notifications/cancelled" and isinstance(message.get("params"), dict):
                self._unanswered.pop(_id(message["params"].get("requestId")), None)
        # Outside the lock: the process may not read on until its replies have been taken.
        if channel:
            channel.send(line)

    def _resume(self) -> Channel:
        channel = self._redial()
        for method, line in self._handshake.items():
            channel.send(line)
            if method == "initialize":
                channel.receive()  # The client has had its answer to this.
        return channel

    def _attach(self, channel: Channel) -> threading.Thread:
        self._channel = channel
        returning = threading.Thread(target=self._pass_back, args=[channel], daemon=True)
        returning.start()
        return returning

    def _pass_back(self, channel: Channel) -> None:
        while line := channel.receive():
            with self._lock:
                self._write(line)
                message = _parsed(line)
                if "method" not in message:
                    self._unanswered.pop(message.get("id"), None)
        with self._lock:
            self._channel = None
            for call_id, method in self._unanswered.items():
                if method == "initialize":
                    self._handshake.clear()
                self._fail(call_id, method, _GONE)
            self._unanswered.clear()
        channel.close()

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
