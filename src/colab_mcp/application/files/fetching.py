"""Carrying batches of results home, and recording each as it arrives."""

import zlib
from collections.abc import Awaitable, Callable, Sequence

from colab_mcp.application.files.local import ProjectFiles, Stopped, version
from colab_mcp.application.files.move import Move
from colab_mcp.application.files.report import SyncReport, megabytes, some
from colab_mcp.application.files.watch import Watch
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.project import INCOMPLETE_MARK, Link, Result
from colab_mcp.domain.reconcile import Synced
from colab_mcp.domain.results import Batch, Fetch, review
from colab_mcp.remote.files import FOLDER, Piece


class Fetching:
    """It takes the listing as it is now, so another pull may look meanwhile."""

    def __init__(
        self, files: ProjectFiles, watch: Watch, report: SyncReport, batches: Sequence[Batch]
    ) -> None:
        self.changing: list[str] = []
        """Those that changed on their way, at either end."""
        self._files = files
        self._watch = watch
        self._link = watch.link
        self._report = report
        self._batches = batches
        self._fetches = {fetch.name: fetch for batch in batches for fetch in batch.fetches}
        self._listed = {name: watch.pieces[name] for name in self._fetches}

    async def run(self, visit: Visit, may_go_on: Callable[[], Awaitable[bool]]) -> None:
        ready = await self._ready()

        async def pack(pieces: list[Piece], room: int) -> tuple[Json, bytes]:
            return await self._watch.pack(visit, pieces, room)

        async def record(pieces: list[Piece]) -> None:
            await self._record([piece for piece in pieces if not piece.waits])

        async def before_chunk() -> bool:
            return self._watch.has_bytes_of(move.pending[0]) or await may_go_on()

        pieces = [piece for batch in ready for piece in batch]
        pieces.sort(key=lambda piece: not self._watch.has_bytes_of(piece))
        move = Move(pieces, pack, self._unpack, visit.door.down)
        is_done, tally = await move.carry(before_chunk, record), move.tally
        self.changing = tally.changing + tally.kept
        self._watch.distrust(tally.changing)
        # Comparing with another version drops what is staged of one that will never be whole.
        await self._compare([self._listed[name]._replace(digest="") for name in tally.changing])
        staged = {piece.name for piece in tally.arrived}
        for batch in ready:
            if all(piece.name in staged or piece.link for piece in batch):
                await self._put_in_place([piece for piece in batch if piece.waits])
        self._give_up(tally.unmoved)
        if tally.errors:
            raise BridgeError(tally.errors[0])
        if not is_done:
            raise Stopped

    async def _ready(self) -> list[list[Piece]]:
        """The pieces of each batch that this computer can take."""
        pieces = [p._replace(replaces=self._fetches[n].replaces) for n, p in self._listed.items()]
        states = dict(zip(self._listed, await self._compare(pieces), strict=True))
        room, ready = await self._files.workspace.room(self._link.local), []
        # A link that can't be made here must not keep its checkpoint away.
        no_links = [n for n, p in self._listed.items() if p.link and states[n][0] == "unfit"]
        self._give_up(no_links)
        for batch in self._batches:
            fetches = [fetch for fetch in batch.fetches if fetch.name not in no_links]
            names = [fetch.name for fetch in fetches]
            size = sum(max(self._listed[name].size, 0) - states[name][1] for name in names)
            if unfit := [name for name in names if states[name][0] in ("unfit", "blocked")]:
                self._report.add("leftOut", unfit)
                self._report.note(f"{some(unfit)} can't be stored here under that name.", "unfit")
            elif size > max(room, 0):
                self._report.note(
                    f"{batch.group.name} ({megabytes(size)}) was not pulled, since it would fill "
                    f"this computer's disk, which can spare {megabytes(room)}. Make room, or pass "
                    "prune to sync_project.",
                    "disk",
                )
            else:
                room -= size
                ready.append([self._piece(f, states[f.name][1], batch) for f in fetches])
        return ready

    def _piece(self, fetch: Fetch, staged: int, batch: Batch) -> Piece:
        piece, result = self._listed[fetch.name], self._link.results.get(fetch.name)
        has_beginning = piece.offset and result and result.digest == fetch.replaces
        offset = staged or (min(result.size, piece.offset) if result and has_beginning else 0)
        takes_a_place = fetch.replaces is not None or fetch.name in batch.group.pointers
        waits = bool(piece.link) or (takes_a_place and len(batch.fetches) > 1)
        return piece._replace(offset=offset, replaces=fetch.replaces, waits=waits)

    async def _compare(self, pieces: list[Piece]) -> list[tuple[str, int, str | None]]:
        if not pieces:
            return []
        comparison = await self._files.workspace.compare(
            self._link.local, self._at_home(pieces), True
        )
        return list(comparison["states"])

    async def _unpack(self, pieces: list[Piece], lengths: list[int], data: bytes) -> Json:
        return await self._files.workspace.unpack(
            self._link.local, self._at_home(pieces), lengths, data
        )

    async def _put_in_place(self, pieces: list[Piece]) -> None:
        if not pieces:
            return
        whole = [piece._replace(offset=max(piece.size, 0), waits=False) for piece in pieces]
        stored = await self._unpack(whole, [0] * len(whole), zlib.compress(b""))
        outcomes = list(zip(whole, stored["outcomes"], strict=False))
        unmade = [piece for piece, outcome in outcomes if outcome == "no links"]
        await self._record([piece for piece, outcome in outcomes if outcome == "stored"], unmade)
        if stored["errors"]:
            raise BridgeError(stored["errors"][0])

    def _give_up(self, names: list[str]) -> None:
        """They are named once, and not tried again until they change."""
        self._watch.pieces |= {n: self._listed[n]._replace(flaw="unreadable") for n in names}

    def _at_home(self, pieces: list[Piece]) -> list[Piece]:
        return [piece._replace(name=self._fetches[piece.name].home) for piece in pieces]

    async def _record(self, pieces: list[Piece], unmade: Sequence[Piece] = ()) -> None:
        """`unmade` are links that this computer can't make. A trainer may resume by one."""
        link = self._link
        files = [(self._fetches[p.name], p) for p in pieces if p.size != FOLDER]
        self._report.pulled([fetch.home for fetch, _ in files if not self._tell_if_aside(fetch)])
        synced = {f.name: Synced(p.digest, "down") for f, p in files if f.home == f.name}
        for piece in pieces:
            adopt(link, self._fetches[piece.name], piece)
        for p in unmade:
            link.results[p.name] = Result(
                p.digest, 0, p.modified, "", link.machine or "", "part", link=p.link
            )
            self._report.add("leftOut", [p.name])
            self._report.note("This computer can't make links. A new machine still gets them back.")
        if pieces or unmade:
            groups, verdicts = [b.group for b in self._batches], [b.verdict for b in self._batches]
            link.results |= review(groups, verdicts, link.results, link.files)
            await self._files.store.save(link)
            await self._files.store.remember(link.ends(link.machine), synced)

    def _tell_if_aside(self, fetch: Fetch) -> bool:
        """Explain a file that came home under another name, unless that is its usual one."""
        name, home, report = fetch.name, fetch.home, self._report
        earlier = self._link.results.get(name)
        if home.endswith(INCOMPLETE_MARK):
            report.add("incomplete", [name])
            good = ""
            if earlier and earlier.state == "whole" and earlier.home:
                good = f" The whole one is here, at {earlier.home}: upload_files puts it back."
            report.note(
                f"{name} looks cut off in mid-save, so it came home as {home} and won't be "
                f"restored. Don't resume from it on the machine.{good}",
                "incomplete",
            )
        elif home == name or (earlier and earlier.home == home):
            return False
        else:
            report.add("conflicts", [name])
            report.note(
                f"The local {name} isn't the machine's, and is untouched. The machine's came home "
                f"as {home}, and is the one that runs use; upload_files sends the local one.",
                "beside",
            )
        return True


def adopt(link: Link, fetch: Fetch, piece: Piece, *, was_here: bool = False) -> None:
    """Record that it is home. It counts as a part until `review` has seen its checkpoint."""
    result = Result(
        piece.digest, piece.size, piece.modified, fetch.home, link.machine or "", "part"
    )
    if fetch.kind == "code":
        link.files[fetch.name] = version(piece)
    elif fetch.kind == "copy":
        link.results[fetch.home] = result._replace(state="retired")
    else:
        link.files.pop(fetch.name, None)
        link.results[fetch.name] = result._replace(was_here=was_here)
