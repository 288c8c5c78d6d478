"""Hand-written fakes for the ports."""

import asyncio
import contextlib
import itertools
from dataclasses import replace

from colab_mcp.domain.cells import Cell, stream
from colab_mcp.domain.errors import Dropped, NoBrowser, NotConnected, PageRefused


class FakeNotebook:
    """What outlives a tab. A run gives `script[source]`, else prints the source back."""

    def __init__(self):
        self.cells = [Cell("first", "code", "")]
        self.script = {}
        self.gates = {}
        self.executed = []
        self.own_cells = 0
        self.count = 0
        self.ignores_runs = False
        self.ids = (f"c{number}" for number in itertools.count(1))
        self.tasks = set()

    def hold(self, source):
        """Keep runs of `source` going until the event is set."""
        return self.gates.setdefault(source, asyncio.Event())

    def append(self, source, kind="code", **state):
        self.cells.append(Cell(next(self.ids), kind, source, **state))
        return self.cells[-1].id

    def index(self, cell_id):
        for index, cell in enumerate(self.cells):
            if cell.id == cell_id:
                return index
        raise PageRefused("no such cell")

    def cell(self, cell_id):
        return self.cells[self.index(cell_id)]

    def set(self, cell_id, **state):
        self.cells[self.index(cell_id)] = replace(self.cell(cell_id), **state)

    def start(self, cell_id):
        source = self.cell(cell_id).source
        if self.cell(cell_id).is_temporary:
            return self._track(self._answer_when_idle(set(self.tasks)))
        outputs = self.script.get(source, [stream(source)])
        self.executed.append(source)
        self.set(cell_id, outputs=outputs or (), count=None)

        async def finish():
            if source in self.gates:
                await self.gates[source].wait()
            self.count += 1
            with contextlib.suppress(PageRefused):
                self.set(cell_id, count=self.count)
                return list(self.cell(cell_id).outputs)
            return outputs

        return self._track(finish())

    async def _answer_when_idle(self, running):
        """This kernel can't run the bridge's code, so its answer shows only that it is idle."""
        if running:
            await asyncio.wait(running)
        self.own_cells += 1
        return [stream("no Python here")]

    def _track(self, work):
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task


class FakePage:
    def __init__(self, notebook, observer):
        self.extra_tools, self.differences = [], {}
        self.notebook = notebook
        self.trips = 0
        self.delay = 0
        self._observer = observer
        self._gone = asyncio.get_running_loop().create_future()

    async def cells(self, start=0, end=None, *, outputs=False, deadline=None):
        await self._trip()
        cells = self.notebook.cells[start : None if end is None else end + 1]
        return [cell if outputs else Cell(cell.id, cell.kind, cell.source) for cell in cells]

    async def add(self, index, source, language):
        await self._trip()
        cell = Cell(next(self.notebook.ids), "code" if language else "markdown", source)
        self.notebook.cells.insert(index, cell)
        return cell.id

    async def update(self, cell_id, source, deadline=None):
        await self._trip()
        self.notebook.set(cell_id, source=source)

    async def move(self, cell_id, index):
        await self._trip()
        self.notebook.cells.insert(index, self.notebook.cells.pop(self.notebook.index(cell_id)))

    async def delete(self, cell_id):
        await self._trip()
        del self.notebook.cells[self.notebook.index(cell_id)]

    async def run(self, cell_id):
        if self._gone.done():
            raise NotConnected
        self.trips += 1
        if self.notebook.ignores_runs:
            return []
        running = self.notebook.start(cell_id)
        await asyncio.wait([running, self._gone], return_when=asyncio.FIRST_COMPLETED)
        if self._gone.done():
            raise Dropped(self._gone.result())
        return running.result()

    async def forward(self, tool, arguments):
        await self._trip()
        return {"content": [], "structuredContent": {"echo": arguments}}

    def hang_up(self, why):
        if not self._gone.done():
            self._gone.set_result(why)
            self.left = asyncio.create_task(self._observer.gone(why))

    async def drop(self):
        self.hang_up("it was closed")
        await self.left

    async def _trip(self):
        if self._gone.done():
            raise NotConnected
        self.trips += 1
        await asyncio.sleep(self.delay)
        if self._gone.done():
            raise Dropped(self._gone.result())


class FakeChannel:
    token, port, has_silent_socket = "the-token", 4321, False

    @contextlib.asynccontextmanager
    async def listening(self, observer):
        self.observer = observer
        self.observers = {self.token: observer}
        yield

    def add_slot(self, observer):
        token = f"{self.token}-{len(self.observers) + 1}"
        self.observers[token] = observer
        return token

    def add_token(self, slot_token):
        return self.add_slot(self.observers[slot_token])

    async def pair(self, notebook, token=None):
        """With no token, by the latest link of the first slot."""
        token = token or [t for t, each in self.observers.items() if each is self.observer][-1]
        observer = self.observers[token]
        page = FakePage(notebook, observer)
        observer.arriving()
        await observer.paired(page, token)
        return page


class FakeBrowser:
    def __init__(self):
        self.links = []
        self.opened = asyncio.Queue()
        self.failure = None

    async def open(self, url):
        self.links.append(url)
        if self.failure:
            raise NoBrowser(self.failure)
        self.opened.put_nowait(url)


class FakeTokens:
    def __init__(self):
        self.issued = 0

    def issue(self):
        self.issued += 1
        return "a-fixed-token" if self.issued == 1 else f"a-fixed-token-{self.issued}"


class FakeWakefulness:
    holders = 0

    @contextlib.asynccontextmanager
    async def held(self, warn):
        self.holders += 1
        try:
            yield
        finally:
            self.holders -= 1


class FakeNotifier:
    def __init__(self):
        self.told = []

    async def tell(self, job):
        self.told.append(job)


class FakeJobRecords:
    def __init__(self):
        self.records, self.logs = {}, {}
        self.is_full = False

    def save(self, record):
        if not self.is_full:
            self.records[record.run_id] = record
        return not self.is_full

    def append_log(self, run_id, text):
        if not self.is_full:
            self.logs[run_id] = self.log(run_id) + text
        return not self.is_full

    def remove(self, run_id):
        self.records.pop(run_id, None)
        self.logs.pop(run_id, None)

    def recent(self):
        return sorted(self.records.values(), key=lambda record: -record.started)

    def get(self, run_id):
        return self.records.get(run_id)

    def log(self, run_id):
        return self.logs.get(run_id, "")

    def log_from(self, run_id, position):
        return self.log(run_id)[position:], len(self.log(run_id))
