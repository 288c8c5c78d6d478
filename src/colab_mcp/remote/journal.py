"""The kernel's own record of how cells ended, for what their outputs don't show."""

import collections
import contextlib
import logging
import sys
import threading
import time
from pathlib import Path
from typing import Any

from colab_mcp.remote.ages import is_first_kernel, kernel_age
from colab_mcp.remote.endings import digest, line
from colab_mcp.remote.failed_cells import MOST_KEPT, note_failure, of_earlier_kernels
from colab_mcp.remote.history import hook
from colab_mcp.remote.masking import hide, live_secrets
from colab_mcp.remote.mishaps import Mishaps
from colab_mcp.remote.releases import Releases
from colab_mcp.remote.time_limit import TimeLimit

Json = dict[str, Any]
_KEPT_CELLS = 1000
_UNTIL_THE_REPLY = 2.0


class _Journal:
    def __init__(self, shell: Any, memory: Json, home: Path, mark: str) -> None:
        self.entries: collections.deque[Json] = collections.deque(maxlen=_KEPT_CELLS)
        self.limit = TimeLimit(shell.user_ns, digest)
        self.last_end = 0.0
        self.releases = Releases(
            home,
            memory,
            lambda *said: self.say(line(self._count(), *said)),
            lambda: self._source if self._running else "",
        )
        self._shell = shell
        self._mark = mark
        self._home = home
        self._mishaps = Mishaps(shell, memory)
        self._failures: list[tuple[float, float]] = memory["failed earlier"]
        """When things ran that failed, and that no entry shows."""
        self._running: Json | None = None
        """The start of the running cell's entry."""
        self._source = ""
        self._request: object = None
        """The page's message that it runs for. Any other cell under that is an inner one."""
        self._inner_cells = 0
        self._traceback_before: object = None
        self._keeps_output_until = 0.0
        self._is_redrawn = False
        """Whether a thread has cleared the running cell's output."""
        self._clearing = threading.RLock()
        shell.display_pub.clear_output = self._clear_output

    def before_cell(self, info: Any) -> None:
        request = self._shell.parent_header
        self._keeps_output_until = 0.0
        if self._running and request is self._request:
            self._inner_cells += info.store_history
        elif info.store_history and not info.raw_cell.startswith(self._mark):
            cell_id = request.get("metadata", {}).get("colab", {}).get("cell_id")
            source, self._source = digest(info.raw_cell), info.raw_cell
            self._running = {"id": cell_id, "source": source, "began": time.time()}
            self._request, self._inner_cells, self.releases.was_asked_for = request, 0, False
            self._traceback_before, self._is_redrawn = self._last_traceback(), False
            self.note_running(source)
            self._mishaps.begin()
            self.limit.start(info.raw_cell)

    def after_cell(self, result: Any) -> None:
        if self._running is None:
            return
        if result and result.info and (self._inner_cells or not result.info.store_history):
            self._inner_cells -= result.info.store_history
            self._mishaps.after_inner_cell(result)
            return
        timed_out, self.last_end = self.limit.finish(), time.time()
        entry, self._running = self._running, None
        self.note_running("")
        error = result and (result.error_before_exec or result.error_in_exec)
        # There is no result if IPython itself failed as it wrote the cell's traceback.
        raised = type(error).__name__ if error else "" if result else "an exception"
        kind, detail = self._mishaps.end(raised)
        if timed_out:
            kind, detail = "timeout", ""
        if not kind and self.releases.was_asked_for:  # The machine might have gone under the cell.
            kind = "ended"
        count = result.execution_count if result else self._count()
        self.entries.append(
            entry | {"count": count, "kind": kind, "detail": detail, "ended": self.last_end}
        )
        for span in [(entry["began"], self.last_end)] if kind else self._mishaps.failed_commands:
            note_failure(self._home, *span)
        if not kind:
            self._failures[:] = [*self._failures, *self._mishaps.failed_commands][-MOST_KEPT:]
        with self._clearing:
            self._keeps_output_until = time.monotonic() + _UNTIL_THE_REPLY if kind else 0.0
        is_shown = error and self._last_traceback() is not self._traceback_before
        is_kept = is_shown and not self._is_redrawn
        is_on_the_page = is_kept and (kind == "raised" or raised == "KeyboardInterrupt")
        if kind and (timed_out or not is_on_the_page):
            self.say(line(count, kind, detail))

    def on_log(self, record: logging.LogRecord) -> bool:
        """A Stop that lands just before a cell's code ends it with no hook, and is only logged."""
        if "KeyboardInterrupt caught in kernel" in str(record.msg):
            self.say(line(self._shell.execution_count, "stopped"))
        return True

    def _clear_output(self, *arguments: Any, **options: Any) -> None:
        """The rest of a cell mustn't wipe its release, nor a thread that redraws its failure."""
        with self._clearing:
            if not self.releases.was_asked_for and time.monotonic() > self._keeps_output_until:
                publisher = self._shell.display_pub
                type(publisher).clear_output(publisher, *arguments, **options)
                self._is_redrawn |= threading.current_thread() is not threading.main_thread()

    def note_running(self, source: str) -> None:
        """On disk, so that the next kernel can tell which cell this one died under."""
        with contextlib.suppress(OSError):
            if source:
                (self._home / "running").write_text(source)
            else:
                (self._home / "running").unlink()

    def _last_traceback(self) -> object:
        return getattr(self._shell, "_last_traceback", None)

    def _count(self) -> int:
        return int(getattr(self._shell.displayhook.exec_result, "execution_count", 0) or 0)

    def say(self, text: str) -> None:
        """In a record of its own, which is not cut with a long stream, captured or masked."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):  # The user may have put anything there.
                stream.flush()
        out = self._shell.displayhook
        content = out.session.pack({"data": {"text/plain": text}, "metadata": {}})
        out.session.send(out.pub_socket, "display_data", content, out.parent_header)


def install(shell: Any, memory: Json, home: Path, mark: str) -> None:
    memory.setdefault("died in", _cell_that_the_last_kernel_died_in(shell, home))
    if "failed earlier" not in memory:
        memory["failed earlier"] = of_earlier_kernels(home)
    journal = memory["journal"] = _Journal(shell, memory, home, mark)
    log = shell.kernel.log
    log.removeFilter(memory.get("log filter"))
    log.addFilter(journal.on_log)
    memory["log filter"] = journal.on_log
    journal.note_running("")
    hide(shell, memory, live_secrets(home))
    hook(shell, memory, "pre_run_cell", journal.before_cell)
    hook(shell, memory, "post_run_cell", journal.after_cell)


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
        "kernel_age": kernel_age(),
        "died_in": memory["died in"],
    }
    if entry:
        ran = {name: entry[name] for name in ("id", "count", "source", "kind", "detail")}
        return said | {"entry": ran | {"age": time.time() - entry["began"]}}
    if count and count < len(history) and history[count].strip():
        return said | {"unrecorded": digest(history[count])}
    return said


def _cell_that_the_last_kernel_died_in(shell: Any, home: Path) -> str | None:
    """The digest of its source. Empty if there was no such cell, and None if that is unknown."""
    with contextlib.suppress(OSError):
        return (home / "running").read_text()
    with contextlib.suppress(OSError):
        had_hooks = (home / "machine").stat().st_mtime < time.time() - kernel_age()
        if had_hooks or is_first_kernel(shell):
            return ""
    return None
