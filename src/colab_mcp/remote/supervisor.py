"""The process above a job's command: it records the exit code, keeps the time, and masks secrets.

It runs as a script from the job's folder, so none of that needs the kernel, the tab or the bridge.
Its arguments are the time limit (0 for none), how long a release that the job asks for is put off,
and the names of the secrets in its environment.
"""

import contextlib
import ctypes
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

TAG = "COLAB_MCP_JOB"
_MASK = b"***"
_SHORTEST_LINE = 16
_LONG_KEY, _PIECE = re.compile(rb"[\w+/=-]{20,}"), 8
_COLOUR_OR_WRAP, _MAY_BE_DIVIDED = rb"(?:\x1b\[[\d;]*[mK]|\r?\n *)*", range(_PIECE, 256)
_ADOPT_ORPHANS = 36
"""Linux's PR_SET_CHILD_SUBREAPER. A worker with its own session and environment stays kin."""
_MOST_UNWRITTEN = 2**20
_DISK_WAS_FULL = b"\n[colab-mcp: part of the log is lost, since the machine's disk was full]\n"
SERVICE = "TBE_RUNTIME_ADDR"
"""It holds the address to which Colab's `runtime.unassign()` posts, from any process."""

_unwritten = bytearray()


def own_source() -> str:
    return str(globals()["__source__"])


def processes(job: str, known: frozenset[int] = frozenset()) -> frozenset[int]:
    """The job's live processes: those that carry its tag or are `known`, and their kin.

    The tag finds a daemon that left the session. Session and parentage find a process that
    cleared its environment. A bare pid isn't trusted, since it may have been used again.
    """
    tag = f"{TAG}={job}".encode()
    kin: dict[int, tuple[int, int]] = {}
    found = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            pid = int(entry.name)
            stat = (entry / "stat").read_bytes().rpartition(b")")[2]
            state, parent, _, session = stat.split()[:4]
            if state != b"Z":
                kin[pid] = int(parent), int(session)
                if pid in known or tag in (entry / "environ").read_bytes().split(b"\0"):
                    found.add(pid)
    while more := {pid for pid, ties in kin.items() if not found.isdisjoint(ties)} - found:
        found |= more
    return frozenset(found)


def end_processes(job: str) -> None:
    """Ask the job's processes to end, then kill those that haven't. The caller is spared."""
    doomed: frozenset[int] = frozenset()
    for number, patience in ((signal.SIGTERM, 2.0), (signal.SIGKILL, 5.0)):
        deadline, signalled = time.monotonic() + patience, set[int]()
        while (doomed := processes(job, doomed) - {os.getpid()}) and time.monotonic() < deadline:
            # The oldest first, or a shell would go on to its next command as its child ends.
            for pid in sorted(doomed - signalled):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
            signalled |= doomed
            time.sleep(0.02)


class Masker:
    """Hides values in a stream, also one that arrives in two writes."""

    def __init__(self, values: list[bytes], *, in_pieces: bool = True) -> None:
        # A key of several lines may be printed escaped, or a line at a time.
        lines = [line for value in values for line in value.splitlines()]
        long_lines = [line for line in lines if len(line) >= _SHORTEST_LINE]
        plain = {*values, *(value.strip() for value in values), *long_lines} - {b""}
        forms = {form for value in plain for form in _as_printed(value)}
        # A table or a pretty printer folds a long key wherever its column ends.
        for key in _LONG_KEY.findall(b" ".join(values)) if in_pieces else ():
            forms |= {key[at : at + _PIECE] for at in range(0, len(key) - _PIECE + 1, _PIECE)}
        self._values = sorted(forms, key=len, reverse=True)
        self.pattern = re.compile(b"|".join(map(_however_shown, self._values)) or b"(?!)")
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """What can be written now. An end that could be the start of a value is held back."""
        text = self._held + data
        longest = len(self._values[0]) if self._values else 0
        starts = range(max(len(text) - longest + 1, 0), len(text))
        cut = next((start for start in starts if self._begins_a_value(text[start:])), len(text))
        for match in self.pattern.finditer(text):
            cut = match.start() if match.start() < cut < match.end() else cut
        self._held = text[cut:]
        return self.pattern.sub(_MASK, text[:cut])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self.pattern.sub(_MASK, held)

    def _begins_a_value(self, end: bytes) -> bool:
        return any(len(value) > len(end) and value.startswith(end) for value in self._values)


def _however_shown(value: bytes) -> bytes:
    """A pattern that finds it also in several colours, or wrapped over lines."""
    gap = _COLOUR_OR_WRAP if len(value) in _MAY_BE_DIVIDED and b"..." not in value else b""
    return gap.join(re.escape(bytes([byte])) for byte in value)


def _as_printed(value: bytes) -> list[bytes]:
    """The value itself, and as Python, JSON, `export -p` and `set -x` write it between quotes."""
    text = os.fsdecode(value)
    escaped = [repr(text)[1:-1], repr(f'"{text}')[2:-1], json.dumps(text)[1:-1]]
    escaped += [re.sub(r'([\\$`"])', r"\\\1", text), text.replace("'", "'\\''")]
    return [value, *map(os.fsencode, escaped)]


def intercept_releases(service: str, on_release: Callable[[], bytes | None]) -> str:
    """Returns an address that leads to the machine's service.

    A request for a release first calls `on_release`, which may answer it in the service's place.
    """
    listener = socket.create_server(("127.0.0.1", 0))
    address, (host, _, port) = f"127.0.0.1:{listener.getsockname()[1]}", service.rpartition(":")

    def relay(caller: socket.socket) -> None:
        with caller, contextlib.suppress(OSError):
            request = caller.recv(2**16)
            if request.startswith(b"POST /unassign ") and (answer := on_release()):
                caller.sendall(answer)
                return
            with socket.create_connection((host, int(port))) as server:
                server.sendall(request.replace(address.encode(), service.encode()))
                other = {caller: server, server: caller}
                while data := (source := select.select([*other], [], [])[0][0]).recv(2**16):
                    other[source].sendall(data)

    def serve() -> None:
        while True:
            threading.Thread(target=relay, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    return address


def _has_other_work(home: Path) -> bool:
    """The release would end it, and it may keep the bridge from hearing of that."""
    jobs = (record.parent for record in home.glob("jobs/*/record.json"))
    going = (job for job in jobs if not any((job / end).exists() for end in ("exit", "releases")))
    return (home / "running").exists() or any(processes(job.name) for job in going)


def _has_a_pull(home: Path) -> bool:
    """A link can get one after the job's start. `colab_mcp.remote.workspaces` writes these."""
    for record in home.glob("workspaces/*"):
        with contextlib.suppress(OSError, ValueError):
            if json.loads(record.read_text())["pull"]:
                return True
    return False


def _supervise(folder: Path, limit: float, release_delay: float, secrets: list[str]) -> None:
    def put_off_release() -> None:
        """A machine that just went would take the last results with it, and look like one that
        Colab took back. So the bridge is told. It stops the job and this process, and releases
        once the results are home. If no bridge does that in time, the request goes through.
        """
        with contextlib.suppress(OSError):
            (folder / "releases").touch()
        due = time.monotonic() + release_delay
        while time.monotonic() < due:
            time.sleep(min(release_delay / 10, 1))
            if _has_other_work(folder.parents[1]) or _has_a_pull(folder.parents[1]):
                due = time.monotonic() + release_delay

    if service := os.environ.get(SERVICE):
        os.environ[SERVICE] = intercept_releases(service, put_off_release)
    deadline = time.monotonic() + (limit or float("inf"))
    masker = Masker([os.environb[os.fsencode(name)] for name in secrets])
    ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Ignored, as by a cell, it hides exit codes.
    # Given the log file itself, a command would wipe it with `> /dev/stderr`.
    pipe, output = os.pipe()
    command = subprocess.Popen(
        ["bash", "-o", "pipefail", folder / "command.sh"], stdout=output, stderr=output
    )
    os.close(output)
    # A command may signal its whole process group, as `kill 0` does, and still has an exit code.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    while command.poll() is None:
        _reap_orphans(command.pid)
        if not _copy(pipe, masker, 0.05):
            with contextlib.suppress(subprocess.TimeoutExpired):
                command.wait(0.2)
        if time.monotonic() > deadline:
            with contextlib.suppress(OSError):
                (folder / "stopped").write_text("timeout")
            _end_while_copying(folder.name, pipe, masker)
    _copy(pipe, masker, 0)
    _log(masker.flush() if _is_closed(pipe) else b"")
    code = command.returncode if command.returncode >= 0 else 128 - command.returncode
    with contextlib.suppress(OSError):
        (folder / "exit").write_text(str(code))
    # What the command left running still has the log, the limit and the way to the service.
    while (is_open := _copy(pipe, masker, 0.2)) or processes(folder.name) - {os.getpid()}:
        _reap_orphans(0)
        time.sleep(0 if is_open else 0.5)
        if time.monotonic() > deadline:
            _log(b"\n[colab-mcp: the time limit is ending what the command left running]\n")
            _end_while_copying(folder.name, pipe, masker)
            break
    _log(masker.flush())


def _reap_orphans(command: int) -> None:
    """Until then, one that has ended looks alive to a script that waits for it."""
    with contextlib.suppress(ChildProcessError):
        peek = os.WEXITED | os.WNOHANG | os.WNOWAIT
        while (ended := os.waitid(os.P_ALL, 0, peek)) and ended.si_pid != command:
            os.waitpid(ended.si_pid, 0)


def _end_while_copying(job: str, pipe: int, masker: Masker) -> None:
    """A process that saves its work on SIGTERM mustn't block on a full pipe."""
    ending = threading.Thread(target=end_processes, args=(job,))
    ending.start()
    while ending.is_alive() and _copy(pipe, masker, 0.05):
        pass
    ending.join()


def _copy(pipe: int, masker: Masker, patience: float) -> bool:
    """Move what the pipe holds to the log. Returns False once nothing can write to it any more."""
    if not select.select([pipe], [], [], patience)[0]:
        _log(b"")
        return True
    import fcntl  # Here, since the bridge imports this module, also on Windows.

    data = os.read(pipe, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))
    _log(masker.feed(data))
    return bool(data)


def _is_closed(pipe: int) -> bool:
    poller = select.poll()
    poller.register(pipe, select.POLLHUP)
    return bool(poller.poll(0))


def _log(data: bytes) -> None:
    """On a full disk the job goes on, and its latest lines wait for room."""
    _unwritten.extend(data)
    with contextlib.suppress(OSError):
        while _unwritten:
            del _unwritten[: os.write(sys.stdout.fileno(), _unwritten)]
    if len(_unwritten) > 2 * _MOST_UNWRITTEN:
        _unwritten[:-_MOST_UNWRITTEN] = _DISK_WAS_FULL


if __name__ == "__main__":
    _supervise(Path(__file__).parent, float(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
