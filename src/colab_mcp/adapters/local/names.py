"""Names from the Colab machine that this computer can't hold, or must not be given."""

import os
import re
import tempfile
import unicodedata
from dataclasses import dataclass
from pathlib import Path

_NOT_ON_WINDOWS = re.compile(
    r'[<>:"|?*\\\0-\x1f]|[. ]$|^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\.|$)',
    re.IGNORECASE,
)
# Windows drops trailing dots and spaces, has short names, and reads a colon as a stream.
_GIT = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE)


def is_in_git(path: Path) -> bool:
    return any(_GIT.fullmatch(segment) for segment in path.parts)


@dataclass(frozen=True)
class FileSystem:
    ignores_case: bool = False
    ignores_form: bool = False
    """Whether the composed and decomposed forms of a letter name one file."""
    has_windows_rules: bool = False
    needs_unicode: bool = False

    @classmethod
    def at(cls, folder: Path) -> "FileSystem":
        """Found by trying, since one computer can have disks of several kinds."""
        with tempfile.TemporaryDirectory(prefix=".colab-mcp-", dir=folder) as scratch:

            def holds(name: str) -> bool:
                try:
                    Path(scratch, name).touch()
                except (OSError, ValueError):
                    return False
                return True

            holds("a\u00e9")
            return cls(
                ignores_case=Path(scratch, "A\u00e9").exists(),
                ignores_form=Path(scratch, "ae\u0301").exists(),
                has_windows_rules=not holds("a?"),
                needs_unicode=not holds("a\udce9"),
            )

    def unfit(self, root: str, names: list[str]) -> set[str]:
        """Those that can't be stored, or would land on a file or folder of another name."""
        taken: dict[str, dict[str, str]] = {}

        def fits(name: str) -> bool:
            folder = root
            for segment in name.split("/"):
                if not self.holds(segment):
                    return False
                if folder not in taken:
                    there = os.listdir(folder) if os.path.isdir(folder) else ()
                    taken[folder] = {self._key(each): each for each in there}
                if taken[folder].setdefault(self._key(segment), segment) != segment:
                    return False
                folder = os.path.join(folder, segment)
            return True

        return {name for name in names if name and not fits(name)}

    def holds(self, segment: str) -> bool:
        if self.needs_unicode and re.search("[\ud800-\udfff]", segment):
            return False
        return not (self.has_windows_rules and _NOT_ON_WINDOWS.search(segment))

    def _key(self, segment: str) -> str:
        segment = unicodedata.normalize("NFD", segment) if self.ignores_form else segment
        return segment.casefold() if self.ignores_case else segment
