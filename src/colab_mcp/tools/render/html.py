"""The text of an HTML page, keeping the layout of its tables, lists and preformatted blocks."""

import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

from colab_mcp.tools.render.pictures import Embedded, Pictures

_MOST_MARKUP = 500_000
_MOST_DEPTH = 50
_MOST_TABLE_CELLS = 200_000

_SCRIPT = re.compile(r"<(script|style)[\s>].*?(?:</\1\s*>|\Z)", re.DOTALL | re.IGNORECASE)
_INVISIBLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden")
_PREFORMATTED = re.compile(r"white-space\s*:\s*pre(?!-line)")
# Folium's map covers these words.
_BEHIND_A_MAP = "Make this Notebook Trusted to load map: File -> Trust Notebook"
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "br", "caption", "center", "dd", "details"),
    *("div", "dl", "dt", "figcaption", "figure", "footer", "form", "header", "hr", "li", "ol"),
    *("option", "p", "pre", "section", "summary", "table", "ul"),
    *(f"h{level}" for level in range(1, 7)),
}
# What is inside these is a fallback or a drawing, not text that a reader sees.
_MEDIA = {"audio", "canvas", "embed", "iframe", "img", "object", "svg", "video"}
_UNREAD = {"button", "noscript", "progress", "template", "title", *_MEDIA}
_VOID = {"br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
# The end tags of these may be left out, so nothing can wait for them.
_OPEN_ENDED = {"dd", "dt", "li", "option", "p", "td", "th", "tr"}
_AROUND = {"sup": ("^", ""), "sub": ("_", ""), "del": ("~~", "~~"), "s": ("~~", "~~")}


class _TooComplex(Exception):
    pass


def html_text(html: str, pictures: Pictures) -> str:
    embedded = Embedded(_SCRIPT.sub("", html, 10_000), pictures)
    reader = _Reader(embedded)
    markup = embedded.text[:_MOST_MARKUP]
    try:
        # Before Python 3.13.4, HTMLParser raises on a marked section that it doesn't know, and
        # its `close` takes quadratic time on unfinished tags. A last tag flushes the text instead.
        reader.feed(markup.replace("<![", "&lt;![") + "</html>")
    except (_TooComplex, ValueError):  # The latter is for an entity with thousands of digits.
        return "[a page too complex to read, shown only in the tab]"
    text = reader.finish()
    if len(embedded.text) > _MOST_MARKUP:
        text += "\n[the page is too long to read: the rest is shown only in the tab]"
    return text


@dataclass
class _Flow:
    """The lines of the page, or of one table cell."""

    lines: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    indent: str = ""
    """What starts the line that is being written, such as a bullet."""

    def write(self, text: str) -> None:
        if not self.words or self.words[-1].endswith(" "):
            text = text.lstrip(" ")
        if text:
            self.words.append(text)

    def write_verbatim(self, text: str) -> None:
        for position, line in enumerate(text.split("\n")):
            if position and (self.words or self.lines):
                self.lines.append("".join(self.words))
                self.words, self.indent = [], ""
            if line:
                self.words.append(line)

    def end_line(self) -> None:
        if line := "".join(self.words).rstrip():
            self.lines.append(self.indent + line)
            self.indent = ""
        self.words = []


@dataclass
class _Table:
    rows: list[list[str]] = field(default_factory=list)
    covered: dict[int, int] = field(default_factory=dict)
    """For each column, the first row that no cell from above spans."""
    cell: _Flow | None = None
    column: int = 0

    def start_row(self) -> None:
        self.end_cell()
        self.rows.append([])

    def start_cell(self, across: int, down: int) -> int:
        """Returns the number of places that it took. A span leaves its other places empty."""
        self.end_cell()
        if not self.rows:
            self.start_row()
        row, number = self.rows[-1], len(self.rows) - 1
        before = len(row)
        while self.covered.get(len(row), 0) > number:
            row.append("")
        self.cell, self.column = _Flow(), len(row)
        row += [""] * across
        if down > 1:
            self.covered |= dict.fromkeys(range(self.column, len(row)), number + down)
        return len(row) - before

    def end_cell(self) -> None:
        if self.cell:
            self.cell.end_line()
            text = " / ".join(filter(None, self.cell.lines))
            self.rows[-1][self.column], self.cell = text.replace("\t", " | "), None


@dataclass
class _Until:
    """Follows an element to its end tag, past others of the same name inside it."""

    tag: str
    depth: int = 1

    def step(self, tag: str, change: int) -> "_Until | None":
        self.depth += change * (tag == self.tag)
        return self if self.depth else None


class _Reader(HTMLParser):
    def __init__(self, embedded: Embedded) -> None:
        super().__init__()
        self._embedded = embedded
        self._page = _Flow()
        self._tables: list[_Table] = []
        self._lists: list[int | None] = []
        """For each open list, its next number, or None if it has bullets."""
        self._skipped: _Until | None = None
        self._verbatim: _Until | None = None
        self._link = ""
        self._has_file_picker = False
        self._table_cells = 0

    @property
    def _flow(self) -> _Flow:
        return next((table.cell for table in reversed(self._tables) if table.cell), self._page)

    def finish(self) -> str:
        while self._tables:
            self._end_table()
        self._page.end_line()
        return "\n".join(self._page.lines).strip("\n")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._skipped:
            self._skipped = self._skipped.step(tag, 1)
            return
        given = {name: value or "" for name, value in attrs}
        style = given.get("style", "")
        is_hidden = "hidden" in given or bool(_INVISIBLE.search(style))
        if not is_hidden:
            self._stand_in_for(tag, given)
        # Colab's upload form holds "please rerun this cell" until its script has loaded.
        is_unread = is_hidden or tag in _UNREAD or (tag == "output" and self._has_file_picker)
        has_end = tag not in _VOID and tag not in _OPEN_ENDED
        if is_unread and has_end:
            self._skipped = _Until(tag)
            return
        if self._verbatim:
            self._verbatim = self._verbatim.step(tag, 1)
        elif tag in ("pre", "textarea") or (has_end and _PREFORMATTED.search(style)):
            self._verbatim = _Until(tag)
        if tag in _BLOCKS:
            self._flow.end_line()
        self._lay_out(tag, given)
        depth = len(self._tables) + len(self._lists)
        if depth > _MOST_DEPTH or self._table_cells > _MOST_TABLE_CELLS:
            raise _TooComplex

    def handle_endtag(self, tag: str) -> None:
        if self._skipped:
            self._skipped = self._skipped.step(tag, -1)
            return
        if self._verbatim:
            self._verbatim = self._verbatim.step(tag, -1)
        if tag in _BLOCKS:
            self._flow.end_line()
        if tag == "table" and self._tables:
            self._end_table()
        elif tag in ("td", "th") and self._tables:
            self._tables[-1].end_cell()
        elif tag in ("ul", "ol") and self._lists:
            self._lists.pop()
        elif tag == "a" and self._link:
            if not any(self._link in words[-300:] for words in self._flow.words[-3:]):
                self._flow.write(f" ({self._link})")
            self._link = ""
        elif tag in _AROUND:
            self._flow.write(_AROUND[tag][1])

    def handle_data(self, data: str) -> None:
        if self._skipped or data == _BEHIND_A_MAP:
            return
        if self._verbatim:
            self._flow.write_verbatim(data)
        else:
            # No-break spaces are how pages indent, so they aren't collapsed.
            self._flow.write(re.sub(r"[ \t\r\n\f]+", " ", data))

    def _stand_in_for(self, tag: str, given: dict[str, str]) -> None:
        if tag == "img" and (picture := self._embedded.picture(given.get("src", ""))):
            self._flow.write(f"{picture} {given.get('alt', '')}".rstrip())
        elif tag in _MEDIA:
            known = " ".join(filter(None, (given.get("alt"), _web_address(given.get("src")))))
            self._flow.write(f"[{tag}: shown only in the tab{known and ', '}{known}]")
        elif tag == "progress" and "value" in given:
            self._flow.write(f"[progress {given['value']}/{given.get('max', 1)}]")
        elif tag == "input" and given.get("type") == "file":
            self._flow.write("[a file picker, for the user in the tab]")
            self._has_file_picker = True
        elif tag == "input" and given.get("type") == "checkbox":
            self._flow.write("[x] " if "checked" in given else "[ ] ")

    def _lay_out(self, tag: str, given: dict[str, str]) -> None:
        if tag == "table":
            self._tables.append(_Table())
        elif tag == "tr" and self._tables:
            self._tables[-1].start_row()
        elif tag in ("td", "th") and self._tables:
            spans = (max(_number(given.get(name)), 1) for name in ("colspan", "rowspan"))
            self._table_cells += self._tables[-1].start_cell(*spans)
        elif tag in ("ul", "ol"):
            self._lists.append(_number(given.get("start")) if tag == "ol" else None)
        elif tag == "li":
            number = self._lists[-1] if self._lists else None
            if number is not None:
                self._lists[-1] = number + 1
            bullet = "- " if number is None else f"{number}. "
            self._flow.indent = "  " * (len(self._lists) - 1) + bullet
        elif tag == "dd":
            self._flow.indent = "  "
        elif tag == "a":
            self._link = _web_address(given.get("href"))
        elif tag in _AROUND:
            self._flow.write(_AROUND[tag][0])

    def _end_table(self) -> None:
        table = self._tables.pop()
        table.end_cell()
        self._flow.end_line()
        self._flow.lines += ["\t".join(row) for row in table.rows if any(row)]


def _number(attribute: str | None) -> int:
    return int(digits[0]) if (digits := re.match(r"[0-9]{1,4}", (attribute or "").strip())) else 1


def _web_address(address: str | None) -> str:
    return address if address and re.fullmatch(r"https?://\S{1,200}", address) else ""
