"""Which cells the agent may replace without losing something that a person typed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from colab_mcp.domain.cells import CUT_MARK, Cell, fingerprint
from colab_mcp.domain.errors import BridgeError


class Guarded(BridgeError):
    """Cells hold text that the agent hasn't seen. Whoever reports this shows their sources."""

    def __init__(self, guard: "EditGuard", cells: list[Cell], why: str) -> None:
        super().__init__(
            f"Nothing was changed: {why}. Take the current source into account, and call again."
        )
        self.guard = guard
        self.cells = cells


@dataclass(frozen=True, slots=True)
class _Known:
    """A cell's source as the agent last knew it."""

    fingerprint: int
    since: int
    """The moment at which the agent was last given text here that it hadn't written."""
    hidden: int = 0
    """How many of the source's characters were cut from what was shown."""


class EditGuard:
    """Outlives connections. An id can recur in another notebook, so only equal sources count.

    A call reads `now` when it arrives. What the agent is shown after that moment can't have
    informed the call, so it doesn't lift the guard for it.
    """

    def __init__(self) -> None:
        self.now = 0
        self.as_found: Mapping[str, int] = {}
        """The fingerprints of the cells as the bridge first read them, in the paired notebook."""
        self._known: dict[str, _Known] = {}
        self._saved: dict[str, dict[str, int]] = {}
        """For each cell, its fingerprint in each file that it was saved to."""

    def listed(self, cell: Cell, hidden: int = 0) -> None:
        """The agent got the cell's id without its whole source, which tells it of no edit."""
        known, current = self._known.get(cell.id), fingerprint(cell.source)
        if known is None and self.as_found.get(cell.id) == current:
            self._learn(cell, hidden)
        elif known and hidden and (known.hidden or known.fingerprint != current):
            self._known[cell.id] = replace(known, hidden=hidden)

    def shown(self, cell: Cell, text: str, *, told_of_change: bool = False) -> None:
        """The agent got `text` as the cell's source."""
        hidden = 0 if text == cell.source else max(len(cell.source) - len(text), 1)
        if hidden and not told_of_change:
            self.listed(cell, hidden)
        else:
            self._learn(cell, hidden)

    def saved(self, cell: Cell, path: str) -> None:
        """The source is in this file, so whoever edits the file next starts from it."""
        self._saved.setdefault(cell.id, {})[path] = fingerprint(cell.source)
        self.listed(cell)

    def wrote(self, cell_id: str, source: str, *, whole: bool = True) -> None:
        known = self._known.get(cell_id, _Known(0, 0))
        hidden = 0 if whole else known.hidden
        self._known[cell_id] = _Known(fingerprint(source), known.since, hidden)

    def forget(self, cell_id: str) -> None:
        self._known.pop(cell_id, None)
        self._saved.pop(cell_id, None)

    def has_changed(self, cell: Cell) -> bool:
        known = self._known.get(cell.id)
        return known is not None and known.fingerprint != fingerprint(cell.source)

    def knows(self, cell: Cell, asked: int | None = None) -> bool:
        """Whether the cell holds nothing new to a call that arrived at `asked`; by default, now."""
        known = self._known.get(cell.id)
        in_time = known is not None and (asked is None or known.since <= asked)
        return cell.is_blank or (in_time and not self.has_changed(cell))

    def is_saved(self, cell: Cell, path: str) -> bool:
        return self._saved.get(cell.id, {}).get(path) == fingerprint(cell.source)

    def check(self, cells: Iterable[Cell], asked: int | None = None) -> None:
        """Raise `Guarded` unless all these cells may be replaced or deleted."""
        guarded = [cell for cell in cells if not self.knows(cell, asked)]
        if not guarded:
            return
        which = "this cell was" if len(guarded) == 1 else f"{len(guarded)} cells were"
        if all(cell.id in self._known for cell in guarded):
            raise Guarded(self, guarded, f"{which} edited in the tab since you last looked")
        raise Guarded(self, guarded, f"{which} written or edited in the tab, and not shown to you")

    def check_not_cut(self, cell: Cell, content: str) -> None:
        """Refuse `content` if it is the cell's cut source, with the cut's marker or without."""
        known, source = self._known.get(cell.id), cell.source
        hidden = known.hidden if known else 0
        same_end = content[:60] == source[:60] or content[-60:] == source[-60:]
        if (hidden and same_end and len(content) < len(source) - hidden / 2) or any(
            mark not in source for mark in CUT_MARK.findall(content)
        ):
            raise BridgeError(
                "Nothing was changed: this source was shown cut, and writing it back would lose "
                "the rest. Use edit_cell to change a part, or read all of it with read_cell."
            )

    def _learn(self, cell: Cell, hidden: int) -> None:
        known = self._known.get(cell.id)
        if known and not self.has_changed(cell):
            self._known[cell.id] = replace(known, hidden=hidden)
        else:
            self.now += 1
            self._known[cell.id] = _Known(fingerprint(cell.source), self.now, hidden)
