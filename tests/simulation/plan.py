"""What a seed stands for."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tests.simulation.actions import ACTIONS
from tests.simulation.faults import FAULTS
from tests.standin import INSTALLED_FLAVOURS

# The values of each switch other than its default. Those that stop all work are faults instead.
SWITCHES = {
    "flavour": INSTALLED_FLAVOURS[-1:],
    "errors_as": ["jsonrpc"],
    "result_as": ["text", "structured"],
    "text_as_lists": [False],
    "bare_outputs": [True],
    "extra_fields": [True],
    "missing_cell": ["ignore"],
    "past_the_end": ["clamp"],
    "delete_last_cell": ["error", "ignore", "replace"],
    "delete_running_cell": ["silence"],
    "update_clears_outputs": [True],
    "rerun_clears_count": [False],
    "when_busy": ["empty", "empty_then_run", "old_outputs"],
    "before_run_anyway": ["empty_then_run", "block"],
    "live_outputs": [False],
    "sends_cell_id": [False],
    "applies_display_updates": [False],
    "when_kernel_dies": ["silence"],
    "answers_runs": [False],
    "answers_cancelled": [True],
    "largest_source": [100_000],
    "oversize_source": ["cut"],
    "largest_output": [100_000],
    "oversize_output": ["rate_limit"],
    "most_lines": [5000],
    "latency": [0.02],
    "jitter": [0.02],
    "shuffles_calls": [True],
    "bytes_per_second": [500_000],
    "socket_survives_machine": [False],
    "pairs_on_reload": [True],
    "releases": ["at_once", "later"],
    "start_seconds": [1],
    "restart_delay": [1],
    "comes_with": [("files", "drive")],
    "idle_seconds": [3],
    "is_unlinked": [True],
}
# The bridge rightly waits long under these, so a quick plan has none of them.
SLOW = frozenset({"when_kernel_dies", "answers_runs", "start_seconds", "idle_seconds"})


@dataclass(frozen=True)
class Step:
    number: int
    action: str
    fault: str | None
    moment: str | int
    """When the fault strikes: "before", once the "work has begun", or at that call to the page."""

    def __str__(self):
        moment = f"at call {self.moment}" if isinstance(self.moment, int) else self.moment
        return f"step {self.number}: {self.action}" + (
            f", with {self.fault} ({moment})" if self.fault else ""
        )


@dataclass(frozen=True)
class Plan:
    """Each switch and step has its own draw, so leaving one out changes no other."""

    seed: int
    numbers: Sequence[int] = range(20)
    """Of the steps to take."""
    without: frozenset = frozenset()
    """Names of switches, actions and faults to leave out."""
    only: str | None = None
    """The action of every step, in place of the one drawn."""

    @property
    def switches(self):
        share, drawn = random.Random(self.seed).choice([0.1, 0.25, 0.4]), {}
        for name, values in SWITCHES.items():
            dice = random.Random(f"{self.seed} {name}")
            if dice.random() < share and name not in self.without:
                drawn[name] = dice.choice(values)
        # Finding out that runs go unanswered takes longer than this idle limit, unlike Colab's.
        if "answers_runs" in drawn:
            drawn.pop("idle_seconds", None)
        return drawn

    @property
    def steps(self):
        drawn = [_draw_step(self.seed, number) for number in self.numbers]
        drawn = [replace(step, action=self.only or step.action) for step in drawn]
        return [
            replace(step, fault=None) if step.fault in self.without else step
            for step in drawn
            if step.action not in self.without
        ]

    def command(self):
        words = ["just soak", self.seed]
        if self.numbers != Plan.numbers:
            words += ["--steps", *self.numbers]
        if self.only:
            words += ["--only", self.only]
        if self.without:
            words += ["--without", *sorted(self.without)]
        return " ".join(map(str, words))

    def smaller(self):
        """Plans that lack some of the switches, steps or faults, the smallest of each first."""
        for names in _parts(list(self.switches)):
            yield replace(self, without=self.without | set(names))
        for numbers in _parts(self.numbers):
            yield replace(self, numbers=[each for each in self.numbers if each not in numbers])
        for fault in {step.fault for step in self.steps} - {None}:
            yield replace(self, without=self.without | {fault})


def _draw_step(seed, number):
    dice = random.Random(f"{seed} step {number}")
    (action,) = dice.choices(list(ACTIONS), [each.weight for each in ACTIONS.values()])
    fault = dice.choice(list(FAULTS)) if dice.random() < 0.4 else None
    moment = dice.choice(["before", "work has begun", "work has begun", *dice.sample(range(12), 2)])
    return Step(number, action, fault, moment)


def _parts(items):
    for size in sorted({len(items), len(items) // 2, len(items) // 4, 1} - {0}, reverse=True):
        for start in range(0, len(items), size):
            yield items[start : start + size]
