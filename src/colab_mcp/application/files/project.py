"""A tab's linked project: a sync before each run, and its results afterwards."""

import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from weakref import WeakKeyDictionary

import anyio

from colab_mcp.application.files import linking
from colab_mcp.application.files.claim import Claim, Linked
from colab_mcp.application.files.local import ProjectFiles, Scan, Stopped, deleted_here
from colab_mcp.application.files.pull import Pull
from colab_mcp.application.files.push import Push
from colab_mcp.application.files.release import would_be_lost
from colab_mcp.application.files.reloads import reload_line_in
from colab_mcp.application.files.report import SyncReport
from colab_mcp.application.files.tally import Tally
from colab_mcp.application.files.work import Step, Work
from colab_mcp.application.kernel.door import Door
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.kernel.warning import Warnings
from colab_mcp.domain import patterns
from colab_mcp.domain.cells import Cell, stream
from colab_mcp.domain.errors import (
    BridgeError,
    DriveNotMounted,
    MachineReplaced,
    TabLost,
)
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.project import Link
from colab_mcp.domain.setup import variables
from colab_mcp.remote.files import FOLDER

LAST_PULL_SECONDS = 8.0
"""A release or a stop isn't a run, so all of it must fit into the time that a client allows."""
_MOUNT_FIRST = "A cell that calls drive.mount goes before the sync, so run one first"
_NOT_ALL = "Not all results were pulled; sync_project tries again."
_WENT = "The machine went before all of its results were home."
_WORKTREE, _MOVED = "/worktree", "/moved"
_RAN_IN_ANOTHER = "Another workspace has taken the kernel, so this may have run in its project."
_RAN_WITHOUT = (
    "The kernel is a new one, and the project has not been restored to it, so this may have run "
    "without the project. It was not run again; the next run restores the project first."
)


class Projects:
    def __init__(self, files: ProjectFiles) -> None:
        self._files = files
        self._projects: dict[Door, Project] = {}
        self._claims: list[Claim] = []

    def of(self, door: Door, notebook_url: Callable[[], str | None]) -> "Project":
        if door not in self._projects:
            claim = Claim(door, notebook_url, self._files.store, self._claims)
            self._claims.append(claim)
            self._projects[door] = Project(door, claim, self._files)
        return self._projects[door]


class Project:
    """One for each tab, linked or not. Whoever passes a visit holds the kernel."""

    def __init__(self, door: Door, claim: Claim, files: ProjectFiles) -> None:
        self.tally = Tally(claim)
        self._door = door
        self._claim = claim
        self._files = files
        self._reports: WeakKeyDictionary[Work, SyncReport] = WeakKeyDictionary()
        self._last_edit: tuple[float, SyncReport | None] = 0.0, None
        """When a sync last sent one, and the report of the work that it was for."""

    @property
    def current(self) -> Link | None:
        """The tab's link, if all of its files have reached the tab's machine."""
        linked = self._claim.linked
        return linked.link if linked and linked.kernel_changes is not None else None

    @property
    def folder(self) -> str | None:
        """Where the tab's jobs start, if not in the kernel's working folder."""
        return linked.link.remote if (linked := self._claim.linked) else None

    async def has_followed_from(self, machine: str | None) -> bool:
        """Whether the link was on that machine, which shows that this is the same notebook."""
        return await self._claim.has_followed_from(machine)

    @property
    def env(self) -> list[str]:
        return list(linked.link.options.env) if (linked := self._claim.linked) else []

    @property
    def preparation(self) -> Json:
        """The options that decide what a new machine gets."""
        options = vars(linked.link.options) if (linked := self._claim.linked) else {}
        return {name: options[name] for name in ("include", "exclude", "setup", "env") if options}

    @asynccontextmanager
    async def prepared_with(self, preparation: Json) -> AsyncIterator[None]:
        """For a restart, which needs its own job's and not those of the latest."""
        linked, latest = self._claim.linked, self.preparation
        if linked:
            linked.link.options = replace(linked.link.options, **preparation)
        try:
            yield
        finally:
            if linked and preparation != latest:
                linked.link.options = replace(linked.link.options, **latest)
                await self._files.store.save(linked.link)

    @property
    def summary(self) -> Json | None:
        return _summary(linked.link) if (linked := self._claim.linked) else None

    @property
    def has_results(self) -> bool:
        """Whether it is known to be linked, with a `pull`. A first push or pull finds that out."""
        return bool((linked := self._claim.linked) and linked.link.options.pull)

    async def may_have_results(self) -> bool:
        return self.has_results or await self._claim.is_open()

    async def status(self) -> Json:
        if summary := self.summary:
            return {"project": summary}
        earlier = await self._claim.earlier()
        note = "It is picked up by the next run, if this is the machine that it was linked to."
        return {"earlierProject": _summary(earlier) | {"note": note}} if earlier else {}

    async def is_due(self) -> bool:
        """Whether `push` has anything to do for a cell. It runs no cell itself."""
        if await self._claim.is_open():
            return True
        if not (linked := self._claim.linked):
            return False
        if linked.is_in_doubt(self._door):
            return True
        # Otherwise an edit that the other process sent, and that was then undone, would stay there.
        if (files := await self._files.store.synced_by_another(linked.link)) is not None:
            linked.link.files, linked.listed = files, None
        try:
            scan = await self._files.scan(linked.link)
        except BridgeError:  # The sync will meet it too, and report it.
            return True
        await self._tell_of_worktree(linked)
        has_news = deleted_here(linked.link, scan) or scan.held_back() - linked.told
        return bool(has_news) or scan.versions() != linked.link.files

    async def has_edits(self) -> bool:
        """Whether the local files differ from those of the last sync."""
        if not (linked := self._claim.linked):
            return False
        return (await self._files.scan(linked.link)).versions() != linked.link.files

    def has_sent_edits_since(self, moment: float, work: Work) -> bool:
        """For other work than that, whichever agent's."""
        at, report = self._last_edit
        return at > moment and report is not self._report(work)

    async def push(self, visit: Visit, work: Work, *, for_job: bool) -> None:
        """Bring the machine up to date. A job needs a first step anyway, so it always checks."""
        if not (for_job or await self.is_due()):
            return
        try:
            if linked := await self._claim.settle(visit):
                await self._push(linked, visit, work, move_in=False)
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

    def after_cell(self, work: Work, cell: Cell, outputs: Iterable[Json]) -> None:
        """Called last when a cell or a batch has ended, with all its outputs. It runs no cell."""
        lines = [line for record in outputs if (line := reload_line_in(record))]
        for line in lines:
            self.note(work, line)
        if not (linked := self._claim.linked):
            return
        door, linked.used_at = self._door, time.time()
        linked.cells[cell.id] = hash(cell.source)
        if door.kernel_changes == linked.kernel_changes and not door.machine.kernel.is_taken:
            linked.reloads.remind(self._report(work), lines)

    def note_where_it_ran(self, work: Work) -> None:
        """For a cell that may have run outside the project."""
        door, linked = self._door, self._claim.linked
        if linked and door.machine.kernel.is_taken:
            self.note(work, _RAN_IN_ANOTHER)
        elif not linked or door.kernel_changes == linked.kernel_changes:
            return
        elif door.machine.id != linked.link.machine or door.machine.kernel.id is None:
            self.note(work, _RAN_WITHOUT)
            linked.lacked_project = True

    def note(self, work: Work, text: str) -> None:
        self._report(work).note(text)

    def note_all_home(self, work: Work) -> None:
        self._report(work).note(None, "pull")

    async def before_release(self, visit: Visit, warnings: Warnings) -> Json:
        """A job may have ended while nobody waited, and its results would go with the machine."""
        facts: Json = {}
        is_all = False
        with anyio.move_on_after(LAST_PULL_SECONDS):
            is_all = await self._pull(visit, SyncReport(facts), lambda: False)
        linked, machine = self._claim.linked, self._door.machine
        if not is_all and linked and linked.link.machine == machine.id:
            raise BridgeError(
                "Not released: some of the project's results aren't home yet. Call sync_project to "
                "fetch them, or with unlink to give them up, and then release again. One under "
                "changing comes once it is closed.",
                **facts,
            )
        losses = await would_be_lost(self._files, self._claim, visit)
        return losses.refuse_once(warnings, facts) | facts

    async def before_release_unattended(
        self, visit: Visit, since: int = 0, *, is_users_own: bool = False
    ) -> Json:
        """Nobody is there to call twice, so what `pull` doesn't cover is named and let go.

        `since` is when the job began, by the machine's clock, or 0 for a cell's release. Code
        that calls `unassign()` itself, with nothing to pull, has likely saved its work elsewhere.
        """
        is_all = await self._pull(visit, SyncReport({}), lambda: False)
        losses = await would_be_lost(self._files, self._claim, visit, since)
        results = self._claim.linked.link.results if self._claim.linked else {}
        home = {n: r.modified for n, r in results.items() if r.size != FOLDER and not r.link}
        only_models = is_users_own and not self.has_results
        return losses.let_go(home, is_all_pulled=is_all, only_models=only_models)

    def is_linked_to_another(self, local: str | None) -> bool:
        """Whether linking that folder would end the link that there is."""
        linked, workspace = self._claim.linked, self._files.workspace
        return bool(local and linked and workspace.destination(local) != linked.link.local)

    def link(
        self,
        client: object,
        local: str | None,
        remote: str | None,
        pull: list[str] | None,
        **options: object,
    ) -> Step:
        """`options` are the other fields of `Options`. With None, each is as it was before."""
        given: Json = {k: v for k, v in (options | {"pull": pull}).items() if v is not None}
        for key in ("pull", "include", "exclude"):
            patterns.filters(given.get(key, ()))
        variables(given.get("env", ()))
        folder = self._files.workspace.destination(local) if local else None

        async def step(visit: Visit, work: Work) -> bool:
            linked = await linking.make(
                self._files, self._claim, visit, folder, remote, given, client
            )
            report, work.facts["remotePath"] = self._report(work), linked.link.remote
            work.accept()
            try:
                scan = await self._push(linked, visit, work, move_in=True)
                scan.tell_left_out(report, scan.left_out)
                linked.watch.told.clear()
                if not await self.pull(visit, work):
                    work.facts["results"] = "They aren't all home."
            except Stopped:
                return False
            finally:
                work.records = [stream(report.in_full())]
            work.facts.setdefault("sync", {})
            return not work.is_stopping

        return step

    async def unlink(
        self, client: object, visit_if_free: Callable[[], AbstractAsyncContextManager[Visit]]
    ) -> Json:
        return await linking.end(self._claim, self._door, visit_if_free, client)

    def _report(self, work: Work) -> SyncReport:
        return self._reports.setdefault(work, SyncReport(work.facts))

    async def _push(self, linked: Linked, visit: Visit, work: Work, *, move_in: bool) -> Scan:
        report = self._report(work)
        push = Push(self._files, linked, visit, report, lambda: work.is_stopping)
        files = dict(linked.link.files)
        try:
            scan = await push.run(move_in=move_in)
            if linked.link.files != files:
                self._last_edit = time.monotonic(), report
        finally:
            if visit.ticket:
                linked.note_machine(self._door.machine.id)
        linked.used_at = time.time()
        await self._tell_of_worktree(linked)
        report.note(self._files.store.trouble, "store")
        return scan

    async def _pull(self, visit: Visit, report: SyncReport, is_stopped: Callable[[], bool]) -> bool:
        if not (linked := await self._claim.settle(visit)):
            return True
        link, machine, linked.used_at = linked.link, self._door.machine, time.time()
        if not link.options.pull or machine.may_be_released or machine.id != link.machine:
            return True
        if _MOVED not in linked.told and not self._files.workspace.is_folder(link.local):
            linked.told.add(_MOVED)
            self._door.tell(
                f"The project's folder {link.local} has been moved or deleted. New results still "
                "come home to that path."
            )
        others = {
            (result.home, result.digest)
            for other in self._claim.others()
            for result in other.results.values()
            if other.local == link.local and result.is_current and result.machine == other.machine
        }
        try:
            is_all = await Pull(self._files, linked.watch, visit, report, is_stopped, others).run()
        except Stopped:
            report.note(_NOT_ALL if machine.id == self._door.machine.id else _WENT, "pull")
            return False
        except MachineReplaced:
            report.note(_WENT, "pull")
            return False
        except BaseException as error:  # A pull that is cancelled for lack of time is told of too.
            is_told = isinstance(error, BridgeError) and not isinstance(error, TabLost)
            report.note(f"{_NOT_ALL} {error}" if is_told else _NOT_ALL, "pull")
            if is_told:
                return False
            raise
        report.note(None, "pull")
        return is_all

    async def _tell_of_worktree(self, linked: Linked) -> None:
        local = linked.link.local
        if _WORKTREE not in linked.told and (
            other := await self._files.workspace.edited_worktree(local)
        ):
            linked.told.add(_WORKTREE)
            self._door.tell(
                f"The git worktree {other} has newer edits, and runs use {local}. To run those, "
                "call sync_project with that localPath."
            )


def _summary(link: Link) -> Json:
    options = {name: value for name, value in vars(link.options).items() if value}
    return {"localPath": link.local, "remotePath": link.remote, **options}
