"""Naming and writing the small files of the state folder."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import platformdirs

_elsewhere: ContextVar[Path | None] = ContextVar("state folder", default=None)


def state_folder() -> Path:
    return _elsewhere.get() or platformdirs.user_state_path("colab-mcp", appauthor=False)


@contextmanager
def state_folder_at(folder: Path) -> Iterator[None]:
    """For a bridge that is started within this, and is to leave nothing among the user's state."""
    token = _elsewhere.set(folder)
    try:
        yield
    finally:
        _elsewhere.reset(token)


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def jobs_folder(workspace: Path) -> Path:
    return state_folder() / "jobs-v1" / short_hash(str(workspace))


def replace_file(path: Path, text: str) -> None:
    """Write a file that only the user can read. Readers see the old one or the new, whole."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
