"""Runs one request in the kernel, and sends the reply as one line of the cell's output.

A request that changes anything must show the ticket from the previous reply, and soon. So a cell
stranded in the notebook does nothing when someone runs it later.
"""

import base64
import builtins
import contextlib
import json
import os
import sys
import time
import types
import zlib
from pathlib import Path
from typing import Any

Json = dict[str, Any]
_PACKAGE = "colab_mcp.remote."


def main(packed: str, sources: Json, data: str) -> None:
    shell = sys.modules["IPython"].get_ipython()
    request = json.loads(_unpacked(packed))
    # This lives as long as the kernel, outside the notebook's variables.
    memory = vars(sys.modules.setdefault("_colab_mcp", types.ModuleType("_colab_mcp")))
    # IPython noted the home folder at its start, so a cell that changes HOME moves nothing.
    home = Path(shell.home_dir, ".colab-mcp")
    library = memory.setdefault(f"library {request['version']}", _Library())
    library.sources |= {name: _unpacked(text) for name, text in sources.items()}
    reply: Json = {
        "machine": _machine_id(home),
        "kernel": memory.setdefault("kernel", os.urandom(8).hex()),
        "count": shell.execution_count,
        "modules": list(library.sources),
    }
    answer = b""
    has_ticket = request.get("peek") or _renew_ticket(request, reply, memory)
    if not has_ticket or not set(request["needs"]) <= set(library.sources):
        reply["stale"] = True
    else:
        try:
            given = {"shell": shell, "memory": memory, "home": home}
            answer = _serve(request, reply, library, given, data)
        except Exception as error:  # noqa: BLE001 - the bridge reports it
            reply["error_type"] = type(error).__name__
            reply["error"] = str(error) or reply["error_type"]
    if "ticket" in reply:
        memory["ticket"] = reply["ticket"], time.monotonic()
    fields = base64.b64encode(zlib.compress(json.dumps(reply).encode())).decode()
    nonce = request["nonce"]
    _send(shell, f"<{nonce}:{fields}:{base64.b64encode(answer).decode()}:{nonce}>\n")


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

    def _import(self, name: str, *rest: Any, **options: Any) -> Any:
        if name.startswith(_PACKAGE):
            return self.load(name.removeprefix(_PACKAGE))
        return builtins.__import__(name, *rest, **options)


def _renew_ticket(request: Json, reply: Json, memory: Json) -> bool:
    """Spend the last ticket, and return whether the request may go ahead."""
    ticket, issued = memory.pop("ticket", (None, 0.0))
    reply["ticket"] = os.urandom(8).hex()
    return "ticket" not in request or (
        request["ticket"] == ticket and time.monotonic() - issued <= request["within"]
    )


def _serve(request: Json, reply: Json, library: _Library, given: Json, data: str) -> bytes:
    """Call the requested function. It gets those of `given` that it has parameters for.

    A function takes bytes as `data`, and returns them as the second of a pair.
    """
    shell, memory, history = given["shell"], given["memory"], library.load("history")
    if memory.get("hooks") != request["version"]:
        history.install(shell, memory, request["mark"])
        library.load("journal").install(shell, memory)
        memory["hooks"] = request["version"]
    if "witness" in request:
        reply["continuity"] = history.continuity(shell, *request["witness"])
    if not request.get("peek") and (folder := _restore_working_folder()):
        reply["remade"] = folder
    if "function" not in request:
        return b""
    module, _, name = request["function"].partition(".")
    function = getattr(library.load(module), name)
    takes = function.__code__.co_varnames[: function.__code__.co_argcount]
    arguments = {name: value for name, value in given.items() if name in takes}
    arguments |= request["arguments"] | ({"data": base64.b64decode(data)} if data else {})
    result = function(**arguments)
    reply["value"], answer = result if isinstance(result, tuple) else (result, b"")
    return bytes(answer)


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


def _machine_id(home: Path) -> str | None:
    file = home / "machine"
    with contextlib.suppress(OSError):
        if not file.exists() or not file.stat().st_size:
            home.mkdir(mode=0o700, exist_ok=True)
            file.write_text(os.urandom(8).hex())
        return file.read_text()
    return None


def _send(shell: Any, text: str) -> None:
    """Publish straight to the page, since `sys.stdout` may lead to the user's own log."""
    hook = shell.displayhook
    content = {"name": "stdout", "text": text}
    hook.session.send(hook.pub_socket, "stream", content, hook.parent_header, b"stream.stdout")


def _unpacked(text: str) -> str:
    return zlib.decompress(base64.b64decode(text)).decode()


if __name__ == "colab_mcp_cell":
    main(globals().pop("REQUEST"), globals().pop("SOURCES"), globals().pop("DATA"))
