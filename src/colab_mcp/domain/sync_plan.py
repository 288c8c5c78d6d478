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
