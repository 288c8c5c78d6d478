"""What a release would lose, though a pull has brought all that it can."""

import re
from collections.abc import Collection

from colab_mcp.application.files.claim import Claim
from colab_mcp.application.files.local import ProjectFiles
from colab_mcp.application.files.pull import CANNOT_COME
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain import patterns
from colab_mcp.domain.checkpoints import WEIGHTS
from colab_mcp.domain.jsontext import Json
from colab_mcp.remote.pulled import UNSEARCHED

_ELSEWHERE = "written by a cell that lacked the project, so no pull brings them"
UNCOVERED = "written there, and not covered by the link's pull"
_DAMAGED = "the record of a link is damaged, so any results on the machine haven't been pulled"
# These hold weights at times, but as often predictions or a history of losses.
_ANY_DATA = re.compile(r"\.(npz|pkl|pickle|joblib|index|metadata)$|(^|/)training_args\.bin$")


async def would_be_lost(
    files: ProjectFiles, claim: Claim, visit: Visit, *, since: int | None = None
) -> dict[str, str]:
    """Names, each with why it isn't home, and weights first.

    With `since`, which is when a job began, that job's files outside a project count too.
    """
    if not (linked := claim.linked):
        if since is None:
            return dict.fromkeys((await files.store.links())[1], _DAMAGED)
        written = await _uncovered(visit, ".", patterns.filters(), since)
        return {name: UNCOVERED for name, _ in written}
    link, machine = linked.link, visit.door.machine.id
    filters, has_project = patterns.filters(link.options.pull), machine == link.machine
    lost: dict[str, str] = {}
    if link.options.pull and (linked.lacked_project or not has_project):
        strays = await visit.ask(
            "pulled.strays", root=link.remote, filters=filters, has_project=has_project
        )
        lost = dict.fromkeys(strays.value, _ELSEWHERE)
    if not has_project:
        return lost
    pieces = linked.watch.pieces.values() if link.options.pull else ()
    lost |= {piece.name: CANNOT_COME[piece.flaw] for piece in pieces if piece.flaw in CANNOT_COME}
    written = await _uncovered(visit, link.remote, filters, since or 0)
    synced = await files.last_synced(link, link.machine, own_only=True) if written else {}
    unmoved = [
        name for name, digest in written if name not in synced or synced[name].digest != digest
    ]
    return dict.fromkeys(unmoved, UNCOVERED) | lost


def has_missed(lost: Collection[str], home: Collection[str]) -> bool:
    """Whether `pull` missed what the job was run for: nothing home is as like a model."""
    return max(map(_likeness, lost), default=0) > max(map(_likeness, home), default=0)


def _likeness(name: str) -> int:
    if name == UNSEARCHED or (WEIGHTS.search(name) and not _ANY_DATA.search(name)):
        return 3
    return 2 if WEIGHTS.search(name) else 1


async def _uncovered(visit: Visit, root: str, filters: Json, since: int) -> list[tuple[str, str]]:
    reply = await visit.ask(
        "pulled.uncovered", root=root, filters=filters, weights=WEIGHTS.pattern, since=since
    )
    return list(reply.value)
