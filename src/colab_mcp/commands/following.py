"""Waiting for runs in a terminal: their news, a job's log, and Ctrl-C."""

import argparse
import shlex
from collections.abc import Callable
from pathlib import Path

from colab_mcp.commands.client import Client
from colab_mcp.commands.logs import StoredLog
from colab_mcp.commands.telling import Teller, activity, is_active, outcome
from colab_mcp.commands.terminal import agrees, can_ask, progress, say
from colab_mcp.domain.jsontext import Json

_WAIT_SECONDS = 1
# As `timeout` has it, and as a shell reports Ctrl-C.
_TIMED_OUT, _INTERRUPTED = 124, 130


def finished(client: Client, tool: str, arguments: Json, doing: str) -> Json:
    """Start a run that isn't a job, and return its last result. Ctrl-C stops it."""
    teller = Teller()
    with progress(doing) as show:
        run = teller.tell(client.call(tool, arguments | {"waitSeconds": 0}))
        try:
            while is_active(run):
                show(activity(run))
                run = teller.tell(_wait(client, run["runId"]))
        except KeyboardInterrupt:
            client.call("stop_run", {"runId": run["runId"]})
            raise
    teller.conclude(run)
    return run


def _wait(client: Client, run_id: str) -> Json:
    return client.call("wait_for_run", {"runId": run_id, "waitSeconds": _WAIT_SECONDS})


class Follower:
    def __init__(self, client: Client, workspace: Path, options: argparse.Namespace) -> None:
        self._client = client
        self._workspace = workspace
        self._options = options
        self._teller = Teller()

    def start(self, job: Json) -> int:
        """Start the job, follow it, and return the exit code."""
        try:
            run = self._client.call("start_job", job | {"waitSeconds": 0})
        except KeyboardInterrupt:
            say("The job may have started: `colab-mcp status` shows it.")
            raise
        log = StoredLog(self._workspace, run["runId"])
        try:
            run = self._until_started(self._teller.tell(run), log)
            if run["status"] == "running":
                say(f"{run['runId']} is running. Keep the Colab tab open and this computer on.")
            if self._options.detach and is_active(run):
                print(run["runId"])
                self._say_how_to_return(run)
                return 0
            run = self._follow(run, log)
        except KeyboardInterrupt:
            if not (can_ask() and agrees("Stop the job? Otherwise it goes on.")):
                self._say_how_to_return(run)
                return _INTERRUPTED
            stopped = self._client.call("stop_run", {"runId": run["runId"]})
            run = self._follow(self._teller.tell(stopped), log)
        except BrokenPipeError:
            self._say_how_to_return(run)
            raise
        if record := log.record():
            run["note"] = record.note  # The result's own goes on to tell an agent what to call.
        self._teller.conclude(run)
        say(f"{run['runId']}: {outcome(run)}")
        return _exit_code(run)

    def _until_started(self, run: Json, log: StoredLog) -> Json:
        def is_starting(run: Json) -> bool:
            return is_active(run) and log.record() is None

        return self._wait_while(is_starting, run, "Starting the job")

    def _follow(self, run: Json, log: StoredLog) -> Json:
        log.copy_news()
        while run["status"] == "running":
            run = _wait(self._client, run["runId"])
            log.copy_news()
            if self._teller.tell(run)["status"] == "running":
                self._teller.say_once(run.get("note"))
        return self._wait_while(is_active, run, "Finishing")

    def _wait_while(self, condition: Callable[[Json], bool], run: Json, doing: str) -> Json:
        with progress(doing) as show:
            while condition(run):
                show(activity(run))
                run = self._teller.tell(_wait(self._client, run["runId"]))
        return run

    def _say_how_to_return(self, run: Json) -> None:
        where = ["--workspace", str(self._workspace)] if self._options.workspace else []
        job = shlex.join([*where, run["runId"]])
        say(f"The job goes on. Follow it: colab-mcp logs -f {job}")
        say(f"Stop it: colab-mcp stop {job}")


def _exit_code(run: Json) -> int:
    if run.get("cause") == "timeout":
        return _TIMED_OUT
    if run["status"] == "stopped":
        return _INTERRUPTED
    return run.get("exitCode") or int(run["status"] != "ok")
