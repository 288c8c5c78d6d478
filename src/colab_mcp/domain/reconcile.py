"""Who changed each file, and what to do about it: for upload, download, push and pull alike.

A file's version is its checksum, or None where there is no file. Clocks decide nothing here,
since the two ends have different ones.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

Version = str | None
Way = Literal["up", "down", "found"]
"""Whether the bridge wrote a version on the machine, wrote it here, or found it at both ends."""
Change = Literal["same", "added", "edited", "deleted", "edited there", "deleted there", "both"]
"""What happened since the last sync: at the source, `there` at the destination, or at `both`."""
Action = Literal["nothing", "copy", "delete", "keep", "keep both"]
Policy = Mapping[Change, Action]

_ALWAYS: Policy = {"same": "nothing", "added": "copy", "edited": "copy", "deleted": "keep"}
TRANSFER: Policy = {**_ALWAYS, "edited there": "keep", "deleted there": "copy", "both": "copy"}
PUSH: Policy = {**TRANSFER, "deleted": "delete", "both": "keep both"}
FIRST_PUSH: Policy = {**PUSH, "edited there": "keep both"}
"""To a new machine, where what differs is nobody's edit of the project."""
RESTORE_IN_PLACE: Policy = {**TRANSFER, "both": "keep"}
"""Of results, to a folder that outlasted its machine, and so may have later ones."""
PULL_CODE: Policy = {**TRANSFER, "deleted there": "keep", "both": "keep both"}
PULL: Policy = {**PULL_CODE, "edited there": "keep both"}
"""Of results. One that was overwritten here comes again, or the machine has its only copy."""


class Ends(NamedTuple):
    """Two full paths that files move between, and the id of the machine that has the second."""

    local: str
    remote: str
    machine: str


class Synced(NamedTuple):
    """The version that both ends had when a file was last moved, or found identical."""

    digest: str
    way: Way


class Reconciled(NamedTuple):
    changes: dict[str, Change]
    actions: dict[str, Action]
    synced: dict[str, Synced]
    """What to record now. A file that is copied is recorded when it has arrived."""


def reconcile(
    last: Mapping[str, Synced],
    source: Mapping[str, Version],
    destination: Mapping[str, Version],
    policy: Policy,
) -> Reconciled:
    """Decide on each name in `source`. One that `destination` lacks is absent there."""
    result = Reconciled({}, {}, {})
    for name, version in source.items():
        there, before = destination.get(name), last.get(name)
        change = _change(version, there, before.digest if before else None)
        action = policy[change]
        # Only what the bridge put there, and nobody has touched, is the bridge's to delete.
        if action == "delete" and before != (there, "up"):
            action = "keep"
        if change == "same" and version and not (before and before.digest == version):
            result.synced[name] = Synced(version, "found")
        result.changes[name], result.actions[name] = change, action
    return result


def _change(source: Version, destination: Version, last: Version) -> Change:
    if source == destination:
        return "same"
    if source is None:
        return "deleted"
    if destination is None:
        return "deleted there" if source == last else "added"
    if destination == last:
        return "edited"
    return "edited there" if source == last else "both"
