"""Whether a cell's last run failed, by what the notebook shows."""

import re
from typing import NamedTuple

from colab_mcp.domain.cells import Cell
from colab_mcp.domain.jsontext import Json, joined
from colab_mcp.domain.run import Judged
from colab_mcp.domain.verdict import failure_in

# For a cell that ran without the bridge's hooks. They count only as the last thing that it printed.
_USAGE = re.compile(r"^UsageError: (.*)\n*\Z", re.MULTILINE)
_KILLED = re.compile(r"(?:\^C|^Process is interrupted\.)\s*\Z", re.MULTILINE)
_NO_FOLDER = re.compile(r"^\[Errno \d+\] .*\n/", re.MULTILINE)
_TAIL = 2000


class Failure(NamedTuple):
    name: str
    message: str = ""
    record: Json | None = None
    """The error record, if there is one."""


def failure_of(cell: Cell, known: Judged | None) -> Failure | None:
    """`known` is the verdict on the run that the cell shows, if the bridge has one."""
    for record in reversed(cell.outputs):
        if record.get("output_type") == "error":
            return Failure(joined(record.get("ename")) or "Error", record=record)
    if known and known.status == "ok":
        return None
    if "%" in cell.source and (usage := _USAGE.search(_end_of(cell, "stderr"))):
        return Failure("UsageError", usage[1])
    if verdict := known or failure_in(cell):
        code = f" Exit code: {verdict.exit_code}." if verdict.exit_code else ""
        name = "UsageError" if verdict.cause == "usage" else verdict.cause or verdict.status
        return Failure(name, verdict.note + code)
    if re.search(r"(?m)^\s*(?:!|%%)", cell.source) and _KILLED.search(_end_of(cell, "stdout")):
        return Failure("shell", "A shell command was stopped or killed.")
    if "%cd" in cell.source and _NO_FOLDER.search(_end_of(cell, "stdout")):
        return Failure("UsageError", "%cd didn't find its folder.")
    return None


def _end_of(cell: Cell, stream: str) -> str:
    records = (record for record in reversed(cell.outputs) if record.get("name") == stream)
    return joined(next(records, {}).get("text"))[-_TAIL:]
