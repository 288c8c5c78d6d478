"""Reading a batch's next cell in the same trip that checks the last one's end."""

import time
from contextlib import suppress

import anyio

from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.sending import read_code_cell
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import BridgeError

_FRESH_FOR = 0.05


class ReadAhead:
    def __init__(self, run: CellRun) -> None:
        self._run = run
        self._done: anyio.Event | None = None
        self._cell: Cell | None = None
        self._read_at = 0.0

    def start(self) -> None:
        self._done = anyio.Event()
        self._run.tab.runs.tasks.start_soon(self._read, self._done)

    async def take(self) -> Cell | None:
        """The cell, if it was read just now and no edit of the agent's can have come since."""
        if self._done:
            await self._done.wait()
        cell, notebook = self._cell, self._run.notebook
        if cell is None or time.monotonic() > self._read_at + _FRESH_FOR:
            return None
        return None if notebook.turns.places or notebook.guard.has_changed(cell) else cell

    async def _read(self, done: anyio.Event) -> None:
        with suppress(BridgeError):  # The run will meet the same error when it reads for itself.
            self._cell, self._read_at = await read_code_cell(self._run), time.monotonic()
        done.set()
