"""Listening sockets on both loopbacks, on one port."""

import errno
import socket

from colab_mcp.domain.errors import SetupError

_TAKEN = (errno.EADDRINUSE, errno.EACCES)


def bind_loopbacks(port: int) -> list[socket.socket]:
    """The tab dials `localhost`, which is either address, so nobody else may hold the other one."""
    for _ in range(1 if port else 20):
        sockets = []
        try:
            sockets.append(socket.create_server(("127.0.0.1", port)))
            chosen = sockets[0].getsockname()[1]
            sockets.append(socket.create_server(("::1", chosen), family=socket.AF_INET6))
        except OSError as error:
            if sockets and error.errno not in _TAKEN:
                return sockets  # This machine has no IPv6.
            for bound in sockets:
                bound.close()
            why = str(error.strerror).partition(" (")[0]
        else:
            return sockets
    raise SetupError(f"can't listen on port {port}: {why}. Choose another --port, or leave it out.")
