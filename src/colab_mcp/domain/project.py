"""The link between a local folder and its copy on a Colab machine."""

from dataclasses import dataclass, field

from colab_mcp.domain.sync_plan import Ends

CONFLICT_MARK = ".colab-conflict"
"""Follows a file's name to name the machine's version of it, so that it can't be imported."""


@dataclass
class Link:
    """All of it is stored, so that another process can pick it up. See docs/projects.md."""

    local: str
    remote: str
    pull: list[str] = field(default_factory=list)
    machine: str | None = None
    """The id of the last machine that had all of the project."""
    files: dict[str, str] = field(default_factory=dict)
    """Each local file's version at the last sync: its checksum, then `x` if it is executable."""
    results: dict[str, int] = field(default_factory=dict)
    """The files that came home, and their sizes."""
    retired: dict[str, str] = field(default_factory=dict)
    """The versions of results that the machine has since deleted. They are never sent back."""
    sending: dict[str, str] | None = None
    """From a sync's first change to its end: the checksums of the files that it may have sent."""

    def retire(self, name: str) -> None:
        self.retired[name] = self.files.pop(name, "")

    def ends(self, machine: str | None) -> Ends:
        return Ends(self.local, self.remote, machine or "")
