"""A client's connection to the background process: lines of JSON on a blocking socket."""

import json
import socket
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict

from colab_mcp.adapters.background.address import Address, Rendezvous
from colab_mcp.adapters.background.hello import Hello
from colab_mcp.domain.errors import CannotShare, SetupError

_ANSWER_SECONDS = 20


class Channel:
    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._lines = connected.makefile("rb", buffering=2**16)
        self._last_sent: list[bytes] = []
        self._unsent: list[bytes] = []
        self._was_left_unread = False

    def send(self, line: bytes) -> None:
        """A failure shows as the end of the input, so there is one place to deal with it."""
        try:
            self._socket.sendall(line)
            self._last_sent = [line]
        except OSError:
            self._unsent.append(line)

    def unread(self) -> list[bytes]:
        """Once the other end has gone, the lines that it surely never had whole."""
        # What it left unread may be only the start of a line that then failed.
        return self._unsent or (self._last_sent if self._was_left_unread else [])

    def receive(self) -> bytes:
        """A whole line, or nothing once the other end has gone."""
        try:
            line = self._lines.readline()
        except ConnectionError:
            # Linux resets a Unix socket only if its peer went with bytes unread. Elsewhere a
            # reset proves nothing: Windows sends one whenever a process is killed.
            is_proof = sys.platform == "linux" and self._socket.family == socket.AF_UNIX
            self._was_left_unread = is_proof
            return b""
        return line if line.endswith(b"\n") else b""

    def finish_sending(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._lines.close()
        self._socket.close()


def dial(rendezvous: Rendezvous, hello: Hello) -> Channel | None:
    """None if no process is there. Raises `SetupError` if one is, and can't serve this client."""
    try:
        address = rendezvous.read()
        return _introduce(address, hello) if address else None
    except (FileNotFoundError, ConnectionError):
        return None
    except TimeoutError:
        raise CannotShare(
            f"This workspace's background process (pid {address and address.pid}) doesn't answer. "
            "End it, if it stays so."
        ) from None
    except OSError as error:
        raise unreachable(error.strerror) from None


def unreachable(why: object) -> CannotShare:
    return CannotShare(
        f"This workspace's background process can't be reached ({why}). An agent's sandbox often "
        "forbids local sockets and the state folder: run colab-mcp outside the sandbox."
    )


def _introduce(address: Address, hello: Hello) -> Channel | None:
    endpoint = address.endpoint
    with ExitStack() as unless_served:
        family = socket.AF_INET if isinstance(endpoint, int) else socket.AF_UNIX
        connection = socket.socket(family)
        channel = Channel(connection)
        unless_served.callback(channel.close)
        connection.settimeout(_ANSWER_SECONDS)
        if isinstance(endpoint, int):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.connect(("127.0.0.1", endpoint) if isinstance(endpoint, int) else endpoint)
        channel.send(f"{address.client_key}\n".encode())
        # A process that was killed leaves its address behind, and anyone may have its port by now.
        if channel.receive() != f"{address.server_key}\n".encode():
            return None
        channel.send(json.dumps(asdict(hello)).encode() + b"\n")
        if not (line := channel.receive()):
            return None  # It was on its way out.
        raise_refusal(json.loads(line))
        connection.settimeout(None)
        unless_served.pop_all()
        return channel


def refusal(error: SetupError) -> dict[str, str]:
    """`error`, as it travels to a client."""
    return {"cannotShare" if isinstance(error, CannotShare) else "error": str(error)}


def raise_refusal(answer: dict[str, str]) -> None:
    if "cannotShare" in answer:
        raise CannotShare(answer["cannotShare"])
    if "error" in answer:
        raise SetupError(answer["error"])
