"""A tab's linked project: a sync before each run, and its results afterwards."""

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import anyio

from colab_mcp.application.files.claim import Claim, Linked
from colab_mcp.application.files.local import ProjectFiles, Scan, Stopped
from colab_mcp.application.files.pull import Pull
from colab_mcp.application.files.push import Push
from colab_mcp.application.files.report import SyncReport
from colab_mcp.application.files.work import Step, Work
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain import patterns
from colab_mcp.domain.cells import Cell, stream
from colab_mcp.domain.errors import (
    BridgeError,
    DriveNotMounted,
    MachineReplaced,
    RemoteError,
    TabLost,
)
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.project import Link
from colab_mcp.domain.sync_plan import Ends

if TYPE_CHECKING:
    from colab_mcp.application.tabs import Tab as Door

LAST_PULL_SECONDS = 8.0
"""A release or a stop isn't a run, so all of it must fit into the time that a client allows."""
_MOUNT_FIRST = "A cell that calls drive.mount goes before the sync, so run one first"
_RAN_WITHOUT = (
    "The kernel is a new one, and the project has not been restored to it, so this may have run "
    "without the project. It was not run again; the next run restores the project first."
)


class Projects:
    def __init__(self, files: ProjectFiles) -> None:
        self._files = files
        self._projects: dict[Door, Project] = {}
        self._claims: list[Claim] = []

    def of(self, door: "Door", notebook_url: Callable[[], str | None]) -> "Project":
        if door not in self._projects:
            claim = Claim(door, notebook_url, self._files.links, self._claims)
            self._claims.append(claim)
            self._projects[door] = Project(door, claim, self._files)
        return self._projects[door]


class Project:
    """One for each tab, linked or not. Whoever passes a visit holds the kernel."""

    def __init__(self, door: "Door", claim: Claim, files: ProjectFiles) -> None:
        self._door = door
        self._claim = claim
        self._files = files
        self._reports: WeakKeyDictionary[Work, SyncReport] = WeakKeyDictionary()

    @property
    def folder(self) -> str | None:
        """Where the tab's jobs start, if not in the kernel's working folder."""
        return linked.link.remote if (linked := self._claim.linked) else None

    @property
    def has_results(self) -> bool:
        """Whether it is known to be linked, with a `pull`. A first push or pull finds that out."""
        return bool((linked := self._claim.linked) and linked.link.pull)

    async def status(self) -> Json:
        """Without a cell, a stored link can't be known to be this machine's."""
        if linked := self._claim.linked:
            return {"project": _summary(linked.link)}
        stored = (await self._claim.unclaimed())[0] if await self._claim.is_open() else []
        note = "It is picked up by the next run, if this is the machine that it was linked to."
        return {"earlierProject": _summary(stored[0]) | {"note": note}} if stored else {}

    async def is_due(self) -> bool:
        """Whether `push` has anything to do for a cell. It runs no cell itself."""
        if await self._claim.is_open():
            return True
        if not (linked := self._claim.linked):
            return False
        return (
            linked.is_in_doubt(self._door)
            or linked.reloads.is_due(for_job=False)
            or await self._files.has_changed(linked.link)
        )

    async def push(self, visit: Visit, work: Work, *, for_job: bool) -> None:
        """Bring the machine up to date. A job needs a first step anyway, so it always checks."""
        if not (for_job or await self.is_due()):
            return
        try:
            if linked := await self._claim.settle(visit):
                await self._push(linked, visit, work, move_in=False, for_job=for_job)
        except Stopped:
            pass
        except (TabLost, MachineReplaced):
            raise
        except BridgeError as error:
            # A call that is refused reports no run, so the error must say what the sync did.
            kind = DriveNotMounted if isinstance(error, DriveNotMounted) else BridgeError
            advice = _MOUNT_FIRST if kind is DriveNotMounted else "The next run tries again"
            raise kind(
                f"Not run, because the project couldn't be synced. {error} {advice}; to run "
                "without the project, call sync_project with unlink.",
                **work.facts,
            ) from None

    async def pull(self, visit: Visit, work: Work) -> bool:
        """Whether all is home. It runs no step if there is nothing to look for.

        It ends at its next chunk if the work is stopping. A failure other than `TabLost` is a
        note, so that it doesn't change how a run ended.
        """
        return await self._pull(visit, self._report(work), lambda: work.is_stopping)

    def after_cell(self, work: Work, cell: Cell) -> None:
        """Called last when a cell or a batch has ended. It runs no cell."""
        if not (linked := self._claim.linked):
            return
        door, linked.used_at = self._door, time.time()
        linked.cells[cell.id] = hash(cell.source)
        if door.kernel_changes == linked.kernel_changes:
            linked.reloads.remind(self._report(work), work.records)
        elif door.machine.id != linked.link.machine or door.machine.kernel.id is None:
            self.note(work, _RAN_WITHOUT)

    def note(self, work: Work, text: str) -> None:
        self._report(work).note(text)

    async def before_release(self, visit: Visit) -> Json:
        """A job may have ended while nobody waited, and its results would go with the machine."""
        facts: Json = {}
        with anyio.move_on_after(LAST_PULL_SECONDS):
            if await self._pull(visit, SyncReport(facts), lambda: False):
                return facts
        raise BridgeError(
            "Not released: some of the project's results aren't home yet. Call sync_project to "
            "fetch them, or with unlink to give them up, and then release again.",
            **facts,
        )

    def link(self, local: str | None, remote: str | None, pull: list[str] | None) -> Step:
        """What isn't given is as in the tab's link, or else in the latest one of that folder."""
        patterns.filters(pull or ())
        folder = local and self._files.workspace.destination(local)

        async def step(visit: Visit, work: Work) -> bool:
            before, report = self._claim.linked, self._report(work)
            link = await self._link_for(folder or None, remote, visit)
            link.pull = link.pull if pull is None else pull
            await self._find_results(link)
            linked = await self._claim.take(link)
            if before and (before.link.local, before.link.remote) != (link.local, link.remote):
                await self._files.links.forget(before.link)
                with suppress(RemoteError):
                    await visit.do("entering.leave", root=before.link.remote)
            work.facts["remotePath"] = link.remote
            work.accept()
            try:
                scan = await self._push(linked, visit, work, move_in=True, for_job=False)
                report.add("leftOut", scan.stays_home())
                await self.pull(visit, work)
            except Stopped:
                return False
            finally:
                work.records = [stream(report.in_full())]
            work.facts.setdefault("sync", {})
            return not work.is_stopping

        return step

    async def unlink(self, visit_if_free: Callable[[], AbstractAsyncContextManager[Visit]]) -> Json:
        """It takes effect at once, whatever state the tab and the kernel are in."""
        linked, machine = self._claim.linked, self._door.machine
        stored, _ = await self._claim.unclaimed()
        self._claim.put(None)
        ended = [link for link in stored if not linked or link.local == linked.link.local]
        for link in ended:
            await self._files.links.forget(link)
        if not (linked or ended):
            return {"status": "ok", "note": "No project was linked."}
        remote = (linked.link if linked else ended[0]).remote
        note = "The project is unlinked, and nothing was deleted."
        # The startup file stays if a cell might have to wait, or start a machine.
        if linked and not (linked.is_idle or machine.released or machine.id != linked.machine):
            with suppress(BridgeError):
                async with visit_if_free() as visit:
                    await visit.do("entering.leave", root=remote)
                return {"status": "ok", "remotePath": remote, "note": note}
        note += " If its machine is still there, a restarted kernel begins in that folder."
        return {"status": "ok", "remotePath": remote, "note": note}

    def _report(self, work: Work) -> SyncReport:
        return self._reports.setdefault(work, SyncReport(work.facts))

    async def _push(
        self, linked: Linked, visit: Visit, work: Work, *, move_in: bool, for_job: bool
    ) -> Scan:
        door, link, report = self._door, linked.link, self._report(work)
        push = Push(self._files, link, visit, report, linked.reloads, lambda: work.is_stopping)
        if linked.kernel_changes == door.kernel_changes:
            push.listed = linked.listed
        machine, linked.kernel_changes = link.machine, None
        try:
            scan = await push.run(move_in=move_in, for_job=for_job)
        finally:
            if visit.ticket:
                linked.machine = door.machine.id
            await self._forget_if_unlinked(linked)
        linked.listed, linked.kernel_changes = push.listed, door.kernel_changes
        linked.used_at = time.time()
        if machine not in (None, link.machine):
            report.note(f"Restored the project and its results on a new machine, in {link.remote}.")
        elif not (push.was_entered or move_in):
            report.note(f"Restored the project in a new kernel, in {link.remote}.")
        if trouble := self._files.ledger.trouble:
            report.note(trouble)
        return scan

    async def _pull(self, visit: Visit, report: SyncReport, is_stopped: Callable[[], bool]) -> bool:
        if not (linked := await self._claim.settle(visit)):
            return True
        machine, linked.used_at = self._door.machine, time.time()
        if not linked.link.pull or machine.released or machine.id != linked.link.machine:
            return True
        report.warn("Not all results were pulled; sync_project tries again.")
        try:
            is_all = await Pull(self._files, linked.link, visit, report, is_stopped).run()
        except Stopped:
            return False
        except TabLost:
            raise
        except BridgeError as error:
            report.warn(f"Not all results were pulled; sync_project tries again. {error}")
            return False
        finally:
            await self._forget_if_unlinked(linked)
        report.warn(None)
        return is_all

    async def _forget_if_unlinked(self, linked: Linked) -> None:
        """`unlink` doesn't wait for a sync, which may have stored the link again since."""
        if self._claim.linked is not linked:
            await self._files.links.forget(linked.link)

    async def _link_for(self, local: str | None, remote: str | None, visit: Visit) -> Link:
        linked, workspace = self._claim.linked, self._files.workspace
        known = [linked.link] if linked else []
        if local is None:  # A link is resumed, rather than the whole workspace sent.
            own = known or (await self._claim.unclaimed())[0]
            local = own[0].local if own else workspace.destination(".")
        stored, _ = await self._files.links.stored()
        known = [link for link in (*known, *stored) if link.local == local]
        await self._files.scan(known[0] if known else Link(local, ""))
        default = known[0].remote if known else f"./{workspace.name(local)}"
        reply = await visit.ask("project.locate", root=remote or default)
        same = [link for link in known if link.remote == reply.value]
        if here := next((link for link in same if link.machine == reply.machine), None):
            return here
        # The link to another machine stays stored, since a process may yet pair with that one.
        last = known[0] if known else Link(local, "")
        results, retired = dict(last.results), dict(last.retired)
        return Link(local, reply.value, last.pull, results=results, retired=retired)

    async def _find_results(self, link: Link) -> None:
        """With no record of them, the results are the files matching `pull` that once came home."""
        if link.machine or link.results or not link.pull:
            return
        moved = await self._files.ledger.recall(Ends(link.local, link.remote, ""))
        if names := {name for name, last in moved.items() if last.way == "down"}:
            matching = await self._files.matching(link)
            link.results = {piece.name: piece.size for piece in matching if piece.name in names}


def _summary(link: Link) -> Json:
    pull = {"pull": link.pull} if link.pull else {}
    return {"localPath": link.local, "remotePath": link.remote, **pull}
