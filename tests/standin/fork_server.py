"""A program that imports ipykernel once, and then forks a kernel for each request.

A request is a socket, passed over stdin. On it the kernel's arguments, folder and environment
come in as one JSON line; its pid goes out, and later a line that says it died. Each kernel has a
keeper, which adopts its orphans as a machine's init does. When the other end stops writing, the
keeper kills them all, so nothing outlives a test, even one that was killed itself.
"""

import _strptime
import contextlib
import ctypes
import gc
import importlib
import json
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import tokenize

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
    """Reaps the kernel and its orphans, and exits when none is left."""

    def tell(line):
        with contextlib.suppress(OSError):
            link.sendall(f"{line}\n".encode())

    threading.Thread(target=kill_all_at_the_end, args=[link], daemon=True).start()
    tell(kernel)
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.wait()[0] == kernel:
                tell("died")
    os._exit(0)


def kill_all_at_the_end(link):
    with contextlib.suppress(OSError):
        link.recv(1)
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
    # As under `python -m`, a module in the working folder hides one of the standard library.
    sys.path[:0] = [folder, *environment["PYTHONPATH"].split(os.pathsep)]
    sys.argv = ["ipykernel_launcher.py", *arguments]
    sys.modules["ipykernel.kernelapp"].launch_new_instance()


def main():
    import_kernel()
    with accept() as link:
        with link.makefile() as lines:
            request = json.loads(lines.readline())
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        if kernel := os.fork():
            keep(kernel, link)
    become_kernel(**request)


if __name__ == "__main__":
    main()
