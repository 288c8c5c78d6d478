"""Which user is at the other end of a loopback connection.

Linux and macOS show everyone a process's command line, and so the token in a browser's.
"""

import os
import re
import subprocess
import sys
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Any

# The kernel can skip a row when the table changes while it is read.
_READS = 3


def is_another_user(peer: Any, ours: Any, tables: Path = Path("/proc/net")) -> bool:
    """Root isn't one, since forwarders such as WSL's and Docker's run as root.

    Nor is a peer that this kernel has no socket for, such as a browser on Windows outside WSL.
    """
    if sys.platform == "darwin":
        return is_not_among_our_files(peer, ours)
    if sys.platform != "linux":
        return False
    for _ in range(_READS):
        owner = _owner(peer, ours, tables)
        if owner is not None:
            return owner not in (0, os.geteuid())
    return False


def is_not_among_our_files(peer: Any, ours: Any) -> bool:
    """Whether `lsof`, asked for this user's sockets, lists our end and not the peer's."""
    command = ["lsof", "-nP", "-Fn", "-a", f"-u{os.geteuid()}", f"-iTCP:{peer[1]}"]
    try:
        listing = subprocess.run(
            command, capture_output=True, text=True, timeout=5, env={"PATH": "/usr/sbin:/usr/bin"}
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return False
    ends = {(int(a), int(b)) for a, b in re.findall(r"(?m)^n.*:(\d+)->.*:(\d+)$", listing)}
    return (ours[1], peer[1]) in ends and (peer[1], ours[1]) not in ends


def _owner(local: Any, remote: Any, tables: Path) -> int | None:
    """The user id in the row of the socket from `local` to `remote` (proc_net(5))."""
    wanted = [(ip_address(end[0]), end[1]) for end in (local, remote)]
    port = f":{local[1]:04X} "
    for name in ("tcp", "tcp6"):
        with suppress(OSError), (tables / name).open() as table:
            for fields in (row.split() for row in table if port in row):
                # A closed socket lingers as a row with no inode, and with root for its owner.
                if [_end(fields[1]), _end(fields[2])] == wanted and fields[9] != "0":
                    return int(fields[7])
    return None


def _end(field: str) -> tuple[IPv4Address | IPv6Address, int]:
    """An address is printed as 32-bit words in this machine's byte order."""
    host, port = field.split(":")
    words = (int(host[start : start + 8], 16) for start in range(0, len(host), 8))
    address = ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    # An IPv6 socket that dials 127.0.0.1 is listed in tcp6, under ::ffff:127.0.0.1.
    return getattr(address, "ipv4_mapped", None) or address, int(port, 16)
