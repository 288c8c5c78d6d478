"""Tools that copy the notebook to and from a local `.ipynb`."""

from fastmcp.tools import Tool, ToolResult

from colab_mcp.application.notebook.files import NotebookCopies
from colab_mcp.tools.definition import tool
from colab_mcp.tools.files import Local
from colab_mcp.tools.render.reports import Reports
from colab_mcp.tools.render.results import Results


def notebook_file_tools(copies: NotebookCopies, reports: Reports, results: Results) -> list[Tool]:
    @tool("may destroy")
    async def export_notebook(local_path: Local, overwrite: bool = False) -> ToolResult:
        """Saves the notebook as a local .ipynb, with every source and output uncut."""
        return results.of(await copies.export(local_path, overwrite))

    @tool("adds")
    async def import_notebook(local_path: Local) -> ToolResult:
        """Appends a local .ipynb's cells, without their outputs. Runs nothing."""
        return await reports.after_waiting(copies.import_(local_path), None)

    return [export_notebook, import_notebook]
