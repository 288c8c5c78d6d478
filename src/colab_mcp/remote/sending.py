"""The source's end of a transfer: listing files, and reading them in chunks."""

import contextlib
import functools
import itertools
import os
import re
import stat
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from colab_mcp.remote.files import (
    LOG_NAME,
    MOST_ENTRIES,
    MOST_UNPACKED,
    Piece,
    absolute,
    describe,
)
from colab_mcp.remote.guarded import stays_on_the_machine
from colab_mcp.remote.selection import Entry, Found, Selection, walk

CHANGING = -1
"""In place of a length: the file is being written, and was not read."""
UNREADABLE = -2
# Databases stay open for as long as their program runs, so a quiet one counts as whole.
QUIET_SECONDS = 60
_SHARED_MAP = re.compile(rb" rw.s \S+ \S+ \d+ +(/.*)")
_LINE_FORMATS = ("", ".txt", ".csv", ".tsv", ".jsonl", ".ndjson", ".md")


class _Downloaded(Selection):
    skips_unreadable = True

    def is_guarded(self, entry: Entry, is_folder: bool) -> bool:
        return super().is_guarded(entry, is_folder) or stays_on_the_machine(entry, is_folder)


def survey(
    root: str,
    most_bytes: int,
    filters: dict[str, Any],
    quick: bool = False,
    after: str | None = None,
    count: int = MOST_ENTRIES,
) -> dict[str, Any]:
    """List `count` entries at `root`, from the one that follows the name `after`.

    In a folder, a file that is too large by itself or can't be read is `unmoved`.
    """
    top, selection = source(root), _Downloaded(filters)
    left_out: list[str] = []
    unmoved: list[str] = []

    def movable(entry: Found) -> bool:
        name, _, status = entry
        unmoved.extend([name] if name and status.st_size > most_bytes else [])
        return not name or status.st_size <= most_bytes

    found, largest = within_limits(filter(movable, walk(top, selection, left_out)), most_bytes)
    if largest:
        return {"largest": largest}
    if after is not None:
        found = [each for each in found if each[0].split("/") > after.split("/")]
    last = found[count - 1][0] if len(found) > count else None
    listing = {"root": top, "last": last, "left_out": left_out if after is None else []}
    pieces = dated(pieces_of(found[:count], quick, unmoved), found)
    return listing | {"pieces": pieces, "unmoved": unmoved}


def source(root: str) -> str:
    top = absolute(root)
    if not (top.is_file() or top.is_dir()):
        raise OSError(f"There is no file or folder {str(top)!r}")
    if top.is_file() and top.resolve().parts[1] in ("proc", "sys"):  # Their sizes are untrue.
        raise OSError(f"{str(top)!r} is made up as it is read: copy it to an ordinary file first")
    return str(top)


def within_limits(entries: Iterable[Found], most_bytes: int) -> tuple[list[Found], list[Any]]:
    """The entries; or, if they are too much, the largest at the top: name, bytes and files."""
    found = list(itertools.islice(entries, MOST_ENTRIES + 1))
    files = [(name, status.st_size) for name, _, status in found if stat.S_ISREG(status.st_mode)]
    too_many = len(found) > MOST_ENTRIES
    if not too_many and sum(size for _, size in files) <= most_bytes:
        return found, []
    counts = Counter(name.partition("/")[0] for name, _, _ in found)
    sizes: Counter[str] = Counter()
    for name, size in files:
        sizes[name.partition("/")[0]] += size
    largest = (counts if too_many else sizes).most_common(5)
    return [], [(name, sizes[name], counts[name]) for name, _ in largest]


def pieces_of(
    found: Iterable[Found], quick: bool, unreadable: list[str] | None = None
) -> list[Piece]:
    """With a list for the `unreadable`, such a file in a folder is no error."""
    pieces = []
    for name, path, status in found:
        try:
            pieces.append(describe(name, path, status, quick))
        except FileNotFoundError:  # It has just gone, so it no longer belongs in the listing.
            continue
        except OSError:
            if unreadable is None or not name:
                raise
            unreadable.append(name)
    return pieces


def dated(pieces: list[Piece], found: list[Found]) -> list[Piece]:
    """Only results keep their times. Code that kept its own could look older than its build."""
    times = {name: status.st_mtime_ns for name, _, status in found}
    return [piece._replace(modified=times[piece.name]) for piece in pieces]


def pack(
    root: str, pieces: Sequence[Any], room: int, held: Path | None = None
) -> tuple[dict[str, list[int]], bytes]:
    """Read on from each piece's offset, until about `room` bytes remain after compression.

    Returns the `lengths` that were read, and the indexes of the logs that are `growing`. A version
    that has a copy in `held`, under its checksum, is read from there.
    """
    top = absolute(root)
    chunk, writers = _Chunk(room), functools.cache(open_for_writing)
    lengths: list[int] = []
    growing: list[int] = []
    for piece in map(Piece._make, pieces):
        if piece.size < 0 or piece.link:
            lengths.append(0)
            continue
        path = held / piece.digest if held and (held / piece.digest).is_file() else top / piece.name
        try:
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                if _is_being_written(piece, status, writers):
                    if status.st_size >= piece.size and is_log(path, file):
                        growing.append(len(lengths))
                    elif status.st_size != piece.size or not is_between_transactions(path, file):
                        lengths.append(CHANGING)
                        continue
                file.seek(piece.offset)
                lengths.append(chunk.fill(file, piece.size - piece.offset))
        except FileNotFoundError:
            lengths.append(CHANGING)
            continue
        except OSError:
            # Blocks of it may be in the chunk by now, so it gets a chunk of its own to fail in.
            if lengths:
                return pack(root, pieces[: len(lengths)], room, held)
            return {"lengths": [UNREADABLE], "growing": []}, _Chunk(room).finish()
        if piece.offset + lengths[-1] < piece.size:
            break
    return {"lengths": lengths, "growing": growing}, chunk.finish()


class _Chunk:
    def __init__(self, room: int) -> None:
        self._room = room
        self._unpacked = 0
        self._packer: Any = None
        self._blocks: list[bytes] = []

    def fill(self, file: BinaryIO, wanted: int) -> int:
        """Take up to `wanted` bytes, and return how many there was room for."""
        taken = 0
        while taken < wanted and self._room > 512 and self._unpacked < MOST_UNPACKED:
            if not (block := file.read(min(wanted - taken, self._room, 2**20))):
                break
            packer = self._packer = self._packer or zlib.compressobj(_level(block))
            self._blocks.append(packer.compress(block) + packer.flush(zlib.Z_SYNC_FLUSH))
            self._room -= len(self._blocks[-1])
            self._unpacked += len(block)
            taken += len(block)
        return taken

    def finish(self) -> bytes:
        return b"".join([*self._blocks, (self._packer or zlib.compressobj()).flush()])


def _level(block: bytes) -> int:
    """Archives, images and weights don't shrink, and trying would slow them down."""
    sample = block[:16384]
    return 0 if len(sample) > 4096 and len(zlib.compress(sample, 1)) > len(sample) * 0.9 else 2


def _is_being_written(
    piece: Piece, status: os.stat_result, writers: Callable[[], set[tuple[int, int]]]
) -> bool:
    if status.st_size != piece.size:
        return True
    is_recent = time.time() - status.st_mtime < QUIET_SECONDS
    return not piece.offset and is_recent and (status.st_dev, status.st_ino) in writers()


def is_between_transactions(path: Path, file: BinaryIO) -> bool:
    """Whether it is an SQLite database that is whole as it stands, as MLflow's and Optuna's are.

    One that keeps a write-ahead log has its latest rows in that.
    """
    header, journal = os.pread(file.fileno(), 19, 0), Path(f"{path}-journal")
    is_plain = header.startswith(b"SQLite format 3\0") and header[18:] == b"\1"
    return is_plain and not (journal.exists() and journal.stat().st_size)


def is_log(path: Path, file: BinaryIO) -> bool:
    """Whether its beginning is of use without its end."""
    if LOG_NAME.search(path.name):
        return True
    sample = file.read(8192)
    return path.suffix in _LINE_FORMATS and b"\0" not in sample and b"\n" in sample


def open_for_writing() -> set[tuple[int, int]]:
    """The device and inode of each file that a process has open for writing. Only Linux tells."""
    files = set()
    for process in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with contextlib.suppress(OSError), os.scandir(f"/proc/{process}/fd") as descriptors:
            for descriptor in descriptors:
                with contextlib.suppress(OSError):
                    # The link's own permissions are the mode that the file was opened in.
                    if descriptor.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        status = descriptor.stat()
                        files.add((status.st_dev, status.st_ino))
        files.update(_mapped_for_writing(process))
    return files


def _mapped_for_writing(process: str) -> Iterator[tuple[int, int]]:
    """A file in memory needs no descriptor, and not every write to it changes its times."""
    with contextlib.suppress(OSError):
        for path in set(_SHARED_MAP.findall(Path("/proc", process, "maps").read_bytes())):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                yield status.st_dev, status.st_ino
