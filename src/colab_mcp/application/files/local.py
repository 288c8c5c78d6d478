"""A linked project's local side: what it holds now, and what is recorded of it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import get_args

from colab_mcp.application.files.plan import listed
from colab_mcp.application.files.report import SyncReport, some
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.ports import Store, Workspace
from colab_mcp.domain.project import Link, Reason
from colab_mcp.domain.reconcile import Synced
from colab_mcp.remote.files import FOLDER, MOST_UP, Piece

_WHY: dict[Reason, str] = {
    "once ignored": "git ignored it earlier: git add it, or name it in include",
    "ignored": "git ignores it: name it in include if runs need it",
    "special": "unreadable, or a link out of what is sent: copy it in, or use upload_files",
    "key": "it looks like a key: use secrets, or name it in include if it isn't one",
    "perhaps tracked": "git is missing or refuses this repository: mend that, or use include",
}


class Stopped(Exception):
    """A push or a pull was stopped between two chunks. The next one continues from there."""


def version(piece: Piece) -> str:
    return f"{piece.digest}x" if piece.executable else piece.digest


@dataclass(frozen=True)
class Scan:
    pieces: dict[str, Piece]
    """The project's own files."""
    results: dict[str, Piece]
    """What is now at each current result's home, by that name."""
    left_out: dict[str, Reason]

    def changed_since(self, versions: dict[str, str]) -> list[Piece]:
        return [
            piece for name, piece in self.pieces.items() if versions.get(name) != version(piece)
        ]

    def versions(self) -> dict[str, str]:
        return {name: version(piece) for name, piece in self.pieces.items()}

    def held_back(self) -> set[str]:
        return {name for name, reason in self.left_out.items() if reason == "once ignored"}

    def tell_left_out(self, report: SyncReport, names: Iterable[str]) -> None:
        """First what a run may need, with the reason and the remedy."""
        order = get_args(Reason)
        reasons = {name: self.left_out.get(name, "ignored") for name in sorted(names)}
        report.add("leftOut", sorted(reasons, key=lambda name: order.index(reasons[name])))
        parts = [
            f"{some(alike)} ({why})"
            for reason, why in _WHY.items()
            if (alike := [name for name in reasons if reasons[name] == reason])
        ]
        if parts:
            report.note(f"Left out: {'; '.join(parts)}.", "left out")


class ProjectFiles:
    def __init__(self, workspace: Workspace, store: Store) -> None:
        self.workspace = workspace
        self.store = store

    async def scan(self, link: Link) -> Scan:
        """It also notes in the link what is ignored now."""
        if not self.workspace.is_folder(link.local):
            raise BridgeError(
                f"There is no folder {link.local!r} on this computer. If the project is outside "
                "the workspace, have the user name it with --workspace in this server's config."
            )
        listing = listed(await self.workspace.scan(link, MOST_UP), MOST_UP)
        pieces = {piece.name: piece for piece in listing["pieces"]}
        left_out: dict[str, Reason] = listing["left_out"]
        await self._note_ignored(link, left_out)
        both = pieces.keys() & link.results.keys()
        for name in both - await self.workspace.tracked_among(link.local, both):
            result = link.results[name]
            # A module that the machine wrote may be part of a checkpoint, until the user edits it.
            if result.digest == pieces[name].digest or (result.is_current and name[-3:] != ".py"):
                del pieces[name]
        # Git's rules don't bind results, and a folder that holds only them isn't an empty one.
        homes = [result.home for result in link.results.values()]
        of_results = {*homes, *_folders_of(homes)}
        pieces = {n: p for n, p in pieces.items() if p.size != FOLDER or n not in of_results}
        going = (
            of_results | pieces.keys() | (_folders_of(pieces) if link.options.include else set())
        )
        current = [
            r.home for n, r in link.results.items() if r.is_current and r.home and n not in pieces
        ]
        return Scan(
            pieces,
            await self.by_name(link, current),
            {name: reason for name, reason in left_out.items() if name not in going},
        )

    async def by_name(self, link: Link, names: Collection[str]) -> dict[str, Piece]:
        return {piece.name: piece for piece in await self.workspace.files(link.local, names)}

    async def last_synced(
        self, link: Link, machine: str | None, *, own_only: bool = False
    ) -> dict[str, Synced]:
        """Transfers write to the store too, so it is newer than the link; but it can be lost."""
        known = {n: Synced(v.removesuffix("x"), "found") for n, v in link.files.items() if v}
        return known | await self.store.recall(link.ends(machine), own_only=own_only)

    async def _note_ignored(self, link: Link, left_out: dict[str, Reason]) -> None:
        """A name is forgotten once it is gone or git tracks it, and not while a rule hides it."""
        names = {name for name, reason in left_out.items() if reason in ("ignored", "once ignored")}
        names |= {
            name
            for name in link.ignored
            if name in left_out or not left_out.keys().isdisjoint(_folders_of([name]))
        }
        if names != set(link.ignored):
            link.ignored = sorted(names)
            await self.store.save(link)


def deleted_here(link: Link, scan: Scan) -> list[str]:
    """The results that have gone from this computer since the last sync."""
    return [
        name
        for name, result in link.results.items()
        if result.is_current and result.home
        if result.home not in scan.results and name not in scan.pieces
    ]


def _folders_of(names: Iterable[str]) -> set[str]:
    parents = {name.rpartition("/")[0] for name in names}
    return parents | {str(above) for name in parents for above in PurePosixPath(name).parents}
