"""Which entries of a project a pull covers, and which a release would lose."""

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

from colab_mcp.remote.ages import kernel_age
from colab_mcp.remote.drive import mounts
from colab_mcp.remote.files import MOST_ENTRIES, MOST_UP, describe
from colab_mcp.remote.selection import Entry, Found, Selection, leads_inside, walk
from colab_mcp.remote.writers import Span, cell_spans, job_spans

Json = dict[str, Any]
UNSEARCHED = "(more files than could be searched)"
_SEARCH_SECONDS = 8
_MOST_NAMED = 200
# Credentials, caches, and what git, an agent, an editor or a shell would obey.
_NEVER = re.compile(
    r"\.(git.*|hg|svn|env.*|ssh|gnupg|aws|azure|gcloud|kube|docker|kaggle|huggingface|config|netrc"
    r"|npmrc|pypirc|pgpass|s3cfg|boto|.*(secret|token|credential).*|claude.*|codex|gemini.*|cursor.*"
    r"|mcp\.json|windsurf.*|aider.*|cline.*|roo.*|continue|kiro|agents?|opencode|amazonq|junie"
    r"|vscode|idea|zed|devcontainer.*|editorconfig|husky|pre-commit.*|direnv|dir-locals\.el"
    r"|(n?vim|ex|bash|zsh)rc|n?vim\.lua|profile|venv|.*cache|ipynb_checkpoints|colab-mcp.*)"
    r"|(claude(\.local)?|agents|gemini)\.md|id_(rsa|dsa|ecdsa|ed25519).*|.*\.(pem|p12|pfx)"
    r"|(kaggle|token|(\w+_)?credentials|client_secret.*|service[-_]?account.*)\.json",
    re.IGNORECASE,
)
_CACHE = re.compile(r"__pycache__|.*\.(pyc|egg-info)|node_modules|(.*[-_])?cache|sample_data")
_CACHE_SIGNS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


class _Pulled(Selection):
    """Hidden entries and links inside a pulled folder are part of it."""

    skips_unreadable = True

    def __init__(self, filters: Json, top: str) -> None:
        super().__init__(filters)
        self._top = top
        self._is_inside = False
        """Whether the entry that is being decided on lies in a pulled folder."""

    def leaves_out(self, name: str, entry: Entry, is_folder: bool) -> bool:
        self._is_inside = "/" in name and self.includes(name, is_folder)
        is_foreign = entry.is_symlink() and not leads_inside(entry.path, self._top)
        return (
            is_foreign or entry.name == "__pycache__" or super().leaves_out(name, entry, is_folder)
        )

    def is_guarded(self, entry: Entry, is_folder: bool) -> bool:
        if _NEVER.fullmatch(entry.name):
            return True
        return super().is_guarded(entry, is_folder) and not (
            self._is_inside and entry.name[0] == "."
        )

    def wants_link(self, name: str, entry: Entry) -> bool:
        """A pattern for a folder means a link to one too, and so does one that leads through it."""
        is_meant = self.includes(name, True) or entry.name in self._named
        return self.includes(name, False) or (is_meant and not os.path.isfile(entry))

    def keeps_link(self, entry: Entry, top: str) -> bool:
        return leads_inside(entry.path, top)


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


def walk_results(root: str, filters: Json, left_out: list[str]) -> list[Found]:
    if not os.path.isdir(root):
        return []
    found = list(islice(walk(root, _Pulled(filters, root), left_out), MOST_ENTRIES + 1))
    if len(found) > MOST_ENTRIES:
        raise OSError(f"Over {MOST_ENTRIES} files match pull: narrow it, or save them to Drive")
    return [entry for entry in found if entry[0]]


def uncovered(
    root: str, filters: Json, weights: str, since: int, home: Path, memory: Json, shell: Any
) -> Json:
    """The `files` that jobs wrote and no pull brings, and the spans of the `runs` that they are of.

    A file is its name, a checksum if it is small, and its time. Names that match `weights`
    come first, and count whoever wrote them. Outside the project the rest is taken for
    downloads, unless it is in Colab's own folder and of a job that ran at `since` or later.
    """
    try:
        project = os.path.realpath(root)
    except OSError:  # The working folder was on a Drive that has gone.
        root = project = shell.starting_dir
    jobs = job_spans(home, memory)
    runs = [span for span in jobs if since and span[1] > since]
    # What is older than both came with the machine.
    met = [file.stat().st_mtime for file in home.glob("machine")]
    new_from = min([time.time() - kernel_age(), *met])
    is_weights, listings = re.compile(weights).search, memory.get("listings", {})
    has_pull = filters["include"] and not is_on_drive(root)
    covered = {name for name, _, _ in walk_results(root, filters, [])} if has_pull else set()
    content = os.path.realpath(shell.starting_dir)
    projects = tuple(f"{folder}/" for folder in (project, *listings))
    # Examples often pass `--output_dir /tmp/run`, and some libraries save under `~`.
    tops = {content, os.path.realpath(tempfile.gettempdir()), os.path.realpath(home.parent)}
    found: dict[str, Found] = {}
    give_up = time.monotonic() + _SEARCH_SECONDS
    try:
        for name, path, status in _written(root, give_up):
            is_new = stat.S_ISREG(status.st_mode) and (has_pull or status.st_mtime > new_from)
            is_wanted = is_new and is_weights(name)
            if (is_wanted or _is_jobs(status, jobs)) and name not in covered:
                found[name] = name, path, status
        for top in sorted(tops):
            for name, path, status in _written(top, give_up):
                is_new = stat.S_ISREG(status.st_mode) and status.st_mtime > new_from
                is_own = top == content and _is_jobs(status, runs) and not path.startswith(projects)
                if is_own or (is_new and is_weights(name) and not path.startswith(projects[0])):
                    found[path] = path, path, status
    except TimeoutError:
        found = {UNSEARCHED: (root, root, home.stat())} | found
    sent = listings.get(root, {})
    names = sorted(found, key=lambda name: not (name == UNSEARCHED or is_weights(name)))
    summed = ((n, _checksum(found[n], give_up), found[n][2].st_mtime_ns) for n in names)
    unsent = (each for each in summed if each[0] not in sent or sent[each[0]].digest != each[1])
    files = list(islice(unsent, _MOST_NAMED))
    if not since:  # All that has been done since the newest of these weights were begun.
        newest = max((at for name, _, at in files if is_weights(name)), default=0)
        starts = [start for start, _, _ in (*jobs, *cell_spans(memory, jobs)) if start < newest]
        runs = [(max(starts, default=0), time.time_ns(), "")]
    return {"files": files, "runs": [run[:2] for run in runs]}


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


def is_on_drive(path: str) -> bool:
    return any(map(Path(os.path.realpath(path)).is_relative_to, mounts()))
