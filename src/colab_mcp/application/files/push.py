"""Bringing the machine's copy of a project up to date, in as few steps as the changes allow."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import anyio

from colab_mcp.application.files.local import ProjectFiles, Scan, Stopped, version
from colab_mcp.application.files.move import Move
from colab_mcp.application.files.reloads import Reloads
from colab_mcp.application.files.remote_folders import BYTES_PER_PIECE, ON_THE_WIRE
from colab_mcp.application.files.report import SyncReport
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.project import CONFLICT_MARK, Link
from colab_mcp.domain.sync_plan import LastMoved, push_step
from colab_mcp.remote.files import FOLDER, Piece
from colab_mcp.remote.project import fingerprint

_ATTEMPTS = 3
_FEW = 100
"""So many names fit into a step at any chunk size, or beside a chunk."""
_CHANGED_THERE = (
    "The files under changedOnMachine were changed there and not here, and runs use the machine's "
    "version. download_files brings one home; upload_files of that file with overwrite undoes it."
)


class Push:
    """One sync of `link`, which it keeps up to date as it goes."""

    def __init__(
        self,
        files: ProjectFiles,
        link: Link,
        visit: Visit,
        report: SyncReport,
        reloads: Reloads,
        is_stopped: Callable[[], bool],
    ) -> None:
        self.listed: dict[str, str] | None = None
        """The versions that the kernel was last told of, if that is known."""
        self.was_entered = True
        """Whether the kernel was working in the project already."""
        self._files = files
        self._link = link
        self._visit = visit
        self._report = report
        self._is_stopped = is_stopped
        self._machine: str | None = None
        self._clear: list[tuple[str, str | None, str | None]] = []
        """Files to get out of the way: name, expected checksum, and new name or None to delete."""
        self._reloads = reloads
        self._options: Json = {}
        self._must_finish = self._has_finished = False

    async def run(self, *, move_in: bool, for_job: bool) -> Scan:
        """`move_in` makes the folder the working one, even if the kernel has been there before."""
        self._options = self._reloads.options(move_in=move_in, for_job=for_job)
        self._must_finish = move_in or self._reloads.is_due(for_job=for_job)
        for attempt in range(_ATTEMPTS):
            await anyio.sleep(attempt * 0.25)
            scan = await self._files.scan(self._link)
            if not (unsettled := await self._attempt(scan)):
                return scan
        raise BridgeError(
            f"{unsettled[0]!r} is being written, here or on the machine. Wait for that to end, or "
            "put the file in .gitignore."
        )

    async def _attempt(self, scan: Scan) -> list[str]:
        """Returns the files that changed while they were being sent, which need another try."""
        link = self._link
        tracked = {*link.files, *(link.sending or ()), *(self.listed or ())}
        states, gone = await self._check(scan, sorted(tracked - scan.pieces.keys()))
        is_new = self._machine != link.machine or link.machine is None
        has_news = link.sending is not None or scan.versions() != link.files
        last = await self._last_moved(scan, states, gone, is_new)
        await self._plan_deletions(scan, gone, last)
        pieces = self._plan_sending(scan, states, last, is_new)
        if pieces or self._clear or has_news or not self.was_entered or self._must_finish:
            link.sending = (link.sending or {}) | {piece.name: piece.digest for piece in pieces}
            await self._files.save(link, self._report)
            if unsettled := await self._carry(pieces):
                return unsettled
            await self._record(scan)
        return []

    async def _check(self, scan: Scan, gone: list[str]) -> tuple[Json, Json]:
        """Ask the machine how its copy differs. `gone` names the files that are no longer here.

        Returns the state of each file that differs, and the machine's checksum of each gone one.
        """
        listed, self.listed = self.listed, None
        news = scan.changed_since(listed or {})
        reply: Json = {}
        if listed is not None and len(news) + len(gone) <= _FEW:
            reply = await self._ask(news, gone, fingerprint(scan.pieces.values()), False)
        if "states" not in reply:
            reply = await self._check_all([*scan.pieces.values()], gone)
        self.listed = scan.versions()
        return reply["states"], reply["gone"]

    async def _check_all(self, pieces: list[Piece], gone: list[str]) -> Json:
        entries: list[Any] = [*pieces, *gone]
        found: Json = {"states": {}, "gone": {}}
        done = 0

        async def step(size: int) -> tuple[int, int]:
            page = entries[done : done + size // BYTES_PER_PIECE * 2]
            some = [entry for entry in page if isinstance(entry, Piece)]
            reply = await self._ask(some, page[len(some) :], None, is_first=not done)
            for key in found:
                found[key] |= reply[key]
            return len(page), len(page) * ON_THE_WIRE

        while True:
            done += await self._visit.door.up.fit(step, (len(entries) - done) * ON_THE_WIRE)
            if done >= len(entries):
                return found

    async def _ask(
        self, pieces: list[Piece], gone: list[str], whole: str | None, is_first: bool
    ) -> Json:
        reply = await self._visit.ask(
            "project.check",
            root=self._link.remote,
            pieces=pieces,
            gone=gone,
            whole=whole,
            is_first=is_first,
        )
        self._machine = reply.machine
        self.was_entered &= reply.value["entered"]
        return dict(reply.value)

    async def _last_moved(
        self, scan: Scan, states: Json, gone: Json, is_new: bool
    ) -> dict[str, LastMoved]:
        """Each file's version as last moved, after recording those that are equal at both ends."""
        link = self._link
        there = {name: piece.digest for name, piece in scan.pieces.items()}
        there |= {name: state[2] for name, state in states.items()} | gone
        same = [p for p in scan.changed_since({} if is_new else link.files) if p.digest]
        shown = {p.name: LastMoved(p.digest, "found") for p in same if p.name not in states}
        # A sync that was cut off may have stored these, with no word back.
        for name, digest in (link.sending or {}).items():
            if digest and there.get(name) == digest:
                shown[name] = self._as_sent(name, digest)
        await self._files.ledger.remember(link.ends(self._machine), shown)
        if not states and not gone:
            return {}
        return await self._files.last_moved(link, self._machine, [*states, *gone])

    async def _plan_deletions(self, scan: Scan, gone: Json, last: dict[str, LastMoved]) -> None:
        link, self._clear = self._link, []
        gone = {name: there for name, there in gone.items() if name not in link.results}
        ignored = {piece.name for piece in await self._files.workspace.files(link.local, gone)}
        if ignored:  # On some disks, a name whose letter case was changed still finds the file.
            present = {name.casefold() for name in scan.pieces}
            ignored = {name for name in ignored if name.casefold() not in present}
        self._report.add("leftOut", sorted(ignored))
        for name, there in gone.items():
            if name in ignored:
                continue
            if push_step(None, there, last.get(name)) != "keep":
                self._clear.append((name, there, None))
                continue
            self._report.add("conflicts", [name])
            self._report.note(
                "A file that was deleted here stays on the machine, under its own name, if it was "
                "changed there or the bridge didn't write it."
            )

    def _plan_sending(
        self, scan: Scan, states: Json, last: dict[str, LastMoved], is_new: bool
    ) -> list[Piece]:
        link, pieces, kept = self._link, [], []
        # A result that a new machine has without the code comes from a run that started afresh,
        # and must not pass for the successor of the local one. On Drive, the code is there too.
        absent = {name for name, state in states.items() if state[0] == "absent"}
        continues = not is_new or bool(scan.pieces.keys() - link.results.keys() - absent)
        for name, (state, have, there) in states.items():
            piece = scan.pieces[name]._replace(offset=have)
            is_result = continues and name in link.results
            step = push_step(
                piece.digest, there, last.get(name), is_result=is_result, is_new=is_new
            )
            if state == "mode" and not is_new and link.files.get(name) == version(piece):
                continue  # It was sent already. Some disks, such as Drive, keep no permissions.
            if step == "send" or state == "mode" or piece.size == FOLDER:
                pieces.append(piece._replace(replaces=there))
            elif step == "conflict":
                self._set_aside(name, there)
                pieces.append(piece)
            elif not is_result:
                kept.append(name)
        self._report.replace("changedOnMachine", kept)
        if kept:
            self._report.note(_CHANGED_THERE)
        return pieces

    def _set_aside(self, name: str, there: str) -> None:
        # The rename is reported before it is done, because the tab may drop before it answers.
        aside = f"{name}{CONFLICT_MARK}-{there[:8]}"
        self._clear.append((name, there, aside))
        self._report.add("conflicts", [name])
        self._report.note(
            f"Both sides changed {name}: the local version takes its place, and the machine's is "
            f"kept there as {self._link.remote}/{aside}."
        )

    async def _carry(self, pieces: list[Piece]) -> list[str]:
        link, workspace = self._link, self._files.workspace
        while len(self._clear) > _FEW:
            await self._apply([], [], b"", is_last=False)

        async def unpack(some: list[Piece], lengths: list[int], data: bytes) -> Json:
            final, tally = some[-1], move.tally
            is_all = len(some) == len(move.pending) and final.offset + lengths[-1] >= final.size
            is_last = is_all and not (tally.changing or tally.kept or tally.errors)
            return await self._apply(some, lengths, data, is_last=is_last)

        self._has_finished = False
        move = Move(pieces, partial(workspace.pack, link.local), unpack, self._visit.door.up)
        try:
            while move.pending:
                if self._is_stopped():
                    raise Stopped
                await move.carry_chunk()
        finally:
            sent = {p.name: self._as_sent(p.name, p.digest) for p in move.tally.arrived}
            self._report.add("sent", sent)
            await self._files.ledger.remember(link.ends(self._machine), sent)
        if move.tally.errors:
            raise BridgeError(f"On the Colab machine: {move.tally.errors[0].rstrip('.')}.")
        unsettled = move.tally.changing + move.tally.kept
        if not unsettled and not self._has_finished:
            await self._apply([], [], b"", is_last=True)
        return unsettled

    async def _apply(
        self, pieces: list[Piece], lengths: list[int], data: bytes, *, is_last: bool
    ) -> Json:
        clear = self._clear[:_FEW]
        reply = await self._visit.do(
            "project.apply",
            data,
            root=self._link.remote,
            clear=clear,
            pieces=pieces,
            lengths=lengths,
            options=self._options if is_last else None,
        )
        del self._clear[:_FEW]
        cleared = set(reply.value["cleared"])
        self._report.add("deleted", [n for n, was, to in clear if was and not to and n in cleared])
        if "finished" in reply.value:
            self._has_finished = True
            self._reloads.take(reply.value["finished"], self._report)
        return dict(reply.value)

    def _as_sent(self, name: str, digest: str) -> LastMoved:
        """A result that is restored is still the machine's work, which a sync never deletes."""
        return LastMoved(digest, "down" if name in self._link.results else "up")

    async def _record(self, scan: Scan) -> None:
        link, before = self._link, replace(self._link)
        link.files = scan.versions()
        link.retired = {name: v for name, v in link.retired.items() if name not in link.files}
        known = link.files.keys() | link.retired.keys()
        link.results = {name: size for name, size in link.results.items() if name in known}
        link.machine, link.sending = self._machine, None
        await self._files.save(link, self._report)
        if before.machine not in (None, link.machine):
            await self._files.links.forget(before)
