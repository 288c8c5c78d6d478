"""Gitignore patterns as regular expressions, which the Colab machine can use with no library."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json

Rule = tuple[str, bool, bool]
"""An expression; whether it isn't a negation; and whether it is for the path or only its end."""

# Git knows POSIX's classes, as in `[[:digit:]]`, and pathspec doesn't. These occur in file names.
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": " \t",
    "digit": "0-9",
    "lower": "a-z",
    "space": " \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


def filters(include: Sequence[str] = (), exclude: Sequence[str] = ()) -> Json:
    """An agent's patterns, as `colab_mcp.remote.selection` takes them."""
    return {
        "include": translated(include),
        "exclude": translated(exclude),
        "named": [rule for line in include for rule in _named_by(line.strip())],
    }


def translated(lines: Sequence[str]) -> list[Rule]:
    return [_given(line) for line in lines]


def gitignore(lines: Iterable[str]) -> list[Rule]:
    rules = []
    for line in lines:
        with suppress(ValueError):  # Git skips comments and bad patterns too.
            rules.append(_rule(line))
    return rules


def _named_by(line: str) -> Iterator[Rule]:
    """The entry that it ends in and the folders on the way, but for those behind a wildcard."""
    segments = re.sub(r"^\./", "/", line).rstrip("/").split("/")
    for count, segment in enumerate(segments if not line.startswith("!") else (), 1):
        if segment and segment[0] not in "*?[":
            path = "/".join(segments[:count]).removeprefix("/")
            with suppress(ValueError):
                yield _rule(f"/{path}" if len(segments) > 1 else path)


def _given(line: str) -> Rule:
    if ".." in line.strip().removeprefix("!").split("/"):
        raise BridgeError(
            f"{line!r} can match nothing: a pattern is for what is inside the folder."
        )
    try:
        return _rule(re.sub(r"^(!?)\./", r"\1/", line.strip()))
    except ValueError:
        raise BridgeError(
            f"{line!r} is not a gitignore pattern, such as `*.pt`, `out/` or `!out/tmp/`."
        ) from None


def _rule(line: str) -> Rule:
    """It matches an entry itself, never what is below it; a folder's name ends in a slash."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    line = unicodedata.normalize("NFC", line if line.endswith("\\ ") else line.rstrip())
    body = line.removeprefix("!")
    if line.startswith("#") or not body.strip("/"):
        raise ValueError(line)
    is_anchored = "/" in body.rstrip("/")
    # `a/**` stands for each entry below `a`, and not for `a`.
    body = re.sub(r"(^|/)\*\*(/?)$", r"\1**/*\2", body)
    body = re.sub(r"\[:(\w+):\]", lambda found: _CLASSES.get(found[1], found[0]), body)
    source, _ = GitIgnoreSpecPattern.pattern_to_regex("/" + body.removeprefix("/"))
    if source is None:
        raise ValueError(line)
    # pathspec marks the slash after a matched folder with a group, and lets anything follow it.
    source = re.sub(r"\(\?P<\w+>/\)", "/$", source)
    source = source[1:] if source.startswith("^") else f".*{source}"
    try:
        re.compile(source)
    except re.error:
        raise ValueError(line) from None
    return source, not line.startswith("!"), is_anchored
