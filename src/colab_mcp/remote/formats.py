"""Whether a result's format shows that it was written to its end."""

import json
import math
import pickletools
import re
import zipfile
from typing import BinaryIO

_ADDED_ON_CLOSING = {"version", "byteorder", ".data/serialization_id"}
_ENDINGS = {
    "png": b"IEND\xaeB`\x82",
    "jpg": b"\xff\xd9",
    "jpeg": b"\xff\xd9",
    "pdf": b"%%EOF",
    "svg": b"</svg>",
    "html": b"</html>",
}
_ARRAY = re.compile(rb"\{'descr': '.[biufc](\d+)', .*'shape': \((.*)\), \} *\n")
_CLOSERS = (b"}", b"]")
"""JSON ends with one. So does each line of a file with a value on each, whose end shows nothing."""
_LARGEST_PICKLE = 2**21
"""Reading one of more bytes would keep the kernel for seconds."""


def has_its_end(path: str, size: int) -> bool | None:
    """None for most formats, which can't tell."""
    with open(path, "rb") as file:
        head = file.read(64)
        if head.startswith(b"PK\3\4"):  # PyTorch, Keras and NumPy's `savez` write zip archives.
            file.seek(max(size - 2**16 - 22, 0))
            return b"PK\5\6" in file.read() and _has_every_tensor(file)
        if path.endswith(".safetensors") and head[8:9] == b"{":
            start = 8 + int.from_bytes(head[:8], "little")
            file.seek(8)
            try:
                tensors = json.loads(file.read(min(start - 8, 2**27))).values()
                ends = [tensor["data_offsets"][1] for tensor in tensors if "dtype" in tensor]
                return bool(size >= start + max(ends, default=0))
            except (ValueError, LookupError, TypeError):
                return False if size < start else None
        if path.endswith(".json") and head[:1] in (b"{", b"["):
            file.seek(0)
            is_in_lines = file.readline(2**20).rstrip().endswith(_CLOSERS) and file.read(9).strip()
            file.seek(max(size - 4096, 0))
            return file.read().rstrip().endswith(_CLOSERS) and (None if is_in_lines else True)
        if head.startswith(b"\x93NUMPY"):  # One mapped into memory has its size from the start.
            return False if size < _size_of_array(file) else None
        if head.startswith(b"PAR1") and path.endswith(".parquet"):
            file.seek(max(size - 4, 4))
            return file.read() == b"PAR1"
        if ending := _ENDINGS.get(path.rpartition(".")[2]):
            file.seek(max(size - 64, 0))
            return file.read().rstrip().endswith(ending) or None
    return None


def _size_of_array(file: BinaryIO) -> int:
    """The least, by the header of a .npy file of numbers."""
    file.seek(0)
    if not (header := _ARRAY.search(file.read(1024))):
        return 0
    lengths = map(int, re.findall(rb"\d+", header[2]))
    return header.end() + int(header[1]) * math.prod(lengths)


def _has_every_tensor(file: BinaryIO) -> bool | None:
    """An exception in mid-save still closes an archive. Only `torch.save` lists what is to come.

    It writes a pickle first, and then a record for each storage that the pickle refers to.
    """
    try:
        with zipfile.ZipFile(file) as archive:
            records = {each.filename.partition("/")[2]: each for each in archive.infolist()}
            if records.keys() == _ADDED_ON_CLOSING:
                return False
            pickle = records.get("data.pkl")
            if not pickle or pickle.file_size > _LARGEST_PICKLE:
                return None
            return all(f"data/{key}" in records for key in _storage_keys(archive.read(pickle)))
    except (zipfile.BadZipFile, ValueError, RuntimeError):
        return None


def _storage_keys(pickle: bytes) -> set[str]:
    """Each is the one text of digits in a persistent id's tuple. Nothing is unpickled."""
    keys, key = set(), ""
    for operation, argument, _ in pickletools.genops(pickle):
        if operation.name == "MARK":
            key = ""
        elif isinstance(argument, str) and argument.isdigit():
            key = argument
        elif operation.name == "BINPERSID" and key:
            keys.add(key)
    return keys
