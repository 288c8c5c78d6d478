"""A WebSocket frame as a JSON-RPC message."""

import re

from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from colab_mcp.domain import jsontext

_REPLY = re.compile(r'\s*\{(?:[^{\[]*,)?\s*"(?:result|error)"\s*:')
# The id is a key of the outermost object, before or after the long part.
_ID_FIRST = re.compile(r'\s*\{[^{\[]*"id"\s*:\s*(\d{1,15})\b')
_ID_LAST = re.compile(r'"id"\s*:\s*(\d{1,15})\b[^}\]]*\}\s*$')


class InvalidFrame(ValueError):
    """A frame that isn't JSON-RPC. It holds none of the frame, which may be a cell's output."""

    def __init__(self, request_id: int | None, *, broken_reply: bool) -> None:
        super().__init__("the frame is not a JSON-RPC message")
        self.request_id = request_id
        """The request that it seems to answer."""
        self.broken_reply = broken_reply
        """Whether it starts like a reply and isn't JSON, as when one is cut short."""


def parse_frame(frame: bytes) -> SessionMessage | InvalidFrame:
    text, is_json = frame.decode(errors="replace"), False
    try:
        value, is_json = jsontext.loads(text), True
        return SessionMessage(jsonrpc_message_adapter.validate_python(value, by_name=False))
    except ValueError:
        start, end = text[:200], text[-200:]
        match = None if '"method"' in start else _ID_FIRST.match(start) or _ID_LAST.search(end)
        broken_reply = not is_json and _REPLY.match(start) is not None
        return InvalidFrame(int(match[1]) if match else None, broken_reply=broken_reply)
