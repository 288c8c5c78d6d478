"""What the kernel and the bridge tell each other about a cell. Both ends run this code."""

import hashlib
import re

LINES = {
    "timeout": "was stopped at its time limit",
    "stopped": "was interrupted",
    "usage": "failed, because a magic did",
    "shell": "failed, because its last shell command gave exit code {}",
    "raised": "failed with {}",
    "releasing": "is releasing this machine, at {}",
    "ended": "ran to its end",
    "kept": "couldn't release this machine",
}
"""All that the kernel ever adds to a cell's output. Most cells get none of it."""
ABOUT_A_RELEASE = ("releasing", "kept")

_LINE = re.compile(r"colab-mcp: cell (\d+) (.*)\.")
# The check for a line's start comes second, since a pattern that starts with text is found faster.
_NO_FOLDER = r"""\[(?<!.\[)Errno \d+\] .*: ['"].*"""
_BARE_CD = r"\A\s*(?:%%(?:capture|time)\b.*\n\s*|%time[ \t]+)?cd\b"
# A pattern for the source, and one for what that magic prints when it fails.
_QUIET_FAILURES = [
    # It goes on to print the folder that it stays in.
    (rf"(?m)^[ \t]*%(?:cd|pushd)\b|{_BARE_CD}", rf"{_NO_FOLDER}\n/"),
    (r"(?m)^[ \t]*%?cd[ \t]+-q\b", _NO_FOLDER),
    (r"\A\s*%%", r"\ACouldn't find program: '"),
]


def digest(source: str) -> str:
    """Identifies a cell's source, whatever the page did to its white space."""
    return hashlib.sha256("".join(source.split()).encode(errors="replace")).hexdigest()[:16]


def line(count: int, kind: str, detail: str = "") -> str:
    return f"colab-mcp: cell {count} {LINES[kind].format(detail)}."


def read_line(text: str) -> tuple[int, str, str] | None:
    """The count, kind and detail that `line` was given."""
    if found := _LINE.fullmatch(text):
        for kind, words in LINES.items():
            if said := re.fullmatch(words.format("(.+)"), found[2]):
                return int(found[1]), kind, "".join(said.groups())
    return None


def magic_failed(source: str, stdout: str) -> bool:
    """`%cd` and `%%script` only print their failure, so not even the kernel is told of it."""
    return any(re.search(a, source) and re.search(b, stdout) for a, b in _QUIET_FAILURES)
