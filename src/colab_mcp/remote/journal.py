"""The kernel's own record of how cells ended, for what their outputs don't show."""

import collections
import contextlib
import io
import os
import re
import signal
import subprocess
import sys
import time
from typing import Any

from colab_mcp.remote.history import hook, last_earlier_cell, started_at
from colab_mcp.remote.sources import digest
from colab_mcp.remote.time_limit import TimeLimit

Json = dict[str, Any]
_KEPT_CELLS = 1000
_KEPT_STDOUT = 20_000
_QUIET_FAILURE = re.compile(r"(?m)^\[Errno .*\n.?|\ACouldn't find program: .*")


class _Earlier(int):
    """An exit code from before the running cell. Any shell command replaces it with a plain one."""


class _Journal:
    def __init__(self, shell: Any) -> None:
        self.entries: collections.deque[Json] = collections.deque(maxlen=_KEPT_CELLS)
        self.limit = TimeLimit(shell.user_ns, digest)
        self._shell = shell
        self._running: Json | None = None
        """The start of the running cell's entry."""
        self._earlier_refusal: BaseException | None = None
        self._captured_code = 0
        self._hidden_stdout = ""
        self._inner_error: BaseException | None = None
        # Python writes each signal's number here, so Stop shows even if a `!` command swallows it.
        self._signals, self._wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        os.register_at_fork(after_in_child=lambda: self._swap_wakeup(self._wakeup, -1))

    def before_cell(self, info: Any) -> None:
        if not info.store_history:  # A magic such as %%capture runs its body as an inner cell.
            return
        # A cell's place in the history is its count, until IPython fails and uses a count twice.
        place = len(self._shell.history_manager.input_hist_raw)
        self._running = {"count": self._shell.execution_count, "place": place}
        self._inner_error, self._hidden_stdout = None, ""
        self._earlier_refusal = _last_refusal()
        self._note_exit_code(0)
        self._swap_wakeup(-1, self._wakeup)
        self.limit.start(info.raw_cell)

    def after_cell(self, result: Any) -> None:
        error = result and (result.error_before_exec or result.error_in_exec)
        if self._running is None:
            return
        if result and result.info and not result.info.store_history:
            self._inner_error = error or self._inner_error
            # A failed %cd or %%script only prints, and %%capture hides that from the page.
            if isinstance(sys.stdout, io.StringIO):
                failures = _QUIET_FAILURE.findall(sys.stdout.getvalue())
                self._hidden_stdout = "\n".join(failures)[:_KEPT_STDOUT]
            return
        timed_out = self.limit.finish()
        # %%time shows a magic's refusal by itself, and leaves it out of the result.
        refusal = None if _last_refusal() is self._earlier_refusal else _last_refusal()
        error, self._inner_error = error or self._inner_error or refusal, None
        begun, self._running = self._running, None
        # There is no result if IPython itself failed as it wrote the cell's traceback.
        name = type(error).__name__ if error else "" if result else "an exception"
        self._swap_wakeup(self._wakeup, -1)
        signals = b""
        with contextlib.suppress(BlockingIOError):
            signals = os.read(self._signals, 2**16)
        code = self._shell.user_ns.get("_exit_code")
        if isinstance(code, _Earlier):
            self._shell.user_ns["_exit_code"] = int(code)
        self.entries.append(
            {
                **begun,
                "error": name,
                "exit_code": code if type(code) is int else self._captured_code,
                "interrupted": signal.SIGINT in signals,
                "timed_out": timed_out,
                "hidden_stdout": self._hidden_stdout,
            }
        )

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

    def _swap_wakeup(self, expected: int, new: int) -> None:
        """Leave the descriptor alone if the user's code has set its own."""
        if (old := signal.set_wakeup_fd(new, warn_on_full_buffer=False)) not in (expected, new):
            signal.set_wakeup_fd(old)


def install(shell: Any, memory: Json) -> None:
    journal = memory["journal"] = _Journal(shell)
    shell.getoutput, shell.reset = journal.getoutput, journal.reset
    hook(shell, memory, "pre_run_cell", journal.before_cell)
    hook(shell, memory, "post_run_cell", journal.after_cell)


def arm(memory: Json, cell: str, seconds: float | None) -> None:
    """Put a time limit on the next run of the cell with that digest, or take the limit away."""
    memory["journal"].limit.arm(cell, seconds)


def account(shell: Any, memory: Json, cell: str, count: int | None) -> Json:
    """What is known of the latest run of the cell with that digest, or of its run as `count`."""
    sources = shell.history_manager.input_hist_raw
    entries, earlier = list(memory["journal"].entries), last_earlier_cell(shell)
    result: Json = {
        "is_fresh": not any(sources),
        "kernel_age": _kernel_age(),
        "follows_another": earlier is not None,
        "was_last_before": earlier is not None and digest(earlier) == cell,
    }
    places = range(len(sources) - 1, 0, -1)
    noted = [e["place"] for e in entries if e["count"] == count and e["place"] in places]
    numbers = noted or ([count] if count in places else places)
    found = next((n for n in numbers if sources[n] and digest(sources[n]) == cell), None)
    if found is None:
        return result | {"ran_other": count in places and bool(sources[count].strip())}
    started = started_at(shell, found)
    entry = next((e for e in reversed(entries) if e["place"] == found), None)
    entry = entry or {"count": found, "error": _error(found), "exit_code": _exit_code(shell, found)}
    result |= entry | {"age": started and time.time() - started}
    return {name: value for name, value in result.items() if name != "place"}


def _last_refusal() -> BaseException | None:
    """The last exception that IPython showed, if that was a magic's refusal."""
    error = getattr(sys, "last_value", None)
    return error if type(error).__name__ == "UsageError" else None


def _kernel_age() -> float:
    with open("/proc/self/stat", "rb") as file:
        started = int(file.read().rpartition(b")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(time.CLOCK_BOOTTIME) - started


def _error(count: int) -> str | None:
    """The exception of a cell that ran before the journal began; None if there is no telling."""
    traceback = getattr(sys, "last_traceback", None)
    if traceback is None:
        return ""
    # The outermost frame is IPython's `run_code`, which holds the cell's result.
    failed = getattr(traceback.tb_frame.f_locals.get("result"), "execution_count", None)
    if failed is None or failed > count:
        return None
    return type(sys.last_value).__name__ if failed == count else ""


def _exit_code(shell: Any, count: int) -> int | None:
    """The same for its last shell command, since `_exit_code` outlasts the cell that set it."""
    sources = shell.history_manager.input_hist_parsed
    code = shell.user_ns.get("_exit_code", 0)
    if not isinstance(code, int) or any("get_ipython()" in s for s in sources[count + 1 :]):
        return None
    if "get_ipython().getoutput(" in sources[count]:  # `x = !command` sets no `_exit_code`.
        return None
    surely_ran_one = "\nget_ipython().system(" in f"\n{sources[count]}"
    is_the_first = not any("get_ipython()" in source for source in sources[:count])
    return int(code) if code == 0 or surely_ran_one or is_the_first else None
