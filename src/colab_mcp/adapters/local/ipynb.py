"""`NotebookFiles` on nbformat, which is loaded on first use."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from colab_mcp.adapters.local.workspace import on_disk
from colab_mcp.domain import jsontext
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json, joined

LARGEST_FILE = 256 * 2**20
MOST_CELLS = 5000


class IpynbFiles:
    def check_target(self, path: str, overwrite: bool) -> None:
        if os.path.isdir(path):
            raise BridgeError(f"{path!r} is a folder. Give the file's own path, NAME.ipynb.")
        if not overwrite and os.path.exists(path):
            raise BridgeError(f"{path!r} already exists. Pass overwrite=true, or another path.")

    async def write(self, path: str, cells: Sequence[Cell], overwrite: bool) -> None:
        await on_disk(lambda: self._write(Path(path), cells, overwrite))

    async def read(self, path: str) -> tuple[list[Cell], str]:
        return await on_disk(lambda: _read(Path(path)))

    def _write(self, path: Path, cells: Sequence[Cell], overwrite: bool) -> None:
        nbformat = import_module("nbformat")
        kernel = {"name": "python3", "display_name": "Python 3"}
        taken: set[str] = set()
        notebook = {
            "nbformat": 4,
            "nbformat_minor": 5,
            "metadata": {"kernelspec": kernel, "language_info": {"name": "python"}},
            "cells": [_stored(cell, taken) for cell in cells],
        }
        text = nbformat.writes(nbformat.from_dict(notebook)) + "\n"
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


def _stored(cell: Cell, taken: set[str]) -> Json:
    usable = re.fullmatch(r"[A-Za-z0-9_-]{1,64}", cell.id) and cell.id not in taken
    cell_id = cell.id if usable else secrets.token_hex(6)
    taken.add(cell_id)
    # Colab can't open a file whose cells lack `metadata`, and keeps a cell's id there.
    stored = {"id": cell_id, "metadata": {"id": cell_id}, "source": cell.source}
    if not cell.is_code:
        return stored | {"cell_type": "raw" if cell.kind == "raw" else "markdown"}
    outputs = [_stored_output(record, cell.count) for record in cell.outputs]
    return stored | {"cell_type": "code", "execution_count": cell.count, "outputs": outputs}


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


def _read(path: Path) -> tuple[list[Cell], str]:
    if not path.is_file():
        raise BridgeError(f"There is no file {str(path)!r}.")
    if path.stat().st_size > LARGEST_FILE:
        raise BridgeError(f"Nothing was added: the file is over {LARGEST_FILE >> 20} MiB.")
    refusal = f"Nothing was added: {path.name!r} is not a notebook"
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BridgeError(f"{refusal}, since it isn't JSON in Unicode ({error}).") from None
    if not isinstance(document, dict) or "nbformat" not in document:
        raise BridgeError(f"{refusal}: it is JSON, but has no nbformat version.")
    try:
        notebook = _upgraded(document)
        cells = [
            Cell("", cell["cell_type"], _sendable(cell["source"])) for cell in notebook["cells"]
        ]
        language = str((notebook["metadata"].get("kernelspec") or {}).get("language")).lower()
    except Exception as error:  # noqa: BLE001 - nbformat raises many kinds for a malformed file
        what = f"{type(error).__name__}: {str(error)[:150]}"
        raise BridgeError(f"{refusal} of a known nbformat ({what}).") from None
    if len(cells) > MOST_CELLS:
        raise BridgeError(f"Nothing was added: the notebook has over {MOST_CELLS} cells.")
    return cells, language if language in ("r", "julia") else "python"


def _sendable(source: object) -> str:
    """Through our parser, which replaces a lone surrogate: that can't be sent to the page."""
    return joined(jsontext.loads(json.dumps(source)))


def _upgraded(document: Json) -> Any:
    """Version 4 is read as it is: real files often break rules that don't matter to sources."""
    if document["nbformat"] == 4:
        return {"metadata": {}} | document
    nbformat = import_module("nbformat")
    return nbformat.convert(nbformat.reader.reads(json.dumps(document)), 4)
