"""Making and ending a tab's link, without stranding a running job's results."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress

from colab_mcp.application.files.choosing import choose_link
from colab_mcp.application.files.claim import Claim, Linked
from colab_mcp.application.files.local import ProjectFiles
from colab_mcp.application.files.report import some
from colab_mcp.application.kernel.door import Door
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain.errors import BridgeError, RemoteError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.project import Link


async def make(
    files: ProjectFiles,
    claim: Claim,
    visit: Visit,
    folder: str | None,
    remote: str | None,
    given: Json,
    client: object,
) -> Linked:
    """It takes the place of the tab's link, and sends no file yet."""
    before, door = claim.linked, visit.door
    link, wanted = await choose_link(files, claim, visit, folder, remote, given)
    if door.has_a_job:
        await _refuse_to_leave_a_job(claim, door, link, wanted.pull, client)
    link.options = wanted
    linked = await claim.take(link)
    await files.store.save(link)
    # A link in another notebook stays, since a job there may need it.
    if before and before.link is not link and before.machine in linked.machines:
        before.link.is_ended = True
        await files.store.save(before.link)
    if before and (before.link.local, before.link.remote) != (link.local, link.remote):
        with suppress(RemoteError):
            await visit.do("entering.leave", root=before.link.remote)
    return linked


async def end(
    claim: Claim,
    door: Door,
    visit_if_free: Callable[[], AbstractAsyncContextManager[Visit]],
    client: object,
) -> Json:
    """It waits for nothing, whatever state the tab and the kernel are in."""
    linked, machine = claim.linked, door.machine
    has_results = linked and linked.link.options.pull
    if has_results and door.has_a_job and not claim.insists_on((client, "unlink")):
        raise BridgeError(
            "Nothing was changed: a job is unfinished, and its results would stop coming home. "
            "Call wait_for_run first, or unlink again to give them up."
        )
    if not (link := await claim.end()):
        return {"status": "ok", "note": "No project was linked."}
    remote = link.remote
    note = "The project is unlinked, and nothing was deleted."
    # The startup file stays if a cell might have to wait, or start a machine.
    if linked and not (linked.is_idle or machine.may_be_released or machine.id != linked.machine):
        with suppress(BridgeError):
            async with visit_if_free() as visit:
                await visit.do("entering.leave", root=remote)
            return {"status": "ok", "remotePath": remote, "note": note}
    note += " If its machine is still there, a restarted kernel begins in that folder."
    return {"status": "ok", "remotePath": remote, "note": note}


async def _refuse_to_leave_a_job(
    claim: Claim, door: Door, link: Link, pull: Sequence[str], client: object
) -> None:
    """The job may be an earlier process's, whose link this one hasn't taken up yet."""
    linked = claim.linked
    links = [linked.link] if linked else (await claim.unclaimed())[0]
    if not (old := next((k for k in links if k.machine == door.machine.id), None)):
        return
    if (old.local, old.remote) != (link.local, link.remote):
        raise BridgeError(
            f"Nothing was changed: a job is unfinished, and its results in {old.remote} "
            "would stop coming home. Call wait_for_run or stop_run first."
        )
    dropped = [f"pull {each}" for each in old.options.pull if each not in pull]
    if dropped and not claim.insists_on((client, pull)):
        raise BridgeError(
            f"Nothing was changed: a job is unfinished, and without {some(dropped)} its results "
            "would stop coming home. Give the old patterns too, or call again to drop them."
        )
