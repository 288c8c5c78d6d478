"""`Links` as JSON files in the user's state folder. docs/projects.md has the format."""

import hashlib
import json
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from colab_mcp.adapters.local.ledger import state_folder
from colab_mcp.adapters.local.workspace import LocalWorkspace, on_disk
from colab_mcp.domain.project import Link

_VERSION = 1
_KEPT = 16
_KEPT_SECONDS = 30 * 24 * 3600


class LinkFiles:
    def __init__(self, workspace: LocalWorkspace) -> None:
        self._folder = state_folder() / "links" / _short_hash(str(workspace.root))

    async def stored(self) -> tuple[list[Link], list[str]]:
        return await on_disk(self._read) if os.path.isdir(self._folder) else ([], [])  # noqa: ASYNC240

    async def save(self, link: Link) -> None:
        text = json.dumps({"version": _VERSION, **vars(link)})

        def write() -> None:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(dir=self._folder)
            try:
                with open(descriptor, "w", encoding="ascii") as file:
                    file.write(text)
                os.replace(draft, self._file(link))
            finally:
                Path(draft).unlink(missing_ok=True)

        await on_disk(write)

    async def forget(self, link: Link) -> None:
        if os.path.exists(file := self._file(link)):  # noqa: ASYNC240
            await on_disk(lambda: file.unlink(missing_ok=True))

    def _read(self) -> tuple[list[Link], list[str]]:
        links, unreadable, dated = [], [], []
        for file in self._folder.glob("*.json"):
            with suppress(FileNotFoundError):  # Another process has removed it.
                dated.append((file.stat().st_mtime, file))
        for number, (modified, file) in enumerate(sorted(dated, reverse=True)):
            if number >= _KEPT or time.time() - modified > _KEPT_SECONDS:
                with suppress(OSError):
                    file.unlink()
                continue
            try:
                fields = json.loads(file.read_bytes())
                if fields.pop("version") != _VERSION:
                    raise ValueError("another version")
                links.append(Link(**fields))
            except (OSError, ValueError, TypeError, KeyError, AttributeError):
                unreadable.append(str(file))
        return links, unreadable

    def _file(self, link: Link) -> Path:
        return self._folder / f"{_short_hash(f'{link.machine} {link.remote}')}.json"


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
