"""What a sync asks of `colab_mcp.remote.entering`, and what the agent is told of its reply."""

from colab_mcp.application.files.report import SyncReport
from colab_mcp.domain.jsontext import Json

_NAMES_SHOWN = 8


class Reloads:
    """One for each link."""

    def __init__(self) -> None:
        self._failures: dict[str, str] = {}
        """Why modules could not be reloaded."""

    def is_due(self, *, for_job: bool) -> bool:
        """Whether a sync must finish in the kernel, even though no file has changed."""
        return False

    def options(self, *, move_in: bool, for_job: bool) -> Json:
        """`move_in` makes the folder the working one, even if the kernel has been there before."""
        return {"move_in": move_in, "for_job": for_job}

    def take(self, finished: Json, report: SyncReport) -> None:
        """Take in the reply of a sync's last step."""
        self._failures = finished["failures"]
        report.add("reloaded", finished["reloaded"])
        if names := finished["outdated"]:
            more = f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
            report.note(
                "These names came from code that has been renamed or deleted, and still use "
                f"the old code: {', '.join(names[:_NAMES_SHOWN])}{more}. Import or make them again."
            )
        self.remind(report)

    def remind(self, report: SyncReport) -> None:
        """Called after each cell that ran in the kernel of the last sync."""
        if failures := self._failures:
            name, why = next(iter(failures.items()))
            more = f", nor {len(failures) - 1} more" if len(failures) > 1 else ""
            report.note(
                f"The module {name} couldn't be reloaded ({why}){more}, so cells still use the old "
                "code. Fix it, or call restart_kernel."
            )
