"""`SentCells` on the local disk, a small file for each, so that a new process finds them."""

import hashlib
import os
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from colab_mcp.adapters.local.state_files import state_folder
from colab_mcp.domain.cells import Cell, normalized
from colab_mcp.domain.ports import SentCell

_KEPT_SECONDS = 2 * 24 * 3600


class SentCellFiles:
    """A file's name is a hash of the workspace, the tab and the cell. It holds a count and a time.

    It is only a reason to ask the kernel, so a disk that fails costs nothing else.
    """

    def __init__(self, workspace: Path, tab: str | None) -> None:
        self._scope = str(workspace), tab

    def add(self, cell: Cell, sent: SentCell) -> None:
        with suppress(OSError), open(self._file(cell), "wb", buffering=0) as file:
            file.write(f"{sent.old_count or 0} {sent.time}".encode())

    def find(self, cell: Cell) -> SentCell | None:
        with suppress(OSError, ValueError), open(self._file(cell), "rb") as file:
            count, moment = file.read().split()
            return SentCell(int(count) or None, float(moment))
        return None

    def remove(self, cell: Cell) -> None:
        with suppress(OSError):
            os.unlink(self._file(cell))

    def _file(self, cell: Cell) -> str:
        key = repr((self._scope, cell.id, normalized(cell.source)))
        return f"{self._folder}/{hashlib.sha256(key.encode()).hexdigest()[:32]}"

    @cached_property
    def _folder(self) -> Path:
        folder = state_folder() / "sent-cells-v1"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for file in folder.iterdir():  # No Colab machine lives this long.
            with suppress(OSError):
                if file.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    file.unlink()
        return folder
