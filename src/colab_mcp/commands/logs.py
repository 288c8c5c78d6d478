"""`colab-mcp logs`: a job's log, from the copy that is kept at home."""

import sys
import time
from pathlib import Path

from colab_mcp.adapters.local.job_records import JobFiles
from colab_mcp.commands.options import Parser, workspace_in_use
from colab_mcp.commands.status import Observer, afterwards, followed_jobs
from colab_mcp.commands.telling import outcome
from colab_mcp.commands.terminal import say
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.job_record import JobRecord

_ABOUT = "Prints a job's log, as far as it has come home. It runs no cell and starts no process."
_LOOK_EVERY = 0.25


class StoredLog:
    def __init__(self, workspace: Path, run_id: str) -> None:
        self._records = JobFiles(workspace)
        self._run_id = run_id
        self._position = 0

    def record(self) -> JobRecord | None:
        return self._records.get(self._run_id)

    def copy_news(self) -> None:
        """To stdout, as bytes, so that neither the locale nor Windows' line ends change them."""
        before = self._position
        text, self._position = self._records.log_from(self._run_id, before)
        sys.stdout.buffer.write(data := text.encode(errors="replace"))
        sys.stdout.buffer.flush()
        if self._position - before > len(data):
            say("Part of the log is left out: have a job write that much to a file, and pull it.")


def logs(arguments: list[str]) -> int:
    parser = Parser("logs", _ABOUT)
    parser.add_job("the running or latest one")
    parser.add_argument(
        "-f", "--follow", action="store_true", help="go on until its results are home"
    )
    options = parser.parse_args(arguments)
    workspace = workspace_in_use(options)
    observer = Observer(workspace)
    run_id = chosen_job(options.job, workspace, observer)
    log = StoredLog(workspace, run_id)
    while True:
        # Asked first, so that the log that is copied next has all that came before the end.
        status = observer.status()
        job = next((job for job in status.get("jobs", ()) if job["runId"] == run_id), None)
        log.copy_news()
        if not (options.follow and job):
            return 0
        is_active = any(run["runId"] == run_id for run in status.get("activeRuns", ()))
        if not (run_id in followed_jobs(status) or (is_active and "results" in job)):
            for line in (f"{run_id}: {outcome(job)}", *afterwards(job)):
                say(line)
            return 0
        time.sleep(_LOOK_EVERY)


def chosen_job(named: str | None, workspace: Path, observer: Observer) -> str:
    """The id of the job that was named, or else of the only running one, or the last to end."""
    records, running = JobFiles(workspace), followed_jobs(observer.status())
    if named:
        if named not in running and records.get(named) is None:
            raise BridgeError(f"{workspace} has no job {named!r}. `colab-mcp status` lists them.")
        return named
    if len(running) == 1:
        return running[0]
    if not (recent := records.recent()):
        raise BridgeError(f"No job has run from {workspace}.")
    return max(recent, key=lambda record: record.last_event).run_id
