"""The machine's accelerators, and how busy they are."""

import contextlib
import os
import subprocess
from typing import Any

Json = dict[str, Any]


def accelerators() -> Json:
    tpu = os.environ.get("TPU_ACCELERATOR_TYPE") or ("COLAB_TPU_1VM" in os.environ and "unknown")
    cards = [
        {"name": name, "totalMiB": _number(total), "usedMiB": _number(used)}
        for name, total, used in _query("name", "memory.total", "memory.used")
    ]
    return {"gpu": cards, **({"tpu": tpu} if tpu else {})}


def use() -> list[int] | None:
    """The busiest card's load in percent, and the used and total memory of all, in MiB."""
    rows = _query("utilization.gpu", "memory.used", "memory.total")
    if not rows or not all(value.isdigit() for row in rows for value in row):
        return None
    loads, used, total = ([int(value) for value in column] for column in zip(*rows, strict=True))
    return [max(loads), sum(used), sum(total)]


def _query(*fields: str) -> list[list[str]]:
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
        rows = [line.rsplit(",", len(fields) - 1) for line in listing.stdout.splitlines()]
        return [[value.strip() for value in row] for row in rows if len(row) == len(fields)]
    return []


def _number(text: str) -> int | None:
    return int(text) if text.isdigit() else None
