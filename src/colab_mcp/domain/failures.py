"""Whether a cell's outputs, as the notebook holds them, show that its last run failed."""

import re
from typing import NamedTuple

from colab_mcp.domain.cells import Cell
from colab_mcp.domain.jsontext import Json, joined

_USAGE = re.compile(r"^UsageError: (.*)\n*\Z", re.MULTILINE)
_MAGIC = re.compile(r"^(?:.*= *)?[ \t]*%", re.MULTILINE)
_KILLED = re.compile(r"(?:\^C|^Process is interrupted\.)\n*\Z", re.MULTILINE)
_SHELL = re.compile(r"^[ \t]*(?:!|%pip|%%(?:ba)?sh|%%script)", re.MULTILINE)
_TAIL = 2000


class Failure(NamedTuple):
    name: str
    message: str = ""
    record: Json | None = None
    """The error record, if there is one."""


def failure_of(cell: Cell) -> Failure | None:
    """A refused magic and a killed shell command leave no error record, only a last line."""
    for record in reversed(cell.outputs):
        if record.get("output_type") == "error":
            return Failure(joined(record.get("ename")) or "Error", record=record)
    if (usage := _USAGE.search(_end_of(cell, "stderr"))) and _MAGIC.search(cell.source):
        return Failure("UsageError", usage[1])
    if _KILLED.search(_end_of(cell, "stdout")) and _SHELL.search(cell.source):
        return Failure("shell", "A shell command was stopped or killed.")
    return None


def _end_of(cell: Cell, stream: str) -> str:
    records = (record for record in reversed(cell.outputs) if record.get("name") == stream)
    return joined(next(records, {}).get("text"))[-_TAIL:]
