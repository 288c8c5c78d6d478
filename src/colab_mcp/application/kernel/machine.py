"""Colab machines, each known by an id that the bridge keeps on it. Tabs may share one."""

from typing import TYPE_CHECKING

from anyio.abc import TaskGroup

from colab_mcp.application.kernel.kernel import Kernel
from colab_mcp.application.runs.registry import Runs
from colab_mcp.application.runs.run import Run
from colab_mcp.domain.remote_cell import Reply
from colab_mcp.domain.run_state import Lost, Watching

if TYPE_CHECKING:
    from colab_mcp.application.tabs import Tab

JOBS_LOST = "The Colab machine that ran this job is gone, and its files with it."
_JOBS_ELSEWHERE = (
    "This tab is now on another machine. If it is the same notebook, the job is gone with its "
    "machine. Otherwise it may still be running, and billing, in the notebook that started it."
)
_RESTARTED = "The kernel restarted: variables and imports are gone; files and packages stay."
_REPLACED = "The Colab machine was replaced: its files, variables, packages and jobs are gone."
_ANOTHER = (
    "This tab is on another machine than before it was re-paired: it was replaced, or this is "
    "another notebook. The earlier files, variables, packages and jobs aren't here."
)
_EITHER = (
    "The kernel restarted or the machine was replaced: variables are gone, and files and "
    "packages may be."
)
_KEPT_MACHINES = 16


class Machine:
    def __init__(self, tasks: TaskGroup) -> None:
        self.id: str | None = None
        """None until the bridge's own code has run there."""
        self.kernel = Kernel()
        self.jobs = Runs(tasks)
        self.released = False
        """Whether it was released with no cell run since: a cell would start a new, billed one."""
        self.may_be_released = False
        """Whether the last cell that ran there may have released it by itself."""
        self.tabs: set[Tab] = set()

    def will_run_cell(self, *, may_release: bool = False) -> None:
        self.released, self.may_be_released = False, may_release

    def release(self) -> None:
        self.released = True
        self.lose_jobs(JOBS_LOST)

    def lose_jobs(self, why: str) -> None:
        for job in self.jobs.active():
            if isinstance(job.state, Watching) and not job.state.doubt:
                job.move_to(Lost(why))

    def kernel_changed(self, news: str, asked_by: "Tab | None" = None) -> None:
        self.kernel.forget()
        for tab in self.tabs:
            tab.kernel_changes += 1
            if tab is not asked_by:
                tab.tell(news)

    def restart_for(self, tab: "Tab") -> None:
        """The agent asked for the restart there, so it is news only in the other tabs."""
        self.kernel_changed(_RESTARTED, tab)

    def counts_started_over(self) -> None:
        """A cell's count shows another kernel, and the kernel couldn't say more."""
        self.kernel_changed(_EITHER)


class Machines:
    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._machines: list[Machine] = []
        self._re_paired: set[Tab] = set()
        """Tabs that may be in another notebook than when their machine last answered."""

    def new(self) -> Machine:
        unused = [machine for machine in self._machines if not machine.tabs]
        for machine in unused[:-_KEPT_MACHINES]:
            self._machines.remove(machine)
        self._machines.append(Machine(self._tasks))
        return self._machines[-1]

    def job(self, job_id: str) -> Run | None:
        return next(filter(None, (machine.jobs.get(job_id) for machine in self._machines)), None)

    def jobs(self) -> list[Run]:
        return [job for machine in self._machines for job in machine.jobs.known()]

    def detach(self, tab: "Tab") -> None:
        """The tab goes to another notebook, of whose machine nothing is known."""
        self._attach(tab, self.new())
        tab.kernel_changes += 1

    def paired_anew(self, tab: "Tab") -> None:
        """A pairing code can be pasted into any notebook, so only a reply shows the machine."""
        if tab.machine.released:
            self.detach(tab)
        elif tab.machine.kernel.is_known:
            self._re_paired.add(tab)
            tab.machine.kernel.modules = frozenset()

    def identify(self, tab: "Tab", reply: Reply) -> bool:
        """Take in where a reply came from, and return whether the tab's machine was replaced."""
        old, is_re_paired = tab.machine, tab in self._re_paired
        self._re_paired.discard(tab)
        is_other = bool(old.id and reply.machine and reply.machine != old.id)
        if replaced := is_other or (old.id is None and reply.continuity == "replaced"):
            tab.tell(_ANOTHER if is_re_paired else _REPLACED)
            tab.kernel_changes += 1
            if old.tabs == {tab}:
                old.lose_jobs(_JOBS_ELSEWHERE if is_re_paired else JOBS_LOST)
        elif reply.continuity != "same":
            old.kernel_changed(_RESTARTED if old.id or reply.continuity == "restarted" else _EITHER)
        known = next(
            (each for each in self._machines if each.id and each.id == reply.machine), None
        )
        machine = known or (self.new() if replaced else old)
        if machine.kernel.id not in (None, reply.kernel):
            machine.kernel_changed(_RESTARTED)
        self._attach(tab, machine)
        machine.id, machine.released = reply.machine or machine.id, False
        kernel = machine.kernel
        kernel.id, kernel.witness, kernel.modules = reply.kernel, None, frozenset(reply.modules)
        kernel.highest_count = reply.count
        return replaced

    def _attach(self, tab: "Tab", machine: Machine) -> None:
        old, tab.machine = tab.machine, machine
        if old is machine:
            return
        old.tabs.discard(tab)
        machine.tabs.add(tab)
        machine.kernel.queue.take_over(old.kernel.places_of(tab))
