"""Which commit a job's code came from."""

import os
import subprocess

import anyio

from colab_mcp.adapters.local.git_excludes import index_of, is_repository, repository_of, run_git


async def git_commit(folder: str) -> str | None:
    """The folder's commit, followed by `-dirty` if its repository has changes or untracked files.

    None outside a repository, before its first commit, or if git is missing or fails.
    """
    return await anyio.to_thread.run_sync(_commit, folder, abandon_on_cancel=True)


def _commit(folder: str) -> str | None:
    try:
        top = repository_of(os.path.realpath(folder))
        if top is None:
            return None
        commit = run_git(top, "rev-parse", "--verify", "HEAD").strip()
        return f"{commit}-dirty" if _has_changes(top) else commit
    except (OSError, subprocess.SubprocessError):
        return None


def _has_changes(top: str) -> bool:
    # With no locks, git leaves the index alone, and a commit that the user is making can't fail.
    status = ["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=dirty"]
    if run_git(top, "--no-optional-locks", *_without_own_filters(top), *status):
        return True
    # Each submodule is looked at from here, as it has a configuration and filters of its own.
    paths = (os.path.join(top, name) for name in index_of(top).submodules)
    return any(
        _has_changes(path) for path in paths if is_repository(path) and not os.path.islink(path)
    )


def _without_own_filters(top: str) -> list[str]:
    """Options that keep git from starting a program that the repository's configuration names.

    It may have come in someone's archive. The user's own filters, such as Git LFS, still run.
    """
    names = run_git(top, "config", "--local", "--includes", "--name-only", "--list").splitlines()
    return [word for name in names if name.startswith("filter.") for word in ("-c", f"{name}=")]
