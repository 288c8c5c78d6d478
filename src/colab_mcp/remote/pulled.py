"""Which entries of a project a pull covers, and which a release would lose."""

import contextlib
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from colab_mcp.remote.drive import mounts
from colab_mcp.remote.files import MOST_ENTRIES, MOST_UP, describe
from colab_mcp.remote.selection import Entry, Found, Selection, leads_inside, walk
from colab_mcp.remote.writers import Span, job_spans

Json = dict[str, Any]
_MOST_NAMED = 200
_SMALL = 2**25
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
    root: str, filters: Json, weights: str, home: Path, memory: Json, shell: Any
) -> list[tuple[str, str]]:
    """What jobs wrote and no pull brings, with the checksums of the smaller ones in the project.

    Outside the project, only names that match `weights` count: the rest is taken for downloads.
    Inside a project that has a pull, weights count whoever wrote them.
    """
    jobs = job_spans(home, memory)
    if not (jobs or filters["include"]):
        return []
    project = os.path.realpath(root)
    # Examples often pass `--output_dir /tmp/run`, and some libraries save under `~`.
    tops = set(map(os.path.realpath, (shell.starting_dir, tempfile.gettempdir(), home.parent)))
    outside = {
        (path, "")
        for top in (tops if jobs else ())
        for name, path, status in islice(_written(top), MOST_ENTRIES)
        if re.search(weights, name) and _is_jobs(status, jobs)
        if not Path(path).is_relative_to(project)
    }
    sent = memory.get("listings", {}).get(root, {})
    inside = islice(_uncovered_inside(root, filters, weights, jobs, sent), _MOST_NAMED)
    return [*inside, *sorted(outside)[:_MOST_NAMED]]


def _uncovered_inside(
    root: str, filters: Json, weights: str, jobs: list[Span], sent: Json
) -> Iterator[tuple[str, str]]:
    has_pull = filters["include"] and not is_on_drive(root)
    covered = {name for name, _, _ in walk_results(root, filters, [])} if has_pull else set()
    for name, path, status in _written(root):
        is_jobs = _is_jobs(status, jobs)
        is_weights = has_pull and stat.S_ISREG(status.st_mode) and re.search(weights, name)
        if (is_jobs or is_weights) and name not in covered:
            checksum = ""
            # A checksum shows that a file was moved. A job's large ones aren't worth the time.
            if status.st_size <= (_SMALL if is_jobs else MOST_UP):
                with contextlib.suppress(OSError):
                    checksum = describe(name, path, status, True).digest
            if not (name in sent and sent[name].digest == checksum):
                yield name, checksum


def _written(top: str) -> Iterator[Found]:
    """What is on Drive outlasts the machine."""
    if os.path.isdir(top) and not is_on_drive(top):
        yield from walk(top, _Uncovered({}), [])


def _is_jobs(status: os.stat_result, spans: list[Span]) -> bool:
    is_then = any(began < status.st_mtime_ns <= ended for began, ended, _ in spans)
    return is_then and not stat.S_ISDIR(status.st_mode)


def strays(root: str, filters: Json, shell: Any) -> list[str]:
    """On a machine that lacks the project, a cell writes its results where the kernel started."""
    tops = [top for top in (root, os.path.realpath(shell.starting_dir)) if not is_on_drive(top)]
    found = (entry for top in tops for entry in walk_results(top, filters, []))
    paths = (p for n, p, s in found if stat.S_ISREG(s.st_mode) and not n.startswith("sample_data/"))
    return sorted(set(islice(paths, _MOST_NAMED)))


def is_on_drive(path: str) -> bool:
    return any(map(Path(os.path.realpath(path)).is_relative_to, mounts()))
