"""Making the kernel work in a linked project: its folder, its startup file and its modules.

A sync calls `before_changes` in each step that may change files, and `finish` once they are there.
"""

import contextlib
import hashlib
import os
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from colab_mcp.remote.receiving import checksum_of
from colab_mcp.remote.reloading import drop, module_files, outdated, reload
from colab_mcp.remote.upgrading import Classes

Json = dict[str, Any]
_STARTUP = """# Written by colab-mcp for a linked project. sync_project with unlink removes it.
if __import__("os").path.isdir({root}):
    __import__("os").chdir({root})
    __import__("sys").path.insert(0, {root})
"""


class _Project:
    """What this kernel knows of a project's modules."""

    def __init__(self) -> None:
        self.modules: dict[str, str | None] = {}
        """For each module's path, the checksum of the oldest version that may be loaded."""
        self.classes: Classes = {}
        self.is_entered = False


def before_changes(root: str, names: Collection[str], memory: Json) -> None:
    """Note which versions may be loaded. `names` are the project's files, and those about to go."""
    project = _project(root, memory)
    for _, file in module_files():
        if file.startswith(root + "/") and file[len(root) + 1 :] in names:
            project.modules.setdefault(file, checksum_of(file))


def finish(root: str, files: Mapping[str, str], options: Json, memory: Json, shell: Any) -> Json:
    """Make the kernel use the project as it now is. `files` has each local file's checksum.

    `colab_mcp.application.files.reloads` makes the `options`, and reads the reply.
    """
    project = _project(root, memory)
    if options["move_in"] or not project.is_entered:
        _enter(root, files, project, options["move_in"], shell)
    return _reload(root, files, project, shell)


def is_entered(root: str, memory: Json) -> bool:
    return _project(root, memory).is_entered


def leave(root: str, memory: Json, shell: Any) -> None:
    _startup_file(root, shell).unlink(missing_ok=True)
    _project(root, memory).is_entered = False


def has_own_working_folder(memory: Json, shell: Any) -> bool:
    try:
        here = Path.cwd()
    except OSError:  # It is on a Drive that is no longer mounted.
        return False
    in_project = any(map(here.is_relative_to, memory.get("entered", ())))
    return not (in_project or _startup_file(str(here), shell).exists())


def _project(root: str, memory: Json) -> _Project:
    project: _Project = memory.setdefault("entered", {}).setdefault(root, _Project())
    return project


def _enter(root: str, files: Collection[str], project: _Project, move_in: bool, shell: Any) -> None:
    os.makedirs(root, exist_ok=True)
    startup = _startup_file(root, shell)
    # If the startup file has brought this kernel here, a `%cd` since then stands.
    if move_in or not (root in sys.path and startup.exists()):
        os.chdir(root)
        sys.path[:] = [root, *(entry for entry in sys.path if entry != root)]
    tops = {name.partition("/")[0].removesuffix(".py") for name in files if ".py" in name}
    for name, file in module_files():
        is_installed = "-packages/" in file or file.startswith(os.path.dirname(os.__file__))
        if name.partition(".")[0] in tops and not (is_installed or file.startswith(root + "/")):
            drop(name)  # It is another copy of the code, such as an earlier upload.
    with contextlib.suppress(OSError):
        startup.write_text(_STARTUP.format(root=ascii(root)))
    project.is_entered = True


def _startup_file(root: str, shell: Any) -> Path:
    """IPython runs it as a kernel starts, so the link survives a restart that nobody saw."""
    name = hashlib.sha256(os.fsencode(root)).hexdigest()[:12]
    return Path(shell.profile_dir.startup_dir, f"colab-mcp-{name}.py")


def _reload(root: str, files: Mapping[str, str], project: _Project, shell: Any) -> Json:
    loaded = {name: file for name, file in module_files() if file in project.modules}
    now = {file: checksum_of(file) for file in loaded.values()}
    before = {name: (sys.modules[name], dict(vars(sys.modules[name]))) for name in loaded}
    for name in [name for name, file in loaded.items() if now[file] is None]:
        drop(name)
        del loaded[name]
    changed = {name: file for name, file in loaded.items() if now[file] != project.modules[file]}
    failures = reload(changed, loaded, shell, project.classes)
    stale = {changed[name]: project.modules[changed[name]] for name in failures}
    listed = {f"{root}/{n}": checksum for n, checksum in files.items() if n.endswith(".py")}
    project.modules = {**listed, **now, **stale}
    touched = {name: was for name, was in before.items() if name in changed or name not in loaded}
    return {
        "reloaded": [name for name in changed if name not in failures],
        "failures": failures,
        "outdated": outdated(touched, loaded, shell),
    }
