"""Runs one request in the kernel, and prints the reply on one line.

A request that changes anything must show the ticket from the previous reply, and soon. So a cell
stranded in the notebook does nothing when someone runs it later.
"""

import base64
import contextlib
import json
import os
import secrets
import sys
import time
import types
import zlib
from pathlib import Path
from typing import Any

_CELL_NAME = "IPYKERNEL_CELL_NAME"
_OUR_CELL = "<colab-mcp>"


def main(packed: str, data: str) -> None:
    if os.environ.get(_CELL_NAME) == _OUR_CELL:
        del os.environ[_CELL_NAME]
    request = json.loads(zlib.decompress(base64.b64decode(packed)))
    # Lives as long as the kernel, outside the notebook's variables.
    memory = vars(sys.modules.setdefault("_colab_mcp", types.ModuleType("_colab_mcp")))
    ticket, issued = memory.pop("ticket", (None, 0.0))
    reply: dict[str, Any] = {
        "machine": _machine_id(Path(request["folder"]).expanduser()),
        "kernel": memory.setdefault("kernel", secrets.token_hex(8)),
        "ticket": secrets.token_hex(8),
    }
    answer = b""
    if "ticket" in request and (
        request["ticket"] != ticket or time.monotonic() - issued > request["within"]
    ):
        reply["stale"] = True
    elif "function" in request:
        try:
            reply["value"], answer = _call(request, data)
        except Exception as error:  # noqa: BLE001 - the bridge reports it
            reply["error"] = str(error) or type(error).__name__
    if request.get("bulky"):
        _spare_next_cell_the_hash(request["mark"])
    memory["ticket"] = reply["ticket"], time.monotonic()
    fields = base64.b64encode(zlib.compress(json.dumps(reply).encode())).decode()
    nonce = request["nonce"]
    sys.stdout.write(f"<{nonce}:{fields}:{base64.b64encode(answer).decode()}:{nonce}>\n")
    sys.stdout.flush()


def _call(request: dict[str, Any], data: str) -> tuple[Any, bytes]:
    """A function takes bytes as `data`, and returns them as the second of a pair."""
    module: dict[str, Any] = {"__name__": __name__}
    exec(request["module"], module)
    arguments = request["arguments"] | ({"data": base64.b64decode(data)} if data else {})
    result = module[request["function"]](**arguments)
    return result if isinstance(result, tuple) else (result, b"")


def _machine_id(folder: Path) -> str | None:
    file = folder / "machine"
    with contextlib.suppress(OSError):
        if not file.exists() or not file.stat().st_size:
            folder.mkdir(mode=0o700, exist_ok=True)
            file.write_text(secrets.token_hex(8))
        return file.read_text()
    return None


def _spare_next_cell_the_hash(mark: str) -> None:
    """Name the next cell if it is ours, since ipykernel otherwise hashes it in pure Python.

    That hash is most of an upload's time. The hook removes itself at the next cell, whoever's it
    is, and `main` takes the name away again.
    """
    shell = sys.modules["IPython"].get_ipython()

    def before_cell(info: Any) -> None:
        shell.events.unregister("pre_run_cell", before_cell)
        # A cell that the page cut short would never reach `main`.
        if info.raw_cell.startswith(mark) and info.raw_cell.rstrip().endswith('"})'):
            os.environ.setdefault(_CELL_NAME, _OUR_CELL)

    shell.events.register("pre_run_cell", before_cell)


if __name__ == "colab_mcp_cell":
    main(globals().pop("REQUEST"), globals().pop("DATA"))
