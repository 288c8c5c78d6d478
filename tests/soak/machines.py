"""Cells, jobs and syncs on real kernels, while kernels die, machines go and tabs drop.

Each cell and job notes its start and its end in a file outside the machine. That file is the truth
that each status is held to.
"""

import asyncio
import itertools
import json
import random
import re
from collections import Counter

import anyio

from tests.harness import outcome, printed, until
from tests.soak.project import Project
from tests.soak.server import PATIENCE, at_rest, attempt, check_growth, server
from tests.standin import Notebook, RealKernel, Switches
from tests.standin.notebook import DropSocket

_USES_PROJECT = "import m, os; print(m.VERSION); os.makedirs('out', exist_ok=True)"
_SAVES_RESULT = f"{_USES_PROJECT}; f = open('out/WORD', 'w'); f.write('WORD'); f.close()"
# The tool, the code, the time limit, and the outcome if nothing disturbs it.
WORK = [
    ("run_code", _SAVES_RESULT, None, "ok"),
    ("run_code", "import time; time.sleep(0.3)", None, "ok"),
    ("run_code", "!true", 30, "ok"),
    ("run_code", "1 / 0", None, "error"),
    ("run_code", "!exit 3", None, "error shell 3"),
    ("run_code", "%nonsense", None, "error usage"),
    ("run_code", "import os; print(1, flush=True); os._exit(1)", None, "error kernel_died"),
    ("run_code", "!sleep 5 && false", 0.2, "stopped timeout"),
    ("start_job", f'python -c "{_SAVES_RESULT}"', None, "ok 0"),
    ("start_job", "sleep 0.1; exit 4", None, "error 4"),
    ("start_job", "sleep 20", 0.2, "stopped timeout"),
    ("sync_project", "", None, "ok"),
]
TROUBLES = ["drop", "cancel", "restart", "replace", "restart before", "replace before"]
EDITS = ["edit_code", "edit_here", "edit_there", "edit_both", "delete_here", "rename_here"]
# Each tab's kernel and page. The second page has the other answer to the unknowns about runs.
TABS = {
    "a": ("colab", {}),
    "b": (
        "plain",
        {"when_busy": "empty_then_run", "rerun_clears_count": False, "shuffles_calls": True},
    ),
}


def deck(cards, seed, name):
    """One tab's share of the cards, without end. Between them the tabs get each card in turn."""
    shuffling = random.Random(seed)
    while True:
        yield from shuffling.sample(cards, len(cards))[list(TABS).index(name) :: len(TABS)]


class User:
    """One tab with its own machine and project. It takes one step at a time."""

    def __init__(self, agent, name, seed, outcomes):
        flavour, switches = TABS[name]
        self.agent, self.name, self.outcomes = agent, name, outcomes
        self.random = random.Random(f"{seed} {name}")
        self.kernel = RealKernel(agent.folder / name, flavour)
        self.notebook = Notebook(self.kernel, Switches(**switches))
        self.notebook.before_call = self._strike_when_due
        self.words = (f"{name}_{number:05}" for number in itertools.count())
        # As on Colab, the project has the same path on every machine.
        here, there = agent.folder / "workspace" / name, self.kernel.root / "project"
        self.project = Project(here, there, self.random, self.words)
        self.marks = agent.folder / f"{name}.marks"
        self.marks.touch()
        self.story = []
        """What was done and answered, to show when a check fails."""
        self._work = deck(WORK, f"{seed} work", name)
        self._troubles = deck(TROUBLES + [None] * len(TROUBLES), f"{seed} trouble", name)
        self._due = None
        self._was_struck = self._may_lack_project = self._is_dropped = False

    async def begin(self):
        self.tab = await self.agent.pair(self.notebook, self.name)
        await self._call("add_text_cell", content="By this cell the bridge knows the notebook.")
        there = str(self.project.there)
        await self._call("sync_project", localPath=self.name, remotePath=there, pull=["out/"])

    async def take_steps(self, count):
        try:
            for _ in range(count):
                with anyio.fail_after(2 * PATIENCE):
                    await self._step(*next(self._work), next(self._troubles))
            await self._step("sync_project", "", None, "ok", None)
        except (AssertionError, TimeoutError) as error:
            error.add_note("\n".join(self.story[-10:]))
            raise

    async def close(self):
        await self.notebook.close()
        await self.kernel.close()

    async def _step(self, tool, code, limit, expected, trouble):
        word, edits = next(self.words), self.random.sample(EDITS, self.random.randint(0, 2))
        self.story.append(f"--- {word}: {edits}, {tool} {code!r}, {trouble}")
        for edit in edits:
            getattr(self.project, edit)()
        arguments = self._arguments(tool, code.replace("WORD", word), word, limit)
        cancel_after = await self._prepare(trouble)
        results = [await self._call(tool, cancel_after, **arguments)]
        results += await self._follow(results[0], arguments)
        self._due = None
        await self._come_to_rest()
        self._check(tool, code, expected, word, results)
        del self.notebook.cells[2:]

    def _arguments(self, tool, code, word, limit):
        if tool == "sync_project":
            return {}
        if tool == "start_job":
            begin, end = (f"echo {mark} {word} >> {self.marks}" for mark in ("began", "ended"))
            return {"command": f"set -e; {begin}; {code}; {end}", "timeoutSeconds": limit}
        note = "with open({!r}, 'a') as marks: marks.write('{} {}\\n')"
        begin, end = (note.format(str(self.marks), mark, word) for mark in ("began", "ended"))
        return {"code": f"{begin}\n{code}\n{end}", "timeoutSeconds": limit}

    async def _prepare(self, trouble):
        """Set the trouble up, and return after how long to cancel the call, if at all."""
        self._was_struck = trouble == "cancel"
        if trouble == "cancel":
            self.outcomes["cancel"] += 1
            return self.random.random() / 8
        if trouble and trouble.endswith("before"):
            await self._strike(trouble.split()[0])
        elif trouble:
            self._due = trouble, len(self.notebook.calls) + self.random.randint(1, 10)
        return None

    async def _strike_when_due(self, tool, arguments):
        if self._due and len(self.notebook.calls) >= self._due[1]:
            (trouble, _), self._due, self._was_struck = self._due, None, True
            await self._strike(trouble)

    async def _strike(self, trouble):
        if trouble == "drop":
            self.outcomes[trouble] += 1
            self._is_dropped = True
            if self.random.random() < 0.5:
                raise DropSocket
            self.tab.break_off()  # The page still acts on this call.
        elif hasattr(self.kernel, "pid") and not self.kernel.is_down:
            self.outcomes[trouble] += 1
            if trouble == "restart":
                await self.kernel.restart()
            else:
                self._may_lack_project = True
                await self.kernel.replace_machine()
                self.project.lose_machine()

    async def _call(self, tool, cancel_after=None, **arguments):
        result = await attempt(self.agent, tool, arguments | {"notebook": self.name}, cancel_after)
        if tool != "get_status":
            self.story.append(f"{tool}: {json.dumps(result)[:900]}")
        others = set(re.findall(r"\b([a-z])_\d{5}", json.dumps(result))) - {self.name}
        assert not others, "cross-talk"
        return result

    async def _follow(self, result, arguments):
        """Pair again if need be, and wait for the run as an agent would."""
        results = []
        while True:
            was_dropped, self._is_dropped = self._is_dropped, False
            if was_dropped:
                self.tab = await self.agent.pair(self.notebook, self.name)
            elif result["status"] not in ("running", "cancelled"):
                return results
            cells = [c.id for c in self.notebook.cells if c.source == arguments.get("code")]
            active = (await self._call("get_status"))["activeRuns"]
            known = [result.get("runId"), *cells, *(run["runId"] for run in active)]
            if not any(known):
                return results
            result = await self._call("wait_for_run", runId=next(filter(None, known)))
            results.append(result)

    async def _come_to_rest(self):
        await self._follow({"status": "running"}, {})
        await until(lambda: not self.kernel.is_busy and not self.kernel.is_down, PATIENCE)

    def _check(self, tool, code, expected, word, results):
        last, marks = results[-1], Counter(self.marks.read_text().splitlines())
        self.outcomes[outcome(last)] += 1
        assert max(marks.values(), default=1) == 1, "a cell or a job ran twice"
        if last["status"] == "ok" and tool != "sync_project":
            assert expected.startswith("ok"), "a false ok"
            assert f"ended {word}" in marks, "ok, though it didn't run to its end"
            text = "".join(printed(result) for result in results if "outputs" in result)
            assert "VERSION" not in code or self.project.version in text, "it ran old code"
        self.project.check_nothing_is_lost()
        if self._was_struck:
            return
        # A job and a sync always check the machine. A cell does so only if it has a reason to.
        if tool != "run_code":
            self._may_lack_project = False
            self.project.check_is_in_step()
        if not (self._may_lack_project and "VERSION" in code):
            assert outcome(last) == expected


async def soak_machines(steps, seed=0, stages=5):
    """`steps` in each tab. Returns the count of each outcome, and what the server held at rest."""
    outcomes, samples = Counter(), []
    async with server() as agent:
        users = [User(agent, name, seed, outcomes) for name in TABS]
        try:
            await _in_each(user.begin() for user in users)
            for _ in range(stages):
                await _in_each(user.take_steps(steps // stages) for user in users)
                samples.append(await at_rest(agent, samples))
        finally:
            await _in_each(user.close() for user in users)
    check_growth(samples, mebibytes=5)  # Each tab keeps its last 200 runs, at about 10 kB each.
    return outcomes, samples


async def _in_each(work):
    async with asyncio.TaskGroup() as group:
        for each in work:
            group.create_task(each)
