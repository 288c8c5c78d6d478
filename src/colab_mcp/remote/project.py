"""A linked project on the machine: checking its files, and changing them."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from colab_mcp.remote.entering import before_changes, finish, has_own_working_folder, is_entered
from colab_mcp.remote.files import FOLDER, Piece, absolute, describe
from colab_mcp.remote.receiving import forget_compiled, state_of
from colab_mcp.remote.restored import note_restored
from colab_mcp.remote.selection import leads_inside
from colab_mcp.remote.under_jobs import note_changes
from colab_mcp.remote.uploads import look, store
from colab_mcp.remote.workspaces import note_project, other_projects, refuse_if_taken, take

Json = dict[str, Any]
_MOST_UNASKED = 200


def fingerprint(pieces: Iterable[Piece]) -> str:
    listing = sorted(f"{piece.name}\0{piece.digest}" for piece in pieces)
    return hashlib.sha256("\0".join(listing).encode(errors="replace")).hexdigest()


def locate(
    root: str, is_default: bool, quiet: float, workspace: str, home: Path, memory: Json, shell: Any
) -> str:
    """The full path. A relative one isn't taken to lie in the project that the kernel works in."""
    refuse_if_taken(workspace, quiet, memory)
    if root[0] not in "/~" and not has_own_working_folder(memory, shell):
        root = os.path.join(shell.starting_dir, root)
    root = os.path.realpath(absolute(root))
    while is_default and root in other_projects(workspace, home):
        root += "-2"
    if look(root, [Piece("", FOLDER)], home)["states"][0][0] == "blocked":
        raise OSError(f"{root!r} can't be a folder, because a file is in the way.")
    return root


def check(
    root: str,
    pieces: Sequence[Any],
    gone: Sequence[str],
    whole: str | None,
    is_first: bool,
    quiet: float,
    workspace: str,
    home: Path,
    memory: Json,
) -> Json:
    """Take in news of the local files, and return the states of those that differ here.

    The news is either a page of a full listing; or all that changed since the last one, with the
    fingerprint of the `whole`. Then the other files are checked too; and if this kernel can't do
    that, there are no `states`, and the bridge sends a full listing.
    """
    take(workspace, root, quiet, memory)
    files = _listing(root, memory)
    if is_first:
        files.clear()
    asked = [Piece._make(piece) for piece in pieces]
    files |= {piece.name: piece for piece in asked}
    for name in gone:
        files.pop(name, None)
    reply: Json = {"entered": is_entered(root, memory)}
    if whole:
        if whole != fingerprint(files.values()):
            return reply
        others = files.keys() - {piece.name for piece in asked}
        differing = [
            files[name]
            for name in sorted(others)
            if state_of(os.path.join(root, name), files[name], True)[0] != "same"
        ]
        if len(differing) > _MOST_UNASKED:
            return reply
        asked += differing
    asked = [_against_link(Path(root), piece) for piece in asked]
    rows = zip(asked, look(root, asked, home, quick=True)["states"], strict=True)
    reply["states"] = {piece.name: state for piece, state in rows if state[0] != "same"}
    reply["gone"] = {name: _checksum(Path(root), name) for name in gone}
    return reply


def apply(
    root: str,
    clear: Sequence[Any],
    pieces: Sequence[Any],
    lengths: list[int],
    options: Json | None,
    workspace: str,
    home: Path,
    memory: Json,
    shell: Any,
    data: bytes = b"",
) -> Json:
    """Clear files away, store a chunk, and with `options` make the kernel use the result.

    `clear` has each file's name, checksum, and new name; or None in its place, to delete it. A file
    with another checksum stays. Doing all this twice does no harm.
    """
    files = _listing(root, memory)
    before_changes(root, files.keys() | {name for name, _, _ in clear}, memory)
    cleared = [name for name, *how in clear if _clear(Path(root), name, files, *how)]
    reply: Json = {"cleared": cleared, "outcomes": [], "errors": []}
    reply["moved"] = _make_room(Path(root), [Piece._make(piece) for piece in pieces])
    if pieces:
        reply |= store(root, pieces, lengths, home, data)
        note_restored(home, (Piece._make(piece).modified for piece in pieces))
    reply["jobs"] = note_changes(home, root, [*cleared, *(piece[0] for piece in pieces)])
    if (
        options is not None
        and not reply["errors"]
        and set(reply["outcomes"]) <= {"stored", "no links"}
    ):
        checksums = {name: piece.digest for name, piece in files.items()}
        reply["finished"] = finish(root, checksums, options, memory, shell)
        note_project(workspace, root, options["pull"], options["release_delay"], home)
    return reply


def _listing(root: str, memory: Json) -> dict[str, Piece]:
    """The local files as the bridge last listed them, so that it needn't list them again."""
    listing: dict[str, Piece] = memory.setdefault("listings", {}).setdefault(root, {})
    return listing


def _checksum(root: Path, name: str) -> str | None:
    """None if its folder has become a link within the project, where the file is another one."""
    folder = (root / name).parent
    real = Path(os.path.realpath(folder))
    if real != folder and real.is_relative_to(root):
        return None
    return state_of(str(root / name), _against_link(root, Piece(name, 0)), True)[1]


def _against_link(root: Path, piece: Piece) -> Piece:
    """Have a link within the project compared as itself, and not as the file that it leads to."""
    path = str(root / piece.name)
    if os.path.islink(path) and leads_inside(path, str(root)):
        return piece._replace(replaces=describe(piece.name, path, os.lstat(path), True).digest)
    return piece


def _make_room(root: Path, pieces: list[Piece]) -> dict[str, str]:
    """Rename each folder that is where a file goes, and the reverse. Returns the new names."""
    moved = {}
    for piece in pieces:
        if piece.replaces and piece.replaces == _against_link(root, Piece(piece.name, 0)).replaces:
            (root / piece.name).unlink()  # What it led to may be gone, and has no say in the mode.
        if state_of(str(root / piece.name), piece, True)[0] == "blocked":
            line = (Path(piece.name), *Path(piece.name).parents)
            name = next(each for each in line if os.path.lexists(root / each)).as_posix()
            moved[name] = f"{name}.colab-conflict-{os.urandom(4).hex()}"
            (root / name).rename(root / moved[name])
    return moved


def _clear(
    root: Path, name: str, files: dict[str, Piece], checksum: str | None, to: str | None
) -> bool:
    path = root / name
    if (there := _checksum(root, name)) not in (None, checksum):
        return False
    if there:
        path.replace(root / to) if to else path.unlink()
        forget_compiled(path)
    # A folder that is left empty could still be imported, as a package.
    for folder in () if to else (Path(name), *Path(name).parents)[:-1]:
        if (listed := files.get(folder.as_posix())) and listed.size == FOLDER:
            break
        with contextlib.suppress(OSError):
            if os.listdir(root / folder) == ["__pycache__"]:
                shutil.rmtree(root / folder / "__pycache__")
            (root / folder).rmdir()
    return True
