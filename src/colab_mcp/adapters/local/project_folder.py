"""What a linked folder sends, and why the rest stays home."""

import os
import posixpath
from contextlib import suppress
from pathlib import Path

from colab_mcp.adapters.local import git_excludes as git
from colab_mcp.adapters.local.upload_rules import UploadRules, walk_upload
from colab_mcp.domain import patterns
from colab_mcp.domain.checkpoints import Listed, group
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.project import CONFLICT_MARK, EARLIER_MARK, INCOMPLETE_MARK, Link, Reason
from colab_mcp.remote import sending
from colab_mcp.remote.files import Piece
from colab_mcp.remote.receiving import checksum_of
from colab_mcp.remote.selection import Entry, Found, Patterns, leads_inside
from colab_mcp.remote.uploads import MEANS_DRIVE

_CLUTTER = (
    ".git",
    "__pycache__",
    ".DS_Store",
    "_cache",
    ".pyc",
    ".egg-info",
    "_checkpoints",
    ".colab-mcp-partial",
)
_CHECKOUT_SECONDS = 2


class _Reasons(UploadRules):
    def of(self, entry: Entry) -> Reason:
        is_folder = entry.is_dir(follow_symlinks=False)
        is_tracked = self._index.has(entry.path, is_folder)
        if entry.name.startswith(".") and not is_tracked:
            return "perhaps tracked" if self._index is git.UNREAD else "hidden"
        if (is_folder or entry.is_file()) and self.is_guarded(entry, is_folder):
            return "clutter" if is_folder and not is_tracked else "key"
        is_ignored = self._ignores_untracked(entry.path, is_folder) and not is_tracked
        return "ignored" if is_ignored else "special"


def scan(link: Link, workspace: Path, most_bytes: int) -> Json:
    top, options = link.local, link.options
    marks = (CONFLICT_MARK, EARLIER_MARK, INCOMPLETE_MARK)
    exclude = [*options.exclude, *(f"*{mark}*" for mark in marks)]
    found, left_out = _walk(top, patterns.filters(exclude=exclude), workspace)
    _keep_links(link, found, left_out)
    left_out |= _hold_back(found, link)
    if options.include:
        included, refused = _walk(top, patterns.filters(options.include, exclude), workspace)
        found |= included
        left_out |= refused
        _keep_links(link, found, left_out)
    # Whatever came home can go back up, so results don't count against the limit.
    own = (entry for name, entry in found.items() if name not in link.results)
    if largest := sending.within_limits(own, most_bytes)[1]:
        return {"largest": largest}
    unreadable: list[str] = []
    pieces = sending.pieces_of([found[name] for name in sorted(found) if name], True, unreadable)
    if modules := [name for name in unreadable if name.endswith(".py")]:
        raise OSError(f"{modules[0]!r} can't be read")
    pieces = _date_checkpoints(pieces, found, link)
    return {"pieces": pieces, "left_out": left_out | dict.fromkeys(unreadable, "special")}


def edited_worktree(folder: str, workspace: Path) -> str | None:
    """Agents make worktrees for their edits, and the link still points at the main one."""
    top = git.repository_of(folder)
    for pointer in Path(top, ".git/worktrees").glob("*/gitdir") if top else ():
        with suppress(OSError):
            marker = (pointer.parent / os.fsdecode(pointer.read_bytes()).strip()).resolve()
            twin = marker.parent / os.path.relpath(folder, top)
            made = marker.stat().st_mtime + _CHECKOUT_SECONDS
            if twin.is_relative_to(workspace) and any(
                _is_newer(entry, Path(folder, entry[0]), made)
                for entry in walk_upload(str(twin), {}, workspace, [])
            ):
                return str(twin)
    return None


def _date_checkpoints(pieces: list[Piece], found: dict[str, Found], link: Link) -> list[Piece]:
    """One that the user began with keeps its time, or it would pass for newer than the results."""
    if not link.options.pull:
        return pieces
    pull = Patterns(patterns.translated(link.options.pull))
    among_results = {
        p.name: Listed(p.digest, p.size, found[p.name][2].st_mtime_ns, p.link)
        for p in pieces
        if p.name not in link.results and pull.covers(p.name)
    }
    times = {
        name: file.modified
        for each in group(among_results)
        if each.series
        for name, file in each.files.items()
    }
    return [p._replace(modified=times[p.name]) if p.name in times else p for p in pieces]


def _is_newer(entry: Found, own: Path, made: float) -> bool:
    _, path, status = entry
    if not os.path.isfile(path):
        return False
    if not own.is_file():
        return status.st_mtime > made
    if status.st_mtime <= own.stat().st_mtime:
        return False
    return checksum_of(path) != checksum_of(str(own))


def _walk(top: str, filters: Json, workspace: Path) -> tuple[dict[str, Found], dict[str, Reason]]:
    names: list[str] = []
    found = {entry[0]: entry for entry in walk_upload(top, filters, workspace, names)}
    return found, _reasons(top, names, filters, workspace)


def _keep_links(link: Link, found: dict[str, Found], left_out: dict[str, Reason]) -> None:
    """A link that stays inside the project goes as a link, unless it leads to a file left home.

    Drive can't hold links, so there a link to a file still goes as a copy.
    """
    top = link.local
    copies = [] if MEANS_DRIVE.search(link.remote) else list(found)
    for name in [*copies, *(name for name in left_out if left_out[name] == "special")]:
        path = os.path.join(top, name)
        if not (os.path.islink(path) and leads_inside(path, top)):
            continue
        target = Path(os.path.realpath(path))
        if not target.is_file() or target.relative_to(top).as_posix() in found:
            found[name] = name, path, os.lstat(path)
            found.pop(posixpath.dirname(name), None)  # That folder isn't empty after all.
            left_out.pop(name, None)


def _reasons(top: str, names: list[str], filters: Json, workspace: Path) -> dict[str, Reason]:
    exclude = Patterns(filters["exclude"])
    reasons: dict[str, Reason] = dict.fromkeys(names, "clutter")
    folders = {posixpath.dirname(name) for name in names if not name.endswith(_CLUTTER)}
    for folder in folders:
        path = os.path.normpath(os.path.join(top, folder))
        with suppress(OSError), os.scandir(path) as entries:
            rules = _Reasons(filters, workspace).inside("", path)
            for entry in entries:
                name = posixpath.join(folder, entry.name)
                if name in reasons and not name.endswith(_CLUTTER):
                    is_excluded = exclude.verdict(name, entry.is_dir())
                    reasons[name] = "excluded" if is_excluded else rules.of(entry)
    return reasons


def _hold_back(found: dict[str, Found], link: Link) -> dict[str, Reason]:
    """Take out what was once ignored and git doesn't track, and return the names that did so."""
    ignored, held = set(link.ignored), dict[str, str]()
    for name in found if ignored else ():
        above = name
        while above and above not in ignored:
            above = above.rpartition("/")[0]
        if above:
            held[name] = above
    tracked = git.tracked(link.local) if held else set()
    for name in held.keys() - tracked:
        del found[name]
    return {above: "once ignored" for name, above in held.items() if name not in tracked}
