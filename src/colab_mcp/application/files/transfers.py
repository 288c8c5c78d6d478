"""Moving files and folders between the workspace and the Colab machine, either way."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import PurePosixPath

from colab_mcp.application.files.move import Move
from colab_mcp.application.files.plan import MOST_DOWN, MOST_UP, Plan, listed
from colab_mcp.application.files.remote_folders import RemoteFolders
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.run import Run, new_id
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.cells import stream
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import Folders, Ledger, Workspace
from colab_mcp.domain.run_state import Ended, Queued, Sent
from colab_mcp.domain.sync_plan import Ends, LastMoved, Way
from colab_mcp.remote.files import FOLDER, Piece, means_folder

_AGAIN = "Repeat the same call to continue; whole files stay."


class Transfers:
    def __init__(self, workspace: Workspace, ledger: Ledger) -> None:
        self._workspace = workspace
        self._ledger = ledger

    async def upload(
        self, tab: Tab, local: str, remote: str | None, overwrite: bool, filters: Json | None = None
    ) -> Run:
        source = self._workspace.resolve(local)
        name = self._workspace.name(local)

        async def work(run: Run, visit: Visit) -> bool:
            colab = RemoteFolders(visit)
            listing = listed(await self._workspace.survey(source, MOST_UP, filters or {}), MOST_UP)
            there = await colab.compare(_target(remote, name, listing), listing["pieces"])
            ends = Ends(source, there["root"], colab.machine)
            plan = Plan(listing, there, await self._ledger.recall(ends), overwrite)
            run.facts["remotePath"] = ends.remote
            return await self._carry(tab, run, plan, self._workspace, colab, ends, "up")

        return await start_transfer(tab, "upload", work)

    async def download(
        self, tab: Tab, remote: str, local: str | None, overwrite: bool, filters: Json | None = None
    ) -> Run:
        if local:
            self._workspace.destination(local)

        async def work(run: Run, visit: Visit) -> bool:
            colab = RemoteFolders(visit)
            listing = listed(await colab.survey(remote, MOST_DOWN, filters or {}), MOST_DOWN)
            name = PurePosixPath(listing["root"]).name
            target = self._workspace.destination(_target(local, name, listing))
            here = await self._workspace.compare(target, listing["pieces"])
            ends = Ends(target, listing["root"], colab.machine)
            plan = Plan(listing, here, await self._ledger.recall(ends), overwrite)
            run.facts["localPath"] = target
            return await self._carry(tab, run, plan, colab, self._workspace, ends, "down")

        return await start_transfer(tab, "download", work)

    async def _carry(
        self, tab: Tab, run: Run, plan: Plan, source: Folders, target: Folders, ends: Ends, way: Way
    ) -> bool:
        """Move the chunks, and return whether all went before a stop."""
        move = Move(
            plan.pieces,
            partial(source.pack, plan.source_root),
            partial(target.unpack, plan.target_root),
            tab.up if way == "up" else tab.down,
        )

        async def remember(pieces: list[Piece], way: Way) -> None:
            await self._ledger.remember(ends, {p.name: LastMoved(p.digest, way) for p in pieces})

        def report() -> None:
            for key in ("totalBytes", "perhapsReplaced", "advice"):
                run.facts.pop(key, None)
            run.facts |= plan.facts(move, run.id, self._ledger.trouble)

        report()
        if not run.over:
            run.move_to(Sent())
        try:
            await remember(plan.identical, "found")
            while move.pending and not run.stop_requested:
                before = len(move.tally.arrived)
                try:
                    await move.carry_chunk()
                finally:
                    await remember(move.tally.arrived[before:], way)
                    report()
        finally:
            run.records = [stream(plan.details(move.tally))]
        if errors := move.tally.errors:
            more = f" So it went with {len(errors) - 1} more." if errors[1:] else ""
            others = "" if move.pending else " The other files were moved."
            raise BridgeError(f"{errors[0]}{more}{others} {_AGAIN}")
        if "" in (*move.tally.changing, *move.tally.kept):  # The file that was named outright.
            raise BridgeError(
                "The file is being written, and was not moved. Repeat the call later."
            )
        return not move.pending


async def start_transfer(
    tab: Tab, kind: str, transfer: Callable[[Run, Visit], Awaitable[bool]]
) -> Run:
    """`transfer` moves the run to `Sent` once it is accepted, and returns False if it stopped."""
    await tab.refuse_if_busy(may_queue=True)
    notebook, run = await tab.notebook(), Run(new_id(kind), if_lost=_AGAIN)
    # The place is taken now, so that a cell sent after an upload finds the files.
    place = tab.machine.kernel.join(tab, run)

    async def work() -> None:
        if not place.has_turn:
            run.move_to(Queued("Queued behind another run."))
        async with place, Visit(tab, notebook) as visit:
            if run.over:
                return
            finished = await transfer(run, visit)
        run.end(Ended("ok") if finished else Ended("stopped", _AGAIN))

    tab.runs.launch(run, work)
    return run


def _target(given: str | None, name: str, listing: Json) -> str:
    """What the source becomes. A file can't become `folder/` or `.`, so there it keeps its name."""
    if not given:
        return f"./{name}"
    is_file = any(not piece.name and piece.size != FOLDER for piece in listing["pieces"][:1])
    return f"{given}/{name}" if is_file and means_folder(given) else given
