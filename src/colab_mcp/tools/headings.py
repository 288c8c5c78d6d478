"""The line that stands for a text cell in an outline: what a reader sees, without the markup."""

import re
from functools import cache
from html.parser import HTMLParser
from typing import TYPE_CHECKING

from colab_mcp.domain.cells import without_embedded_files

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_READ_CHARACTERS = 4000
_LONGEST = 80
_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_ENDS_A_LINE = _HEADINGS | {"p", "div", "li", "tr", "br", "pre"}


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.heading = ""
        self.text = ""
        self.pictures = ""
        self._heading_start: int | None = None
        self._is_hidden = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._is_hidden = tag in ("style", "script")
        self.text += "\n" if tag in _ENDS_A_LINE else " " if tag in ("td", "th") else ""
        if tag in _HEADINGS:
            self._heading_start = len(self.text)
        elif tag == "img":
            alt = dict(attrs).get("alt")
            self.pictures += f"[image: {alt}]\n" if alt else "[image]\n"

    def handle_endtag(self, tag: str) -> None:
        self._is_hidden = False
        if tag in _HEADINGS and self._heading_start is not None:
            self.heading = self.heading or self.text[self._heading_start :].strip()
        self.text += "\n" if tag in _ENDS_A_LINE else ""

    def handle_data(self, data: str) -> None:
        if not self._is_hidden:
            self.text += data


def heading(source: str) -> str:
    """The cell's first heading, or else its first words, with a mark if there is more."""
    start = without_embedded_files(source)[:_READ_CHARACTERS]
    reader = _Reader()
    # Colab takes `#Title` for a heading, though CommonMark wants a space there.
    html = _markdown().render(re.sub(r"(?m)^(#{1,6})(?=[^#\s])", r"\1 ", start))
    # Before Python 3.13.4, HTMLParser raises on a marked section that it doesn't know.
    reader.feed(html.replace("<![", "&lt;!["))
    first_words = (reader.text.strip() or reader.pictures).partition("\n")[0]
    line = " ".join((reader.heading or first_words).split())
    if len(line) > _LONGEST:
        return f"{line[: _LONGEST - 20]} [... {len(source) - _LONGEST + 20} characters cut]"
    more = source.strip().count("\n")
    return f"{line} [... {more} {'lines' if more > 1 else 'line'} cut]".strip() if more else line


@cache
def _markdown() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark").enable(["table", "strikethrough"])
