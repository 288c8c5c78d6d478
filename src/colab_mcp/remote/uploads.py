"""Receiving on the Colab machine, which stages in the bridge's folder and may lack Drive."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from colab_mcp.remote.drive import NotMounted, mounts
from colab_mcp.remote.files import absolute
from colab_mcp.remote.receiving import compare, unpack

MEANS_DRIVE = re.compile(r"^/content/g?drive(/|$)|/(My ?Drive|Shared ?drives)(/|$)")


def look(root: str, pieces: Sequence[Any], home: Path, quick: bool = False) -> dict[str, Any]:
    real = Path(os.path.realpath(absolute(root)))
    if MEANS_DRIVE.search(str(real)) and not any(map(real.is_relative_to, drives := mounts())):
        advice = f"it is at {drives[0]!r}" if drives else "call drive.mount"
        raise NotMounted(f"Google Drive isn't mounted there, so nothing would be saved: {advice}")
    return compare(root, pieces, home / "partial", quick)


def store(
    root: str, pieces: Sequence[Any], lengths: list[int], home: Path, data: bytes
) -> dict[str, Any]:
    return unpack(root, pieces, lengths, home / "partial", data)
