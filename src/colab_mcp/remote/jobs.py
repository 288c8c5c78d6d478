"""Shell commands that run detached from the kernel. Each has a folder with its log and record."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any

from colab_mcp.remote.drive import mounts  # noqa: F401 (Each reply then tells of Drive.)
from colab_mcp.remote.history import child_environment
from colab_mcp.remote.masking import hide, read_masked
from colab_mcp.remote.supervisor import TAG, end_processes, own_source, processes
from colab_mcp.remote.under_jobs import changes_under

Json = dict[str, Any]
_MARKS = ("stopped", "releases")
"""Files in a job's folder that say that it has been told to stop, or has asked for a release."""
_SECRET_ADVICE = {
    "SecretNotFoundError": "There is no secret {0}. Ask the user to open Secrets (the key icon in "
    "the tab's left bar), click Add new secret, name it {0} and switch on Notebook access.",
    "NotebookAccessError": "This notebook may not read the secret {0}. Ask the user to open "
    "Secrets (the key icon in the tab's left bar) and switch on Notebook access for it.",
    "TimeoutException": "The tab didn't hand over the secret {0}. Ask the user to bring the tab "
    "to the front and click Grant access if it asks; then call again.",
}


def start(
    home: Path,
    memory: Json,
    shell: Any,
    job: str,
    command: str,
    limit: float | None,
    secrets: list[str],
    project: str | None,
    linger: float,
    room: int,
    beside: list[str] | None = None,
    release_delay: float | None = 0,
    env: dict[str, str] | None = None,
) -> tuple[Json, bytes]:
    """Start the job, in the folder of a linked `project` if there is one, and poll it once.

    With `beside`, it isn't started if the same command is running as a job that isn't listed there.
    `env` takes the place of the link's variables. With no `release_delay`, a release that the job
    asks for is never made without a bridge.
    """
    for file in () if beside is None else home.glob("jobs/*/command.sh"):
        is_same = file.parent.name not in (beside or ()) and file.read_text("utf-8") == command
        if is_same and state_of(file.parent)["state"] == "running":
            return {"twin": file.parent.name}, b""
    environment = {"PYTHONUNBUFFERED": "1", **child_environment(), TAG: job}
    if env is not None:
        unlinked = {name: before for name, (before, _) in memory.get("env", {}).items()}
        environment = {k: v for k, v in (environment | unlinked | env).items() if v is not None}
    environment |= {name: _secret(name) for name in secrets}
    hide(shell, memory, [os.fsencode(environment[name]) for name in secrets])
    folder = home / "jobs" / job
    if folder.exists() and state_of(folder)["state"] == "missing":  # A kernel died in its start.
        end_processes(job)
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    (folder / "command.sh").write_text(command, encoding="utf-8")
    (folder / "supervisor.py").write_text(own_source(), encoding="utf-8")
    arguments = [str(limit or 0), "inf" if release_delay is None else str(release_delay), *secrets]
    with (folder / "log").open("ab") as log:
        supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", folder / "supervisor.py", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            cwd=project,
            start_new_session=True,
            env=environment,
        )
    record = {"started": time.time(), "supervisor": supervisor.pid}
    (folder / "record.json").write_text(json.dumps(record))
    # The kernel reaps no child by itself. Waiting a moment also spares a quick command a poll.
    reaper = threading.Thread(target=supervisor.wait, daemon=True)
    reaper.start()
    reaper.join(linger)
    states, data = poll(home, memory, {job: 0}, room)
    linked = {n for n, (_, value) in memory.get("env", {}).items() if os.environ.get(n) == value}
    states[job]["from_cells"] = sorted(_set_by_cells(shell) - {*secrets, *linked})
    return states, data


def _set_by_cells(shell: Any) -> set[str]:
    """The names of variables that the kernel didn't start with. Libraries set some too."""
    at_start = Path("/proc/self/environ").read_bytes().split(b"\0")
    news = {n for n, v in child_environment().items() if os.fsencode(f"{n}={v}") not in at_start}
    return news & set(re.findall(r"\w+", "\n".join(shell.history_manager.input_hist_raw)))


def poll(home: Path, memory: Json, offsets: dict[str, int], room: int) -> tuple[Json, bytes]:
    """Each job's state, then its log from its offset: in that order, so an ended log is whole.

    A negative offset counts from the end.
    """
    states, chunks = {}, []
    for job, offset in offsets.items():
        path = home / "jobs" / job / "log"
        state = states[job] = state_of(path.parent) | {"size": 0, "read": 0}
        if state["state"] != "missing":
            with path.open("rb") as log:
                size = log.seek(0, os.SEEK_END)
                start = offset if offset >= 0 else max(size + offset, 0)
                chunks.append(read_masked(memory, log, start, max(min(room, size - start), 0)))
            state |= {"size": size, "read": len(chunks[-1])}
            # Polls come by the thousand, so what says nothing is left out.
            more: Json = {"log": size > start and str(path), "changed": changes_under(path.parent)}
            more |= {mark: path.with_name(mark).exists() for mark in _MARKS}
            state |= {name: value for name, value in more.items() if value}
            room -= len(chunks[-1])
    return states, zlib.compress(b"".join(chunks), 1)


def stop(home: Path, job: str) -> int:
    """End the job's processes. Returns how many it had left running, if it had exited."""
    folder = home / "jobs" / job
    state = state_of(folder)
    if state["state"] == "running":
        with contextlib.suppress(OSError):  # A job that filled the disk must still be stoppable.
            (folder / "stopped").touch()
    if state["state"] != "missing":
        end_processes(job)
    return int(state.get("left", 0))


def overview(home: Path, with_whole_logs: bool = False) -> list[Json]:
    """Every job on this machine, the newest first."""
    records = (home / "jobs").glob("*/record.json")
    jobs = []
    for record in sorted(records, key=lambda file: -file.stat().st_mtime):
        command = record.with_name("command.sh").read_text(encoding="utf-8")
        began = record.with_name("command.sh").stat().st_mtime_ns
        job = {"id": record.parent.name, "command": command[:80], "began": began}
        job |= state_of(record.parent)
        if with_whole_logs and job.get("left") == 0:
            _wait_for_last_lines(record.parent.name)
        with contextlib.suppress(OSError):  # After the state, so that an ended log counts whole.
            job["size"] = record.with_name("log").stat().st_size
        jobs.append(job)
    return jobs


def _wait_for_last_lines(job: str) -> None:
    """The supervisor copies them to the log after the job's last process has ended."""
    give_up = time.monotonic() + 1
    while processes(job) and time.monotonic() < give_up:
        time.sleep(0.02)


def ask_for(secrets: list[str]) -> None:
    for name in secrets:
        _secret(name)


def _secret(name: str) -> str:
    try:
        return str(import_module("google.colab.userdata").get(name))
    except Exception as error:  # noqa: BLE001 - Colab's own kinds can't be imported beforehand
        kind = type(error).__name__
        advice = _SECRET_ADVICE.get(kind, f"The secret {{0}} couldn't be read ({kind}).")
        raise OSError(f"Nothing was started. {advice.format(name)}") from None


def state_of(folder: Path) -> Json:
    try:
        record = json.loads((folder / "record.json").read_text())
    except (OSError, ValueError):
        return {"state": "missing"}
    # Processes first: a job that ends between the two looks then counts as exited, not as dead.
    alive = processes(folder.name)
    started, exit_file, stopped = record["started"], folder / "exit", folder / "stopped"
    code = exit_file.read_text().strip() if exit_file.exists() else ""
    if stopped.exists() and not alive:
        state = "timed out" if stopped.stat().st_size else "stopped"
        return {"state": state, **_times(started, stopped.stat().st_mtime)}
    if code and not stopped.exists():
        times = _times(started, exit_file.stat().st_mtime)
        left = len(processes(folder.name) - {record.get("supervisor")}) if alive else 0
        return {"state": "exited", "code": int(code), "left": left, **times}
    return {"state": "running" if alive else "dead", "elapsed": round(time.time() - started, 2)}


def _times(started: float, ended: float) -> Json:
    return {"elapsed": ended - started, "ago": time.time() - ended}
