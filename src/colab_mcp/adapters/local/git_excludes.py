"""Where git keeps the ignore rules that aren't in a `.gitignore` file."""

import functools
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

# One sync lists the folder several times, and starting git is slow on Windows.
_REMEMBERED_SECONDS = 5


def exclude_files(folder: str) -> list[Path]:
    """The strongest first, or none unless `folder` is a repository's top. They may not exist."""
    if not os.path.exists(dot_git := os.path.join(folder, ".git")):
        return []
    own = _shared_git_folder(Path(dot_git)) / "info/exclude"
    return [own, _global_excludes(folder, time.monotonic() // _REMEMBERED_SECONDS)]


def _shared_git_folder(git: Path) -> Path:
    """In a submodule or a worktree, `.git` is a file that points to the folder.

    A worktree's folder then points on to that of the main repository.
    """
    with suppress(OSError):
        git = git.parent / os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip()
        git /= os.fsdecode((git / "commondir").read_bytes()).strip()
    return git


@functools.lru_cache(maxsize=256)
def _global_excludes(repository: str, _period: float) -> Path:
    """Git is asked, because its configuration is spread over files that include each other."""
    # Windows looks in the working folder first, where a download could have put a `git.exe`.
    if (git := shutil.which("git")) and os.path.isabs(git):
        with suppress(OSError, subprocess.SubprocessError):
            named = subprocess.check_output(
                [git, "-C", repository, "config", "--path", "core.excludesFile"],
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=5,
            )
            return Path(repository, os.fsdecode(named).strip())
    home = os.environ.get("HOME") or Path.home()
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path(home, ".config"), "git/ignore")
