"""Which stored link is a tab's own, across re-pairings and restarts of this process."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from colab_mcp.application.files.reloads import Reloads
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain.cells import SCRATCH_CELL
from colab_mcp.domain.ports import Links
from colab_mcp.domain.project import Link

if TYPE_CHECKING:
    from colab_mcp.application.tabs import Tab as Door

# Colab takes back a machine that has been idle for about 90 minutes, and sometimes sooner.
_IDLE_SECONDS = 20 * 60


@dataclass(eq=False)
class Linked:
    """A tab's link, and what this process knows of the kernel at its other end."""

    link: Link
    machine: str | None
    """Where it was last worked on, which `link.machine` is only after a whole sync."""
    notebook_url: str | None = None
    cells: dict[str, int] = field(default_factory=dict)
    """The ids of some of the notebook's cells, each with a hash of its source."""
    listed: dict[str, str] | None = None
    """The versions that the kernel was last told of."""
    kernel_changes: int | None = None
    """The tab's count at the last sync; None unless that sync succeeded."""
    used_at: float = 0.0
    """By the wall clock, which goes on while this computer sleeps."""
    reloads: Reloads = field(default_factory=Reloads)

    @property
    def is_idle(self) -> bool:
        return time.time() - self.used_at > _IDLE_SECONDS

    def is_in_doubt(self, door: "Door") -> bool:
        """Whether there is a reason to think that the kernel no longer has the project."""
        return self.kernel_changes != door.kernel_changes or door.machine.released or self.is_idle


class Claim:
    def __init__(
        self,
        door: "Door",
        notebook_url: Callable[[], str | None],
        store: Links,
        all_tabs: Sequence["Claim"],
    ) -> None:
        self.linked: Linked | None = None
        self._door = door
        self._notebook_url = notebook_url
        self._store = store
        self._all_tabs = all_tabs
        self._settled: int | None = None
        """The pairing for which it is known what the tab is linked to."""

    def put(self, linked: Linked | None) -> None:
        self.linked, self._settled = linked, self._door.connection.pairings

    async def take(self, link: Link) -> Linked:
        """Note what identifies the tab's notebook too. Without that, a drop would end the link."""
        linked = Linked(link, self._door.machine.id, self._notebook_url(), await self._cells())
        self.put(linked)
        return linked

    async def unclaimed(self) -> tuple[list[Link], list[str]]:
        """The stored links that aren't another tab's, and the records that can't be read."""
        others = [each.linked.link for each in self._all_tabs if each.linked and each is not self]
        taken = {(link.machine, link.remote) for link in others}
        links, unreadable = await self._store.stored()
        return [link for link in links if (link.machine, link.remote) not in taken], unreadable

    async def is_open(self) -> bool:
        """Whether only the machine's id can tell what the tab is linked to."""
        if self._settled == self._door.connection.pairings:
            return False
        if self.linked or any(await self.unclaimed()):
            return True
        self.put(None)
        return False

    async def settle(self, visit: Visit) -> Linked | None:
        """The tab's link. A newly paired tab gets one only on the evidence that it is its own."""
        if not await self.is_open():
            return self.linked
        if visit.ticket is None:
            await visit.hello()
        door, linked = self._door, self.linked
        machine = door.machine.id
        if linked and ((machine and linked.machine == machine) or await self._is_same(linked)):
            self.put(linked)
            return linked
        links, unreadable = await self.unclaimed()
        if own := next((link for link in links if link.machine == machine), None):
            picked = await self.take(own)
            door.tell(f"The project {own.local} is still linked, to {own.remote}.")
            return picked
        self.put(None)
        if earlier := linked.link if linked else next(iter(links), None):
            door.tell(
                f"The project {earlier.local} was linked to another machine, and is not synced to "
                "this one. sync_project would resume it here, with its results."
            )
        elif unreadable:
            door.tell(
                f"No project is synced, because the record of a link, {unreadable[0]}, is damaged "
                "or of a newer version. Delete it, and call sync_project to link again."
            )
        return None

    async def _is_same(self, linked: Linked) -> bool:
        """A pairing code can be pasted into any notebook, so the address alone proves nothing."""
        return self._notebook_url() == linked.notebook_url and bool(
            linked.cells.items() & (await self._cells()).items()
        )

    async def _cells(self) -> dict[str, int]:
        """Those that can identify the notebook. Every scratch notebook has `SCRATCH_CELL`."""
        cells = await (await self._door.notebook()).all_cells()
        return {c.id: hash(c.source) for c in cells if c.id != SCRATCH_CELL and not c.is_blank}
