"""A private log file for each process. The token, cell code and outputs never reach it."""

import logging
import os
import time
import traceback
from contextlib import suppress
from pathlib import Path

import platformdirs

KEPT_LOGS = 20


def log_folder(chosen: Path | None) -> Path:
    return chosen or platformdirs.user_log_path("colab-mcp", appauthor=False)


def start_logging(folder: Path) -> None:
    """Send all logging to a new file in `folder`, and prune old ones. Raises `OSError`."""
    # First, or a failure below would leave libraries logging to stderr, which clients store.
    logging.root.addHandler(logging.NullHandler())
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / f"colab-mcp-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{os.getpid()}.log"
    path.touch(mode=0o600)
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(_Discreet())
    logging.root.addHandler(handler)
    logging.getLogger("colab_mcp").setLevel(logging.INFO)
    for old in sorted(folder.glob("colab-mcp-[0-9]*T[0-9]*-[0-9]*.log"))[:-KEPT_LOGS]:
        with suppress(OSError):  # Another process may hold it, or have pruned it.
            if old != path:
                old.unlink()


class _Discreet(logging.Formatter):
    """Libraries' messages and exceptions' texts can quote a call, so only their places are kept."""

    def format(self, record: logging.LogRecord) -> str:
        ours = record.name.startswith("colab_mcp")
        message = record.getMessage() if ours else f"at {record.filename}:{record.lineno}"
        line = f"{self.formatTime(record)} {record.levelname} {record.name}: {message}"
        if record.exc_info and record.exc_info[0]:
            frames = "".join(traceback.format_tb(record.exc_info[2]))
            line += f"\n{frames}{record.exc_info[0].__name__}"
        return line
