"""Trying, in the user's real tab, what the bridge assumes of the page."""

import asyncio
import secrets
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from colab_mcp.application.machine.jobs import JobRequest
from colab_mcp.application.machine.temporary_cell import RUN_PATIENCE
from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.polling import wait
from colab_mcp.application.runs.run import Run
from colab_mcp.container import Container
from colab_mcp.doctor.install import Check
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.verdict import exception_in
from colab_mcp.session import ColabSessionProxy
from colab_mcp.settings import Settings
from colab_mcp.tools.render.outputs import clean, transcript

_REPORT_IT = "Look at the tab for a dialog. If there is none, report this output of --json."


async def check_live(settings: Settings, say: Callable[[str], None]) -> list[Check]:
    say(
        "This starts a Colab runtime, which may be billed, and leaves it running. It adds a few "
        "cells and removes them. Click Connect in the tab to go on, or press Ctrl+C.\n"
    )
    with tempfile.TemporaryDirectory() as folder:
        async with ColabSessionProxy(
            settings.model_copy(update={"workspace": Path(folder)})
        ) as proxy:
            paired = await _pair(proxy.container, settings.connect_timeout, say)
            if paired.status == "fail":
                return [paired]
            trial = _Trial(
                proxy.container, await proxy.container.tabs().unnamed.notebook(), Path(folder)
            )
            assumptions = [
                ("schemas", "the seven tools take the known arguments", trial.schemas),
                ("run", "a run returns what the cell printed", trial.run),
                ("error", "an exception comes back as an output", trial.error),
                ("plot", "a plot comes back as an image", trial.plot),
                ("output in a run", "get_cells shows a running cell's output", trial.live_output),
                ("execution count", "a cell gets its count when it ends, not before", trial.count),
                ("file", "a file goes up and comes back the same", trial.file),
                ("job", "a detached job gives its log and exit code", trial.job),
            ]
            return [paired, *[await _try(*assumption) for assumption in assumptions]]


async def _pair(container: Container, seconds: float, say: Callable[[str], None]) -> Check:
    pairing, connection = container.tabs().unnamed.pairing, container.tabs().unnamed.connection
    diagnosis = await pairing.connect(None, True, _quietly)
    if diagnosis and (by_hand := pairing.secrets(diagnosis)):
        say(
            f"{diagnosis.advice}\nLink: {by_hand['link']}\nPairing code: {by_hand['pairingCode']}\n"
        )
        with anyio.move_on_after(seconds):
            while connection.current is None:
                await connection.changed.wait()
    if diagnosis := pairing.diagnosis():
        return Check("pairing", "fail", diagnosis.reason, diagnosis.advice)
    return Check("pairing", "ok", "a tab connected and completed the handshake")


async def _try(name: str, claim: str, holds: Callable[[], Awaitable[bool]]) -> Check:
    try:
        with anyio.fail_after(RUN_PATIENCE):
            if await holds():
                return Check(name, "ok", f"held: {claim}")
        why = ""
    except (BridgeError, TimeoutError) as error:
        why = f" ({error or 'no answer'})"
    return Check(name, "fail", f"did not hold: {claim}{why}", _REPORT_IT)


async def _quietly(seconds: float, message: str) -> None:
    """Progress has nobody to go to."""


class _Trial:
    """Its cells bind no name, so the user's kernel is left as it was."""

    def __init__(self, container: Container, notebook: Notebook, workspace: Path) -> None:
        self._container = container
        self._tab = container.tabs().unnamed
        self._notebook = notebook
        self._page = notebook.page
        self._workspace = workspace

    async def schemas(self) -> bool:
        if self._page.differences:
            raise BridgeError("; ".join(map(": ".join, self._page.differences.items())))
        return True

    async def run(self) -> bool:
        async with self._cell("print(6 * 7)") as cell_id:
            return transcript(clean(await self._page.run(cell_id))) == "42\n"

    async def error(self) -> bool:
        async with self._cell("1 / 0") as cell_id:
            return exception_in(await self._page.run(cell_id)) is not None

    async def plot(self) -> bool:
        async with self._cell('__import__("matplotlib.pyplot").pyplot.plot([1, 3, 2]);') as cell_id:
            images = [o.image for o in clean(await self._page.run(cell_id)) if o.image]
        return bool(images) and bool(await self._container.images().fit(images[0], 10**6))

    async def live_output(self) -> bool:
        code = 'print("begun", flush=True); __import__("time").sleep(3); print("ended")'
        async with self._cell(code) as cell_id, self._running(cell_id) as running:
            while not running.done():
                cell = await self._notebook.find(cell_id, outputs=True)
                if transcript(clean(cell.outputs)) == "begun\n":
                    return True
                await asyncio.wait([running], timeout=0.3)
        return False

    async def count(self) -> bool:
        async with self._cell('__import__("time").sleep(1.5)') as cell_id:
            async with self._running(cell_id):
                await anyio.sleep(0.5)
                during = await self._notebook.find(cell_id, outputs=True)
            await anyio.sleep(0.5)
            after = await self._notebook.find(cell_id, outputs=True)
        return during.count is None and after.count is not None

    async def file(self) -> bool:
        transfers, content = self._container.transfers(), secrets.token_bytes(300_000)
        remote = f"/tmp/colab-mcp-doctor-{secrets.token_hex(4)}"
        sent, back = self._workspace / "sent", self._workspace / "back"
        sent.write_bytes(content)
        await self._finish(await transfers.upload(self._tab, str(sent), remote, overwrite=False))
        try:
            await self._finish(
                await transfers.download(self._tab, remote, str(back), overwrite=False)
            )
        finally:
            async with self._cell(f'__import__("os").remove("{remote}")') as cell_id:
                await self._page.run(cell_id)
        return back.read_bytes() == content

    async def job(self) -> bool:
        job = await self._finish(
            await self._container.jobs().start(self._tab, JobRequest("echo $((6 * 7))"))
        )
        return transcript(clean(job.records)) == "42\n"

    async def _finish(self, run: Run) -> Run:
        await wait([run], RUN_PATIENCE)
        if run.status != "ok":
            raise BridgeError(f"{run.status}: {run.state.note}")
        return run

    @asynccontextmanager
    async def _cell(self, code: str) -> AsyncIterator[str]:
        cell_id = await self._notebook.add(code, "python")
        try:
            yield cell_id
        finally:
            with anyio.CancelScope(shield=True), suppress(BridgeError):
                await self._notebook.remove(cell_id)

    @asynccontextmanager
    async def _running(self, cell_id: str) -> AsyncIterator["asyncio.Task[object]"]:
        running: asyncio.Task[object] = asyncio.create_task(self._page.run(cell_id))
        try:
            yield running
        finally:
            await running
