"""Whether a cell's last run failed: by its outputs, and by what the bridge knows of that run."""

import re
from dataclasses import replace
from typing import NamedTuple

from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.run import Run
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.jsontext import Json, joined
from colab_mcp.domain.run_state import Ended
from colab_mcp.domain.shell import uses_shell
from colab_mcp.domain.verdict import Evidence, judge

# With no kernel to ask, these count only as the last thing that the cell printed.
_USAGE = re.compile(r"^UsageError: (.*)\n*\Z", re.MULTILINE)
_KILLED = re.compile(r"(?:\^C|^Process is interrupted\.)\s*\Z", re.MULTILINE)
_TAIL = 2000


class Failure(NamedTuple):
    name: str
    message: str = ""
    record: Json | None = None
    """The error record, if there is one."""


def failure_of(cell: Cell, run: Run | None) -> Failure | None:
    """`run` is the bridge's latest run of the cell, if it has one."""
    for record in reversed(cell.outputs):
        if record.get("output_type") == "error":
            return Failure(joined(record.get("ename")) or "Error", record=record)
    ended = _verdict_on(cell, run)
    if ended and ended.status == "ok":
        return None
    if "%" in cell.source and (usage := _USAGE.search(_end_of(cell, "stderr"))):
        return Failure("UsageError", usage[1])
    if not ended and _KILLED.search(_end_of(cell, "stdout")) and uses_shell(cell.source, set()):
        return Failure("shell", "A shell command was stopped or killed.")
    verdict = ended or _verdict_on_outputs(cell)
    if verdict is None or verdict.status == "ok":
        return None
    code = f" Exit code: {verdict.exit_code}." if verdict.exit_code else ""
    name = "UsageError" if verdict.cause == "usage" else verdict.cause or verdict.status
    return Failure(name, verdict.note + code)


def _verdict_on(cell: Cell, run: Run | None) -> Ended | None:
    """How the bridge's run ended, if that is still the cell's last one."""
    if not (isinstance(run, CellRun) and run.evidence and isinstance(run.state, Ended)):
        return None
    left = run.evidence.after or run.evidence.before
    return run.state if (left.count, left.source) == (cell.count, cell.source) else None


def _verdict_on_outputs(cell: Cell) -> Ended | None:
    """The outputs taken as those of a run that ended. A saved notebook may lack its count."""
    if not cell.outputs:
        return None
    verdict = judge(Evidence(replace(cell, count=None), cell.outputs, replace(cell, count=1)), None)
    return verdict if isinstance(verdict, Ended) else None


def _end_of(cell: Cell, stream: str) -> str:
    records = (record for record in reversed(cell.outputs) if record.get("name") == stream)
    return joined(next(records, {}).get("text"))[-_TAIL:]
