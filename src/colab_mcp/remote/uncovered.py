"""What a release would delete: the files that are new on a machine, and that no pull covers."""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from colab_mcp.remote.ages import is_first_kernel, kernel_age
from colab_mcp.remote.drive import all_mounts
from colab_mcp.remote.files import MOST_UP, describe
from colab_mcp.remote.guarded import NEVER
from colab_mcp.remote.pulled import is_on_drive, walk_results
from colab_mcp.remote.restored import restored_times
from colab_mcp.remote.selection import Entry, Found, Selection, walk
from colab_mcp.remote.workspaces import other_projects
from colab_mcp.remote.writers import cell_spans, job_spans

Json = dict[str, Any]
UNSEARCHED = "(more files than could be searched)"
_SEARCH_SECONDS = 8
_MOST_NAMED = 200
_CACHE = re.compile(r"__pycache__|.*\.(pyc|egg-info)|node_modules")
_SYSTEMS = re.compile(r"s?bin|boot|dev|etc|home|lib.*|opt|proc|root|run|sys|tmp|usr|var|\..*")
_TABLE = re.compile(r"\.(csv|tsv|parquet|jsonl|npy|xlsx)$")
_CACHE_SIGNS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


class _Uncovered(Selection):
    """All but caches and tools' own files. Without `takes_hidden`, all that is hidden is theirs."""

    skips_unreadable = True

    def __init__(self, *, takes_hidden: bool) -> None:
        super().__init__({})
        self._takes_hidden = takes_hidden

    def is_guarded(self, entry: Entry, is_folder: bool) -> bool:
        signs = (os.path.exists(f"{entry.path}/{sign}") for sign in _CACHE_SIGNS if is_folder)
        if _CACHE.fullmatch(entry.name) or any(signs):
            return True
        is_own = self._takes_hidden and entry.name[0] == "." and not NEVER.fullmatch(entry.name)
        return super().is_guarded(entry, is_folder) and not is_own

    def keeps_link(self, entry: Entry, top: str) -> bool:
        return True


def key(name: str, digest: str) -> str:
    """A short name for one version of a file, whichever folder it is in."""
    return hashlib.sha256(ascii((name.rpartition("/")[2], digest)).encode()).hexdigest()[:12]


def search(
    root: str,
    filters: Json,
    weights: str,
    since: int,
    at_home: list[str],
    workspace: str,
    home: Path,
    memory: Json,
    shell: Any,
) -> Json:
    """The `files` whose `key` isn't `at_home`, whether there are `more`, and the release's `runs`.

    A file is its name and its time. A run is its start and its end: those are the jobs that ran at
    `since` or later.
    """
    try:
        os.path.realpath(root)
    except OSError:  # The working folder was on a Drive that has gone.
        root = shell.starting_dir
    jobs, safe = job_spans(home, memory), set(at_home)
    runs = [span for span in jobs if since and span[1] > since]
    finder, files = _Finder(weights, home, shell), []
    try:
        finder.look(root, filters, other_projects(workspace, home))
    except TimeoutError:
        files.append((UNSEARCHED, home.stat().st_mtime_ns))
    found = sorted(finder.found.values(), key=lambda file: -file[2].st_mtime_ns)
    kinds = ([f for f in found if bool(finder.is_weights(f[0])) == is_one] for is_one in (1, 0))
    varied = _in_turn(_from_each_folder(kind, 0) for kind in kinds)
    unsafe = (f for f in varied if key(f[0], _checksum(f, finder.give_up)) not in safe)
    files += [(name, status.st_mtime_ns) for name, _, status in islice(unsafe, _MOST_NAMED)]
    if not since:  # All that has been done since the newest of these weights were begun.
        newest = max((at for name, at in files if finder.is_weights(name)), default=0)
        starts = [start for start, _, _ in (*jobs, *cell_spans(memory, jobs)) if start < newest]
        runs = [(max(starts, default=0), time.time_ns(), "")]
    return {"files": files, "more": any(unsafe), "runs": [run[:2] for run in runs]}


class _Finder:
    def __init__(self, weights: str, home: Path, shell: Any) -> None:
        self.found: dict[str, Found] = {}
        """By path. A name is below the project, or else is the path."""
        self.give_up = time.monotonic() + _SEARCH_SECONDS
        self.is_weights = re.compile(weights).search
        self._content = os.path.realpath(shell.starting_dir)
        self._home = os.path.realpath(home.parent)
        self._temporary = os.path.realpath(tempfile.gettempdir())
        met = [file.stat().st_mtime for file in home.glob("machine")]
        age = kernel_age() if is_first_kernel(shell) else time.monotonic()
        self._new_from = min([time.time() - age, *met])
        """What is older came with the machine, or out of an archive."""
        self._restored = restored_times(home)

    def look(self, root: str, filters: Json, others_projects: Iterable[str]) -> None:
        """For all that is new in the project, in Colab's own folder, in `~` and in `_new_tops`.

        Examples often pass `--output_dir /tmp/run`, so weights and tables count there too. Much
        else there is the system's.
        """
        project = os.path.realpath(root)
        has_pull = filters["include"] and not is_on_drive(root)
        covered = {name for name, _, _ in walk_results(root, filters, [])} if has_pull else ()
        for name, path, status in self._new_files(project, takes_hidden=True):
            is_own = project != self._content or not _is_hidden(name)
            if name not in covered and (is_own or self.is_weights(name)):
                self.found[path] = name, path, status
        others = tuple(f"{folder}/" for folder in others_projects)
        for top in (self._content, self._home, self._temporary, *self._new_tops()):
            for name, path, status in self._new_files(top, takes_hidden=top == self._content):
                is_own = not (top == self._temporary or path.startswith(others) or _is_hidden(name))
                is_result = self.is_weights(name) or (
                    top == self._temporary and _TABLE.search(name)
                )
                if (is_own or is_result) and not path.startswith(f"{project}/"):
                    self.found[path] = path, path, status

    def _new_tops(self) -> Iterator[str]:
        """Code from other platforms makes folders such as /kaggle/working or /workspace."""
        known = (self._content, self._home, self._temporary)
        not_new = {*dict(all_mounts()), *("".join(Path(folder).parts[:2]) for folder in known)}
        for top in Path("/").iterdir():
            if not (_SYSTEMS.fullmatch(top.name) or str(top) in not_new):
                with contextlib.suppress(OSError):
                    if not top.is_symlink() and top.stat().st_mtime > self._new_from:
                        yield str(top)

    def _new_files(self, top: str, *, takes_hidden: bool) -> Iterator[Found]:
        """What is on Drive outlasts the machine."""
        if os.path.isdir(top) and not is_on_drive(top):
            for found in walk(top, _Uncovered(takes_hidden=takes_hidden), []):
                if time.monotonic() > self.give_up:
                    raise TimeoutError
                status = found[2]
                is_new = status.st_mtime > self._new_from or status.st_mtime_ns in self._restored
                if stat.S_ISREG(status.st_mode) and is_new:
                    yield found


def _is_hidden(name: str) -> bool:
    return "/." in f"/{name}"


def _from_each_folder(files: list[Found], depth: int) -> Iterator[Found]:
    """And of each ending in turn, so that a data set doesn't crowd out the one file beside it."""
    endings: dict[str, list[Found]] = {}
    folders: dict[str, list[Found]] = {}
    for file in files:
        first, *rest = file[0].split("/")[depth:]
        group = (folders, first) if rest else (endings, os.path.splitext(first)[1])
        group[0].setdefault(group[1], []).append(file)
    below = (_from_each_folder(each, depth + 1) for each in sorted(folders.values(), key=len))
    return _in_turn([*endings.values(), *below])


def _in_turn(groups: Iterable[Iterable[Found]]) -> Iterator[Found]:
    return (file for files in zip_longest(*groups) for file in files if file)


def _checksum(file: Found, give_up: float) -> str:
    """It shows that a file was moved, if there is time for it."""
    if file[2].st_size <= MOST_UP and time.monotonic() < give_up:
        with contextlib.suppress(OSError):
            return describe(*file, True).digest
    return ""


def strays(root: str, filters: Json, has_project: bool, shell: Any) -> list[str]:
    """On a machine that lacks the project, a cell writes its results where the kernel started."""
    tops = [top for top in (root, os.path.realpath(shell.starting_dir)) if not is_on_drive(top)]
    found = (entry for top in tops for entry in walk_results(top, filters, []))
    paths = (p for n, p, s in found if stat.S_ISREG(s.st_mode) and not n.startswith("sample_data/"))
    paths = (path for path in paths if not (has_project and path.startswith(f"{root}/")))
    return sorted(set(islice(paths, _MOST_NAMED)))
