"""Tools for the connection itself."""

import time
from typing import Annotated

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.connection import Connection
from colab_mcp.application.machine.machine import Machine
from colab_mcp.application.pairing import Pairing
from colab_mcp.application.runs.cell_run import CellRun
from colab_mcp.application.runs.registry import Run, Runs
from colab_mcp.domain import jsontext
from colab_mcp.domain.jsontext import Json
from colab_mcp.tools.definition import progress, tool
from colab_mcp.tools.render.results import content, text_block

_RUNS_SHOWN = 3


def connect_tool(pairing: Pairing) -> Tool:
    @tool("adds")
    async def open_colab_browser_connection(
        notebook_url: Annotated[
            str | None,
            Field(description="A Colab, Drive or GitHub link, or scratch. Default: the last one."),
        ] = None,
        open_browser: Annotated[
            bool, Field(description="False returns a link and a pairing code for the user.")
        ] = True,
    ) -> ToolResult:
        """Opens a Colab notebook in the user's browser and waits for them to click Connect,
        which unlocks the notebook tools. Returns true once connected (at once if already),
        otherwise false with the reason and advice. Naming another notebook switches to it.
        """
        diagnosis = await pairing.connect(notebook_url, open_browser, progress)
        if diagnosis is None:
            return ToolResult([text_block("true")], {"result": True})
        why = {"reason": diagnosis.reason, "advice": diagnosis.advice, **pairing.secrets(diagnosis)}
        blocks = [text_block("false"), text_block(jsontext.dumps(why))]
        return ToolResult(blocks, {"result": False, **why})

    return open_colab_browser_connection


def status_tool(
    connection: Connection, pairing: Pairing, runs: Runs, machine: Machine, limit: int
) -> Tool:
    def is_current(run: Run) -> bool:
        return not isinstance(run, CellRun) or run.notebook is connection.current

    @tool("reads")
    async def get_status() -> ToolResult:
        """Whether a tab is connected and if not why, the notebook opened, and the runs that are
        active or have just ended. Runs no cell.
        """
        await connection.settled()
        parts = {part for run in runs.known() for part in run.parts}
        known = [run for run in runs.known() if run not in parts]
        ended = [run for run in known if run.over and run.accepted]
        status: Json = {
            "connected": connection.current is not None,
            "port": connection.channel.port,
            "notebook": pairing.link.url if pairing.link else None,
            "activeRuns": [_summary(run) for run in known if not run.over and is_current(run)],
        }
        page = connection.current.page if connection.current else None
        diagnosis = pairing.diagnosis()
        optional = {
            "recentRuns": [_summary(run) for run in ended[-_RUNS_SHOWN:]],
            "reason": diagnosis and diagnosis.reason,
            "advice": diagnosis and diagnosis.advice,
            "runtimeReleased": machine.released,
            "lastRefusal": _event(connection.last_refusal),
            "lastDisconnect": _event(connection.last_disconnect),
            "pageDifferences": page and page.differences,
            "extraTools": page and [extra["name"] for extra in page.extra_tools],
        }
        return content(status | {key: value for key, value in optional.items() if value}, limit)

    return get_status


def _summary(run: Run) -> Json:
    return {"runId": run.id, "status": run.status, "elapsedSeconds": round(run.seconds, 1)}


def _event(event: tuple[str, float] | None) -> Json | None:
    return event and {"what": event[0], "secondsAgo": round(time.monotonic() - event[1])}
