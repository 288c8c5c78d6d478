"""What a release would lose, though a pull has brought all that it can."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from colab_mcp.application.files.claim import Claim
from colab_mcp.application.files.local import ProjectFiles
from colab_mcp.application.files.report import by_folder, some
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.kernel.warning import Warnings
from colab_mcp.domain import patterns
from colab_mcp.domain.checkpoints import ANY_DATA, WEIGHTS, is_a_model
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.remote.uncovered import UNSEARCHED, key

_ELSEWHERE = "written by a cell that lacked the project, so no pull brings them"
_UNCOVERED = "written there, and not covered by a link's pull"
_DELETED = "deleted or replaced here since they came home"
_DAMAGED = "the record of a link is damaged, so any results on the machine haven't been pulled"
_FOLDERS_SHOWN = 40
_OTHER, _MAYBE_A_MODEL, _MODEL = range(3)


@dataclass
class Losses:
    why: dict[str, str]
    """Names, with weights first, and why each isn't home."""
    written: Mapping[str, int]
    """When each was written that `pull` doesn't cover, by the machine's clock."""
    runs: Sequence[Sequence[int]]
    """When the work began and ended that the release is for: a job, and any that ran beside it."""
    has_more: bool

    def refuse_once(self, warnings: Warnings, facts: Json) -> Json:
        """After that, they are named and let go."""
        versions = {f"{name} {self.written.get(name)}": name for name in self.why}
        if news := [versions[each] for each in warnings.first_of(versions)]:
            reasons = {w: [n for n in news if self.why[n] == w] for w in map(self.why.get, news)}
            told = "; ".join(f"{some(names)} ({why})" for why, names in reasons.items())
            raise BridgeError(
                f"Not released, since files could be lost: {told}. Fetch what you need with "
                "download_files, or sync_project with a pull that matches it, or call "
                "release_runtime again to let these go.",
                **self._named(news),
                **facts,
            )
        return self._named(list(self.why))

    def let_go(self, home: Mapping[str, int], *, is_all_pulled: bool, only_models: bool) -> Json:
        """Name them, or hold the release back. `home` has the time of each result that is."""
        facts = self._named(list(self.why))
        if not is_all_pulled or set(self.why.values()) - {_UNCOVERED, _DELETED}:
            raise BridgeError("Not released: some results couldn't be brought home.", **facts)
        if self._has_missed(home, _MODEL if only_models else _OTHER):
            why = "Not released: no pull of a linked project matches the run's results."
            raise BridgeError(why, **facts)
        return facts

    def _named(self, names: list[str]) -> Json:
        """Of too many, `by_folder` shows the last."""
        more = ["[... and more]"] if self.has_more else []
        return {"notHome": by_folder(names[::-1], _FOLDERS_SHOWN) + more} if names else {}

    def _has_missed(self, home: Mapping[str, int], least: int) -> bool:
        """Whether `pull` missed what a run was for: nothing of its own at home is as like a model.

        A file's time is all that shows whose it is. So a model is made up for only if each run that
        may have written it has one at home, which no other run can have written.
        """
        kept = {(_likeness(name), self._running_at(at)) for name, at in home.items()}
        for name, at in self.written.items():
            likeness, writers = _likeness(name), self._running_at(at)
            own = writers or {*range(len(self.runs))}
            alike = [theirs for other, theirs in kept if other >= likeness and theirs & own]
            if likeness > _OTHER:
                alike = [theirs for theirs in alike if theirs <= own]
            has_each_one = likeness == _OTHER or writers <= frozenset().union(*alike)
            if likeness >= least and not (alike and has_each_one):
                return True
        return False

    def _running_at(self, moment: int) -> frozenset[int]:
        return frozenset(n for n, (began, ended) in enumerate(self.runs) if began < moment <= ended)


async def would_be_lost(files: ProjectFiles, claim: Claim, visit: Visit, since: int = 0) -> Losses:
    """`since` is when a job began that releases by itself."""
    machine, linked = visit.door.machine.id, claim.linked
    root, pull = (linked.link.remote, linked.link.options.pull) if linked else (".", ())
    filters, lost = patterns.filters(pull), dict[str, str]()
    at_home = await _moved(files, machine or "")
    if not linked:
        lost = {} if since else dict.fromkeys((await files.store.links())[1], _DAMAGED)
    else:
        has_project = machine == linked.link.machine
        at_home += [(name, v.removesuffix("x")) for name, v in linked.link.files.items() if v]
        if pull and (linked.lacked_project or not has_project):
            strays = await visit.ask(
                "uncovered.strays", root=root, filters=filters, has_project=has_project
            )
            lost = dict.fromkeys(strays.value, _ELSEWHERE)
        if pull and has_project:
            lost |= linked.watch.cannot_come | dict.fromkeys(linked.watch.deleted_here, _DELETED)
    reply = await visit.ask(
        "uncovered.search",
        root=root,
        filters=filters,
        weights=f"{WEIGHTS.pattern}|{ANY_DATA.pattern}",
        since=since,
        at_home=sorted({key(*each) for each in at_home}),
    )
    written = dict(sorted(reply.value["files"], key=lambda file: -_likeness(file[0])))
    why = dict.fromkeys(written, _UNCOVERED) | lost
    return Losses(why, written, reply.value["runs"], reply.value["more"])


async def _moved(files: ProjectFiles, machine: str) -> list[tuple[str, str]]:
    """The paths there, and checksums, of what has moved and is here: unchanged, if it came."""
    root = files.workspace.destination(".")
    moved = await files.store.moved(root, machine)
    names = {name for name, _, _ in moved}
    here = {piece.name: piece.digest for piece in await files.workspace.files(root, names)}
    return [
        (there, synced.digest)
        for name, there, synced in moved
        if name in here and (synced.way == "up" or here[name] == synced.digest)
    ]


def _likeness(name: str) -> int:
    if "/tmp/" in name and name.endswith(".zip"):  # Far more often a data set than a model.
        return _OTHER
    if name == UNSEARCHED or is_a_model(name):
        return _MODEL
    return _MAYBE_A_MODEL if WEIGHTS.search(name) or ANY_DATA.search(name) else _OTHER
