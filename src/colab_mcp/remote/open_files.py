"""The files that the kernel has open for writing, whose ends a release would cut off."""

import contextlib
import gc
import gzip
import io
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

_BUFFERED = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, gzip.GzipFile}
_ENDED_BY_CLOSING = re.compile(r"\.(gz|bz2|xz|zst|zip|npz|xlsx|h5|hdf5|nc|parquet|arrow|mp4|avi)$")


def flush() -> None:
    """As Python would at its exit, so that the last pull gets their last lines."""
    for file in gc.get_objects():
        if type(file) in _BUFFERED:
            with contextlib.suppress(OSError, ValueError, AttributeError):
                # A pipe may block, and a file that is being read has nothing to flush.
                if stat.S_ISREG(os.fstat(file.fileno()).st_mode) and file.writable():
                    file.flush()


def unreadable() -> Iterator[str]:
    """Those in a format whose index or checksum is written on closing."""
    for descriptor in Path("/proc/self/fd").glob("*"):
        with contextlib.suppress(OSError):
            path = os.readlink(descriptor)
            if _ENDED_BY_CLOSING.search(path) and descriptor.lstat().st_mode & stat.S_IWUSR:
                yield path
