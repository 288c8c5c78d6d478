"""The modules of `colab_mcp.remote`, as text to send to the machine."""

import hashlib
import re
from functools import cache
from importlib.resources import files

from colab_mcp.domain.remote_cell import packed

_SIBLING = re.compile(r"(?m)^from colab_mcp\.remote\.(\w+) import")


@cache
def _sources() -> dict[str, str]:
    modules = (file for file in files("colab_mcp.remote").iterdir() if file.name.endswith(".py"))
    return {file.name.removesuffix(".py"): file.read_text(encoding="utf-8") for file in modules}


@cache
def version() -> str:
    """Differs if any module does, so that two installs can share a kernel."""
    return hashlib.sha256(repr(sorted(_sources().items())).encode()).hexdigest()[:12]


@cache
def packed_source(module: str) -> str:
    return packed(_sources()[module])


@cache
def needed_by(module: str) -> frozenset[str]:
    """The module, and the siblings that it imports, directly or not."""
    return frozenset([module]).union(*map(needed_by, _SIBLING.findall(_sources()[module])))
