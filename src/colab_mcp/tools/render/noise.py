"""What logs are full of and a model has no use for: finished bars, installers' steps, padding."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from colab_mcp.tools.render.fold import Fold


class _Rule(NamedTuple):
    cues: tuple[str, ...]
    """A text that has none of these isn't searched."""
    pattern: re.Pattern[str]
    what: str = ""


def _run_of(line: str) -> re.Pattern[str]:
    """Three or more such lines. The group leaves out the last, which says how far things got."""
    return re.compile(rf"^((?:(?:{line})\n+(?=(?:{line})$)){{2,}}+)", re.MULTILINE)


# A bar that shows a measurement, in its description or after its rate, is a result and stays.
_FINISHED_BAR = (
    r"(?:(?!\d(?:\.\d|e-\d|%))[^\n=]){0,120}100%\|[^|\n]*\| *\S+ \[[^,\]\n]*,[^,\]\n]*\] *"
    r"|\d+/\d+ (?:\[=+\] -|━+) \w+ \w+/step *"
)
_INSTALLER_STEP = (
    r"Requirement already satisfied: .{1,300}? \(from .*+"
    r"|Collecting [\w.-]++(?:[\[<>=!~@+].*| [(@].*)?"
    r"| *(?:Downloading|Using cached) \S+ \([\d.]+ ?(?:[kMG]B|bytes)\)"
    r"| +(?:━+|\|█+ *\|) [\d./]+ ?[kMG]B .*| +.{1,200} \.\.\. done"
    r"| +(?:Created wheel for|Stored in directory:|Attempting uninstall:|Uninstalling) .*"
    r"| +(?:Found existing installation:|Successfully uninstalled) .*"
    r"|(?:Get|Hit|Ign):\d+ \w+://.*|Selecting previously unselected package .*"
    r"|\(Reading database .*|Preparing to unpack .*"
    r"|(?:Unpacking|Setting up|Processing triggers for) \S+ \(.{1,200}\) \.\.\."
)
_RULES = (
    _Rule(("100%|", "/step"), _run_of(_FINISHED_BAR), "finished progress bars"),
    _Rule(
        ("Collecting ", "Requirement already", "Get:", "Hit:", "Unpacking "),
        _run_of(_INSTALLER_STEP),
        "lines of an installer's progress",
    ),
    _Rule(
        ("inflating: ", "extracting: "),
        _run_of(r" +(?:inflating|extracting|creating): .*"),
        "lines of unpacked files",
    ),
    # The drawing of a bar, whose figures stand beside it: Keras, pip, and a wide tqdm.
    _Rule((" [===", "━━━"), re.compile(r"(?<=\d)( \[=[=>.]{9,}\](?= - )| [━╸╺]{10,}(?= \d))")),
    _Rule(("━━━",), re.compile(r"^ +([━╸╺]{10,} )(?=\d)", re.MULTILINE)),
    _Rule(("█" * 11,), re.compile(r"100%\|█{10}(█+)\|")),
    # The length of a table's rules, and spaces that pad a line's end.
    _Rule(("───", "━━━"), re.compile(r"[┌┏├┡┣└┗╭╰┬┳┼╇╋┴┻][─━]{3}([─━]+)(?=[┐┓┤┩┫┘┛╮╯┬┳┼╇╋┴┻])")),
    _Rule((" " * 20 + "\n",), re.compile(r"(?<! )( {20,}+)\n")),
)


def folds(text: str, sample: str) -> Iterator[Fold]:
    """`sample` is the part of `text` in which to look for cues."""
    for cues, pattern, what in _RULES:
        if any(cue in sample for cue in cues):
            for match in pattern.finditer(text):
                count = sum(map(bool, match[1].split("\n")))
                yield Fold(*match.span(1), what and f"{count} {what}")
