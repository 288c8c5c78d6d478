"""Hiding jobs' secrets in what the kernel shows, as when `!ps` lists a job's arguments."""

from typing import Any

from colab_mcp.remote.supervisor import SHORTEST_SHARED, Masker

_OUTPUTS = ("stream", "execute_result", "display_data", "update_display_data", "error")


def mask_outputs(shell: Any, memory: dict[str, Any], values: list[bytes]) -> None:
    """Every message to the page is serialized here, whichever stream, magic or thread made it."""
    known = memory.setdefault("secrets", set())
    known |= {value for value in values if len(value) >= SHORTEST_SHARED}
    if not known:
        return
    session, masker = shell.displayhook.session, Masker(list(known))

    def masked(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: masked(each) for name, each in part.items()}
        if isinstance(part, list):
            return list(map(masked, part))
        if isinstance(part, str):
            return masker.mask(part.encode(errors="surrogatepass")).decode(errors="surrogatepass")
        return part

    def serialize(message: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        if message["header"]["msg_type"] in _OUTPUTS:
            message = message | {"content": masked(message["content"])}
        return type(session).serialize(session, message, *arguments, **options)

    session.serialize = serialize
