"""What a release would lose, though a pull has brought all that it can."""

from collections.abc import Collection

from colab_mcp.application.files.claim import Claim
from colab_mcp.application.files.local import ProjectFiles
from colab_mcp.application.files.pull import CANNOT_COME
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain import patterns
from colab_mcp.domain.checkpoints import WEIGHTS
from colab_mcp.domain.jsontext import Json

_ELSEWHERE = "written on a machine that hasn't had the project, so no pull brings them"
UNCOVERED = "written there, and not covered by the link's pull"
_DAMAGED = "the record of a link is damaged, so any results on the machine haven't been pulled"


async def would_be_lost(
    files: ProjectFiles, claim: Claim, visit: Visit, *, by_any_job: bool = False
) -> dict[str, str]:
    """Names, each with why it isn't home. With `by_any_job`, a job outside a project counts too."""
    if not (linked := claim.linked):
        if by_any_job:
            return {name: UNCOVERED for name, _ in await _uncovered(visit, ".", patterns.filters())}
        return dict.fromkeys((await files.store.links())[1], _DAMAGED)
    link = linked.link
    filters = patterns.filters(link.options.pull)
    if visit.door.machine.id != link.machine:
        if not link.options.pull:
            return {}
        strays = await visit.ask("pulled.strays", root=link.remote, filters=filters)
        return dict.fromkeys(strays.value, _ELSEWHERE)
    pieces = linked.watch.pieces.values() if link.options.pull else ()
    lost = {piece.name: CANNOT_COME[piece.flaw] for piece in pieces if piece.flaw in CANNOT_COME}
    written = await _uncovered(visit, link.remote, filters)
    synced = await files.last_synced(link, link.machine, own_only=True) if written else {}
    unmoved = [
        name for name, digest in written if name not in synced or synced[name].digest != digest
    ]
    return dict.fromkeys(unmoved, UNCOVERED) | lost


def has_missed(lost: Collection[str], home: Collection[str]) -> bool:
    """Whether `pull` missed what the job was run for: all of its files, or all of its weights."""
    if any(map(WEIGHTS.search, lost)):
        return not any(map(WEIGHTS.search, home))
    return bool(lost) and not home


async def _uncovered(visit: Visit, root: str, filters: Json) -> list[tuple[str, str]]:
    reply = await visit.ask("pulled.uncovered", root=root, filters=filters, weights=WEIGHTS.pattern)
    return list(reply.value)
