"""Both ends of a transfer. The same code runs on the Colab machine and in the bridge.

A file that arrives in several parts grows in a staging folder, under a name made of its
destination and its checksum. So a repeated transfer continues it, and a changed file starts over.
"""

import contextlib
import errno
import hashlib
import os
import shutil
import stat
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

MOST_ENTRIES = 50_000
FOLDER = -1
DRIVE = Path("/content/drive")
_MOST_UNPACKED = 16 * 2**20


class Piece(NamedTuple):
    """A file or an empty folder, and how much of it the destination has."""

    name: str
    """With forward slashes, below the transfer's root; empty for the root itself."""
    size: int
    digest: str = ""
    executable: bool = False
    offset: int = 0
    replaces: bool = False


def survey(
    root: str,
    most_bytes: int,
    start: int = 0,
    count: int = MOST_ENTRIES,
    unwanted: Callable[[Path], bool] = lambda path: False,
) -> dict[str, Any]:
    """List what is at `root`, with checksums for `count` entries from `start`."""
    top = _absolute(root)
    if not (top.is_file() or top.is_dir()):
        raise OSError(f"There is no file or folder {str(top)!r}")
    found: list[tuple[Path, os.stat_result]] = []
    left_out: list[str] = []
    total = 0
    for path in _walk(top, top, unwanted, left_out):
        status = path.stat()
        found.append((path, status))
        total += 0 if stat.S_ISDIR(status.st_mode) else status.st_size
        if total > most_bytes or len(found) > MOST_ENTRIES:
            return {"too_large": True}
    pieces = [
        Piece(_name(path, top), FOLDER)
        if stat.S_ISDIR(status.st_mode)
        else Piece(
            _name(path, top), status.st_size, _digest(path, status.st_size), _is_executable(status)
        )
        for path, status in found[start : start + count]
    ]
    # `names` differs if an entry came or went between two pages, which would shift the rest.
    names = hashlib.sha256(b"\0".join(bytes(path) for path, _ in found)).hexdigest()
    listing = {"root": str(top), "count": len(found), "names": names}
    return listing | {"pieces": pieces, "left_out": left_out}


def compare(root: str, pieces: Sequence[Any], staging: str) -> dict[str, Any]:
    """For each piece: `same`, `absent`, `mode`, `differs` or `blocked`, and the bytes staged."""
    top = _absolute(root)
    if top.is_relative_to(DRIVE) and not (DRIVE / "MyDrive").is_dir():
        raise OSError("Google Drive isn't mounted, so nothing would be saved: call drive.mount")
    staged = list(_absolute(staging).glob("*"))
    states = []
    for piece in map(Piece._make, pieces):
        target = top / piece.name
        state, have = _state(target, piece), 0
        partial = _partial(staging, target, piece)
        for file in staged:
            if file == partial and state != "same":
                have = min(file.stat().st_size, piece.size)
            elif file.stem == partial.stem:
                file.unlink()
        states.append((state, have))
    return {"root": str(top), "states": states}


def pack(root: str, pieces: Sequence[Any], room: int) -> tuple[list[int], bytes]:
    """Read on from each piece's offset, until about `room` bytes remain after compression."""
    top = _absolute(root)
    packer, blocks = None, []
    lengths: list[int] = []
    unpacked = 0
    for piece in map(Piece._make, pieces):
        lengths.append(0)
        wanted = piece.size - piece.offset
        if wanted <= 0:
            continue
        with (top / piece.name).open("rb") as file:
            file.seek(piece.offset)
            while lengths[-1] < wanted and room > 512 and unpacked < _MOST_UNPACKED:
                block = file.read(min(wanted - lengths[-1], room, 2**20))
                if not block:
                    raise OSError(f"{file.name!r} changed while it was being sent")
                packer = packer or zlib.compressobj(_level(block))
                blocks.append(packer.compress(block) + packer.flush(zlib.Z_SYNC_FLUSH))
                room -= len(blocks[-1])
                lengths[-1] += len(block)
                unpacked += len(block)
        if lengths[-1] < wanted:
            break
    return lengths, b"".join(blocks) + (packer or zlib.compressobj()).flush()


def unpack(root: str, pieces: Sequence[Any], lengths: list[int], staging: str, data: bytes) -> None:
    """Store what `pack` read. Doing so twice with the same part does no harm."""
    top = _absolute(root)
    content = memoryview(zlib.decompressobj().decompress(data, 2 * _MOST_UNPACKED))
    if len(content) != sum(lengths):
        raise OSError("A part arrived damaged")
    _absolute(staging).mkdir(parents=True, exist_ok=True)
    try:
        for piece, length in zip(map(Piece._make, pieces), lengths, strict=True):
            _store(top / piece.name, piece, content[:length], staging)
            content = content[length:]
    finally:
        with contextlib.suppress(OSError):  # Not empty: a file is still on its way.
            _absolute(staging).rmdir()


def _store(target: Path, piece: Piece, content: memoryview, staging: str) -> None:
    if piece.size == FOLDER:
        target.mkdir(parents=True, exist_ok=True)
        return
    partial = _partial(staging, target, piece)
    last = piece.offset + len(content) == piece.size
    if last and target.is_file() and _state(target, piece) == "same":
        return
    try:
        with partial.open("r+b" if piece.offset else "wb") as file:
            file.seek(piece.offset)
            file.write(content)
            file.truncate()
        if last:
            _place(partial, target, piece)
    except OSError as error:
        partial.unlink(missing_ok=True)
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(f"The disk is full: no space for {str(target)!r}") from None
        raise


def _place(partial: Path, target: Path, piece: Piece) -> None:
    if _digest(partial, piece.size) != piece.digest:
        raise OSError(f"The checksum for {str(target)!r} is wrong: its source changed on the way")
    exists = target.exists()
    if exists and not piece.replaces:
        raise OSError(f"{str(target)!r} appeared during the transfer, and was left as it is")
    if exists or piece.executable:
        # A replaced file keeps its permissions, so that a private one stays private.
        mode = stat.S_IMODE((target if exists else partial).stat().st_mode) & ~0o111
        partial.chmod(mode | ((mode & 0o444) >> 2 if piece.executable else 0))
    target = target.resolve() if target.is_symlink() else target
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        partial.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # Another file system, such as Drive: only a rename within it is atomic.
        beside = target.with_name(f".{partial.stem}.part")
        try:
            shutil.move(partial, beside)
            beside.replace(target)
        finally:
            beside.unlink(missing_ok=True)


def _walk(
    path: Path, top: Path, unwanted: Callable[[Path], bool], left_out: list[str]
) -> Iterator[Path]:
    """Files and empty folders, in a fixed order. Links to folders aren't followed."""
    children = []
    for child in sorted(path.iterdir()) if path.is_dir() else ():
        ordinary = child.is_file() or (child.is_dir() and not child.is_symlink())
        if ordinary and not unwanted(child):
            children.append(child)
        else:
            left_out.append(_name(child, top))
    if not children:
        yield path
    for child in children:
        yield from _walk(child, top, unwanted, left_out)


def _state(target: Path, piece: Piece) -> str:
    if not target.exists():
        nearest = next(parent for parent in target.parents if parent.exists())
        return "absent" if nearest.is_dir() else "blocked"
    if piece.size == FOLDER:
        return "same" if target.is_dir() else "blocked"
    if not target.is_file():
        return "blocked"
    status = target.stat()
    if status.st_size != piece.size or _digest(target, piece.size) != piece.digest:
        return "differs"
    lacks_bit = piece.executable and not _is_executable(status) and os.name != "nt"
    return "mode" if lacks_bit else "same"


def _level(block: bytes) -> int:
    """Archives, images and weights don't shrink, and trying would slow them down."""
    sample = block[:16384]
    return 0 if len(sample) > 4096 and len(zlib.compress(sample, 1)) > len(sample) * 0.9 else 2


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _name(path: Path, top: Path) -> str:
    return "/".join(path.parts[len(top.parts) :])


def _partial(staging: str, target: Path, piece: Piece) -> Path:
    place = hashlib.sha256(os.fsencode(target)).hexdigest()
    return _absolute(staging) / f"{place[:24]}.{piece.digest[:24]}"


def _digest(path: Path, size: int) -> str:
    """Of the first `size` bytes, so that a log that is still growing can be sent."""
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(min(size, 2**20)):
            checksum.update(block)
            size -= len(block)
    return checksum.hexdigest()


def _is_executable(status: os.stat_result) -> bool:
    return bool(status.st_mode & stat.S_IXUSR)
