"""The text of a cell that runs the bridge's own code, and the reply in its output.

`colab_mcp.remote.core` is the other end of both formats.
"""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pybase64 import b64decode, b64encode_as_string

from colab_mcp.domain.cells import TEMPORARY_MARK, printed
from colab_mcp.domain.errors import NoProof, NoSign
from colab_mcp.domain.jsontext import Json, joined

_LARGEST_REPLY = 64 * 2**20


@dataclass(frozen=True)
class Reply:
    machine: str | None
    """None when the machine couldn't store an id, as on a full disk."""
    kernel: str
    count: int
    """The execution count that the cell got."""
    modules: Sequence[str]
    """The bridge's modules that this kernel has been sent."""
    ticket: str | None = None
    stale: bool = False
    """The request's ticket was no good or a module was missing, so nothing was done."""
    continuity: Literal["same", "restarted", "replaced", "unknown"] = "same"
    """How this kernel relates to the one that ran the request's `witness`."""
    remade: str | None = None
    """The working folder, if it had been deleted and was made again."""
    error: str | None = None
    error_type: str | None = None
    value: Any = None
    data: bytes = b""


def packed(text: str) -> str:
    return b64encode_as_string(zlib.compress(text.encode()))


def cell_source(core: str, request: Json, sources: dict[str, str], data: bytes) -> str:
    """The cell for a request. `core` and `sources` are packed already.

    It is one expression, so it binds no name, and it uses none that a user's variable is likely
    to have. Everything that varies is base64, so it stays data.
    """
    program = f'__import__("zlib").decompress(__import__("base64").b64decode("{core}"))'
    names = (
        f'{{"__name__": "colab_mcp_cell", "REQUEST": "{packed(json.dumps(request))}", '
        f'"SOURCES": {json.dumps(sources)}, "DATA": "{b64encode_as_string(data)}"}}'
    )
    return f'{TEMPORARY_MARK}\n__import__("builtins").exec({program}, {names})'


def answers(records: Sequence[Json], nonce: str) -> bool:
    """Whether the records begin the reply to that request, whole or not."""
    return any(f"<{nonce}:" in joined(record.get("text")) for record in records)


def read_reply(records: Sequence[Json], nonce: str) -> Reply:
    """The reply that carries `nonce`, which proves that this very request ran."""
    if not records:
        raise NoSign(
            "The page shows no sign that the bridge's code ran. The kernel may be busy or dead, "
            'or the tab may be waiting for a click on "Run anyway". Ask the user to look.'
        )
    text = printed(records)
    start, end = text.find(f"<{nonce}:"), text.rfind(f":{nonce}>")
    try:
        if not 0 <= start < end:
            raise ValueError("no reply")
        fields, _, data = text[start + len(nonce) + 2 : end].partition(":")
        inflater = zlib.decompressobj()
        reply = json.loads(inflater.decompress(b64decode(fields), _LARGEST_REPLY))
        if not inflater.eof:
            raise ValueError("cut short")
        return Reply(**reply, data=b64decode(data, validate=True))
    except (ValueError, TypeError, RecursionError, zlib.error):
        raised = [str(record["ename"])[:60] for record in records if "ename" in record]
        raise NoProof(
            "The bridge's code gave no whole reply"
            + (f" (the cell ended with {raised[-1]})" if raised else "")
            + ": the page may have cut the cell or its output short. Try again."
        ) from None
