"""Hiding a job's secrets in what other work shows, as when `ps` lists the job's arguments."""

import contextlib
import json
from pathlib import Path
from typing import Any, BinaryIO

from colab_mcp.remote.supervisor import Masker

Json = dict[str, Any]
_SHORTEST = 8
"""A shorter secret is hidden only in its own job's log, since it may be part of any word."""
_OUTPUTS = ("stream", "execute_result", "display_data", "update_display_data", "error")
_SHORTENED_TO = range(_SHORTEST, 64)
"""A table, or a list of variables, may show only so many of a value's characters."""


def live_secrets(home: Path) -> list[bytes]:
    """The values that the machine's running jobs were given, as their supervisors hold them."""
    values = []
    for record in home.glob("jobs/*/record.json"):
        with contextlib.suppress(OSError, ValueError, KeyError):
            process = Path("/proc", str(json.loads(record.read_text())["supervisor"]))
            words = (process / "cmdline").read_bytes().split(b"\0")
            names = words[words.index(bytes(record.with_name("supervisor.py"))) + 3 : -1]
            variables = (process / "environ").read_bytes().split(b"\0")
            pairs = (each.partition(b"=") for each in variables)
            values += [value for name, _, value in pairs if name in names]
    return values


def hide(shell: Any, memory: Json, values: list[bytes]) -> None:
    """For as long as the kernel lives."""
    known = memory.setdefault("secrets", set())
    known |= {value for value in values if len(value) >= _SHORTEST}
    if not known:
        return
    shortened = {value[:length] + b"..." for value in known for length in _SHORTENED_TO}
    memory["masker"] = of_text = Masker([*known, *shortened])
    # Encoded data, such as an image, may look like a piece of a key, and must stay whole.
    of_data = Masker([*known, *shortened], in_pieces=False)
    session = shell.displayhook.session

    def serialize(message: Json, *arguments: Any, **options: Any) -> Any:
        """Every message to the page comes by here. The bridge's replies are packed already."""
        kind, content = message["header"]["msg_type"], message["content"]
        if kind in _OUTPUTS and isinstance(content, dict):
            content = _masked(of_text if kind == "stream" else of_data, content)
            message = message | {"content": content}
        return type(session).serialize(session, message, *arguments, **options)

    session.serialize = serialize


def masked(memory: Json, part: Any) -> Any:
    return _masked(memory["masker"], part) if "masker" in memory else part


def read_masked(memory: Json, log: BinaryIO, start: int, length: int) -> bytes:
    """With what is around that part, since a value may cross either of its ends."""
    margin = max(map(len, memory.get("secrets", ())), default=0)
    before = start - log.seek(max(start - margin, 0))
    return bytes(masked(memory, log.read(before + length + margin))[before : before + length])


def _masked(masker: Masker, part: Any) -> Any:
    """Bytes keep their length, since the bridge counts a log's bytes to know where to read on."""
    if isinstance(part, dict):
        return {name: _masked(masker, each) for name, each in part.items()}
    if isinstance(part, list):
        return [_masked(masker, each) for each in part]
    if isinstance(part, str):
        return _masked(masker, part.encode(errors="surrogatepass")).decode(errors="surrogatepass")
    if isinstance(part, bytes):
        return masker.pattern.sub(lambda found: b"*" * len(found[0]), part)
    return part
