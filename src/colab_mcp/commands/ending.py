"""`colab-mcp stop`, `release` and `quit`: how the owner ends what was started."""

import argparse
import shlex
from pathlib import Path

from colab_mcp.adapters.background.address import Rendezvous
from colab_mcp.adapters.background.channel import dial
from colab_mcp.adapters.background.hello import Hello
from colab_mcp.commands.client import Client
from colab_mcp.commands.machine import IN_COLAB, release_machine, reminding_of_the_machine
from colab_mcp.commands.options import Parser, to_type, workspace_in_use
from colab_mcp.commands.status import followed_jobs, tab_of
from colab_mcp.commands.telling import Teller, outcome
from colab_mcp.commands.terminal import progress, say
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json


def stop(arguments: list[str]) -> int:
    parser = Parser("stop", "Stops a job, with all its processes.", with_tab=True)
    parser.add_job("the only running one")
    options = parser.parse_args(arguments)
    run_id = options.job or _only_running_job(_client(options))
    options.tab = options.tab or tab_of(run_id, _client(options).call("get_status", {}))
    client, teller = _client(options), Teller()
    with reminding_of_the_machine(client, options):
        with progress(f"Stopping {run_id}"):
            run = teller.tell(client.call("stop_run", {"runId": run_id}))
        teller.conclude(run)
        say(f"{run_id}: {outcome(run)}")
        for sync in _syncs(client.call("get_status", {})):
            say(f"The sync and its set-up go on. Stop them: {to_type(options, 'stop', sync)}")
    return 0 if run["status"] in ("stopped", "ok", "error") else 1


def release(arguments: list[str]) -> int:
    about = "Pulls results, flushes Drive, and gives the Colab machine back with all its files."
    options = Parser("release", about, with_tab=True).parse_args(arguments)
    release_machine(_client(options))
    return 0


def quit_process(arguments: list[str]) -> int:
    parser = Parser("quit", "Ends the pairing and the background process, but not the machine.")
    parser.add_argument("--force", action="store_true", help="even while something runs")
    options = parser.parse_args(arguments)
    workspace = workspace_in_use(options)
    hello = Hello("force-quit" if options.force else "quit", build="")
    if channel := dial(Rendezvous(workspace), hello):
        channel.receive()  # Nothing comes: the connection closes as the process ends.
        channel.close()
        say("The pairing and the background process have ended.")
        say(f"If a Colab machine is up, it is billed until you release it {IN_COLAB}.")
    else:
        say(f"No background process is running for {workspace}.")
    return 0


def _client(options: argparse.Namespace) -> Client:
    workspace = workspace_in_use(options)
    if client := Client.if_running(workspace, "control", options.tab):
        return client
    connect = ["colab-mcp", "connect", "--no-open-browser"]
    connect += [] if workspace == Path.cwd().resolve() else ["--workspace", str(workspace)]
    raise BridgeError(
        f"No background process is running for {workspace}, so no tab is paired. Pair the one that "
        f"is open with `{shlex.join(connect)}`, or end its machine, with any job and results "
        f"there, {IN_COLAB}."
    )


def _syncs(status: Json) -> list[str]:
    active = (run["runId"] for run in status.get("activeRuns", ()))
    return [run_id for run_id in active if run_id.startswith("sync-")]


def _only_running_job(client: Client) -> str:
    """Or else the sync, with its set-up, that a stopped job was waiting for."""
    status = client.call("get_status", {})
    running = followed_jobs(status) or _syncs(status)
    if len(running) == 1:
        return running[0]
    if running:
        raise BridgeError(f"Several jobs are running. Name one of {', '.join(running)}.")
    raise BridgeError(
        "No job is known to be running. To stop one that is lost or unconfirmed, or what a "
        "finished one left running, give its id, which `colab-mcp status` shows."
    )
