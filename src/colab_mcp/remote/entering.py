"""Making the kernel work in a linked project: its folder, its startup file and its modules.

A sync calls `before_changes` in each step that may change files, and `finish` once they are there.
"""

import contextlib
import hashlib
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from colab_mcp.remote.dropping import drop
from colab_mcp.remote.history import hook
from colab_mcp.remote.loaded import module_files
from colab_mcp.remote.receiving import checksum_of
from colab_mcp.remote.reloading import Reloader
from colab_mcp.remote.workspaces import give_up

Json = dict[str, Any]
_INSTALLABLE = {"pyproject.toml", "setup.py", "setup.cfg"}
_TAG_LENGTH = 12
_STARTUP = """# Written by colab-mcp for a linked project. sync_project with unlink removes it.
def enter(connection, root, first, last, variables):
    import os, sys
    # Every kernel of this profile runs the file, such as nbconvert's. Only the notebook's moves.
    # Jupyter keeps a kernel's connection file when it restarts that kernel.
    application = sys.modules["IPython"].Application.instance()
    if getattr(application, "connection_file", None) == connection and os.path.isdir(root):
        os.chdir(root)
        sys.path[:] = first + sys.path + last
        memory = vars(sys.modules.setdefault("_colab_mcp", type(sys)("_colab_mcp")))
        memory["env"] = {name: (os.environ.get(name), variables[name]) for name in variables}
        os.environ.update(variables)
enter%a
del enter
"""


class _Project:
    """What this kernel knows of a project."""

    def __init__(self, root: str, memory: Json) -> None:
        self.reloader = Reloader(root, sys.modules["IPython"].get_ipython(), memory["journal"].say)
        self.is_entered = False


def before_changes(root: str, names: Collection[str], memory: Json) -> None:
    """Note which versions are loaded. `names` are the project's files, and those about to go."""
    reloader = _project(root, memory).reloader
    reloader.cells.take_stock()
    reloader.loaded.take_stock()
    reloader.loaded.watch(names)


def finish(root: str, files: Mapping[str, str], options: Json, memory: Json, shell: Any) -> Json:
    """Make the kernel use the project as it now is. `files` has each local file's checksum.

    `colab_mcp.application.files.reloads` makes the `options`, and reads the reply.
    """
    project, (first, last) = _project(root, memory), _import_folders(root, files)
    if options["move_in"] or not project.is_entered:
        _enter(root, files, options["move_in"], shell)
    for name, each in memory["entered"].items():
        each.is_entered = name == root
    others = {path for name in memory["entered"] if name != root for path in (name, f"{name}/src")}
    sys.path[:] = [entry for entry in sys.path if entry not in others]
    sys.path[:] = [*_absent(first), *sys.path, *_absent(last)]
    _set_variables(options["env"], memory)
    with contextlib.suppress(OSError):
        _write_startup_file(root, (first, last, options["env"]), shell)
    hook(shell, memory, "pre_run_cell", project.reloader.before_cell)
    hook(shell, memory, "post_run_cell", project.reloader.after_cell)
    renamed = list(_uncover_modules(root, files))
    return {"changed": project.reloader.plan(), "renamed": renamed}


def is_entered(root: str, memory: Json) -> bool:
    return _project(root, memory).is_entered


def leave(root: str, workspace: str, home: Path, memory: Json, shell: Any) -> None:
    is_holder = memory.get("holder", {}).get("workspace") in (None, workspace)
    give_up(workspace, home, memory)
    if not is_holder:
        return
    for file in _startup_files(root, shell):
        file.unlink(missing_ok=True)
    _project(root, memory).is_entered = False
    _set_variables({}, memory)


def has_own_working_folder(memory: Json, shell: Any) -> bool:
    try:
        here = Path.cwd()
    except OSError:  # It is on a Drive that is no longer mounted.
        return False
    in_project = any(map(here.is_relative_to, memory.get("entered", ())))
    return not (in_project or _startup_files(str(here), shell))


def _project(root: str, memory: Json) -> _Project:
    project: _Project = memory.setdefault("entered", {}).setdefault(root, _Project(root, memory))
    return project


def _import_folders(root: str, files: Collection[str]) -> tuple[list[str], list[str]]:
    """Those that come before the installed packages, and those that come after them."""
    has_source = any(name.startswith("src/") and name.endswith(".py") for name in files)
    if not has_source or "src/__init__.py" in files:
        return [root], []
    # What the project would install must win over an installed release of it. A folder of loose
    # scripts must not, since its `datasets.py` hides nothing at home.
    source = f"{root}/src"
    return ([root], [source]) if _INSTALLABLE.isdisjoint(files) else ([root, source], [])


def _set_variables(wanted: dict[str, str], memory: Json) -> None:
    """Jobs inherit them from the kernel. What a cell has set since stands until `env` changes.

    `memory` has each variable's value from before, and the one that was set.
    """
    done: dict[str, tuple[str | None, str]] = memory.setdefault("env", {})
    for name in [name for name in done if done[name][1] != wanted.get(name)]:
        before, _ = done.pop(name)
        if before is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before
    for name in wanted.keys() - done.keys():
        done[name] = os.environ.get(name), wanted[name]
        os.environ[name] = wanted[name]


def _uncover_modules(root: str, files: Collection[str]) -> Iterator[str]:
    """A package that only the machine still has would hide the module that has taken its place."""
    for name in files:
        hiding = f"{name.removesuffix('.py')}/__init__.py"
        is_left = name.endswith(".py") and hiding not in files
        if is_left and (checksum := checksum_of(f"{root}/{hiding}")):
            aside = f"{hiding}.colab-conflict-{checksum[:8]}"
            os.replace(f"{root}/{hiding}", f"{root}/{aside}")
            yield aside


def _absent(folders: list[str]) -> list[str]:
    return [folder for folder in folders if folder not in sys.path]


def _enter(root: str, files: Collection[str], move_in: bool, shell: Any) -> None:
    os.makedirs(root, exist_ok=True)
    # If the startup file has brought this kernel here, a `%cd` since then stands.
    if move_in or not (root in sys.path and _startup_files(root, shell)):
        os.chdir(root)
        sys.path[:] = [entry for entry in sys.path if entry not in (root, f"{root}/src")]
    modules = [name.removesuffix(".py") for name in files if name.endswith(".py")]
    tops = {m.partition("/")[0] for name in modules for m in (name, name.removeprefix("src/"))}
    for name, file in module_files():
        is_installed = "-packages/" in file or file.startswith(os.path.dirname(os.__file__))
        if name.partition(".")[0] in tops and not (is_installed or file.startswith(root + "/")):
            drop(name)  # It is another copy of the code, such as an earlier upload.


def _write_startup_file(root: str, arguments: tuple[object, ...], shell: Any) -> None:
    """IPython runs it as a kernel starts, so the link survives a restart that nobody saw.

    It is `colab-mcp-KERNEL-PROJECT.py`, and replaces the kernel's earlier one, which would pull
    it into another project. 0.2.0's are `colab-mcp-PROJECT.py`, and move every kernel.
    """
    folder = Path(shell.profile_dir.startup_dir)
    connection = sys.modules["IPython"].Application.instance().connection_file
    file = folder / f"colab-mcp-{_tag(connection)}-{_tag(root)}.py"
    file.write_text(_STARTUP % ((connection, root, *arguments),))
    for pattern in (f"{_tag(connection)}-*", "[0-9a-f]" * _TAG_LENGTH):
        for other in set(folder.glob(f"colab-mcp-{pattern}.py")) - {file}:
            other.unlink()


def _startup_files(root: str, shell: Any) -> list[Path]:
    return list(Path(shell.profile_dir.startup_dir).glob(f"colab-mcp*-{_tag(root)}.py"))


def _tag(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:_TAG_LENGTH]
