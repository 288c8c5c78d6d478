import ast
import os
import random
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colab_mcp.remote import files
from colab_mcp.remote.files import Piece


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
def test_parts_of_any_size_even_sent_twice_rebuild_the_files(sizes, room, compressible):
    with tempfile.TemporaryDirectory() as folder:
        source, target, staging = (os.path.join(folder, name) for name in ("s", "t", "p"))
        os.mkdir(source)
        contents = [b"ab" * n if compressible else random.Random(n).randbytes(n) for n in sizes]
        for number, content in enumerate(contents):
            Path(source, str(number)).write_bytes(content)
        pending = files.survey(source, 10**9)["pieces"]
        while pending:
            lengths, data = files.pack(source, pending, room)
            assert len(data) < room + 200
            for _ in range(2):
                files.unpack(target, pending[: len(lengths)], lengths, staging, data)
            last = pending[len(lengths) - 1]
            last = last._replace(offset=last.offset + lengths[-1])
            pending = [last] * (last.offset < last.size) + pending[len(lengths) :]
        assert [Path(target, str(n)).read_bytes() for n in range(len(sizes))] == contents
        assert sorted(os.listdir(folder)) == ["s", "t"]


@pytest.fixture
def send(tmp_path):
    (tmp_path / "source").write_text("content")
    (piece,) = files.survey(str(tmp_path / "source"), 100)["pieces"]

    def send(staging=tmp_path / "staging", **changes):
        pieces = [Piece._make(piece)._replace(**changes)]
        lengths, data = files.pack(str(tmp_path / "source"), pieces, 1000)
        files.unpack(str(tmp_path / "target"), pieces, lengths, str(staging), data)

    return send


def test_a_file_that_changed_on_the_way_does_not_appear(tmp_path, send):
    (tmp_path / "source").write_text("CONTENT")
    with pytest.raises(OSError, match="checksum"):
        send()
    assert os.listdir(tmp_path) == ["source"]


def test_a_file_that_appeared_meanwhile_is_not_overwritten(tmp_path, send):
    (tmp_path / "target").write_text("theirs")
    with pytest.raises(OSError, match="appeared"):
        send()
    assert (tmp_path / "target").read_text() == "theirs"


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="no second file system")
def test_a_file_crosses_file_systems_and_leaves_nothing_beside_it(tmp_path, send):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        send(Path(elsewhere, "staging"))
        assert os.listdir(elsewhere) == []
    assert (tmp_path / "target").read_text() == "content"
    assert sorted(os.listdir(tmp_path)) == ["source", "target"]


def test_a_replaced_private_file_stays_private(tmp_path, send):
    (tmp_path / "target").touch(mode=0o600)
    send(replaces=True)
    assert (tmp_path / "target").stat().st_mode & 0o777 == 0o600


def test_nothing_goes_to_a_drive_that_is_not_mounted(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "DRIVE", tmp_path / "drive")
    arguments = str(tmp_path / "drive/MyDrive/a"), [Piece("", 1)], str(tmp_path / "staging")
    with pytest.raises(OSError, match="isn't mounted"):
        files.compare(*arguments)
    (tmp_path / "drive/MyDrive").mkdir(parents=True)
    assert files.compare(*arguments)["states"] == [("absent", 0)]
