"""`Workspace` on the local disk."""

import functools
import os
import shutil
import stat
import zlib
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import anyio

from colab_mcp.adapters.local import project_folder
from colab_mcp.adapters.local.default_workspace import choose_workspace
from colab_mcp.adapters.local.git_excludes import tracked
from colab_mcp.adapters.local.names import FileSystem, is_in_git
from colab_mcp.adapters.local.upload_rules import walk_upload
from colab_mcp.domain.errors import CONNECT_TOOL, BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.project import Link
from colab_mcp.remote import receiving, sending
from colab_mcp.remote.files import Piece

T = TypeVar("T")

_MOVABLE = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
_KEPT_FREE = 2**30


async def on_disk(work: Callable[[], T]) -> T:
    """Do file work off the event loop, with its failures in words."""
    try:
        return await anyio.to_thread.run_sync(work)
    except (OSError, zlib.error) as error:
        raise BridgeError(f"On this computer: {error}") from None


class LocalWorkspace:
    def __init__(
        self, chosen: Path | None, find_file_system: Callable[[Path], FileSystem] = FileSystem.at
    ) -> None:
        self.root = choose_workspace(chosen)
        self._staging = self.root / ".colab-mcp-partial"
        self._find_file_system = find_file_system
        self._file_systems: dict[int, FileSystem] = {}

    def resolve(self, path: str) -> str:
        try:
            return self._inside(self._meant(path))
        except ValueError as error:
            raise BridgeError(f"{path!r} is not a usable path: {error}.") from None

    def destination(self, path: str) -> str:
        real = self.resolve(path)
        if is_in_git(Path(real).relative_to(self.root)):
            raise BridgeError(
                f"{real!r} is git's own, where a file can erase commits or run as a hook, so the "
                "bridge never writes there. Use another path; for history, move a `git bundle`."
            )
        return real

    def name(self, path: str) -> str:
        return os.path.basename(os.path.abspath(self._meant(path)))

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self._inside(Path(path)))

    async def files(self, root: str, names: Collection[str]) -> list[Piece]:
        @functools.cache
        def is_inside(folder: str) -> bool:
            return Path(os.path.realpath(folder)).is_relative_to(self.root)

        def work() -> list[Piece]:
            found = []
            for name in sorted(names):
                path = os.path.normpath(os.path.join(root, name))
                with suppress(OSError, ValueError):
                    status = os.lstat(path)
                    if stat.S_IFMT(status.st_mode) in _MOVABLE and is_inside(os.path.dirname(path)):
                        found.append((name, path, status))
            return sending.dated(sending.pieces_of(found, quick=True, unreadable=[]), found)

        return await on_disk(work) if names else []

    async def scan(self, link: Link, most_bytes: int) -> Json:
        return await on_disk(lambda: project_folder.scan(link, self.root, most_bytes))

    async def tracked_among(self, root: str, names: Collection[str]) -> set[str]:
        known = await on_disk(lambda: tracked(root)) if names else set()
        return {name for name in names if name in known}

    async def edited_worktree(self, root: str) -> str | None:
        return await on_disk(lambda: project_folder.edited_worktree(root, self.root))

    async def room(self, root: str) -> int:
        def free(folder: Path) -> int:
            disk = shutil.disk_usage(next(f for f in (folder, *folder.parents) if f.is_dir()))
            return disk.free - min(disk.total // 20, _KEPT_FREE)

        # A file waits in the workspace's staging folder, which may be on another disk.
        return await on_disk(lambda: min(free(Path(root)), free(self.root)))

    async def delete(self, root: str, names: Collection[str]) -> None:
        def work() -> None:
            for name in sorted(names, reverse=True):
                path = Path(root, name)
                if path.is_symlink() or not path.is_dir():
                    path.unlink(missing_ok=True)
                for folder in (Path(name), *Path(name).parents)[:-1]:
                    with suppress(OSError):
                        Path(root, folder).rmdir()

        await on_disk(work)

    async def rename(self, root: str, name: str, new_name: str) -> None:
        await on_disk(lambda: Path(root, name).replace(Path(root, new_name)))

    async def survey(self, root: str, most_bytes: int, filters: Json, quick: bool = False) -> Json:
        def work() -> Json:
            left_out: list[str] = []
            entries = walk_upload(sending.source(root), filters, self.root, left_out)
            found, largest = sending.within_limits(entries, most_bytes)
            if largest:
                return {"largest": largest}
            return {"root": root, "pieces": sending.pieces_of(found, quick), "left_out": left_out}

        return await on_disk(work)

    async def compare(self, root: str, pieces: Sequence[Any], quick: bool = False) -> Json:
        def work() -> Json:
            given = [Piece._make(piece) for piece in pieces]
            unfit = self._unfit(root, given)
            fit = [piece for piece in given if piece.name not in unfit]
            staging = Path(self._inside(self._staging))
            states = iter(receiving.compare(root, fit, staging, quick)["states"])
            merged = [("unfit", 0, None) if p.name in unfit else next(states) for p in given]
            return {"root": root, "states": merged}

        return await on_disk(work)

    async def pack(self, root: str, pieces: Sequence[Any], room: int) -> tuple[Json, bytes]:
        return await on_disk(lambda: sending.pack(root, pieces, room))

    async def unpack(
        self, root: str, pieces: Sequence[Any], lengths: list[int], data: bytes
    ) -> Json:
        return await on_disk(lambda: receiving.unpack(root, pieces, lengths, self._staging, data))

    def _meant(self, path: str) -> Path:
        """A pasted path may come quoted, or as a URL. What exists as written is taken as that."""
        if os.path.lexists(self.root / path):
            return self.root / path
        literal = self.root / os.path.expanduser(path)
        bare = path.strip().strip("'\"")
        if os.path.lexists(literal):
            return literal
        if bare.startswith(("http://", "https://")):
            raise BridgeError(
                "That is a link, and this takes a local path. A notebook's link goes to "
                f"{CONNECT_TOOL}; other files can be fetched in a cell."
            )
        if bare.startswith("file://"):
            return Path(url2pathname(urlsplit(bare).path))
        unquoted = self.root / os.path.expanduser(bare)
        return unquoted if bare and os.path.lexists(unquoted) else literal

    def _inside(self, path: Path) -> str:
        try:
            real = os.path.realpath(path)
        except (OSError, ValueError) as error:
            raise BridgeError(f"{str(path)!r} is not a usable path: {error}.") from None
        if not Path(real).is_relative_to(self.root):
            raise BridgeError(
                f"{str(path)!r} is outside the workspace {str(self.root)!r}, or a link leads it "
                "there. Use a path inside, or have the user change --workspace."
            )
        return real

    def _unfit(self, root: str, pieces: list[Piece]) -> set[str]:
        """Names and checksums from the Colab machine become local paths, so none is trusted."""
        top = Path(root)
        folder = top if top == self.root else top.parent
        names = {p.name: "/".join([*top.parts[len(folder.parts) :], p.name]) for p in pieces}
        names = {name: full.removesuffix("/") for name, full in names.items()}
        refused = self._file_system(folder).unfit(str(folder), list(names.values()))
        unfit = {name for name, full in names.items() if full in refused}
        links = {Path(piece.name) for piece in pieces if piece.link}
        for piece in pieces:
            if piece.name in unfit:
                continue
            name = Path(piece.name)
            if name.anchor or ".." in name.parts or piece.digest.strip("0123456789abcdef"):
                raise BridgeError(f"Nothing was moved: the name {piece.name!r} isn't safe here.")
            if piece.link and not _is_safe_link(top, name, piece.link):
                unfit.add(piece.name)
                continue
            # A link is replaced, and any other file is written to where a link leads.
            name = name.parent if piece.link else name
            real = Path(self._inside(top / name))
            below = real.relative_to(top if real.is_relative_to(top) else self.root)
            is_led_to_hidden = real != top / name and any(s[0] == "." for s in below.parts)
            if is_in_git(below) or is_led_to_hidden or not links.isdisjoint(name.parents):
                unfit.add(piece.name)
        return unfit

    def _file_system(self, folder: Path) -> FileSystem:
        self.root.mkdir(parents=True, exist_ok=True)
        nearest = next(each for each in (folder, *folder.parents) if each.is_dir())
        if (device := nearest.stat().st_dev) not in self._file_systems:
            self._file_systems[device] = self._find_file_system(nearest)
        return self._file_systems[device]


def _is_safe_link(top: Path, name: Path, link: str) -> bool:
    """`..` is allowed only at its start, since after another link it could lead anywhere."""
    target = Path(link)
    if target.anchor or "\0" in link or ".." in dropwhile("..".__eq__, target.parts):
        return False
    real = Path(os.path.realpath(top / name.parent / target))
    return real.is_relative_to(top) and not (is_in_git(real.relative_to(top)) or is_in_git(name))
