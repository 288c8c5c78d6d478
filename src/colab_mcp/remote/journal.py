"""The kernel's own record of how cells ended, for what their outputs don't show."""

import collections
import contextlib
import datetime
import io
import logging
import os
import signal
import socket
import subprocess
import sys
import time
import types
from importlib import import_module
from pathlib import Path
from typing import Any

from colab_mcp.remote.endings import digest, line, magic_failed
from colab_mcp.remote.history import hook
from colab_mcp.remote.time_limit import TimeLimit

Json = dict[str, Any]
_KEPT_CELLS = 1000


class _Earlier(int):
    """An exit code from before the running cell. Any shell command replaces it with a plain one."""


class _Journal:
    def __init__(self, shell: Any, home: Path, mark: str) -> None:
        self.entries: collections.deque[Json] = collections.deque(maxlen=_KEPT_CELLS)
        self.limit = TimeLimit(shell.user_ns, digest)
        self.last_end = 0.0
        self._shell = shell
        self._mark = mark
        self._marker = home / "running"
        self._running: Json | None = None
        """The start of the running cell's entry."""
        self._shown_before: tuple[object, object] = None, None
        self._captured_code = 0
        self._inner_error: BaseException | None = None
        self._inner_magic_failed = False
        self._has_released = False
        # Python writes each signal's number here, so Stop shows even if the cell swallows it.
        self._signals, self._wakeup = socket.socketpair()
        self._signals.setblocking(False)
        self._wakeup.setblocking(False)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: _swap_wakeup(self._wakeup.fileno(), -1))

    def before_cell(self, info: Any) -> None:
        # A magic such as %%capture runs its body as an inner cell, which has no history.
        if not info.store_history or info.raw_cell.startswith(self._mark):
            return
        colab = self._shell.parent_header.get("metadata", {}).get("colab", {})
        source = digest(info.raw_cell)
        self._running = {"id": colab.get("cell_id"), "source": source, "began": time.time()}
        self._inner_error, self._inner_magic_failed, self._has_released = None, False, False
        self._shown_before = self._last_shown()
        self.note_running(source)
        self._note_exit_code(0)
        _swap_wakeup(-1, self._wakeup.fileno())
        self.limit.start(info.raw_cell)

    def after_cell(self, result: Any) -> None:
        if self._running is None:
            return
        error = result and (result.error_before_exec or result.error_in_exec)
        if result and result.info and not result.info.store_history:
            self._inner_error = error or self._inner_error
            if isinstance(sys.stdout, io.StringIO):  # %%capture hides it from the page.
                source, hidden = result.info.raw_cell, sys.stdout.getvalue()
                self._inner_magic_failed |= magic_failed(source, hidden)
            return
        timed_out, self.last_end = self.limit.finish(), time.time()
        entry, self._running = self._running, None
        self.note_running("")
        refusal, traceback = (
            None if now is before else now
            for now, before in zip(self._last_shown(), self._shown_before, strict=True)
        )
        error, self._inner_error = error or self._inner_error or refusal, None
        # There is no result if IPython itself failed as it wrote the cell's traceback.
        name = type(error).__name__ if error else "" if result else "an exception"
        kind, detail = self._ending(name, timed_out)
        count = result.execution_count if result else self._count()
        self.entries.append(entry | {"count": count, "kind": kind, "detail": detail})
        is_on_the_page = traceback and (kind == "raised" or name == "KeyboardInterrupt")
        if kind and (timed_out or not is_on_the_page):
            self._say(line(count, kind, detail))
        elif not kind and self._has_released:  # The machine might have gone under the cell.
            self._say(line(count, "ended"))

    def _ending(self, error: str, timed_out: bool) -> tuple[str, str]:
        """One of the kinds in `LINES` with its detail; or two empty strings if all went well."""
        _swap_wakeup(self._wakeup.fileno(), -1)
        signals = b""
        with contextlib.suppress(BlockingIOError):
            signals = self._signals.recv(2**16)
        code = self._shell.user_ns.get("_exit_code")
        if isinstance(code, _Earlier):
            self._shell.user_ns["_exit_code"] = int(code)
        code = code if type(code) is int else self._captured_code
        if timed_out:
            return "timeout", ""
        if signal.SIGINT in signals or error == "KeyboardInterrupt":
            return "stopped", ""
        if error:
            return ("usage", "") if error == "UsageError" else ("raised", error)
        if code:
            return "shell", str(code)
        return "usage" if self._inner_magic_failed else "", ""

    def on_log(self, record: logging.LogRecord) -> bool:
        """A Stop that lands just before a cell's code ends it with no hook, and is only logged."""
        if "KeyboardInterrupt caught in kernel" in str(record.msg):
            self._say(line(self._shell.execution_count, "stopped"))
        return True

    def release(self, unassign: Any) -> None:
        """The page must hear of it first, since the next cell would start a new, billed machine."""
        # The time tells this line from the one that the same cell left on an earlier machine.
        self._say(line(self._count(), "releasing", str(datetime.datetime.now().time())))
        time.sleep(0.2)  # Another thread sends it, and the machine may go at once.
        try:
            unassign()
        except Exception:
            self._say(line(self._count(), "kept"))
            raise
        self._has_released = True
        # The rest of the cell mustn't wipe the line.
        self._shell.display_pub.clear_output = lambda *_, **__: None

    def getoutput(self, *arguments: Any, depth: int = 0, **options: Any) -> Any:
        """Stands in for the shell's own, since `x = !command` keeps no exit code anywhere."""
        started, start = [], subprocess.Popen.__init__

        def record(process: Any, *arguments: Any, **options: Any) -> None:
            started.append(process)
            start(process, *arguments, **options)

        subprocess.Popen.__init__ = record  # type: ignore[method-assign, assignment]
        try:
            # `depth` counts the frames up to the code whose variables the command may name.
            return type(self._shell).getoutput(self._shell, *arguments, depth=depth + 1, **options)
        finally:
            subprocess.Popen.__init__ = start  # type: ignore[method-assign]
            if started:
                self._note_exit_code(getattr(started[0], "returncode", 0) or 0)

    def reset(self, *arguments: Any, **options: Any) -> None:
        """Stands in for the shell's own, since %reset deletes `_exit_code` too."""
        if type(code := self._shell.user_ns.get("_exit_code")) is int:
            self._note_exit_code(code)
        type(self._shell).reset(self._shell, *arguments, **options)

    def _note_exit_code(self, code: int) -> None:
        """It stands for the cell unless a later `!` command sets `_exit_code`."""
        names, self._captured_code = self._shell.user_ns, code
        if type(names.get("_exit_code")) is int:
            names["_exit_code"] = _Earlier(names["_exit_code"])

    def note_running(self, source: str) -> None:
        """On disk, so that the next kernel can tell which cell this one died under."""
        with contextlib.suppress(OSError):
            if source:
                self._marker.write_text(source)
            else:
                self._marker.unlink()

    def _last_shown(self) -> tuple[Any, Any]:
        """The last refusal of a magic, which %%time keeps out of the result; the last traceback."""
        error = getattr(sys, "last_value", None)
        refusal = error if type(error).__name__ == "UsageError" else None
        return refusal, getattr(self._shell, "_last_traceback", None)

    def _count(self) -> int:
        return int(getattr(self._shell.displayhook.exec_result, "execution_count", 0) or 0)

    def _say(self, text: str) -> None:
        """In a record of its own, which is not cut with a long stream, nor captured."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):  # The user may have put anything there.
                stream.flush()
        out = self._shell.displayhook
        content = {"data": {"text/plain": text}, "metadata": {}}
        out.session.send(out.pub_socket, "display_data", content, out.parent_header)


def install(shell: Any, memory: Json, home: Path, mark: str) -> None:
    memory.setdefault("died in", _cell_that_the_last_kernel_died_in(shell, home))
    journal = memory["journal"] = _Journal(shell, home, mark)
    log = shell.kernel.log
    log.removeFilter(memory.get("log filter"))
    log.addFilter(journal.on_log)
    memory["log filter"] = journal.on_log
    journal.note_running("")
    shell.getoutput, shell.reset = journal.getoutput, journal.reset
    hook(shell, memory, "pre_run_cell", journal.before_cell)
    hook(shell, memory, "post_run_cell", journal.after_cell)
    with contextlib.suppress(ImportError):
        _watch_releases(import_module("google.colab.runtime"), journal, memory)


def arm(memory: Json, sender: str, source: str, seconds: float) -> None:
    """Put a time limit on the next run of that source, unless this sender's next step is first."""
    if sys.platform != "linux":
        raise OSError(f"A time limit needs Linux, and this runtime is on {sys.platform}")
    memory["journal"].limit.arm(sender, source, seconds)


def look_up(shell: Any, memory: Json, cell: str, source: str, count: int | None) -> Json:
    """The cell's run with that count; or with none, its latest. `source` is a digest."""
    entries = [e for e in memory["journal"].entries if count in (None, e["count"])]
    # Colab's page tells the kernel which cell it runs. Elsewhere the source has to do.
    own = [e for e in entries if e["id"] == cell or (not e["id"] and e["source"] == source)]
    entry = (own or [e for e in entries if count and not e["id"]] or [None])[-1]
    history = shell.history_manager.input_hist_raw
    said: Json = {
        "is_fresh": not any(history),
        "kernel_age": _kernel_age(),
        "died_in": memory["died in"],
    }
    if entry:
        ran = {name: entry[name] for name in ("id", "count", "source", "kind", "detail")}
        return said | {"entry": ran | {"age": time.time() - entry["began"]}}
    if count and count < len(history) and history[count].strip():
        return said | {"unrecorded": digest(history[count])}
    return said


def _watch_releases(runtime: Any, journal: _Journal, memory: Json) -> None:
    """The function's code is replaced, so that names imported earlier are watched too."""
    function = runtime.unassign
    original = memory.setdefault("unassign", types.FunctionType(function.__code__, vars(runtime)))
    runtime._colab_mcp_release = lambda: journal.release(original)
    function.__code__ = eval("lambda: _colab_mcp_release()").__code__


def _cell_that_the_last_kernel_died_in(shell: Any, home: Path) -> str | None:
    """The digest of its source. Empty if there was no such cell, and None if that is unknown."""
    with contextlib.suppress(OSError):
        return (home / "running").read_text()
    with contextlib.suppress(OSError):
        born = time.time() - _kernel_age()
        had_hooks = (home / "machine").stat().st_mtime < born
        # The first IPython on a machine makes this folder, unless it came with the machine.
        if had_hooks or os.stat(shell.profile_dir.security_dir).st_mtime > born:
            return ""
    return None


def _kernel_age() -> float:
    if sys.platform != "linux":
        # A record has the time since `logging` was imported, which a kernel does as it starts.
        return logging.makeLogRecord({}).relativeCreated / 1000
    with open("/proc/self/stat", "rb") as file:
        started = int(file.read().rpartition(b")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(time.CLOCK_BOOTTIME) - started


def _swap_wakeup(expected: int, new: int) -> None:
    """Leave the descriptor alone if the user's code has set its own."""
    if (old := signal.set_wakeup_fd(new, warn_on_full_buffer=False)) not in (expected, new):
        signal.set_wakeup_fd(old)
