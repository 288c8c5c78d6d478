"""Sharing one result's room among the outputs of several cells or runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from colab_mcp.domain.jsontext import Json, size
from colab_mcp.tools.render.budget import fit_outputs
from colab_mcp.tools.render.outputs import Output
from colab_mcp.tools.render.results import Attachments

_LEAST_SHARE = 400
_KEY = len(',"outputs":')


@dataclass(eq=False)
class Row:
    id: str
    entry: Json
    outputs: list[Output]
    is_urgent: bool
    """Whether its output comes before the others', as that of a cell that failed does."""


async def fit_rows(rows: Sequence[Row], room: int, attachments: Attachments) -> list[Json]:
    """The entries, in order, each with as much of its output as it gets room for.

    Urgent rows and the last one are served first, then the rest from the last to the first. A row
    that nothing is left for has no `outputs`.
    """
    speaking = [row for row in rows if row.outputs]
    first = [row for row in speaking if row.is_urgent or row is speaking[-1]]
    rest = [row for row in reversed(speaking) if row not in first]
    needs = {row: sum(len(output.text) * 9 // 8 + 90 for output in row.outputs) for row in speaking}
    wanted = await _with_images(first, rest, rows, attachments)
    room -= size([row.entry for row in rows])
    fitted: dict[Row, list[Json]] = {}

    def serve(row: Row, share: int) -> int:
        if share - _KEY < min(needs[row], _LEAST_SHARE) and fitted:
            return 0
        fitted[row] = fit_outputs(wanted[row], share - _KEY, row.id)
        return size(fitted[row]) + _KEY

    set_aside = min(sum(needs[row] + _KEY for row in rest), room // 4)
    for served, row in enumerate(sorted(first, key=needs.__getitem__)):
        room -= serve(row, (room - set_aside) // (len(first) - served))
    owed = sum(needs[row] + _KEY for row in rest)
    for row in rest:
        owed -= needs[row] + _KEY
        room -= serve(row, min(max(room - owed, room // 2, _LEAST_SHARE + _KEY), room))
    return [row.entry | ({"outputs": fitted[row]} if row in fitted else {}) for row in rows]


async def _with_images(
    first: list[Row], rest: list[Row], rows: Sequence[Row], attachments: Attachments
) -> dict[Row, list[Output]]:
    """Attach images in the order of priority, then put those that fit back in the rows' order."""
    outputs, pictures = {}, {}
    for row in (*first, *rest):
        before = len(attachments.pictures)
        outputs[row] = await attachments.attach(row.outputs, row.id)
        pictures[row] = attachments.pictures[before:]
    attachments.pictures[:] = [picture for row in rows for picture in pictures.get(row, ())]
    return outputs
