"""Tools that copy the notebook to and from a local `.ipynb`."""

from typing import Literal

from fastmcp.tools import Tool, ToolResult

from colab_mcp.application.repeats import Call
from colab_mcp.application.runs.run import Run
from colab_mcp.application.tabs import Tab
from colab_mcp.application.workflows.notebook_files import NotebookCopies
from colab_mcp.domain.edit_guard import Guarded
from colab_mcp.tools.calls import RunCalls
from colab_mcp.tools.definition import tool
from colab_mcp.tools.files import Local
from colab_mcp.tools.guarded import refusal
from colab_mcp.tools.render.results import Results


def notebook_file_tools(copies: NotebookCopies, calls: RunCalls, results: Results) -> list[Tool]:
    @tool("may destroy")
    async def export_notebook(
        tab: Tab, local_path: Local, overwrite: bool = False, include_outputs: bool = True
    ) -> ToolResult:
        """Saves the notebook as a local .ipynb, with every source and output uncut."""
        editor = await results.session.editor(tab)
        return results.of(tab, await copies.export(editor, local_path, overwrite, include_outputs))

    @tool("may destroy")
    async def import_notebook(
        tab: Tab, local_path: Local, mode: Literal["append", "update"] = "append"
    ) -> ToolResult:
        """Appends a local .ipynb's cells, without outputs. With update, makes the notebook match
        the file instead: unchanged cells keep their ids and outputs. Runs nothing.
        """

        async def start() -> Run:
            editor = await results.session.editor(tab)
            return await copies.import_(tab.target, editor, local_path, mode)

        try:
            return await calls.start(tab, start, None, Call(("import", local_path), mode))
        except Guarded as error:
            return refusal(tab, error, results)

    return [export_notebook, import_notebook]
