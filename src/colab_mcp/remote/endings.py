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
    "waiting": "asked for a release, which waits for the bridge to fetch results; call unassign in "
    "a cell again to release without them",
    "ended": "ran to its end",
    "kept": "couldn't release this machine",
}
"""All that the kernel ever adds to a cell's output. Most cells get none of it."""
ABOUT_A_RELEASE = ("releasing", "waiting", "kept")

_LINE = re.compile(r"colab-mcp: cell (\d+) (.*)\.")


def digest(source: str) -> str:
    """Identifies a cell's source, whatever the page did to white space that has no meaning."""
    lines = [line for line in source.splitlines() if line.strip()]
    indents = [len(line) - len(line.lstrip()) for line in lines]
    levels = {indent: level for level, indent in enumerate(sorted(set(indents)))}
    shape = [(levels[n], "".join(line.split())) for n, line in zip(indents, lines, strict=True)]
    return hashlib.sha256(ascii(shape).encode()).hexdigest()[:16]


def line(count: int, kind: str, detail: str = "") -> str:
    return f"colab-mcp: cell {count} {LINES[kind].format(detail)}."


def read_line(text: str) -> tuple[int, str, str] | None:
    """The count, kind and detail that `line` was given."""
    if found := _LINE.fullmatch(text):
        for kind, words in LINES.items():
            if said := re.fullmatch(words.format("(.+)"), found[2]):
                return int(found[1]), kind, "".join(said.groups())
    return None


def magic_has_failed(source: str, stdout: str) -> bool:
    """`%%script` and `%prun` only print that, so not even the kernel is told of it."""
    if "%prun" in source and "*** SystemExit exception caught in code being profiled." in stdout:
        return True
    return source.lstrip().startswith("%%") and stdout.startswith("Couldn't find program: '")
