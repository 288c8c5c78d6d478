"""The background process's end: the lock that makes it the only one, and its socket."""

import asyncio
import json
import os
import secrets
import socket
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass

from filelock import FileLock, Timeout

from colab_mcp.adapters.background.address import Address, Rendezvous
from colab_mcp.adapters.background.channel import dial, unreachable
from colab_mcp.adapters.background.hello import Hello
from colab_mcp.domain.jsontext import Json

_RIVAL_SECONDS = 30
_KEY_SECONDS = 5
_KEY_BYTES = 16


def claim(rendezvous: Rendezvous, patience: float = _RIVAL_SECONDS) -> FileLock | None:
    """The lock, to be held for life; or None once another process can be dialled instead.

    The system frees the lock however its holder ends, so its holder may replace what it finds.
    """
    deadline = time.monotonic() + patience
    try:
        rendezvous.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        rendezvous.folder.mkdir(mode=0o700, exist_ok=True)
        rendezvous.folder.chmod(0o700)
        lock = FileLock(rendezvous.lock, mode=0o600)
        while time.monotonic() < deadline:
            with suppress(Timeout):
                lock.acquire(timeout=0.05)
                return lock
            if rival := dial(rendezvous, Hello("look", build="")):
                rival.close()
                return None
    except OSError as error:
        raise unreachable(f"{rendezvous.folder}: {error.strerror}") from None
    raise unreachable("it holds its lock, and its socket isn't there")


@dataclass(frozen=True)
class Caller:
    """A client that has proved to be the user's."""

    hello: Hello
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def answer(self, answer: Json) -> None:
        self.writer.write(json.dumps(answer).encode() + b"\n")


class Listener:
    def __init__(self, rendezvous: Rendezvous, attend: Callable[[Caller], Awaitable[None]]) -> None:
        self._rendezvous = rendezvous
        self._attend = attend
        self._client_key = secrets.token_hex(_KEY_BYTES)
        self._server_key = secrets.token_hex(_KEY_BYTES)
        self._address: Address | None = None
        self._callers: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        try:
            self._rendezvous.withdraw()
            listening, endpoint = self._bind()
            self._address = Address(endpoint, self._client_key, self._server_key, os.getpid())
            self._rendezvous.publish(self._address)
        except OSError as error:
            raise unreachable(error.strerror) from None
        server = await asyncio.start_server(self._accept, sock=listening, limit=sys.maxsize)
        try:
            yield
        finally:
            # If the state folder was deleted, so was the lock, and these may be a successor's.
            if self.can_be_found():
                with suppress(OSError):
                    self._rendezvous.withdraw()
            server.close()

    def can_be_found(self) -> bool:
        assert self._address
        endpoint = self._address.endpoint
        try:
            is_ours = self._rendezvous.read() == self._address
        except OSError:  # A disk that fails for a moment is no reason to end a pairing.
            return True
        return is_ours and (isinstance(endpoint, int) or os.path.exists(endpoint))

    def _bind(self) -> tuple[socket.socket, str | int]:
        """A Unix socket; or a port on Windows, and where the path is too long or can't hold one."""
        if sys.platform != "win32":
            path = str(self._rendezvous.socket)
            with suppress(OSError):
                listening = socket.create_server(path, family=socket.AF_UNIX)
                os.chmod(path, 0o600)
                return listening, path
        listening = socket.create_server(("127.0.0.1", 0))
        return listening, listening.getsockname()[1]

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._greet(reader, writer))
        self._callers.add(task)
        task.add_done_callback(self._callers.discard)

    async def _greet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        key = f"{self._client_key}\n".encode()
        with closing(writer):
            try:
                # A stranger, such as a web page's request, is read no further and gets no byte.
                given = await asyncio.wait_for(reader.readexactly(len(key)), _KEY_SECONDS)
                if not secrets.compare_digest(given, key):
                    return
                writer.write(f"{self._server_key}\n".encode())
                fields = json.loads(await reader.readuntil())
            except (OSError, EOFError):
                return
            hello = Hello(**{name: fields[name] for name in Hello.__annotations__})
            await self._attend(Caller(hello, reader, writer))
