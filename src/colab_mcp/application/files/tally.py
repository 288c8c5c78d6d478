"""Which of a project's results are home, and which aren't. It takes no step to find out."""

from colab_mcp.application.files.claim import Claim
from colab_mcp.application.files.report import by_folder
from colab_mcp.remote.files import FOLDER, LOG_NAME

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
    def only_there(self) -> dict[str, str | None]:
        """The listed results whose latest version isn't home, each with its `version_here`.

        That is None where no later one makes up: for an open file, such as a database, and for a
        table whose last rows are missing, since a restart goes on after them.
        """
        if not (linked := self._claim.linked):
            return {}
        link, found = linked.link, dict[str, str | None]()
        at_home = {(name, r.digest) for name, r in link.results.items()}
        at_home |= {(name, version.removesuffix("x")) for name, version in link.files.items()}
        for name, piece in linked.watch.pieces.items():
            if piece.size == FOLDER or piece.flaw == "guarded":
                continue
            if name not in link.results and name not in link.files:
                found[name] = None if piece.flaw == "open" else ""
            elif piece.flaw or (name, piece.digest) in at_home:
                continue
            elif (piece.growing or piece.offset) and not LOG_NAME.search(name):
                found[name] = None
            elif not piece.growing:
                found[name] = self.version_here(name)
        return found

    def has_matched_nothing(self, since: int = 0) -> bool:
        """Whether there is a `pull`, and the machine last listed only placeholders for it.

        A file counts if it was written `since` then, by the machine's clock.
        """
        if not ((linked := self._claim.linked) and linked.link.options.pull):
            return False
        return all(
            piece.size == FOLDER or piece.flaw == "guarded" or piece.name.endswith(_PLACEHOLDERS)
            for piece in linked.watch.pieces.values()
            if piece.modified >= since or piece.flaw == "outside"
        )

    def version_here(self, name: str) -> str:
        """The checksum of that result as it last came, or "" if none has."""
        result = self._claim.linked and self._claim.linked.link.results.get(name)
        return result.digest if result else ""

    def came_under(self, mark: str) -> list[str]:
        """The names at home of this machine's results that have that mark added to theirs."""
        if not (linked := self._claim.linked):
            return []
        own = (r for r in linked.link.results.values() if r.machine == linked.link.machine)
        return by_folder([result.home for result in own if mark in result.home])
