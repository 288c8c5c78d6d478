"""Tools that move files between the workspace and Colab."""

from functools import partial
from typing import Annotated

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.files.transfers import Transfers
from colab_mcp.application.tabs import Tab
from colab_mcp.application.workflows.transfer import start_transfer
from colab_mcp.domain.patterns import filters
from colab_mcp.tools.calls import RunCalls
from colab_mcp.tools.definition import Wait, tool

Local = Annotated[str, Field(min_length=1, description="Inside the local workspace.")]
Becomes = Annotated[
    str | None,
    Field(description="Its new path, name included. Default: in the working folder."),
]
Include = Annotated[
    list[str] | None,
    Field(description="Gitignore patterns: only these, even if left out by default."),
]


def file_tools(transfers: Transfers, calls: RunCalls) -> list[Tool]:
    @tool("may destroy")
    async def upload_files(
        tab: Tab,
        local_path: Local,
        remote_path: Becomes = None,
        overwrite: bool = False,
        include: Include = None,
        exclude: list[str] | None = None,
        wait_seconds: Wait = None,
    ) -> ToolResult:
        """Copies a local file or folder (up to 512 MiB) to the Colab machine, as a run. Skips
        identical files, and in a folder what is gitignored, hidden, a key or a cache. Repeat it
        to continue. May start a billed machine.
        """
        chosen = filters(include or (), exclude or ())
        step = transfers.upload(local_path, remote_path, overwrite, chosen)
        start = partial(start_transfer, tab.target, "upload", step)
        return await calls.start(tab, start, wait_seconds)

    @tool("may destroy")
    async def download_files(
        tab: Tab,
        remote_path: Annotated[str, Field(min_length=1)],
        local_path: Becomes = None,
        overwrite: bool = False,
        include: Include = None,
        exclude: list[str] | None = None,
        wait_seconds: Wait = None,
    ) -> ToolResult:
        """Copies a file or folder (up to 4 GiB) from the Colab machine into the local workspace,
        as a run. Skips identical files, and in a folder hidden entries, keys and Drive. Repeat it
        to continue. May start a billed machine.
        """
        chosen = filters(include or (), exclude or ())
        step = transfers.download(remote_path, local_path, overwrite, chosen)
        start = partial(start_transfer, tab.target, "download", step)
        return await calls.start(tab, start, wait_seconds)

    return [upload_files, download_files]
