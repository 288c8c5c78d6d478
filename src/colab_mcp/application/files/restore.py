"""Giving a new machine the results that the old one had."""

from colab_mcp.application.files.local import Scan
from colab_mcp.application.files.report import SyncReport, by_folder
from colab_mcp.domain.project import Link
from colab_mcp.domain.results import newest_checkpoint, restorable
from colab_mcp.remote.files import FOLDER, Piece


class Restore:
    def __init__(self, link: Link, scan: Scan) -> None:
        results = {name: each for name, each in link.results.items() if name not in scan.pieces}
        here = {name: piece.digest for name, piece in scan.results.items()}
        self._going = restorable(results, here)
        self._staying = [
            name
            for name, result in results.items()
            if result.is_current and result.home in here and result.size != FOLDER
            if name not in self._going
        ]
        self._has_pull = bool(link.options.pull)
        self.pieces: list[Piece] = [
            Piece(name, 0, result.digest, modified=result.modified, link=result.link)
            if result.link
            else scan.results[result.home]._replace(name=name, modified=result.modified)
            for name, result in self._going.items()
        ]
        """The oldest first, so that a disk which keeps no times still has them in order."""
        self.homes = {name: result.home or name for name, result in self._going.items()}

    def tell(self, report: SyncReport, remote: str) -> None:
        count = sum(piece.size != FOLDER for piece in self.pieces)
        text = f"Restored the project on this machine, in {remote}"
        if count:
            text += f", with {count} result file{'s' if count > 1 else ''}."
        else:
            text += (
                ". No result was here to restore, so a run starts afresh."
                if self._has_pull
                else "."
            )
        if newest := newest_checkpoint(self._going):
            text += f" The newest whole checkpoint is {newest}."
        # A job that is restarted twice has one report, which tells of the later restore.
        report.replace("notRestored", by_folder(self._staying))
        if self._staying:
            text += (
                " Those under notRestored aren't known to make a whole checkpoint, or were changed "
                "here since they came home; upload_files sends them."
            )
        report.note(text, "restored")
