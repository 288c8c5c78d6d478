"""Many quick calls at once in several tabs, with drops, cancels, slow replies and strangers."""

import asyncio
import contextlib
import itertools
import json
import random
import re
from collections import Counter

from websockets.exceptions import InvalidStatus

from tests.harness import printed, until
from tests.simulation.server import at_rest, attempt, check_growth, server
from tests.standin import CannedKernel, Notebook, Tab, read_link

WORKERS = 6
TABS = (None, "b", "c")


class User:
    """One tab. Every notebook gives out the same cell ids, and every text names its tab."""

    def __init__(self, agent, name):
        self.agent = agent
        self.name = name
        self.notebook = Notebook(CannedKernel())
        self.texts = (f"<{name}:{number}>" for number in itertools.count())

    async def pair(self):
        offer = await self.agent.connect(openBrowser=False, notebook=self.name)
        self.address = read_link(offer["link"])
        await self.dial()

    async def dial(self):
        self.tab = await Tab.dial(self.notebook, *self.address)
        await self.agent.status_until(lambda status: status["connected"], self.name)

    def check_is_own(self, text):
        assert set(re.findall(r"<(\w+):\d+>", text)) <= {str(self.name)}, f"cross-talk: {text}"


class Soak:
    def __init__(self, agent, seed):
        self.agent = agent
        self.random = random.Random(seed)
        self.users = [User(agent, name) for name in TABS]
        self.outcomes = Counter()
        self.calls = 0
        self._away = None

    async def run(self, calls, reconnects):
        for user in self.users:
            user.notebook.before_call = self._sometimes_slow
            await user.pair()
        samples = []
        for number in range(1, reconnects + 1):
            share = calls * number // reconnects
            await asyncio.gather(self._disturb(share), *(self._work(share) for _ in range(WORKERS)))
            if number % (reconnects // 5) == 0:
                for user in self.users:
                    await self.agent.run(next(user.texts), notebook=user.name)
                samples.append(await at_rest(self.agent, samples))
        for user in self.users:
            assert max(Counter(user.notebook.executed).values()) == 1, "a cell ran twice"
            user.check_is_own(repr(user.notebook.calls))
            await user.tab.close()
            await user.notebook.close()
        return samples

    async def _work(self, share):
        while self.calls < share:
            self.calls += 1
            user = self.random.choice(self.users)
            tool, arguments = self._choose(user)
            cancel_after = self.random.random() / 200 if self.random.random() < 0.03 else None
            arguments["notebook"] = user.name
            value = await attempt(self.agent, tool, arguments, cancel_after)
            self._check(user, tool, arguments, value)

    def _choose(self, user):
        text, cells = next(user.texts), user.notebook.cells
        cell_id = self.random.choice(cells).id if cells else "none"
        return self.random.choice(
            [
                ("run_code", {"code": text, "keep": self.random.random() < 0.5}),
                ("run_code", {"code": text, "waitSeconds": 0}),
                ("wait_for_run", {"runId": cell_id, "waitSeconds": 0}),
                ("stop_run", {"runId": cell_id}),
                ("add_text_cell", {"content": text}),
                ("move_cell", {"cellId": cell_id, "cellIndex": 0}),
                ("edit_cell", {"cellId": cell_id, "oldText": ">", "newText": "> "}),
                ("read_cell", {"cellId": cell_id}),
                ("get_cells", {"includeOutputs": True}),
                ("get_status", {}),
                *[("delete_cell", {"cellId": cell_id})] * (len(cells) // 5),
            ]
        )

    def _check(self, user, tool, arguments, value):
        """Each text is used once, so an answer to another call would show."""
        status = value.get("status", "done")
        self.outcomes[status] += 1
        user.check_is_own(json.dumps(value))
        if user is not self._away:
            assert "disconnected" not in value.get("error", ""), "another tab's drop reached it"
        if tool == "run_code" and status == "ok":
            assert printed(value).rstrip() == arguments["code"]
        cell = user.notebook.cell(value.get("newCellId") or arguments.get("cellId"))
        is_the_users = cell and not cell.source.startswith("# colab-mcp")  # The bridge's changes.
        if is_the_users and (text := arguments.get("content") or value.get("text")):
            assert cell.source.rstrip() == text.rstrip(), (tool, arguments, value, cell)

    async def _disturb(self, share):
        user = self._away = self.random.choice(self.users)
        moment = self.random.randint(self.calls, share)
        await until(lambda: self.calls >= moment)
        token, port = user.address
        for stranger in (("wrong", port), (token, port, "https://example.org")):
            with contextlib.suppress(InvalidStatus):
                await Tab.dial(user.notebook, *stranger)
                raise AssertionError("a stranger got in")
        if self.random.random() < 0.5:
            user.tab.break_off()
        await user.tab.close()
        await self.agent.status_until(lambda status: not status["connected"], user.name)
        await user.dial()

    async def _sometimes_slow(self, tool, arguments):
        if self.random.random() < 0.02:
            await asyncio.sleep(self.random.random() / 20)


async def soak_calls(calls, reconnects, seed=0):
    """Returns the count of each outcome, and what the server held at rest after each fifth."""
    async with server() as agent:
        soak = Soak(agent, seed)
        samples = await soak.run(calls, reconnects)
    check_growth(samples, mebibytes=3)
    return soak.outcomes, samples
