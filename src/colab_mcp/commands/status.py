"""`colab-mcp status`: what `get_status` says, or with no process what is stored."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from colab_mcp.commands.client import Client, ProcessEnded
from colab_mcp.commands.options import Parser, workspace_in_use
from colab_mcp.commands.telling import outcome
from colab_mcp.commands.terminal import plain
from colab_mcp.commands.wording import for_a_person
from colab_mcp.domain.job_record import FILE_LISTS, listing
from colab_mcp.domain.jsontext import Json

_ABOUT = "Shows the pairing, the project and the jobs. It runs no cell and starts no process."


class Observer:
    """Looks at a workspace, whether or not its process is up, or stays up."""

    def __init__(self, workspace: Path, tab: str | None = None) -> None:
        self._workspace = workspace
        self._client = Client.if_running(workspace, "look", tab)

    def status(self) -> Json:
        if self._client:
            with suppress(ProcessEnded):
                return self._client.call("get_status", {})
        # Only now, since it loads pydantic.
        from colab_mcp.adapters.local.job_records import JobFiles

        return {
            "connected": False,
            "workspace": str(self._workspace),
            "sessions": 0,
            "jobs": listing(JobFiles(self._workspace).recent()),
            "background": "No background process is running.",
        }


def followed_jobs(status: Json) -> list[str]:
    """The ids of the jobs that run, and of those whose machine the bridge is trying to hear."""
    doubted = {r["runId"] for r in status.get("activeRuns", ()) if r["status"] == "unconfirmed"}
    jobs = status.get("jobs", ())
    return [job["runId"] for job in jobs if job["status"] == "running" or job["runId"] in doubted]


def tab_of(run_id: str, status: Json) -> str | None:
    """The name of the job's tab, or else of the only one."""
    tabs = status.get("notebooks", ())
    own = (job.get("notebook") for job in status.get("jobs", ()) if job["runId"] == run_id)
    return next(own, None) or (tabs[0]["name"] if len(tabs) == 1 else None)


def status(arguments: list[str]) -> int:
    parser = Parser("status", _ABOUT, with_tab=True)
    parser.add_argument("--json", action="store_true", help="print get_status's result")
    options = parser.parse_args(arguments)
    found = Observer(workspace_in_use(options), options.tab).status()
    if options.json:
        print(json.dumps(found, indent=2))
    else:
        for heading, text in _rows(found):
            print(f"{heading:<10} {plain(str(text))}")
    return 0


def _rows(found: Json) -> Iterator[tuple[str, object]]:
    yield "Workspace", found["workspace"]
    if "background" in found:
        yield "Process", found["background"]
    yield "Clients", found["sessions"]
    for tab in found.get("notebooks", ()):
        yield "Tab", ": ".join(filter(None, (tab["name"], tab["state"])))
    if found.get("notebook"):
        yield "Notebook", found["notebook"]
    if found.get("advice"):
        yield "Advice", for_a_person(found["advice"])
    if found.get("machine"):
        yield "Machine", found["machine"]
    if project := found.get("project"):
        yield "Project", f"{project['localPath']} -> {project['remotePath']}"
        if project.get("pull"):
            yield "Pulls", " ".join(project["pull"])
    jobs = {job["runId"]: job for job in found.get("jobs", ())}
    for run in found.get("activeRuns", ()):
        if run["runId"] not in jobs:
            yield "Run", f"{run['runId']}  {outcome(run)}"
    for run_id, job in jobs.items():
        tab = f" (tab {job['notebook']})" if "notebook" in job else ""
        yield "Job", f"{run_id}{tab}  {outcome(job)}  {job['command']}"
        if "notebookUrl" in job:
            yield "", f"It started in {job['notebookUrl']}"
        for line in afterwards(job):
            yield "", line
    for advice in advice_on_jobs(found):
        yield "Advice", advice


def advice_on_jobs(found: Json) -> list[str]:
    followed = {run["runId"] for run in found.get("activeRuns", ())}
    return [
        f"Nothing looks after {job['runId']}, which may be running or have results to fetch. "
        f"`colab-mcp wait {job['runId']}` picks it up."
        for job in found.get("jobs", ())
        if job["status"] == "unconfirmed" and job["runId"] not in followed
    ]


def afterwards(job: Json) -> list[str]:
    """What became of its results and its machine."""
    told = [
        for_a_person(f"{key}: {job[key]}")
        for key in ("log", "pull", "results", "release")
        if key in job
    ]
    if "leftRunning" in job:
        told.append("leftRunning: It left processes running. `colab-mcp sync` pulls their files.")
    return told + [f"{k}: {', '.join(job[k])}" for k in FILE_LISTS if k in job]
