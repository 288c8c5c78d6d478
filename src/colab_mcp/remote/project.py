"""A linked project on the machine: checking its files, changing them, and working in its folder."""

import contextlib
import hashlib
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from colab_mcp.remote.files import FOLDER, Piece, absolute
from colab_mcp.remote.receiving import forget_compiled, state_of
from colab_mcp.remote.reloading import drop, module_files, outdated, reload
from colab_mcp.remote.upgrading import Classes
from colab_mcp.remote.uploads import look, store

Json = dict[str, Any]
_MOST_UNASKED = 200
_STARTUP = """# Written by colab-mcp for a linked project. sync_project with unlink removes it.
if __import__("os").path.isdir({root}):
    __import__("os").chdir({root})
    __import__("sys").path.insert(0, {root})
"""


class _Project:
    """What this kernel knows of a project."""

    def __init__(self) -> None:
        self.files: dict[str, Piece] = {}
        """The local files as the bridge last listed them, so that it needn't list them again."""
        self.modules: dict[str, str | None] = {}
        """For each module's path, the checksum of the oldest version that may be loaded."""
        self.classes: Classes = {}
        self.is_entered = False


def fingerprint(pieces: Iterable[Piece]) -> str:
    listing = sorted(f"{piece.name}\0{piece.digest}" for piece in pieces)
    return hashlib.sha256("\0".join(listing).encode(errors="replace")).hexdigest()


def locate(root: str, home: Path, memory: Json, shell: Any) -> str:
    """The full path. A relative one isn't taken to lie in the project that the kernel works in."""
    if root[0] not in "/~" and not _has_own_working_folder(memory, shell):
        root = os.path.join(shell.starting_dir, root)
    root = os.path.realpath(absolute(root))
    if look(root, [Piece("", FOLDER)], home)["states"][0][0] == "blocked":
        raise OSError(f"{root!r} can't be a folder, because a file is in the way.")
    return root


def check(
    root: str,
    pieces: Sequence[Any],
    gone: Sequence[str],
    whole: str | None,
    is_first: bool,
    home: Path,
    memory: Json,
) -> Json:
    """Take in news of the local files, and return the states of those that differ here.

    The news is either a page of a full listing; or all that changed since the last one, with the
    fingerprint of the `whole`. Then the other files are checked too; and if this kernel can't do
    that, there are no `states`, and the bridge sends a full listing.
    """
    project = _project(root, memory)
    if is_first:
        project.files.clear()
    asked = [Piece._make(piece) for piece in pieces]
    project.files |= {piece.name: piece for piece in asked}
    for name in gone:
        project.files.pop(name, None)
    reply: Json = {"entered": project.is_entered}
    if whole:
        if whole != fingerprint(project.files.values()):
            return reply
        others = project.files.keys() - {piece.name for piece in asked}
        differing = [
            project.files[name]
            for name in sorted(others)
            if state_of(os.path.join(root, name), project.files[name], True)[0] != "same"
        ]
        if len(differing) > _MOST_UNASKED:
            return reply
        asked += differing
    rows = zip(asked, look(root, asked, home, quick=True)["states"], strict=True)
    reply["states"] = {piece.name: state for piece, state in rows if state[0] != "same"}
    reply["gone"] = {name: _checksum(os.path.join(root, name)) for name in gone}
    return reply


def apply(
    root: str,
    clear: Sequence[Any],
    pieces: Sequence[Any],
    lengths: list[int],
    finish: Json | None,
    home: Path,
    memory: Json,
    shell: Any,
    data: bytes = b"",
) -> Json:
    """Clear files away, store a chunk, and with `finish` make the kernel use the result.

    `clear` has each file's name, checksum, and new name; or None in its place, to delete it. A file
    with another checksum stays. Doing all this twice does no harm.
    """
    project = _project(root, memory)
    names = project.files.keys() | {name for name, _, _ in clear}
    for _, file in module_files():
        if file.startswith(root + "/") and file[len(root) + 1 :] in names:
            project.modules.setdefault(file, _checksum(file))
    cleared = [name for name, *how in clear if _clear(Path(root), name, project, *how)]
    reply: Json = {"cleared": cleared, "outcomes": [], "errors": []}
    if pieces:
        reply |= store(root, pieces, lengths, home, data)
    if finish is not None and reply["outcomes"] == ["stored"] * len(pieces):
        if finish["move_in"] or not project.is_entered:
            _enter(root, project, finish["move_in"], shell)
        reply["finished"] = _reload(root, project, shell)
    return reply


def leave(root: str, memory: Json, shell: Any) -> None:
    _startup_file(root, shell).unlink(missing_ok=True)
    _project(root, memory).is_entered = False


def _has_own_working_folder(memory: Json, shell: Any) -> bool:
    try:
        here = Path.cwd()
    except OSError:  # It is on a Drive that is no longer mounted.
        return False
    in_project = any(map(here.is_relative_to, memory.get("projects", ())))
    return not (in_project or _startup_file(str(here), shell).exists())


def _project(root: str, memory: Json) -> _Project:
    project: _Project = memory.setdefault("projects", {}).setdefault(root, _Project())
    return project


def _checksum(path: str) -> str | None:
    return state_of(path, Piece("", 0), True)[1]


def _clear(root: Path, name: str, project: _Project, checksum: str | None, to: str | None) -> bool:
    path = root / name
    if (there := _checksum(str(path))) not in (None, checksum):
        return False
    if there:
        path.replace(root / to) if to else path.unlink()
        forget_compiled(path)
    # A folder that is left empty could still be imported, as a package.
    for folder in () if to else (Path(name), *Path(name).parents)[:-1]:
        if (listed := project.files.get(folder.as_posix())) and listed.size == FOLDER:
            break
        with contextlib.suppress(OSError):
            if os.listdir(root / folder) == ["__pycache__"]:
                shutil.rmtree(root / folder / "__pycache__")
            (root / folder).rmdir()
    return True


def _enter(root: str, project: _Project, move_in: bool, shell: Any) -> None:
    os.makedirs(root, exist_ok=True)
    startup = _startup_file(root, shell)
    # If the startup file has brought this kernel here, a `%cd` since then stands.
    if move_in or not (root in sys.path and startup.exists()):
        os.chdir(root)
        sys.path[:] = [root, *(entry for entry in sys.path if entry != root)]
    tops = {name.partition("/")[0].removesuffix(".py") for name in project.files if ".py" in name}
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


def _reload(root: str, project: _Project, shell: Any) -> Json:
    loaded = {name: file for name, file in module_files() if file in project.modules}
    now = {file: _checksum(file) for file in loaded.values()}
    before = {name: (sys.modules[name], dict(vars(sys.modules[name]))) for name in loaded}
    for name in [name for name, file in loaded.items() if now[file] is None]:
        drop(name)
        del loaded[name]
    changed = {name: file for name, file in loaded.items() if now[file] != project.modules[file]}
    failures = reload(changed, loaded, shell, project.classes)
    stale = {changed[name]: project.modules[changed[name]] for name in failures}
    listed = {f"{root}/{n}": p.digest for n, p in project.files.items() if n.endswith(".py")}
    project.modules = {**listed, **now, **stale}
    touched = {name: was for name, was in before.items() if name in changed or name not in loaded}
    return {
        "reloaded": [name for name in changed if name not in failures],
        "failures": failures,
        "outdated": outdated(touched, loaded, shell),
    }
