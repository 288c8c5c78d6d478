"""How a workspace's background process is found. docs/storage.md has the format."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from colab_mcp.adapters.local.state_files import replace_file, short_hash, state_folder


@dataclass(frozen=True)
class Address:
    """Whoever can read this is the user, so knowing it is how each end proves itself."""

    endpoint: str | int
    """The path of a Unix socket, or a port on 127.0.0.1."""
    client_key: str
    server_key: str
    pid: int
    """For people. Only connecting tells whether the process is alive."""


class Rendezvous:
    """One workspace's files in the state folder."""

    def __init__(self, workspace: Path) -> None:
        self.workspace = workspace
        self.folder = state_folder() / "background"
        name = short_hash(ascii(os.path.normcase(workspace)))
        self.socket = self.folder / f"{name}.sock"
        self.lock = self.folder / f"{name}.lock"
        self.run_lock = self.folder / f"{name}.run.lock"
        self._address = self.folder / f"{name}.json"

    def read(self) -> Address | None:
        try:
            fields = json.loads(self._address.read_bytes())
            # A later version may add fields, and must still be found, if only to be told to quit.
            return Address(**{name: fields[name] for name in Address.__annotations__})
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return None

    def is_published(self) -> bool:
        return os.path.exists(self._address)

    def publish(self, address: Address) -> None:
        """Only the holder of the lock may."""
        replace_file(self._address, json.dumps(asdict(address)))

    def withdraw(self) -> None:
        self._address.unlink(missing_ok=True)
        self.socket.unlink(missing_ok=True)
