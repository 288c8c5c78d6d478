"""Where Google Drive is mounted. The user picks the folder, and a folder's name proves nothing."""

import os
import re


class NotMounted(OSError):
    """A path is meant to be on Drive, and isn't."""


def mounts(table: str = "/proc/self/mounts", kind: bytes | None = b"fuse.drive") -> list[str]:
    """Drive's mount points, from the system's mount table; or with no `kind`, all of them."""
    try:
        with open(table, "rb") as lines:
            rows = [line.split() for line in lines]
    except OSError:  # Only Linux has the table.
        return []
    return [_unescaped(row[1]) for row in rows if row[2:] and kind in (None, row[2])]


def _unescaped(field: bytes) -> str:
    """The table writes white space and backslashes in octal."""
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), field))
