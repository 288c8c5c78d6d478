"""Where the new part of a stream starts, given what was seen of it before.

A stream grows and redraws its last lines. The page may also keep only a window of its last lines,
with or without a notice above them, so that two looks overlap in the middle or not at all.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

WINDOW_LINES = 5000
_NOTICE = re.compile(r"Streaming output truncated to the last \d+ lines\.\n")
# Nested progress bars redraw lines that were already complete.
_REDRAWN_LINES = 10
_SLICE = 1 << 20


class Resume(NamedTuple):
    offset: int
    """Where the new text starts, counted through the pieces that were given."""
    after_gap: bool = False
    """Whether lines may have gone by unseen before it."""


def resume(pieces: Sequence[str], seen: Sequence[str]) -> Resume:
    """Both are one stream's texts in order, as other outputs have split it."""
    same = 0
    while same < min(len(pieces), len(seen)) and pieces[same] == seen[same]:
        same += 1
    skipped = sum(map(len, pieces[:same]))
    text, old = "".join(pieces[same:]), "".join(seen[same:])
    if not text or not old:
        return Resume(skipped)
    # The window may be that of one piece, or of the whole stream.
    start, old_start = _window_start(text, old), _window_start(old, text)
    if start or _is_full(pieces[same : same + 1]) or _is_full(pieces):
        offset, after_gap = _slide(text[start:], old[old_start:])
        return Resume(skipped + start + offset, after_gap)
    if (old_start or _is_full([old])) and not text.startswith(old[:_SLICE]):
        # One of the page's replies may be whole although the one before it was a window.
        old = old[old_start:]
        start = max(text.find(old[: old.rfind("\n") + 1]), 0)
    return Resume(skipped + start + _first_change(text[start:], old))


def _window_start(text: str, other: str) -> int:
    """The end of the page's notice, if nothing but what both texts share comes before it."""
    shared = _common_length(text, other)
    # A notice that both have is at most a window above the place where they part.
    notices = _NOTICE.finditer(text, max(shared - _SLICE, 0), shared + 100)
    return max((notice.end() for notice in notices if notice.start() <= shared), default=0)


def _is_full(pieces: Sequence[str]) -> bool:
    """Whether these have a window's number of lines, however an unfinished line is counted."""
    lines = 0
    for piece in pieces:
        for start in range(0, len(piece), _SLICE):
            lines += piece.count("\n", start, start + _SLICE)
            if lines > WINDOW_LINES + 1:
                return False
    return lines >= WINDOW_LINES - 1


def _slide(text: str, old: str) -> Resume:
    """Line up the end of `old` with the start of `text`, overlapping as much as they can."""
    *old_lines, unfinished = old.rsplit("\n", WINDOW_LINES + 1)
    lines = text.split("\n", len(old_lines))[:-1]
    # With a character for each distinct line, runs of lines compare as short strings.
    letters: dict[str, str] = {}
    before, after = (
        "".join([letters.setdefault(line, chr(len(letters))) for line in each])
        for each in (old_lines, lines)
    )
    shift = _least_shift(before, after)
    if len(before) - shift <= _REDRAWN_LINES:
        settled = before[:-_REDRAWN_LINES]
        if (looser := _least_shift(settled, after)) < len(settled) - _REDRAWN_LINES:
            before, shift = settled, looser
    offset = _first_change(text, "\n".join([*old_lines[shift:], unfinished]))
    # An overlap proves nothing if it is empty, or if its latter half was printed before as well.
    latter_half = before[(shift + len(before)) // 2 :]
    return Resume(offset, not latter_half or before.find(latter_half) < before.rfind(latter_half))


def _least_shift(before: str, after: str) -> int:
    return next(shift for shift in range(len(before) + 1) if after.startswith(before[shift:]))


def _first_change(text: str, old: str) -> int:
    """The end of what they share if one only extends the other, else the changed line's start."""
    same = _common_length(text, old)
    return same if same in (len(text), len(old)) else text.rfind("\n", 0, same) + 1


def _common_length(text: str, old: str) -> int:
    same, step, most = 0, _SLICE, min(len(text), len(old))
    while step and same < most:
        end = min(same + step, most)
        if text.startswith(old[same:end], same):
            same = end
        else:
            step = (end - same) // 2
    return same
