"""Interrupts a cell that runs past its time limit.

The timer is another process, which runs this same source, because a thread can't run while the
cell holds the interpreter's lock.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

_ARMED_FOR = 60.0
"""Seconds of an idle kernel after which a limit whose cell never came is dropped."""
_CLEAN_UP = 2.0
"""Seconds that the cell gets to handle the first interrupt."""
_POLITE_ROUNDS = 3


class TimeLimit:
    def __init__(self, user_names: dict[str, Any], digest: Callable[[str], str]) -> None:
        self._user_names = user_names
        self._digest = digest
        self._armed: dict[str, tuple[str, float]] = {}
        """For each bridge that shares the kernel, a source's digest and its seconds."""
        self._idle_since = 0.0
        self._timer: subprocess.Popen[bytes] | None = None

    def arm(self, sender: str, source: str, seconds: float) -> None:
        self._armed[sender], self._idle_since = (source, seconds), time.monotonic()

    def disarm(self, sender: str) -> None:
        self._armed.pop(sender, None)

    def start(self, source: str) -> None:
        """Called before every cell."""
        if time.monotonic() > self._idle_since + _ARMED_FOR:
            self._armed.clear()
        if senders := [s for s, armed in self._armed.items() if armed[0] == self._digest(source)]:
            _, seconds = self._armed.pop(senders[0])
            signal.signal(_insisting_signal(), self._insist)
            self._wake_event_loop(seconds)
            deadline = str(time.monotonic() + seconds)
            self._timer = subprocess.Popen(
                [sys.executable, "-I", "-S", "-", deadline],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            assert self._timer.stdin
            with self._timer.stdin as program:
                program.write(globals()["__source__"].encode())

    def finish(self) -> bool:
        """Called after every cell. Returns whether its time ran out."""
        timer, self._timer, self._idle_since = self._timer, None, time.monotonic()
        if timer is None:
            return False
        if sys.gettrace() is _trace_nothing:
            sys.settrace(None)
        with timer:
            timer.kill()
            assert timer.stdout
            return bool(timer.stdout.read())

    def _wake_event_loop(self, after: float) -> None:
        """A cell that is in an `await` takes an interrupt only once the kernel's loop wakes."""

        def tick() -> None:
            if self._timer:
                self._wake_event_loop(0.1)

        with contextlib.suppress(RuntimeError):
            sys.modules["asyncio"].get_running_loop().call_later(after, tick)

    def _insist(self, number: int, frame: Any) -> None:
        """Get past a loop that catches every interrupt, by raising inside its handler too."""

        def interrupt(frame: Any, event: str, value: object) -> Any:
            if event == "line":
                raise KeyboardInterrupt
            return interrupt

        frames: list[Any] = []
        called: list[Any] = []
        while frame and self._timer:
            if frame.f_globals is self._user_names:
                frames, called = [*frames, *called, frame], []
            elif not _is_library(frame.f_code.co_filename):  # A script, or a project's module.
                called.append(frame)
            frame = frame.f_back
        for frame in frames:
            frame.f_trace = interrupt
        if frames:
            # Python calls a frame's trace function only while there is a global one, and removes
            # that one when the frame's raises.
            sys.settrace(_trace_nothing)
            raise KeyboardInterrupt


def _is_library(file: str) -> bool:
    return file.startswith((sys.prefix, sys.base_prefix, "<")) or "-packages" in file


def _trace_nothing(*_: object) -> None:
    return None


def _insisting_signal() -> int:
    return signal.SIGRTMIN + 9


def _enforce(deadline: float) -> None:
    """Interrupt the kernel and what the cell started, more firmly each time, until killed."""
    kernel = os.getppid()
    while os.getppid() == kernel and time.monotonic() < deadline:
        time.sleep(max(min(deadline - time.monotonic(), 1), 0))
    os.write(1, b"!")
    children: set[int] = set()
    rounds = 0
    while os.getppid() == kernel:
        children = _started_by_the_cell(kernel, children)
        is_polite = rounds < _POLITE_ROUNDS
        os.kill(kernel, signal.SIGINT if is_polite or rounds % 2 else _insisting_signal())
        for child in children:
            with contextlib.suppress(OSError):
                os.kill(child, signal.SIGINT if is_polite else signal.SIGKILL)
        time.sleep(0.5 if rounds else _CLEAN_UP)
        rounds += 1


def _started_by_the_cell(kernel: int, known: set[int]) -> set[int]:
    """The kernel's descendants that are younger than this timer. Older ones are left running."""
    family: dict[int, tuple[int, tuple[int, int]]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            family[int(name)] = int(fields[1]), (int(fields[19]), int(name))
    younger = {pid: up for pid, (up, born) in family.items() if born > family[os.getpid()][1]}
    found = known & set(younger)
    while more := {pid for pid, up in younger.items() if up == kernel or up in found} - found:
        found |= more
    return found


if __name__ == "__main__":
    _enforce(float(sys.argv[1]))
