"""A program that imports ipykernel once, and then forks a kernel for each request.

A request is a socket, passed over stdin. On it the kernel's arguments, folder and environment
come in as one JSON line; its pid and its keeper's go out, and later a line that says it died. The
keeper adopts the kernel's orphans as a machine's init does, and keeps the machine's mounts alive.
When the other end stops writing, it kills them all, so nothing outlives a test, even one that was
killed itself.
"""

import _strptime
import contextlib
import ctypes
import gc
import importlib
import json
import os
import signal
import site
import socket
import sys
import sysconfig
import tempfile
import threading
import time
import tokenize

import isolation
import psutil

_PR_SET_CHILD_SUBREAPER = 36
# Only what every kernel imports as it starts, so that a test finds no extra module loaded.
_MODULES = (
    "ipykernel.kernelapp",
    "ipykernel.debugger",
    "IPython.core.completerlib",
    "IPython.extensions.storemagic",
)


def import_kernel():
    # On import, this ipykernel warms `strptime` up with a format that Python 3.15 refuses.
    parse = _strptime._strptime
    _strptime._strptime = lambda *given: parse(*(("2000", "%Y") if given[1] == "%d" else given))
    for module in _MODULES:
        importlib.import_module(module)
    _strptime._strptime = parse
    if sys.modules["IPython"].version_info < (8,):
        repair_shell_assignments()
    gc.freeze()  # Otherwise each fork's first collection copies all these pages.


def repair_shell_assignments():
    """This IPython finds `x = !command` by an error token, which `!` isn't from Python 3.12 on."""
    transformer = sys.modules["IPython.core.inputtransformer2"]
    make_tokens = transformer.make_tokens_by_line

    def repaired(token):
        return token._replace(type=tokenize.ERRORTOKEN) if token.string == "!" else token

    transformer.make_tokens_by_line = lambda lines: [
        [repaired(token) for token in line] for line in make_tokens(lines)
    ]


def accept():
    """Returns in a new process for each request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 1)[1]:
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return socket.socket(fileno=descriptors[0])
            os.close(descriptors[0])
    os._exit(0)


def keep(kernel, link):
    """Reaps the kernel and its orphans, and exits when none is left and the link has ended."""

    def tell(line):
        with contextlib.suppress(OSError):
            link.sendall(f"{line}\n".encode())

    ended = threading.Event()
    threading.Thread(target=kill_all_at_the_end, args=[link, ended], daemon=True).start()
    tell(json.dumps({"kernel": kernel, "keeper": os.getpid()}))
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.wait()[0] == kernel:
                tell("died")
    ended.wait()
    os._exit(0)


def kill_all_at_the_end(link, ended):
    with contextlib.suppress(OSError):
        link.recv(1)
    ended.set()
    while True:
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)


def become_kernel(arguments, folder, environment):
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(1, 2)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    # What a new Python would find of the packages that were installed on this machine.
    site.addsitedir(sysconfig.get_path("purelib"))
    importlib.invalidate_caches()
    # As under `python -m`, a module in the working folder hides one of the standard library.
    sys.path[:0] = [folder, *environment["PYTHONPATH"].split(os.pathsep)]
    sys.argv = ["ipykernel_launcher.py", *arguments]
    sys.modules["ipykernel.kernelapp"].launch_new_instance()


def enter_machine(link, disk, neighbour):
    try:
        if neighbour:
            isolation.join(neighbour)
        else:
            isolation.create(disk)
    except (OSError, AttributeError) as error:  # The C library of another system lacks the calls.
        link.sendall(json.dumps({"error": isolation.explain(error)}).encode() + b"\n")
        os._exit(1)


def main():
    del sys.path[0]  # This folder, whose modules a kernel must not find.
    import_kernel()
    with accept() as link:
        with link.makefile() as lines:
            request = json.loads(lines.readline())
        enter_machine(link, **request.pop("machine"))
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        if kernel := os.fork():
            keep(kernel, link)
    become_kernel(**request)


if __name__ == "__main__":
    main()
