"""What both ends of a transfer share. The same code runs on the Colab machine and in the bridge."""

import hashlib
import os
import re
import stat
import time
from pathlib import Path
from typing import NamedTuple

MOST_ENTRIES = 50_000
MOST_UNPACKED = 16 * 2**20
MOST_UP = 512 * 2**20
MOST_DOWN = 4 * 2**30
SMALL = 256 * 2**10
"""So many bytes of changed results come along with their listing."""
FOLDER = -1
"""The size of a piece that is an empty folder."""
LOG_NAME = re.compile(r"\.(log|out|err)$|tfevents")

_known: dict[str, tuple[tuple[int, int, int], str]] = {}


class Piece(NamedTuple):
    """A file, a link or an empty folder, and how much of it the destination has."""

    name: str
    """With forward slashes, below the transfer's root; empty for the root itself."""
    size: int
    digest: str = ""
    executable: bool = False
    private: bool = False
    offset: int = 0
    replaces: str | None = None
    """The checksum of the file that it may replace. Any other file there is left alone."""
    growing: bool = False
    """Whether it is a log that is still being written."""
    modified: int = 0
    """The time to give it, in nanoseconds. With zero it gets that of its arrival."""
    link: str = ""
    """Where it leads, if it moves as a link. Its size is then zero."""
    waits: bool = False
    """Whether it stays in staging when it is whole, to be put in place along with others."""
    flaw: str = ""
    """Of a result: it is `open` for writing, `unread` so far, `cut` short by its format, too
    `large`, `unreadable`, `guarded`, or a link that leads `outside`."""
    has_end: bool = False
    """Of a result: whether its format shows that it was written to its end."""


def describe(name: str, path: str, status: os.stat_result, quick: bool) -> Piece:
    """With `quick`, a file whose size and times are as before isn't read again."""
    mode = status.st_mode
    if stat.S_ISDIR(mode):
        return Piece(name, FOLDER)
    if stat.S_ISLNK(mode):
        target = os.readlink(path)
        if os.path.isabs(target):  # Only a relative one means the same at both ends.
            target = os.path.relpath(target, os.path.dirname(path))
        target = target.replace(os.sep, "/")
        return Piece(
            name, 0, hashlib.sha256(b"\0link " + os.fsencode(target)).hexdigest(), link=target
        )
    checksum = _known_digest(path, status) if quick else digest(path, status.st_size)
    return Piece(name, status.st_size, checksum, bool(mode & stat.S_IXUSR), not mode & 0o077)


def digest(path: str | Path, size: int) -> str:
    """Of the first `size` bytes, so that a log that is still growing can be sent."""
    checksum = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(min(size, 2**20)):
            checksum.update(block)
            size -= len(block)
    return checksum.hexdigest()


def absolute(path: str) -> Path:
    """A leading `~` is the home folder, unless the path exists as it is written."""
    return Path(os.path.abspath(path if os.path.lexists(path) else os.path.expanduser(path)))


def means_folder(path: str) -> bool:
    """Whether the way that it is written, such as `out/` or `.`, rules out a file."""
    return re.split(r"[/\\]", path)[-1] in ("", ".", "..") or path == "~"


def _known_digest(path: str, status: os.stat_result) -> str:
    stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if (known := _known.get(path)) and known[0] == stamp:
        return known[1]
    # A second write within one tick of the file system's clock would leave the same times.
    tick = 0.05 if status.st_mtime_ns % 10**7 else 2.1
    has_settled = all(abs(time.time() - at) > tick for at in (status.st_mtime, status.st_ctime))
    checksum = digest(path, status.st_size)
    if has_settled:
        if len(_known) > 4 * MOST_ENTRIES:
            _known.clear()
        _known[path] = stamp, checksum
    return checksum
