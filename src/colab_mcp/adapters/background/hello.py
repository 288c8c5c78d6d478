"""What a client and the background process tell each other before MCP begins.

Every version must be able to tell every other to quit, so fields may be added but never changed.
"""

import os
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Literal

import colab_mcp

Role = Literal["agent", "run", "control", "look", "quit", "force-quit"]
"""An MCP client; a command that pairs; `stop` or `release`; `status` or `logs`; and `quit`."""


def this_build() -> str:
    """The version and a digest of the code, since an install from git changes only the latter."""
    digest = sha256()
    for file in sorted(Path(colab_mcp.__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    return f"{colab_mcp.__version__}+{digest.hexdigest()[:8]}"


@dataclass(frozen=True)
class Hello:
    """All that a client's settings and its user's desktop are worked out from."""

    role: Role
    flags: list[str] = field(default_factory=list)
    build: str = field(default_factory=this_build)
    folder: str = field(default_factory=os.getcwd)
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    pid: int = field(default_factory=os.getpid)
