"""A WebSocket frame as a JSON-RPC message."""

import asyncio
import re
from typing import Any

from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter
from pydantic_core import from_json

from colab_mcp.domain import jsontext

# Above the size of a download's chunk, which is parsed in one short step.
_WORTH_PAUSING = 16 * 2**20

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


async def parse_frame(frame: bytes) -> SessionMessage | InvalidFrame:
    is_json = False
    try:
        value, is_json = await parse_json(frame), True
        return SessionMessage(jsonrpc_message_adapter.validate_python(value, by_name=False))
    except ValueError:
        start, end = (part.decode(errors="replace") for part in (frame[:200], frame[-200:]))
        match = None if '"method"' in start else _ID_FIRST.match(start) or _ID_LAST.search(end)
        broken_reply = not is_json and _REPLY.match(start) is not None
        return InvalidFrame(int(match[1]) if match else None, broken_reply=broken_reply)


async def parse_json(data: bytes) -> Any:
    """As `jsontext.loads`, but quicker, and with pauses between the long steps."""
    await _pause(data)
    try:
        value = from_json(data, cache_strings="keys")
    except ValueError:
        # The quick parser refuses half a surrogate pair, and nesting deeper than 200.
        await _pause(data)
        text = jsontext.mend_surrogates(data.decode(errors="replace"))
        await _pause(data)
        value = jsontext.loads(text)
    await _pause(data)
    return value


async def _pause(data: bytes) -> None:
    """Let other calls be answered, which takes several turns of the loop.

    A worker thread would be no help, because both parsers hold the interpreter's lock throughout.
    """
    if len(data) > _WORTH_PAUSING:
        await asyncio.sleep(0.03)
