"""A log of bounded size that only ever grows at its end.

It is kept in parts, each named for the position of its first byte in the whole log. Staying within
the bound is then the deletion of an old part, so nothing is rewritten under a reader.
"""

import codecs
import os
import re
from contextlib import suppress
from pathlib import Path

_PART = re.compile(r"log\.(0|[1-9][0-9]*)")


class LogFiles:
    def __init__(self, folder: Path, part_bytes: int, last_parts: int) -> None:
        """The first part is kept too, since a log's start says how the job was set up."""
        self._folder = folder
        self._part_bytes = part_bytes
        self._last_parts = last_parts

    def append(self, text: str) -> None:
        """Raises `OSError`, and then takes back what it wrote, so that a retry doubles nothing."""
        # Text is cut between characters, in slices so short that no part ends up much too large.
        step = max(self._part_bytes // 32, 1)
        sizes_before: dict[Path, int] = {}
        try:
            for index in range(0, len(text), step):
                with open(part := self._open_part(), "ab", opener=_private) as file:
                    sizes_before.setdefault(part, file.tell())
                    file.write(text[index : index + step].encode(errors="replace"))
        except OSError:
            for part, size in sizes_before.items():
                with suppress(OSError):
                    if size:
                        os.truncate(part, size)
                    else:
                        part.unlink()
            raise

    def read(self, position: int) -> tuple[str, int]:
        """The text past `position`, and the position that follows it."""
        texts, reached = [], position
        for start, data in self._read_parts(position):
            if start > reached:
                texts.append(f"\n[... {start - reached} bytes cut]\n")
            # A character that is still being written is left for the next read.
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            texts.append(decoder.decode(data))
            reached = start + len(data) - len(decoder.getstate()[0])
        return "".join(texts), reached

    def _read_parts(self, position: int) -> list[tuple[int, bytes]]:
        parts = []
        for start in self._starts():
            # A writer may have deleted it since, which leaves a gap like any other.
            with suppress(OSError), open(self._part(start), "rb") as file:
                skipped = file.seek(max(position - start, 0))
                if data := file.read():
                    parts.append((start + skipped, data))
        return parts

    def _open_part(self) -> Path:
        """The last part; or if that is full a new one, for which old ones make room."""
        starts = self._starts() or [0]
        last = self._part(starts[-1])
        size = last.stat().st_size if last.exists() else 0
        if size < self._part_bytes:
            return last
        for start in starts[1 : 1 - self._last_parts]:
            with suppress(OSError):  # Windows refuses while it is being read. A later try won't.
                self._part(start).unlink()
        return self._part(starts[-1] + size)

    def _starts(self) -> list[int]:
        try:
            names = os.listdir(self._folder)
        except OSError:
            return []
        return sorted(int(found[1]) for found in map(_PART.fullmatch, names) if found)

    def _part(self, start: int) -> Path:
        return self._folder / f"log.{start}"


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
