"""Fitting text into a number of bytes of JSON, with each cut marked where it is made."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import TypeVar

from colab_mcp.domain.jsontext import Json, dumps, size
from colab_mcp.tools.render.folding import Folded
from colab_mcp.tools.render.outputs import Output

T = TypeVar("T")
R = TypeVar("R")
Marker = Callable[[int, int], str]
"""Makes the note that stands for a cut, from its offset and its length in characters."""

_DATA_URI = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{400,}")
# The least room in which a cut record still says something.
_SHORTEST_RECORD = 400
_LONGEST_REPEATED_MESSAGE = 300


def marker(cell_id: str, part: str) -> Marker:
    return lambda offset, length: (
        f"[... {length} characters cut: {_pointer(cell_id, part, offset)}]"
    )


def _pointer(cell_id: str, part: str, offset: int) -> str:
    return f"read_cell cellId={cell_id} part={part} offset={offset}"


def head(text: str, room: int) -> str:
    """A start of `text`, near the longest that takes at most `room` bytes between its quotes."""
    return _shorten(lambda length: text[:length], min(len(text), room), room)


def tail(text: str, room: int) -> str:
    return _shorten(lambda length: text[len(text) - length :], min(len(text), room), room)


def _shorten(take: Callable[[int], str], length: int, room: int) -> str:
    while length > 0 and (taken := size(take(length)) - 2) > room:
        length = length * room // taken
    return take(max(length, 0))


def fits(text: str, room: int) -> bool:
    return len(text) <= room and size(text) - 2 <= room


def cut(text: str, room: int, mark: Marker) -> str:
    """`text`, or its head and tail around a marker, cut between lines where that costs little."""
    # The marker is longest for the whole text, but for the digits that its offset can gain.
    marker_size = size(f"\n{mark(0, len(text))}\n") + 9
    if fits(text, max(room, marker_size - 2)):
        return text
    room -= marker_size
    start, end = head(text, room * 2 // 5), tail(text, room * 3 // 5)
    if (last_break := start.rfind("\n")) > len(start) // 2:
        start = start[: last_break + 1]
    if 0 <= (first_break := end.find("\n")) < len(end) // 2:
        end = end[first_break + 1 :]
    note = mark(len(start), len(text) - len(start) - len(end))
    return start + ("" if start.endswith("\n") else "\n") + f"{note}\n{end}"


def fit_source(source: str, room: int, cell_id: str, cut_to: int | None = None) -> str:
    """A cell's source within `room`. Embedded files go first: a model can't use them."""
    mark = marker(cell_id, "source")
    short = _DATA_URI.sub(lambda match: mark(match.start(), len(match[0])), source)
    return short if fits(short, room) else cut(source, cut_to or room, mark)


def first_line(source: str) -> str:
    """One line that stands for a cell in an outline."""
    line, _, rest = source.strip().partition("\n")
    line = line.rstrip()
    if len(line) > 80:
        return f"{line[:60]} [... {len(source.strip()) - 60} characters cut]"
    more = rest.count("\n") + 1
    return f"{line} [... {more} {'lines' if more > 1 else 'line'} cut]" if rest else line


@dataclass
class _Entry:
    """An output on its way into a result. It is folded only if it may be shown."""

    output: Output
    cell_id: str
    room: int

    @cached_property
    def _folded(self) -> Folded:
        offset = self.output.offset
        return Folded(self.output.text, lambda at: _pointer(self.cell_id, "outputs", offset + at))

    @cached_property
    def _shown(self) -> Output:
        text, value = self._folded.text, self.output.value
        # A long message isn't given twice: the traceback ends with it.
        if len(value) > _LONGEST_REPEATED_MESSAGE and value.rstrip() in self.output.text:
            value = value[:_LONGEST_REPEATED_MESSAGE] + "..."
        return replace(self.output, text=text, value=value)

    @cached_property
    def size(self) -> int:
        """Its size in a list; or, sparing the work, anything above `room` if it is above that."""
        length = len(self._shown.text) + len(self._shown.value)
        return length if length > self.room else size(self._shown.record()) + 1

    def record(self, share: int) -> Json:
        output = self._shown
        if self.size <= share:
            return output.record()
        value = head(output.value, share // 6)
        value = value if value == output.value else value + "..."
        bare = replace(output, text="", name=head(output.name, 60), value=value)
        text = cut(output.text, share - size(bare.record()) - 1, self._mark)
        return replace(bare, text=text).record()

    def _mark(self, offset: int, length: int) -> str:
        start, end = self._folded.place(offset), self._folded.place(offset + length)
        return marker(self.cell_id, "outputs")(self.output.offset + start, end - start)


def fit_outputs(outputs: Sequence[Output], room: int, cell_id: str) -> list[Json]:
    """Records whose JSON list takes at most `room` bytes: the head, the tail and the exception."""
    entries = [_Entry(output, cell_id, room) for output in outputs]
    if all(total <= room - 2 for total in accumulate(entry.size for entry in entries)):
        return [entry.record(room) for entry in entries]
    return share_out(_thin(entries, room), room - 2, lambda entry: entry.size, _Entry.record)


def share_out(
    items: Sequence[T], room: int, need: Callable[[T], int], fit: Callable[[T, int], R]
) -> list[R]:
    """Fit each item into a share of `room`. What the small ones don't need goes to the large."""
    fitted: dict[int, R] = {}
    for index in sorted(range(len(items)), key=lambda index: need(items[index])):
        fitted[index] = fit(items[index], room // (len(items) - len(fitted)))
        room -= size(fitted[index]) + 1
    return [fitted[index] for index in range(len(items))]


def _thin(entries: Sequence[_Entry], room: int) -> list[_Entry]:
    """Put a marker for middle outputs until each of the rest can have a useful share."""
    errors = [index for index, entry in enumerate(entries) if entry.output.kind == "error"]
    last = len(entries) - 1
    from_both_ends = (last - step // 2 if step % 2 == 0 else step // 2 for step in range(last + 1))
    chosen: set[int] = set()
    left = room - _SHORTEST_RECORD
    for index in (*errors[-1:], *from_both_ends):
        if index not in chosen:
            # A traceback is what the agent needs most, so others don't crowd it.
            wanted = room // 3 if index in errors[-1:] else _SHORTEST_RECORD
            left -= min(entries[index].size, max(wanted, _SHORTEST_RECORD))
            if chosen and left < 0:
                break
            chosen.add(index)
    kept = [entries[index] for index in sorted(chosen)]
    dropped = [index for index in range(len(entries)) if index not in chosen]
    if dropped:
        first = entries[dropped[0]]
        length = sum(len(entries[index].output.text) for index in dropped)
        note = marker(first.cell_id, "outputs")(first.output.offset, length)
        kept.insert(dropped[0], replace(first, output=Output("stream", note, "stdout")))
    return kept


def squeeze(result: Json, room: int) -> Json:
    """The last guard on a result's size: shorten its largest values until it fits."""
    result = dict(result)
    while (excess := size(result) - room) > 0:
        key = max(result, key=lambda name: size(result[name]))
        value = result[key]
        if size(value) < 100:
            del result[key]
        elif isinstance(value, list) and len(value) > 1:
            result[key] = value[: len(value) // 2]
            result[f"{key}Cut"] = result.get(f"{key}Cut", 0) + len(value) - len(value) // 2
        else:
            text = value if isinstance(value, str) else dumps(value)
            target = max(size(value) - excess - 2, size(value) // 2)
            result[key] = cut(text, target, lambda _, length: f"[... {length} characters cut]")
    return result
