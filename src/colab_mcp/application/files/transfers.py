"""Moving files and folders between the workspace and the Colab machine, either way."""

from functools import partial
from pathlib import PurePosixPath

from colab_mcp.application.files.move import Move
from colab_mcp.application.files.plan import MOST_DOWN, MOST_UP, Plan, listed
from colab_mcp.application.files.remote_folders import RemoteFolders
from colab_mcp.application.files.work import Step, Work
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain.cells import stream
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import Folders, Ledger, Workspace
from colab_mcp.domain.sync_plan import Ends, LastMoved, Way
from colab_mcp.remote.files import FOLDER, Piece, means_folder

AGAIN = "Repeat the same call to continue; whole files stay."


class Transfers:
    def __init__(self, workspace: Workspace, ledger: Ledger) -> None:
        self._workspace = workspace
        self._ledger = ledger

    def upload(
        self, local: str, remote: str | None, overwrite: bool, filters: Json | None = None
    ) -> Step:
        source = self._workspace.resolve(local)
        name = self._workspace.name(local)

        async def step(visit: Visit, work: Work) -> bool:
            colab = RemoteFolders(visit)
            listing = listed(await self._workspace.survey(source, MOST_UP, filters or {}), MOST_UP)
            there = await colab.compare(_target(remote, name, listing), listing["pieces"])
            ends = Ends(source, there["root"], colab.machine)
            plan = Plan(listing, there, await self._ledger.recall(ends), overwrite)
            work.facts["remotePath"] = ends.remote
            return await self._carry(visit, work, plan, self._workspace, colab, ends, "up")

        return step

    def download(
        self, remote: str, local: str | None, overwrite: bool, filters: Json | None = None
    ) -> Step:
        if local:
            self._workspace.destination(local)

        async def step(visit: Visit, work: Work) -> bool:
            colab = RemoteFolders(visit)
            listing = listed(await colab.survey(remote, MOST_DOWN, filters or {}), MOST_DOWN)
            name = PurePosixPath(listing["root"]).name
            target = self._workspace.destination(_target(local, name, listing))
            here = await self._workspace.compare(target, listing["pieces"])
            ends = Ends(target, listing["root"], colab.machine)
            plan = Plan(listing, here, await self._ledger.recall(ends), overwrite)
            work.facts["localPath"] = target
            return await self._carry(visit, work, plan, colab, self._workspace, ends, "down")

        return step

    async def _carry(
        self,
        visit: Visit,
        work: Work,
        plan: Plan,
        source: Folders,
        target: Folders,
        ends: Ends,
        way: Way,
    ) -> bool:
        """Move the chunks, and return whether all went before a stop."""
        move = Move(
            plan.pieces,
            partial(source.pack, plan.source_root),
            partial(target.unpack, plan.target_root),
            visit.door.up if way == "up" else visit.door.down,
        )

        async def remember(pieces: list[Piece], way: Way) -> None:
            await self._ledger.remember(ends, {p.name: LastMoved(p.digest, way) for p in pieces})

        def report() -> None:
            for key in ("totalBytes", "perhapsReplaced", "advice"):
                work.facts.pop(key, None)
            work.facts |= plan.facts(move, work.id, self._ledger.trouble)

        report()
        work.accept()
        try:
            await remember(plan.identical, "found")
            while move.pending and not work.is_stopping:
                before = len(move.tally.arrived)
                try:
                    await move.carry_chunk()
                finally:
                    await remember(move.tally.arrived[before:], way)
                    report()
        finally:
            work.records = [stream(plan.details(move.tally))]
        if errors := move.tally.errors:
            more = f" So it went with {len(errors) - 1} more." if errors[1:] else ""
            others = "" if move.pending else " The other files were moved."
            raise BridgeError(f"{errors[0]}{more}{others} {AGAIN}")
        if "" in (*move.tally.changing, *move.tally.kept):  # The file that was named outright.
            raise BridgeError(
                "The file is being written, and was not moved. Repeat the call later."
            )
        return not move.pending


def _target(given: str | None, name: str, listing: Json) -> str:
    """What the source becomes. A file can't become `folder/` or `.`, so there it keeps its name."""
    if not given:
        return f"./{name}"
    is_file = any(not piece.name and piece.size != FOLDER for piece in listing["pieces"][:1])
    return f"{given}/{name}" if is_file and means_folder(given) else given
