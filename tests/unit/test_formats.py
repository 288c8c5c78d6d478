"""What a file's format shows of whether it was written to its end."""

import io
import pickle
import zipfile

import numpy
import pytest
from matplotlib.figure import Figure

from colab_mcp.remote.formats import has_its_end

CLOSING = ["version", "byteorder", ".data/serialization_id"]


class StoragesByReference(pickle.Pickler):
    """As `torch.save` pickles. A range stands for a storage, whose key is its length."""

    def persistent_id(self, value):
        return ("storage", bytes, str(len(value)), "cpu", 1) if isinstance(value, range) else None


def archive(names):
    state = {"2024": range(0), "bias": range(1), "7": None}
    StoragesByReference(pickled := io.BytesIO(), 2).dump(state)
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as file:
        for name in names:
            file.writestr(f"last/{name}", pickled.getvalue())
    return whole.getvalue()


@pytest.mark.parametrize(
    ("content", "has_end"),
    [
        (archive(["data.pkl", "data/0", "data/1", *CLOSING]), True),
        (archive(["data.pkl", "data/0", "data/1", *CLOSING])[:-30], False),
        (archive(["data.pkl", "data/0", *CLOSING]), False),
        (archive(CLOSING), False),
        (archive(["weights.npy"]), None),
        (pickle.dumps([1, 2]), None),
    ],
    ids=["whole", "killed", "interrupted", "unpicklable", "another archive", "a bare pickle"],
)
def test_an_archive_that_was_closed_early_is_told_from_a_whole_one(tmp_path, content, has_end):
    (tmp_path / "last.pt").write_bytes(content)
    assert has_its_end(str(tmp_path / "last.pt"), len(content)) is has_end


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.pdf", "a.svg"])
def test_a_picture_shows_its_end(tmp_path, name):
    Figure().savefig(file := tmp_path / name)
    size = file.stat().st_size
    assert has_its_end(str(file), size)
    file.write_bytes(file.read_bytes()[: size // 2])
    assert not has_its_end(str(file), size // 2)


@pytest.mark.parametrize("shape", [(), (0,), (500,), (20, 3, 4)])
def test_an_array_shows_that_it_was_cut_off(tmp_path, shape):
    numpy.save(file := tmp_path / "a.npy", numpy.ones(shape, "f4"))
    size = file.stat().st_size
    assert has_its_end(str(file), size) is None
    assert has_its_end(str(file), size - 1) is False


@pytest.mark.parametrize("content", [b"PAR1", b"PAR1 rows", b"PAR1 rows PAR1"])
def test_a_parquet_file_shows_its_end(tmp_path, content):
    (file := tmp_path / "a.parquet").write_bytes(content)
    assert has_its_end(str(file), len(content)) is content.endswith(b" PAR1")
