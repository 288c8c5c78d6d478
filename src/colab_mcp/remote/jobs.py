"""Shell commands that run detached from the kernel. Each has a folder with its log and record."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
import zlib
from pathlib import Path
from typing import Any

_TAG = "COLAB_MCP_JOB"
# A shell outside the command records its exit code, so a restarted kernel can still learn it.
_SUPERVISOR = 'bash "$1/command.sh"; echo $? > "$1/exit"'


def start(folder: str, job: str, command: str) -> None:
    home = Path(folder, job).expanduser()
    home.mkdir(parents=True)
    (home / "command.sh").write_text(command, encoding="utf-8")
    with (home / "log").open("wb") as log:
        process = subprocess.Popen(
            ["bash", "-c", _SUPERVISOR, "colab-mcp-job", str(home)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            env={"PYTHONUNBUFFERED": "1", **os.environ, _TAG: job},
        )
    (home / "record.json").write_text(json.dumps({"started": time.time()}))
    # The kernel reaps no child by itself. Waiting a moment also spares a quick command a poll.
    reaper = threading.Thread(target=process.wait, daemon=True)
    reaper.start()
    reaper.join(0.1)


def poll(folder: str, job: str, offset: int, room: int) -> tuple[dict[str, Any], bytes]:
    """The job's state, then its log from `offset`: in that order, so an ended log is whole."""
    home = Path(folder, job).expanduser()
    state = _state(home)
    if state["state"] == "missing":
        return state, b""
    with (home / "log").open("rb") as log:
        size = log.seek(0, os.SEEK_END)
        log.seek(offset)
        part = log.read(max(min(room, size - offset), 0))
    return state | {"size": size, "log": str(home / "log")}, zlib.compress(part, 1)


def stop(folder: str, job: str) -> None:
    home = Path(folder, job).expanduser()
    state = _state(home)["state"]
    if state == "missing":
        return
    if state == "running":
        with contextlib.suppress(OSError):  # A job that filled the disk must still be stoppable.
            (home / "stopped").touch()
    doomed: set[int] = set()
    for number, patience in ((signal.SIGTERM, 2.0), (signal.SIGKILL, 5.0)):
        deadline, signalled = time.monotonic() + patience, set[int]()
        while (doomed := _processes(home, doomed)) and time.monotonic() < deadline:
            for pid in doomed - signalled:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
            signalled |= doomed
            time.sleep(0.02)


def overview(folder: str) -> list[dict[str, Any]]:
    """Every job on this machine, the newest first."""
    records = Path(folder).expanduser().glob("*/record.json")
    jobs = []
    for record in sorted(records, key=lambda file: -file.stat().st_mtime):
        command = record.with_name("command.sh").read_text(encoding="utf-8")
        jobs.append({"id": record.parent.name, "command": command[:80], **_state(record.parent)})
    return jobs


def _state(home: Path) -> dict[str, Any]:
    try:
        started = json.loads((home / "record.json").read_text())["started"]
    except (OSError, ValueError):
        return {"state": "missing"}
    # Processes first: a job that ends between the two looks then counts as exited, not as dead.
    alive = len(_processes(home, set()))
    exit_file, stopped = home / "exit", home / "stopped"
    code = exit_file.read_text().strip() if exit_file.exists() else ""
    if stopped.exists() and not alive:
        return {"state": "stopped", "elapsed": stopped.stat().st_mtime - started}
    if code and not stopped.exists():
        elapsed = exit_file.stat().st_mtime - started
        left = len(_processes(home, set())) if alive else 0
        return {"state": "exited", "code": int(code), "elapsed": elapsed, "left": left}
    return {"state": "running" if alive else "dead", "elapsed": time.time() - started}


def _processes(home: Path, known: set[int]) -> set[int]:
    """The job's live processes: those that carry its tag or are `known`, and their kin.

    The tag finds a daemon that left the session. Session and parentage find a process that
    cleared its environment. A bare pid isn't trusted, since it may have been used again.
    """
    tag = f"{_TAG}={home.name}".encode()
    kin: dict[int, tuple[int, int]] = {}
    found = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            pid = int(entry.name)
            state, parent, _, session = (
                (entry / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            )
            if state != b"Z":
                kin[pid] = int(parent), int(session)
                if pid in known or tag in (entry / "environ").read_bytes().split(b"\0"):
                    found.add(pid)
    while more := {pid for pid, ties in kin.items() if not found.isdisjoint(ties)} - found:
        found |= more
    return found
