"""A Colab machine is billed until it is released, so no command leaves one up without a word."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from colab_mcp.adapters.local.job_records import JobFiles
from colab_mcp.commands.client import Client
from colab_mcp.commands.options import to_type
from colab_mcp.commands.telling import Teller
from colab_mcp.commands.terminal import progress, say
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json

IN_COLAB = "in Colab, under Runtime > Manage sessions"


def release_machine(client: Client) -> None:
    teller = Teller()
    try:
        with progress("Releasing the machine"):
            result = client.call("release_runtime", {})
    except KeyboardInterrupt:
        say("The release was cut short, so the machine may still be up, and billed.")
        raise
    teller.conclude(teller.tell(result))


@contextmanager
def reminding_of_the_machine(client: Client, options: argparse.Namespace) -> Iterator[None]:
    """Around work on a machine. However that ends, the user hears if nothing will release it."""
    try:
        yield
    finally:
        with suppress(BridgeError):
            status = client.call("get_status", {})
            if not (status.get("runtimeReleased") or _is_left_to_jobs(status)):
                by_command = f"with `{to_type(options, 'release')}`"
                how = by_command if status["connected"] else IN_COLAB
                state = "may still be up, and billed"
                if status.get("activeRuns"):
                    state = "may stay up, and billed, after its work has ended"
                say(f"The Colab machine {state}. Release it {how}.")


def _is_left_to_jobs(status: Json) -> bool:
    """Whether the run that ends last is sure to be a job that asks for the release.

    One that has ended may yet hold it back, as for this very command's use of the kernel.
    """
    stored = JobFiles(Path(status["workspace"]))
    records = [stored.get(run["runId"]) for run in status.get("activeRuns", ())]
    releases = (
        each and each.request.get("release_when_done") and not each.ended for each in records
    )
    return bool(records) and all(releases)
