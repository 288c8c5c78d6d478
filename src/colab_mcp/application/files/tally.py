"""Which of a project's results are home, and which aren't. It takes no step to find out."""

from colab_mcp.application.files.claim import Claim
from colab_mcp.application.files.report import by_folder
from colab_mcp.remote.files import FOLDER

NOTHING_MATCHED = "Nothing on the machine matches pull."
_PLACEHOLDERS = ("/.keep", "/README.md")


class Tally:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim

    @property
    def checkpoint(self) -> str | None:
        """The newest whole one at home, as of the last sync."""
        return linked.watch.newest if (linked := self._claim.linked) else None

    @property
    def cannot_come(self) -> list[str]:
        """The results that no pull brings, as of the last one."""
        return by_folder(list(linked.watch.cannot_come)) if (linked := self._claim.linked) else []

    @property
    def never_came(self) -> dict[str, bool]:
        """The listed results of which no version has come home, and whether each was open."""
        if not (linked := self._claim.linked):
            return {}
        came = linked.link.results.keys() | linked.link.files.keys()
        listed = (piece for piece in linked.watch.pieces.values() if piece.size != FOLDER)
        return {
            p.name: p.flaw == "open" for p in listed if p.flaw != "guarded" and p.name not in came
        }

    @property
    def has_matched_nothing(self) -> bool:
        """Whether there is a `pull`, and the machine last listed only placeholders for it."""
        if not ((linked := self._claim.linked) and linked.link.options.pull):
            return False
        return all(
            piece.size == FOLDER or piece.flaw == "guarded" or piece.name.endswith(_PLACEHOLDERS)
            for piece in linked.watch.pieces.values()
        )

    def has_come(self, name: str) -> bool:
        return bool((linked := self._claim.linked) and name in linked.link.results)

    def came_under(self, mark: str) -> list[str]:
        """The names at home of this machine's results that have that mark added to theirs."""
        if not (linked := self._claim.linked):
            return []
        own = (r for r in linked.link.results.values() if r.machine == linked.link.machine)
        return by_folder([result.home for result in own if mark in result.home])
