"""Watching the user's own `runtime.unassign()`, in the kernel and in what its cells start."""

import contextlib
import datetime
import os
import signal
import threading
import time
import types
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from colab_mcp.remote import open_files
from colab_mcp.remote.history import REAL_SERVICE
from colab_mcp.remote.supervisor import SERVICE, intercept_releases
from colab_mcp.remote.workspaces import release_delay

Json = dict[str, Any]


class Releases:
    def __init__(
        self,
        home: Path,
        memory: Json,
        say: Callable[[str, str], None],
        running_source: Callable[[], str],
    ) -> None:
        """`say` adds a line of that kind and detail to the running cell."""
        self.was_asked_for = False
        """Whether the running cell has made a release, or one that waits."""
        self._home = home
        self._say = say
        self._running_source = running_source
        self._request = home / "release"
        """It exists while a release waits. A file, since the cell may go on to end its kernel."""
        self._is_asked = False
        """The same, for a disk that is full."""
        self._put_off = threading.Timer(0, bool)
        self._is_under_way = False
        with contextlib.suppress(ImportError):
            runtime: Any = import_module("google.colab.runtime")
            function = runtime.unassign
            original = types.FunctionType(function.__code__, vars(runtime))
            self._unassign = memory.setdefault("unassign", original)
            # The function's code is replaced, so that names imported earlier are watched too.
            runtime._colab_mcp_release = self._ask
            function.__code__ = eval("lambda: _colab_mcp_release()").__code__
            if service := os.environ.get(REAL_SERVICE) or os.environ.get(SERVICE):
                address = intercept_releases(service, self._answer_a_child)
                os.environ |= {REAL_SERVICE: service, SERVICE: address}

    @property
    def is_waiting(self) -> bool:
        return self._is_asked or self._request.exists()

    def take_over(self) -> bool:
        was_waiting = self.is_waiting
        self._put_off.cancel()
        self._is_asked = False
        self._request.unlink(missing_ok=True)
        return was_waiting

    def release_now(self) -> None:
        """The page must hear of it first, since the next cell would start a new, billed machine."""
        machine = ""
        with contextlib.suppress(OSError):
            machine = (self._home / "machine").read_text()
        # These tell this line from one that the same cell left earlier.
        self._say("releasing", f"{datetime.datetime.now():%X.%f} ({machine})")
        time.sleep(0.2)  # Another thread sends it, and the machine may go at once.
        self._is_under_way = True
        try:
            self._unassign()
        except Exception:
            self.take_over()
            self._say("kept", "")
            raise
        finally:
            self._is_under_way = False
        self.was_asked_for = True

    def _ask(self) -> None:
        """Only a bridge can tell whether results are home, so with a `pull` it is left to one.

        A later cell that names `unassign` is the user's answer to the line that says so: before a
        bridge sends such a cell, it calls off any release that waits.
        """
        is_named = "unassign" in self._running_source()
        is_cells_own = is_named and threading.current_thread() is threading.main_thread()
        is_insisting = is_cells_own and self.is_waiting and not self.was_asked_for
        if is_insisting or not (seconds := release_delay(self._home)):
            self.release_now()
            return
        self._say("waiting", "")
        self._put_off.cancel()
        self._put_off = threading.Timer(seconds / 2, self._free_the_kernel)
        self._put_off.daemon = True
        self._put_off.start()
        with contextlib.suppress(OSError):
            self._request.touch()
        self.was_asked_for = self._is_asked = True

    def _free_the_kernel(self) -> None:
        """The release would end the cell that asked for it, and no pull can get past that cell."""
        if self.was_asked_for and self._running_source():
            # As Stop does. Jupyter makes a kernel the leader of its children's group.
            (os.killpg if os.getpgrp() == os.getpid() else os.kill)(os.getpid(), signal.SIGINT)

    def _answer_a_child(self) -> bytes | None:
        """None lets the kernel's own request through."""
        if self._is_under_way:
            return None
        try:
            self._ask()
        except Exception:  # noqa: BLE001 - the child's `unassign()` raises in turn
            return b"HTTP/1.0 500 Not released\r\n\r\n"
        return b"HTTP/1.0 200 OK\r\n\r\n"


def release(memory: Json) -> None:
    """The bridge's own, which waits for nothing."""
    import_module("google.colab.runtime")  # Elsewhere than on Colab, this is the error to give.
    memory["journal"].releases.release_now()


def take_over(memory: Json) -> bool:
    """Whether a release was waiting. If so, it is now the bridge's to make."""
    if was_waiting := bool(memory["journal"].releases.take_over()):
        open_files.flush()
    return was_waiting
