"""Reading the JSON files in which 0.2.0 kept its links."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from colab_mcp.domain.project import CONFLICT_MARK, Link, Options, Result
from colab_mcp.domain.results import sorted_out


def read_link(file: Path) -> Link:
    """With its results as that version knew them: see `complete`."""
    old = json.loads(file.read_bytes())
    if old["version"] != 1:
        raise ValueError("another version")
    link = Link(old["local"], old["remote"], Options(old["pull"]), old["machine"])
    link.files, link.sending = dict(old["files"]), old["sending"]
    for name, size in old["results"].items():
        version = old["retired"].get(name) or link.files.pop(name, "")
        result = Result(version.removesuffix("x"), size, 0, name, old["machine"])
        link.results[name] = result._replace(state="retired") if name in old["retired"] else result
    return link


def complete(link: Link, beside: Mapping[str, str]) -> None:
    """Add what that version didn't record: times, checkpoints, and results that came home beside.

    `beside` has the checksum of each of those, by its name on the machine.
    """
    for name, digest in beside.items():
        if name not in link.files:
            link.results[name] = Result(digest, 0, 0, name + CONFLICT_MARK, link.machine or "")
    current = {}
    for name, result in link.results.items():
        with suppress(OSError):
            status = os.stat(os.path.join(link.local, result.home))
            if result.is_current:
                current[name] = result._replace(size=status.st_size, modified=status.st_mtime_ns)
    link.results |= sorted_out(current)
