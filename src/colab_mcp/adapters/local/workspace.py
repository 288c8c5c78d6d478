"""`Workspace` on the local disk."""

import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import anyio

from colab_mcp.adapters.local.default_workspace import choose_workspace
from colab_mcp.domain.errors import CONNECT_TOOL, BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.remote import files

T = TypeVar("T")

_CACHES = {"__pycache__", "node_modules"}
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


async def on_disk(work: Callable[[], T]) -> T:
    """Do file work off the event loop, with its failures in words."""
    try:
        return await anyio.to_thread.run_sync(work)
    except (OSError, zlib.error) as error:
        raise BridgeError(f"On this computer: {error}") from None


class LocalWorkspace:
    def __init__(self, chosen: Path | None) -> None:
        self.root = choose_workspace(chosen)
        self._staging = self.root / ".colab-mcp-partial"

    def resolve(self, path: str) -> str:
        return self._inside(self._meant(path))

    def name(self, path: str) -> str:
        return os.path.basename(os.path.abspath(self._meant(path)))

    async def survey(self, root: str, most_bytes: int) -> Json:
        return await on_disk(lambda: files.survey(root, most_bytes, unwanted=self._is_unwanted))

    async def compare(self, root: str, pieces: Sequence[Any]) -> Json:
        return await on_disk(
            lambda: files.compare(root, self._checked(root, pieces), self._inside(self._staging))
        )

    async def pack(self, root: str, pieces: Sequence[Any], room: int) -> tuple[Any, bytes]:
        return await on_disk(lambda: files.pack(root, pieces, room))

    async def unpack(
        self, root: str, pieces: Sequence[Any], lengths: list[int], data: bytes
    ) -> None:
        await on_disk(lambda: files.unpack(root, pieces, lengths, str(self._staging), data))

    def _meant(self, path: str) -> Path:
        """A pasted path may come quoted, or as a URL. What exists as written is taken as that."""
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

    def _checked(self, root: str, pieces: Sequence[Any]) -> Sequence[Any]:
        """Names and checksums from the Colab machine become local paths, so none is trusted."""
        for piece in map(files.Piece._make, pieces):
            name = Path(piece.name)
            if name.anchor or ".." in name.parts or piece.digest.strip("0123456789abcdef"):
                raise BridgeError(f"Nothing was moved: the name {piece.name!r} isn't safe here.")
            self._inside(root / name)
        return pieces

    def _is_unwanted(self, path: Path) -> bool:
        if path.name.startswith(".") or path.name in _CACHES:
            return True
        if path.is_symlink():
            real = path.resolve()
            inside = real.is_relative_to(self.root)
            return not inside or any(p.startswith(".") for p in real.relative_to(self.root).parts)
        return path.is_dir() and any((path / sign).exists() for sign in _ENVIRONMENT_SIGNS)
