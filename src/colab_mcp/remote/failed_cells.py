"""When cells or their commands ran that failed. What they half wrote outlasts a kernel."""

import contextlib
import time
from pathlib import Path

from colab_mcp.remote.ages import kernel_age

MOST_KEPT = 100


def note_failure(home: Path, began: float, ended: float) -> None:
    with contextlib.suppress(OSError), (home / "failed").open("a") as file:
        file.write(f"{began} {ended}\n")


def of_earlier_kernels(home: Path) -> list[tuple[float, float]]:
    """For a new kernel. A cell that was running when the last one died is among them."""
    with contextlib.suppress(OSError):
        note_failure(home, (home / "running").stat().st_mtime, time.time() - kernel_age())
    failures = []
    with contextlib.suppress(OSError, ValueError):  # A full disk may have cut a line off.
        for line in (home / "failed").read_text().splitlines()[-MOST_KEPT:]:
            began, ended = map(float, line.split())
            failures.append((began, ended))
    return failures
