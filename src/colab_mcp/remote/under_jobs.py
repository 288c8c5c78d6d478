"""A sync that changes a project's files while a job runs there. Both are told of the other."""

import contextlib
import json
import os
from collections.abc import Collection
from pathlib import Path

_MOST_NAMES = 8


def note_changes(home: Path, root: str, names: Collection[str]) -> list[str]:
    """Record the names with each job that is running in the project. Returns those jobs' ids."""
    jobs = []
    for record in (home / "jobs").glob("*/record.json") if names else ():
        folder = record.parent
        with contextlib.suppress(OSError, ValueError):  # Its supervisor has gone.
            supervisor = json.loads(record.read_text())["supervisor"]
            if not (folder / "exit").exists() and os.readlink(f"/proc/{supervisor}/cwd") == root:
                jobs.append(folder.name)
                changed = list(dict.fromkeys([*changes_under(folder), *names]))
                (folder / "changed.json").write_text(json.dumps(changed[:_MOST_NAMES]))
    return jobs


def changes_under(folder: Path) -> list[str]:
    """The first files that syncs changed while the job with this folder ran."""
    with contextlib.suppress(OSError, ValueError):
        return list(json.loads((folder / "changed.json").read_text()))
    return []
