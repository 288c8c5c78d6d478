"""The notebook to and from a local `.ipynb`."""

from contextlib import aclosing, suppress
from typing import Literal

from colab_mcp.application.notebook.editor import Editor
from colab_mcp.application.notebook.importing import Import, remarks_on
from colab_mcp.application.runs.run import Run, new_id
from colab_mcp.application.workflows.cells import refuse_to_delete_running
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.cells import SCRATCH_CELL
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.notebook_file import NotebookFile, Origins
from colab_mcp.domain.ports import NotebookFiles, Workspace
from colab_mcp.domain.run import Event, Judged
from colab_mcp.remote.files import means_folder


class NotebookCopies:
    def __init__(self, workspace: Workspace, files: NotebookFiles) -> None:
        self._workspace = workspace
        self._files = files
        self._origins = Origins()

    async def export(self, editor: Editor, local: str, overwrite: bool, outputs: bool) -> Json:
        path = self._workspace.destination(local)
        if means_folder(local):
            raise BridgeError(f"{local!r} is a folder. Give the file's own path, NAME.ipynb.")
        self._files.check_target(path, overwrite)
        notebook = editor.notebook
        async with notebook.turn():
            async with aclosing(notebook.scan(0, None, outputs=outputs)) as scan:
                cells = [cell async for _, cell in scan if not cell.is_temporary]
            cells = [c for c in cells if c.id != SCRATCH_CELL or not c.is_blank or c.outputs]
            replaced = NotebookFile()
            # There may be no file yet, or one that is no notebook and has nothing to keep.
            with suppress(BridgeError):
                replaced = await self._files.read(path)
            await self._files.write(path, self._origins.restore(cells, replaced), overwrite)
        for cell in cells:
            editor.guard.saved(cell, path)
        return {"path": path, "cellCount": len(cells)}

    async def import_(
        self, target: Target, editor: Editor, local: str, mode: Literal["append", "update"]
    ) -> Run:
        """A run, because it takes many calls to the page, and a cancel mustn't leave half."""
        path = self._workspace.resolve(local)
        turn = editor.notebook.turn()
        if_lost = "The changes counted here were made, and perhaps more: see get_cells."
        run = Run(new_id("import"), target.door.timings, if_lost=if_lost)
        run.facts |= {"cellsAdded": 0, "cellsUpdated": 0, "cellsDeleted": 0}
        # What can refuse the import changes nothing, so it is done within the call.
        try:
            await turn.wait()
            file = await self._files.read(path)
            job = Import(editor, file, self._origins, run.facts, lambda: run.is_stopping)
            if mode == "update":
                await job.plan_update(path)
                refuse_to_delete_running(target, job.surplus)
        except BaseException:
            turn.leave()
            raise

        async def task() -> Event:
            async with turn:
                run.accept()
                job.notes += remarks_on(file, run.facts)
                is_whole = await (job.update() if mode == "update" else job.append())
            return Judged(" ".join(job.notes), status="ok" if is_whole else "stopped")

        target.runs.launch(run, task)
        return run
