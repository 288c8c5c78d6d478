"""What the page shows of one run of a cell, and what the kernel says of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from colab_mcp.domain.cells import Cell
from colab_mcp.domain.jsontext import Json, joined
from colab_mcp.remote.endings import ABOUT_A_RELEASE, read_line


class Ending(NamedTuple):
    """How a cell ended, as the kernel's journal has it: see `colab_mcp.remote.endings`."""

    count_: int
    kind: str = ""
    """Empty if all went well."""
    detail: str = ""


@dataclass(frozen=True)
class Evidence:
    before: Cell
    """The cell as it was sent. Its outputs and count are an earlier run's."""
    reply: Sequence[Json] = ()
    """The page's answer to the request to run it. An empty one proves nothing."""
    after: Cell | None = None
    """The cell as last read."""
    was_cleared: bool = False
    """Whether the earlier count was seen to go. After a restart the new one may equal it."""
    was_started: bool = True
    """False for a cell that was found in the notebook, whose outputs may be years old."""
    was_rewritten: bool = False
    """Whether someone else started it, perhaps before the agent replaced the cell's source."""
    next_count: int | None = None
    """The count that it gets if it is the very next cell of a kernel that has the hooks."""

    @property
    def count(self) -> int | None:
        """This run's execution count, which the page shows once the cell has ended."""
        count = self.after.count if self.after else None
        return count if self.was_cleared or count != self.before.count else None

    @property
    def shown(self) -> Sequence[Json]:
        """What the page shows, which may be left from the earlier run."""
        return self.reply or (self.after.outputs if self.after else ())

    @property
    def outputs(self) -> Sequence[Json]:
        """Those that are known to be this run's."""
        return self.shown if self.count or self.shown != self.before.outputs else ()

    @property
    def has_started(self) -> bool:
        return bool(self.count or self.was_cleared or self.outputs)

    @property
    def has_ended(self) -> bool:
        return bool(self.count or exception_in(self.outputs[-1:]))

    @property
    def release(self) -> str | None:
        return release_in(self.outputs)

    @property
    def has_released(self) -> bool:
        return self.release == "releasing"

    def as_cell(self) -> Cell:
        """The cell with only what is known to be this run's."""
        return replace(self.before, outputs=self.outputs, count=self.count)

    def with_read(self, cell: Cell) -> "Evidence":
        cleared = cell.count is None and self.before.count is not None
        # Once the earlier outputs have been seen to go, the same ones again are this run's.
        before = (
            self.before if cell.outputs == self.before.outputs else replace(self.before, outputs=())
        )
        return replace(self, before=before, after=cell, was_cleared=self.was_cleared or cleared)

    def confirmed(self) -> "Evidence":
        """Once the run is known to have ended: all that is shown is its own, and is held once."""
        after = self.after and replace(self.after, outputs=self.shown)
        return replace(self, before=replace(self.before, outputs=()), after=after)


@dataclass(frozen=True)
class Word:
    """What the kernel says of that run. That it says anything shows that it is idle."""

    ending: Ending | None = None
    """None if its journal doesn't have this run."""
    is_foreign: bool = False
    """Whether it can't run the bridge's code, so that the page's word is all there is."""
    ran_other: bool = False
    """Whether it ran other source under the count that the cell shows."""
    is_fresh: bool = False
    """Whether it has run none of the user's cells."""
    is_another: bool = False
    """Whether it is known to have taken another's place since the run was seen to begin."""
    died_under_it: bool | None = False
    """Whether another has died under this source since then; None if one may have."""


def exception_in(records: Sequence[Json]) -> str | None:
    errors = [record for record in records if record.get("output_type") == "error"]
    return joined(errors[-1].get("ename")) or "Exception" if errors else None


def line_in(record: Json) -> Ending | None:
    """What the kernel's hooks said in this record, if it is theirs."""
    data = record.get("data")
    if record.get("output_type") != "display_data" or not isinstance(data, dict):
        return None
    said = read_line(joined(data.get("text/plain")))
    return Ending(*said) if said else None


def lines_in(records: Sequence[Json]) -> list[Ending]:
    return [line for record in records if (line := line_in(record))]


def release_in(records: Sequence[Json]) -> str | None:
    """The kind of the hooks' last line about a release."""
    kinds = [line.kind for line in lines_in(records) if line.kind in ABOUT_A_RELEASE]
    return kinds[-1] if kinds else None
