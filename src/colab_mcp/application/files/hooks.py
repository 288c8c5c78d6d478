"""What a linked project adds to runs: a sync before each, and a pull during and after."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import anyio

from colab_mcp.application.files.links import Linked, TabLinks
from colab_mcp.application.files.local import ProjectFiles, Scan, Stopped
from colab_mcp.application.files.pull import Pull
from colab_mcp.application.files.push import Push
from colab_mcp.application.files.report import SyncReport
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.probe import may_probe
from colab_mcp.application.runs.run import Run
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.errors import BridgeError, DriveNotMounted, MachineReplaced, TabLost
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.project import Link
from colab_mcp.domain.run_state import NotRun, Received

# A release or a stop isn't a run, so all of it must fit into the time that a client allows a call.
_LAST_PULL_SECONDS = 8.0
_NO_TIME = "The rest would have taken too long."
_MOUNT_FIRST = "A cell that calls drive.mount goes before the sync, so run one first"
_RAN_WITHOUT = (
    "The kernel is a new one, and the project has not been restored to it, so this may have run "
    "without the project. It was not run again; the next run restores the project first."
)


class Projects:
    """Each method is called with the kernel held. A `BridgeError` from one fails the run."""

    def __init__(self, files: ProjectFiles, links: TabLinks) -> None:
        self._files = files
        self._links = links
        self._reports: WeakKeyDictionary[Run, SyncReport] = WeakKeyDictionary()
        self._stopping: list[Tab] = []
        """A tab for each stop that is waiting for the kernel."""

    def folder(self, tab: Tab) -> str | None:
        """Where the tab's jobs start, if not in the kernel's working folder."""
        linked = self._links.get(tab)
        return linked.link.remote if linked else None

    async def status(self, tab: Tab) -> Json:
        """Without a cell, a stored link can't be known to be this machine's."""
        if linked := self._links.get(tab):
            return {"project": _summary(linked.link)}
        stored = (await self._links.unclaimed(tab))[0] if await self._links.is_open(tab) else []
        note = "It is picked up by the next run, if this is the machine that it was linked to."
        return {"earlierProject": _summary(stored[0]) | {"note": note}} if stored else {}

    def report(self, run: Run) -> SyncReport:
        return self._reports.setdefault(run, SyncReport(run.facts))

    async def is_due(self, tab: Tab) -> bool:
        """Whether `before_run` has anything to do for a cell. It runs no cell itself."""
        if await self._links.is_open(tab):
            return True
        linked = self._links.get(tab)
        return bool(
            linked and (linked.is_in_doubt(tab) or await self._files.has_changed(linked.link))
        )

    async def before_run(self, run: Run, visit: Visit, *, is_job: bool = False) -> None:
        """Called before a cell, a batch or a job. The visit's first step adds its cell.

        A job needs a first step anyway, so the machine's files are always checked for it.
        """
        if not (is_job or await self.is_due(visit.tab)):
            return
        try:
            if linked := await self._links.settle(visit):
                await self.push(linked, run, visit, move_in=False)
        except Stopped:
            pass
        except (TabLost, MachineReplaced):
            raise
        except BridgeError as error:
            # A call that is refused reports no run, so the error must say what the sync did.
            facts = run.facts if isinstance(run.state, Received) else {}
            kind = DriveNotMounted if isinstance(error, DriveNotMounted) else BridgeError
            advice = _MOUNT_FIRST if kind is DriveNotMounted else "The next run tries again"
            raise kind(
                f"Not run, because the project couldn't be synced. {error} {advice}; to run "
                "without the project, call sync_project with unlink.",
                **facts,
            ) from None
        if run.stop_requested:
            run.end(NotRun("It was stopped while the project was being synced, and didn't start."))

    async def after_run(self, tab: Tab, run: Run, last: CellRun | None) -> None:
        """Called when a cell or a batch has ended, before that is reported."""
        if not (linked := self._links.get(tab)):
            return
        report, linked.used_at = self.report(run), time.time()
        if last and last.evidence:
            linked.cells[last.cell_id] = hash(last.evidence.before.source)
        if tab.kernel_changes == linked.kernel_changes:
            _tell_of_failures(linked, report)
        if linked.link.pull and last and may_probe(last) and tab.machine.id == linked.link.machine:
            try:
                async with Visit(tab, await tab.notebook()) as visit:
                    await self.pull(linked, report, visit)
            except TabLost as error:
                _tell_of_no_pull(report, error)
        if tab.machine.id != linked.link.machine or (tab.machine.kernel.id is None):
            report.note(_RAN_WITHOUT)

    async def while_waiting(self, jobs: Sequence[Run], visit: Visit) -> None:
        """Called after each poll of jobs, before it is reported."""
        if jobs and (linked := await self._links.settle(visit)):
            linked.used_at = time.time()
            report, tab = self.report(jobs[0]), visit.tab
            await self.pull(linked, report, visit, lambda: tab in self._stopping)

    @contextmanager
    def giving_way(self, tab: Tab) -> Iterator[None]:
        """Within this, a poll's pull ends at its next chunk, so that a stop gets the kernel."""
        self._stopping.append(tab)
        try:
            yield
        finally:
            self._stopping.remove(tab)

    async def after_stop(self, job: Run, visit: Visit) -> None:
        """Called when a job has been stopped, before that is reported."""
        with anyio.move_on_after(_LAST_PULL_SECONDS) as scope:
            await self.while_waiting([job], visit)
        if scope.cancelled_caught:
            _tell_of_no_pull(self.report(job), _NO_TIME)

    async def before_release(self, visit: Visit) -> Json:
        """A job may have ended while nobody waited, and its results would go with the machine."""
        facts: Json = {}
        if not (linked := await self._links.settle(visit)):
            return facts
        with anyio.move_on_after(_LAST_PULL_SECONDS):
            if await self.pull(linked, SyncReport(facts), visit):
                return facts
        raise BridgeError(
            "Not released: some of the project's results aren't home yet. Call sync_project to "
            "fetch them, or with unlink to give them up, and then release again.",
            **facts,
        )

    async def push(self, linked: Linked, run: Run, visit: Visit, *, move_in: bool) -> Scan:
        tab, link, report = visit.tab, linked.link, self.report(run)
        push = Push(self._files, link, visit, report, lambda: run.stop_requested or run.over)
        if linked.kernel_changes == tab.kernel_changes:
            push.listed = linked.listed
        machine, linked.kernel_changes = link.machine, None
        try:
            scan = await push.run(move_in=move_in)
        finally:
            if visit.ticket:
                linked.machine = tab.machine.id
            await self._forget_if_unlinked(tab, linked)
        linked.listed, linked.kernel_changes = push.listed, tab.kernel_changes
        linked.used_at = time.time()
        if push.failures is not None:
            linked.reload_failures = push.failures
            _tell_of_failures(linked, report)
        if machine not in (None, link.machine):
            report.note(f"Restored the project and its results on a new machine, in {link.remote}.")
        elif not (push.was_entered or move_in):
            report.note(f"Restored the project in a new kernel, in {link.remote}.")
        if trouble := self._files.ledger.trouble:
            report.note(trouble)
        return scan

    async def pull(
        self,
        linked: Linked,
        report: SyncReport,
        visit: Visit,
        is_stopped: Callable[[], bool] = lambda: False,
    ) -> bool:
        """Returns whether all came home. A failure is reported, and doesn't change a run's end."""
        tab = visit.tab
        if not linked.link.pull or tab.machine.released or tab.machine.id != linked.link.machine:
            return True
        try:
            is_all = await Pull(self._files, linked.link, visit, report, is_stopped).run()
        except Stopped:
            _tell_of_no_pull(report, "A stop interrupted the pull.")
            return False
        except BridgeError as error:
            _tell_of_no_pull(report, error)
            return False
        finally:
            await self._forget_if_unlinked(tab, linked)
        report.warn(None)
        return is_all

    async def _forget_if_unlinked(self, tab: Tab, linked: Linked) -> None:
        """`unlink` doesn't wait for a sync, which may have stored the link again since."""
        if self._links.get(tab) is not linked:
            await self._files.links.forget(linked.link)


def _summary(link: Link) -> Json:
    pull = {"pull": link.pull} if link.pull else {}
    return {"localPath": link.local, "remotePath": link.remote, **pull}


def _tell_of_no_pull(report: SyncReport, why: BridgeError | str) -> None:
    report.warn(f"Not all results were pulled; sync_project tries again. {why}")


def _tell_of_failures(linked: Linked, report: SyncReport) -> None:
    if failures := linked.reload_failures:
        name, why = next(iter(failures.items()))
        more = f", nor {len(failures) - 1} more" if len(failures) > 1 else ""
        report.note(
            f"The module {name} couldn't be reloaded ({why}){more}, so cells still use the old "
            "code. Fix it, or call restart_kernel."
        )
