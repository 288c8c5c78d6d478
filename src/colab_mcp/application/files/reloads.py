"""What a sync asks of `colab_mcp.remote.entering`, and what the agent is told of reloads."""

from collections.abc import Iterable

from colab_mcp.application.files.report import SyncReport
from colab_mcp.domain import patterns
from colab_mcp.domain.jsontext import Json, joined
from colab_mcp.domain.project import Link
from colab_mcp.domain.setup import variables
from colab_mcp.domain.timings import Timings
from colab_mcp.remote.reloading import COMPUTED, FAILED, SAID_BY, STAYS_OLD, UNDONE


class Reloads:
    """One for each link."""

    def __init__(self) -> None:
        self._changed: list[str] = []
        """The modules that the next cell reloads."""

    def options(self, link: Link, timings: Timings, *, move_in: bool) -> Json:
        """`move_in` makes the folder the working one, even if the kernel has been there before."""
        return {
            "move_in": move_in,
            "env": variables(link.options.env),
            "pull": patterns.filters(link.options.pull) if link.options.pull else None,
            "release_delay": timings.own_release,
        }

    def take(self, finished: Json, report: SyncReport) -> None:
        """Take in the reply of a sync's last step."""
        self._changed = finished["changed"]
        for name in finished["renamed"]:
            report.note(f"A package on the machine hid your module of its name, and is now {name}.")

    def remind(self, report: SyncReport, lines: Iterable[str]) -> None:
        """After each cell or batch in the kernel of the last sync, with what it said of reloads."""
        if not any(line.startswith(FAILED) for line in lines):
            report.add("reloaded", self._changed)
            self._changed = []


def reload_line_in(record: Json) -> str | None:
    """What the kernel said of a reload in this output, if it is such a line."""
    data = record.get("data") if record.get("output_type") == "display_data" else None
    text = joined(data.get("text/plain")) if isinstance(data, dict) else ""
    is_ours = text.startswith(
        tuple(SAID_BY + each for each in (FAILED, STAYS_OLD, COMPUTED, UNDONE))
    )
    return text.removeprefix(SAID_BY) if is_ours else None
