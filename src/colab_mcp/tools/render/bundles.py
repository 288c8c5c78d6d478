"""The one form of a MIME bundle that is of most use to a model."""

import re

from colab_mcp.domain.jsontext import Json, dumps, joined
from colab_mcp.tools.render.charts import charts_in
from colab_mcp.tools.render.html import html_text
from colab_mcp.tools.render.pictures import PICTURE_TYPES, Embedded, Pictures
from colab_mcp.tools.render.terminal import render
from colab_mcp.tools.render.widgets import WIDGET

SCRIPT_NOTE = "[a script, which runs only in the tab]"
_MOST_CHARACTERS = 32_000_000
_COLAB_NOTICE = "application/vnd.colab-display-data+json"
# Colab adds this to strings and tables, for the tab's own buttons.
_COLAB_HINTS = "application/vnd.google.colaboratory.intrinsic+json"
# What IPython puts beside a rich form: `<IPython.core.display.HTML object>`, `<Figure size ...>`.
_MERE_REPR = re.compile(r"<[^\n]*>")
_EMBEDS_PICTURE = re.compile(r"""(?:src=["']?|\]\()data:image/(?!svg)""")


def texts_of(bundle: Json, pictures: Pictures) -> list[str]:
    """What the bundle says in words. Its pictures are added to `pictures`."""
    html, markdown = joined(bundle.get("text/html")), joined(bundle.get("text/markdown"))
    picture = next(filter(None, (joined(bundle.get(kind)) for kind in PICTURE_TYPES)), None)
    if picture:
        pictures.add(picture)
        return []
    if max(len(html), len(markdown)) > _MOST_CHARACTERS:
        return [f"[a page of over {_MOST_CHARACTERS // 10**6} MB, shown only in the tab]"]
    if charts := charts_in(bundle, html):
        return [render(text) for text in (html_text(html, pictures), *charts)]
    plain = render(joined(bundle.get("text/plain")))
    if WIDGET in bundle:
        return [f"[a widget, shown only in the tab; its first state was: {plain}]"]
    if warning := _pip_warning(bundle.get(_COLAB_NOTICE)):
        return [render(warning)]
    richer = [kind for kind in bundle if kind not in ("text/plain", _COLAB_HINTS)]
    is_telling = plain and not _MERE_REPR.fullmatch(plain)
    if not richer or (is_telling and not _EMBEDS_PICTURE.search(markdown or html)):
        return [plain]
    text = (
        Embedded(markdown, pictures).as_markdown()
        or joined(bundle.get("text/latex"))
        or html_text(html, pictures)
        or _json_text(bundle)
    )
    return [render(text) or (plain if is_telling else _note(richer, html, plain))]


def _pip_warning(notice: object) -> str:
    match notice:
        case {"pip_warning": {"packages": list(packages)}}:
            names = ", ".join(name for name in packages if isinstance(name, str))
            return (
                f"[pip replaced packages that this kernel had already imported: {names}. "
                "The old versions stay in use until restart_kernel, which clears all variables.]"
            )
    return ""


def _json_text(bundle: Json) -> str:
    try:
        return dumps(bundle["application/json"]) if "application/json" in bundle else ""
    except RecursionError:
        return ""


def _note(kinds: list[str], html: str, plain: str) -> str:
    """For a bundle that has no words. The name of one of IPython's wrappers adds nothing."""
    name = "" if plain.startswith("<IPython.") else plain
    if not name and (kinds == ["application/javascript"] or "<script" in html):
        return SCRIPT_NOTE
    if name.startswith("<Figure size"):
        return f"[{', '.join(kinds)}: shown only in the tab; as PNG it would be attached] {name}"
    return f"[{', '.join(kinds)}: shown only in the tab] {name}".rstrip()
