"""Which entries of a folder move."""

import copy
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, Self

from colab_mcp.remote.drive import mounts

Entry = os.DirEntry[str]
Found = tuple[str, str, os.stat_result]
"""A name below the root, a path, and its status."""

_JUNCTION = 0xA0000003


class Patterns:
    """Gitignore patterns, as `colab_mcp.domain.patterns` translates them. The last match wins."""

    def __init__(self, rules: Sequence[Any], flags: int = 0) -> None:
        def any_of(group: list[Any], anchored: bool) -> re.Pattern[str]:
            sources = [source for source, _, is_anchored in group if is_anchored == anchored]
            return re.compile("|".join(sources) or "(?!)", flags | re.DOTALL)

        groups = [list(group) for _, group in itertools.groupby(rules, key=lambda rule: rule[1])]
        self._groups = [(g[0][1], any_of(g, True), any_of(g, False)) for g in reversed(groups)]

    def verdict(self, name: str, is_folder: bool) -> bool | None:
        """True if a pattern matches this very entry, False if a negation does, or None."""
        if not self._groups:
            return None
        # macOS may store an accent apart from its letter. The patterns are composed too.
        name, end = unicodedata.normalize("NFC", name), "/" if is_folder else ""
        whole, last = name + end, name.rpartition("/")[2] + end
        for positive, anchored, anywhere in self._groups:
            if anywhere.match(last) or anchored.match(whole):
                return bool(positive)
        return None

    def covers(self, name: str) -> bool:
        """The pattern for the entry itself decides, or else that for the nearest folder above."""
        folders = (self.verdict(str(folder), True) for folder in PurePosixPath(name).parents[:-1])
        verdicts = (self.verdict(name, False), *folders, self.verdict(name, True))
        return next((each for each in verdicts if each is not None), False)


class Selection:
    """The rules for one folder's entries.

    Hidden entries and Drive are guarded: they move only if `include` names them. A pattern that
    starts with a wildcard names nothing, so `*.json` doesn't bring `.config/credentials.json`.
    """

    skips_unreadable = False
    """Whether a folder that can't be read is left out, rather than an error."""

    def __init__(self, filters: dict[str, Any]) -> None:
        self.has_include = bool(filters.get("include"))
        self._include = Patterns(filters.get("include", ()))
        self._exclude = Patterns(filters.get("exclude", ()))
        self._named = Patterns(filters.get("named", ()))
        self._drives = mounts()
        self.included = not self.has_include
        """Whether this folder's entries match `include` unless a negation says otherwise."""

    def inside(self, name: str, path: str) -> Self:
        """The rules for the entries of the folder `name`."""
        inner = copy.copy(self)
        inner.included = self.includes(name, True)
        return inner

    def includes(self, name: str, is_folder: bool) -> bool:
        verdict = self._include.verdict(name, is_folder) if name else None
        return self.included if verdict is None else verdict

    def leaves_out(self, name: str, entry: Entry, is_folder: bool) -> bool:
        if self._exclude.verdict(name, is_folder):
            return True
        return self.is_guarded(entry, is_folder) and not self._named.verdict(name, is_folder)

    def wants_link(self, name: str, entry: Entry) -> bool:
        return self.includes(name, False)

    def keeps_link(self, entry: Entry, top: str) -> bool:
        """Whether it moves as a link, rather than as the file that it leads to."""
        return False

    def is_guarded(self, entry: Entry, is_folder: bool) -> bool:
        if entry.name.startswith("."):
            return True
        return is_folder and bool(self._drives) and os.path.realpath(entry) in self._drives


def walk(top: str, selection: Selection, left_out: list[str]) -> Iterator[Found]:
    """Files and empty folders, in the order of their names' segments."""
    real_top = os.path.realpath(top)

    def below(folder: str, path: str, outer: Selection) -> Iterator[Found]:
        rules, is_empty = outer.inside(folder, path), True
        try:
            with os.scandir(path) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except PermissionError:
            if (rules.included and not rules.skips_unreadable) or not folder:
                raise
            left_out.append(folder)
            return
        for entry in entries:
            name = f"{folder}/{entry.name}" if folder else entry.name
            try:
                is_link = _is_link(entry)
                is_folder = not is_link and entry.is_dir()
                is_wanted = (
                    rules.wants_link(name, entry) if is_link else rules.includes(name, is_folder)
                )
                if not (is_wanted or is_folder):
                    continue
                if is_link and rules.keeps_link(entry, real_top):
                    if not rules.leaves_out(name, entry, False):
                        yield name, entry.path, entry.stat(follow_symlinks=False)
                        is_empty = False
                    continue
                is_ordinary = is_folder or (os.path.isfile(entry) if is_link else entry.is_file())
                if (
                    not is_ordinary
                    or rules.leaves_out(name, entry, is_folder)
                    or (is_link and _leads_to_hidden(entry.path, real_top))
                ):
                    left_out.extend([name] * is_wanted)
                elif is_folder:
                    for found in below(name, entry.path, rules):
                        is_empty = False
                        yield found
                else:
                    yield name, entry.path, entry.stat()
                    is_empty = False
            except FileNotFoundError:  # It went after the folder was read, as temporary files do.
                continue
        if is_empty and rules.included:
            yield folder, path, os.stat(path)

    if os.path.isdir(top):
        return below("", top, selection)
    return iter([("", top, os.stat(top))])


def leads_inside(link: str, top: str) -> bool:
    """Whether a link stays below `top`, also as it is written, which is how it moves."""
    written = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
    targets = (os.path.join(target, "") for target in (written, os.path.realpath(link)))
    return all(target.startswith(os.path.join(top, "")) for target in targets)


def _is_link(entry: Entry) -> bool:
    """To Python, a junction on Windows is a plain folder."""
    status = entry.stat(follow_symlinks=False) if os.name == "nt" else None
    return entry.is_symlink() or getattr(status, "st_reparse_tag", 0) == _JUNCTION


def _leads_to_hidden(link: str, top: str) -> bool:
    """Hidden folders that hold both the link and its target, such as a cache, don't count."""
    pairs = itertools.zip_longest(os.path.realpath(link).split(os.sep), top.split(os.sep))
    own = itertools.dropwhile(lambda pair: pair[0] == pair[1], pairs)
    return any(segment and segment.startswith(".") for segment, _ in own)
