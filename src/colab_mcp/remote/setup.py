"""A project's set-up on this machine: it runs as a job, and a record names the latest one."""

import contextlib
import hashlib
import importlib
import json
import os
import site
import sys
from pathlib import Path
from typing import Any

from colab_mcp.remote.jobs import poll, start, stop
from colab_mcp.remote.loaded import module_files

Json = dict[str, Any]


def ensure(
    home: Path, memory: Json, shell: Any, root: str, command: str, version: str, job: str
) -> Json:
    """Start set-up as `job`, unless that version of it is running or has succeeded.

    Returns the job to follow and ask again after; or else the loaded packages that it replaced.
    """
    file = home / "setups" / f"{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}.json"
    last: Json = {}
    with contextlib.suppress(OSError, ValueError):
        last = json.loads(file.read_text())
    state = poll(home, memory, {last["job"]: 0}, 0)[0][last["job"]] if last else {}
    if last.get("version") == version and state.get("code") == 0:
        before = memory.pop("before setup", None)
        return {"replaced": [] if before is None else _take_in(before)}
    memory.setdefault("before setup", _installed())
    if state.get("state") == "running":
        if last["version"] == version:
            return {"job": last["job"]}
        stop(home, last["job"])
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"version": version, "job": job}))
    # Any step that fails must fail it, since a run would start on a half-prepared machine.
    script = f"set -e; {command}"
    start(
        home, memory, shell, job, script, limit=None, secrets=[], project=root, linger=1.0, room=0
    )
    return {"job": job}


def _site_folders() -> list[str]:
    own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    on_the_path = [entry for entry in sys.path if entry.endswith("-packages")]
    return list(filter(os.path.isdir, dict.fromkeys([*on_the_path, *own])))


def _installed() -> dict[str, int]:
    """When each path file, and each installed package that is loaded, was written."""
    files = [str(file) for folder in _site_folders() for file in Path(folder).glob("*.pth")]
    files += [file for name, file in module_files() if "." not in name and "-packages/" in file]
    return {file: os.stat(file).st_ctime_ns for file in files if os.path.exists(file)}


def _take_in(before: dict[str, int]) -> list[str]:
    """Python reads path files, which editable installs use, only as it starts."""
    now = _installed()
    sys.path += [folder for folder in _site_folders() if folder not in sys.path]
    for file in sorted(now):
        if file.endswith(".pth") and now[file] != before.get(file):
            site.addpackage(*os.path.split(file), None)
    importlib.invalidate_caches()
    return sorted(
        name for name, file in module_files() if file in before and now.get(file) != before[file]
    )
