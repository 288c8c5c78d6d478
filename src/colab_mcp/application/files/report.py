"""What syncs did during one run, as the `sync` key of its result."""

import posixpath
from collections.abc import Iterable, Sequence

from colab_mcp.domain.jsontext import Json

_NAMES_SHOWN = 8
_NOTES_SHOWN = 6


class Pulled(list[str]):
    """All that a run has pulled, in brief. It also knows what is new to a reader."""

    def __init__(self, arrivals: dict[str, int]) -> None:
        super().__init__(by_folder(list(arrivals)))
        self.mark = max(arrivals.values(), default=0)
        self._arrivals = arrivals

    def since(self, mark: int) -> list[str]:
        return by_folder([name for name, at in self._arrivals.items() if mark < at <= self.mark])


class SyncReport:
    def __init__(self, facts: Json) -> None:
        self.facts = facts
        self._lists: dict[str, dict[str, None]] = {}
        self._notes: dict[str, str] = {}
        self._arrivals: dict[str, int] = {}
        """The names that were pulled, each with the number of its latest arrival, in that order."""

    def pulled(self, names: Sequence[str]) -> None:
        latest = next(reversed(self._arrivals.values()), 0)
        for number, name in enumerate(names, latest + 1):
            self._arrivals.pop(name, None)
            self._arrivals[name] = number
        self._publish()

    def add(self, key: str, names: Iterable[str]) -> None:
        known = self._lists.setdefault(key, {})
        if news := [name for name in names if name not in known]:
            known.update(dict.fromkeys(news))
            self._publish()

    def replace(self, key: str, names: Iterable[str]) -> None:
        self._lists[key] = dict.fromkeys(names)
        self._publish()

    def note(self, text: str | None, topic: str = "") -> None:
        """A later note on the same `topic` takes its place, and None takes it back."""
        self._notes.pop(topic or text or "", None)
        if text:
            self._notes[topic or text] = text
        self._publish()

    def in_full(self) -> str:
        lines = [f"{key}: {name}" for key, names in self._lists.items() for name in names]
        lines += [f"pulled: {name}" for name in self._arrivals]
        return "".join(f"{line}\n" for line in [*lines, *self._notes.values()])

    def _publish(self) -> None:
        sync: Json = {key: _cut(list(names)) for key, names in self._lists.items() if names}
        if self._arrivals:
            sync["pulled"] = Pulled(self._arrivals)
        if self._notes:
            sync["note"] = " ".join(list(self._notes.values())[-_NOTES_SHOWN:])
        if sync:
            self.facts["sync"] = sync
        else:
            self.facts.pop("sync", None)


def by_folder(names: Sequence[str], most: int = _NAMES_SHOWN) -> list[str]:
    """Many names as their folders with a count each. If those are many too, the latest."""
    if len(names) <= _NAMES_SHOWN:
        return sorted(names)
    folders: dict[str, list[str]] = {}
    for name in names:
        folders.setdefault(posixpath.dirname(name), []).append(name)
    lines = [
        inside[0] if len(inside) == 1 else f"{folder or '.'}/ ({len(inside)} files)"
        for folder, inside in folders.items()
    ]
    earlier = len(lines) - most
    return [f"[... {earlier} earlier]", *lines[earlier:]] if earlier > 0 else lines


def some(names: Sequence[str]) -> str:
    """A few names, for a sentence."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def megabytes(size: float) -> str:
    return f"{max(size, 0) / 10**6:,.1f} MB"


def _cut(names: list[str]) -> list[str]:
    more = len(names) - _NAMES_SHOWN
    return [*names[:_NAMES_SHOWN], f"[... {more} more]"] if more > 0 else names
