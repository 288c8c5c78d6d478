"""Tools that move files and notebooks between the workspace and Colab."""

from typing import Annotated

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.machine.transfer import Transfers
from colab_mcp.application.notebook.files import NotebookCopies
from colab_mcp.tools.definition import Wait, tool
from colab_mcp.tools.render.reports import Reports
from colab_mcp.tools.render.results import Results

Local = Annotated[str, Field(min_length=1, description="Inside the local workspace.")]
Becomes = Annotated[
    str | None,
    Field(description="Its new path, name included. Default: in the working folder."),
]


def file_tools(
    transfers: Transfers, copies: NotebookCopies, reports: Reports, results: Results
) -> list[Tool]:
    @tool("may destroy")
    async def upload_files(
        local_path: Local,
        remote_path: Becomes = None,
        overwrite: bool = False,
        wait_seconds: Wait = None,
    ) -> ToolResult:
        """Copies a local file or folder (up to 512 MiB) to the Colab machine, as a run. Skips
        identical files, and in a folder hidden entries, environments and caches. Repeat it to
        continue an interrupted one. May start a billed machine.
        """
        starting = transfers.upload(local_path, remote_path, overwrite)
        return await reports.after_waiting(starting, wait_seconds)

    @tool("may destroy")
    async def download_files(
        remote_path: Annotated[str, Field(min_length=1)],
        local_path: Becomes = None,
        overwrite: bool = False,
        wait_seconds: Wait = None,
    ) -> ToolResult:
        """Copies a file or folder (up to 4 GiB) from the Colab machine into the local workspace,
        as a run. Skips identical files. Repeat it to continue an interrupted one. May start a
        billed machine.
        """
        starting = transfers.download(remote_path, local_path, overwrite)
        return await reports.after_waiting(starting, wait_seconds)

    @tool("may destroy")
    async def export_notebook(local_path: Local, overwrite: bool = False) -> ToolResult:
        """Saves the notebook as a local .ipynb, with every source and output uncut."""
        return results.of(await copies.export(local_path, overwrite))

    @tool("adds")
    async def import_notebook(local_path: Local) -> ToolResult:
        """Appends a local .ipynb's cells, without their outputs. Runs nothing."""
        return await reports.after_waiting(copies.import_(local_path), None)

    return [upload_files, download_files, export_notebook, import_notebook]
