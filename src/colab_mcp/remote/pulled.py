"""Which entries of a project a pull covers."""

import os
import re
import stat
from itertools import islice
from pathlib import Path
from typing import Any

from colab_mcp.remote.drive import mounts
from colab_mcp.remote.files import MOST_ENTRIES
from colab_mcp.remote.guarded import stays_on_the_machine
from colab_mcp.remote.selection import Entry, Found, Patterns, Selection, leads_inside, walk

Json = dict[str, Any]


class _Pulled(Selection):
    """Hidden entries and links inside a pulled folder are part of it."""

    skips_unreadable = True

    def __init__(self, filters: Json, top: str) -> None:
        super().__init__(filters)
        self._top = top
        self._is_inside = False
        """Whether the entry that is being decided on lies in a pulled folder."""

    def leaves_out(self, name: str, entry: Entry, is_folder: bool) -> bool:
        self._is_inside = "/" in name and self.includes(name, is_folder)
        is_foreign = entry.is_symlink() and not leads_inside(entry.path, self._top)
        return (
            is_foreign or entry.name == "__pycache__" or super().leaves_out(name, entry, is_folder)
        )

    def is_guarded(self, entry: Entry, is_folder: bool) -> bool:
        if stays_on_the_machine(entry, is_folder):
            return True
        return super().is_guarded(entry, is_folder) and not (
            self._is_inside and entry.name[0] == "."
        )

    def wants_link(self, name: str, entry: Entry) -> bool:
        """A pattern for a folder means a link to one too, and so does one that leads through it."""
        is_meant = self.includes(name, True) or bool(self._named.verdict(name, True))
        return self.includes(name, False) or (is_meant and not os.path.isfile(entry))

    def keeps_link(self, entry: Entry, top: str) -> bool:
        return leads_inside(entry.path, top)


def walk_results(root: str, filters: Json, left_out: list[str]) -> list[Found]:
    """With what their links lead to, since `last.ckpt` is of no use at home without that."""
    found = _walk(root, filters, left_out)
    names, given = {name for name, _, _ in found}, Patterns(filters.get("include", ()))
    targets = {
        os.path.relpath(os.path.realpath(path), os.path.realpath(root))
        for name, path, status in found
        if stat.S_ISLNK(status.st_mode)
        # A folder that only lies among the results, as a data set may, stays.
        if os.path.isfile(path) or given.verdict(name, True)
    }
    if missed := [t for t in targets - names if not any(n.startswith(f"{t}/") for n in names)]:
        rules = [(f"{re.escape(target)}/?$", True, True) for target in missed]
        left_out.clear()
        return _walk(root, filters | {"include": [*rules, *filters["include"]]}, left_out)
    return found


def _walk(root: str, filters: Json, left_out: list[str]) -> list[Found]:
    if not os.path.isdir(root):
        return []
    found = list(islice(walk(root, _Pulled(filters, root), left_out), MOST_ENTRIES + 1))
    if len(found) > MOST_ENTRIES:
        raise OSError(f"Over {MOST_ENTRIES} files match pull: narrow it, or save them to Drive")
    return [entry for entry in found if entry[0]]


def is_on_drive(path: str) -> bool:
    return any(map(Path(os.path.realpath(path)).is_relative_to, mounts()))
