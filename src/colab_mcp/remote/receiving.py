"""The destination's end of a transfer: saying what is there, and storing chunks.

A file grows in a staging folder, under a name made of its destination and its checksum. So a
repeated transfer continues it, and a changed file starts over.
"""

import contextlib
import errno
import hashlib
import os
import shutil
import stat
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

from colab_mcp.remote.files import (
    FOLDER,
    LOG_NAME,
    MOST_UNPACKED,
    Piece,
    absolute,
    describe,
    digest,
)

_ABANDONED_SECONDS = 14 * 24 * 3600
_NOT_FOR_GIT = ".gitignore"


class _Unplaced(OSError):
    """A whole, verified file could not be given its name."""


def compare(root: str, pieces: Sequence[Any], staging: Path, quick: bool) -> dict[str, Any]:
    """For each piece: its state, the bytes that are staged, and the checksum of the file there.

    A state is `same`, `absent`, `mode`, `differs` or `blocked`.
    """
    top = absolute(root)
    staged = {}
    with contextlib.suppress(FileNotFoundError):  # Another transfer may remove the empty folder.
        staged = {file.stem: file for file in staging.glob("*.*") if file.name != _NOT_FOR_GIT}
    states = []
    for piece in map(Piece._make, pieces):
        target = os.path.join(top, piece.name) if piece.name else str(top)
        (state, there), have = state_of(target, piece, quick), 0
        if staged and (file := staged.pop(_partial(staging, target, piece).stem, None)):
            if file == _partial(staging, target, piece) and state != "same":
                have = min(file.stat().st_size, piece.size)
            else:
                file.unlink()
        states.append((state, have, there))
    for file in staged.values():
        with contextlib.suppress(OSError):  # Another transfer may have finished it.
            if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
                file.unlink()
    _tidy(staging)
    return {"root": str(top), "states": states}


def state_of(target: str, piece: Piece, quick: bool) -> tuple[str, str | None]:
    if piece.name and piece.size != FOLDER and os.path.islink(target):
        link = describe(piece.name, target, os.lstat(target), quick).digest
        # Any other link to a file counts as that file.
        if piece.link or piece.replaces == link or not os.path.isfile(target):
            return "same" if link == piece.digest else "differs", link
    try:
        status = os.stat(target)
    except FileNotFoundError:
        return "absent", None
    except NotADirectoryError:
        return "blocked", None
    if piece.size == FOLDER:
        return "same" if stat.S_ISDIR(status.st_mode) else "blocked", None
    if not stat.S_ISREG(status.st_mode):
        return "blocked", None
    there = describe(piece.name, target, status, quick)
    if there.digest != piece.digest:
        return "differs", there.digest
    lacks_mode = piece.executable > there.executable or piece.private > there.private
    return "mode" if lacks_mode and os.name != "nt" else "same", there.digest


def checksum_of(path: str) -> str | None:
    """None if there is no file."""
    return state_of(path, Piece(path, 0), True)[1]


def unpack(
    root: str, pieces: Sequence[Any], lengths: list[int], staging: Path, data: bytes
) -> dict[str, Any]:
    """Store what `pack` read. Doing so twice with the same chunk does no harm.

    Each piece's outcome is `stored`, `changing`, `kept`, `no links` or `failed`. After a failure
    that would hit the other files too, the rest of the chunk has no outcome.
    """
    top = absolute(root)
    content = memoryview(zlib.decompressobj().decompress(data, 2 * MOST_UNPACKED))
    if len(content) != sum(lengths):
        raise OSError("A chunk arrived damaged")
    outcomes: list[str] = []
    errors: list[str] = []
    try:
        for piece, length in zip(map(Piece._make, pieces), lengths, strict=True):
            target = top / piece.name
            try:
                outcomes.append(_store(target, piece, content[:length], staging))
            except _Unplaced as error:
                outcomes.append("failed")
                errors.append(str(error))
            content = content[length:]
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        name = str(top / pieces[len(outcomes)][0])
        errors.append(f"The disk is full: no space for {name!r}." if is_full else f"{error}.")
    _tidy(staging)
    _date_folders(top, [piece for piece in map(Piece._make, pieces) if piece.modified])
    return {"outcomes": outcomes, "errors": errors}


def forget_compiled(module: Path) -> None:
    """Python would trust its compiled copy after an edit of the same size in the same second."""
    if module.suffix == ".py":
        with contextlib.suppress(OSError), os.scandir(module.parent / "__pycache__") as copies:
            for copy in copies:
                if copy.name.startswith(f"{module.stem}."):
                    os.unlink(copy)


def _store(target: Path, piece: Piece, content: memoryview, staging: Path) -> str:
    if piece.size == FOLDER:
        target.mkdir(parents=True, exist_ok=True)
        _date(target, piece.modified)
        return "stored"
    if piece.link:
        return "stored" if piece.waits else _store_link(target, piece)
    partial = _partial(staging, target, piece)
    is_last = piece.offset + len(content) == piece.size
    state, there = state_of(str(target), piece, False) if is_last else ("", None)
    if state == "same":
        partial.unlink(missing_ok=True)
        return "stored"
    try:
        if piece.offset and not partial.exists():
            # The source has only added to its file, so the one here is the beginning.
            with (
                _create(partial) as file,
                contextlib.suppress(FileNotFoundError),
                target.open("rb") as beginning,
            ):
                shutil.copyfileobj(beginning, file)
        with partial.open("r+b") if piece.offset else _create(partial) as file:
            file.seek(piece.offset)
            file.write(content)
            file.truncate()
    except OSError:
        partial.unlink(missing_ok=True)
        raise
    if not is_last:
        return "stored"
    arrived = digest(partial, piece.size) if piece.offset else hashlib.sha256(content).hexdigest()
    if arrived != piece.digest or (there and _cuts_short(partial, target, piece, there)):
        partial.unlink()
        return "changing"
    if there not in (None, piece.replaces, piece.digest):
        partial.unlink()
        return "kept"
    if piece.waits:
        return "stored"
    # Replacing what a link in a folder leads to would destroy a file that the result doesn't name.
    if target.is_symlink() and (state != "differs" or not piece.name):
        target = target.resolve()
    _place(partial, target, piece, is_new=there is None)
    return "stored"


def _store_link(target: Path, piece: Piece) -> str:
    state, there = state_of(str(target), piece, False)
    if state == "blocked" or there not in (None, piece.replaces, piece.digest):
        return "kept"
    beside = target.with_name(f".{piece.digest[:24]}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        beside.unlink(missing_ok=True)
        beside.symlink_to(piece.link, (target.parent / piece.link).is_dir())
        beside.replace(target)
    except OSError:  # Drive has no links, and Windows allows them only to some users.
        return "no links"
    _date(target, piece.modified)
    return "stored"


def _date(path: Path, modified: int) -> None:
    if modified:
        with contextlib.suppress(OSError, NotImplementedError):
            os.utime(path, ns=(modified, modified), follow_symlinks=not path.is_symlink())


def _date_folders(top: Path, pieces: list[Piece]) -> None:
    """A folder gets the time of its newest entry, since trainers sort checkpoint folders by it."""
    folders = {folder for piece in pieces for folder in Path(piece.name).parents[:-1]}
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError, ValueError), os.scandir(top / folder) as entries:
            _date(top / folder, max(e.stat(follow_symlinks=False).st_mtime_ns for e in entries))


def _create(partial: Path) -> BinaryIO:
    """Transfers share the staging folder, and any of them removes it when it is empty."""
    for _ in range(3):
        with contextlib.suppress(FileNotFoundError):
            return partial.open("wb")
        partial.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return partial.open("wb")


def _cuts_short(partial: Path, target: Path, piece: Piece, there: str) -> bool:
    """Whether a file that is being written anew would take the place of a whole one."""
    if not piece.growing or LOG_NAME.search(target.name):
        return False
    return digest(partial, target.stat().st_size) != there


def _place(partial: Path, target: Path, piece: Piece, is_new: bool) -> None:
    try:
        if not is_new or piece.executable or piece.private:
            # A replaced file keeps its permissions, so that a private one stays private.
            mode = stat.S_IMODE((partial if is_new else target).stat().st_mode) & ~0o111
            mode &= 0o700 if piece.private else 0o7777
            partial.chmod(mode | ((mode & 0o444) >> 2 if piece.executable else 0))
        _date(partial, piece.modified)
        forget_compiled(target)
        _rename(partial, target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            partial.unlink(missing_ok=True)
            raise
        raise _Unplaced(
            f"{str(target)!r} could not be put in place ({error.strerror}); "
            f"its verified copy waits at {str(partial)!r}."
        ) from None


def _rename(partial: Path, target: Path) -> None:
    if not target.parent.is_dir():
        target.parent.mkdir(parents=True, exist_ok=True)
    try:
        partial.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # Another file system, such as Drive: only a rename within it is atomic.
        beside = target.with_name(f".{partial.stem}.part")
        try:
            beside.touch(stat.S_IMODE(partial.stat().st_mode) | stat.S_IWUSR)
            shutil.copy2(partial, beside)
            beside.replace(target)
        finally:
            beside.unlink(missing_ok=True)
        partial.unlink()


def _tidy(staging: Path) -> None:
    """Remove the staging folder; or, while a file is on its way, keep it out of commits."""
    with contextlib.suppress(OSError):
        names = os.listdir(staging)
        if set(names) <= {_NOT_FOR_GIT}:
            (staging / _NOT_FOR_GIT).unlink(missing_ok=True)
            staging.rmdir()
        elif _NOT_FOR_GIT not in names:
            (staging / _NOT_FOR_GIT).write_text("*\n")


def _partial(staging: Path, target: str | Path, piece: Piece) -> Path:
    place = hashlib.sha256(os.fsencode(os.path.normpath(target))).hexdigest()
    return staging / f"{place[:24]}.{piece.digest[:24]}"
