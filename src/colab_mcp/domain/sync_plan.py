"""Who changed a file, and what to do about it.

A file's version is its checksum, or None where there is no file. `last` is the version that both
sides had when the file was last moved or found identical, or None if that isn't known.
"""

from typing import Literal, NamedTuple

Version = str | None
Way = Literal["up", "down", "found"]
"""Whether the bridge wrote a version on the machine, wrote it here, or found it at both ends."""


class Ends(NamedTuple):
    """Two full paths that files move between, and the id of the machine that has the second."""

    local: str
    remote: str
    machine: str


class LastMoved(NamedTuple):
    digest: str
    way: Way


def who_changed(
    source: Version, destination: Version, last: Version
) -> Literal["neither", "source", "destination", "both"]:
    if source == destination:
        return "neither"
    if destination == last:
        return "source"
    return "destination" if source == last else "both"


def push_step(
    local: Version,
    remote: Version,
    last: LastMoved | None,
    *,
    is_result: bool = False,
    is_new: bool = False,
) -> Literal["nothing", "send", "delete", "keep", "conflict"]:
    """What a sync does with one file of a project, before a run.

    A result is a file that came home from the machine. `is_new` says that this machine hasn't had
    the project yet, so what it holds or lacks is not a change that someone made there.
    """
    if local is None and remote is not None:
        return "delete" if last == LastMoved(remote, "up") else "keep"
    changed = who_changed(local, remote, last.digest if last else None)
    if changed == "neither":
        return "nothing"
    if remote is None:
        # Training deletes its old checkpoints, and they must not come back.
        return "keep" if is_result and changed == "destination" and not is_new else "send"
    if changed == "destination" and (is_result or not is_new):
        return "keep"
    return "send" if changed == "source" else "conflict"


def pull_step(
    local: Version, remote: str, last: LastMoved | None
) -> Literal["nothing", "fetch", "keep", "conflict"]:
    """What a sync does with one file on the machine that matches `pull`."""
    if local is None:
        # If the bridge sent it, it has been deleted here, and the next sync deletes it there.
        return "keep" if last == LastMoved(remote, "up") else "fetch"
    changed = who_changed(remote, local, last.digest if last else None)
    if changed == "neither":
        return "nothing"
    if changed == "destination":
        return "keep"
    return "fetch" if changed == "source" else "conflict"
