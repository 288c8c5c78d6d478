"""`JobRecords` in the state folder, with a folder for each job. See docs/storage.md."""

import json
import logging
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from colab_mcp.adapters.local.log_files import LogFiles
from colab_mcp.adapters.local.state_files import jobs_folder, replace_file, short_hash, state_folder
from colab_mcp.domain.job_record import MACHINE_SECONDS, JobRecord

log = logging.getLogger(__name__)

_RECORD = "record.json"
_LARGEST_RECORD = 2**20


class JobFiles:
    """Jobs share no file, so processes need no lock, and damage to one job leaves the rest."""

    def __init__(
        self, workspace: Path, *, kept: int = 50, part_bytes: int = 2**19, last_parts: int = 64
    ) -> None:
        self._root = jobs_folder(workspace)
        self._kept = kept
        self._log_in = partial(LogFiles, part_bytes=part_bytes, last_parts=last_parts)
        self._parser = TypeAdapter(JobRecord)
        self._last_failure: str | None = None

    def save(self, record: JobRecord) -> bool:
        def write(folder: Path) -> None:
            text = json.dumps(vars(record))
            if len(text) > _LARGEST_RECORD:
                raise ValueError("the record is too large")
            replace_file(folder / _RECORD, text)

        return self._write(record.run_id, write)

    def append_log(self, run_id: str, text: str) -> bool:
        return self._write(run_id, lambda folder: self._log_in(folder).append(text))

    def remove(self, run_id: str) -> None:
        shutil.rmtree(self._folder(run_id), ignore_errors=True)

    def recent(self) -> list[JobRecord]:
        records = filter(None, map(self._read, self._folders()))
        return sorted(records, key=lambda record: record.started, reverse=True)

    def get(self, run_id: str) -> JobRecord | None:
        return self._read(self._folder(run_id))

    def log(self, run_id: str) -> str:
        return self.log_from(run_id, 0)[0]

    def log_from(self, run_id: str, position: int) -> tuple[str, int]:
        return self._log_in(self._folder(run_id)).read(position)

    def _write(self, run_id: str, write: Callable[[Path], None]) -> bool:
        folder = self._folder(run_id)
        try:
            if not folder.is_dir():
                self._make_room()
                # `parents` would give the folders above the usual mode, which lets anyone in.
                for level in (state_folder(), self._root.parent, self._root, folder):
                    level.mkdir(mode=0o700, parents=True, exist_ok=True)
            write(folder)
        except (OSError, ValueError) as error:
            # A full disk fails every few seconds for hours, and is logged once.
            failure = getattr(error, "strerror", None) or type(error).__name__
            if failure != self._last_failure:
                log.warning("a job's record can't be written: %s", failure)
            self._last_failure = failure
            return False
        return True

    def _read(self, folder: Path) -> JobRecord | None:
        try:
            return self._parser.validate_python(json.loads((folder / _RECORD).read_bytes()))
        except (OSError, ValueError, RecursionError):
            return None

    def _make_room(self) -> None:
        """Delete the jobs that were written of longest ago, but none that may be running."""
        dated = sorted(((_last_write(each), each) for each in self._folders()), reverse=True)
        for written, folder in dated[self._kept - 1 :]:
            record = self._read(folder)
            if not record or record.ended is not None or time.time() - written > MACHINE_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)

    def _folders(self) -> list[Path]:
        with suppress(OSError):
            return [each for each in self._root.iterdir() if each.is_dir()]
        return []

    def _folder(self, run_id: str) -> Path:
        # An id may come from the agent, so it is never used as a path.
        return self._root / short_hash(run_id)


def _last_write(folder: Path) -> float:
    try:
        return max(each.stat().st_mtime for each in (folder, *folder.iterdir()))
    except OSError:  # A file went as it was looked at, so another process is at work there.
        return time.time()
