"""What proves how a cell ended."""

from collections.abc import Sequence
from typing import Literal

from colab_mcp.domain.jsontext import Json


def outcome(records: Sequence[Json]) -> Literal["ok", "error", "stopped"]:
    """How a cell that is known to have run ended."""
    names = [record.get("ename") for record in records if record.get("output_type") == "error"]
    if not names:
        return "ok"
    return "stopped" if names[-1] == "KeyboardInterrupt" else "error"
