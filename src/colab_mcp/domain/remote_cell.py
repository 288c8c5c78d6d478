"""The text of a cell that runs the bridge's own code, and the reply in its output.

`colab_mcp.remote.core` is the other end of both formats.
"""

import builtins
import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pybase64 import b64decode, b64encode_as_string

from colab_mcp.domain.cells import TEMPORARY_MARK, printed
from colab_mcp.domain.errors import ForeignKernel, NoProof, NoSign
from colab_mcp.domain.jsontext import Json, joined

_LARGEST_REPLY = 64 * 2**20
_LACKING = "<{}:no code>"
_ANY_REPLY = re.compile(r"<[0-9a-f]{12}:")


@dataclass(frozen=True)
class Reply:
    machine: str | None
    """None when the machine couldn't store an id, as on a full disk."""
    kernel: str
    ticket: str
    modules: Sequence[str] | None = None
    """The bridge's modules that this kernel has, if the step sent any or lacked any."""
    next_count: int | None = None
    """The execution count that the next cell will get. None unless the kernel has the hooks."""
    unused_for: float | None = None
    """At most the machine's age in seconds, if it shows nothing but the bridge's questions.

    Infinite if it has had an earlier kernel, which may have been Colab's own or the user's.
    """
    is_taken: bool = False
    """Whether the kernel works in another workspace's project."""
    has_drive: bool = False
    """Whether Drive is mounted. A kernel tells that once it has had a sync or a job."""
    release_waits: bool = False
    """Whether the user's own `unassign()` is waiting for a bridge to take it over."""
    stale: bool = False
    """The request's ticket was no good or a module was missing, so nothing was done."""
    remade: str | None = None
    """The working folder, if it had been deleted and was made again."""
    error: str | None = None
    error_type: str | None = None
    value: Any = None
    data: bytes = b""


def packed(text: str) -> str:
    return b64encode_as_string(zlib.compress(text.encode()))


def cell_source(
    core: str | None, version: str, request: Json, sources: dict[str, str], data: bytes
) -> str:
    """The cell for a request. `core` and `sources` are packed already.

    It is one expression, so it binds no name, and it uses none that a user's variable is likely
    to have. Everything that varies is base64, so it stays data. With no `core` it calls the one
    that the kernel was sent before, and says so if there is none.
    """
    given = f'"{packed(json.dumps(request))}", {json.dumps(sources)}, "{b64encode_as_string(data)}"'
    if core is None:
        said = json.dumps({"text/plain": _LACKING.format(request["nonce"])})
        lacking = f'lambda *_: __import__("IPython").display.publish_display_data({said})'
        memory = '__import__("sys").modules.get("_colab_mcp")'
        main = f'__import__("builtins").getattr({memory}, "{version}", {lacking})'
        return f"{TEMPORARY_MARK}\n{main}({given})"
    program = f'__import__("zlib").decompress(__import__("base64").b64decode("{core}"))'
    names = (
        f'{{"__name__": "colab_mcp_cell", "CORE": core, "VERSION": "{version}", '
        f'"MARK": "{TEMPORARY_MARK}", "GIVEN": ({given})}}'
    )
    return f'{TEMPORARY_MARK}\n(lambda core: __import__("builtins").exec(core, {names}))({program})'


def answers(records: Sequence[Json], nonce: str) -> bool:
    """Whether the records begin the reply to that request, whole or not."""
    return _lacks_code(records, nonce) or any(
        f"<{nonce}:" in joined(r.get("text")) for r in records
    )


def was_cut_off(records: Sequence[Json]) -> bool:
    """Whether the records show a step that began, and no reply."""
    text = printed(records)
    return bool(text) and not re.search(r":[0-9a-f]{12}>", text)


def progress_in(records: Sequence[Json]) -> str:
    """What a step that has no reply yet has printed. An earlier step's output doesn't count."""
    return "" if _ANY_REPLY.search(text := printed(records)) else text


def read_reply(records: Sequence[Json], nonce: str) -> Reply | None:
    """The reply that carries `nonce`, which proves that this very request ran; or None if the
    kernel lacked the code to run it.
    """
    if not records:
        raise NoSign(
            "The page shows no sign that the bridge's code ran. The kernel may be busy or dead, "
            'or the tab may be waiting for a click on "Run anyway". Ask the user to look.'
        )
    text = printed(records)
    if _lacks_code(records, nonce):
        return None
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
        if _is_foreign(text, raised, nonce):
            raise ForeignKernel(
                "This kernel can't run the bridge's code, which needs IPython. Cells do run."
            ) from None
        raise NoProof(
            "The bridge's code gave no whole reply"
            + (f" (the cell ended with {raised[-1]})" if raised else "")
            + ": the page may have cut the cell or its output short. Try again."
        ) from None


def _lacks_code(records: Sequence[Json], nonce: str) -> bool:
    return any(_LACKING.format(nonce) in str(record.get("data")) for record in records)


def _is_foreign(text: str, raised: list[str], nonce: str) -> bool:
    """Whether this is another language's answer, and not Python's to a cell that was cut short."""
    if raised:
        return not hasattr(builtins, raised[-1])
    is_start = f"<{nonce}".startswith(text.strip("."))
    return not (is_start or nonce in text or _ANY_REPLY.search(text))
