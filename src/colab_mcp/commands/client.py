"""Calling the background process's tools, as any MCP client would."""

import itertools
import json
from collections.abc import Callable
from pathlib import Path

from colab_mcp.adapters.background.address import Rendezvous
from colab_mcp.adapters.background.channel import Channel, dial
from colab_mcp.adapters.background.hello import Hello, Role
from colab_mcp.commands.wording import for_a_person
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json

# This version of MCP needs no handshake.
_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


class ProcessEnded(BridgeError):
    def __init__(self) -> None:
        super().__init__(
            "The background process ended, and with it the pairing. Nothing was repeated. A job "
            "may still be running on its Colab machine."
        )


class Client:
    def __init__(self, channel: Channel, tab: str | None) -> None:
        self._tab = tab
        self._channel = channel
        self._ids = itertools.count(1)

    @classmethod
    def if_running(cls, workspace: Path, role: Role, tab: str | None) -> "Client | None":
        channel = dial(Rendezvous(workspace), Hello(role, build=""))
        return cls(channel, tab) if channel else None

    def call(
        self, tool: str, arguments: Json, on_progress: Callable[[str], None] | None = None
    ) -> Json:
        """The tool's result. Raises `BridgeError` with its words if it failed."""
        arguments = arguments | {"notebook": self._tab}
        given = {name: value for name, value in arguments.items() if value is not None}
        result = self.request("tools/call", {"name": tool, "arguments": given}, on_progress)
        value: Json = result.get("structuredContent") or {"error": result["content"][0]["text"]}
        if result.get("isError"):
            raise BridgeError(for_a_person(value.pop("error")), **value)
        return value

    def request(
        self, method: str, parameters: Json, on_progress: Callable[[str], None] | None = None
    ) -> Json:
        call_id = next(self._ids)
        meta = _ENVELOPE | ({"progressToken": call_id} if on_progress else {})
        self._send({"id": call_id, "method": method, "params": parameters | {"_meta": meta}})
        try:
            while line := self._channel.receive():
                try:
                    message = json.loads(line)
                except ValueError:  # The rest of a line whose reading Ctrl-C cut short.
                    continue
                if message.get("id") == call_id and "error" in message:
                    raise BridgeError(message["error"]["message"])
                if message.get("id") == call_id:
                    return dict(message["result"])
                news = message.get("params", {})
                if on_progress and news.get("progressToken") == call_id:
                    on_progress(for_a_person(news.get("message", "")))
        except KeyboardInterrupt:
            self._send({"method": "notifications/cancelled", "params": {"requestId": call_id}})
            raise
        raise ProcessEnded

    def close(self) -> None:
        self._channel.close()

    def _send(self, message: Json) -> None:
        self._channel.send(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
