"""A private log file for each process. The token, cell code and outputs never reach it."""

import logging
import os
import time
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from colab_mcp.domain.errors import SetupError

KEPT_LOGS = 20


def log_folder(chosen: Path | None) -> Path:
    return chosen or platformdirs.user_log_path("colab-mcp", appauthor=False)


def start_logging(chosen: Path | None) -> str | None:
    """Log to a file in that folder, too. Only a chosen folder has to work; else it says why not."""
    if not logging.root.handlers:
        # Or a failure below would leave libraries logging to stderr, which clients store.
        logging.root.addHandler(logging.NullHandler())
    try:
        _log_in(log_folder(chosen).resolve())
    except OSError as error:
        if chosen:
            raise SetupError(f"--log: can't write in {chosen}: {error.strerror}") from None
        return f"running with no log: {error}"
    return None


@cache
def _log_in(folder: Path) -> None:
    """Once for each folder: add a new file there, and prune the old ones."""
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
