"""Runs one request in the kernel, and sends the reply as one line of the cell's output.

A request that changes anything must show a ticket from an earlier reply, and soon. So a cell
stranded in the notebook does nothing when someone runs it later.
"""

import base64
import builtins
import contextlib
import json
import os
import sys
import threading
import time
import types
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]
_PACKAGE = "colab_mcp.remote."
_KEPT = 32
"""Tickets, and replies: enough for several bridges that share a kernel."""
_HEARTBEAT = 4.0
_ANY_SYSTEM = ("journal", "variables")
_STARTUP = """# Written by colab-mcp: the notebook's kernel keeps its hooks when it restarts.
if getattr(__import__("IPython").Application.instance(), "connection_file", None) == {connection}:
    exec({core}, {{"__name__": "colab_mcp_startup", "SOURCES": {sources}, **{names}}})
"""


def main(packed: str, sources: Json, data: str) -> None:
    request = json.loads(_unpacked(packed))
    kernel = _Kernel({name: _unpacked(sources[name]) for name in sources})
    nonce, kernel.memory[globals()["VERSION"]] = request["nonce"], main
    # The page may run a cell twice for one request, and the second reply replaces the first.
    if nonce not in (replies := kernel.memory.setdefault("replies", {})):
        with _heartbeat(kernel.shell), kernel.on_the_board(request):
            reply, answer = kernel.serve(request, data)
        fields = base64.b64encode(zlib.compress(json.dumps(reply).encode())).decode()
        text = f"<{nonce}:{fields}:{base64.b64encode(answer).decode()}:{nonce}>\n"
        if "ticket" not in request or answer or reply.get("stale"):
            _send(kernel.shell, text)
            return
        _keep(replies, nonce, text)
    _send(kernel.shell, replies[nonce])


class _Kernel:
    def __init__(self, sources: Json) -> None:
        self.shell = sys.modules["IPython"].get_ipython()
        self.memory = vars(sys.modules.setdefault("_colab_mcp", types.ModuleType("_colab_mcp")))
        """It lives as long as the kernel, outside the notebook's variables."""
        # IPython noted the home folder at its start, so a cell that changes HOME moves nothing.
        self._home = Path(self.shell.home_dir, ".colab-mcp")
        self._version: str = globals()["VERSION"]
        self._library = self.memory.setdefault(f"library {self._version}", _Library())
        self._library.sources |= sources
        self._was_sent_code = bool(sources)

    def serve(self, request: Json, data: str) -> tuple[Json, bytes]:
        memory, tickets = self.memory, self.memory.setdefault("tickets", {})
        reply: Json = {
            "machine": self._machine_id(),
            "kernel": memory.setdefault("kernel", os.urandom(8).hex()),
            "ticket": os.urandom(8).hex(),
        }
        answer, issued = b"", tickets.pop(request.get("ticket"), None)
        is_late = issued is None or time.monotonic() - issued > request["within"]
        is_lacking = not {"journal", *request["needs"]} <= self._library.sources.keys()
        if is_lacking or self._was_sent_code:
            reply["modules"] = list(self._library.sources)
        if is_lacking or ("ticket" in request and is_late):
            reply["stale"] = True
        else:
            try:
                memory["is used"] = memory.get("is used", True) or "ticket" in request
                answer = self._call(request, reply, data)
            except Exception as error:  # noqa: BLE001 - the bridge reports it
                reply["error_type"] = type(error).__name__
                reply["error"] = str(error) or reply["error_type"]
        if (holder := memory.get("holder")) and holder["workspace"] == request["workspace"]:
            holder["heard"] = time.time()
        elif holder:
            reply["is_taken"] = True
        if "drive" in self._library.sources and self._library.load("drive").mounts():
            reply["has_drive"] = True
        if memory.get("hooks"):
            count = self.shell.displayhook.exec_result.execution_count
            reply["next_count"] = count if memory.get("uncounted") else count + 1
            if memory["hooks"] == self._version and memory["journal"].releases.is_waiting:
                reply["release_waits"] = True
            if not memory.get("is used", True):
                reply["unused_for"] = self._library.load("ages").unused_for(self.shell)
        _keep(tickets, reply["ticket"], time.monotonic())
        return reply, answer

    def on_the_board(self, request: Json) -> Any:
        """While jobs are followed, the cell says so and takes interrupts, whatever its step."""
        board = self.memory.get("board")
        is_turn = request.get("function") == "board.turn"
        return board.any_step(is_turn=is_turn) if board else contextlib.nullcontext()

    def install_hooks(self) -> None:
        mark = globals()["MARK"]
        self._library.load("history").install(self.shell, self.memory, mark)
        self._library.load("journal").install(self.shell, self.memory, self._home, mark)
        self.memory["hooks"] = self._version

    def _call(self, request: Json, reply: Json, data: str) -> bytes:
        """Call the requested function. It gets those of `given` that it has parameters for.

        A function takes bytes as `data`, and returns them as the second of a pair.
        """
        if self.memory.get("hooks") != self._version:
            self.install_hooks()
            self._write_startup_file()
        self.memory["journal"].limit.disarm(request["sender"])
        if folder := _restore_working_folder():
            reply["remade"] = folder
        if "function" not in request:
            return b""
        module, _, name = request["function"].partition(".")
        if sys.platform != "linux" and module not in _ANY_SYSTEM:
            raise OSError(f"This needs Linux, and the runtime is on {sys.platform}; cells do run")
        function = getattr(self._library.load(module), name)
        given = {"shell": self.shell, "memory": self.memory, "home": self._home}
        given |= {name: request[name] for name in ("sender", "workspace")}
        takes = function.__code__.co_varnames[: function.__code__.co_argcount]
        arguments = {name: value for name, value in given.items() if name in takes}
        arguments |= request["arguments"] | ({"data": base64.b64decode(data)} if data else {})
        result = function(**arguments)
        reply["value"], answer = result if isinstance(result, tuple) else (result, b"")
        return bytes(answer)

    def _write_startup_file(self) -> None:
        """A kernel keeps its connection file over a restart, and other kernels have their own."""
        with contextlib.suppress(OSError, AttributeError):
            text = _STARTUP.format(
                connection=ascii(sys.modules["IPython"].Application.instance().connection_file),
                core=ascii(globals()["CORE"]),
                sources=ascii(self._library.loaded_sources()),
                names=ascii({"VERSION": self._version, "MARK": globals()["MARK"]}),
            )
            Path(self.shell.profile_dir.startup_dir, "00-colab-mcp-hooks.py").write_text(text)

    def _machine_id(self) -> str | None:
        file = self._home / "machine"
        with contextlib.suppress(OSError):
            if not file.exists() or not file.stat().st_size:
                self._home.mkdir(mode=0o700, exist_ok=True)
                file.write_text(os.urandom(8).hex())
                self.memory.setdefault("is used", False)
            return file.read_text()
        return None


class _Library:
    """The bridge's modules. They stay out of `sys.modules`, and each is sent only once."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        self._modules: dict[str, types.ModuleType] = {}

    def load(self, name: str) -> Any:
        if name not in self._modules:
            module = types.ModuleType("_colab_mcp")
            names = vars(module)
            names["__builtins__"] = vars(builtins) | {"__import__": self._import}
            names["__source__"] = self.sources[name]
            exec(compile(self.sources[name], f"<colab-mcp {name}>", "exec"), names)
            self._modules[name] = module
        return self._modules[name]

    def loaded_sources(self) -> dict[str, str]:
        return {name: self.sources[name] for name in self._modules}

    def _import(self, name: str, *rest: Any, **options: Any) -> Any:
        if name.startswith(_PACKAGE):
            return self.load(name.removeprefix(_PACKAGE))
        return builtins.__import__(name, *rest, **options)


def _keep(kept: Json, key: str, value: object) -> None:
    kept[key] = value
    if len(kept) > _KEPT:
        del kept[next(iter(kept))]


@contextlib.contextmanager
def _heartbeat(shell: Any) -> Iterator[None]:
    """Print a dot now and then, so that the bridge can tell a slow step from one that is dead."""
    done, header = threading.Event(), shell.displayhook.parent_header

    def beat() -> None:
        while not done.wait(_HEARTBEAT):
            _send(shell, ".", header)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _restore_working_folder() -> str | None:
    """Re-enter a working folder that was deleted. Returns its path if it had to be made again.

    One on a Drive that is no longer mounted is left alone, and must not stop a poll or a release.
    """
    with contextlib.suppress(OSError):
        os.getcwd()
        return None
    with contextlib.suppress(OSError):
        link = os.readlink("/proc/self/cwd")
        if (folder := link.removesuffix(" (deleted)")) != link:
            is_missing = not os.path.isdir(folder)
            os.makedirs(folder, exist_ok=True)
            os.chdir(folder)
            return folder if is_missing else None
    return None


def _send(shell: Any, text: str, header: Any = None) -> None:
    """Publish straight to the page, since `sys.stdout` may lead to the user's own log.

    Packed, it passes `colab_mcp.remote.masking` unchanged.
    """
    out = shell.displayhook
    content = out.session.pack({"name": "stdout", "text": text})
    out.session.send(out.pub_socket, "stream", content, header or out.parent_header)


def _unpacked(text: str) -> str:
    return zlib.decompress(base64.b64decode(text)).decode()


if __name__ == "colab_mcp_cell":
    main(*globals().pop("GIVEN"))
elif __name__ == "colab_mcp_startup":
    _Kernel(globals().pop("SOURCES")).install_hooks()
