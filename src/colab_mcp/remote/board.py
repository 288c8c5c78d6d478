"""The cell that follows jobs: what it shows the user, how long it runs, and what Stop does there.

Colab counts a machine as idle unless a cell is running, whatever its other processes do.
"""

import collections
import contextlib
import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from colab_mcp.remote.gpus import use
from colab_mcp.remote.jobs import overview, poll, state_of, stop
from colab_mcp.remote.masking import read_masked

Json = dict[str, Any]
_LINES, _WIDTH = 5, 160
_SECOND_INTERRUPT_WITHIN = 60.0
_SAMPLE_EVERY = _REDRAW_EVERY = 5.0
_HOW_TO_STOP = "To stop, interrupt this cell twice. Deleting it stops nothing."
_HOW_TO_STOP_FOR_GOOD = (
    "To stop, interrupt this cell twice. Do that before you disconnect, or a job that has restarts "
    "left goes on, on a new machine that is billed. Deleting the cell stops nothing."
)
_ONCE_MORE = "Interrupted. Do that again within a minute to stop the jobs above."
_TAIL = 8192
_STOPPING = "Stopping the jobs above."


class _Board:
    def __init__(self, shell: Any, memory: Json, home: Path) -> None:
        self.jobs: list[str] = []
        self.delay = 0.0
        """From the second interrupt to the stop."""
        self.may_restart = False
        self._kernel = shell.kernel
        self._memory = memory
        self._home = home
        self._shown_at = self._interrupted_at = self._sampled_at = -_SECOND_INTERRUPT_WITHIN
        self._stopping: threading.Timer | None = None
        self._samples: collections.deque[list[int]] = collections.deque(maxlen=6)

    @property
    def is_stopping(self) -> bool:
        return bool(self._stopping and self._stopping.is_alive())

    def draw(self) -> None:
        parts = [_summary(self._memory, self._home / "jobs" / job) for job in self.jobs]
        self._shown_at = time.monotonic()
        self._kernel.send_response(self._kernel.iopub_socket, "clear_output", {"wait": True})
        self._print("\n".join([*filter(None, parts), self._footer()]))

    @contextlib.contextmanager
    def any_step(self, *, is_turn: bool) -> Iterator[None]:
        is_up = self.jobs and time.monotonic() < self._shown_at + _SECOND_INTERRUPT_WITHIN
        if is_up and not is_turn:
            self._print(f"Following {', '.join(self.jobs)}. {self._footer()}")
        try:
            yield
        except KeyboardInterrupt:
            if is_up:
                self.interrupted()
            raise

    def interrupted(self) -> None:
        """One interrupt may be meant for another cell, and Jupyter sends one before a restart.

        So the stop that follows a second one waits, in a thread that a restart takes with it.
        """
        now, before = time.monotonic(), self._interrupted_at
        self._interrupted_at = now
        if now < before + _SECOND_INTERRUPT_WITHIN:
            self._interrupted_at, self._stopping = (
                -_SECOND_INTERRUPT_WITHIN,
                threading.Timer(self.delay, self._stop, [self.jobs]),
            )
            self._stopping.daemon = True
            self._stopping.start()

    def sample_gpu(self) -> None:
        if time.monotonic() > self._sampled_at + _SAMPLE_EVERY:
            self._sampled_at = time.monotonic()
            self._samples.extend(filter(None, [use()]))

    def gpu(self) -> Json | None:
        if not self._samples:
            return None
        loads, (_, used, total) = [sample[0] for sample in self._samples], self._samples[-1]
        return {"usePercent": round(sum(loads) / len(loads)), "usedMiB": used, "totalMiB": total}

    def _stop(self, jobs: list[str]) -> None:
        for job in jobs:
            stop(self._home, job)

    def _footer(self) -> str:
        if self.is_stopping:
            return _STOPPING
        if time.monotonic() < self._interrupted_at + _SECOND_INTERRUPT_WITHIN:
            return _ONCE_MORE
        return _HOW_TO_STOP_FOR_GOOD if self.may_restart else _HOW_TO_STOP

    def _print(self, text: str) -> None:
        """`sys.stdout` may lead to the user's own log."""
        content = {"name": "stdout", "text": f"{text}\n"}
        self._kernel.send_response(self._kernel.iopub_socket, "stream", content)


def turn(
    shell: Any,
    memory: Json,
    home: Path,
    offsets: dict[str, int],
    room: int,
    seconds: float,
    quick: float,
    delay: float,
    held: list[str],
    may_restart: bool,
) -> tuple[Json, bytes]:
    """Show the jobs until one ends or `seconds` are up, and then poll them.

    It ends after `quick` seconds if a cell of the user's has just run. While a job in `held` runs,
    it ends only to tell the bridge of a second interrupt.
    """
    began = checked = time.monotonic()
    if not isinstance(board := memory.get("board"), _Board):  # It may be another version's.
        board = memory["board"] = _Board(shell, memory, home)
    board.jobs, board.delay, board.may_restart = list(offsets), delay, may_restart
    if time.time() < last_use(memory) + 60:
        seconds = min(seconds, quick)
    folders = {job: home / "jobs" / job for job in offsets}
    with _interrupts(board) as interrupts:
        board.draw()
        board.sample_gpu()  # It can be slow, and at the turn's end would lengthen the turn.
        running = _running(folders)
        while True:
            now, is_held = time.monotonic(), not running.isdisjoint(held)
            if interrupts:
                _take(interrupts, board)
                board.draw()
                if board.is_stopping or not is_held:
                    break
            if not is_held and (running != set(offsets) or now >= began + seconds):
                break
            time.sleep(0.05)
            # Looking for a job's processes is slow, and is needed only if one was killed.
            is_due = now > checked + _REDRAW_EVERY
            if is_due or any(_may_have_ended(folders[job]) for job in running):
                running, checked = _running(folders), now
            if is_due:
                board.draw()
                board.sample_gpu()
        states, data = poll(home, memory, offsets, room)
        board.jobs = [job for job in offsets if states[job]["state"] == "running"]
        for job in board.jobs if board.is_stopping else ():
            states[job]["stopped"] = True
        return {"jobs": states, "gpu": board.gpu() if board.jobs else None}, data


def last_use(memory: Json) -> float:
    """When a cell of the user's last ended, by `time.time`."""
    return float(memory["journal"].last_end)


def seconds_unused(memory: Json) -> float:
    return time.time() - last_use(memory)


def is_in_use(memory: Json, home: Path) -> bool:
    """Whether the user has run a cell in this kernel, or a job has processes."""
    jobs = overview(home)
    return bool(last_use(memory)) or any(j["state"] == "running" or j.get("left") for j in jobs)


@contextlib.contextmanager
def _interrupts(board: _Board) -> Iterator[list[int]]:
    """Stop is noted, where it would otherwise raise at any line."""
    noted: list[int] = []
    earlier = signal.signal(signal.SIGINT, lambda number, _: noted.append(number))
    try:
        yield noted
    finally:
        signal.signal(signal.SIGINT, earlier)
        _take(noted, board)


def _take(interrupts: list[int], board: _Board) -> None:
    while interrupts:
        interrupts.pop()
        board.interrupted()


def _running(folders: dict[str, Path]) -> set[str]:
    """Without a job that has asked for a release, since the bridge must hear of that at once."""
    going = [job for job, folder in folders.items() if not (folder / "releases").exists()]
    return {job for job in going if state_of(folders[job])["state"] == "running"}


def _may_have_ended(folder: Path) -> bool:
    return (folder / "exit").exists() or (folder / "releases").exists()


def _summary(memory: Json, folder: Path) -> str:
    try:
        command = " ".join((folder / "command.sh").read_text("utf-8").split())
        minutes, seconds = divmod(int(time.time() - (folder / "command.sh").stat().st_mtime), 60)
        with (folder / "log").open("rb") as log:
            start = max(log.seek(0, os.SEEK_END) - _TAIL, 0)
            tail = read_masked(memory, log, start, _TAIL).decode(errors="replace")
    except OSError:
        return ""
    # A progress bar rewrites its line, and colours could run on into the rest of the cell.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in tail.split("\n")]
    plain = [re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f]", "", line) for line in lines]
    last = [f"  {line[:_WIDTH]}" for line in plain if line.strip()][-_LINES:]
    clock = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return "\n".join([f"{folder.name}  {clock}  $ {command[:_WIDTH]}", *last])
