import ast
import hashlib
import os
import random
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colab_mcp.domain.patterns import filters
from colab_mcp.remote import files, receiving, results, sending, uploads
from colab_mcp.remote.files import Piece
from tests.harness import contents, write


def test_remote_modules_import_only_the_standard_library():
    for path in Path(files.__file__).parent.glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        names = [n.module for n in nodes if isinstance(n, ast.ImportFrom)]
        names += [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
        assert {name.split(".")[0] for name in names} <= {*sys.stdlib_module_names, "colab_mcp"}


@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 30_000), min_size=1, max_size=5),
    st.integers(1000, 40_000),
    st.booleans(),
)
def test_chunks_of_any_size_even_sent_twice_rebuild_the_files(sizes, room, compressible):
    with tempfile.TemporaryDirectory() as folder:
        source, target, staging = (os.path.join(folder, name) for name in ("s", "t", "p"))
        os.mkdir(source)
        contents = [b"ab" * n if compressible else random.Random(n).randbytes(n) for n in sizes]
        for number, content in enumerate(contents):
            Path(source, str(number)).write_bytes(content)
        pending = sending.survey(source, 10**9, {})["pieces"]
        while pending:
            packed, data = sending.pack(source, pending, room)
            lengths = packed["lengths"]
            assert len(data) < room + 200
            for _ in range(2):
                receiving.unpack(target, pending[: len(lengths)], lengths, Path(staging), data)
            last = pending[len(lengths) - 1]
            last = last._replace(offset=last.offset + lengths[-1])
            pending = [last] * (last.offset < last.size) + pending[len(lengths) :]
        assert [Path(target, str(n)).read_bytes() for n in range(len(sizes))] == contents
        assert sorted(os.listdir(folder)) == ["s", "t"]


def sha(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def send(tmp_path):
    """Sends the file `source` as it was listed, and returns the outcome."""
    (tmp_path / "source").write_text("content")
    (piece,) = sending.survey(str(tmp_path / "source"), 100, {})["pieces"]

    def send(staging=tmp_path / "staging", **changes):
        pieces = [piece._replace(**changes)]
        packed, data = sending.pack(str(tmp_path / "source"), pieces, 1000)
        stored = receiving.unpack(
            str(tmp_path / "target"), pieces, packed["lengths"], staging, data
        )
        return stored["outcomes"][0]

    return send


def test_a_file_that_changed_on_the_way_does_not_appear(tmp_path, send):
    (tmp_path / "source").write_text("CONTENT")
    assert (send(), os.listdir(tmp_path)) == ("changing", ["source"])


@pytest.mark.parametrize("compared", [None, sha(b"earlier")])
def test_a_file_that_appeared_or_changed_meanwhile_is_not_overwritten(tmp_path, send, compared):
    (tmp_path / "target").write_text("theirs")
    assert (send(replaces=compared), (tmp_path / "target").read_text()) == ("kept", "theirs")


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="no second file system")
def test_a_file_crosses_file_systems_and_leaves_nothing_beside_it(tmp_path, send):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        send(Path(elsewhere, "staging"), private=True)
        assert os.listdir(elsewhere) == []
    assert (tmp_path / "target").read_text() == "content"
    assert (tmp_path / "target").stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir(tmp_path)) == ["source", "target"]


def test_a_replaced_private_file_stays_private(tmp_path, send):
    (tmp_path / "target").touch(mode=0o600)
    assert send(replaces=sha(b"")) == "stored"
    assert (tmp_path / "target").stat().st_mode & 0o777 == 0o600


def test_only_partial_files_that_nobody_continued_for_weeks_are_removed(tmp_path):
    staging, target = tmp_path / "staging", tmp_path / "target"
    staging.mkdir()
    # The name that 0.1.0 gave to a partial file.
    wanted = f"{sha(bytes(target))[:24]}.{sha(b'content')[:24]}"
    for name in ("abandoned.1", wanted, "recent.1"):
        (staging / name).write_text("con")
        if name != "recent.1":
            os.utime(staging / name, (0, 0))
    comparison = receiving.compare(str(target), [Piece("", 7, sha(b"content"))], staging, False)
    assert comparison["states"] == [("absent", 3, None)]
    assert set(os.listdir(staging)) == {wanted, "recent.1", ".gitignore"}


@pytest.mark.parametrize("path", ["drive/MyDrive/a", "elsewhere/My Drive", "g/Shareddrives/t"])
def test_nothing_goes_to_a_drive_that_is_not_mounted(tmp_path, monkeypatch, path):
    (tmp_path / path).mkdir(parents=True)
    arguments = str(tmp_path / path / "file"), [Piece("", 1)], tmp_path
    with pytest.raises(OSError, match="isn't mounted"):
        uploads.look(*arguments)
    monkeypatch.setattr(uploads, "mounts", lambda: [str(tmp_path / path.split("/")[0])])
    assert uploads.look(*arguments)["states"] == [("absent", 0, None)]


def test_a_quick_listing_sees_an_edit_that_keeps_the_size_and_the_time(tmp_path):
    def listed():
        return sending.survey(str(tmp_path), 100, {}, quick=True)["pieces"][0].digest

    for content in (b"1", b"2", b"3"):
        (tmp_path / "a").write_bytes(content)
        os.utime(tmp_path / "a", (1.2345, 1.2345))
        assert listed() == listed() == sha(content)


def test_another_transfer_may_remove_the_empty_staging_folder_at_any_time(tmp_path, monkeypatch):
    def place_then_tidy(partial, target, replace=Path.replace):
        replace(partial, target)
        receiving.compare(str(tmp_path / "other"), [], staging, False)

    source, target, staging = (tmp_path / name for name in "stp")
    write(source, {"a": b"1", "b": b"2"})
    pieces = sending.survey(str(source), 100, {})["pieces"]
    packed, data = sending.pack(str(source), pieces, 1000)
    monkeypatch.setattr(Path, "replace", place_then_tidy)
    stored = receiving.unpack(str(target), pieces, packed["lengths"], staging, data)
    assert (stored["errors"], contents(target)) == ([], contents(source))


def test_a_file_that_cannot_be_read_is_named_and_stops_no_other(tmp_path, monkeypatch):
    def read(path, size, digest=files.digest):
        if path.endswith(".gsheet"):
            raise OSError(95, "Operation not supported")
        return digest(path, size)

    write(tmp_path, {"a.gsheet": b"1", "b": b"2"})
    monkeypatch.setattr(files, "digest", read)
    listing = sending.survey(str(tmp_path), 100, {})
    assert (listing["unmoved"], [p.name for p in listing["pieces"]]) == (["a.gsheet"], ["b"])
    (tmp_path / "folder").mkdir()
    pieces = [*listing["pieces"], Piece("folder", 1)]
    assert sending.pack(str(tmp_path), pieces, 1000)[0]["lengths"] == [1]
    assert sending.pack(str(tmp_path), pieces[1:], 1000)[0]["lengths"] == [sending.UNREADABLE]


def test_a_link_that_moves_during_a_listing_waits_for_the_next(tmp_path, monkeypatch):
    write(tmp_path / "p", {"out/checkpoint-1/w.pt": b"1"})
    (last := tmp_path / "p/out/last").symlink_to("checkpoint-1")
    walk = results.walk_results

    def walk_then_save(*arguments):
        found = walk(*arguments)
        write(tmp_path / "p", {"out/checkpoint-2/w.pt": b"2"})
        last.unlink()
        last.symlink_to("checkpoint-2")
        return found

    monkeypatch.setattr(results, "walk_results", walk_then_save)
    memory = {"journal": SimpleNamespace(entries=[])}
    reply, _ = results.look(
        str(tmp_path / "p"), filters(["out/"]), None, 0, 9, None, tmp_path, memory
    )
    assert (reply["more"], [piece.link for piece in reply["pieces"] if piece.link]) == (True, [])
