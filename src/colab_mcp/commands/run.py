"""`colab-mcp run` and `wait`: start a job or find it again, and follow it to its end."""

import argparse
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from colab_mcp.adapters.background.address import Rendezvous
from colab_mcp.adapters.local.job_records import JobFiles
from colab_mcp.commands.client import Client, ProcessEnded
from colab_mcp.commands.following import Follower
from colab_mcp.commands.logs import chosen_job
from colab_mcp.commands.machine import IN_COLAB, reminding_of_the_machine
from colab_mcp.commands.options import Parser, project_of, to_type, workspace_in_use
from colab_mcp.commands.pairing import add_pairing_options, pair, start_client
from colab_mcp.commands.status import Observer, tab_of
from colab_mcp.commands.syncing import add_project_options, sync_project
from colab_mcp.commands.telling import tell_failure
from colab_mcp.commands.terminal import has_input, say
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.job_record import MOST_RESTARTS
from colab_mcp.domain.jsontext import Json

_ABOUT = """\
Runs COMMAND in this project on Colab. Its log goes to stdout, results come home, and its exit
code is this command's. No shell reads COMMAND: for a pipe, run bash -c '...'.

example:
  colab-mcp run --gpu T4 --pull checkpoints/ -- python train.py

The server's flags, such as --account and --notify, work here too."""
_ABOUT_WAIT = """\
Follows a job as `run` does, until its results are home, and exits with its code. If its tab has
gone, this prints a code to pair it again: another notebook would have another machine."""


def run(arguments: list[str]) -> int:
    options, flags, command = _parse(arguments)
    workspace = project_of(options)
    client = start_client(workspace, options, flags)
    _tell_of_unconfirmed_jobs(workspace, options)
    pair(client, options)
    follower = Follower(client, workspace, options)
    with _turn_to_start(workspace) as turn:
        if not options.second_copy:
            _refuse_a_second_copy(client, workspace, command, options)
        _keep_the_pull_of_other_jobs(client, options)
        with reminding_of_the_machine(client, options):
            try:
                started = _sync_and_start(client, follower, _job(command, options), options, turn)
                turn.release()
                return follower.follow(started, detach=options.detach)
            except ProcessEnded:
                raise
            except BridgeError as error:
                tell_failure(error)
                return 1


@contextmanager
def _turn_to_start(workspace: Path) -> Iterator[BaseFileLock]:
    """A project has one link, so a second `run` waits until the first one's job has its options."""
    lock = FileLock(Rendezvous(workspace).run_lock, mode=0o600)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say("Another run is starting. This job isn't queued yet, so keep this terminal open.")
        lock.acquire()
        say("Its turn has come.")
    try:
        yield lock
    finally:
        lock.release()


def _sync_and_start(
    client: Client, follower: Follower, job: Json, options: argparse.Namespace, turn: BaseFileLock
) -> Json:
    """The job is queued at once behind the sync, so it starts though the terminal closes."""
    started: dict[str, Json] = {}
    """By the sync that it waits for. One that waited for a failed sync was refused."""

    def queue_it(sync: Json) -> None:
        # A sync is tried again until Colab runs a cell, and each try must not leave a failed job.
        if sync["runId"] not in started and ("remotePath" in sync or not started):
            started[sync["runId"]] = follower.start(job)
        if "remotePath" in sync:
            turn.release()

    try:
        sync_project(client, options, follower.teller, queue_it)
    except KeyboardInterrupt:
        for each in list(started.values())[-1:]:
            client.call("stop_run", {"runId": each["runId"]})
        raise
    except ProcessEnded:
        raise
    except BridgeError as error:
        if not (started and "remotePath" in error.facts):
            raise
        tell_failure(error)  # The job syncs again for itself.
    return list(started.values())[-1]


def wait(arguments: list[str]) -> int:
    parser = Parser("wait", _ABOUT_WAIT, with_tab=True)
    parser.add_job("the latest unfinished one")
    add_pairing_options(parser, opens_browser=False)
    options, flags = parser.parse_known_args(arguments)
    workspace = workspace_in_use(options)
    run_id = options.job or _unfinished_job(workspace)
    run_id = chosen_job(run_id, workspace, Observer(workspace))
    before = Observer(workspace).status()
    options.tab = options.tab or tab_of(run_id, before)
    client = start_client(workspace, options, flags)
    follower, record = Follower(client, workspace, options), JobFiles(workspace).get(run_id)
    if record and record.ended and not record.owed:
        status = client.call("get_status", {})
        if not status["connected"] or (record.release == "requested" and "machine" not in status):
            return follower.follow(follower.find(run_id))
    if record and not (before["connected"] or before.get("notebook") or options.notebook):
        # The link must lead to the job's notebook, since another has another machine.
        options.notebook = record.request.get("notebook")
        options.gpu = options.gpu or (None if options.notebook else record.request.get("gpu"))
    pair(client, options)
    with reminding_of_the_machine(client, options):
        return follower.follow(follower.find(run_id))


def _unfinished_job(workspace: Path) -> str | None:
    """The newest, since a later short one that has ended isn't what the user came back for."""
    return next((job.run_id for job in JobFiles(workspace).recent() if job.is_unfinished), None)


def _tell_of_unconfirmed_jobs(workspace: Path, options: argparse.Namespace) -> None:
    """Before the click: a new tab may get another machine, where nothing shows the earlier one."""
    status = Observer(workspace).status()
    for job in status.get("jobs", ()):
        if job["status"] == "unconfirmed" and not status["connected"]:
            say(
                f"{job['runId']} may still be running, and billed, and a new tab may get a second "
                f"machine. Come back to it with `{to_type(options, 'wait', job['runId'])}`, or "
                f"end its machine {IN_COLAB}."
            )


def _refuse_a_second_copy(
    client: Client, workspace: Path, command: str, options: argparse.Namespace
) -> None:
    """Typing it again is how many come back to a job, and two would write the same checkpoints."""
    for active in client.call("get_status", {})["activeRuns"]:
        record = JobFiles(workspace).get(active["runId"])
        if record and record.command == command and not record.ended:
            raise BridgeError(
                "Nothing was started: the same command is still running. Follow it with "
                f"`{to_type(options, 'wait', record.run_id)}`, or add --second-copy."
            )


def _keep_the_pull_of_other_jobs(client: Client, options: argparse.Namespace) -> None:
    """A project has one `pull`, and a job beside this one must still get its results home."""
    if not options.pull:
        return
    status = client.call("get_status", {})
    jobs = status.get("jobs", ())
    if any(job["status"] in ("running", "unconfirmed") or "results" in job for job in jobs):
        link = status.get("project") or status.get("earlierProject", {})
        options.pull = list(dict.fromkeys([*link.get("pull", ()), *options.pull]))


def _job(command: str, options: argparse.Namespace) -> Json:
    return {
        "command": command,
        "secrets": options.secrets,
        "timeoutSeconds": options.timeout_seconds,
        "restarts": options.restarts,
        "releaseWhenDone": options.release_when_done,
        "holdKernel": options.hold_kernel,
    }


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str], str]:
    """Our options, the server's flags, and the command as bash is to read it."""
    parser = Parser("run", _ABOUT, with_tab=True)
    parser.usage = "colab-mcp run [OPTIONS] -- COMMAND..."
    switch: Json = {"action": "store_true", "default": None}
    parser.add_argument("--detach", **switch, help="print the job's id once it runs, and leave")
    add_pairing_options(parser)
    add_project_options(parser)
    add = parser.add_argument_group("the job").add_argument
    add("--secrets", action="append", metavar="NAME", help="from Colab's Secrets panel; repeatable")
    add("--timeout-seconds", type=float, metavar="N", help="stop it after this long")
    restarts: Json = {"type": int, "choices": range(MOST_RESTARTS + 1), "metavar": "N"}
    add("--restarts", **restarts, help="how often to resume on a new machine")
    add("--release-when-done", **switch, help="release the machine once results are home")
    add("--hold-kernel", **switch, help="follow it with one unbroken cell")
    add("--second-copy", **switch, help="start it though the same command is running")
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options, flags = parser.parse_known_args(arguments[:end])
    if not (command := arguments[end + 1 :]):
        parser.error("give the command after --, as in `colab-mcp run -- python train.py`")
    if options.timeout_seconds is not None and not options.timeout_seconds > 0:
        parser.error("--timeout-seconds must be above 0")
    if any("=" in name for name in options.secrets or ()):
        parser.error("--secrets takes a name from Colab's Secrets panel, and no value")
    if _reads_input(command):
        parser.error("a job gets no standard input: save that in a file of the project")
    return options, flags, shlex.join(command)


def _reads_input(command: list[str]) -> bool:
    """Whether it would run an empty script. Other commands may sit in a loop that reads a list."""
    has_only_flags = all(word.startswith("-") for word in command[1:])
    if has_only_flags and "-" in command and Path(command[0]).name.startswith("python"):
        return True
    return (has_only_flags or bool({"-", "-s", "/dev/stdin"} & {*command})) and has_input()
