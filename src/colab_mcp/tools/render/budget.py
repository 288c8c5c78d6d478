"""Fitting text into a number of bytes of JSON, with each cut marked where it is made."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from colab_mcp.domain.jsontext import Json, dumps, size
from colab_mcp.tools.render.outputs import Output

T = TypeVar("T")
R = TypeVar("R")
Marker = Callable[[int, int], str]
"""Makes the note that stands for a cut, from its offset and its length in characters."""

_DATA_URI = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{400,}")
# The least room in which a cut record still says something.
_SHORTEST_RECORD = 400


def marker(cell_id: str, part: str, base: int = 0) -> Marker:
    return lambda offset, length: (
        f"[... {length} characters cut: read_cell cellId={cell_id} part={part} "
        f"offset={base + offset}]"
    )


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
    marker_size = size(f"\n{mark(len(text), len(text))}\n")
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


def fit_outputs(outputs: Sequence[Output], room: int, cell_id: str) -> list[Json]:
    """Records whose JSON list takes at most `room` bytes: the head, the tail and the exception."""
    if _total(outputs, room) <= room:
        return [output.record() for output in outputs]

    def fit(output: Output, share: int) -> Json:
        return (output if _size(output, room) <= share else _cut(output, share, cell_id)).record()

    return share_out(_thin(outputs, room, cell_id), room - 2, lambda o: _size(o, room), fit)


def share_out(
    items: Sequence[T], room: int, need: Callable[[T], int], fit: Callable[[T, int], R]
) -> list[R]:
    """Fit each item into a share of `room`. What the small ones don't need goes to the large."""
    fitted: dict[int, R] = {}
    for index in sorted(range(len(items)), key=lambda index: need(items[index])):
        fitted[index] = fit(items[index], room // (len(items) - len(fitted)))
        room -= size(fitted[index]) + 1
    return [fitted[index] for index in range(len(items))]


def _size(output: Output, room: int) -> int:
    """Its size in a list; or, sparing the work, anything above `room` if it is above that."""
    length = len(output.text) + len(output.value)
    return length if length > room else size(output.record()) + 1


def _total(outputs: Sequence[Output], room: int) -> int:
    total = 2
    for output in outputs:
        total += _size(output, room)
        if total > room:
            break
    return total


def _thin(outputs: Sequence[Output], room: int, cell_id: str) -> list[Output]:
    """Put a marker for middle outputs until each of the rest can have a useful share."""
    errors = [index for index, output in enumerate(outputs) if output.kind == "error"]
    last = len(outputs) - 1
    from_both_ends = (last - step // 2 if step % 2 == 0 else step // 2 for step in range(last + 1))
    chosen: set[int] = set()
    left = room - _SHORTEST_RECORD
    for index in (*errors[-1:], *from_both_ends):
        if index not in chosen:
            # A traceback is what the agent needs most, so others don't crowd it.
            wanted = room // 3 if index in errors[-1:] else _SHORTEST_RECORD
            left -= min(_size(outputs[index], room), max(wanted, _SHORTEST_RECORD))
            if chosen and left < 0:
                break
            chosen.add(index)
    kept = [outputs[index] for index in sorted(chosen)]
    dropped = [index for index in range(len(outputs)) if index not in chosen]
    if dropped:
        first = outputs[dropped[0]]
        length = sum(len(outputs[index].text) for index in dropped)
        note = marker(cell_id, "outputs")(first.offset, length)
        kept.insert(dropped[0], Output("stream", note, "stdout"))
    return kept


def _cut(output: Output, room: int, cell_id: str) -> Output:
    # An exception's whole message is also the end of its traceback, which `read_cell` pages.
    value = head(output.value, room // 6)
    bare = replace(
        output,
        text="",
        name=head(output.name, 60),
        value=value if value == output.value else value + "...",
    )
    room -= size(bare.record()) + 1
    return replace(bare, text=cut(output.text, room, marker(cell_id, "outputs", output.offset)))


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
