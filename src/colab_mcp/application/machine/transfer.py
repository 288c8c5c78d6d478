"""Moving files and folders between the workspace and the Colab machine, either way."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import PurePosixPath

from colab_mcp.application.machine.chunks import ChunkSize
from colab_mcp.application.machine.machine import Machine
from colab_mcp.application.machine.move import Move
from colab_mcp.application.machine.remote_folders import RemoteFolders
from colab_mcp.application.machine.transfer_plan import MOST_DOWN, MOST_UP, Plan, listed
from colab_mcp.application.runs.registry import Run, Runs
from colab_mcp.domain.cells import stream
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import Folders, Ledger, Workspace
from colab_mcp.domain.sync_plan import Ends, LastMoved, Way
from colab_mcp.remote.files import FOLDER, Piece

_AGAIN = "Repeat the same call to continue; whole files stay."


class Transfers:
    def __init__(
        self,
        runs: Runs,
        machine: Machine,
        workspace: Workspace,
        ledger: Ledger,
        up: ChunkSize,
        down: ChunkSize,
    ) -> None:
        self._runs = runs
        self._machine = machine
        self._workspace = workspace
        self._ledger = ledger
        self._up = up
        self._down = down

    async def upload(
        self, local: str, remote: str | None, overwrite: bool, filters: Json | None = None
    ) -> Run:
        source = self._workspace.resolve(local)
        name = self._workspace.name(local)

        async def work(run: Run, colab: RemoteFolders) -> bool:
            listing = listed(await self._workspace.survey(source, MOST_UP, filters or {}), MOST_UP)
            there = await colab.compare(_target(remote, name, listing), listing["pieces"])
            ends = Ends(source, there["root"], colab.machine)
            plan = Plan(listing, there, await self._ledger.recall(ends), overwrite)
            run.facts["remotePath"] = ends.remote
            return await self._carry(run, plan, self._workspace, colab, ends, "up")

        return await self._start("upload", work)

    async def download(
        self, remote: str, local: str | None, overwrite: bool, filters: Json | None = None
    ) -> Run:
        if local:
            self._workspace.destination(local)

        async def work(run: Run, colab: RemoteFolders) -> bool:
            listing = listed(await colab.survey(remote, MOST_DOWN, filters or {}), MOST_DOWN)
            name = PurePosixPath(listing["root"]).name
            target = self._workspace.destination(_target(local, name, listing))
            here = await self._workspace.compare(target, listing["pieces"])
            ends = Ends(target, listing["root"], colab.machine)
            plan = Plan(listing, here, await self._ledger.recall(ends), overwrite)
            run.facts["localPath"] = target
            return await self._carry(run, plan, colab, self._workspace, ends, "down")

        return await self._start("download", work)

    async def _start(
        self, prefix: str, transfer: Callable[[Run, RemoteFolders], Awaitable[bool]]
    ) -> Run:
        await self._machine.refuse_if_busy()
        run = Run(id=self._runs.new_id(prefix), kind="transfer", needs_kernel=True, if_lost=_AGAIN)

        async def work() -> None:
            # The kernel is taken first, so that a cell sent after an upload finds the files.
            async with self._machine.operation() as operation:
                finished = await transfer(run, RemoteFolders(operation, self._up, self._down))
            run.end("ok") if finished else run.end("stopped", _AGAIN)

        self._runs.launch(run, work)
        return run

    async def _carry(
        self, run: Run, plan: Plan, source: Folders, target: Folders, ends: Ends, way: Way
    ) -> bool:
        """Move the chunks, and return whether all went before a stop."""
        move = Move(
            plan.pieces,
            partial(source.pack, plan.source_root),
            partial(target.unpack, plan.target_root),
            self._up if way == "up" else self._down,
        )

        async def remember(pieces: list[Piece], way: Way) -> None:
            await self._ledger.remember(ends, {p.name: LastMoved(p.digest, way) for p in pieces})

        def report() -> None:
            for key in ("totalBytes", "perhapsReplaced", "advice"):
                run.facts.pop(key, None)
            run.facts |= plan.facts(move, run.id, self._ledger.trouble)

        report()
        run.accept()
        try:
            await remember(plan.identical, "found")
            while move.pending and not run.stopping:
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
            raise BridgeError(f"{errors[0]}{more} The other files were moved. {_AGAIN}")
        return not move.pending


def _target(given: str | None, name: str, listing: Json) -> str:
    """What the source becomes. A file can't become `folder/` or `.`, so there it keeps its name."""
    if not given:
        return f"./{name}"
    is_file = any(not piece.name and piece.size != FOLDER for piece in listing["pieces"][:1])
    is_folder = given.rpartition("/")[2] in ("", ".", "..") or given == "~"
    return f"{given}/{name}" if is_file and is_folder else given
