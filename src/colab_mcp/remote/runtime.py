"""The machine and its kernel."""

import contextlib
import io
import os
import platform
import shutil
import signal
import threading
from importlib import import_module
from pathlib import Path
from typing import Any

from colab_mcp.remote.drive import mounts
from colab_mcp.remote.gpus import accelerators
from colab_mcp.remote.jobs import overview


def info(home: Path) -> dict[str, Any]:
    lines = Path("/proc/meminfo").read_text().splitlines()
    memory = {line.split(":")[0]: int(line.split()[1]) * 1024 for line in lines}
    try:
        folder, disk = os.getcwd(), shutil.disk_usage(".")
    except OSError:  # It is on a Drive that is no longer mounted.
        folder, disk = None, shutil.disk_usage("/")
    drives = mounts()
    return {
        "python": platform.python_version(),
        **accelerators(),
        "cpus": os.cpu_count(),
        "memory": {"totalGiB": _gib(memory["MemTotal"]), "freeGiB": _gib(memory["MemAvailable"])},
        "disk": {"totalGiB": _gib(disk.total), "freeGiB": _gib(disk.free)},
        "workingFolder": folder,
        "driveMounted": bool(drives),
        **({"drivePath": drives[0]} if drives else {}),
        "jobs": overview(home),
    }


def restart() -> None:
    """Kill the kernel, which Colab then starts again; but only once this cell has answered."""
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGKILL)).start()


def flush_drive(memory: dict[str, Any], seconds: float) -> bool | str:
    """True once Drive has every write, False while that goes on, or else why it failed.

    It can take many minutes, so it goes on in a thread, which the next call waits for in turn.
    """
    # Colab prints a line when there is nothing to flush, and that isn't for the user's logs.
    with contextlib.redirect_stdout(io.StringIO()):
        thread, failures = memory.get("flush", (None, []))
        was_mounted_again = thread and not (thread.is_alive() or failures) and mounts()
        if thread is None or was_mounted_again:
            thread = threading.Thread(target=_flush, args=(failures,), daemon=True)
            memory["flush"] = thread, failures
            thread.start()
        thread, failures = memory["flush"]
        thread.join(seconds)
    if thread.is_alive():
        return False
    del memory["flush"]
    return failures[0] if failures else True


def _flush(failures: list[str]) -> None:
    try:
        import_module("google.colab.drive").flush_and_unmount()
    except Exception as error:  # noqa: BLE001 - any failure leaves writes unsent
        is_unsupported = isinstance(error, ImportError | NotImplementedError)
        if mounts() or not is_unsupported:
            failures.append(f"{type(error).__name__}: {error}")


def _gib(size: int) -> float:
    return round(size / 2**30, 1)
