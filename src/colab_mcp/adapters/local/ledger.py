"""`Ledger` in an SQLite file in the user's state folder. docs/files.md has the format."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import platformdirs

from colab_mcp.domain.sync_plan import Ends, LastMoved

if TYPE_CHECKING:
    from sqlite3 import Connection

log = logging.getLogger(__name__)

_SCHEMA = """CREATE TABLE IF NOT EXISTS moved (
    local BLOB, remote BLOB, machine TEXT, digest TEXT, way TEXT, at REAL,
    PRIMARY KEY (local, remote, machine)
) WITHOUT ROWID"""
# A version that is found at both ends again keeps the way that it came.
# SQLite before 3.35 needs the conflicting columns to be named.
_PUT = """INSERT INTO moved VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (local, remote, machine) DO UPDATE
    SET digest = excluded.digest, way = excluded.way, at = excluded.at
    WHERE excluded.way != 'found' OR excluded.digest != digest"""
_FORGET = "DELETE FROM moved WHERE local = ? AND remote = ? AND machine != ? AND at < ?"
# No Colab machine lives this long.
_MACHINE_SECONDS = 2 * 24 * 3600


def state_folder() -> Path:
    return platformdirs.user_state_path("colab-mcp", appauthor=False)


class SqliteLedger:
    def __init__(self) -> None:
        self._file = state_folder() / "moved-v1.sqlite3"
        self.trouble = ""

    async def recall(self, ends: Ends) -> dict[str, LastMoved]:
        local, remote = _key(ends.local, ""), _key(ends.remote, "")
        found: dict[str, LastMoved] = {}

        def read(db: "Connection") -> None:
            # This machine's row comes last, so it wins. `0` is the character after `/`.
            rows = db.execute(
                "SELECT local, remote, digest, way FROM moved WHERE local >= ? AND local < ? "
                "ORDER BY machine = ?, at",
                (local, local + b"0", ends.machine),
            )
            for here, there, digest, way in rows:
                below = here[len(local) :]
                if below[:1] in (b"", b"/") and there == remote + below:
                    found[os.fsdecode(below[1:])] = LastMoved(digest, way)

        await self._use(read)
        return found

    async def remember(self, ends: Ends, files: Mapping[str, LastMoved]) -> None:
        def write(db: "Connection") -> None:
            now = time.time()
            keys = [(_key(ends.local, n), _key(ends.remote, n), ends.machine) for n in files]
            db.executemany(_FORGET, [(*key, now - _MACHINE_SECONDS) for key in keys])
            rows = zip(keys, files.values(), strict=True)
            db.executemany(_PUT, [(*key, *moved, now) for key, moved in rows])

        if files:
            await self._use(write)

    async def _use(self, work: Callable[["Connection"], None]) -> None:
        # What has moved must be recorded, even if the transfer is being cancelled.
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._in_transaction, work)

    def _in_transaction(self, work: Callable[["Connection"], None]) -> None:
        import sqlite3

        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._file.exists():
                self._file.touch(mode=0o600)
            with closing(sqlite3.connect(self._file)) as db, db:
                db.execute(_SCHEMA)
                work(db)
            self.trouble = ""
        except (OSError, sqlite3.Error) as error:
            log.warning("the record of moved files is unusable: %s", type(error).__name__)
            self.trouble = (
                f"The record of moved files, {str(self._file)!r}, is unusable ({error}), so the "
                "bridge can't tell which side changed a file. If it is damaged, delete it."
            )


def _key(root: str, name: str) -> bytes:
    root = root.replace(os.sep, "/").rstrip("/")
    return os.fsencode(f"{root}/{name}" if name else root)
