"""`colab-mcp sync`, and the options of a project's link, which `run` has too."""

import argparse
import os
import time
from collections.abc import Callable

from colab_mcp.commands.client import Client
from colab_mcp.commands.following import exit_code, synced
from colab_mcp.commands.machine import reminding_of_the_machine
from colab_mcp.commands.options import Parser, project_of
from colab_mcp.commands.pairing import add_pairing_options, deadline_for_a_click, pair, start_client
from colab_mcp.commands.telling import Teller, outcome
from colab_mcp.commands.terminal import say
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json

_ABOUT = "Sends this project's edits to Colab, and brings its results home. It may start a machine."
# The button that Colab shows before the first cell of a notebook from GitHub, as --gpu opens.
_RUN_ANYWAY = '"Run anyway"'
_CLICK = (
    f"Colab runs no cell yet. If the tab shows {_RUN_ANYWAY}, click that, and keep this terminal "
    "open until the sync has begun."
)
_BETWEEN_TRIES = 2


def sync(arguments: list[str]) -> int:
    parser = Parser("sync", _ABOUT, with_tab=True)
    parser.add_argument("--unlink", action="store_true", help="end the link; no file is deleted")
    add_pairing_options(parser)
    add_project_options(parser)
    options, flags = parser.parse_known_args(arguments)
    client = start_client(project_of(options), options, flags)
    pair(client, options)
    if options.unlink:
        teller = Teller()
        teller.conclude(teller.tell(client.call("sync_project", {"unlink": True})))
        return 0
    with reminding_of_the_machine(client, options):
        run = sync_project(client, options, Teller())
        say(f"{run['runId']}: {outcome(run)}")
    return exit_code(run)


def add_project_options(parser: Parser) -> None:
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


def sync_project(
    client: Client,
    options: argparse.Namespace,
    teller: Teller,
    on_result: Callable[[Json], object] = lambda _: None,
) -> Json:
    link = {
        "localPath": _folder(options),
        "remotePath": options.remote_path,
        "pull": _listed(options.pull),
        "include": _listed(options.include),
        "exclude": _listed(options.exclude),
        "setup": options.setup,
        "env": _listed(options.env),
        "prune": options.prune,
    }
    give_up = deadline_for_a_click(options)
    while True:
        try:
            return synced(client, link, teller, on_result)
        except BridgeError as error:
            # Once the project is linked, Colab has run a cell, and a queued job goes on by itself.
            is_held_up = _RUN_ANYWAY in str(error) and "remotePath" not in error.facts
            if not is_held_up or time.monotonic() > give_up:
                raise
        teller.say_once(_CLICK)
        time.sleep(_BETWEEN_TRIES)


def _folder(options: argparse.Namespace) -> str | None:
    if options.local_path == "":
        return str(project_of(options))
    return os.path.abspath(options.local_path) if options.local_path else None


def _listed(values: list[str] | None) -> list[str] | None:
    """An empty value turns off what the link remembers."""
    return values and [value for value in values if value]
