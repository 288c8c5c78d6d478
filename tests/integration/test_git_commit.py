import os
import subprocess

import pytest

from colab_mcp.adapters.local.git_commit import git_commit
from tests.harness import write


def git(folder, *arguments):
    options = ["-c", "user.name=t", "-c", "user.email=t@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *options, *arguments], cwd=folder, text=True).strip()


def commit(folder, files):
    write(folder, files)
    for step in (["init", "-q"], ["add", "--no-warn-embedded-repo", "."], ["commit", "-qm", "x"]):
        git(folder, *step)
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def head(workspace):
    commit(workspace / "module", {"m.py": b"m"})
    return commit(
        workspace, {"src/a.py": b"a", ".gitignore": b"out", ".gitattributes": b"* filter=f"}
    )


@pytest.mark.parametrize(
    ("written", "mark"),
    [("out/model", ""), ("src/a.py", "-dirty"), ("new.py", "-dirty"), ("module/m.py", "-dirty")],
)
async def test_the_commit_is_marked_if_the_tree_differs(workspace, head, written, mark):
    write(workspace, {written: b"changed"})
    assert await git_commit(str(workspace / "src")) == head + mark


async def test_there_is_none_without_a_repository_a_commit_or_git(workspace, monkeypatch):
    assert await git_commit(str(workspace)) is None
    git(workspace, "init", "-q")
    assert await git_commit(str(workspace)) is None
    commit(workspace, {"a": b""})
    monkeypatch.setenv("PATH", "")
    assert await git_commit(str(workspace)) is None


async def test_it_writes_nothing_and_starts_none_of_the_repositorys_programs(workspace, head):
    git(workspace, "config", "filter.f.clean", "touch out; cat")
    git(workspace, "config", "filter.f.required", "true")
    os.utime(workspace / "src/a.py", (1, 1))
    index = (workspace / ".git/index").read_bytes()
    assert await git_commit(str(workspace)) == head
    assert not (workspace / "out").exists()
    assert (workspace / ".git/index").read_bytes() == index
