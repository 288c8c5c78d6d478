"""Waiting for runs in a terminal: their news, a job's log, and Ctrl-C."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from colab_mcp.commands.client import Client, ProcessEnded
from colab_mcp.commands.logs import StoredLog
from colab_mcp.commands.options import to_type
from colab_mcp.commands.status import followed_jobs
from colab_mcp.commands.telling import Teller, activity, is_active, outcome
from colab_mcp.commands.terminal import agrees, can_ask, progress, say
from colab_mcp.domain.jsontext import Json

_WAIT_SECONDS = 1
# As `timeout` has it, and as a shell reports Ctrl-C.
_TIMED_OUT, _INTERRUPTED = 124, 130


def synced(client: Client, link: Json, teller: Teller, on_result: Callable[[Json], object]) -> Json:
    """The last result of a sync. Ctrl-C stops it."""
    with progress("Syncing the project") as show:
        run = teller.tell(client.call("sync_project", link | {"waitSeconds": 0}))
        try:
            on_result(run)
            while is_active(run):
                show(activity(run))
                on_result(run := teller.tell(_wait(client, run["runId"])))
        except KeyboardInterrupt:
            client.call("stop_run", {"runId": run["runId"]})
            raise
    teller.conclude(run)
    return run


def _wait(client: Client, run_id: str, seconds: float = _WAIT_SECONDS) -> Json:
    return client.call("wait_for_run", {"runId": run_id, "waitSeconds": seconds})


class Follower:
    def __init__(self, client: Client, workspace: Path, options: argparse.Namespace) -> None:
        self._client = client
        self._workspace = workspace
        self._options = options
        self.teller = Teller()

    def start(self, job: Json) -> Json:
        try:
            return self._client.call("start_job", job | {"waitSeconds": 0})
        except KeyboardInterrupt:
            say(f"The job may have started: `{to_type(self._options, 'status')}` shows it.")
            raise

    def find(self, run_id: str) -> Json:
        return _wait(self._client, run_id)

    def follow(self, first: Json, *, detach: bool = False) -> int:
        """Returns the exit code. With `detach`, stdout gets the job's id and never its log."""
        run_id = first["runId"]
        log = StoredLog(self._workspace, run_id)
        try:
            with progress("Starting the job") as show:
                for run in self._results(first):
                    if (record := log.record()) and not record.is_waiting:
                        break
                    show(activity(run))
            if is_active(run):  # The record may be newer than it, as when the set-up has failed.
                run = self.teller.tell(_wait(self._client, run_id, 0))
            if run["status"] == "running":
                say(f"{run_id} is running. Keep the Colab tab open and this computer on.")
            if detach:
                print(run_id)
                if run["status"] in ("running", "unconfirmed"):
                    self._say_how_to_return(run_id)
                    return int(run["status"] != "running")
            run = self._to_its_end(run, None if detach else log)
        except KeyboardInterrupt:
            if not (can_ask() and agrees("Stop the job? Otherwise it goes on.")):
                self._say_how_to_return(run_id)
                return _INTERRUPTED
            stopped = self._client.call("stop_run", {"runId": run_id})
            run = self._to_its_end(stopped, None if detach else log)
        except (OSError, ProcessEnded):  # Its log can't be written, or can't be had.
            self._say_how_to_return(run_id)
            raise
        self.teller.conclude(run)
        say(f"{run_id}: {outcome(run)}")
        return exit_code(run)

    def _to_its_end(self, first: Json, log: StoredLog | None) -> Json:
        with ExitStack() as finishing:
            show = None
            for run in self._results(first):
                # A job goes back to running if it is restarted, and its log needs the terminal.
                if not run.get("finishing"):
                    finishing.close()
                    show = None
                if log:
                    log.copy_news()
                if run.get("finishing"):
                    show = show or finishing.enter_context(progress("Finishing"))
                    show(activity(run))
                elif run is not first and run["status"] in ("running", "unconfirmed"):
                    self.teller.say_once(run.get("note"))
        return run

    def _results(self, run: Json) -> Iterator[Json]:
        """This result and the later ones, for as long as the bridge looks after the job."""
        yield self.teller.tell(run)
        while is_active(run) or run["status"] == "unconfirmed":
            # Asked first, so that a job that ends in between is seen to end.
            is_given_up = not (is_active(run) or run["runId"] in self._followed())
            run = self.find(run["runId"])
            yield self.teller.tell(run)
            if is_given_up and run["status"] == "unconfirmed":
                return

    def _followed(self) -> list[str]:
        return followed_jobs(self._client.call("get_status", {}))

    def _say_how_to_return(self, run_id: str) -> None:
        say(f"The job is left as it is. Follow it: {to_type(self._options, 'wait', run_id)}")
        say(f"Stop it: {to_type(self._options, 'stop', run_id)}")


def exit_code(run: Json) -> int:
    if run.get("cause") == "timeout":
        return _TIMED_OUT
    if run["status"] == "stopped":
        return _INTERRUPTED
    # A run has `results` only while they aren't all home.
    return run.get("exitCode") or int(run["status"] != "ok" or "results" in run)
