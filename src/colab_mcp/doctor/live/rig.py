"""What the trials share: cells that are removed again, and ways to run and watch them."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import cast

import anyio

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.job import Job, JobRequest
from colab_mcp.application.runs.run import Run
from colab_mcp.application.runs.wait import wait
from colab_mcp.application.tabs import Tab
from colab_mcp.application.workflows.cells import run_cell
from colab_mcp.container import Container
from colab_mcp.domain.cells import Cell, printed
from colab_mcp.domain.errors import BridgeError, PageRefused
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import CALL_DEADLINE

HEADING = "# colab-mcp doctor: delete this cell freely."

# Failing cells overwrite the last exit code and the exception that `%debug` would open.
_LAST_FAILURE = """
import sys
places = [(shell.user_ns, "_exit_code")]
places += [(vars(sys), "last_" + name) for name in ("type", "value", "traceback", "exc")]
"""
_SAVE = f"""{_LAST_FAILURE}
sys._colab_mcp_doctor = {{name: names[name] for names, name in places if name in names}}
"""
_PUT_BACK = f"""{_LAST_FAILURE}
import os, shutil
for folder in FOLDERS:
    shutil.rmtree(os.path.join(shell.home_dir, folder), ignore_errors=True)
saved = vars(sys).pop("_colab_mcp_doctor")
for names, name in places:
    names.pop(name, None)
    if name in saved:
        names[name] = saved[name]
print("done")
"""


def privately(code: str, **names: object) -> str:
    """A cell that runs `code` with `shell` and `names`, and binds none of the user's names."""
    scope = f'{{"shell": __import__("IPython").get_ipython(), **{names!r}}}'
    return f'__import__("builtins").exec({code!r}, {scope})'


def slow(seconds: float) -> str:
    return privately(f"import time; print('begun', flush=True); time.sleep({seconds}); print('.')")


class Rig:
    def __init__(self, container: Container, tab: Tab, notebook: Notebook, workspace: Path) -> None:
        self.container = container
        self.tab = tab
        self.notebook = notebook
        self.page = notebook.page
        self.workspace = workspace
        self.pause = 4.0
        """Seconds that are ample for this page to show something, by how fast it ran a cell."""
        self.has_run_a_cell = False
        self.may_be_in_use = False
        """Once the machine has failed to show that it is bare, it is never harmed."""
        self.folders: list[str] = []
        """Ours on the machine, still to be removed. A relative one is in the home folder."""

    @property
    def is_connected(self) -> bool:
        return self.tab.connection.current is self.notebook

    @asynccontextmanager
    async def cell(self, code: str, language: str | None = "python") -> AsyncIterator[str]:
        """A new last cell. If it can't be removed afterwards, `clean_up` tries again."""
        cell_id = await self.notebook.add(f"{HEADING}\n{code}", language)
        try:
            yield cell_id
        finally:
            with anyio.move_on_after(CALL_DEADLINE, shield=True), suppress(BridgeError):
                await self.notebook.remove(cell_id)

    async def read(self, cell_id: str) -> Cell:
        return await self.notebook.find(cell_id, outputs=True)

    async def outputs(self, code: str) -> list[Json]:
        """The page's own reply to a run."""
        async with self.cell(code) as cell_id:
            return await self.page.run(cell_id)

    async def ask(self, code: str, **names: object) -> str:
        """What `code` prints."""
        return printed(await self.outputs(privately(code, **names))).strip()

    async def verdict(self, code: str, limit: float | None = None) -> Run:
        """Run a cell as the agent's call would."""
        async with self.cell(code) as cell_id:
            return await finished(await run_cell(self.tab.target, cell_id, limit))

    async def start_job(self, request: JobRequest) -> Job:
        job = await self.container.jobs().start(self.tab.target, request, 0)
        self.folders.append(f".colab-mcp/jobs/{job.id}")
        return cast(Job, job)

    def visit(self) -> Visit:
        return self.tab.door.visit(self.notebook, asked=True)

    @asynccontextmanager
    async def running(self, cell_id: str) -> AsyncIterator["asyncio.Task[list[Json]]"]:
        reply = asyncio.create_task(self.page.run(cell_id))
        try:
            yield reply
            await reply
        finally:
            reply.cancel()

    async def watch(self, cell_id: str, seconds: float) -> list[Cell]:
        """Run a cell that takes `seconds`, and return the reads that surely came before its end."""
        seen, ends = [], time.monotonic() + seconds
        async with self.running(cell_id) as reply:
            while not reply.done():
                await asyncio.wait([reply], timeout=seconds / 10)
                cell = await self.read(cell_id)
                if time.monotonic() < ends:
                    seen.append(cell)
        return seen

    async def once_counted(self, cell_id: str) -> Cell:
        """The cell as soon as it shows an execution count, or after a pause without one."""
        give_up = time.monotonic() + self.pause
        while not (cell := await self.read(cell_id)).count and time.monotonic() < give_up:  # noqa: ASYNC110
            await anyio.sleep(self.pause / 10)
        return cell

    def remote_folder(self) -> str:
        self.folders.append(f"/tmp/colab-mcp-doctor-{secrets.token_hex(4)}")
        return self.folders[-1]

    @asynccontextmanager
    async def kernel_put_back(self) -> AsyncIterator[None]:
        """Afterwards, remove `folders`, and restore what failing cells overwrite."""
        with anyio.move_on_after(CALL_DEADLINE), suppress(BridgeError):
            await self.ask(_SAVE)
        try:
            yield
        finally:
            with anyio.move_on_after(CALL_DEADLINE, shield=True), suppress(BridgeError):
                if await self.ask(_PUT_BACK, FOLDERS=self.folders) == "done":
                    self.folders.clear()

    async def clean_up(self) -> bool:
        """Remove any cell of ours that is left. Returns whether all cells and files are gone."""
        with anyio.move_on_after(CALL_DEADLINE, shield=True), suppress(BridgeError):
            cells = await self.notebook.all_cells()
            ours = [cell.id for cell in cells if cell.source.startswith(HEADING)]
            for kept in await self.notebook.remove_all(ours):
                with suppress(PageRefused):  # The page may insist on keeping one cell.
                    await self.page.update(kept, "")
                    continue
                return False
            return not self.folders
        return False


async def finished(run: Run) -> Run:
    await wait([run], run.timings.first_step)
    return run


def as_expected(runs: list[Run], expected: str) -> bool | str:
    found = ", ".join(map(_outcome, runs))
    return found == expected or f"it gave {found}"


def _outcome(run: Run) -> str:
    details = (outcome.cause, outcome.exit_code) if (outcome := run.state.outcome) else ()
    return " ".join(str(word) for word in (run.status, *details) if word)
