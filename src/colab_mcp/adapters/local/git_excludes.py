"""What git knows of a folder: the files that it tracks, and where its other ignore rules are."""

import functools
import os
import shutil
import subprocess
import sys
import time
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

IGNORES_CASE = sys.platform in ("darwin", "win32")
"""Git ignores letter case where the usual file system does."""

# One sync lists the folder several times, and starting git is slow on Windows.
_REMEMBERED_SECONDS = 5
_SUBMODULE_MODE = "160000"


class Index:
    """What one repository tracks, by names below its top, with forward slashes."""

    def __init__(self, top: str = "", files: Iterable[str] = (), submodules: Iterable[str] = ()):
        self.files, self.submodules = list(files), list(submodules)
        self._start = len(os.path.join(top, ""))
        parents = {name.rpartition("/")[0] for name in self.files} | set(self.submodules)
        folders = parents | {str(up) for name in parents for up in PurePosixPath(name).parents}
        self._entries = {(_folded(name), False) for name in self.files}
        self._entries |= {(_folded(name), True) for name in folders}

    def has(self, path: str, is_folder: bool) -> bool:
        """A folder counts if it is a submodule, or if something in it is tracked."""
        return (_folded(path[self._start :].replace(os.sep, "/")), is_folder) in self._entries


UNREAD = Index()
"""That of a repository which git refuses, as another user's, or of any if git is missing."""


def tracked(folder: str) -> set[str]:
    """The files that git tracks in `folder` and its submodules, by names with forward slashes.

    There are none outside a repository, without git, or in a repository that git refuses to read.
    """
    top = repository_of(folder)
    if top is None:
        return set()
    index = index_of(top)
    names = set(index.files)
    for submodule in index.submodules:
        path = os.path.normpath(os.path.join(top, submodule))
        if is_repository(path) and not os.path.islink(path):
            names |= {f"{submodule}/{name}" for name in tracked(path)}
    prefix = "".join(f"{part}/" for part in Path(folder).relative_to(top).parts)
    return {name.removeprefix(prefix) for name in names if name.startswith(prefix)}


def is_repository(folder: str) -> bool:
    """Whether it is the top of a repository, a submodule or a worktree."""
    return os.path.exists(os.path.join(folder, ".git"))


def repository_of(folder: str) -> str | None:
    """The top of the innermost repository that holds `folder`."""
    return next(filter(is_repository, map(str, [Path(folder), *Path(folder).parents])), None)


def index_of(top: str) -> Index:
    """Git is asked again only when its index file has changed, so most syncs start no process."""
    try:
        status = (_git_folder(top) / "index").stat()
        return _read_index(top, (status.st_ino, status.st_size, status.st_mtime_ns))
    except (OSError, subprocess.SubprocessError):
        return UNREAD if (_git_folder(top) / "index").is_file() else Index()


def exclude_files(top: str) -> list[Path]:
    """A repository's ignore files beside `.gitignore`, the strongest first. They may not exist."""
    git = _git_folder(top)
    with suppress(OSError):  # A worktree's folder points on to that of the main repository.
        git /= os.fsdecode((git / "commondir").read_bytes()).strip()
    return [git / "info/exclude", _global_excludes(top, time.monotonic() // _REMEMBERED_SECONDS)]


def _git_folder(top: str) -> Path:
    git = Path(top, ".git")
    with suppress(OSError):  # In a submodule or a worktree, it is a file that points to the folder.
        return Path(top, os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip())
    return git


@functools.lru_cache(maxsize=64)
def _read_index(top: str, _version: tuple[int, int, int]) -> Index:
    files: list[str] = []
    submodules: list[str] = []
    for line in run_git(top, "ls-files", "--stage", "-z").split("\0")[:-1]:
        (submodules if line.startswith(_SUBMODULE_MODE) else files).append(line.partition("\t")[2])
    return Index(top, files, submodules)


@functools.lru_cache(maxsize=256)
def _global_excludes(top: str, _period: float) -> Path:
    """Git is asked, because its configuration is spread over files that include each other."""
    with suppress(OSError, subprocess.SubprocessError):
        return Path(top, run_git(top, "config", "--path", "core.excludesFile").strip())
    home = os.environ.get("HOME") or Path.home()
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path(home, ".config"), "git/ignore")


def run_git(top: str, *arguments: str) -> str:
    git = shutil.which("git")
    # Windows looks in the working folder first, where a download could have put a `git.exe`.
    if not (git and os.path.isabs(git)):
        raise FileNotFoundError("git")
    # A git hook that starts the bridge sets these, and they would point git at its own repository.
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in elsewhere}
    # A repository's configuration can name programs that reading the index would start: a file
    # system monitor, and the transport that fetches what a partial clone lacks.
    printed = subprocess.check_output(
        [git, "-C", top, "-c", "core.fsmonitor=", *arguments],
        env=environment | {"GIT_ALLOW_PROTOCOL": "none"},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        timeout=20,
    )
    return os.fsdecode(printed)


def _folded(name: str) -> str:
    """On macOS, git composes an accent with its letter, and the disk may keep them apart."""
    return unicodedata.normalize("NFC", name.lower() if IGNORES_CASE else name)
