"""What has changed among a project's results, and holding a version while it moves."""

import bisect
import contextlib
import os
import shutil
import stat
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from colab_mcp.remote.files import MOST_DOWN, SMALL, Piece, describe, digest
from colab_mcp.remote.formats import has_its_end
from colab_mcp.remote.pulled import is_on_drive, walk_results
from colab_mcp.remote.sending import (
    QUIET_SECONDS,
    is_between_transactions,
    is_log,
    open_for_writing,
)
from colab_mcp.remote.sending import pack as pack_from
from colab_mcp.remote.writers import cell_spans, job_spans

Json = dict[str, Any]
_STEP_SECONDS = 2.0
_CLOCK_TICK = 0.01
_MOST_SPANS, _MOST_READERS = 16, 4


def look(
    root: str,
    filters: Json,
    token: str | None,
    room: int,
    count: int,
    hold: list[str] | None,
    home: Path,
    memory: Json,
) -> tuple[Json, bytes]:
    """Up to `count` changes since the reply that gave `token`, and the bytes of the small ones.

    A token works once. Without a good one the listing starts afresh and carries no bytes, so a
    stranded cell prints none. The versions named in `hold` are kept until the next such list.
    """
    readers = memory.setdefault("readers", {})
    is_fresh = token not in readers
    told, told_spans = readers.pop(token, ({}, None))
    # Spans first: a job that ends between the two looks must not vouch for what it was writing.
    spans = job_spans(home, memory)
    spans += cell_spans(memory, spans)
    pieces = _listing(root, filters, told)
    changed = [piece for name, piece in pieces.items() if told.get(name) != piece]
    gone = [name for name in told if name not in pieces]
    reply: Json = {"token": os.urandom(6).hex(), "pieces": []}
    is_unread = any(piece.flaw == "unread" for piece in pieces.values())
    reply |= {"is_fresh": is_fresh, "more": len(changed) + len(gone) > count or is_unread}
    for piece in changed[:count]:
        reply["pieces"].append(_as_appended(root, piece, told.get(piece.name)))
        told[piece.name] = piece
    reply["gone"] = gone[: count - len(reply["pieces"])]
    for name in reply["gone"]:
        del told[name]
    if (spans := _relevant(spans, sorted(p.modified for p in pieces.values()))) != told_spans:
        reply["spans"] = spans
    readers[reply["token"]] = told, spans
    while len(readers) > _MOST_READERS:
        del readers[next(iter(readers))]
    if hold is not None:
        _hold(root, [pieces[name] for name in hold if name in pieces], home / "held")
    if not (small := [] if is_fresh else _small(reply["pieces"], min(room // 2, SMALL))):
        return reply, b""
    packed, data = pack_from(root, small, SMALL * 2)
    reply["carried"] = [(p.name, n) for p, n in zip(small, packed["lengths"], strict=False)]
    return reply, data


def pack(root: str, pieces: Sequence[Any], room: int, home: Path) -> tuple[Json, bytes]:
    return pack_from(root, pieces, room, home / "held")


def _listing(root: str, filters: Json, told: dict[str, Piece]) -> dict[str, Piece]:
    left_out: list[str] = []
    began = time.time() - _CLOCK_TICK
    found = sorted(walk_results(root, filters, left_out), key=lambda entry: -entry[2].st_mtime_ns)
    is_recent = found and time.time() - found[0][2].st_mtime < QUIET_SECONDS
    writers = open_for_writing() if is_recent else set()
    deadline = time.monotonic() + _STEP_SECONDS
    pieces = {}
    for name, path, status in found:
        is_open = (status.st_dev, status.st_ino) in writers
        is_open &= time.time() - status.st_mtime < QUIET_SECONDS
        before = told.get(name)
        try:
            piece = _describe(name, path, status, is_open, before, time.monotonic() > deadline)
            # A link that moved during the walk may lead to a checkpoint that the walk missed.
            if piece.link and os.lstat(path).st_ctime > began:
                piece = Piece(name, 0, flaw="unread")
        except FileNotFoundError:
            continue
        except OSError:  # A Google Sheet on Drive is such a file.
            piece = Piece(name, status.st_size, flaw="unreadable")
        pieces[name] = piece._replace(modified=status.st_mtime_ns)
    for name in left_out:
        path = os.path.join(root, name)
        # wandb links its own debugging log into each run's folder, which is no reason to hold on.
        is_result = os.path.islink(path) and not (is_on_drive(path) or name.endswith(".log"))
        flaw = "outside" if is_result else "guarded"
        if os.path.isdir(path) and not os.access(path, os.R_OK):
            flaw = "unreadable"
        if not name.endswith("__pycache__"):
            pieces[name] = Piece(name, 0, flaw=flaw)
    return pieces


def _describe(
    name: str, path: str, status: os.stat_result, is_open: bool, told: Piece | None, is_late: bool
) -> Piece:
    size = status.st_size
    if not stat.S_ISREG(status.st_mode):
        return describe(name, path, status, True)
    if size > MOST_DOWN:
        return Piece(name, size, flaw="large")
    if is_open:
        with open(path, "rb") as file:
            is_open = not is_between_transactions(Path(path), file)
            if is_open and not is_log(Path(path), file):
                return Piece(name, size, flaw="open")
    is_as_told = told and told.digest and (told.size, told.modified) == (size, status.st_mtime_ns)
    if is_late and not is_as_told:  # Reading more would keep the kernel too long.
        return Piece(name, size, flaw="unread")
    piece = describe(name, path, status, True)._replace(growing=is_open)
    if told and told.digest == piece.digest:
        return piece._replace(flaw=told.flaw, has_end=told.has_end)
    has_end = has_its_end(path, size)
    return piece._replace(flaw="cut" if has_end is False else "", has_end=bool(has_end))


def _as_appended(root: str, piece: Piece, told: Piece | None) -> Piece:
    """With an offset, if the file has only grown. A log then needn't move again whole."""
    if told and told.digest and piece.digest and 0 < told.size < min(piece.size, 2**28):
        with contextlib.suppress(OSError):
            if digest(os.path.join(root, piece.name), told.size) == told.digest:
                return piece._replace(offset=told.size)
    return piece


def _small(pieces: list[Piece], room: int) -> list[Piece]:
    small = []
    for piece in pieces:
        if piece.digest and 0 < piece.size - piece.offset <= room:
            small.append(piece)
            room -= piece.size - piece.offset
    return small


def _relevant(spans: list[Any], times: list[int]) -> list[Any]:
    """Those that are running, or in which a result was written."""

    def wrote(span: Any) -> bool:
        return bisect.bisect_left(times, span[0]) < bisect.bisect_right(times, span[1])

    ended = sorted(span for span in spans if span[2] != "running" and wrote(span))
    return ended[-_MOST_SPANS:] + [span for span in spans if span[2] == "running"]


def _hold(root: str, pieces: list[Piece], held: Path) -> None:
    """Copy them, since `torch.save` writes over a file in place, and a hard link would follow."""
    wanted = {piece.digest: piece for piece in pieces if piece.digest and not piece.link}
    with contextlib.suppress(OSError):
        for file in list(held.iterdir()):
            if not wanted.pop(file.name.removesuffix(".part"), None):
                file.unlink()
        held.rmdir()
    if wanted and shutil.disk_usage(held.parent).free > 3 * sum(p.size for p in wanted.values()):
        copying = threading.Thread(target=_copy, args=(root, wanted, held), daemon=True)
        copying.start()
        copying.join(_STEP_SECONDS)


def _copy(root: str, wanted: dict[str, Piece], held: Path) -> None:
    for checksum, piece in wanted.items():
        draft = held / f"{checksum}.part"
        with contextlib.suppress(OSError), open(os.path.join(root, piece.name), "rb") as file:
            held.mkdir(mode=0o700, exist_ok=True)
            with draft.open("wb") as copy:
                shutil.copyfileobj(file, copy, 2**20)
            status = os.fstat(file.fileno())
            if (status.st_size, status.st_mtime_ns) == (piece.size, piece.modified):
                draft.rename(held / checksum)
        with contextlib.suppress(OSError):
            draft.unlink()
