"""A chart's data and labels in a few words."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain

MOST_VALUES = 2_000_000
_DATE = re.compile(r"\d{4}-\d\d(-\d\d|$)")
_MIDNIGHT = re.compile(r"[T ]00:00:00(\.0+)?$")
_TAG = re.compile(r"</?(?:a|b|br|em|i|span|sub|sup)\b[^<>]*>")


class TooLarge(Exception):
    pass


class Columns:
    """Describes the columns of one chart, and raises `TooLarge` once that has been much work."""

    def __init__(self) -> None:
        self._left = MOST_VALUES

    def spend(self, values: int) -> None:
        self._left -= values
        if self._left < 0:
            raise TooLarge

    def extent(self, values: Sequence[object]) -> str:
        """The range of numbers or dates, or else the categories. A grid counts as its cells."""
        self.spend(len(values))
        while values and isinstance(values[0], list):
            rows = [row for row in values if isinstance(row, list)]
            self.spend(sum(map(len, rows)))
            values = list(chain.from_iterable(rows))
        low, high, numbers = math.inf, -math.inf, 0
        words: list[str] = []
        for value in values:
            if isinstance(value, (str, bool)):
                words.append(str(value))
            elif isinstance(value, (int, float)) and -math.inf < value < math.inf:
                numbers += 1
                if value < low:
                    low = value
                if value > high:
                    high = value
        parts = [_range(low, high)] if numbers else []
        if words:
            parts.append(_words(words))
        if missing := len(values) - numbers - len(words):
            parts.append(f"({missing} missing)")
        return " ".join(parts) or "empty"


def _words(words: list[str]) -> str:
    if all(map(_DATE.match, words)):
        return _span(*(_MIDNIGHT.sub("", short(date, 40)) for date in (min(words), max(words))))
    distinct = dict.fromkeys(words)
    return listed(distinct) + (f" ({len(distinct)} distinct)" if len(distinct) > 3 else "")


def _span(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def _range(low: float, high: float) -> str:
    """Six digits, unless they would pass ends that differ off as one value."""
    digits = 15 if low != high and f"{low:.6g}" == f"{high:.6g}" else 6
    return _span(_figure(low, digits), _figure(high, digits))


def _figure(number: float, digits: int) -> str:
    is_whole = abs(number) < 1e15 and number == int(number)
    return str(int(number)) if is_whole else f"{number:.{digits}g}"


def listed(names: Iterable[object], most: int = 3) -> str:
    """The first few, with dots if there are more."""
    first = [name for name, _ in zip(names, range(most + 1), strict=False)]
    return "/".join(short(name, 24) for name in first[:most]) + "/..." * (len(first) > most)


def short(label: object, most: int = 60) -> str:
    """A title or a name in `most` bytes. Both libraries also take lines, or `{"text"}`."""
    if isinstance(label, dict):
        label = label.get("text")
    if isinstance(label, list):
        label = " ".join(line[:400] for line in label[:5] if isinstance(line, str))
    if not isinstance(label, (str, int, float)):
        return ""
    text = " ".join(_TAG.sub(" ", str(label)[:400]).split()).encode(errors="replace")
    return (text if len(text) <= most else text[: most - 3] + b"...").decode(errors="ignore")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
