"""A linked project's local side: what it holds now, and what is recorded of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from colab_mcp.application.files.plan import MOST_UP, listed
from colab_mcp.application.files.report import SyncReport
from colab_mcp.domain import patterns
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.ports import Ledger, Links, Workspace
from colab_mcp.domain.project import CONFLICT_MARK, Link
from colab_mcp.domain.sync_plan import LastMoved
from colab_mcp.remote.files import Piece

ANY_SIZE = 2**50
"""For listing results: those that are at both ends already don't count against a limit."""


class Stopped(Exception):
    """A push or a pull was stopped between two chunks. The next one continues from there."""


def version(piece: Piece) -> str:
    return piece.digest + "x" * piece.executable


@dataclass(frozen=True)
class Scan:
    pieces: dict[str, Piece]
    """What an upload would send, and the results that have come home."""
    left_out: list[str]

    def changed_since(self, versions: dict[str, str]) -> list[Piece]:
        return [
            piece for name, piece in self.pieces.items() if versions.get(name) != version(piece)
        ]

    def stays_home(self) -> list[str]:
        """What is left out, apart from results and their folders: git's rules don't bind those."""
        going = {str(folder) for name in self.pieces for folder in PurePosixPath(name).parents}
        return [name for name in self.left_out if name not in going and name not in self.pieces]

    def versions(self) -> dict[str, str]:
        return {name: version(piece) for name, piece in self.pieces.items()}


class ProjectFiles:
    def __init__(self, workspace: Workspace, ledger: Ledger, links: Links) -> None:
        self.workspace = workspace
        self.ledger = ledger
        self.links = links

    async def scan(self, link: Link) -> Scan:
        if not self.workspace.is_folder(link.local):
            raise BridgeError(f"There is no folder {link.local!r} on this computer.")
        most = MOST_UP + sum(link.results.values())
        filters = patterns.filters(exclude=[f"*{CONFLICT_MARK}*"])
        listing = listed(await self.workspace.survey(link.local, most, filters, quick=True), most)
        pieces = {piece.name: piece for piece in listing["pieces"] if piece.name}
        ignored = link.results.keys() - pieces.keys() - link.retired.keys()
        pieces |= {piece.name: piece for piece in await self.workspace.files(link.local, ignored)}
        for name, retired in link.retired.items():
            if name in pieces and version(pieces[name]) == retired:
                del pieces[name]
        return Scan(pieces, listing["left_out"])

    async def matching(self, link: Link) -> list[Piece]:
        """The local files that match `pull`."""
        filters = patterns.filters(link.pull)
        listing = await self.workspace.survey(link.local, ANY_SIZE, filters, quick=True)
        return list(listed(listing, MOST_UP)["pieces"])

    async def has_changed(self, link: Link) -> bool:
        try:
            versions = (await self.scan(link)).versions()
        except BridgeError:  # The sync will meet it too, and report it.
            return True
        deleted = link.files.keys() - versions.keys() - link.results.keys()
        return bool(deleted or versions.items() - link.files.items())

    async def last_moved(
        self, link: Link, machine: str | None, names: Iterable[str]
    ) -> dict[str, LastMoved]:
        """Transfers write to the ledger too, so it is newer than the link; but it can be lost."""
        known = {n: link.files[n].removesuffix("x") for n in names if link.files.get(n)}
        fallback = {name: LastMoved(digest, "found") for name, digest in known.items()}
        return fallback | await self.ledger.recall(link.ends(machine))

    async def save(self, link: Link, report: SyncReport) -> None:
        try:
            if link.machine:
                await self.links.save(link)
        except BridgeError as error:
            report.note(f"If this server restarts, call sync_project again. {error}.")
