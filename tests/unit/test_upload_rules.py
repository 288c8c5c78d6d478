import os
import shutil
import subprocess
import tempfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colab_mcp.adapters.local import upload_rules
from colab_mcp.adapters.local.upload_rules import walk_upload
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.patterns import filters
from colab_mcp.remote import selection, sending
from tests.harness import write


def sent(top, workspace=None, **patterns):
    found = walk_upload(str(top), filters(**patterns), workspace or top, [])
    return {name for name, path, _ in found if os.path.isfile(path)}


SEGMENTS = st.sampled_from(["a", "b", "*", "**", "*.py", "c.py", "[ab]", "?"])
PATTERNS = st.builds(
    lambda start, segments, end: start + "/".join(segments) + end,
    st.sampled_from(["", "", "!", "/", "!/"]),
    st.lists(SEGMENTS, min_size=1, max_size=3),
    st.sampled_from(["", "", "/"]),
)


@pytest.mark.skipif(not shutil.which("git"), reason="git is the reference")
@settings(max_examples=60)
@given(st.lists(PATTERNS, max_size=4), st.lists(PATTERNS, max_size=3))
def test_gitignore_files_leave_out_what_git_does(outer, nested):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        names = ["c.py", "d", "a/c.py", "a/d", "a/b/c.py", "a/b/a", "a/a/b", "b/a/c.py", "b/b"]
        write(root, dict.fromkeys([*names, "kept", ".git/objects/x", ".git/refs/x"], b""))
        ignores = {".gitignore": [*outer, "!/kept"], "a/.gitignore": nested}
        write(root, {name: "\n".join(lines).encode() for name, lines in ignores.items()})
        write(root, {".git/HEAD": b"ref: refs/heads/main\n"})
        command = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
        listed = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
        assert sent(root) == set(listed.stdout.split()) - set(ignores)


def test_rules_from_above_apply_to_a_subfolder_however_the_file_was_saved(tmp_path):
    write(tmp_path, {".gitignore": b"\xef\xbb\xbfsecrets.yaml\r\n[z-a]\r\n/src/out/ \r\n"})
    write(tmp_path, {".git/info/exclude": b"notes"})
    write(tmp_path / "src", dict.fromkeys(["a.py", "notes", "secrets.yaml", "out/x"], b""))
    (tmp_path / "src/link").symlink_to("secrets.yaml")
    assert sent(tmp_path / "src", tmp_path) == {"a.py"}


@pytest.mark.parametrize("ignore", [b"data/\n*.csv", b"data/*\n!data/.gitkeep"])
def test_an_ignored_folder_goes_if_it_is_named_but_its_keys_do_not(tmp_path, ignore):
    write(tmp_path, {".gitignore": ignore, "data/a.csv": b"", "data/kaggle.json": b""})
    assert (sent(tmp_path), sent(tmp_path / "data", tmp_path)) == (set(), {"a.csv"})


def test_keys_are_known_by_name_or_by_content(tmp_path):
    keys = dict.fromkeys(["id_ed25519", "kaggle.json", "tls/server.pem", "prod.env"], b"")
    keys["project-4f2a.json"] = b'{\n  "type": "service_account",\n  "project_id": "p"}'
    keys["deploy"] = b"-----BEGIN OPENSSH PRIVATE KEY-----\n"
    keys |= dict.fromkeys(
        ["deploy.old", "a.json~", "a.json.bak", "a.yaml", "a.asc"], keys["deploy"]
    )
    keys |= dict.fromkeys(["id_rsa.save", "a.pem.1", "Copy of kaggle.json", "master.key"], b"")
    others = {"id_ed25519.pub": b"", "config.json": b'{"type": "resnet"}', "keys.py": b""}
    write(tmp_path, keys | others)
    assert sent(tmp_path) == set(others)


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ({"include": ["*.json"]}, {"a.json", "out/b.json", "out/tmp/c.json"}),
        ({"include": ["./out/", "!tmp/"]}, {"out/b.json"}),
        ({"include": [".env", "kaggle.json"]}, {".env", "kaggle.json"}),
        ({"include": [".config/**"]}, {".config/d.json"}),
        ({"include": ["out"], "exclude": ["b.*"]}, {"out/tmp/c.json"}),
        ({"exclude": ["*.json"]}, {"a.py"}),
    ],
)
def test_include_overrides_gitignore_but_must_name_what_is_guarded(tmp_path, patterns, expected):
    names = ["a.py", "a.json", "out/b.json", "out/tmp/c.json", "out/.x", ".config/d.json", ".env"]
    write(tmp_path, dict.fromkeys([*names, "kaggle.json", "env/pyvenv.cfg", "env/e.json"], b""))
    write(tmp_path, {".gitignore": b"out/"})
    assert sent(tmp_path, **patterns) == expected


def test_a_pattern_that_leaves_the_folder_is_refused():
    with pytest.raises(BridgeError, match="can match nothing"):
        filters(["../runs/"])


@pytest.mark.parametrize("pattern", ["", "!", "/", "[z-a]", "end\\"])
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises(BridgeError, match="not a gitignore pattern"):
        filters([pattern])


def test_a_download_enters_drive_only_if_it_is_named(tmp_path, monkeypatch):
    def names(root, *include):
        return [piece.name for piece in sending.survey(str(root), 99, filters(include))["pieces"]]

    write(tmp_path, {"gdrive/MyDrive/a.pt": b"", "drive/b.pt": b""})
    monkeypatch.setattr(selection, "mounts", lambda: [str(tmp_path / "gdrive")])
    assert names(tmp_path) == names(tmp_path, "*.pt") == ["drive/b.pt"]
    assert names(tmp_path, "gdrive/") == ["gdrive/MyDrive/a.pt"]
    assert names(tmp_path / "gdrive") == ["MyDrive/a.pt"]


@pytest.mark.skipif(not shutil.which("git"), reason="git says where its excludes file is")
@pytest.mark.parametrize("excludes", [".config/git/ignore", "my ignores"])
def test_gits_global_excludes_apply_below_the_projects_own_rules(tmp_path, monkeypatch, excludes):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    write(tmp_path, {excludes: b"*.yaml\n/notes", ".gitconfig": b"[include]\npath = more"})
    if excludes == "my ignores":
        write(tmp_path, {"more": b"[core]\nexcludesFile = ~/my ignores"})
    write(tmp_path / "p", dict.fromkeys(["secrets.yaml", "config.yaml", "notes", "a/notes"], b""))
    write(tmp_path / "p", {".gitignore": b"!config.yaml", ".git/HEAD": b""})
    assert sent(tmp_path / "p") == {"config.yaml", "a/notes"}


def test_a_worktree_follows_the_excludes_of_its_repository(tmp_path):
    write(tmp_path / "main/.git", {"info/exclude": b"notes", "worktrees/w/commondir": b"../..\n"})
    write(tmp_path / "w", {".git": b"gitdir: ../main/.git/worktrees/w\n", "notes": b"", "a": b""})
    assert sent(tmp_path / "w") == {"a"}


def test_copies_and_backups_of_keys_stay_home(tmp_path):
    names = ["kaggle (1).json", "kaggle copy.json", "token - Copy (2).json", "id_rsa.bak"]
    names += ["tls.key.old", "prod.env~", "AuthKey_1.p8", "me_accessKeys.csv"]
    names += ["id_rsa.work", "kaggle-2.json", "kaggle 2.json", "kaggle (copy).json", "deploy.priv"]
    ordinary = {"tokenizer.json", "token_map.json", "id_rsa.pub", "model.py.bak"}
    write(tmp_path, dict.fromkeys([*names, *ordinary], b""))
    write(tmp_path, {"credentials": b"[default]\naws_secret_access_key = " + b"a" * 40})
    assert sent(tmp_path) == ordinary


def test_a_windows_junction_is_left_out_and_named(tmp_path, monkeypatch):
    """Only Windows can make one, so this is a folder that describes itself as a junction does."""

    class Junction:
        name, path = "data", str(tmp_path / "data")

        def __fspath__(self):
            return self.path

        def is_symlink(self):
            return False

        def is_dir(self):
            return True

        def stat(self, follow_symlinks=True):
            return SimpleNamespace(st_reparse_tag=0 if follow_symlinks else 0xA0000003)

    def scandir(path):
        return nullcontext([Junction() if e.name == "data" else e for e in os.scandir(path)])

    write(tmp_path, {"a.py": b"", "data/private": b""})
    windows = SimpleNamespace(**vars(os) | {"name": "nt", "scandir": scandir})
    monkeypatch.setattr(selection, "os", windows)
    left_out = []
    found = walk_upload(str(tmp_path), filters(), tmp_path, left_out)
    assert ([name for name, _, _ in found], left_out) == (["a.py"], ["data"])


@pytest.mark.parametrize(("typed", "on_disk"), [("\u00e9", "e\u0301"), ("e\u0301", "\u00e9")])
def test_a_pattern_matches_a_name_in_either_unicode_form(tmp_path, typed, on_disk):
    write(tmp_path, {".gitignore": f"cl{typed}s/".encode(), f"cl{on_disk}s/a": b"", on_disk: b""})
    assert (sent(tmp_path), sent(tmp_path, exclude=[typed])) == ({on_disk}, set())


def test_a_file_that_stays_home_anyway_is_not_opened(tmp_path, monkeypatch):
    """There may be a million of them, or it may be unreadable."""
    write(tmp_path, {".gitignore": b"*.txt", "labels/1.txt": b"0", "a.py": b""})
    monkeypatch.setattr(upload_rules, "open", None, raising=False)
    assert sent(tmp_path) == sent(tmp_path, include=["*.py"]) == {"a.py"}


def test_include_searches_on_past_an_unreadable_folder_and_names_it(tmp_path, monkeypatch):
    def refusing(path, scandir=os.scandir):
        if path == str(tmp_path / "pgdata"):
            raise PermissionError(path)
        return scandir(path)

    write(tmp_path, {"pgdata/x": b"", "z.pt": b""})
    monkeypatch.setattr(os, "scandir", refusing)
    left_out = []
    found = walk_upload(str(tmp_path), filters(["*.pt"]), tmp_path, left_out)
    assert ([name for name, _, _ in found], left_out) == (["z.pt"], ["pgdata"])
    with pytest.raises(PermissionError):
        sent(tmp_path, include=["pgdata/"])


def test_a_posix_class_in_gitignore_matches_as_in_git(tmp_path):
    write(tmp_path, dict.fromkeys(["run1", "runx", "A.txt", "b.txt"], b""))
    write(tmp_path, {".gitignore": b"run[[:digit:]]\n[![:lower:]_].txt"})
    assert sent(tmp_path) == {"runx", "b.txt"}


@pytest.mark.parametrize("start", ["", "/", "./", "**/"])
def test_naming_a_key_admits_none_of_its_namesakes(tmp_path, start):
    write(tmp_path, dict.fromkeys(["conf/train/.env", "conf/prod/.env", "conf/a.yaml"], b""))
    include = ["conf/", f"{start}conf/train/.env"]
    assert sent(tmp_path, include=include) == {"conf/train/.env", "conf/a.yaml"}
