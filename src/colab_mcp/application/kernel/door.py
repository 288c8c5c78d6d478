"""A tab's one way to its kernel: the queue, the bridge's cell, and whether it is busy."""

import secrets
import time
from collections.abc import Callable
from typing import Protocol

from anyio.abc import TaskGroup

from colab_mcp.application.kernel.bridge_cell import BridgeCell
from colab_mcp.application.kernel.chunks import ChunkSize
from colab_mcp.application.kernel.machine import Machine, Machines
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.notebook.connection import Connection
from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.timings import Timings

# Calls that a client sends together arrive within this many seconds.
_TOGETHER = 1.0


class Holder(Protocol):
    """What the door sees of the run that a visit is for."""

    watchers: int

    @property
    def id(self) -> str: ...

    @property
    def is_code(self) -> bool:
        """Whether it runs the user's cells, which can keep the kernel for hours."""

    @property
    def needs_kernel(self) -> bool:
        """False once it only fetches results, for which it gives way to others."""

    @property
    def seconds(self) -> float: ...

    async def catch_up(self) -> None: ...


class Door:
    def __init__(
        self, title: str, connection: Connection, machines: Machines, timings: Timings
    ) -> None:
        self.title = title
        self.connection = connection
        self.machines = machines
        self.timings = timings
        self.sender = secrets.token_hex(4)
        """What the kernel knows it by, among the tabs and bridges that share the kernel."""
        self.machine = Machine()
        """The machine that it was last known to lead to. Only `Machines` changes this."""
        self.kernel_changes = 0
        """How often its kernel was found to be another: restarted, or on another machine."""
        self.news: list[str] = []
        """Each agent is told of each once."""
        # Nobody has published the largest cell source that works; 4 MiB of output is known to.
        self.up, self.down = ChunkSize(largest=2**20), ChunkSize(largest=4 * 2**20)
        self.keeps_cell = False
        """Whether the bridge's cell stays from one visit to the next, as while it follows jobs."""
        self.last_pulls = 0
        """How many jobs have ended whose results are being fetched."""
        self.on_meeting: Callable[[], None] = lambda: None
        """Called when a machine answers this process for the first time."""
        self._cell: BridgeCell | None = None
        self.machine.doors.add(self)

    @property
    def has_a_job(self) -> bool:
        """Whether one is followed through it, or its results are still coming."""
        return self.keeps_cell or bool(self.last_pulls)

    async def notebook(self) -> Notebook:
        return await self.connection.notebook()

    def tell(self, news: str) -> None:
        self.news.append(news)

    def visit(self, notebook: Notebook, holder: Holder | None = None, *, asked: bool) -> Visit:
        """Take a place in the queue now.

        `asked` says that a call wants work done, for which a machine may be started. What the
        bridge does by itself starts none after a release, and keeps none that it started.
        """
        if asked:
            self.machine.used_at = time.monotonic()
        return Visit(self, self._cell_in(notebook), holder, asked=asked)

    def paired_anew(self, notebook: Notebook, tasks: TaskGroup) -> None:
        """A drop can strand the bridge's cell, and so can a release, if the socket goes with it."""
        self.machines.paired_anew(self)
        if self._cell and self._cell.is_in_notebook:
            tasks.start_soon(self._cell_in(notebook).remove_strays)

    def _cell_in(self, notebook: Notebook) -> BridgeCell:
        if self._cell is None or self._cell.notebook is not notebook:
            self._cell = BridgeCell(notebook, self.timings)
        return self._cell

    def blocker(self, *, may_queue: bool = False) -> tuple["Door", Holder] | None:
        """The run that work would have to wait for. With `may_queue`, only a cell counts."""
        visits = (place.holder for place in self.machine.queue.places)
        for door, run in ((visit.door, visit.holder) for visit in visits):
            if run and run.needs_kernel:
                came_together = run.watchers and run.seconds < _TOGETHER
                is_passed = may_queue and (came_together or not run.is_code)
                return None if is_passed else (door, run)
        return None

    async def refuse_if_busy(self, *, may_queue: bool = False) -> Notebook:
        notebook = await self.notebook()
        if (found := self.blocker(may_queue=may_queue)) and found[1].is_code:
            await found[1].catch_up()  # The page may not have said that the cell is over.
        if not (found := self.blocker(may_queue=may_queue)):
            return notebook
        door, run = found
        where = "" if door is self else f" of {door.title}, which shares this machine"
        way_out = "If it won't end, Stop in the tab frees" if run.is_code else "stop_run frees"
        raise BridgeError(
            f"The kernel is busy with run {run.id}{where}. Call wait_for_run on it, then try "
            f"again. {way_out} the kernel.",
            busyWith=run.id,
        )
