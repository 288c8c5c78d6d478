"""The notebook to and from a local `.ipynb`."""

from contextlib import aclosing, suppress
from typing import Literal

from colab_mcp.application.notebook.importing import Import, remarks_on
from colab_mcp.application.notebook.running import refuse_to_delete_running
from colab_mcp.application.runs.run import Run, new_id
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.notebook_file import NotebookFile, Origins
from colab_mcp.domain.ports import NotebookFiles, Workspace
from colab_mcp.domain.run_state import Ended, Sent
from colab_mcp.remote.files import means_folder


class NotebookCopies:
    def __init__(self, workspace: Workspace, files: NotebookFiles) -> None:
        self._workspace = workspace
        self._files = files
        self._origins = Origins()

    async def export(self, tab: Tab, local: str, overwrite: bool, outputs: bool) -> Json:
        path = self._workspace.destination(local)
        if means_folder(local):
            raise BridgeError(f"{local!r} is a folder. Give the file's own path, NAME.ipynb.")
        self._files.check_target(path, overwrite)
        notebook = await tab.notebook()
        async with notebook.turns.join():
            async with aclosing(notebook.scan(0, None, outputs=outputs)) as scan:
                cells = [cell async for _, cell in scan if not cell.is_temporary]
            replaced = NotebookFile()
            # There may be no file yet, or one that is no notebook and has nothing to keep.
            with suppress(BridgeError):
                replaced = await self._files.read(path)
            await self._files.write(path, self._origins.restore(cells, replaced), overwrite)
        for cell in cells:
            notebook.guard.saved(cell, path)
        return {"path": path, "cellCount": len(cells)}

    async def import_(self, tab: Tab, local: str, mode: Literal["append", "update"]) -> Run:
        """A run, because it takes many calls to the page, and a cancel mustn't leave half."""
        path = self._workspace.resolve(local)
        notebook = await tab.notebook()
        turn, asked = notebook.turns.join(), notebook.guard.now
        if_lost = "The changes counted here were made, and perhaps more: see get_cells."
        run = Run(new_id("import"), if_lost=if_lost)
        run.facts |= {"cellsAdded": 0, "cellsUpdated": 0, "cellsDeleted": 0}
        # What can refuse the import changes nothing, so it is done within the call.
        try:
            await turn.wait()
            file = await self._files.read(path)
            job = Import(notebook, file, self._origins, run.facts, lambda: run.stop_requested)
            if mode == "update":
                await job.plan_update(path, asked)
                refuse_to_delete_running(tab, job.surplus)
        except BaseException:
            turn.leave()
            raise

        async def work() -> None:
            async with turn:
                job.notes += remarks_on(file, run.facts)
                is_whole = await (job.update() if mode == "update" else job.append())
            run.end(Ended("ok" if is_whole else "stopped", " ".join(job.notes)))

        run.move_to(Sent())
        tab.runs.launch(run, work)
        return run
