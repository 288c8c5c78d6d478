"""Listening sockets on both loopbacks, on one port."""

import errno
import socket
import sys

from colab_mcp.domain.errors import SetupError

_TAKEN = (errno.EADDRINUSE, errno.EACCES)


def bind_loopbacks(port: int) -> list[socket.socket]:
    """The tab dials `localhost`, which is either address, so nobody else may hold the other one."""
    for _ in range(1 if port else 20):
        sockets = []
        try:
            sockets.append(_listen("127.0.0.1", port, socket.AF_INET))
            chosen = sockets[0].getsockname()[1]
            sockets.append(_listen("::1", chosen, socket.AF_INET6))
        except OSError as error:
            if sockets and error.errno not in _TAKEN:
                return sockets  # This machine has no IPv6.
            for bound in sockets:
                bound.close()
            why = str(error.strerror).partition(" (")[0]
        else:
            return sockets
    raise SetupError(f"can't listen on port {port}: {why}. Choose another --port, or leave it out.")


def _listen(host: str, port: int, family: socket.AddressFamily) -> socket.socket:
    if sys.platform != "win32":
        return socket.create_server((host, port), family=family)
    listener = socket.socket(family)
    try:
        # Without this, Windows lets another program bind the same port and take its connections.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
        listener.bind((host, port))
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener
