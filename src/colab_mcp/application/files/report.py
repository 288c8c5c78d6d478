"""What syncs did during one run, as the `sync` key of its result."""

from collections.abc import Iterable

from colab_mcp.domain.jsontext import Json

_NAMES_SHOWN = 8
_NOTES_SHOWN = 6


class SyncReport:
    def __init__(self, facts: Json) -> None:
        self._facts = facts
        self._lists: dict[str, dict[str, None]] = {}
        self._notes: dict[str, None] = {}
        self._warning: str | None = None

    def add(self, key: str, names: Iterable[str]) -> None:
        self._lists.setdefault(key, {}).update(dict.fromkeys(names))
        self._publish()

    def replace(self, key: str, names: Iterable[str]) -> None:
        self._lists.pop(key, None)
        self.add(key, names)

    def note(self, text: str) -> None:
        self._notes[text] = None
        self._publish()

    def warn(self, text: str | None) -> None:
        """A note that a later attempt can take back."""
        self._warning = text
        self._publish()

    def in_full(self) -> str:
        lines = [f"{key}: {name}" for key, names in self._lists.items() for name in names]
        return "".join(f"{line}\n" for line in [*lines, *self._notes])

    def _publish(self) -> None:
        sync: Json = {key: _cut(list(names)) for key, names in self._lists.items() if names}
        if notes := [*filter(None, [*self._notes, self._warning])]:
            sync["note"] = " ".join(notes[-_NOTES_SHOWN:])
        if sync:
            self._facts["sync"] = sync
        else:
            self._facts.pop("sync", None)


def _cut(names: list[str]) -> list[str]:
    more = len(names) - _NAMES_SHOWN
    return names[:_NAMES_SHOWN] + [f"[... {more} more]"] * (more > 0)
