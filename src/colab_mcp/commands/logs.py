"""`colab-mcp logs`: a job's log, from the copy that is kept at home."""

import sys
import time
from pathlib import Path

from colab_mcp.adapters.local.job_records import JobFiles
from colab_mcp.commands.options import Parser, workspace_in_use
from colab_mcp.commands.status import Observer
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
        """There is one from when the job exists on its machine."""
        return self._records.get(self._run_id)

    def copy_news(self) -> None:
        """To stdout, as bytes, so that neither the locale nor Windows' line ends change them."""
        text, self._position = self._records.log_from(self._run_id, self._position)
        sys.stdout.buffer.write(text.encode(errors="replace"))
        sys.stdout.buffer.flush()


def logs(arguments: list[str]) -> int:
    parser = Parser("logs", _ABOUT)
    parser.add_argument("job", nargs="?", metavar="JOB", help="default: the running or latest one")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    options = parser.parse_args(arguments)
    workspace = workspace_in_use(options)
    observer, records = Observer(workspace), JobFiles(workspace)
    jobs = observer.jobs()
    running = [job["runId"] for job in jobs if job["status"] == "running"]
    run_id = options.job or (running[0] if len(running) == 1 else _latest(records, workspace))
    if run_id not in running and records.get(run_id) is None:
        raise BridgeError(f"{workspace} has no job {run_id!r}. `colab-mcp status` lists them.")
    log = StoredLog(workspace, run_id)
    while True:
        # Asked first, so that the log that is copied next has all that came before the end.
        job = next((job for job in observer.jobs() if job["runId"] == run_id), None)
        log.copy_news()
        if not (options.follow and job):
            return 0
        if job["status"] != "running":
            say(f"{run_id}: {outcome(job)}")
            return 0
        time.sleep(_LOOK_EVERY)


def _latest(records: JobFiles, workspace: Path) -> str:
    if not (recent := records.recent()):
        raise BridgeError(f"No job has run from {workspace}.")
    return recent[0].run_id
