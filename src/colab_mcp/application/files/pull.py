"""Bringing home the files that match a link's `pull`."""

from collections.abc import Callable, Collection

import anyio

from colab_mcp.application.files.fetching import Fetching, adopt
from colab_mcp.application.files.local import ProjectFiles, Stopped
from colab_mcp.application.files.report import SyncReport, by_folder, megabytes, some
from colab_mcp.application.files.watch import CANNOT_COME, Watch
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain import patterns, results
from colab_mcp.domain.project import EARLIER_MARK, INCOMPLETE_MARK
from colab_mcp.domain.reconcile import Synced
from colab_mcp.domain.results import Batch, Home, PullPlan
from colab_mcp.remote.files import FOLDER, SMALL
from colab_mcp.remote.selection import Patterns

_MOST_LOOKS = 1000
_HOLD_ATTEMPTS = 3


class Pull:
    def __init__(
        self,
        files: ProjectFiles,
        watch: Watch,
        visit: Visit,
        report: SyncReport,
        is_stopped: Callable[[], bool],
        others: Collection[tuple[str, str]],
    ) -> None:
        self._files = files
        self._watch = watch
        self._link = watch.link
        self._machine = watch.link.machine
        self._visit = visit
        self._report = report
        self._is_stopped = is_stopped
        self._others = others
        self._tried: set[tuple[str, str, int]] = set()
        """Each file is tried once for each version, and once more from its beginning."""
        self._changing: set[str] = set()
        self._has_stepped = False
        self._is_holding = False

    async def run(self) -> bool:
        """Returns whether all is home that can come.

        Large batches go one at a time, each chosen from a new listing, so the newest is next. It
        takes only as many as were there at first: a job may write them faster than they move.
        """
        plan = await self._look(None)
        for _ in range(len(self._untried(plan)) + 1):
            is_left_to_a_job = self._watch.moving and self._watch.is_busy
            if is_left_to_a_job or not (large := self._untried(plan)):
                break
            if not (self._watch.is_busy or self._watch.was_overtaken):
                await self._fetch(large)
                plan = await (self._look(None) if self._watch.was_overtaken else self._plan())
                continue
            plan = await self._fetch_held(large[0])
        if self._is_holding:
            plan = await self._look([])
        changing = [f.name for b in plan.batches for f in b.fetches if f.name in self._changing]
        self._report.replace("changing", sorted(plan.waiting + changing))
        self._report.add("leftOut", plan.blocked)
        in_the_way = f"Something here is in the way of {some(plan.blocked)}."
        self._report.note(in_the_way if plan.blocked else None, "blocked")
        on_their_way = "Large results are still on their way home." if self._watch.moving else None
        self._report.note(on_their_way, "second pull")
        return _is_all(plan)

    async def _fetch_held(self, batch: Batch) -> PullPlan:
        """Have the machine keep a copy, since the job may replace it before it has arrived."""
        for _ in range(_HOLD_ATTEMPTS):
            names, self._is_holding = _names(batch), True
            plan = await self._look(names)
            if not (large := self._untried(plan)):
                return plan
            if set(_names(batch := large[0])) <= set(names):
                break
        before, began = dict(self._watch.pieces), anyio.current_time()
        size = self._size(batch)
        await self._fetch([batch])
        seconds, self._is_holding = anyio.current_time() - began, False
        plan = await self._look([])
        news = [p for n, p in self._watch.pieces.items() if before.get(n) != p]
        made = sum(piece.size - piece.offset for piece in news)
        if self._watch.is_busy and seconds > 1 and made > size * 0.9:
            self._report.note(
                f"Results come faster than the link carries them: {megabytes(size)} took "
                f"{seconds:.0f} s ({megabytes(size / seconds)}/s), while the job wrote "
                f"{megabytes(made)} or more. The newest checkpoint comes first, and others may "
                "never come. Save less often, or to Google Drive.",
                "slow link",
            )
        return plan

    async def _look(self, hold: list[str] | None) -> PullPlan:
        """Hear what has changed, and fetch the small batches."""
        for _ in range(_MOST_LOOKS):
            if self._has_stepped and not await self._may_go_on():
                raise Stopped
            self._has_stepped = True
            has_more = await self._watch.look(self._visit, hold)
            if self._visit.door.machine.id != self._machine:
                raise Stopped
            if not has_more:
                break
        plan = await self._plan()
        while small := [b for b in self._untried(plan) if self._size(b) <= SMALL]:
            await self._fetch(small)
            plan = await self._plan()
        return plan

    async def _fetch(self, batches: list[Batch]) -> None:
        watch, names = self._watch, {name for batch in batches for name in _names(batch)}
        self._tried |= {self._attempt(name) for name in names}
        fetching = Fetching(self._files, watch, self._report, batches)
        watch.moving |= names
        try:
            await self._keep_earlier_runs(batches)
            await fetching.run(self._visit, self._may_go_on)
        finally:
            watch.moving -= names
        self._changing |= set(fetching.changing)
        watch.was_overtaken |= bool(fetching.changing)

    async def _keep_earlier_runs(self, batches: list[Batch]) -> None:
        """A rerun's files come as they grow, and it may never get as far as the run before it."""
        replacing = [(b.group, f) for b in batches for f in b.fetches if f.replaces]
        if not replacing:
            return
        here = await self._files.by_name(self._link, {fetch.home for _, fetch in replacing})
        for each, fetch in replacing:
            old, is_a_part = here.get(fetch.home), fetch.home.endswith(INCOMPLETE_MARK)
            if not old or (fetch.kind == "copy" and not is_a_part):
                continue
            # What only looked cut off may be whole, and so is never replaced by a part.
            if is_a_part or self._watch.must_keep(each, fetch, old):
                await self._set_aside(fetch.home, old.digest)

    async def _set_aside(self, name: str, digest: str) -> None:
        aside = f"{name}{EARLIER_MARK}-{digest[:8]}"
        await self._files.workspace.rename(self._link.local, name, aside)
        self._report.add("renamed", [aside])

    async def _may_go_on(self) -> bool:
        await self._visit.give_way()
        machine = self._visit.door.machine
        is_gone = machine.may_be_released or machine.id != self._machine
        return not (is_gone or self._link.is_ended or self._is_stopped())

    def _untried(self, plan: PullPlan) -> list[Batch]:
        return [
            batch
            for batch in plan.batches
            if self._watch.moving.isdisjoint(_names(batch))
            and not self._tried.issuperset(map(self._attempt, _names(batch)))
        ]

    def _attempt(self, name: str) -> tuple[str, str, int]:
        piece = self._watch.pieces[name]
        return name, piece.digest, piece.offset

    def _size(self, batch: Batch) -> int:
        pieces = (self._watch.pieces[name] for name in _names(batch))
        return sum(piece.size - piece.offset for piece in pieces)

    async def _plan(self) -> PullPlan:
        """Decide what to fetch, and bring the link's records up to date with the listing."""
        link, watch, before = self._link, self._watch, dict(self._link.results)
        home = await self._home()
        never_had = results.unrestored(link.results, home.versions, link.machine)
        if await self._make_way(never_had, home):
            home = await self._home()
        groups, verdicts = watch.judged()
        for name in results.written_anew(groups, link.results, home.versions):
            del link.results[name]
        plan = results.plan_pull(groups, verdicts, link.results, home)
        for fetch in plan.found:
            piece, old = watch.pieces[fetch.name], link.results.get(fetch.name)
            has_come = bool(old and old.digest == piece.digest and not old.was_here)
            adopt(link, fetch, piece, was_here=not has_come)
        link.results |= results.review(groups, verdicts, link.results, link.files)
        matches = Patterns(patterns.translated(link.options.pull)).covers
        # What `last.ckpt` led to is no longer listed once that has moved on.
        linked_to = {
            each.series for each in groups if each.series and not any(map(matches, each.files))
        }
        retired = results.retire(
            groups,
            link.results,
            home.versions,
            lambda name: matches(name) or link.results[name].series in linked_to,
            is_all_home=_is_all(plan),
            spans=watch.spans,
        )
        link.results |= retired | {
            name: link.results[name]._replace(state="unrestored") for name in never_had & {*retired}
        }
        watch.deleted_here = [
            name
            for name, piece in watch.pieces.items()
            if (result := before.get(name)) and result.digest == piece.digest and result.is_current
            if not (result.link or piece.size == FOLDER or home.versions.get(result.home))
        ]
        watch.deleted_here += [
            name
            for name in watch.pieces.keys() & link.files.keys()
            if home.synced.get(name) == Synced(watch.pieces[name].digest, "down")
            if home.versions.get(name) != watch.pieces[name].digest
        ]
        if link.results != before:
            await self._forget_and_prune()
            await self._files.store.save(link)
        self._tell_what_stays()
        watch.newest = results.newest_checkpoint(results.restorable(link.results, home.versions))
        if watch.newest:
            self._report.facts["checkpoint"] = watch.newest
        else:
            self._report.facts.pop("checkpoint", None)
        return plan

    async def _make_way(self, never_had: set[str], home: Home) -> bool:
        """Rename those that the machine has now made anew, since they may be days of other work."""
        link, pieces = self._link, self._watch.pieces
        in_the_way = {
            name: old
            for name in never_had & pieces.keys()
            if (old := link.results[name]).size != FOLDER and old.home == name
            if pieces[name].digest and home.versions.get(name) == old.digest != pieces[name].digest
        }
        # Where the machine now has a folder, its files would be written through a link here.
        unlisted = {n: r for n, r in link.results.items() if n not in pieces and r.size == 0}
        for name, here in (await self._files.by_name(link, unlisted)).items():
            if here.link and any(other.startswith(f"{name}/") for other in pieces):
                in_the_way[name] = unlisted[name]
        for name, old in in_the_way.items():
            await self._set_aside(name, old.digest)
            link.results.pop(name, None)
        return bool(in_the_way)

    async def _home(self) -> Home:
        link, files, listed = self._link, self._files, dict(self._watch.pieces)
        homes = [result.home for result in link.results.values() if result.is_current]
        here = {n: p.digest for n, p in (await files.by_name(link, set(homes) - {""})).items()}
        # Most results are as they were, and then nothing else about them need be read.
        open_ = [
            name
            for name, piece in listed.items()
            if not ((result := link.results.get(name)) and here.get(result.home) == piece.digest)
        ]
        wanted = {
            p for n in open_ for p in results.places(n, listed[n].digest, link.results.get(n))
        }
        wanted |= listed.keys() - here.keys()
        here |= {n: p.digest for n, p in (await files.by_name(link, wanted)).items()}
        news = [n for n in open_ if n not in link.results and here.get(n) != listed[n].digest]
        is_needed = any(name in here or name in link.files for name in news)
        synced = await files.last_synced(link, link.machine, own_only=True) if is_needed else {}
        own = link.files.keys() & news
        code = await files.workspace.tracked_among(link.local, own)
        code |= {name for name in own if name.endswith(".py")}
        return Home(here, synced, link.files, code, self._others)

    async def _forget_and_prune(self) -> None:
        """The record of a result that the machine has deleted lasts as long as its file here."""
        link = self._link
        old = {name: result for name, result in link.results.items() if not result.is_current}
        here = await self._files.by_name(link, {result.home for result in old.values()} - {""})
        pruned = [
            result.home
            for result in old.values()
            if link.options.prune and result.state == "rotated" and not result.was_here
            if result.home in here
            if here[result.home].digest == result.digest
            if (result.home, result.digest) not in self._others
        ]
        if pruned:
            await self._files.workspace.delete(link.local, pruned)
            self._report.add("pruned", by_folder(pruned))
        for name, result in old.items():
            if (result.home not in here or result.home in pruned) and link.results.get(
                name
            ) is result:
                del link.results[name]

    def _tell_what_stays(self) -> None:
        watch = self._watch
        flaws = {n: p.flaw for n, p in watch.pieces.items() if p.flaw and n not in watch.told}
        for flaw, why in [*CANNOT_COME.items(), ("guarded", "")]:
            if names := sorted(name for name in flaws if flaws[name] == flaw):
                watch.told.update(names)
                self._report.add("leftOut", names)
                self._report.note(f"Not pulled: {some(names)} ({why})." if why else None)


def _is_all(plan: PullPlan) -> bool:
    return not (plan.batches or plan.waiting or plan.blocked)


def _names(batch: Batch) -> list[str]:
    return [fetch.name for fetch in batch.fetches]
