"""`colab-mcp run`: pair, link, start a job and follow it, each by the tool that an agent calls."""

import argparse
import os
import shlex
import time
from pathlib import Path

from colab_mcp.adapters.background.address import Rendezvous
from colab_mcp.adapters.background.hello import Hello
from colab_mcp.adapters.background.starting import dial_or_start
from colab_mcp.commands.client import Client
from colab_mcp.commands.following import Follower, finished
from colab_mcp.commands.options import Parser, workspace_of
from colab_mcp.commands.telling import outcome
from colab_mcp.commands.terminal import progress, say
from colab_mcp.domain.errors import CONNECT_TOOL, BridgeError, SetupError
from colab_mcp.domain.jsontext import Json

_ABOUT = """\
Runs COMMAND in this project on Colab. Its log goes to stdout, results come home, and its exit
code is this command's. No shell reads COMMAND: for a pipe, run bash -c '...'.

example:
  colab-mcp run --gpu T4 --pull checkpoints/ -- python train.py

The server's flags, such as --account and --notify, work here too."""
# For a user who has to carry the link to a browser, perhaps on another machine.
_BY_HAND_SECONDS = 600


def run(arguments: list[str]) -> int:
    options, flags, command = _parse(arguments)
    workspace = workspace_of(options)
    if not options.workspace and workspace != Path.cwd().resolve():
        raise SetupError("this folder can't be a project: go to one, or name it with --workspace")
    if not workspace.is_dir():
        raise SetupError(f"--workspace: there is no folder {str(workspace)!r}")
    client = Client(dial_or_start(Rendezvous(workspace), Hello("run", flags)), options.tab)
    _pair(client, options)
    link = {
        "localPath": options.local_path and os.path.abspath(options.local_path),
        "remotePath": options.remote_path,
        "pull": _listed(options.pull),
        "include": _listed(options.include),
        "exclude": _listed(options.exclude),
        "setup": options.setup,
        "env": _listed(options.env),
        "prune": options.prune,
    }
    synced = finished(client, "sync_project", link, "Syncing the project")
    if synced["status"] != "ok":
        raise BridgeError(f"Nothing was started: the sync ended as {outcome(synced)}.")
    job = {
        "command": shlex.join(command),
        "secrets": options.secrets,
        "timeoutSeconds": options.timeout_seconds,
        "restarts": options.restarts,
        "releaseWhenDone": options.release_when_done,
        "holdKernel": options.hold_kernel,
    }
    return Follower(client, workspace, options).start(job)


def _pair(client: Client, options: argparse.Namespace) -> None:
    wish = {
        "notebookUrl": options.notebook,
        "gpu": options.gpu,
        "openBrowser": options.open_browser,
    }
    with progress("Pairing with Colab") as show:
        answer = client.call(CONNECT_TOOL, wish, show)
    if note := answer.get("note"):
        say(note)
    if answer["result"]:
        return
    if "link" not in answer:
        raise BridgeError(f"No tab was paired ({answer['reason']}). {answer['advice']}")
    say(f"Open this link in Chrome or Edge, and click Connect: {answer['link']}")
    say(f"In a notebook that is open already, the pairing code is {answer['pairingCode']}")
    give_up = time.monotonic() + _BY_HAND_SECONDS
    with progress("Waiting for the tab"):
        while not (status := client.call("get_status", {}))["connected"]:
            if time.monotonic() > give_up:
                raise BridgeError(f"No tab was paired. {status.get('advice', '')}")
            time.sleep(0.25)


def _listed(values: list[str] | None) -> list[str] | None:
    """An empty value turns off what the link remembers."""
    return values and [value for value in values if value]


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str], list[str]]:
    """Our options, the server's flags, and the command."""
    parser = Parser("run", _ABOUT, with_tab=True)
    parser.usage = "colab-mcp run [OPTIONS] -- COMMAND..."
    add = parser.add_argument
    switch: Json = {"action": "store_true", "default": None}
    add("--detach", **switch, help="print the job's id once it runs, and leave")
    add = parser.add_argument_group("pairing").add_argument
    add("--gpu", metavar="KIND", help="T4, L4, A100, H100, G4, TPU or any")
    add("--notebook", metavar="LINK", help="the notebook to open")
    add("--no-open-browser", dest="open_browser", action="store_false", help="print the link")
    about = "The link remembers these, and '' turns one off. Repeat one for several values."
    add = parser.add_argument_group("the project", about).add_argument
    add("--pull", action="append", metavar="PATTERN", help="results to bring home")
    add("--include", action="append", metavar="PATTERN", help="send this too")
    add("--exclude", action="append", metavar="PATTERN", help="don't send this")
    add("--setup", metavar="BASH", help="prepares each machine once")
    add("--env", action="append", metavar="NAME=VALUE", help="a variable; not for keys")
    add("--prune", action=argparse.BooleanOptionalAction, help="delete results that were rotated")
    add("--local-path", metavar="DIR", help="the folder to send; default: as before, or this")
    add("--remote-path", metavar="DIR", help="where it goes on the machine")
    add = parser.add_argument_group("the job").add_argument
    add("--secrets", action="append", metavar="NAME", help="from Colab's Secrets panel; repeatable")
    add("--timeout-seconds", type=float, metavar="N", help="stop it after this long")
    add("--restarts", type=int, metavar="N", help="how often to resume on a new machine")
    add("--release-when-done", **switch, help="release the machine once results are home")
    add("--hold-kernel", **switch, help="follow it with one unbroken cell")
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options, flags = parser.parse_known_args(arguments[:end])
    if not (command := arguments[end + 1 :]):
        parser.error("give the command after --, as in `colab-mcp run -- python train.py`")
    return options, flags, command
