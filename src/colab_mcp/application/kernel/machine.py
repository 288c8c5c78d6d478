"""Colab machines, each known by an id that the bridge keeps on it. Tabs may share one."""

import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from colab_mcp.application.waiting import Queue, Signal
from colab_mcp.domain.remote_cell import Reply

if TYPE_CHECKING:
    from colab_mcp.application.kernel.door import Door
    from colab_mcp.application.kernel.visit import Visit

RESTARTED = "The kernel restarted: variables and imports are gone; files and packages stay."
_REPLACED = "The Colab machine was replaced: its files, variables, packages and jobs are gone."
_AFTER_A_RELEASE = " The new one may be billed until it is released in turn."
_TAKEN = (
    "This tab shares its kernel with another workspace, whose project has been its working folder. "
    "The two share variables, packages and any release."
)
_ANOTHER = (
    "This tab is on another machine than before it was re-paired: it was replaced, or this is "
    "another notebook. The earlier files, variables, packages and jobs aren't here."
)


@dataclass
class Kernel:
    """What is known of the kernel that a machine has now."""

    id: str | None = None
    is_foreign: bool = False
    """Whether it can't run the bridge's code."""
    modules: frozenset[str] = frozenset()
    """Those of the bridge's modules that needn't be sent again."""
    next_count: int | None = None
    """The execution count of its next cell, unless someone else runs one. None while in doubt."""
    heard_at: float = 0.0
    """By the wall clock, which goes on while this computer sleeps."""
    is_unused: bool = False
    """Whether its machine has run nothing but the bridge's questions."""
    is_taken: bool = False
    """Whether it works in another workspace's project."""

    @property
    def is_known(self) -> bool:
        return bool(self.id or self.is_foreign)

    @property
    def silent_for(self) -> float:
        return time.time() - self.heard_at


@dataclass(frozen=True)
class Release:
    at: float
    is_confirmed: bool
    """Whether the kernel said that it began on it. Otherwise it was only sent to the page."""


class Machine:
    def __init__(self) -> None:
        self.id: str | None = None
        """None until the bridge's own code has run there."""
        self.kernel = Kernel()
        self.queue: Queue[Visit] = Queue()
        """The page gets one cell at a time, in the order of the calls."""
        self.release: Release | None = None
        """Set from a release until a cell is run, which starts a new, billed machine."""
        self.on_release = Signal()
        self.was_replaced = False
        """Whether it is known to be gone, with no release of ours."""
        self.came_between_turns = False
        """Whether it replaced another while a job was followed, with no time for other use."""
        self.used_at = -math.inf
        """When a call last wanted its kernel."""
        self.release_waits = False
        """Whether it last said that the user's own `unassign()` was waiting."""
        self.has_drive = False
        """Whether it last said that Drive was mounted."""
        self.checked_for: str | None = None
        """The wish for an accelerator that the agent has been told about."""
        self.doors: set[Door] = set()
        self.warned: tuple[object, frozenset[str]] = None, frozenset()
        """The client that a release was last refused to, and the losses that it has heard of."""

    @property
    def released(self) -> bool:
        """What may be told."""
        return bool(self.release and self.release.is_confirmed)

    @property
    def may_be_released(self) -> bool:
        """Whether a cell might start a new machine."""
        return self.release is not None

    @property
    def is_stray(self) -> bool:
        """Whether only the bridge's own looks have ever run there."""
        return self.kernel.is_unused and self.used_at < 0 and not self.may_be_released

    def note_work(self) -> None:
        """A cell or a job may write anew what a refusal has named."""
        self.warned = None, frozenset()

    def note_release(self, at: float | None = None, *, is_confirmed: bool = True) -> None:
        self.release, self.kernel.next_count = Release(at or time.monotonic(), is_confirmed), None
        self.on_release.give()

    def note_restart(self) -> None:
        self.kernel = Kernel()
        for door in self.doors:
            door.kernel_changes += 1
            door.tell(RESTARTED)


class Machines:
    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        """What a kernel knows this workspace by."""
        self._by_id: WeakValueDictionary[str, Machine] = WeakValueDictionary()
        self._re_paired: set[Door] = set()
        """Tabs that may be in another notebook than when their machine last answered."""

    def detach(self, door: "Door") -> None:
        """The tab goes to another notebook, of whose machine nothing is known."""
        self._attach(door, Machine())
        door.kernel_changes += 1

    def paired_anew(self, door: "Door") -> None:
        """A pairing code can be pasted into any notebook, so only a reply shows the machine."""
        if door.machine.may_be_released:
            self.detach(door)
        elif (kernel := door.machine.kernel).is_known:
            self._re_paired.add(door)
            kernel.modules, kernel.next_count = frozenset(), None

    def identify(self, door: "Door", reply: Reply) -> bool:
        """Take in where a reply came from, and return whether the tab's machine was replaced."""
        old, is_re_paired = door.machine, door in self._re_paired
        self._re_paired.discard(door)
        if replaced := bool(old.id and reply.machine and reply.machine != old.id):
            billing = _AFTER_A_RELEASE if old.released else ""
            door.tell((_ANOTHER if is_re_paired else _REPLACED) + billing)
            door.kernel_changes += 1
            old.was_replaced = old.doors == {door} and not is_re_paired
        machine = self._by_id.get(reply.machine or "") or (Machine() if replaced else old)
        if machine.kernel.id not in (None, reply.kernel):
            machine.note_restart()
        is_meeting = machine.id is None
        if is_meeting and replaced:
            machine.came_between_turns = door.keeps_cell and not is_re_paired
        if reply.is_taken and not machine.kernel.is_taken:
            door.tell(_TAKEN)
        self._attach(door, machine)
        if reply.machine:
            machine.id, self._by_id[reply.machine] = reply.machine, machine
        modules = machine.kernel.modules if reply.modules is None else frozenset(reply.modules)
        age = reply.unused_for
        is_unused = age is not None and (age < math.inf or machine.came_between_turns)
        machine.kernel = Kernel(
            reply.kernel, False, modules, reply.next_count, time.time(), is_unused, reply.is_taken
        )
        machine.release_waits, machine.has_drive = reply.release_waits, reply.has_drive
        if is_meeting:
            door.on_meeting()
        return replaced

    def _attach(self, door: "Door", machine: Machine) -> None:
        old, door.machine = door.machine, machine
        if old is not machine:
            old.doors.discard(door)
            machine.doors.add(door)
            machine.queue.take_over([p for p in old.queue.places if p.holder.door is door])
