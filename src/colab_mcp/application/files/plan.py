"""What one upload or download will move, and how its result tells of each file."""

from collections.abc import Mapping
from pathlib import PurePath

from colab_mcp.application.files.move import Move, Tally
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.reconcile import TRANSFER, Synced, reconcile
from colab_mcp.remote.files import FOLDER, MOST_ENTRIES, Piece

_NAMES_SHOWN = 20
_ADVICE = {
    "kept": "A kept file was changed at the destination; to replace it, name that file alone.",
    "changing": "A changing file was being written, and was not moved: repeat the call later.",
    "unfit": "Some names were left out because they can't be written on this computer.",
    "notMoved": "Those under notMoved can't be read, or are each over the limit: use Google Drive.",
    "nothing": "No file was selected; include takes files that are left out by default.",
}


def listed(listing: Json, most_bytes: int) -> Json:
    """A survey with its pieces as `Piece`s, or the refusal of one that is too large."""
    if largest := listing.get("largest"):
        names = ", ".join(
            f"{name or 'the file'} ({size / 2**20:.0f} MiB"
            + (f", {count} files)" if count > 1 else ")")
            for name, size, count in largest
        )
        raise BridgeError(
            f"Nothing was moved: this is over the limit of {most_bytes >> 20} MiB or "
            f"{MOST_ENTRIES} files. The largest: {names}. Leave those out, or move them through "
            "Google Drive (drive.mount in a cell)."
        )
    return listing | {"pieces": [Piece._make(piece) for piece in listing["pieces"]]}


class Plan:
    """Made from the source's listing and the destination's comparison. It may refuse them."""

    def __init__(
        self, listing: Json, comparison: Json, last: Mapping[str, Synced], overwrite: bool
    ) -> None:
        self.source_root: str = listing["root"]
        self.target_root: str = comparison["root"]
        self.pieces: list[Piece] = []
        self.identical: list[Piece] = []
        self._left_out: list[str] = listing["left_out"]
        self._is_empty = not listing["pieces"] or (
            bool(self._left_out) and all(piece.size == FOLDER for piece in listing["pieces"])
        )
        self._kept: list[str] = []
        self._unfit: list[str] = []
        self._unmoved: list[str] = listing.get("unmoved", [])
        blocked, differing = [], []
        rows = list(zip(listing["pieces"], comparison["states"], strict=True))
        versions = {piece.name: piece.digest for piece, _ in rows}
        theirs = {piece.name: state[2] for piece, state in rows}
        self._changes, actions, self.synced = reconcile(last, versions, theirs, TRANSFER)
        for piece, (state, have, there) in rows:
            if state == "differs":
                differing.append(piece.name)
            if state == "same":
                self.identical += [piece] * (piece.size != FOLDER)
            elif state == "unfit":
                self._unfit.append(piece.name)
            elif state == "blocked":
                blocked.append(piece.name)
            # A file that is named outright has no name below the root, and is never kept.
            elif piece.name and actions[piece.name] == "keep":
                self._kept.append(piece.name)
            else:
                self.pieces.append(piece._replace(offset=have, replaces=there))
        if "" in self._unfit:
            raise BridgeError(
                f"Nothing was moved: {self.target_root!r} can't be written on this computer, or "
                "would land on a file of another name. Give another localPath."
            )
        if blocked:
            raise BridgeError(
                f"Nothing was moved: a folder is where a file should go, or the reverse, at "
                f"{self._some(blocked)}. Give the full path that it should get; or, to put "
                "a file into a folder, end the folder's path with /."
            )
        if differing and not overwrite:
            raise BridgeError(
                f"Nothing was moved: the destination already has different content at "
                f"{self._some(differing)}. Pass overwrite=true, or another path."
            )

    def facts(self, move: Move, run_id: str, trouble: str) -> Json:
        tally = move.tally
        facts: Json = {"files": len(tally.files), "bytes": tally.bytes}
        if move.pending:
            facts["totalBytes"] = tally.bytes + move.bytes_left
        facts["skipped"] = len(self.identical)
        if resumed := sum(piece.offset for piece in self.pieces):
            facts["resumedAtBytes"] = resumed
        for key, names in self._lists(tally).items():
            if names:
                more = len(names) - _NAMES_SHOWN
                cut = [f"[... {more} more: read_cell cellId={run_id}]"] * (more > 0)
                facts[key] = names[:_NAMES_SHOWN] + cut
        applies = {"unfit": self._unfit, "nothing": self._is_empty} | facts
        advice = [text for key, text in _ADVICE.items() if applies.get(key)]
        if advice or trouble:
            facts["advice"] = " ".join([*advice, trouble]).strip()
        return facts

    def details(self, tally: Tally) -> str:
        """Every list in full."""
        lists = self._lists(tally) | {"identical": [self._shown(p.name) for p in self.identical]}
        labels = {
            "leftOut": "left out",
            "perhapsReplaced": "perhaps replaced",
            "notMoved": "not moved",
        }
        return "".join(f"{labels.get(k, k)}: {name}\n" for k in lists for name in lists[k])

    def _lists(self, tally: Tally) -> dict[str, list[str]]:
        lists = {
            "replaced": self._replacing(tally.arrived),
            "perhapsReplaced": self._replacing(tally.unanswered),
            "kept": self._kept + tally.kept,
            "changing": tally.changing,
            "growing": [piece.name for piece in tally.arrived if piece.growing],
            "notMoved": self._unmoved + tally.unmoved,
            "leftOut": self._unfit + self._left_out,
        }
        return {key: [self._shown(name) for name in names] for key, names in lists.items()}

    def _replacing(self, pieces: list[Piece]) -> list[str]:
        """First those that took the place of content which the source never had."""
        pieces = [piece for piece in pieces if piece.replaces not in (None, piece.digest)]
        pieces.sort(key=lambda piece: self._changes[piece.name] == "edited")
        return [piece.name for piece in pieces]

    def _shown(self, name: str) -> str:
        return name or PurePath(self.target_root).name

    def _some(self, names: list[str]) -> str:
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        return ", ".join(repr(f"{self.target_root}/{n}".rstrip("/")) for n in names[:5]) + more
