"""Bringing home the files that match a link's `pull`."""

from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath

from colab_mcp.application.files.local import ANY_SIZE, ProjectFiles, Stopped, version
from colab_mcp.application.files.move import Move, Tally
from colab_mcp.application.files.plan import MOST_DOWN, listed
from colab_mcp.application.files.remote_folders import RemoteFolders
from colab_mcp.application.files.report import SyncReport
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain import patterns
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.project import CONFLICT_MARK, Link
from colab_mcp.domain.sync_plan import Ends, LastMoved, pull_step
from colab_mcp.remote.files import FOLDER, Piece
from colab_mcp.remote.selection import Patterns


class Pull:
    def __init__(
        self,
        files: ProjectFiles,
        link: Link,
        visit: Visit,
        report: SyncReport,
        is_stopped: Callable[[], bool],
    ) -> None:
        self._files = files
        self._link = link
        self._report = report
        self._is_stopped = is_stopped
        self._missed: set[str] = set()
        """Results that this pull had to leave on the machine."""
        self._size = visit.door.down
        self._colab = RemoteFolders(visit)

    async def run(self) -> bool:
        """Returns whether all the results are home."""
        link, report = self._link, self._report
        filters = patterns.filters(link.pull, ["__pycache__/"])
        listing = await self._colab.survey(link.remote, ANY_SIZE, filters, quick=True)
        if self._colab.machine != link.machine:
            return True
        pieces = [piece for piece in listed(listing, MOST_DOWN)["pieces"] if piece.size != FOLDER]
        report.add("leftOut", listing["left_out"])
        wanted, conflicts = await self._plan(pieces) if pieces else ([], [])
        if sum(piece.size - piece.offset for piece in wanted) > MOST_DOWN:
            largest = max(wanted, key=lambda piece: piece.size).name
            raise BridgeError(
                f"They are over the limit of {MOST_DOWN >> 20} MiB; the largest is {largest!r}. "
                "Call sync_project with a narrower pull, or save them to Google Drive."
            )
        move = self._move(link.ends(link.machine), wanted)
        try:
            await self._carry(move, link.ends(link.machine))
        finally:
            await self._record(move.tally)
        for piece in conflicts:
            await self._fetch_beside(piece)
        if self._missed:
            return False
        # Until the new checkpoint is home, the one that it replaced is what a new machine needs.
        await self._retire_all_but({piece.name for piece in pieces}, Patterns(filters["include"]))
        return True

    async def _retire_all_but(self, present: set[str], pull: Patterns) -> None:
        """A result of an earlier `pull` isn't in the listing, whether it was deleted or not."""
        link = self._link
        unlisted = link.results.keys() - link.retired.keys() - present
        if deleted := [name for name in unlisted if _matches(pull, name)]:
            for name in deleted:
                link.retire(name)
            await self._files.save(link, self._report)

    async def _plan(self, pieces: list[Piece]) -> tuple[list[Piece], list[Piece]]:
        """What to fetch, and what both sides have changed."""
        link, wanted, conflicts = self._link, [], []
        states = (await self._files.workspace.compare(link.local, pieces, quick=True))["states"]
        last = await self._files.last_moved(link, link.machine, (piece.name for piece in pieces))
        found: list[Piece] = []
        for piece, (state, have, here) in zip(pieces, states, strict=True):
            step = pull_step(here, piece.digest, last.get(piece.name))
            if state in ("unfit", "blocked"):
                self._report.add("leftOut", [piece.name])
                self._missed.add(piece.name)
            elif step == "fetch":
                wanted.append(piece._replace(offset=have, replaces=here))
            elif step == "conflict":
                conflicts.append(piece)
            elif step == "nothing" and piece.name not in link.files:
                found.append(piece)
        # They are home already, perhaps by `download_files`.
        await self._remember(link.ends(link.machine), found)
        await self._adopt(found)
        return wanted, conflicts

    def _move(self, ends: Ends, pieces: list[Piece]) -> Move:
        pack = partial(self._colab.pack, ends.remote)
        return Move(pieces, pack, partial(self._files.workspace.unpack, ends.local), self._size)

    async def _carry(self, move: Move, ends: Ends) -> None:
        try:
            while move.pending:
                if self._is_stopped():
                    raise Stopped
                await move.carry_chunk()
        finally:
            await self._remember(ends, move.tally.arrived)
        if move.tally.errors:
            raise BridgeError(move.tally.errors[0])

    async def _remember(self, ends: Ends, pieces: list[Piece]) -> None:
        moved = {piece.name: LastMoved(piece.digest, "down") for piece in pieces}
        await self._files.ledger.remember(ends, moved)

    async def _record(self, tally: Tally) -> None:
        self._report.add("pulled", (piece.name for piece in tally.arrived))
        self._report.replace("changing", tally.changing + tally.kept)
        self._missed.update(tally.changing, tally.kept)
        await self._adopt(tally.arrived)

    async def _adopt(self, pieces: list[Piece]) -> None:
        """Make them part of the link, so that they count as synced, and a new machine gets them."""
        link = self._link
        for piece in pieces:
            if piece.name in link.results or piece.name not in link.files:
                link.results[piece.name] = piece.size
            link.files[piece.name] = version(piece)
            link.retired.pop(piece.name, None)
        if pieces:
            await self._files.save(link, self._report)

    async def _fetch_beside(self, piece: Piece) -> None:
        """Bring the machine's version home under another name, unless that was edited too."""
        link, workspace, name = self._link, self._files.workspace, piece.name
        local = workspace.destination(f"{link.local}/{name}{CONFLICT_MARK}")
        ends = Ends(local, f"{link.remote}/{name}", link.machine or "")
        piece = piece._replace(name="")
        ((state, have, here),) = (await workspace.compare(local, [piece], quick=True))["states"]
        last = (await self._files.ledger.recall(ends)).get("")
        is_home = here == piece.digest
        if state in ("absent", "differs") and pull_step(here, piece.digest, last) == "fetch":
            move = self._move(ends, [piece._replace(offset=have, replaces=here)])
            await self._carry(move, ends)
            is_home = bool(move.tally.arrived)
        if not is_home:
            self._missed.add(name)
        copy = f", with a copy at {local}" if is_home else ""
        self._report.add("conflicts", [name])
        self._report.note(
            f"Both sides changed {name}: the local version is untouched, and the machine's is "
            f"still there{copy}."
        )


def _matches(pull: Patterns, name: str) -> bool:
    """The pattern for the file itself decides, or else that for the nearest folder above it."""
    folders = (pull.verdict(str(folder), True) for folder in PurePosixPath(name).parents[:-1])
    return next((each for each in (pull.verdict(name, False), *folders) if each is not None), False)
