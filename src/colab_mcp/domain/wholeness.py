"""Whether a checkpoint on the machine is whole.

No trainer says so. The evidence is each file's format, the checkpoint before it, and how the job
or cell that wrote it ended. A run's first checkpoint has none before it, so it is whole only once
its format or its writer's going on shows that.
"""

import math
import posixpath
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from colab_mcp.domain.checkpoints import WEIGHTS, Group, Listed, pattern
from colab_mcp.domain.project import INCOMPLETE_MARK, Result

# The sizes of these say little: each version has its own.
_VARIES = re.compile(r"\.(json|txt|csv|tsv|md|ya?ml|html|svg|png|jpe?g|gif|pdf|wav|mp4|py)$")
_TOGETHER = 2 * 10**9
"""Nanoseconds within which two checkpoints count as written at once, as by several workers."""
_RIGHT_AFTER = 30 * 10**9
"""A failure within so many nanoseconds of a checkpoint may have cut it off."""
_TINY = 1000
"""A file of so few bytes, such as a score or a step's number, changes in size for no reason."""

_Writer = Literal["running", "well", "badly", "went on", "unknown"]
"""How the job or cell that wrote something ended. One that went on has saved more since."""


class Span(NamedTuple):
    """When a job or a cell ran, in nanoseconds by the machine's clock."""

    began: int
    ended: int
    how: Literal["running", "well", "badly"]


class Verdict(NamedTuple):
    state: Literal["whole", "open", "doubted", "part"]
    """An open one is being written. A doubted one looks unfinished, and its job is running."""
    stumps: frozenset[str] = frozenset()
    """The files that were cut off."""


def judge(
    groups: Sequence[Group],
    results: Mapping[str, Result],
    spans: Sequence[Span],
    patience_over: Collection[str] = (),
    firsts: Collection[Group] = (),
) -> list[Verdict]:
    """A verdict for each group, of which the oldest comes first.

    `patience_over` names those that have been doubted for so long that they must be finished.
    `firsts` is what `first_saves` gave for an earlier listing.
    """
    at_home = _whole_at_home(results)
    before: dict[str, Group] = {}
    newest = {each.series: each for each in groups}
    last_saves: dict[tuple[Span | None, str], int] = {}
    for each in (each for each in groups if each.series):
        span = _span_of(each, spans)
        last_saves[span, each.series] = last_saves[span, ""] = each.modified
    verdicts = []
    for each in groups:
        home = at_home.get(each.series, [])
        place = bisect_right(home, each.modified, key=lambda old: old.modified)
        earlier = home[max(place - 1, 0) : place]
        earlier += [before[each.series]] if each.series in before else []
        earlier += [first for first in firsts if not earlier and _succeeds(each, first, spans)]
        previous = max(earlier, key=lambda old: old.modified, default=None)
        has_successor = bool(each.series) and newest[each.series] is not each
        writer = _writer(each, spans, last_saves)
        if writer in ("running", "unknown") and (has_successor or each.name in patience_over):
            writer = "went on"
        verdict = _judge(each, previous, results, writer)
        span = _span_of(each, spans)
        if verdict.state == "whole" and _is_unproven(each, previous, writer, span):
            verdict = Verdict("doubted" if writer == "running" else "part")
        has_failed = span and span.how == "badly"
        if verdict.state == "whole" and has_failed and (stumps := _shrunk(each, results)):
            verdict = Verdict("part", stumps)
        if each.series and verdict.state == "whole":
            before[each.series] = each
        verdicts.append(verdict)
    return verdicts


def first_saves(
    known: Collection[Group],
    groups: Sequence[Group],
    verdicts: Sequence[Verdict],
    spans: Sequence[Span],
) -> list[Group]:
    """The doubted checkpoint that a job began each series with, as far as it was ever seen.

    The job may delete it or save over it, and it is still what the next is compared with.
    """
    firsts = {first.series: first for first in known}
    for each, verdict in zip(groups, verdicts, strict=True):
        if each.series and verdict.state == "doubted":
            first = firsts.get(each.series)
            firsts[each.series] = first if first and _succeeds(each, first, spans) else each
    return list(firsts.values())


def _succeeds(group: Group, first: Group, spans: Sequence[Span]) -> bool:
    """Whether it is a later save by the same job, and not the same save with more files."""
    if group.series != first.series or group.modified <= first.modified:
        return False
    has_only_grown = first.files.items() <= group.files.items()
    return not has_only_grown and _span_of(group, spans) == _span_of(first, spans)


def _is_unproven(group: Group, previous: Group | None, writer: _Writer, span: Span | None) -> bool:
    """Whether a checkpoint that shows no fault may still have been cut off."""
    if not (group.series and span) or _has_its_last_file(group):
        return False
    if writer == "running":  # It has no file open, but may be between two.
        return not (previous or group.stands_alone)
    if writer != "badly" or span.ended - group.modified > _RIGHT_AFTER:
        return False
    if not previous:
        return not (group.stands_alone and group.files[group.name].has_end)
    # A rerun that maps its file into memory gives it the full size before it writes a byte.
    sizes = {
        (pattern(name), file.size)
        for name, file in previous.files.items()
        if name not in group.files or file.modified >= span.began
    }
    return any(
        WEIGHTS.search(name) and not file.has_end and (pattern(name), file.size) not in sizes
        for name, file in group.files.items()
    )


def _shrunk(group: Group, results: Mapping[str, Result]) -> frozenset[str]:
    """Files that go with no weights, and are shorter than their whole result at home."""
    return frozenset(
        name
        for name, file in group.files.items()
        if (old := results.get(name)) and old.state == "whole" and not _weights(group)
        if _may_be_cut(file, old.size * 0.99) and not file.is_log
    )


def outlives(group: Group, name: str, size: int, modified: int, spans: Sequence[Span]) -> bool:
    """Whether the file at home, of that size and time, must be kept when this version comes.

    It must if it is an earlier run's, and this one may have been cut off. The worse its run went,
    the less of a loss in size it takes. Even a run that ended well may have hidden a crash.
    """
    file = group.files[name]
    around = [span for span in spans if span.began <= file.modified <= span.ended]
    hows = {span.how for span in around}
    if hows == {"well"}:
        least = size / 2 if size > _TINY else min(size, 1)
        if WEIGHTS.search(name) and size > _TINY:  # The shell may have outlived its trainer.
            return _may_be_cut(file, least)
    elif "badly" in hows:
        least = math.inf
    else:
        least = size * (0.75 if WEIGHTS.search(name) else 0.99)
    began = max((span.began for span in around), default=file.modified)
    return modified < began and _may_be_cut(file, least)


def _may_be_cut(file: Listed, least: float) -> bool:
    return 0 <= file.size < least and not (file.has_end or file.link)


def _judge(
    group: Group, previous: Group | None, results: Mapping[str, Result], writer: _Writer
) -> Verdict:
    files = group.files
    flaws = {file.flaw for file in files.values()}
    if flaws & {"open", "unread"}:
        return Verdict("open")
    if flaws & {"large", "unreadable"} or (
        group.series and all(f.is_folder for f in files.values())
    ):
        return Verdict("part")
    if any(file.is_log for file in files.values()):
        return Verdict("whole")
    if writer == "well":  # A shell that went on after its trainer was killed ends well too.
        cut = frozenset(
            name
            for name, file in files.items()
            if (file.flaw == "cut" and not _VARIES.search(name)) or _is_emptied(name, file, results)
        )
        return Verdict("part" if cut or _has_its_last_file(group) is False else "whole", cut)
    news = {
        name: file for name, file in files.items() if not is_whole_here(file, results.get(name))
    }
    stumps = {name for name, file in news.items() if _is_stump(name, file, results)}
    stumps |= {name for name, file in news.items() if _is_emptied(name, file, results)}
    is_short = _has_its_last_file(group) is False
    is_short |= bool(group.series) and not any(file.size or file.link for file in files.values())
    if writer != "went on":
        # Checkpoints of one run differ by a few bytes. Only a failed one is held to that.
        least = 0.99 if writer == "badly" else 0.75
        for name, file in news.items():
            size = _earlier_size(name, previous, results.get(name))
            varies = _VARIES.search(name) and file.size > (size / 10 if writer == "badly" else 0)
            is_sound = varies or (writer == "unknown" and (file.has_end or not group.series))
            if 0 <= file.size < size * least and not is_sound:
                stumps |= {name} if writer == "badly" or size > _TINY else set()
    if writer in ("running", "badly"):
        is_short |= bool(previous and _is_half_replaced(group, previous))
    if previous and writer != "went on" and (news or writer == "badly"):
        is_short |= group.shape < previous.shape or bool(_weights(previous) - group.shape)
    if not (stumps or is_short):
        return Verdict("whole")
    return Verdict("doubted" if writer == "running" else "part", frozenset(stumps))


def _span_of(group: Group, spans: Sequence[Span]) -> Span | None:
    """Any of those that ran then may have written it, so one that failed counts first."""
    around = (span for span in spans if span.began <= group.modified <= span.ended)
    return max(around, key=lambda span: (span.how == "badly", span.began), default=None)


def _writer(
    group: Group, spans: Sequence[Span], last_saves: Mapping[tuple[Span | None, str], int]
) -> _Writer:
    """`last_saves` has when each span last saved a checkpoint of each series, or with "" of any."""
    at = group.modified
    if not (span := _span_of(group, spans)):
        return "unknown"
    if span.how == "badly":
        has_sibling = bool(group.series) and last_saves[span, group.series] > at
        return (
            "went on" if has_sibling or last_saves.get((span, ""), 0) > at + _TOGETHER else "badly"
        )
    is_running = any(each.how == "running" and each.began <= at for each in spans)
    return "running" if is_running else "well"


def is_whole_here(file: Listed, result: Result | None) -> bool:
    return bool(result and result.state == "whole" and result.digest == file.digest)


def _is_stump(name: str, file: Listed, results: Mapping[str, Result]) -> bool:
    """By its format; or by an earlier verdict, since a restart forgets how cells ended."""
    copy = results.get(name + INCOMPLETE_MARK)
    return file.flaw == "cut" or bool(copy and copy.digest == file.digest)


def _is_emptied(name: str, file: Listed, results: Mapping[str, Result]) -> bool:
    return bool(WEIGHTS.search(name)) and file.size == 0 < _earlier_size(
        name, None, results.get(name)
    )


def _earlier_size(name: str, previous: Group | None, result: Result | None) -> int:
    if result and result.state == "whole":
        return result.size
    if not (previous and WEIGHTS.search(name)):
        return 0
    sizes = [f.size for other, f in previous.files.items() if pattern(other) == pattern(name)]
    return min(sizes, default=0)


def _weights(group: Group) -> Counter[str]:
    return Counter(pattern(name) for name in group.files if WEIGHTS.search(name))


def _has_its_last_file(group: Group) -> bool | None:
    """Two common formats end with a known file. None for any other."""
    names = {posixpath.basename(name) for name in group.files}
    if any(name.endswith(".distcp") for name in names):
        return ".metadata" in names
    is_trainers = "training_args.bin" in names and "checkpoint-#" in group.series
    return "trainer_state.json" in names if is_trainers else None


def _is_half_replaced(group: Group, previous: Group) -> bool:
    """Whether a checkpoint that is saved over itself has the weights of two saves.

    Either some are as they were; or, if a save came in between, the one that is written last is
    older than the one that is written first.
    """
    times = sorted(
        (old.modified, group.files[name].modified)
        for name, old in previous.files.items()
        if WEIGHTS.search(name) and name in group.files
    )
    if not (news := [now for then, now in times if now != then]):
        return False
    return len(news) < len(times) or news[-1] < news[0] - _TOGETHER


def _whole_at_home(results: Mapping[str, Result]) -> dict[str, list[Group]]:
    """By series, the oldest first. The machine may have deleted them by now."""
    groups: dict[str, Group] = {}
    for name, result in results.items():
        if result.series and result.state == "whole":
            each = groups.setdefault(result.checkpoint, Group(result.checkpoint, result.series))
            each.files[name] = Listed(result.digest, result.size, result.modified)
    by_series: dict[str, list[Group]] = {}
    for each in sorted(groups.values(), key=lambda each: each.modified):
        by_series.setdefault(each.series, []).append(each)
    return by_series
