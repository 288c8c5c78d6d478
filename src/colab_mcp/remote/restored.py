"""The times of restored results. They are older than the machine, yet didn't come with it.

A copy or a move keeps a file's time, and may hold the only copy of that version by now.
"""

import contextlib
from collections.abc import Iterable
from pathlib import Path


def note_restored(home: Path, times: Iterable[int]) -> None:
    """Code is sent with no time."""
    if lines := {f"{time}\n" for time in times if time}:
        with contextlib.suppress(OSError), (home / "restored").open("a") as file:
            file.writelines(lines)


def restored_times(home: Path) -> set[int]:
    with contextlib.suppress(OSError):
        return set(map(int, (home / "restored").read_text().split()))
    return set()
