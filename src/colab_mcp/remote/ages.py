"""How old the kernel and its machine are, and whether anyone has used them."""

import contextlib
import logging
import os
import sys
import time
from typing import Any

_ON_A_NEW_MACHINE = {"sample_data", ".config"}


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
    """At most how old the machine is; or None if it has a cell or a file of the user's, or has
    had an earlier kernel.
    """
    with contextlib.suppress(OSError):
        if any(shell.history_manager.input_hist_raw) or {*os.listdir()} - _ON_A_NEW_MACHINE:
            return None
        if is_first_kernel(shell):
            return kernel_age()
        uptime = time.monotonic()
        if os.stat(shell.profile_dir.security_dir).st_mtime < time.time() - uptime:
            return uptime
    return None
