"""`Store` in an SQLite file in the user's state folder. docs/storage.md has the format."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from colab_mcp.adapters.local import link_files
from colab_mcp.adapters.local.state_files import state_folder
from colab_mcp.domain.job_record import MACHINE_SECONDS
from colab_mcp.domain.project import CONFLICT_MARK, Link, Options, Result
from colab_mcp.domain.reconcile import Ends, Synced

if TYPE_CHECKING:
    from sqlite3 import Connection

log = logging.getLogger(__name__)

_TABLES = (
    """CREATE TABLE IF NOT EXISTS moved (
        local BLOB, remote BLOB, machine TEXT, digest TEXT, way TEXT, at REAL,
        PRIMARY KEY (local, remote, machine)
    ) WITHOUT ROWID""",
    """CREATE TABLE IF NOT EXISTS links (
        workspace BLOB, machine TEXT, remote BLOB, at REAL, record TEXT,
        PRIMARY KEY (workspace, machine, remote)
    )""",
)
# A version that is found at both ends again keeps the way that it came.
# SQLite before 3.35 needs the conflicting columns to be named.
_PUT = """INSERT INTO moved VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (local, remote, machine) DO UPDATE
    SET digest = excluded.digest, way = excluded.way, at = excluded.at
    WHERE excluded.way != 'found' OR excluded.digest != digest"""
_FORGET = "DELETE FROM moved WHERE local = ? AND remote = ? AND machine != ? AND at < ?"
_LINK_VERSION = 2
_KEPT_LINKS, _LINK_SECONDS = 16, 30 * 24 * 3600
_DAMAGE = (OSError, ValueError, TypeError, KeyError, AttributeError)


class SqliteStore:
    def __init__(self, workspace: Path) -> None:
        self.trouble = ""
        self._file = state_folder() / "moved-v1.sqlite3"
        self._workspace = os.fsencode(workspace)
        folder = hashlib.sha256(str(workspace).encode(errors="replace")).hexdigest()[:16]
        self._link_files = state_folder() / "links" / folder
        self._seen: dict[tuple[str | None, str], float] = {}
        """For each link, the time of the last record that this process wrote or read."""

    async def recall(self, ends: Ends, *, own_only: bool = False) -> dict[str, Synced]:
        remote, found = _key(ends.remote, ""), dict[str, Synced]()

        def read(db: "Connection") -> None:
            for below, there, machine, synced in _rows(db, ends.local, ends.machine):
                if there == remote + below and (machine == ends.machine or not own_only):
                    found[os.fsdecode(below[1:])] = synced

        await self._use(read)
        return found

    async def came_home(self, local: str) -> dict[str, str]:
        found: dict[str, str] = {}

        def read(db: "Connection") -> None:
            for below, _, _, synced in _rows(db, local, ""):
                if synced.way == "down":
                    found[os.fsdecode(below[1:])] = synced.digest

        await self._use(read)
        return found

    async def moved(self, local: str, machine: str) -> list[tuple[str, str, Synced]]:
        found = []

        def read(db: "Connection") -> None:
            for below, there, on, synced in _rows(db, local, machine):
                if on == machine:
                    found.append((os.fsdecode(below[1:]), os.fsdecode(there), synced))

        await self._use(read)
        return found

    async def remember(self, ends: Ends, files: Mapping[str, Synced]) -> None:
        def write(db: "Connection") -> None:
            now = time.time()
            keys = [(_key(ends.local, n), _key(ends.remote, n), ends.machine) for n in files]
            db.executemany(_FORGET, [(*key, now - MACHINE_SECONDS) for key in keys])
            rows = zip(keys, files.values(), strict=True)
            db.executemany(_PUT, [(*key, *moved, now) for key, moved in rows])

        if files:
            await self._use(write)

    async def links(self) -> tuple[list[Link], list[str]]:
        links: list[Link] = []
        unreadable: list[str] = []

        def read(db: "Connection") -> None:
            unreadable.extend(self._take_in_link_files(db))
            query = "SELECT rowid, at, record FROM links WHERE workspace = ? ORDER BY at DESC"
            for number, (row, at, record) in enumerate(
                db.execute(query, [self._workspace]).fetchall()
            ):
                is_old = number >= _KEPT_LINKS or time.time() - at > _LINK_SECONDS
                link = None
                with suppress(*_DAMAGE):
                    link = _read(record)
                # A folder's latest link says which results are whole, however long ago that was.
                if is_old and not (link and all(link.local != later.local for later in links)):
                    db.execute("DELETE FROM links WHERE rowid = ?", [row])
                elif link:
                    link.is_ended |= is_old
                    links.append(link)
                else:
                    unreadable.append(str(self._file))

        if os.path.exists(self._file) or os.path.exists(self._link_files):  # noqa: ASYNC240
            await self._use(read)
            unreadable += [str(self._file)] if self.trouble else []
        return links, unreadable

    async def save(self, link: Link) -> None:
        if link.machine:
            record = _written(link)
            await self._use(lambda db: self._put(db, link, record, time.time()))

    async def forget(self, link: Link) -> None:
        def delete(db: "Connection") -> None:
            key = self._workspace, link.machine, os.fsencode(link.remote)
            db.execute("DELETE FROM links WHERE workspace = ? AND machine = ? AND remote = ?", key)

        await self._use(delete)

    async def synced_by_another(self, link: Link) -> dict[str, str] | None:
        found: list[Link] = []

        def read(db: "Connection") -> None:
            rows = db.execute(
                "SELECT at, record FROM links "
                "WHERE workspace = ? AND machine = ? AND remote = ? AND at != ?",
                (self._workspace, link.machine, os.fsencode(link.remote), self._seen.get(key, 0)),
            )
            for at, record in rows.fetchall():
                self._seen[key] = at
                with suppress(*_DAMAGE):
                    found.append(_read(record))

        key = link.machine, link.remote
        await self._use(read)
        return found[0].files if found and found[0].local == link.local else None

    def _put(self, db: "Connection", link: Link, record: str, at: float) -> None:
        row = self._workspace, link.machine, os.fsencode(link.remote), at, record
        db.execute("INSERT OR REPLACE INTO links VALUES (?, ?, ?, ?, ?)", row)
        self._seen[link.machine, link.remote] = at

    def _take_in_link_files(self, db: "Connection") -> list[str]:
        """Move the links of 0.2.0 into the table. Returns the files that can't be read."""
        unreadable = []
        for file in self._link_files.glob("*.json"):
            try:
                link, at = link_files.read_link(file), file.stat().st_mtime
            except _DAMAGE:
                unreadable += [str(file)] if file.exists() else []
                continue
            mark, remote = CONFLICT_MARK.encode(), _key(link.remote, "")
            beside = {
                os.fsdecode(below[1 : -len(mark)]): synced.digest
                for below, there, machine, synced in _rows(db, link.local, "")
                if there + mark == remote + below and machine == link.machine
            }
            link_files.complete(link, beside)
            self._put(db, link, _written(link), at)
            db.commit()
            with suppress(OSError):
                file.unlink()
        return unreadable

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
                for table in _TABLES:
                    db.execute(table)
                work(db)
            self.trouble = ""
        except (OSError, sqlite3.Error) as error:
            log.warning("the record of moved files is unusable: %s", type(error).__name__)
            self.trouble = (
                f"The record of moved files, {str(self._file)!r}, is unusable ({error}), so the "
                "bridge can't tell which side changed a file, nor keep a link past a restart. "
                "If it is damaged, delete it."
            )


def _rows(db: "Connection", folder: str, machine: str) -> list[tuple[bytes, bytes, str, Synced]]:
    """For each file at or below `folder`, by the rest of its path. Those of `machine` come last."""
    local = _key(folder, "")
    rows = db.execute(
        "SELECT local, remote, machine, digest, way FROM moved WHERE local >= ? AND local < ? "
        "ORDER BY machine = ?, at",
        (local, local + b"0", machine),  # `0` is the character after `/`.
    )
    found = [(here[len(local) :], there, on, Synced(*synced)) for here, there, on, *synced in rows]
    return [row for row in found if row[0][:1] in (b"", b"/")]


def _written(link: Link) -> str:
    return json.dumps({"version": _LINK_VERSION, **vars(link), "options": vars(link.options)})


def _read(record: str) -> Link:
    fields = json.loads(record)
    if fields.pop("version") != _LINK_VERSION:
        raise ValueError("another version")
    fields["results"] = {name: Result(*result) for name, result in fields["results"].items()}
    return Link(**fields | {"options": Options(**fields["options"])})


def _key(root: str, name: str) -> bytes:
    root = root.replace(os.sep, "/").rstrip("/")
    return os.fsencode(f"{root}/{name}" if name else root)
