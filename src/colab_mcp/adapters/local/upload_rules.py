"""What stays home when a folder is uploaded."""

import functools
import os
import re
from itertools import islice
from pathlib import Path
from typing import Any, Self

from colab_mcp.adapters.local import git_excludes as git
from colab_mcp.domain.patterns import gitignore
from colab_mcp.remote.files import MOST_ENTRIES
from colab_mcp.remote.guarded import is_key, original_name
from colab_mcp.remote.selection import Entry, Found, Patterns, Selection, walk

Ignores = list[tuple[int, Patterns]]
"""Gitignore files, the innermost first, each with the length of its folder's path."""

_CACHES = {"__pycache__", "node_modules"}
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_KEY_FOLDER = re.compile(
    r"\.(ssh|gnupg|aws|azure|gcloud|kube|docker|kaggle|huggingface|secrets?)",
    re.IGNORECASE,
)
_CASE = re.IGNORECASE if git.IGNORES_CASE else 0


class UploadRules(Selection):
    """What git tracks goes, unless it is a key.

    Of the rest, this also guards keys, environments and caches, and follows gitignore files.
    """

    def __init__(self, filters: dict[str, Any], workspace: Path, follows_git: bool = True) -> None:
        super().__init__(filters)
        self._workspace = workspace
        self._follows_git = follows_git and not self.has_include
        self._ignores: Ignores = []
        self._index = git.Index()
        self._takes_untracked = True
        """False in a folder that would stay home, were it not for the tracked files in it."""

    def inside(self, name: str, path: str) -> Self:
        inner = super().inside(name, path)
        if not name or git.is_repository(path):
            inner._index, inner._takes_untracked = _index_around(path), True
            inner._ignores = _ignores_at_top(path) if self._follows_git else []
            return inner
        if self._index.has(path, True):
            is_named = self._named.verdict(name, True)
            stays_home = self._ignores_untracked(path, True) or (
                _is_clutter(path, True) and not is_named
            )
            inner._takes_untracked = not stays_home
        if self._follows_git:
            inner._ignores = _ignores_in(path, self._ignores)
        return inner

    def leaves_out(self, name: str, entry: Entry, is_folder: bool) -> bool:
        if not self._index.has(entry.path, is_folder) and self._ignores_untracked(
            entry.path, is_folder
        ):
            return True
        # This may open the file, so it comes after the rules that need only its name.
        return super().leaves_out(name, entry, is_folder) or (
            entry.is_symlink() and not self._may_follow(Path(entry).resolve())
        )

    def is_guarded(self, entry: Entry, is_folder: bool) -> bool:
        if _is_clutter(entry.path, is_folder) and not self._index.has(entry.path, is_folder):
            return True
        return bool(_KEY_FOLDER.fullmatch(entry.name)) if is_folder else _is_key(entry)

    def _ignores_untracked(self, path: str, is_folder: bool) -> bool:
        return not self._takes_untracked or _is_ignored(self._ignores, path, is_folder)

    def _may_follow(self, target: Path) -> bool:
        """A link must not carry what would stay home under its own name."""
        if not target.is_relative_to(self._workspace) or _is_key(target):
            return False
        if not self._follows_git or _index_around(str(target.parent)).has(str(target), False):
            return True
        ignores, in_ignored = _ignores_down_to(target.parent)
        return not (in_ignored or _is_ignored(ignores, str(target), False))


def walk_upload(
    top: str, filters: dict[str, Any], workspace: Path, left_out: list[str]
) -> list[Found]:
    """A folder that is named outright goes, even if git ignores all of it."""
    found = list(islice(walk(top, UploadRules(filters, workspace), left_out), MOST_ENTRIES + 1))
    # Such a folder often has a tracked `.gitkeep` or `.gitignore`, only so that it exists.
    is_empty = left_out and all(
        os.path.basename(path).startswith(".") or os.path.isdir(path) for _, path, _ in found
    )
    if is_empty and _is_ignored(_ignores_at_top(top), os.path.join(top, "\0"), False):
        left_out.clear()
        return list(
            islice(walk(top, UploadRules(filters, workspace, False), left_out), MOST_ENTRIES + 1)
        )
    return found


def _index_around(folder: str) -> git.Index:
    top = git.repository_of(folder)
    return git.index_of(top) if top else git.Index()


def _is_clutter(path: str, is_folder: bool) -> bool:
    """Whether it is hidden, a cache or an environment."""
    name = os.path.basename(path)
    if name.startswith(".") or name in _CACHES:
        return True
    return is_folder and any(os.path.exists(f"{path}/{sign}") for sign in _ENVIRONMENT_SIGNS)


def _is_key(file: Entry | Path) -> bool:
    """Trainers name results so too, as in `rng.key`, which is why only an upload goes by that."""
    return original_name(file.name).lower().endswith(".key") or is_key(file)


def _is_ignored(ignores: Ignores, path: str, is_folder: bool) -> bool:
    for start, patterns in ignores:
        if (verdict := patterns.verdict(path[start:].replace(os.sep, "/"), is_folder)) is not None:
            return verdict
    return False


def _ignores_at_top(top: str) -> Ignores:
    return _ignores_down_to(Path(top))[0]


def _ignores_down_to(folder: Path) -> tuple[Ignores, bool]:
    """The rules in force in `folder`, and whether it lies in an ignored one.

    Git never looks inside an ignored folder, so the rules from above one don't apply there.
    """
    line = [folder, *folder.parents]
    # Outside a repository, the gitignore files of all the folders above count.
    depth = next((n for n, each in enumerate(line) if git.is_repository(str(each))), len(line))
    ignores: Ignores = []
    in_ignored = False
    for each in map(str, reversed(line[: depth + 1])):
        if _is_ignored(ignores, each, True):
            ignores, in_ignored = [], True
        ignores = _ignores_in(each, ignores)
    return ignores, in_ignored


def _ignores_in(folder: str, outer: Ignores) -> Ignores:
    own = []
    excludes = git.exclude_files(folder) if git.is_repository(folder) else []
    for path in (f"{folder}/.gitignore", *map(str, excludes)):
        if os.path.isfile(path):
            own.append((len(os.path.join(folder, "")), _compiled(Path(path).read_bytes())))
    return own + outer


@functools.lru_cache(maxsize=1024)
def _compiled(content: bytes) -> Patterns:
    return Patterns(gitignore(content.decode("utf-8-sig", "surrogateescape").split("\n")), _CASE)
