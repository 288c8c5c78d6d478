"""The machine and its kernel."""

import os
import platform
import shutil
import signal
import subprocess
import threading
from importlib import import_module
from pathlib import Path
from typing import Any


def info() -> dict[str, Any]:
    lines = Path("/proc/meminfo").read_text().splitlines()
    memory = {line.split(":")[0]: int(line.split()[1]) * 1024 for line in lines}
    disk = shutil.disk_usage(".")
    return {
        "python": platform.python_version(),
        "gpu": _gpus(),
        "cpus": os.cpu_count(),
        "memory": {"totalGiB": _gib(memory["MemTotal"]), "freeGiB": _gib(memory["MemAvailable"])},
        "disk": {"totalGiB": _gib(disk.total), "freeGiB": _gib(disk.free)},
        "workingFolder": os.getcwd(),
        "driveMounted": os.path.isdir("/content/drive/MyDrive"),
    }


def restart() -> None:
    """Kill the kernel, which Colab then starts again; but only once this cell has answered."""
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGKILL)).start()


def release() -> None:
    import_module("google.colab.runtime").unassign()


def _gpus() -> list[dict[str, Any]]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["--query-gpu=name,memory.total,memory.used", "--format=csv,noheader,nounits"]
    listing = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True, timeout=10)
    rows = [line.rsplit(",", 2) for line in listing.stdout.splitlines()]
    return [
        {"name": row[0].strip(), "totalMiB": _number(row[1]), "usedMiB": _number(row[2])}
        for row in rows
        if listing.returncode == 0 and len(row) == 3
    ]


def _number(text: str) -> int | None:
    return int(text) if text.strip().isdigit() else None


def _gib(size: int) -> float:
    return round(size / 2**30, 1)
