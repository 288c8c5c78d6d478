"""Moving files and folders between the workspace and the Colab machine, either way."""

from collections import deque
from collections.abc import Awaitable, Callable
from itertools import islice
from pathlib import PurePosixPath

from colab_mcp.application.machine.chunks import ChunkSize
from colab_mcp.application.machine.machine import Machine
from colab_mcp.application.machine.remote_folders import BYTES_PER_PIECE, RemoteFolders
from colab_mcp.application.runs.registry import Run, Runs
from colab_mcp.domain.cells import stream
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import Folders, Workspace
from colab_mcp.remote.files import FOLDER, MOST_ENTRIES, Piece

# The kernel keeps each cell's source: up to 4 bytes of its memory for each byte uploaded.
MOST_UP = 512 * 2**20
MOST_DOWN = 4 * 2**30
_NAMES_SHOWN = 20
_AGAIN = "Repeat the same call to continue; whole files stay."


class Transfers:
    def __init__(
        self,
        runs: Runs,
        machine: Machine,
        workspace: Workspace,
        up: ChunkSize,
        down: ChunkSize,
    ) -> None:
        self._runs = runs
        self._machine = machine
        self._workspace = workspace
        self._up = up
        self._down = down

    async def upload(self, local: str, remote: str | None, overwrite: bool) -> Run:
        source = self._workspace.resolve(local)
        name = self._workspace.name(local)

        async def plan(run: Run, colab: Folders) -> _Move:
            listing = _checked(await self._workspace.survey(source, MOST_UP), MOST_UP)
            move = _Move(run, self._workspace, colab, self._up, listing)
            run.facts["remotePath"] = await move.plan(_target(remote, name, listing), overwrite)
            return move

        return await self._start("upload", plan)

    async def download(self, remote: str, local: str | None, overwrite: bool) -> Run:
        if local:
            self._workspace.resolve(local)

        async def plan(run: Run, colab: Folders) -> _Move:
            listing = _checked(await colab.survey(remote, MOST_DOWN), MOST_DOWN)
            name = "./" + PurePosixPath(listing["root"]).name
            target = self._workspace.resolve(_target(local, name, listing))
            move = _Move(run, colab, self._workspace, self._down, listing)
            run.facts["localPath"] = await move.plan(target, overwrite)
            return move

        return await self._start("download", plan)

    async def _start(self, prefix: str, plan: Callable[[Run, Folders], Awaitable["_Move"]]) -> Run:
        await self._machine.refuse_if_busy()
        run = Run(id=self._runs.new_id(prefix), kind="transfer", needs_kernel=True, if_lost=_AGAIN)

        async def work() -> None:
            # The kernel is taken first, so that a cell sent after an upload finds the files.
            async with self._machine.operation() as operation:
                move = await plan(run, RemoteFolders(operation, self._up, self._down))
                finished = await move.carry()
            run.end("ok") if finished else run.end("stopped", _AGAIN)

        self._runs.launch(run, work)
        return run


class _Move:
    """One transfer, which doesn't know which of its ends is the local one."""

    def __init__(
        self, run: Run, source: Folders, target: Folders, size: ChunkSize, listing: Json
    ) -> None:
        self._run = run
        self._source, self._source_root = source, listing["root"]
        self._target = target
        self._target_root = ""
        self._size = size
        self._listing = listing
        self._pending: deque[Piece] = deque()

    async def plan(self, root: str, overwrite: bool) -> str:
        """Decide what moves, or refuse; and return the destination's full path."""
        pieces = [Piece._make(piece) for piece in self._listing["pieces"]]
        comparison = await self._target.compare(root, pieces)
        self._target_root = str(comparison["root"])
        by_state: dict[str, list[str]] = {"same": [], "differs": [], "blocked": []}
        for piece, (state, have) in zip(pieces, comparison["states"], strict=True):
            if state in by_state and (piece.size != FOLDER or state != "same"):
                by_state[state].append(f"{self._target_root}/{piece.name}".rstrip("/"))
            if state != "same":
                self._pending.append(piece._replace(offset=have, replaces=state != "absent"))
        if by_state["blocked"]:
            raise BridgeError(
                f"Nothing was moved: a folder is where a file should go, or the reverse, at "
                f"{_some(by_state['blocked'])}. Give the full path that it should get; or, to put "
                "a file into a folder, end the folder's path with /."
            )
        if by_state["differs"] and not overwrite:
            raise BridgeError(
                f"Nothing was moved: the destination already has different content at "
                f"{_some(by_state['differs'])}. Pass overwrite=true, or another path."
            )
        self._report(by_state["same"], self._listing["left_out"])
        return self._target_root

    async def carry(self) -> bool:
        """Move the parts, and return whether all went before a stop."""
        facts = self._run.facts
        while self._pending and not self._run.stopping:
            for length in await self._size.fit(
                self._carry_part, facts["totalBytes"] - facts["bytes"]
            ):
                piece = self._pending.popleft()
                facts["bytes"] += length
                if piece.offset + length < piece.size:
                    self._pending.appendleft(piece._replace(offset=piece.offset + length))
                elif piece.size != FOLDER:
                    facts["files"] += 1
        if not self._pending:
            del facts["totalBytes"]
        return not self._pending

    async def _carry_part(self, size: int) -> tuple[list[int], int]:
        pieces = list(islice(self._pending, size // BYTES_PER_PIECE))
        lengths, data = await self._source.pack(self._source_root, pieces, size)
        await self._target.unpack(self._target_root, pieces[: len(lengths)], lengths, data)
        return lengths, len(data)

    def _report(self, same: list[str], left_out: list[str]) -> None:
        run = self._run
        total = sum(max(piece.size - piece.offset, 0) for piece in self._pending)
        run.facts |= {"files": 0, "bytes": 0, "totalBytes": total, "skipped": len(same)}
        if resumed := sum(piece.offset for piece in self._pending):
            run.facts["resumedAtBytes"] = resumed
        if left_out:
            run.facts["leftOut"] = left_out[:_NAMES_SHOWN]
            if more := len(left_out[_NAMES_SHOWN:]):
                run.facts["leftOut"].append(f"[... {more} more: read_cell cellId={run.id}]")
        lines = [f"left out: {n}\n" for n in left_out] + [f"identical: {n}\n" for n in same]
        run.records = [stream("".join(lines))]
        run.accept()


def _checked(listing: Json, most_bytes: int) -> Json:
    if listing.get("too_large"):
        raise BridgeError(
            f"Nothing was moved: this is over the limit of {most_bytes >> 20} MiB or "
            f"{MOST_ENTRIES} files. Move it through Google Drive (drive.mount in a cell)."
        )
    return listing


def _target(given: str | None, name: str, listing: Json) -> str:
    """What the source becomes. A file can't become `folder/` or `.`, so there it keeps its name."""
    if not given:
        return name
    name_below, size, *_ = listing["pieces"][0]
    is_file = not name_below and size != FOLDER
    is_folder = given.rpartition("/")[2] in ("", ".", "..") or given == "~"
    return f"{given}/{name}" if is_file and is_folder else given


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more
