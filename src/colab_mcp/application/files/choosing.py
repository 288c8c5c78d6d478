"""Which link a call of `sync_project` means, given the ones before it."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from colab_mcp.application.files.claim import Claim
from colab_mcp.application.files.local import ProjectFiles
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.patterns import translated
from colab_mcp.domain.project import Link, Options, Result
from colab_mcp.domain.reconcile import Ends
from colab_mcp.domain.results import sorted_out
from colab_mcp.remote.selection import Patterns


async def choose_link(
    files: ProjectFiles,
    claim: Claim,
    visit: Visit,
    local: str | None,
    remote: str | None,
    given: Json,
) -> tuple[Link, Options]:
    """The link and its new options. What isn't given is as in the tab's link, or the folder's."""
    own = [claim.linked.link] if claim.linked else [claim.ended] if claim.ended else []
    if local is None:  # A link is resumed, rather than the whole workspace sent.
        earlier = own or (await claim.unclaimed(ended_too=True))[0]
        local = earlier[0].local if earlier else files.workspace.destination(".")
    links = [*own, *(await files.store.links())[0]]
    known = [link for link in links if link.local == local]
    last = known[0] if known else Link(local, "")
    tops = local, remote or last.remote or f"/content/{files.workspace.name(local)}"
    paths: Json = {
        key: _below(tops, given[key]) for key in ("pull", "include", "exclude") if key in given
    }
    options = replace(last.options, **given | paths)
    # The link to another machine stays stored, since a process may yet pair with that one.
    new = Link(local, last.remote, options, results=dict(last.results), ignored=list(last.ignored))
    await files.scan(new)  # What is wrong here is found before any cell runs.
    default = last.remote or f"./{files.workspace.name(local)}"
    locate = partial(visit.ask, "project.locate", quiet=visit.door.timings.lease)
    reply = await locate(root=remote or default, is_default=not (remote or last.remote))
    taken = {(link.machine, link.remote) for link in links if link.local != local}
    while not remote and (reply.machine, reply.value) in taken:
        reply = await locate(root=f"{reply.value}-2", is_default=True)
    new.remote = reply.value
    for other in claim.others():
        if other.machine == reply.machine and (other.local, other.remote) != (local, new.remote):
            raise BridgeError(
                f"Another tab has {other.local} linked on this machine. The tabs share a kernel, "
                "which has one working folder and one set of modules, so one project's cells "
                "would run in the other. First call sync_project with unlink for that notebook."
            )
    link = next((k for k in known if (k.remote, k.machine) == (new.remote, reply.machine)), new)
    if link is new and options.pull and not link.results:
        link.results = await _downloaded(files, link)
    return link, options


def _below(tops: Iterable[str], patterns: list[str]) -> list[str]:
    """A full path into the project, at either end, means the pattern for that entry."""
    starts = "|".join(re.escape(top.replace("\\", "/").rstrip("/")) for top in tops)
    return [re.sub(f"^(!?)(?:{starts})(?=/.)", r"\1", pattern) for pattern in patterns]


async def _downloaded(files: ProjectFiles, link: Link) -> dict[str, Result]:
    """With no record of them, the results are the files matching `pull` that once came home."""
    moved = await files.store.recall(Ends(link.local, link.remote, ""))
    is_pulled = Patterns(translated(link.options.pull)).covers
    names = [name for name, last in moved.items() if last.way == "down" and is_pulled(name)]
    pieces = await files.by_name(link, names)
    return sorted_out(
        {
            name: Result(p.digest, p.size, p.modified, name)
            for name, p in pieces.items()
            if p.digest == moved[name].digest
        }
    )
