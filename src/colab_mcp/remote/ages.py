"""How old the kernel and its machine are, and whether anyone has used them."""

import contextlib
import logging
import math
import os
import sys
import time
from typing import Any

_COLABS_OWN = {"sample_data", "drive"}


def kernel_age() -> float:
    if sys.platform != "linux":
        # A record has the time since `logging` was imported, which a kernel does as it starts.
        return logging.makeLogRecord({}).relativeCreated / 1000
    with open("/proc/self/stat", "rb") as file:
        started = int(file.read().rpartition(b")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(time.CLOCK_BOOTTIME) - started


def is_first_kernel(shell: Any) -> bool:
    """False if unsure. A machine's first IPython makes this folder, unless it came with it."""
    return bool(os.stat(shell.profile_dir.security_dir).st_mtime > time.time() - kernel_age())


def unused_for(shell: Any) -> float | None:
    """At most how old the machine is; or None if it has a cell or a file of the user's.

    It is infinite if an earlier kernel has run there, since nothing records what that one ran.
    """
    with contextlib.suppress(OSError):
        age = kernel_age() if is_first_kernel(shell) else time.monotonic()
        began = time.time() - age
        # Colab may bring files of its own, and mount Drive by itself.
        entries = (e for e in os.scandir() if e.name[0] != "." and e.name not in _COLABS_OWN)
        has_files = any(entry.stat(follow_symlinks=False).st_mtime > began for entry in entries)
        if has_files or any(shell.history_manager.input_hist_raw):
            return None
        had_kernel = began < os.stat(shell.profile_dir.security_dir).st_mtime
        return math.inf if had_kernel and not is_first_kernel(shell) else age
    return None
