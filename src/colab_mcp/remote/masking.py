"""Hiding a job's secrets in what other work shows, as when `ps` lists the job's arguments."""

import contextlib
import json
from pathlib import Path
from typing import Any

from colab_mcp.remote.supervisor import Masker

Json = dict[str, Any]
_SHORTEST = 8
"""A shorter secret is hidden only in its own job's log, since it may be part of any word."""
_OUTPUTS = ("stream", "execute_result", "display_data", "update_display_data", "error")
_TEXTS = ("text", "evalue", "traceback", "text/plain")
"""Encoded data, such as an image, may look like a piece of a key, and must stay whole."""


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
    session, memory["masker"] = shell.displayhook.session, Masker(list(known))

    def in_texts(content: Json) -> Json:
        return content | {name: masked(memory, content[name]) for name in _TEXTS if name in content}

    def serialize(message: Json, *arguments: Any, **options: Any) -> Any:
        """Every message to the page comes by here. The bridge's replies are packed already."""
        content = message["content"]
        if message["header"]["msg_type"] in _OUTPUTS and isinstance(content, dict):
            data = {"data": in_texts(content["data"])} if "data" in content else {}
            message = message | {"content": in_texts(content) | data}
        return type(session).serialize(session, message, *arguments, **options)

    session.serialize = serialize


def masked(memory: Json, part: Any) -> Any:
    """Bytes keep their length, since the bridge counts a log's bytes to know where to read on."""
    if not (masker := memory.get("masker")):
        return part
    if isinstance(part, dict):
        return {name: masked(memory, each) for name, each in part.items()}
    if isinstance(part, list):
        return [masked(memory, each) for each in part]
    if isinstance(part, str):
        return masked(memory, part.encode(errors="surrogatepass")).decode(errors="surrogatepass")
    if isinstance(part, bytes):
        return masker.pattern.sub(lambda found: b"*" * len(found[0]), part)
    return part
