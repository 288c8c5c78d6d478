import os
import shutil
import subprocess

import pytest

from colab_mcp.adapters.local.git_excludes import tracked
from tests.harness import write
from tests.unit.test_upload_rules import sent

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git makes the repositories")


def git(folder, *arguments):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


def repository(top, committed, ignore="", untracked=()):
    write(top, dict.fromkeys(committed, b""))
    git(top, "init")
    git(top, "add", "--force", ".")
    git(top, "commit", "--message", "first")
    write(top, dict.fromkeys(untracked, b"") | {".gitignore": ignore.encode()})


def test_what_git_tracks_goes_and_its_untracked_neighbours_stay(tmp_path):
    committed = {".project-root", "kit/data/loader.py", ".ci/a/run", "node_modules/x.js", "é 1.log"}
    neighbours = [".local", "kit/data/big.bin", "kit/data/raw/x", ".ci/a/mine", "node_modules/y.js"]
    repository(tmp_path, committed, "data/\n*.log", [*neighbours, "2.log", "new.py"])
    assert sent(tmp_path) == committed | {"new.py"}
    assert sent(tmp_path / "kit", tmp_path) == {"data/loader.py"}
    assert (tracked(str(tmp_path)), tracked(str(tmp_path / "kit"))) == (
        committed,
        {"data/loader.py"},
    )
    assert sent(tmp_path, exclude=["data/", ".*", "*.js", "*.log"]) == {"new.py"}
    assert sent(tmp_path, include=[".ci/"]) == {".ci/a/run", ".ci/a/mine"}


def test_a_change_to_the_index_counts_at_once(tmp_path):
    repository(tmp_path, [".a"], untracked=[".b"])
    assert sent(tmp_path) == {".a"}
    git(tmp_path, "add", ".b")
    git(tmp_path, "rm", "--cached", ".a")
    assert sent(tmp_path) == {".b"}


def test_a_key_stays_home_though_it_is_tracked(tmp_path):
    keys = [".env", ".env.production", ".netrc", ".aws/config", "tls.pem", ".hf_token", ".secrets"]
    write(tmp_path, {".deploy": b"-----BEGIN OPENSSH PRIVATE KEY-----\n"})
    repository(tmp_path, [*keys, ".env.example", ".python-version"])
    assert sent(tmp_path) == {".env.example", ".python-version"}
    assert sent(tmp_path, include=[".env"]) == {".env"}


def test_a_submodule_follows_its_own_rules(tmp_path):
    top, inner = tmp_path / "top", tmp_path / "top/third_party/lib"
    repository(tmp_path / "lib", ["data/a.py", ".version"])
    repository(top, ["main.py"], "data/\nthird_party/\n*.txt")
    git(top, "-c", "protocol.file.allow=always", "submodule", "add", "-f", "../lib", str(inner))
    write(inner, {".gitignore": b"*.o", "a.o": b"", "new.txt": b"", "../stray.py": b""})
    committed = {"main.py", ".gitmodules", "third_party/lib/data/a.py", "third_party/lib/.version"}
    assert tracked(str(top)) == committed
    assert sent(top) == committed | {"third_party/lib/new.txt"}


def test_a_worktree_has_its_own_index(tmp_path):
    repository(tmp_path / "main", [".a", ".b"])
    git(tmp_path / "main", "worktree", "add", "../other")
    git(tmp_path / "other", "rm", "--cached", ".a")
    assert (sent(tmp_path / "main"), sent(tmp_path / "other")) == ({".a", ".b"}, {".b"})


def test_an_ignored_folder_with_a_placeholder_goes_if_it_is_named(tmp_path):
    repository(tmp_path, ["data/.gitkeep", "a.py"], "data/*\n!.gitkeep", ["data/a.csv"])
    assert sent(tmp_path) == {"data/.gitkeep", "a.py"}
    assert sent(tmp_path / "data", tmp_path) == {".gitkeep", "a.csv"}


def test_a_link_may_lead_to_a_tracked_file_that_matches_an_ignore_rule(tmp_path):
    repository(tmp_path, ["base.yaml"], "*.yaml", ["secrets.yaml"])
    (tmp_path / "a").symlink_to("base.yaml")
    (tmp_path / "b").symlink_to("secrets.yaml")
    assert sent(tmp_path) == {"base.yaml", "a"}


@pytest.mark.parametrize("trouble", ["no git", "refused"])
def test_without_gits_word_the_ignore_files_still_apply(tmp_path, monkeypatch, trouble):
    repository(tmp_path, ["a.py", ".hidden"], "*.yaml", ["secrets.yaml"])
    if trouble == "no git":
        monkeypatch.setenv("PATH", "")
    else:
        git(tmp_path, "config", "core.repositoryFormatVersion", "99")
    assert (sent(tmp_path), tracked(str(tmp_path))) == ({"a.py"}, set())


def test_a_repositorys_configuration_starts_no_program(tmp_path):
    repository(tmp_path / "p", [".a"])
    git(tmp_path / "p", "config", "core.fsmonitor", f"touch {tmp_path}/ran; false")
    assert sent(tmp_path / "p") == {".a"}
    assert not (tmp_path / "ran").exists()
    git(tmp_path / "p", "ls-files")
    assert (tmp_path / "ran").exists()


def test_the_variables_of_a_git_hook_do_not_point_it_at_another_repository(tmp_path, monkeypatch):
    repository(tmp_path / "p", [".a"], untracked=[".b"])
    repository(tmp_path / "other", [".b"])
    monkeypatch.setenv("GIT_DIR", os.fspath(tmp_path / "other/.git"))
    assert sent(tmp_path / "p") == {".a"}
