"""Bringing the machine's copy of a project up to date, in as few steps as the changes allow."""

from collections.abc import Callable
from dataclasses import replace

import anyio

from colab_mcp.application.files.checking import FEW, Checking
from colab_mcp.application.files.claim import Linked
from colab_mcp.application.files.local import ProjectFiles, Scan, Stopped, deleted_here, version
from colab_mcp.application.files.move import Move
from colab_mcp.application.files.remote_folders import RemoteFolders
from colab_mcp.application.files.report import SyncReport, some
from colab_mcp.application.files.restore import Restore
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.project import CONFLICT_MARK
from colab_mcp.domain.reconcile import FIRST_PUSH, PUSH, RESTORE_IN_PLACE, Action, Synced, reconcile
from colab_mcp.domain.results import newest_checkpoint, restorable
from colab_mcp.remote.files import FOLDER, Piece

_ATTEMPTS = 3
_CHANGED_THERE = (
    "The files under changedOnMachine were changed there and not here, and runs use the machine's "
    "version. download_files brings one home; upload_files of that file with overwrite undoes it."
)


class Push:
    """One sync of a link, which it keeps up to date as it goes."""

    def __init__(
        self,
        files: ProjectFiles,
        linked: Linked,
        visit: Visit,
        report: SyncReport,
        is_stopped: Callable[[], bool],
    ) -> None:
        is_known = linked.kernel_changes == visit.door.kernel_changes
        self._check = Checking(visit, linked.link.remote, linked.listed if is_known else None)
        self._files = files
        self._linked = linked
        self._link = linked.link
        self._visit = visit
        self._report = report
        self._is_stopped = is_stopped
        self._clear: list[tuple[str, str | None, str | None]] = []
        """Files to get out of the way: name, expected checksum, and new name or None to delete."""
        self._restore: Restore | None = None
        self._options: Json = {}
        self._has_finished = False

    async def run(self, *, move_in: bool) -> Scan:
        """`move_in` makes the folder the working one, even if the kernel has been there before."""
        link, linked, check = self._link, self._linked, self._check
        self._options = linked.reloads.options(link, self._visit.door.timings, move_in=move_in)
        had_machine, linked.kernel_changes = link.machine is not None, None
        for attempt in range(_ATTEMPTS):
            await anyio.sleep(attempt * 0.25)
            scan = await self._files.scan(link)
            unsettled = await self._carry(await self._plan(scan))
            # A database that was open at the last sync isn't waited for again.
            if unsettled <= linked.changing:
                break
        if modules := sorted(name for name in unsettled if name.endswith(".py")):
            raise BridgeError(f"{modules[0]!r} is being written, here or on the machine.")
        is_due = move_in or not check.was_entered
        if not self._has_finished and (is_due or link.sending is not None):
            await self._apply([], [], b"", is_last=True)
        await self._record(scan, unsettled)
        linked.listed, linked.kernel_changes = check.listed, self._visit.door.kernel_changes
        if self._restore and (had_machine or link.results):
            self._restore.tell(self._report, link.remote)
        elif not (check.was_entered or move_in):
            self._report.note(f"Restored the project in the kernel, in {link.remote}.")
        return scan

    async def _plan(self, scan: Scan) -> list[Piece]:
        """What to send. It is stored before anything changes, in case no answer comes."""
        link, check, self._clear = self._link, self._check, []
        known = {*link.files, *(link.sending or ()), *(check.listed or ())}
        states, gone = await check.run(scan, sorted(known - scan.pieces.keys()))
        # What was seen through a link that is about to go won't be there afterwards.
        if links := tuple(f"{name}/" for name, there in gone.items() if there):
            states |= {name: ("absent", 0, None) for name in scan.pieces if name.startswith(links)}
        gone = await self._deleted(scan, gone)
        is_new = check.machine != link.machine or link.machine is None
        actions = await self._reconcile(scan, states, gone, is_new)
        pieces, kept = [], []
        for name, there in gone.items():
            if actions[name] != "keep":
                self._clear.append((name, there, None))
                continue
            self._report.add("conflicts", [name])
            self._report.note(
                "A file that was deleted here stays on the machine, under its own name, if it was "
                "changed there or the bridge didn't write it."
            )
        for name, state in states.items():
            piece = scan.pieces[name]
            if state[0] == "mode" and not is_new and link.files.get(name) == version(piece):
                continue  # It was sent already. Some disks, such as Drive, keep no permissions.
            if actions[name] == "keep":
                kept.append(name)
            else:
                pieces.append(self._to_send(piece, state, actions[name]))
        self._report.replace("changedOnMachine", kept)
        self._report.note(_CHANGED_THERE if kept else None, "changed there")
        if pieces or self._clear or scan.versions() != link.files:
            link.sending = (link.sending or {}) | {piece.name: piece.digest for piece in pieces}
            await self._files.store.save(link)
        return pieces + (await self._plan_restore(scan, states) if is_new else [])

    async def _deleted(self, scan: Scan, gone: Json) -> Json:
        """Those of the `gone` that were deleted here. One that is only left out now stays there."""
        link = self._link
        gone = {name: there for name, there in gone.items() if name not in link.results}
        here = await self._files.by_name(link, gone)
        links = (
            tuple(f"{name}/" for name, piece in scan.pieces.items() if piece.link) if here else ()
        )
        # On some disks, a name whose letter case was changed still finds the file.
        present = {name.casefold() for name in scan.pieces} if here else set()
        left_out = {
            name
            for name, piece in here.items()
            if piece.size != FOLDER
            and name.casefold() not in present
            and not name.startswith(links)
        } | (gone.keys() & scan.left_out.keys())
        scan.tell_left_out(self._report, left_out | (scan.held_back() - self._linked.told))
        self._linked.told |= scan.held_back()
        return {name: there for name, there in gone.items() if name not in left_out}

    async def _reconcile(
        self, scan: Scan, states: Json, gone: Json, is_new: bool
    ) -> dict[str, Action]:
        link, machine = self._link, self._check.machine
        news = scan.changed_since({} if is_new else link.files)
        names = {*states, *(piece.name for piece in news), *(link.sending or ())}
        here = {name: scan.pieces[name].digest for name in names & scan.pieces.keys()}
        there = here | {name: state[2] for name, state in states.items()} | gone
        if not there:
            return {}
        # A sync that was cut off may have stored these, with no word back.
        sending = (link.sending or {}).items()
        sent = {
            name: Synced(each, "up") for name, each in sending if each and there.get(name) == each
        }
        last = await self._files.last_synced(link, machine) | sent
        plan = reconcile(last, here | dict.fromkeys(gone), there, FIRST_PUSH if is_new else PUSH)
        await self._files.store.remember(link.ends(machine), plan.synced | sent)
        return plan.actions

    async def _plan_restore(self, scan: Scan, own_states: Json) -> list[Piece]:
        restore = self._restore = Restore(self._link, scan)
        if not restore.pieces:
            return []
        comparison = await RemoteFolders(self._visit).compare(
            self._link.remote, restore.pieces, True
        )
        rows = list(zip(restore.pieces, comparison["states"], strict=True))
        # A result that a new machine has without the code comes from a run that started afresh,
        # and must not pass for the successor of the local one. On Drive, the code is there too.
        has_code = any(own_states.get(name, ("same",))[0] != "absent" for name in scan.pieces)
        here = {piece.name: piece.digest for piece, _ in rows}
        there = {piece.name: state[2] for piece, state in rows}
        actions = reconcile({}, here, there, RESTORE_IN_PLACE if has_code else FIRST_PUSH).actions
        return [
            self._to_send(piece, state, actions[piece.name])
            for piece, state in rows
            if actions[piece.name] in ("copy", "keep both") and state[0] != "same"
        ]

    def _to_send(self, piece: Piece, state: tuple[str, int, str | None], action: Action) -> Piece:
        _, staged, there = state
        if action != "keep both" or not there:
            return piece._replace(offset=staged, replaces=there)
        # The rename is reported before it is done, because the tab may drop before it answers.
        aside = f"{piece.name}{CONFLICT_MARK}-{there[:8]}"
        self._clear.append((piece.name, there, aside))
        self._tell_of_conflict(piece.name, aside)
        return piece._replace(offset=staged)

    def _tell_of_conflict(self, name: str, aside: str) -> None:
        self._report.add("conflicts", [name])
        self._report.note(
            f"Both sides changed {name}: the local version takes its place, and the machine's is "
            f"kept there as {self._link.remote}/{aside}."
        )

    async def _carry(self, pieces: list[Piece]) -> set[str]:
        """Returns the files that changed while they were being sent."""
        link, homes = self._link, self._restore.homes if self._restore else {}
        self._has_finished = False
        while self._clear[FEW:]:
            await self._apply([], [], b"", is_last=False)

        async def pack(some: list[Piece], room: int) -> tuple[Json, bytes]:
            here = [piece._replace(name=homes.get(piece.name, piece.name)) for piece in some]
            return await self._files.workspace.pack(link.local, here, room)

        async def unpack(some: list[Piece], lengths: list[int], data: bytes) -> Json:
            final, tally = some[-1], move.tally
            is_all = len(some) == len(move.pending) and final.offset + lengths[-1] >= final.size
            is_last = is_all and not (tally.changing or tally.kept or tally.errors)
            return await self._apply(some, lengths, data, is_last=is_last)

        async def may_go_on() -> bool:
            return not self._is_stopped()

        async def record(arrived: list[Piece]) -> None:
            # A result that is restored is still the machine's work, which a sync never deletes.
            sent = {
                p.name: Synced(p.digest, "down" if p.name in homes else "up")
                for p in arrived
                if p.digest
            }
            self._report.add("sent", sent)
            await self._files.store.remember(link.ends(self._check.machine), sent)

        move = Move(pieces, pack, unpack, self._visit.door.up)
        if not await move.carry(may_go_on, record):
            raise Stopped
        if move.tally.errors:
            raise BridgeError(f"On the Colab machine: {move.tally.errors[0].rstrip('.')}.")
        self._report.add("leftOut", move.tally.unmoved)
        return {*move.tally.changing, *move.tally.kept}

    async def _apply(
        self, pieces: list[Piece], lengths: list[int], data: bytes, *, is_last: bool
    ) -> Json:
        clear = self._clear[:FEW]
        reply = await self._visit.do(
            "project.apply",
            data,
            root=self._link.remote,
            clear=clear,
            pieces=pieces,
            lengths=lengths,
            options=self._options if is_last else None,
        )
        del self._clear[:FEW]
        cleared = set(reply.value["cleared"])
        self._report.add("deleted", [n for n, was, to in clear if was and not to and n in cleared])
        for name, aside in reply.value["moved"].items():
            self._tell_of_conflict(name, aside)
        if jobs := reply.value["jobs"]:
            self._report.note(
                f"This sync changed files under the running {some(jobs)}, which may go on with a "
                "mix of old and new ones.",
                "under jobs",
            )
        if "finished" in reply.value:
            self._has_finished = True
            self._linked.reloads.take(reply.value["finished"], self._report)
        return dict(reply.value)

    async def _record(self, scan: Scan, unsettled: set[str]) -> None:
        link, before, report = self._link, replace(self._link), self._report
        self._linked.changing = unsettled
        report.replace("changing", sorted(unsettled))
        if unsettled:
            report.note("Those under changing are being written, so the machine may have old ones.")
        deleted = deleted_here(link, scan)
        names = [name for name in deleted if link.results[name].size != FOLDER]
        if names and not self._restore:
            report.note(
                "Results that were deleted here are still on the machine, where runs use them: "
                f"{some(names)}. To start afresh, delete them there too."
            )
        link.results = {n: result for n, result in link.results.items() if n not in scan.pieces}
        link.results |= {name: link.results[name]._replace(home="") for name in deleted}
        here = {name: piece.digest for name, piece in scan.results.items()}
        self._linked.watch.newest = newest_checkpoint(restorable(link.results, here))
        # An unsettled file keeps its old version, so that the next sync tries it again.
        link.files = scan.versions() | {
            n: before.files.get(n, "") for n in unsettled & scan.pieces.keys()
        }
        link.machine, link.sending = self._check.machine, None
        if link != before:
            await self._files.store.save(link)
        if before.machine not in (None, link.machine):
            await self._files.store.forget(before)
