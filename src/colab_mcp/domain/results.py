"""What a pull fetches and in which order, and what a new machine gets back.

Two rules hold. A restore gives what the old machine had, as far as it came home, and no part of a
checkpoint. And the only copy of a whole result is replaced by nothing but its whole successor.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from colab_mcp.domain.checkpoints import (
    NO_MODEL,
    Group,
    Listed,
    group,
    is_a_model,
    is_later_step,
    numbers,
)
from colab_mcp.domain.project import CONFLICT_MARK, INCOMPLETE_MARK, Result
from colab_mcp.domain.reconcile import PULL, PULL_CODE, Synced, Version, reconcile
from colab_mcp.domain.wholeness import Span, Verdict, is_whole_here, judge

_ONE_SAVE = 60 * 10**9
"""Nanoseconds within which a checkpoint's new file counts as a late part of it."""

_SAMPLE = re.compile(r"\.(png|jpe?g|gif|svg|pdf|html|wav|mp[34]|csv|tsv)$")


class Fetch(NamedTuple):
    name: str
    home: str
    replaces: Version
    kind: Literal["result", "code", "copy"]
    """Code is the project's own file. A copy is only for a person to look at."""


@dataclass
class Batch:
    """Files that replace their earlier versions all together, or not at all."""

    group: Group
    verdict: Verdict
    fetches: list[Fetch]
    is_superseded: bool


@dataclass
class Home:
    """What a pull needs to know of the local folder."""

    versions: Mapping[str, Version]
    """Of each of `places`."""
    synced: Mapping[str, Synced]
    """For the names that are no results yet."""
    project: Collection[str] = ()
    """The project's own files."""
    code: Collection[str] = ()
    """Those of them that stay so, even if the machine changes them."""
    others: Collection[tuple[str, str]] = ()
    """The names and checksums of results that another tab's machine has made."""


@dataclass
class PullPlan:
    batches: list[Batch] = field(default_factory=list)
    """In the order to fetch them."""
    found: list[Fetch] = field(default_factory=list)
    """Here already, though not recorded so."""
    waiting: list[str] = field(default_factory=list)
    """Being written, or part of a checkpoint that is."""
    blocked: list[str] = field(default_factory=list)
    """With no place here."""


def places(name: str, digest: str, result: Result | None) -> list[str]:
    """Where a result is here, and where it may have to go."""
    beside = name + CONFLICT_MARK
    own = result.home if result and result.home else name
    return [own, name, beside, f"{beside}-{digest[:8]}", name + INCOMPLETE_MARK]


def written_anew(
    groups: Sequence[Group], results: Mapping[str, Result], here: Mapping[str, Version]
) -> list[str]:
    """Results that were deleted here, and that a run has saved again, if with the same bytes."""
    return [
        name
        for each in groups
        for name, file in (each.files | each.pointers).items()
        if (result := results.get(name)) and result.digest == file.digest and not result.link
        if result.modified not in (0, file.modified) and here.get(result.home or name) is None
    ]


def unrestored(
    results: Mapping[str, Result], here: Mapping[str, Version], machine: str | None
) -> set[str]:
    """The results that this machine never got, so that none of its files succeeds them."""
    restored = restorable(results, here)
    return {
        name
        for name, result in results.items()
        if result.machine != machine and name not in restored and not result.link
        if result.is_current or result.state == "unrestored"
    }


def plan_pull(
    groups: Sequence[Group], verdicts: Sequence[Verdict], results: Mapping[str, Result], home: Home
) -> PullPlan:
    plan = PullPlan()
    whole = [
        each for each, verdict in zip(groups, verdicts, strict=True) if verdict.state == "whole"
    ]
    newest = {each.series: each for each in whole}
    for each, verdict in zip(groups, verdicts, strict=True):
        fetches = []
        for name, file in (each.files | each.pointers).items():
            if file.flaw in ("open", "unread"):
                plan.waiting.append(name)
            elif file.flaw in ("", "cut"):
                is_pointer = name in each.pointers
                fetches += _plan_file(plan, name, file, verdict, is_pointer, results, home)
        if fetches:
            is_superseded = bool(each.series) and newest.get(each.series, each) is not each
            plan.batches.append(Batch(each, verdict, fetches, is_superseded))
    # The series that has waited longest goes first, so a busy one can't starve the others.
    latest: dict[str, int] = {}
    for name, result in results.items():
        if result.state == "whole":
            latest[result.series or name] = max(
                latest.get(result.series or name, 0), result.modified
            )
    plan.batches.reverse()
    plan.batches.sort(
        key=lambda batch: (
            batch.is_superseded,
            latest.get(batch.group.series or batch.group.name, 0),
            not batch.group.series,
        )
    )
    return plan


def _plan_file(
    plan: PullPlan,
    name: str,
    file: Listed,
    verdict: Verdict,
    is_pointer: bool,
    results: Mapping[str, Result],
    home: Home,
) -> list[Fetch]:
    result, here = results.get(name), home.versions.get
    own, _, beside, unique, incomplete = places(name, file.digest, result)
    is_recorded = bool(result and result.digest == file.digest)
    if here(name) == file.digest or (here(name) is None and not is_recorded):
        own = name
    last = Synced(result.digest, "down") if result else home.synced.get(name)
    is_own = name in home.project
    if (own, here(own)) in home.others or not (result or is_own or here(own)):
        last = None
    policy = PULL_CODE if is_own else PULL
    lasts = {name: last} if last else {}
    action = reconcile(lasts, {name: file.digest}, {name: here(own)}, policy).actions[name]

    def fetch(place: str, kind: Literal["result", "code", "copy"]) -> list[Fetch]:
        if here(place) == file.digest:
            plan.found.append(Fetch(name, place, file.digest, kind))
            return []
        return [Fetch(name, place, here(place), kind)]

    def is_free(place: str) -> bool:
        copy = results.get(place)
        return here(place) in (None, file.digest, copy and copy.digest)

    if action == "nothing":
        is_noted = is_recorded and result and result.home == own and result.is_current
        return [] if is_noted or name in home.project else fetch(own, "result")
    if action == "keep" or (file.is_folder and here(own) is not None):
        return []
    if here(own) == "":  # A folder is in the way.
        plan.blocked.append(name)
        return []
    # What is here may be a whole first checkpoint that counts as a part, so that is kept too.
    is_replacing = here(own) is not None
    if verdict.state != "whole" and (is_replacing or is_pointer or name in verdict.stumps):
        if verdict.state != "part":
            plan.waiting.append(name)
            return []
        if (copy := results.get(incomplete)) and copy.digest == file.digest:
            return []
        action, beside = "keep both", incomplete
    if action == "copy":
        return fetch(own, "code" if name in home.code else "result")
    kind: Literal["result", "copy"] = "copy" if is_own or beside == incomplete else "result"
    if place := next(filter(is_free, (beside, unique)), None):
        return fetch(place, kind)
    plan.blocked.append(name)
    return []


def review(
    groups: Sequence[Group],
    verdicts: Sequence[Verdict],
    results: Mapping[str, Result],
    project: Collection[str],
) -> dict[str, Result]:
    """The records that change, now that more is known of which checkpoints are whole here."""
    changes = {}
    for each, verdict in zip(groups, verdicts, strict=True):
        files = each.files | each.pointers
        known = {n: results[n] for n in files if n in results and results[n].is_current}
        same = {name for name, result in known.items() if result.digest == files[name].digest}
        missing = [name for name in each.files if name not in same and name not in project]
        if verdict.state == "whole" and not missing:
            for name in same:
                label, series = (each.name, each.series) if name in each.files else ("", "")
                changes[name] = known[name]._replace(
                    state="whole", modified=files[name].modified, checkpoint=label, series=series
                )
        elif known and not any(known[n].state == "whole" for n in missing if n in known):
            # It looked whole between two of its files. One that gains a file much later still is.
            saved = max(result.modified for result in known.values())
            if not missing or any(files[name].modified - saved < _ONE_SAVE for name in missing):
                changes |= {n: known[n]._replace(state="part") for n in same if n in each.files}
    return {name: result for name, result in changes.items() if result != results[name]}


def sorted_out(results: Mapping[str, Result]) -> dict[str, Result]:
    """Results of which only the files are known, with their checkpoints and states."""
    groups = group({name: Listed(r.digest, r.size, r.modified) for name, r in results.items()})
    parts = {name: result._replace(state="part") for name, result in results.items()}
    return parts | review(groups, judge(groups, {}, []), parts, ())


def retire(
    groups: Sequence[Group],
    results: Mapping[str, Result],
    here: Mapping[str, Version],
    is_pulled: Callable[[str], bool],
    *,
    is_all_home: bool,
    spans: Sequence[Span],
) -> dict[str, Result]:
    """The records of what the machine has deleted, once a new machine can do without it.

    A result of an earlier `pull` isn't listed, whether it was deleted or not.
    """
    listed = {name for each in groups for name in (*each.files, *each.pointers)}
    # On a slow link, the machine may have deleted a successor too by the time that it is home.
    intact = restorable(results, here)
    newest = {result.series: result for result in intact.values()}
    whole = {
        each.name
        for each in groups
        if all(is_whole_here(file, results.get(name)) for name, file in each.files.items())
    }
    unfinished = {each.series for each in groups if each.name not in whole}
    is_busy = any(span.how == "running" for span in spans)
    changes = {}
    for name, result in results.items():
        if name in listed or not result.is_current or not is_pulled(name):
            continue
        successor = newest.get(result.series) if result.series else None
        is_later = successor and successor.modified >= result.modified
        later = successor.checkpoint if successor and is_later else result.checkpoint
        has_successor = later != result.checkpoint
        is_a_later_runs = bool(successor) and any(
            result.modified < span.began <= newest[result.series].modified for span in spans
        )
        is_rotated = is_later_step(later, result.checkpoint, is_a_later_runs=is_a_later_runs)
        # One that the user has changed at home may never have been restored.
        if is_rotated and (name in intact or result.state != "whole"):
            changes[name] = result._replace(state="rotated")
        elif (
            has_successor
            or (result.series and result.checkpoint in whole)
            # A running trainer may delete its checkpoint before it writes the next.
            or (is_all_home and not (result.series and (is_busy or result.series in unfinished)))
        ):
            changes[name] = result._replace(state="retired")
    return changes


def restorable(results: Mapping[str, Result], here: Mapping[str, Version]) -> dict[str, Result]:
    """What a new machine gets, the oldest first. `here` has the version at each one's home."""
    whole = {name: result for name, result in results.items() if result.state == "whole"}
    lost = {n for n, r in whole.items() if here.get(r.home) != r.digest and not r.link}
    broken = {whole[name].checkpoint for name in lost if whole[name].series}
    names = [name for name in whole.keys() - lost if whole[name].checkpoint not in broken]
    names.sort(key=lambda name: (whole[name].modified, numbers(name), name))
    return {n: whole[n] for n in names if not whole[n].link or _leads_to(n, whole[n].link, names)}


def _leads_to(link: str, target: str, names: Collection[str]) -> bool:
    """Nobody can delete a link that isn't here, so it goes with what it leads to."""
    path = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
    return any(f"{name}/".startswith(f"{path}/") for name in names)


def newest_checkpoint(results: Mapping[str, Result]) -> str | None:
    """Of those that `restorable` gave, by its name here. One with a model's weights comes first."""
    names = [
        name
        for name, result in results.items()
        if result.series and not (_SAMPLE.search(name) or NO_MODEL.search(name))
    ]
    if not (names := [name for name in names if is_a_model(name)] or names):
        return None
    name, result = names[-1], results[names[-1]]
    return (result.home or name) if result.checkpoint == name else result.checkpoint
