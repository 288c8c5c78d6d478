"""Where Google Drive is mounted. The user picks the folder, and a folder's name proves nothing."""

import os
import re

_TABLE = "/proc/self/mounts"


class NotMounted(OSError):
    """A path is meant to be on Drive, and isn't."""


def mounts(table: str = _TABLE) -> list[str]:
    """Drive's mount points."""
    return [point for point, kind in all_mounts(table) if kind == b"fuse.drive"]


def all_mounts(table: str = _TABLE) -> list[tuple[str, bytes]]:
    """Each point in the system's mount table, with its kind of file system."""
    try:
        with open(table, "rb") as lines:
            rows = [line.split() for line in lines]
    except OSError:  # Only Linux has the table.
        return []
    return [(_unescaped(row[1]), row[2]) for row in rows if row[2:]]


def _unescaped(field: bytes) -> str:
    """The table writes white space and backslashes in octal."""
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), field))
