"""The tool that links a local project to the Colab machine."""

from functools import partial
from typing import Annotated

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.tabs import Tab
from colab_mcp.application.workflows.runtime import quick_visit
from colab_mcp.application.workflows.transfer import start_transfer
from colab_mcp.tools.calls import RunCalls
from colab_mcp.tools.definition import Wait, tool
from colab_mcp.tools.render.results import Results


def project_tool(calls: RunCalls, results: Results) -> Tool:
    @tool("may destroy")
    async def sync_project(
        tab: Tab,
        local_path: Annotated[
            str | None, Field(description="Default: as before, or the workspace.")
        ] = None,
        remote_path: str | None = None,
        pull: Annotated[
            list[str] | None, Field(description="Gitignore patterns of results to bring home.")
        ] = None,
        include: Annotated[
            list[str] | None, Field(description="Also send these, even if gitignored.")
        ] = None,
        exclude: list[str] | None = None,
        prune: Annotated[
            bool | None, Field(description="Delete here checkpoints that the run rotated away.")
        ] = None,
        setup: Annotated[
            str | None, Field(description="Bash to prepare each machine once, e.g. pip install.")
        ] = None,
        env: Annotated[list[str] | None, Field(description="NAME=value; not for keys.")] = None,
        unlink: bool = False,
        wait_seconds: Wait = None,
    ) -> ToolResult:
        """Sends a local folder and links it as Colab's working folder. Call once: each later
        cell or job first gets your edits, with modules reloaded, and a new machine gets the
        project and its results back. May start a billed machine.
        """
        project = tab.project
        client = calls.sessions.current.client
        ends_link = project.summary and (unlink or project.is_linked_to_another(local_path))
        with calls.sessions.refusing_once("Ending the project's link", [tab] if ends_link else []):
            if unlink:
                return results.of(
                    tab, await project.unlink(client, partial(quick_visit, tab.door, asked=False))
                )
            step = project.link(
                client,
                local_path,
                remote_path,
                pull,
                include=include,
                exclude=exclude,
                prune=prune,
                setup=setup,
                env=env,
            )
            return await calls.start(
                tab,
                partial(start_transfer, tab.target, "sync", tab.target.setup.after(step)),
                wait_seconds,
            )

    return sync_project
