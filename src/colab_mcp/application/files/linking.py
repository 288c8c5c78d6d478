"""`sync_project`: making a link, and ending one."""

from contextlib import suppress

from colab_mcp.application.files.hooks import Projects
from colab_mcp.application.files.links import Linked, TabLinks, linked_to
from colab_mcp.application.files.local import ProjectFiles, Stopped
from colab_mcp.application.files.transfers import start_transfer
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.run import Run
from colab_mcp.application.tabs import Tab
from colab_mcp.application.workflows.runtime import quick_visit
from colab_mcp.domain import patterns
from colab_mcp.domain.cells import stream
from colab_mcp.domain.errors import BridgeError, RemoteError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.project import Link
from colab_mcp.domain.run_state import Sent
from colab_mcp.domain.sync_plan import Ends


class Linking:
    def __init__(self, projects: Projects, files: ProjectFiles, links: TabLinks) -> None:
        self._projects = projects
        self._files = files
        self._links = links

    async def link(
        self, tab: Tab, local: str | None, remote: str | None, pull: list[str] | None
    ) -> Run:
        """What isn't given is as in the tab's link, or else in the latest one of that folder."""
        patterns.filters(pull or ())
        folder = local and self._files.workspace.destination(local)

        async def work(run: Run, visit: Visit) -> bool:
            before = self._links.get(tab)
            link = await self._link_for(tab, folder or None, remote, visit)
            link.pull = link.pull if pull is None else pull
            await self._find_results(link)
            linked = await linked_to(tab, link)
            self._links.put(tab, linked)
            if before and (before.link.local, before.link.remote) != (link.local, link.remote):
                await self._files.links.forget(before.link)
                with suppress(RemoteError):
                    await visit.do("project.leave", root=before.link.remote)
            run.facts["remotePath"] = link.remote
            if not run.over:
                run.move_to(Sent())
            return await self._sync(linked, run, visit)

        return await start_transfer(tab, "sync", work)

    async def unlink(self, tab: Tab) -> Json:
        """It takes effect at once, whatever state the tab and the kernel are in."""
        linked = self._links.get(tab)
        stored, _ = await self._links.unclaimed(tab)
        self._links.put(tab, None)
        ended = [link for link in stored if not linked or link.local == linked.link.local]
        for link in ended:
            await self._files.links.forget(link)
        if not (linked or ended):
            return {"status": "ok", "note": "No project was linked."}
        remote = (linked.link if linked else ended[0]).remote
        note = "The project is unlinked, and nothing was deleted."
        if not (linked and await _leave(tab, linked)):
            note += " If its machine is still there, a restarted kernel begins in that folder."
        return {"status": "ok", "remotePath": remote, "note": note}

    async def _link_for(
        self, tab: Tab, local: str | None, remote: str | None, visit: Visit
    ) -> Link:
        linked, workspace = self._links.get(tab), self._files.workspace
        known = [linked.link] if linked else []
        if local is None:  # A link is resumed, rather than the whole workspace sent.
            own = known or (await self._links.unclaimed(tab))[0]
            local = own[0].local if own else workspace.destination(".")
        known = [link for link in (*known, *await self._links.stored()) if link.local == local]
        await self._files.scan(known[0] if known else Link(local, ""))
        default = known[0].remote if known else f"./{workspace.name(local)}"
        reply = await visit.ask("project.locate", root=remote or default)
        same = [link for link in known if link.remote == reply.value]
        if here := next((link for link in same if link.machine == reply.machine), None):
            return here
        # The link to another machine stays stored, since a process may yet pair with that one.
        last = known[0] if known else Link(local, "")
        results, retired = dict(last.results), dict(last.retired)
        return Link(local, reply.value, last.pull, results=results, retired=retired)

    async def _find_results(self, link: Link) -> None:
        """With no record of them, the results are the files matching `pull` that once came home."""
        if link.machine or link.results or not link.pull:
            return
        moved = await self._files.ledger.recall(Ends(link.local, link.remote, ""))
        if names := {name for name, last in moved.items() if last.way == "down"}:
            matching = await self._files.matching(link)
            link.results = {piece.name: piece.size for piece in matching if piece.name in names}

    async def _sync(self, linked: Linked, run: Run, visit: Visit) -> bool:
        report = self._projects.report(run)
        try:
            scan = await self._projects.push(linked, run, visit, move_in=True)
            report.add("leftOut", scan.stays_home())
            await self._projects.pull(linked, report, visit, lambda: run.stop_requested)
        except Stopped:
            return False
        finally:
            run.records = [stream(report.in_full())]
        run.facts.setdefault("sync", {})
        return not run.stop_requested


async def _leave(tab: Tab, linked: Linked) -> bool:
    """Remove the startup file, unless a cell might have to wait or start a machine."""
    if linked.is_idle or tab.machine.released or tab.machine.id != linked.machine:
        return False
    with suppress(BridgeError):
        async with quick_visit(tab) as visit:
            await visit.do("project.leave", root=linked.link.remote)
        return True
    return False
