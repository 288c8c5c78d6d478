"""The link between a local folder and its copy on a Colab machine."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from colab_mcp.domain.reconcile import Ends

CONFLICT_MARK = ".colab-conflict"
"""Follows a file's name to name the machine's version of it, so that it can't be imported."""
EARLIER_MARK = ".colab-earlier"
"""For a result that wasn't restored, once a new machine has made another of its name."""
INCOMPLETE_MARK = ".colab-incomplete"
"""Follows the name of a result whose writing was cut off, so that no trainer takes it."""

Reason = Literal[
    "once ignored", "ignored", "special", "key", "perhaps tracked", "hidden", "excluded", "clutter"
]
"""Why an entry of a project stays home, in the order in which a run may miss it."""


class Result(NamedTuple):
    """A file, link or empty folder that came home from a machine."""

    digest: str
    size: int
    modified: int
    """By the machine's clock, in nanoseconds. Zero if it isn't known."""
    home: str
    """Its name here: another than on the machine if that was taken, and empty once deleted."""
    machine: str = ""
    """The id of the machine that it came from."""
    state: Literal["whole", "part", "rotated", "retired", "unrestored"] = "whole"
    """Only a whole one is restored. A part belongs to a checkpoint that isn't all here. The
    machine has deleted a retired one, and a rotated one in favour of a later checkpoint. It never
    had an unrestored one."""
    checkpoint: str = ""
    series: str = ""
    link: str = ""
    """Where it leads, if it is a link that this computer can't make. It then has no `home`."""
    was_here: bool = False
    """Whether no pull brought this version, which may then be the user's own work."""

    @property
    def is_current(self) -> bool:
        return self.state in ("whole", "part")


@dataclass
class Options:
    """The arguments of `sync_project` that a link remembers."""

    pull: list[str] = field(default_factory=list)
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    prune: bool = False
    setup: str = ""
    env: list[str] = field(default_factory=list)


@dataclass
class Link:
    """All of it is stored, so that another process can pick it up. See docs/storage.md."""

    local: str
    remote: str
    options: Options = field(default_factory=Options)
    machine: str | None = None
    """The id of the last machine that had all of the project."""
    is_ended: bool = False
    """An ended link syncs nothing. It is kept so that `sync_project` can resume it."""
    files: dict[str, str] = field(default_factory=dict)
    """The project's own files at the last sync: each one's checksum, then `x` if executable."""
    results: dict[str, Result] = field(default_factory=dict)
    """By their names on the machine."""
    ignored: list[str] = field(default_factory=list)
    """What git's rules once left out. Another branch's rules must not send it."""
    sending: dict[str, str] | None = None
    """From a sync's first change to its end: the checksums of the files that it may have sent."""

    def ends(self, machine: str | None) -> Ends:
        return Ends(self.local, self.remote, machine or "")
