"""The one form of a MIME bundle that is of most use to a model."""

import re
from html.parser import HTMLParser

from colab_mcp.domain.jsontext import Json, dumps, joined
from colab_mcp.tools.render.terminal import render

_WIDGET = "application/vnd.jupyter.widget-view+json"
# What IPython puts beside a rich form: `<IPython.core.display.HTML object>`, `<Figure size ...>`.
_MERE_REPR = re.compile(r"<[^\n]*>")
_BLOCKS = {"br", "div", "li", "p", "pre", "table", "tr", *(f"h{n}" for n in range(1, 7))}


def image_in(bundle: Json) -> str | None:
    """The base64 of the bundle's PNG or JPEG."""
    return joined(bundle.get("image/png") or bundle.get("image/jpeg")) or None


def text_of(bundle: Json) -> str:
    plain = render(joined(bundle.get("text/plain")))
    if _WIDGET in bundle:
        return f"[a widget, shown only in the tab; its first state was: {plain}]"
    richer = [kind for kind in bundle if kind != "text/plain"]
    if not richer or (plain and not _MERE_REPR.fullmatch(plain)):
        return plain
    text = (
        joined(bundle.get("text/markdown") or bundle.get("text/latex"))
        or _html_text(joined(bundle.get("text/html")))
        or (dumps(bundle["application/json"]) if "application/json" in bundle else "")
    )
    return render(text) or f"[{', '.join(richer)}: shown only in the tab] {plain}".rstrip()


def _html_text(html: str) -> str:
    reader = _HtmlText()
    # Before Python 3.13.4, HTMLParser raises on a marked section that it doesn't know.
    reader.feed(html.replace("<![", "&lt;!["))
    reader.close()
    lines = (re.sub(r" *\t *", "\t", line).strip(" ") for line in "".join(reader.text).split("\n"))
    return "\n".join(line.rstrip("\t") for line in lines if line.strip())


class _HtmlText(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.text: list[str] = []
        self._inside = dict.fromkeys(("script", "style", "pre"), False)

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in self._inside:
            self._inside[tag] = True
        if tag in _BLOCKS:
            self.text.append("\n")
        elif tag in ("img", "svg", "video", "audio", "iframe"):
            self.text.append(f"[{tag}: shown only in the tab]")

    def handle_endtag(self, tag: str) -> None:
        if tag in self._inside:
            self._inside[tag] = False
        if tag in _BLOCKS:
            self.text.append("\n")
        elif tag in ("td", "th"):
            self.text.append("\t")

    def handle_data(self, data: str) -> None:
        if not (self._inside["script"] or self._inside["style"]):
            self.text.append(data if self._inside["pre"] else re.sub(r"\s+", " ", data))
