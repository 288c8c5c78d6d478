"""The tool that tells the state of the tabs."""

import time
from pathlib import Path

from fastmcp.tools import Tool, ToolResult

from colab_mcp.application.runs.batch import Batch
from colab_mcp.application.runs.run import Run
from colab_mcp.application.session import Sessions
from colab_mcp.application.tabs import Tab, Tabs
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.run import Phase
from colab_mcp.tools.definition import tool
from colab_mcp.tools.render.results import content

_RUNS_SHOWN = 3
_IDLE = "No release of it is known, so it may be billed while idle."


def status_tool(tabs: Tabs, sessions: Sessions, workspace: Path, limit: int) -> Tool:
    @tool("reads")
    async def get_status(notebook: str | None = None) -> ToolResult:
        """Whether a tab is connected and if not why, its notebook, linked project and runs, the
        workspace's jobs, and the names of all notebooks. Runs no cell.
        """
        name = (notebook or "").strip() or None
        for each in tabs.all():
            await each.connection.settled()
        states: Json = {"notebooks": [_state(each) for each in tabs.all()]}
        states |= {"workspace": str(workspace), "sessions": sessions.count}
        if jobs := tabs.jobs.listing():
            named = (each for each in tabs.all() if each.name and len(tabs.all()) > 1)
            homes = {
                job.id: {"notebook": tab.name}
                for tab in named
                for job in tabs.jobs.through(tab.door)
            }
            states["jobs"] = [job | homes.get(job["runId"], {}) for job in jobs]
        if sessions.caveat:
            states["background"] = sessions.caveat
        if name is None and tabs.default is None:
            connected = any(each.connection.current for each in tabs.all())
            return content({"connected": connected, "port": tabs.channel.port, **states}, limit)
        tab = tabs.find(name)
        sessions.current.take_introduction(tab)  # This result says all of it.
        active, recent = _runs(tab)
        sessions.current.repeats.told_of([*active, *recent])
        return content(_status(tab, active, recent) | await tab.project.status() | states, limit)

    return get_status


def _status(tab: Tab, active: list[Run], recent: list[Run]) -> Json:
    connection, pairing, machine = tab.connection, tab.pairing, tab.door.machine
    status: Json = {
        "connected": connection.current is not None,
        "port": connection.channel.port,
        "notebook": pairing.link.url if pairing.link else None,
        "activeRuns": list(map(_summary, active)),
    }
    page = connection.current.page if connection.current else None
    diagnosis = pairing.diagnosis()
    optional = {
        "recentRuns": list(map(_summary, recent)),
        "reason": diagnosis and diagnosis.reason,
        "advice": diagnosis and diagnosis.advice,
        "runtimeReleased": machine.released,
        "machine": _IDLE if machine.id and not (machine.released or active) else None,
        "lastRefusal": _event(connection.last_refusal),
        "lastDisconnect": _event(connection.last_disconnect),
        "pageDifferences": page and page.differences,
        "extraTools": page and [extra["name"] for extra in page.extra_tools],
    }
    return status | {key: value for key, value in optional.items() if value}


def _state(tab: Tab) -> Json:
    connection = tab.connection
    if connection.current is None:
        state = "disconnected" if connection.pairings else "unpaired"
    else:
        state = "released" if tab.door.machine.released else "connected"
    others = sorted(each.name or "" for each in tab.on_its_machine() if each is not tab)
    optional = {"activeRuns": len(_runs(tab)[0]), "sharesMachineWith": others}
    entry = {"name": tab.name, "state": state, "connected": connection.current is not None}
    return entry | {key: value for key, value in optional.items() if value}


def _runs(tab: Tab) -> tuple[list[Run], list[Run]]:
    """The active ones, and the last few that ended. A batch stands for its cells."""
    runs = tab.known_runs()
    parts = {part for run in runs if isinstance(run, Batch) for part in run.parts}
    listed = [run for run in runs if run not in parts and run.state.phase is not Phase.REFUSED]
    return [run for run in listed if not run.over], [r for r in listed if r.over][-_RUNS_SHOWN:]


def _summary(run: Run) -> Json:
    summary = {"runId": run.id, "status": run.status, "elapsedSeconds": round(run.seconds, 1)}
    if run.finishing:
        summary["finishing"] = True
    # `running` is only what was true at the last look.
    if run.state.phase is Phase.RUNNING and (run.is_code or run.is_polled):
        summary["lastCheckedSecondsAgo"] = round(time.monotonic() - run.looked_at, 1)
    return summary


def _event(event: tuple[str, float] | None) -> Json | None:
    return event and {"what": event[0], "secondsAgo": round(time.monotonic() - event[1])}
