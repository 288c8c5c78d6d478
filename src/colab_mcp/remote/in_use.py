"""What a release would end or delete, other than the caller's own files."""

import asyncio
import contextlib
import gc
import multiprocessing
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Iterator
from multiprocessing.pool import Pool, ThreadPool
from pathlib import Path
from types import FrameType
from typing import Any

from colab_mcp.remote import open_files
from colab_mcp.remote.drive import mounts
from colab_mcp.remote.jobs import overview
from colab_mcp.remote.supervisor import TAG
from colab_mcp.remote.workspaces import other_projects

# ipykernel sets these for its children. So they also find a program that `nohup` has cut loose.
_INHERITED = {b"GIT_PAGER=cat", b"CLICOLOR=1"}
# Libraries keep these for as long as the kernel lives, whether or not there is work.
_HELPERS = re.compile(
    r" from multiprocessing\.|\.loky\.|_inductor[/.]compile_worker|\bdebugpy\b"
    r"|bin/tensorboard\b|tensorboard(\.main|_data_server)|wandb/bin/|-m wandb service"
    r"| -I -S - [\d.]+$"  # The timer of a cell's time limit.
)
_COMMAND_SHOWN = 60


def work(workspace: str, home: Path) -> dict[str, Any]:
    open_files.flush()
    return {
        "jobs": overview(home, with_whole_logs=True),
        "left": [*_programs(), *_threads_and_forks(), *_pools(), *_tasks()],
        "open": sorted(set(open_files.unreadable())),
        "has_drive": bool(mounts()),
        "projects": other_projects(workspace, home),
    }


def _tasks() -> Iterator[str]:
    """Those on the kernel's event loop whose code is no library's."""
    with contextlib.suppress(RuntimeError):
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            frame = getattr(task.get_coro(), "cr_frame", None)
            if frame and not _is_a_librarys(frame):
                yield f"task {frame.f_code.co_name}"


def _is_a_librarys(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith(sysconfig.get_path("stdlib")) or "-packages/" in file


def _pools() -> Iterator[str]:
    """Their workers are daemons, which a pool keeps whether or not they have work."""
    for pool in gc.get_objects():
        if type(pool) in (Pool, ThreadPool) and getattr(pool, "_cache", None):
            yield "a pool's unfinished work"


def _programs() -> Iterator[str]:
    """Those that cells have started, and that are no job's."""
    kernel = Path("/proc/self")
    own_command, marks = (kernel / "cmdline").read_bytes(), _INHERITED - _environment(kernel)
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            command, environment = (process / "cmdline").read_bytes(), _environment(process)
            parent = int((process / "stat").read_bytes().rpartition(b")")[2].split()[1])
            is_a_cells = parent == os.getpid() or (marks and marks <= environment)
            is_a_jobs = any(each.startswith(f"{TAG}=".encode()) for each in environment)
            # A zombie has no command, a fork has the kernel's, and a container has another root.
            is_program = command not in (b"", own_command) and (process / "root").samefile("/")
            words = command.replace(b"\0", b" ").decode(errors="replace").strip()
            if is_a_cells and is_program and not (is_a_jobs or _HELPERS.search(words)):
                yield f"process {process.name}, {words[:_COMMAND_SHOWN]}"


def _environment(process: Path) -> set[bytes]:
    """As it was when the process started."""
    return set((process / "environ").read_bytes().split(b"\0"))


def _threads_and_forks() -> Iterator[str]:
    """Those that Python itself would wait for before it exits, but for a pool's idle threads."""
    frames = sys._current_frames()
    for thread in set(threading.enumerate()) - {threading.main_thread()}:
        frame = frames.get(thread.ident or 0)
        is_idle = not frame or (frame.f_code.co_name == "_worker" and _is_a_librarys(frame))
        if not (thread.daemon or is_idle):
            yield f"thread {thread.name}"
    for child in multiprocessing.active_children():
        if not child.daemon:
            yield f"process {child.pid}, {child.name}"
