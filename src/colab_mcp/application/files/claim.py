"""Which stored link is a tab's own, across re-pairings and restarts of this process."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from colab_mcp.application.files.reloads import Reloads
from colab_mcp.application.files.watch import Watch
from colab_mcp.application.kernel.door import Door
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain.cells import SCRATCH_CELL
from colab_mcp.domain.ports import Store
from colab_mcp.domain.project import Link

# Colab takes back a machine that has been idle for about 90 minutes, and sometimes sooner.
_IDLE_SECONDS = 20 * 60
_REFUSAL_HOLDS = 600.0


@dataclass(eq=False)
class Linked:
    """A tab's link, and what this process knows of the kernel at its other end."""

    link: Link
    watch: Watch
    machines: list[str | None]
    """Where it was worked on, as far back as its notebook is known to be the same."""
    notebook_url: str | None = None
    cells: dict[str, int] = field(default_factory=dict)
    """The ids of some of the notebook's cells, each with a hash of its source."""
    listed: dict[str, str] | None = None
    """The versions that the kernel was last told of."""
    kernel_changes: int | None = None
    """The tab's count at the last sync; None unless that sync succeeded."""
    used_at: float = 0.0
    """By the wall clock, which goes on while this computer sleeps."""
    told: set[str] = field(default_factory=set)
    """What is said only once: of a name that stays home, a worktree, or a folder that moved."""
    changing: set[str] = field(default_factory=set)
    """The local files that were being written at the last sync."""
    lacked_project: bool = False
    """Whether a cell has run on a machine that hadn't had the project yet."""
    reloads: Reloads = field(default_factory=Reloads)

    @property
    def machine(self) -> str | None:
        """The latest, which `link.machine` is only after a whole sync."""
        return self.machines[-1]

    def note_machine(self, machine: str | None) -> None:
        self.machines += [machine] if machine != self.machine else []

    @property
    def is_idle(self) -> bool:
        return time.time() - self.used_at > _IDLE_SECONDS

    def is_in_doubt(self, door: Door) -> bool:
        """Whether there is a reason to think that the kernel no longer has the project."""
        has_changed = self.kernel_changes != door.kernel_changes or door.machine.kernel.is_taken
        return has_changed or door.machine.may_be_released or self.is_idle


class Claim:
    def __init__(
        self,
        door: Door,
        notebook_url: Callable[[], str | None],
        store: Store,
        all_tabs: Sequence["Claim"],
    ) -> None:
        self.linked: Linked | None = None
        self.ended: Link | None = None
        """The last link that was ended in this tab."""
        self._is_ending = False
        self._door = door
        self._notebook_url = notebook_url
        self._store = store
        self._all_tabs = all_tabs
        self._settled: int | None = None
        """The pairing for which it is known what the tab is linked to."""
        self._refused: tuple[object, float] = None, 0.0

    def insists_on(self, change: object) -> bool:
        """Whether the last change of the link to be asked for was this one, a moment ago."""
        (last, at), self._refused = self._refused, (change, time.monotonic())
        return last == change and time.monotonic() < at + _REFUSAL_HOLDS

    def put(self, linked: Linked | None) -> None:
        self.linked, self._settled = linked, self._door.connection.pairings
        self._is_ending, self._refused = False, (None, 0.0)

    async def take(self, link: Link) -> Linked:
        """Note what identifies the tab's notebook too. Without that, a drop would end the link."""
        cells, link.is_ended = await self._cells(), False
        old, machine = self.linked, self._door.machine.id
        watch = old.watch if old and old.link is link else Watch(link)
        machines = old.machines if old and await self._is_own(old) else [machine]
        linked = Linked(link, watch, machines, self._notebook_url(), cells)
        linked.note_machine(machine)
        self.put(linked)
        return linked

    async def end(self) -> Link | None:
        """End the tab's link. If only a run can show which that is, the next run ends it."""
        machine = self._door.machine.id
        if not self.linked and await self.is_open() and not machine:
            self._is_ending = True
            return next(iter((await self.unclaimed())[0]), None)
        stored = (link for link in (await self.unclaimed())[0] if link.machine == machine)
        link = self.linked.link if self.linked else next(stored, None)
        self.put(None)
        if link:
            link.is_ended, self.ended = True, link
            await self._store.save(link)
        return link

    def others(self) -> list[Link]:
        """The other tabs' links."""
        return [each.linked.link for each in self._all_tabs if each.linked and each is not self]

    async def unclaimed(self, *, ended_too: bool = False) -> tuple[list[Link], list[str]]:
        """The stored links that aren't another tab's, and the records that can't be read."""
        taken = {(link.machine, link.remote) for link in self.others()}
        links, unreadable = await self._store.links()
        free = [link for link in links if (link.machine, link.remote) not in taken]
        return [link for link in free if ended_too or not link.is_ended], unreadable

    async def earlier(self) -> Link | None:
        """The stored link that may be this tab's. Without a cell, that can't be known."""
        is_open = not self._is_ending and await self.is_open()
        return next(iter((await self.unclaimed())[0]), None) if is_open else None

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
        if self._is_ending and machine:
            await self.end()
            return None
        if linked and await self._is_own(linked):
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

    async def has_followed_from(self, machine: str | None) -> bool:
        """Whether the link was on that machine, and this is still its notebook."""
        linked = self.linked
        return bool(linked and machine in linked.machines and await self._is_own(linked))

    async def _is_own(self, linked: Linked) -> bool:
        """A pairing code can be pasted into any notebook, so the address alone proves nothing."""
        machine = self._door.machine.id
        if self._settled == self._door.connection.pairings or (
            machine and machine == linked.machine
        ):
            return True
        return self._notebook_url() == linked.notebook_url and bool(
            linked.cells.items() & (await self._cells()).items()
        )

    async def _cells(self) -> dict[str, int]:
        """Those that can identify the notebook. Every scratch notebook has `SCRATCH_CELL`."""
        cells = await (await self._door.notebook()).all_cells()
        return {c.id: hash(c.source) for c in cells if c.id != SCRATCH_CELL and not c.is_blank}
