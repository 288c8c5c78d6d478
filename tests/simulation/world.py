"""All that one simulation has: the stand-in, the project, and the record of what happened."""

import itertools
import time
from collections import Counter

from tests.simulation.project import Project
from tests.simulation.work import CELLS, LONG_TRAINING, TRAINING, Work
from tests.standin import INSTALLED_FLAVOURS, Notebook, RealKernel


class World:
    def __init__(self, folder, switches):
        self.folder = folder
        self.kernel = RealKernel(folder / "colab", switches.get("flavour", INSTALLED_FLAVOURS[0]))
        self.notebook = _WatchedNotebook(self.kernel)
        self.notebook.world = self
        for name, value in switches.items():
            for owner in (self.notebook.switches, self.kernel.switches, self.kernel):
                if hasattr(owner, name):
                    setattr(owner, name, value)
        self.is_linked = not switches.get("is_unlinked")
        self.project = Project(folder / "workspace/p", self.kernel)
        self.link_was_made_after = 0, 0
        """So many restarts of the server, and so many losses of a machine."""
        self.server_restarts = 0
        self.works = []
        self.open_works = []
        """Those whose end the agent hasn't been told."""
        self.calls_out = 0
        self.wanted_machines = set()
        """The numbers of those that somebody had a reason to start."""
        self.machines_for_a_look = set()
        """Those that the bridge may start to find something out, if it gives them back."""
        self.faults_at_work = 0
        self.faults_begun = 0
        self.interrupts = 0
        """Those that a fault sent. Two of them stop the jobs that are followed."""
        self.cut_short = []
        """The jobs that went with a machine which the bridge released, or let go idle."""
        self.troubles = 0
        self.is_shaken = False
        """Whether there has been trouble that the bridge may not have come upon yet."""
        self.story = []
        self.outcomes = Counter()
        self.sizes = []
        """Of the server, after each stage."""
        self._wanted_after = None
        """How many cells had begun when a machine was last wanted."""
        self._numbers = itertools.count()
        self._began = time.monotonic()
        (folder / "marks").mkdir()

    def tell(self, line):
        """Of polls in a row, the story keeps the last."""
        if line == "> get_status {}" and self.story[-2:-1] and self.story[-2].endswith(line):
            del self.story[-2:]
        self.story.append(f"{time.monotonic() - self._began:6.2f} {line}")

    def new_work(self, tool, kind):
        word = f"w{next(self._numbers):04}w"
        is_disturbed = self.is_shaken or self.faults_at_work > 0
        answers = [self.project.answer] if self.is_linked else []
        work = Work(word, tool, kind, self.folder / "marks" / word, is_disturbed, answers)
        self.works.append(work)
        self.open_works.append(work)
        # With no output, and no question getting through, it looks like a cell that never ran.
        is_turned_away = self.kernel.restart_delay and self.notebook.switches.when_busy != "block"
        work.is_disturbed |= bool(is_turned_away) and kind is CELLS["dies silently"]
        if kind.expected == "error kernel_died":
            # A machine's first cell may die before anything there could have recorded it.
            self.disturb(but=work if self.kernel.has_machine else None)
        return work

    @property
    def is_released(self):
        why = self.kernel.losses.get(self.kernel.machines, "released")  # It may be about to go.
        return self.kernel.machines > 0 and not self.kernel.has_machine and why == "released"

    @property
    def has_link(self):
        """A new server sends nothing to a new machine until it is asked to."""
        restarts, losses = self.link_was_made_after
        is_kept = self.server_restarts == restarts or len(self.kernel.losses) == losses
        return self.is_linked and is_kept

    @property
    def has_bridge_cell(self):
        return any(cell.source.startswith("# colab-mcp") for cell in self.notebook.cells)

    def trainings(self):
        return [work for work in self.works if work.kind in (TRAINING, LONG_TRAINING)]

    def executions(self, work):
        """What the kernel did with a cell. The bridge's own cells may quote it."""
        return [each for each in self.kernel.executions if each.source == work.code]

    def times_begun(self, work):
        return len(work.lines("began") if work.is_job else self.executions(work))

    def disturb(self, but=None):
        self.is_shaken = True
        self.troubles += 1
        for work in self.open_works:
            work.is_disturbed |= work is not but

    def want_a_machine(self):
        self._wanted_after = len(self.kernel.executions)
        if not self.kernel.has_machine:
            self.wanted_machines.add(self.kernel.machines + 1)
        elif self.kernel.machines in self.machines_for_a_look:  # It is now of use.
            self.wanted_machines.add(self.kernel.machines)

    def on_machine_gone(self):
        why = self.kernel.losses[self.kernel.machines]
        self.tell(f"machine {self.kernel.machines} goes: {why}")
        is_by_a_cell = any(
            not e.source.startswith("# colab-mcp") for e in self.kernel.executions[-1:]
        )
        if why == "released" and is_by_a_cell and self.is_shaken:
            # The kernel may have been a new one, in which nothing tells the bridge of a release.
            self.machines_for_a_look.add(self.kernel.machines + 1)
        for job in (work for work in self.works if work.is_job):
            is_our_doing = (why == "released" and not is_by_a_cell) or (
                why == "idle" and not job.is_disturbed
            )
            if is_our_doing and job.is_alive and not job.mark("done").exists():
                self.cut_short.append(f"{job.word}, as {why}")
            if job.restarts_left and why != "released":
                job.restarts_left, job.times_asked = job.restarts_left - 1, job.times_asked + 1
                self.wanted_machines.add(self.kernel.machines + 1)
        if not is_by_a_cell and self._wanted_after == len(self.kernel.executions):
            self.wanted_machines.add(self.kernel.machines + 1)  # Its release was under way by then.
        self.disturb()
        self.project.lose_machine()
        # Only a cell can tell the bridge of a loss, so it may start a machine to ask about a run.
        if why != "released" and (self.calls_out or self.open_works):
            self.want_a_machine()

    async def close(self):
        await self.notebook.close()
        await self.kernel.close()


class _WatchedNotebook(Notebook):
    def on_machine_gone(self):
        self.world.on_machine_gone()
        super().on_machine_gone()
