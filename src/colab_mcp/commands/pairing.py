"""`colab-mcp connect`, and the first half of every command that needs a paired tab."""

import argparse
import time
from contextlib import suppress
from pathlib import Path

from colab_mcp.adapters.background.address import Rendezvous
from colab_mcp.adapters.background.hello import Hello
from colab_mcp.adapters.background.starting import dial_or_start
from colab_mcp.commands.client import Client
from colab_mcp.commands.options import Parser, project_of, variable
from colab_mcp.commands.status import advice_on_jobs
from colab_mcp.commands.telling import advise
from colab_mcp.commands.terminal import pause, progress, say
from colab_mcp.commands.wording import for_a_person
from colab_mcp.domain.errors import CONNECT_TOOL, BridgeError
from colab_mcp.domain.jsontext import Json

# A person may have to sign in first, or carry the link to a browser on another machine.
_PATIENCE_SECONDS = 600
_LOOK_EVERY = 0.25
# The advice has this when only the user can pick the GPU. A cell would start a machine without it.
_CHOSEN_BY_HAND = "before any cell runs"


def connect(arguments: list[str]) -> int:
    parser = Parser(
        "connect",
        "Pairs a Colab tab. It runs no cell, unless to find a job that lost that tab.",
        with_tab=True,
    )
    add_pairing_options(parser)
    options, flags = parser.parse_known_args(arguments)
    pair(client := start_client(project_of(options), options, flags), options)
    for line in ("A tab is paired.", *advice_on_jobs(client.call("get_status", {}))):
        say(line)
    return 0


def add_pairing_options(parser: Parser, *, opens_browser: bool = True) -> None:
    add = parser.add_argument_group("pairing").add_argument
    add("--gpu", metavar="KIND", help="T4, L4, A100, H100, G4, TPU or any")
    add("--notebook", metavar="LINK", help="the notebook to open")
    add(
        "--open-browser",
        action=argparse.BooleanOptionalAction,
        default=opens_browser,
        help="open the link, or print it with a code for a tab that is open already",
    )
    add(
        "--connect-timeout",
        type=float,
        metavar="N",
        default=variable("connect_timeout"),
        help=f"seconds to wait for your click; default: {_PATIENCE_SECONDS}",
    )


def start_client(workspace: Path, options: argparse.Namespace, flags: list[str]) -> Client:
    """`flags` are the server's. This starts the background process if there is none."""
    if options.connect_timeout is not None:
        flags = [*flags, f"--connect-timeout={options.connect_timeout}"]
    return Client(dial_or_start(Rendezvous(workspace), Hello("run", flags)), options.tab)


def deadline_for_a_click(options: argparse.Namespace) -> float:
    return time.monotonic() + float(options.connect_timeout or _PATIENCE_SECONDS)


def pair(client: Client, options: argparse.Namespace) -> None:
    give_up = deadline_for_a_click(options)
    wish = {
        "notebookUrl": options.notebook,
        "gpu": options.gpu,
        "openBrowser": options.open_browser,
    }
    was_paired = options.gpu and _is_paired(client)
    with progress("Pairing with Colab") as show:
        answer = client.call(CONNECT_TOOL, wish, show)
    advise(answer.get("note"))
    if not answer["result"]:
        _wait_for_the_tab(client, answer, give_up)
    if not was_paired and _CHOSEN_BY_HAND in answer.get("note", ""):
        pause("once the notebook is set to that")


def _is_paired(client: Client) -> bool:
    with suppress(BridgeError):  # The name in --tab may be new.
        return bool(client.call("get_status", {})["connected"])
    return False


def _wait_for_the_tab(client: Client, answer: Json, give_up: float) -> None:
    if "link" in answer:
        say(f"Open this link in Chrome or Edge, and click Connect: {answer['link']}")
        say(
            "Or in a notebook that is open already, press Ctrl+Shift+P, choose "
            f'"Connect to a local Colab MCP server", and paste {answer["pairingCode"]}'
        )
    elif answer["reason"] == "no_contact" and time.monotonic() < give_up:
        advise(answer["advice"])
    else:
        raise _not_paired(answer["reason"], answer["advice"])
    # The link works only while the process lives, and with no tab that is only while we stay.
    with progress("Waiting for the tab"):
        while not (status := client.call("get_status", {}))["connected"]:
            if time.monotonic() > give_up:
                raise _not_paired(status.get("reason", "no_contact"), status.get("advice", ""))
            time.sleep(_LOOK_EVERY)


def _not_paired(reason: str, advice: str) -> BridgeError:
    if reason in ("no_contact", "no_browser", "manual"):  # Their advice is to use the link.
        advice = "The link ends with this command: try again for a new one."
    return BridgeError(f"No tab was paired ({reason}). {for_a_person(advice)}")
