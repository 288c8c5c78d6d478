"""`NotebookFiles` on nbformat, which is loaded on first use."""

import json
import os
import re
import secrets
import shutil
from importlib import import_module
from pathlib import Path
from typing import Any

from colab_mcp.adapters.local.workspace import on_disk
from colab_mcp.domain import jsontext
from colab_mcp.domain.cells import Cell, fingerprint
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json, joined
from colab_mcp.domain.notebook_file import FileCell, NotebookFile

LARGEST_FILE = 256 * 2**20
MOST_CELLS = 5000
_PYTHON = {
    "kernelspec": {"name": "python3", "display_name": "Python 3"},
    "language_info": {"name": "python"},
}
# Metadata about a file's outputs, which would be false beside the tab's.
_OF_A_RUN = ("executionInfo", "outputId", "execution", "ExecuteTime", "widgets")


class IpynbFiles:
    def check_target(self, path: str, overwrite: bool) -> None:
        if os.path.isdir(path):
            raise BridgeError(f"{path!r} is a folder. Give the file's own path, NAME.ipynb.")
        if not overwrite and os.path.exists(path):
            raise BridgeError(f"{path!r} already exists. Pass overwrite=true, or another path.")

    async def write(self, path: str, file: NotebookFile, overwrite: bool) -> None:
        await on_disk(lambda: self._write(Path(path), file, overwrite))

    async def read(self, path: str) -> NotebookFile:
        return await on_disk(lambda: _read(Path(path)))

    def _write(self, path: Path, file: NotebookFile, overwrite: bool) -> None:
        nbformat = import_module("nbformat")
        names_a_kernel = any(key in file.metadata for key in _PYTHON)
        taken: set[str] = set()
        notebook = {
            "nbformat": 4,
            # A file may hold cells of unknown types only if it is of a later version than 4.5.
            "nbformat_minor": 5 if all(each.is_known for each in file.cells) else 6,
            "metadata": file.metadata if names_a_kernel else _PYTHON | file.metadata,
            "cells": [_stored(each, taken) for each in file.cells],
        }
        text = nbformat.v4.writes(nbformat.from_dict(notebook)) + "\n"
        path.parent.mkdir(parents=True, exist_ok=True)
        beside = path.with_name(f".{secrets.token_hex(8)}.part")
        try:
            beside.write_bytes(text.encode())
            self.check_target(str(path), overwrite)
            if path.exists():
                shutil.copymode(path, beside)
            beside.replace(path)
        finally:
            beside.unlink(missing_ok=True)


def _stored(each: FileCell, taken: set[str]) -> Json:
    cell = each.cell
    usable = re.fullmatch(r"[A-Za-z0-9_-]{1,64}", cell.id) and cell.id not in taken
    cell_id = cell.id if usable else secrets.token_hex(6)
    taken.add(cell_id)
    # Colab can't open a file whose cells lack `metadata`, and keeps a cell's id there.
    metadata = each.extras.get("metadata", {}) | {"id": cell_id}
    stored = each.extras | {"cell_type": cell.kind, "id": cell_id, "metadata": metadata}
    if each.is_known:
        stored["source"] = cell.source
    if cell.is_code:
        outputs = [_stored_output(record, cell.count) for record in cell.outputs]
        stored |= {"execution_count": cell.count, "outputs": outputs}
    return stored


def _stored_output(record: Json, count: int | None) -> Json:
    """The page may leave out keys that a valid file needs, and add some that it forbids."""
    kind = record.get("output_type")
    if kind == "stream":
        name = joined(record.get("name")) or "stdout"
        return {"output_type": kind, "name": name, "text": joined(record.get("text"))}
    if kind == "error":
        frames = record.get("traceback") or []
        return {
            "output_type": kind,
            "ename": joined(record.get("ename")),
            "evalue": joined(record.get("evalue")),
            "traceback": list(map(str, frames)) if isinstance(frames, list) else [str(frames)],
        }
    data, metadata = record.get("data"), record.get("metadata")
    bundle = data if isinstance(data, dict) else {"application/json": record}
    stored = {
        "output_type": "display_data",
        "metadata": metadata if isinstance(metadata, dict) else {},
        "data": {
            mime: value if re.fullmatch(r"application/(.*\+)?json", mime) else joined(value)
            for mime, value in bundle.items()
        },
    }
    return stored | (
        {"output_type": kind, "execution_count": count} if kind == "execute_result" else {}
    )


def _read(path: Path) -> NotebookFile:
    if not path.is_file():
        raise BridgeError(f"There is no file {str(path)!r}.")
    if path.stat().st_size > LARGEST_FILE:
        raise BridgeError(f"Nothing was changed: the file is over {LARGEST_FILE >> 20} MiB.")
    refusal = f"Nothing was changed: {path.name!r} is not a notebook"
    try:
        data = path.read_bytes()
        # Our parser replaces half a surrogate pair, which couldn't be sent to the page.
        document = jsontext.loads(data.decode(json.detect_encoding(data)))
    except ValueError as error:
        raise BridgeError(f"{refusal}, since it isn't JSON in Unicode ({error}).") from None
    if not isinstance(document, dict) or "nbformat" not in document:
        raise BridgeError(f"{refusal}: it is JSON, but has no nbformat version.")
    try:
        notebook = _upgraded(document)
        cells = [_file_cell(cell) for cell in notebook["cells"][: MOST_CELLS + 1]]
    except Exception as error:  # noqa: BLE001 - nbformat raises many kinds for a malformed file
        what = f"{type(error).__name__}: {str(error)[:150]}"
        raise BridgeError(f"{refusal} of a known nbformat ({what}).") from None
    if len(cells) > MOST_CELLS:
        raise BridgeError(f"Nothing was changed: the notebook has over {MOST_CELLS} cells.")
    return NotebookFile(cells, _lasting_metadata(notebook))


def _file_cell(stored: Json) -> FileCell:
    metadata, source = _lasting_metadata(stored), joined(stored.get("source"))
    # A cell with no id is known by its source, which lets it be found again in the same file.
    cell_id = stored.get("id") or metadata.get("id") or f"#{fingerprint(source)}"
    cell = Cell(str(cell_id), str(stored["cell_type"]), source)
    extras: Json = {"metadata": metadata}
    if not FileCell(cell).is_known:
        return FileCell(cell, stored | extras)
    if "source" not in stored:
        raise KeyError("source")
    if not cell.is_code and isinstance(attachments := stored.get("attachments"), dict):
        extras["attachments"] = {k: v for k, v in attachments.items() if isinstance(v, dict)}
    return FileCell(cell, extras)


def _lasting_metadata(owner: Json) -> Json:
    metadata = owner.get("metadata")
    fields = metadata.items() if isinstance(metadata, dict) else ()
    return {key: value for key, value in fields if key not in _OF_A_RUN}


def _upgraded(document: Json) -> Any:
    """Version 4 is read as it is: real files often break rules that don't matter to sources."""
    if document["nbformat"] == 4:
        return document
    nbformat = import_module("nbformat")
    return nbformat.convert(nbformat.reader.reads(json.dumps(document)), 4)
