"""Which project each tab is linked to, across re-pairings and restarts of this process."""

import time
from dataclasses import dataclass, field

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.cells import SCRATCH_CELL
from colab_mcp.domain.ports import Links
from colab_mcp.domain.project import Link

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
    reload_failures: dict[str, str] = field(default_factory=dict)

    @property
    def is_idle(self) -> bool:
        return time.time() - self.used_at > _IDLE_SECONDS

    def is_in_doubt(self, tab: Tab) -> bool:
        """Whether there is a reason to think that the kernel no longer has the project."""
        return self.kernel_changes != tab.kernel_changes or tab.machine.released or self.is_idle


class TabLinks:
    def __init__(self, store: Links) -> None:
        self._store = store
        self._linked: dict[Tab, Linked] = {}
        self._settled: dict[Tab, int] = {}
        """For each tab, the pairing for which it is known what it is linked to."""

    def get(self, tab: Tab) -> Linked | None:
        return self._linked.get(tab)

    def put(self, tab: Tab, linked: Linked | None) -> None:
        self._settled[tab] = tab.connection.pairings
        self._linked.pop(tab, None)
        if linked:
            self._linked[tab] = linked

    async def stored(self) -> list[Link]:
        return (await self._store.stored())[0]

    async def unclaimed(self, tab: Tab) -> tuple[list[Link], list[str]]:
        """The stored links that aren't another tab's, and the records that can't be read."""
        others = [each.link for other, each in self._linked.items() if other is not tab]
        taken = {(link.machine, link.remote) for link in others}
        links, unreadable = await self._store.stored()
        return [link for link in links if (link.machine, link.remote) not in taken], unreadable

    async def is_open(self, tab: Tab) -> bool:
        """Whether only the machine's id can tell what the tab is linked to."""
        if self._settled.get(tab) == tab.connection.pairings:
            return False
        if tab in self._linked or any(await self.unclaimed(tab)):
            return True
        self._settled[tab] = tab.connection.pairings
        return False

    async def settle(self, visit: Visit) -> Linked | None:
        """The tab's link. A newly paired tab gets one only on the evidence that it is its own."""
        tab = visit.tab
        if not await self.is_open(tab):
            return self.get(tab)
        if visit.ticket is None:
            await visit.hello()
        machine, linked = tab.machine.id, self.get(tab)
        if linked and ((machine and linked.machine == machine) or await _is_same(tab, linked)):
            self.put(tab, linked)
            return linked
        links, unreadable = await self.unclaimed(tab)
        own = next((link for link in links if link.machine == machine), None)
        picked = await linked_to(tab, own) if own else None
        self.put(tab, picked)
        if picked:
            tab.tell(f"The project {picked.link.local} is still linked, to {picked.link.remote}.")
        elif earlier := linked.link if linked else next(iter(links), None):
            tab.tell(
                f"The project {earlier.local} was linked to another machine, and is not synced to "
                "this one. sync_project would resume it here, with its results."
            )
        elif unreadable:
            tab.tell(
                f"No project is synced, because the record of a link, {unreadable[0]}, is damaged "
                "or of a newer version. Delete it, and call sync_project to link again."
            )
        return picked


async def linked_to(tab: Tab, link: Link) -> Linked:
    """The link, with what identifies the tab's notebook. Without that, a drop would end it."""
    return Linked(link, tab.machine.id, _url(tab), await _cells(tab))


async def _is_same(tab: Tab, linked: Linked) -> bool:
    """A pairing code can be pasted into any notebook, so the address alone proves nothing."""
    return _url(tab) == linked.notebook_url and bool(
        linked.cells.items() & (await _cells(tab)).items()
    )


def _url(tab: Tab) -> str | None:
    return tab.pairing.link.url if tab.pairing.link else None


async def _cells(tab: Tab) -> dict[str, int]:
    """Those that can identify the notebook. Every scratch notebook has `SCRATCH_CELL`."""
    cells = [c for c in await (await tab.notebook()).all_cells() if c.id != SCRATCH_CELL]
    return {cell.id: hash(cell.source) for cell in cells if not cell.is_blank}
