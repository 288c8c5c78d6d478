"""Which workspace the kernel works for. Several can reach it, since scratch tabs share a machine.

A kernel has one working folder and one set of modules, so it works for one at a time. Another may
take it only once that one has been quiet for a while. A bridge that has been quiet takes a step
before its next cell, and the reply tells it that the kernel is taken.
"""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def refuse_if_taken(workspace: str, quiet: float, memory: Json) -> None:
    holder = memory.get("holder")
    if not holder or holder["workspace"] == workspace:
        return
    # Nothing says who sent a cell, but the holder's own follow its step or cell with no long gap.
    heard = holder["heard"]
    for cell in memory["journal"].entries:
        if cell["began"] < heard + quiet:
            heard = max(heard, cell["ended"])
    if time.time() < heard + quiet:
        raise OSError(
            f"Another workspace is working in its project, {holder['root']}, and a kernel takes "
            f"one at a time. It is free once that has run nothing for {quiet:.0f} s. An account's "
            "scratch tabs share a machine: to work beside it, connect to a notebook saved in Drive"
        )


def take(workspace: str, root: str, quiet: float, memory: Json) -> None:
    refuse_if_taken(workspace, quiet, memory)
    if memory.get("holder", {}).get("workspace") not in (None, workspace):
        for project in memory.get("entered", {}).values():
            project.is_entered = False
    memory["holder"] = {"workspace": workspace, "root": root, "heard": time.time()}


def note_project(
    workspace: str, root: str, pull: Json | None, release_delay: float, home: Path
) -> None:
    """On disk, since a release must take care of it in a later kernel too."""
    record = {"root": root, "pull": pull, "release_delay": release_delay}
    with contextlib.suppress(OSError):  # A full disk mustn't stop the cell that frees it.
        (home / "workspaces").mkdir(exist_ok=True)
        (home / "workspaces" / workspace).write_text(json.dumps(record))


def give_up(workspace: str, home: Path, memory: Json) -> None:
    (home / "workspaces" / workspace).unlink(missing_ok=True)
    if memory.get("holder", {}).get("workspace") == workspace:
        del memory["holder"]


def other_projects(workspace: str, home: Path) -> list[str]:
    """The folders that other workspaces have linked on this machine."""
    return sorted(record["root"] for name, record in _records(home) if name != workspace)


def release_delay(home: Path) -> float:
    """What `Timings.own_release` is for the projects here, or 0 if none has anything to pull."""
    return max((each["release_delay"] for _, each in _records(home) if each["pull"]), default=0.0)


def _records(home: Path) -> Iterator[tuple[str, Json]]:
    for file in home.glob("workspaces/*"):
        with contextlib.suppress(OSError, ValueError):
            yield file.name, json.loads(file.read_text())
