"""The files that no pull brings, and that a release would therefore lose."""

import contextlib
import os
import re
import stat
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from colab_mcp.remote.ages import is_first_kernel, kernel_age
from colab_mcp.remote.files import MOST_UP, describe
from colab_mcp.remote.pulled import is_on_drive, walk_results
from colab_mcp.remote.selection import Entry, Found, Selection, walk
from colab_mcp.remote.writers import Span, cell_spans, job_spans

Json = dict[str, Any]
UNSEARCHED = "(more files than could be searched)"
_SEARCH_SECONDS = 8
_MOST_NAMED = 200
_CACHE = re.compile(r"__pycache__|.*\.(pyc|egg-info)|node_modules|(.*[-_])?cache|sample_data")
_CACHE_SIGNS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


class _Uncovered(Selection):
    """All but hidden entries and caches."""

    skips_unreadable = True

    def is_guarded(self, entry: Entry, is_folder: bool) -> bool:
        signs = (os.path.exists(f"{entry.path}/{sign}") for sign in _CACHE_SIGNS if is_folder)
        return (
            super().is_guarded(entry, is_folder) or bool(_CACHE.fullmatch(entry.name)) or any(signs)
        )

    def keeps_link(self, entry: Entry, top: str) -> bool:
        return not is_on_drive(entry.path)


def search(
    root: str, filters: Json, weights: str, since: int, home: Path, memory: Json, shell: Any
) -> Json:
    """The `files`, with those that match `weights` first; and the `runs` that the release is for.

    A file is its name, a checksum if it is small, and its time. A run is its start and its end:
    those are the jobs that ran at `since` or later.
    """
    try:
        os.path.realpath(root)
    except OSError:  # The working folder was on a Drive that has gone.
        root = shell.starting_dir
    jobs, listings = job_spans(home, memory), memory.get("listings", {})
    runs = [span for span in jobs if since and span[1] > since]
    finder = _Finder(root, weights, home, shell)
    try:
        finder.look_inside(filters, jobs)
        finder.look_outside(shell.starting_dir, runs, other_projects=list(listings))
    except TimeoutError:
        finder.found = {UNSEARCHED: (root, root, home.stat())} | finder.found
    found, sent = finder.found, listings.get(root, {})
    names = sorted(found, key=lambda name: not (name == UNSEARCHED or finder.is_weights(name)))
    summed = ((n, _checksum(found[n], finder.give_up), found[n][2].st_mtime_ns) for n in names)
    unsent = (each for each in summed if each[0] not in sent or sent[each[0]].digest != each[1])
    files = list(islice(unsent, _MOST_NAMED))
    if not since:  # All that has been done since the newest of these weights were begun.
        newest = max((at for name, _, at in files if finder.is_weights(name)), default=0)
        starts = [start for start, _, _ in (*jobs, *cell_spans(memory, jobs)) if start < newest]
        runs = [(max(starts, default=0), time.time_ns(), "")]
    return {"files": files, "runs": [run[:2] for run in runs]}


class _Finder:
    def __init__(self, root: str, weights: str, home: Path, shell: Any) -> None:
        self.found: dict[str, Found] = {}
        self.give_up = time.monotonic() + _SEARCH_SECONDS
        self.is_weights = re.compile(weights).search
        self._root = root
        self._home = home
        met = [file.stat().st_mtime for file in home.glob("machine")]
        age = kernel_age() if is_first_kernel(shell) else time.monotonic()
        self._new_from = min([time.time() - age, *met])
        """What is older came with the machine."""

    def look_inside(self, filters: Json, jobs: list[Span]) -> None:
        """For all that jobs wrote, and for weights whoever wrote them."""
        has_pull = filters["include"] and not is_on_drive(self._root)
        covered = {name for name, _, _ in walk_results(self._root, filters, [])} if has_pull else ()
        for name, path, status in _written(self._root, self.give_up):
            is_file = stat.S_ISREG(status.st_mode)
            is_wanted = (
                is_file and self.is_weights(name)
                if has_pull
                else self._is_new_weights(name, status)
            )
            if (is_wanted or _is_jobs(status, jobs)) and name not in covered:
                self.found[name] = name, path, status

    def look_outside(self, content: str, runs: list[Span], other_projects: list[str]) -> None:
        """For weights, and for what the runs wrote in Colab's own folder. The rest is downloads."""
        project, content = f"{os.path.realpath(self._root)}/", os.path.realpath(content)
        projects = (project, *(f"{folder}/" for folder in other_projects))
        # Examples often pass `--output_dir /tmp/run`, and some libraries save under `~`.
        others = os.path.realpath(tempfile.gettempdir()), os.path.realpath(self._home.parent)
        for top in dict.fromkeys((content, *others)):
            for name, path, status in _written(top, self.give_up):
                is_own = top == content and _is_jobs(status, runs) and not path.startswith(projects)
                is_weights = self._is_new_weights(name, status)
                if is_own or (is_weights and not path.startswith(project)):
                    self.found[path] = path, path, status

    def _is_new_weights(self, name: str, status: os.stat_result) -> bool:
        """Away from a project's results, an archive is far more often a data set than a model."""
        is_new = stat.S_ISREG(status.st_mode) and status.st_mtime > self._new_from
        return is_new and bool(self.is_weights(name)) and not name.endswith(".zip")


def _checksum(file: Found, give_up: float) -> str:
    """It shows that a file was moved, if there is time for it."""
    name, path, status = file
    if stat.S_ISREG(status.st_mode) and status.st_size <= MOST_UP and time.monotonic() < give_up:
        with contextlib.suppress(OSError):
            return describe(name, path, status, True).digest
    return ""


def _written(top: str, give_up: float) -> Iterator[Found]:
    """What is on Drive outlasts the machine."""
    if os.path.isdir(top) and not is_on_drive(top):
        for found in walk(top, _Uncovered({}), []):
            if time.monotonic() > give_up:
                raise TimeoutError
            yield found


def _is_jobs(status: os.stat_result, spans: list[Span]) -> bool:
    is_then = any(began < status.st_mtime_ns <= ended for began, ended, _ in spans)
    return is_then and not stat.S_ISDIR(status.st_mode)


def strays(root: str, filters: Json, has_project: bool, shell: Any) -> list[str]:
    """On a machine that lacks the project, a cell writes its results where the kernel started."""
    tops = [top for top in (root, os.path.realpath(shell.starting_dir)) if not is_on_drive(top)]
    found = (entry for top in tops for entry in walk_results(top, filters, []))
    paths = (p for n, p, s in found if stat.S_ISREG(s.st_mode) and not n.startswith("sample_data/"))
    paths = (path for path in paths if not (has_project and path.startswith(f"{root}/")))
    return sorted(set(islice(paths, _MOST_NAMED)))
