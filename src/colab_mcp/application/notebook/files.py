"""The notebook to and from a local `.ipynb`."""

from contextlib import aclosing

from colab_mcp.application.connection import Connection
from colab_mcp.application.runs.registry import Run, Runs
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import NotebookFiles, Workspace


class NotebookCopies:
    def __init__(
        self, connection: Connection, runs: Runs, workspace: Workspace, files: NotebookFiles
    ) -> None:
        self._connection = connection
        self._runs = runs
        self._workspace = workspace
        self._files = files

    async def export(self, local: str, overwrite: bool) -> Json:
        path = self._workspace.destination(local)
        self._files.check_target(path, overwrite)
        notebook = await self._connection.notebook()
        async with notebook.turns.join(), aclosing(notebook.walk(0, None, outputs=True)) as walk:
            cells = [cell async for _, cell in walk if not cell.is_temporary]
        await self._files.write(path, cells, overwrite)
        return {"path": path, "cellCount": len(cells)}

    async def import_(self, local: str) -> Run:
        """A run, because the page takes one cell per call, and a cancel mustn't leave half."""
        path = self._workspace.resolve(local)
        notebook = await self._connection.notebook()
        turn = notebook.turns.join()
        run = Run(id=self._runs.new_id("import"), kind="import", facts={"cellsAdded": 0})
        run.if_lost = "The cells counted here were added, and perhaps one more: see get_cells."

        async def work() -> None:
            async with turn:
                cells, language = await self._files.read(path)
                run.accept()
                index = run.facts["firstIndex"] = await notebook.length()
                for cell in cells:
                    if run.stopping:
                        run.end("stopped")
                        return
                    await notebook.insert(index, cell.source, language if cell.is_code else None)
                    run.facts["cellsAdded"] += 1
                    index += 1
            run.end("ok")

        self._runs.launch(run, work)
        return run
