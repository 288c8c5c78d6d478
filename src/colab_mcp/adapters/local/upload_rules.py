"""What stays home when a folder is uploaded."""

import functools
import os
import re
import sys
from itertools import islice
from pathlib import Path
from typing import Any, Self

from colab_mcp.adapters.local.git_excludes import exclude_files
from colab_mcp.domain.patterns import gitignore
from colab_mcp.remote.files import MOST_ENTRIES
from colab_mcp.remote.selection import Entry, Found, Patterns, Selection, walk

Ignores = list[tuple[int, Patterns]]
"""Gitignore files, the innermost first, each with the length of its folder's path."""

_CACHES = {"__pycache__", "node_modules"}
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_KEY_NAME = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)[\w-]*|rclone\.conf|_netrc"
    r"|(kaggle|token|(application_default_)?credentials|(client_secret|service[-_]?account).*)\.json"
    r"|.*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|env)|.*accesskeys\.csv",
    re.IGNORECASE,
)
# What browsers, file managers and editors add to the name of a copy.
_COPY_MARK = re.compile(r" ?\(\d+\)|( -)? copy( \d+)?|(\.(bak|old|orig)|~)$", re.IGNORECASE)
_KEY_CONTENT = re.compile(
    rb'-----BEGIN [A-Z ]*PRIVATE KEY|"type"\s*:\s*"(service_account|authorized_user)"'
    rb"|aws_secret_access_key\s*=\s*[\w/+]{40}"
)
_LARGEST_KEY = 16_384
# Git ignores letter case where the usual file system does.
_CASE = re.IGNORECASE if sys.platform in ("darwin", "win32") else 0


class UploadRules(Selection):
    """Also guards keys, environments and caches, and follows gitignore files."""

    def __init__(self, filters: dict[str, Any], workspace: Path, follows_git: bool = True) -> None:
        super().__init__(filters)
        self._workspace = workspace
        self._follows_git = follows_git and not self.has_include
        self._ignores: Ignores = []

    def inside(self, name: str, path: str) -> Self:
        inner = super().inside(name, path)
        if self._follows_git:
            inner._ignores = _ignores_in(path, self._ignores) if name else _ignores_at_top(path)
        return inner

    def leaves_out(self, name: str, entry: Entry, is_folder: bool) -> bool:
        return (
            _is_ignored(self._ignores, entry.path, is_folder)
            # This may open the file, so it comes after the rules that need only its name.
            or super().leaves_out(name, entry, is_folder)
            or (entry.is_symlink() and not self._may_follow(Path(entry).resolve()))
        )

    def is_guarded(self, entry: Entry, is_folder: bool) -> bool:
        if entry.name.startswith(".") or entry.name in _CACHES:
            return True
        if is_folder:
            return any(os.path.exists(f"{entry.path}/{sign}") for sign in _ENVIRONMENT_SIGNS)
        return _is_key(entry)

    def _may_follow(self, target: Path) -> bool:
        """A link must not carry what would stay home under its own name."""
        if not target.is_relative_to(self._workspace) or _is_key(target):
            return False
        if not self._follows_git:
            return True
        ignores, in_ignored = _ignores_down_to(target.parent)
        return not (in_ignored or _is_ignored(ignores, str(target), False))


def walk_upload(
    top: str, filters: dict[str, Any], workspace: Path, left_out: list[str]
) -> list[Found]:
    """A folder that is named outright goes, even if git ignores all of it."""
    found = list(islice(walk(top, UploadRules(filters, workspace), left_out), MOST_ENTRIES + 1))
    is_empty = left_out and all(os.path.isdir(path) for _, path, _ in found)
    if is_empty and _is_ignored(_ignores_at_top(top), os.path.join(top, "\0"), False):
        left_out.clear()
        return list(
            islice(walk(top, UploadRules(filters, workspace, False), left_out), MOST_ENTRIES + 1)
        )
    return found


def _is_key(file: Entry | Path) -> bool:
    if _KEY_NAME.fullmatch(_COPY_MARK.sub("", file.name)):
        return True
    if "." in file.name and not file.name.endswith((".json", ".txt")):
        return False
    status = file.stat()
    return status.st_size <= _LARGEST_KEY and _holds_key(
        os.fspath(file), status.st_size, status.st_mtime_ns
    )


@functools.lru_cache(maxsize=2**16)
def _holds_key(path: str, size: int, modified: int) -> bool:
    with open(path, "rb") as file:
        return bool(_KEY_CONTENT.search(file.read(size)))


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
    depth = next((n for n, each in enumerate(line) if (each / ".git").exists()), len(line))
    ignores: Ignores = []
    in_ignored = False
    for each in map(str, reversed(line[: depth + 1])):
        if _is_ignored(ignores, each, True):
            ignores, in_ignored = [], True
        ignores = _ignores_in(each, ignores)
    return ignores, in_ignored


def _ignores_in(folder: str, outer: Ignores) -> Ignores:
    own = []
    for path in (f"{folder}/.gitignore", *map(str, exclude_files(folder))):
        if os.path.isfile(path):
            own.append((len(os.path.join(folder, "")), _compiled(Path(path).read_bytes())))
    return own + outer


@functools.lru_cache(maxsize=1024)
def _compiled(content: bytes) -> Patterns:
    return Patterns(gitignore(content.decode("utf-8-sig", "surrogateescape").split("\n")), _CASE)
