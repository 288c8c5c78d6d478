"""Where this install came from, as its installer recorded it (PEP 610)."""

import json
import re
from importlib import metadata
from urllib.parse import quote

from colab_mcp.domain.jsontext import Json

# What comes before the `@` may be a password, and is left behind.
_ON_GITHUB = re.compile(
    r"(?:https?|ssh|git)://(?:[^/]*@)?(?:www\.)?github\.com(?::\d+)?"
    r"/(?P<repository>[\w-]+/[\w.-]+?)(?:\.git)?/?",
    re.ASCII | re.IGNORECASE,
)


def direct_url() -> Json:
    """The record, which is empty for an install from an index, or for no install at all."""
    try:
        return dict(
            json.loads(metadata.distribution("colab-mcp").read_text("direct_url.json") or "{}")
        )
    except (metadata.PackageNotFoundError, ValueError):
        return {}


def templates_path(record: Json) -> str | None:
    """The path on Colab of the `notebooks` folder, at the very commit that was installed.

    A local clone has none, whatever its remotes: its commit may never have been pushed.
    """
    found = _ON_GITHUB.fullmatch(record.get("url", ""))
    commit = record.get("vcs_info", {}).get("commit_id")
    if not (found and commit):
        return None
    parts = [commit, *record.get("subdirectory", "").split("/"), "notebooks"]
    folder = "/".join(quote(part) for part in parts if part not in ("", "."))
    return f"/github/{found['repository']}/blob/{folder}"
