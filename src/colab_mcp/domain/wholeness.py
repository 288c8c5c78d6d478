"""Whether a checkpoint on the machine is whole.

No trainer says so. The evidence is each file's format, the checkpoint before it, and how the job
or cell that wrote it ended.
"""

import posixpath
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from colab_mcp.domain.checkpoints import WEIGHTS, Group, Listed, pattern
from colab_mcp.domain.project import INCOMPLETE_MARK, Result

# The sizes of these say nothing: each version has its own.
_VARIES = re.compile(r"\.(json|txt|csv|tsv|md|ya?ml|html|svg|png|jpe?g|gif|pdf|wav|mp4|py)$")
_TOGETHER = 2 * 10**9
"""Nanoseconds within which two checkpoints count as written at once, as by several workers."""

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
) -> list[Verdict]:
    """A verdict for each group, of which the oldest comes first.

    `patience_over` names those that have been doubted for so long that they must be finished.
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
        previous = max(earlier, key=lambda old: old.modified, default=None)
        has_successor = bool(each.series) and newest[each.series] is not each
        writer = _writer(each, spans, last_saves)
        if writer in ("running", "unknown") and (has_successor or each.name in patience_over):
            writer = "went on"
        verdicts.append(_judge(each, previous, results, writer))
        if each.series and verdicts[-1].state == "whole":
            before[each.series] = each
    return verdicts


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
    if writer == "well" or any(file.is_log for file in files.values()):
        return Verdict("whole")
    news = {
        name: file for name, file in files.items() if not is_whole_here(file, results.get(name))
    }
    stumps = {name for name, file in news.items() if _is_stump(name, file, results)}
    is_short = _lacks_its_last_file(group)
    if writer in ("running", "badly"):
        # Checkpoints of one run differ by a few bytes. A running job is doubted less.
        least = 0.99 if writer == "badly" else 0.75
        for name, file in news.items():
            size = _earlier_size(name, previous, results.get(name))
            if file.size < size * least and not (file.size and _VARIES.search(name)):
                stumps |= {name} if writer == "badly" or size > 1000 else set()
        is_short |= _is_half_replaced(group, results)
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


def _earlier_size(name: str, previous: Group | None, result: Result | None) -> int:
    if result and result.state == "whole":
        return result.size
    if not (previous and WEIGHTS.search(name)):
        return 0
    sizes = [f.size for other, f in previous.files.items() if pattern(other) == pattern(name)]
    return min(sizes, default=0)


def _weights(group: Group) -> Counter[str]:
    return Counter(pattern(name) for name in group.files if WEIGHTS.search(name))


def _lacks_its_last_file(group: Group) -> bool:
    """Two common formats end with a known file, so even a run's first checkpoint can be judged."""
    names = {posixpath.basename(name) for name in group.files}
    if any(name.endswith(".distcp") for name in names):
        return ".metadata" not in names
    is_trainers = "training_args.bin" in names and "checkpoint-#" in group.series
    return is_trainers and "trainer_state.json" not in names


def _is_half_replaced(group: Group, results: Mapping[str, Result]) -> bool:
    """Whether a checkpoint that is saved over itself has both new weights and old ones."""
    ages = {
        file.modified == results[name].modified
        for name, file in group.files.items()
        if WEIGHTS.search(name) and name in results and results[name].state == "whole"
    }
    return len(ages) == 2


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
