"""Moving files and folders between the workspace and the Colab machine, either way."""

from functools import partial
from pathlib import PurePosixPath

from colab_mcp.application.files.move import Move
from colab_mcp.application.files.plan import Plan, listed
from colab_mcp.application.files.remote_folders import RemoteFolders
from colab_mcp.application.files.report import megabytes
from colab_mcp.application.files.work import Step, Work
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain.cells import stream
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import Folders, Store, Workspace
from colab_mcp.domain.reconcile import Ends, Synced, Way
from colab_mcp.remote.files import FOLDER, MOST_DOWN, MOST_UP, Piece, means_folder

AGAIN = "Repeat the same call to continue; whole files stay."


class Transfers:
    def __init__(self, workspace: Workspace, store: Store) -> None:
        self._workspace = workspace
        self._store = store

    def upload(
        self, local: str, remote: str | None, overwrite: bool, filters: Json | None = None
    ) -> Step:
        source = self._workspace.resolve(local)
        name = self._workspace.name(local)

        async def step(visit: Visit, work: Work) -> bool:
            colab = RemoteFolders(visit)
            listing = listed(await self._survey(source, filters or {}), MOST_UP)
            there = await colab.compare(_target(remote, name, listing), listing["pieces"])
            ends = Ends(source, there["root"], colab.machine)
            plan = Plan(listing, there, await self._store.recall(ends), overwrite)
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
            plan = Plan(listing, here, await self._store.recall(ends), overwrite)
            wanted = sum(max(piece.size - piece.offset, 0) for piece in plan.pieces)
            if wanted and wanted > (room := await self._workspace.room(target)):
                raise BridgeError(
                    f"Nothing was moved: its {megabytes(wanted)} would fill this computer's disk, "
                    f"which can spare {megabytes(room)}. Make room, or download less."
                )
            work.facts["localPath"] = target
            return await self._carry(visit, work, plan, colab, self._workspace, ends, "down")

        return step

    async def _survey(self, source: str, filters: Json) -> Json:
        """Whatever came home can go back up, so it doesn't count against the limit."""
        listing = await self._workspace.survey(source, MOST_UP, filters)
        if "largest" in listing:
            came = await self._store.came_home(source)
            pieces = await self._workspace.files(source, came)
            if extra := sum(piece.size for piece in pieces if piece.digest == came[piece.name]):
                return await self._workspace.survey(source, MOST_UP + extra, filters)
        return listing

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

        async def may_go_on() -> bool:
            return not work.is_stopping

        async def record(pieces: list[Piece]) -> None:
            await self._store.remember(
                ends, {p.name: Synced(p.digest, way) for p in pieces if p.digest}
            )
            report()

        def report() -> None:
            for key in ("totalBytes", "perhapsReplaced", "advice"):
                work.facts.pop(key, None)
            work.facts |= plan.facts(move, work.id, self._store.trouble)

        report()
        work.accept()
        try:
            await self._store.remember(ends, plan.synced)
            await move.carry(may_go_on, record)
        finally:
            work.records = [stream(plan.details(move.tally))]
        if errors := move.tally.errors:
            more = f" So it went with {len(errors) - 1} more." if errors[1:] else ""
            others = "" if move.pending else " The other files were moved."
            raise BridgeError(f"{errors[0]}{more}{others} {AGAIN}")
        if "" in move.tally.unmoved:
            raise BridgeError("The file can't be read, and was not moved.")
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
