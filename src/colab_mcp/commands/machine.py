"""A Colab machine is billed until it is released, so no command leaves one up without a word."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from colab_mcp.commands.client import Client
from colab_mcp.commands.options import to_type
from colab_mcp.commands.telling import Teller
from colab_mcp.commands.terminal import progress, say
from colab_mcp.domain.errors import BridgeError

IN_COLAB = "in Colab, under Runtime > Manage sessions"


def release_machine(client: Client) -> None:
    teller = Teller()
    with progress("Releasing the machine"):
        result = client.call("release_runtime", {})
    teller.conclude(teller.tell(result))


@contextmanager
def reminding_of_the_machine(client: Client, options: argparse.Namespace) -> Iterator[None]:
    """Around work on a machine. However that ends, the user hears if the machine is left idle."""
    try:
        yield
    finally:
        with suppress(BridgeError):
            status = client.call("get_status", {})
            if not (status.get("runtimeReleased") or status.get("activeRuns")):
                by_command = f"with `{to_type(options, 'release')}`"
                how = by_command if status["connected"] else IN_COLAB
                say(f"The Colab machine may still be up, and billed. Release it {how}.")
