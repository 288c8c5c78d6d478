"""`colab-mcp` with no subcommand: the stdio server."""

import argparse
import signal
import sys

from colab_mcp.adapters.background.address import Rendezvous
from colab_mcp.adapters.background.channel import Channel
from colab_mcp.adapters.background.hello import Hello
from colab_mcp.adapters.background.relay import Relay, leave
from colab_mcp.adapters.background.starting import dial_or_start
from colab_mcp.commands.options import Parser, variable, workspace_of
from colab_mcp.domain.errors import CannotShare

_TRUE = ("1", "on", "t", "true", "y", "yes")


def serve(arguments: list[str]) -> int:
    options = _glance_at(arguments)
    if options.help or not (options.background and options.enable_proxy):
        return _serve_alone(arguments, None)
    rendezvous = Rendezvous(workspace_of(options))

    def redial() -> Channel:
        # The hello is made anew each time, since the code may have been upgraded in between.
        return dial_or_start(rendezvous, Hello("agent", arguments))

    try:
        channel = redial()
    except CannotShare as why:
        return _serve_alone(arguments, str(why))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, leave)
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:
        Relay(redial, output).run(channel, sys.stdin.buffer)
    return 0


def _glance_at(arguments: list[str]) -> argparse.Namespace:
    """Only what decides who serves. That process checks the rest, and any doubtful value."""
    parser = Parser("")
    parser.add_argument("-h", "--help", action="store_true")
    for setting, names in (
        ("background", ["--background"]),
        ("enable_proxy", ["--enable-proxy", "-p"]),
    ):
        is_on = (variable(setting) or "on").lower() in _TRUE
        parser.add_argument(*names, action=argparse.BooleanOptionalAction, default=is_on)
    return parser.parse_known_args(arguments)[0]


def _serve_alone(arguments: list[str], why: str | None) -> int:
    from colab_mcp.commands.alone import serve_alone

    return serve_alone(arguments, why)
