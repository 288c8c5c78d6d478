"""Our own words to the user. They go to stderr, since stdout is for what was asked for."""

import select
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


def plain(text: str) -> str:
    """Commands and file names come from elsewhere, and must not steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(text: str) -> None:
    with suppress(OSError):
        print(f"colab-mcp: {plain(text)}", file=sys.stderr, flush=True)


def can_ask() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def agrees(question: str) -> bool:
    """Anything but a yes is a no, a second Ctrl-C included."""
    try:
        print(f"\ncolab-mcp: {question} [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return False


def pause(until: str) -> None:
    """With no terminal nobody could answer, so it goes straight on."""
    if can_ask():
        say(f"Press Enter {until}.")
        sys.stdin.readline()


@contextmanager
def progress(doing: str) -> Iterator[Callable[[str], None]]:
    """One line that shows what is going on, and is then erased. In a pipe it shows nothing."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(doing)) as line:
        yield lambda news: line.update(Text(f"{doing}: {plain(news)}"))


def has_input() -> bool:
    """Whether something was piped in. It never waits."""
    with suppress(OSError, ValueError):
        is_ready = not sys.stdin.isatty() and select.select([sys.stdin], [], [], 0)[0]
        return bool(is_ready and sys.stdin.buffer.read(1))
    return False
