"""What can go wrong in a cell without an exception that ends it."""

import contextlib
import functools
import io
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from colab_mcp.remote.endings import magic_has_failed
from colab_mcp.remote.failed_cells import MOST_KEPT
from colab_mcp.remote.history import is_in_their_callback
from colab_mcp.remote.shell_commands import (
    seeing_through_its_last_pipe,
    seeing_through_pipes,
    system,
)


class _Earlier(int):
    """An exit code that has been seen. Any shell command replaces it with a plain one."""


class Mishaps:
    """It stands in for some of the shell's methods and magics, to see what they keep quiet."""

    def __init__(self, shell: Any, memory: dict[str, Any]) -> None:
        self._shell = shell
        self._memory = memory
        self.failed_commands: deque[tuple[float, float]] = deque(maxlen=MOST_KEPT)
        """When they ran. One may have cut a result off, though the running cell goes on."""
        self._stop = _Stop()
        self._captured_code = 0
        self._shown_error: BaseException | None = None
        self._magic_failed = False
        self._callback_failed = False
        if os.name == "posix":
            os.system = system
        shell.system = functools.partial(self._system, memory.setdefault("system", shell.system))
        shell.getoutput, shell.reset = self._getoutput, self._reset
        shell.showtraceback = self._noting_errors(shell.showtraceback)
        # Newer IPythons load a magic as it is first found, and then list all of its family anew.
        moves = {name: shell.find_line_magic(name) for name in ("cd", "pushd", "popd")}
        shell.magics_manager.magics["line"] |= {n: self._noting_moves(moves[n]) for n in moves}
        scripts = {name: shell.find_cell_magic(name) for name in ("bash", "shell")}
        for name in filter(scripts.get, scripts):
            shell.magics_manager.magics["cell"][name] = seeing_through_its_last_pipe(scripts[name])

    def begin(self) -> None:
        self._shown_error, self._magic_failed = None, False
        self.failed_commands.clear()
        self._note_exit_code(0)
        self._stop.listen()

    def after_inner_cell(self, result: Any) -> None:
        """A magic such as %%capture runs its body as a cell, and may hide all that it shows."""
        self._shown_error = result.error_before_exec or result.error_in_exec or self._shown_error
        if isinstance(sys.stdout, io.StringIO):
            self._magic_failed |= magic_has_failed(result.info.raw_cell, sys.stdout.getvalue())

    def end(self, raised: str) -> tuple[str, str]:
        """One of the kinds in `LINES` with its detail; or two empty strings if all went well.

        `raised` names the exception that ended the cell, if one did.
        """
        shown, self._shown_error = self._shown_error, None
        error = raised or (type(shown).__name__ if shown is not None else "")
        code = self._shell.user_ns.get("_exit_code")
        if isinstance(code, _Earlier):
            self._shell.user_ns["_exit_code"] = int(code)
        code = code if type(code) is int else self._captured_code
        callback_failed, self._callback_failed = self._callback_failed, False
        if self._stop.has_come() or error == "KeyboardInterrupt":
            return "stopped", ""
        if error:
            return ("usage", "") if error == "UsageError" else ("raised", error)
        if code:
            return "shell", str(code)
        if self._magic_failed:
            return "usage", ""
        return "ended" if callback_failed else "", ""

    def _noting_errors(self, show: Callable[..., Any]) -> Callable[..., Any]:
        """%run and %time show an exception and carry on, and its traceback may then be cleared."""

        def showtraceback(*arguments: Any, **options: Any) -> Any:
            given = arguments[0] if arguments else options.get("exc_tuple")
            # A library's callback around each cell shows its traceback in cells that went well.
            if is_in_their_callback(self._memory):
                self._callback_failed = True
            else:
                self._shown_error = (given or sys.exc_info())[1]
            return show(*arguments, **options)

        return showtraceback

    def _noting_moves(self, magic: Callable[..., Any]) -> Callable[..., Any]:
        """%cd only prints that it couldn't."""

        @functools.wraps(magic)
        def move(*arguments: Any, **options: Any) -> Any:
            chdir = os.chdir

            def try_chdir(path: Any) -> None:
                failed_before, self._magic_failed = self._magic_failed, True
                chdir(path)
                self._magic_failed = failed_before

            os.chdir = try_chdir
            try:
                return magic(*arguments, **options)
            finally:
                os.chdir = chdir

        return move

    def _system(self, run: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        began = time.time()
        try:
            with seeing_through_pipes(self._shell):
                return run(*arguments, **options)
        finally:
            code = self._shell.user_ns.get("_exit_code")
            if type(code) is int:
                self._note_exit_code(code)  # %timeit puts the `_exit_code` before it back.
                if code:
                    self.failed_commands.append((began, time.time()))

    def _getoutput(self, *arguments: Any, **options: Any) -> Any:
        """`x = !command` keeps no exit code anywhere."""
        started, start = [], subprocess.Popen.__init__

        def record(process: Any, *arguments: Any, **options: Any) -> None:
            started.append(process)
            start(process, *arguments, **options)

        subprocess.Popen.__init__ = record  # type: ignore[method-assign, assignment]
        try:
            with seeing_through_pipes(self._shell):
                return type(self._shell).getoutput(self._shell, *arguments, **options)
        finally:
            subprocess.Popen.__init__ = start  # type: ignore[method-assign]
            if started:
                self._note_exit_code(getattr(started[0], "returncode", 0) or 0)

    def _reset(self, *arguments: Any, **options: Any) -> None:
        """%reset deletes `_exit_code` too."""
        if type(code := self._shell.user_ns.get("_exit_code")) is int:
            self._note_exit_code(code)
        type(self._shell).reset(self._shell, *arguments, **options)

    def _note_exit_code(self, code: int) -> None:
        """It stands for the cell unless a later `!` command sets `_exit_code`."""
        names, self._captured_code = self._shell.user_ns, code
        if type(names.get("_exit_code")) is int:
            names["_exit_code"] = _Earlier(names["_exit_code"])


class _Stop:
    """Python writes each signal's number to a socket, so Stop shows even if a cell swallows it.

    A thread empties the socket, which a data loader's exiting workers would soon fill.
    """

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        self._lock = threading.Lock()
        self._has_come = False
        self._theirs = -1
        """Where the signals went before, as to an event loop. They are passed on."""
        threading.Thread(target=self._keep_empty, daemon=True).start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: self._hand_back(-1))

    def listen(self) -> None:
        self._read()
        self._has_come, ours = False, self._writer.fileno()
        if (earlier := signal.set_wakeup_fd(ours, warn_on_full_buffer=False)) != ours:
            self._theirs = earlier

    def has_come(self) -> bool:
        self._hand_back(self._theirs)
        self._read()
        return self._has_come

    def _hand_back(self, theirs: int) -> None:
        """Unless the cell has set a descriptor of its own."""
        with contextlib.suppress(OSError, ValueError):
            now = signal.set_wakeup_fd(-1)
            signal.set_wakeup_fd(theirs if now == self._writer.fileno() else now)

    def _keep_empty(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            while select.select([self._reader], [], []):
                self._read()

    def _read(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            numbers = self._reader.recv(2**16)
            self._has_come |= signal.SIGINT in numbers
            os.write(self._theirs, numbers)
