"""What a sync asks of `colab_mcp.remote.entering`, and what the agent is told of reloads."""

from collections.abc import Iterable

from colab_mcp.application.files.report import SyncReport
from colab_mcp.domain.jsontext import Json, joined
from colab_mcp.remote.reloading import FAILED, SAID_BY, STAYS_OLD


class Reloads:
    """One for each link."""

    def __init__(self) -> None:
        self._changed: list[str] = []
        """The modules that the next cell reloads."""

    def is_due(self, *, for_job: bool) -> bool:
        """Whether a sync must finish in the kernel, even though no file has changed."""
        return False

    def options(self, *, move_in: bool, for_job: bool) -> Json:
        """`move_in` makes the folder the working one, even if the kernel has been there before."""
        return {"move_in": move_in}

    def take(self, finished: Json, report: SyncReport) -> None:
        """Take in the reply of a sync's last step."""
        self._changed = finished["changed"]
        for name in finished["renamed"]:
            report.note(f"A package on the machine hid your module of its name, and is now {name}.")

    def remind(self, report: SyncReport, outputs: Iterable[Json]) -> None:
        """Called with the outputs of each cell or batch that ran in the kernel of the last sync."""
        lines = [line for record in outputs if (line := reload_line_in(record))]
        for line in lines:
            report.note(line)
        if not any(line.startswith(FAILED) for line in lines):
            report.add("reloaded", self._changed)
            self._changed = []


def reload_line_in(record: Json) -> str | None:
    """What the kernel said of a reload in this output, if it is such a line."""
    data = record.get("data") if record.get("output_type") == "display_data" else None
    text = joined(data.get("text/plain")) if isinstance(data, dict) else ""
    is_ours = text.startswith((SAID_BY + FAILED, SAID_BY + STAYS_OLD))
    return text.removeprefix(SAID_BY) if is_ours else None
