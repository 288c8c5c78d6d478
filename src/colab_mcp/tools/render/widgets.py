"""Widgets, of which a notebook's outputs hold only the first state."""

import re
from collections.abc import Sequence

from colab_mcp.domain.jsontext import Json, joined

WIDGET = "application/vnd.jupyter.widget-view+json"
_MOST_NAMES = 5
# tqdm's text, which ipywidgets may have cut short; or the constructor of a bar.
_TQDM = re.compile(r"(?:(.*?): )?(?: *\d+%\||.*\[\d+:\d\d[<,])|(?!\w+\()(.*)…")
_CONSTRUCTOR = re.compile(r"(?:Float|Int)Progress\((?:[^()]*?description='([^']*))?")
_CONTROL = re.compile(r"(?:Button|Checkbox|Dropdown|FileUpload|Output|Slider|Text)\w*\(")


def bar_name(record: Json) -> str | None:
    """The description of the progress bar that this record shows, or None if it shows none."""
    bundle = record.get("data")
    if not isinstance(bundle, dict) or WIDGET not in bundle:
        return None
    first_state = joined(bundle.get("text/plain"))[:300]
    constructor = _CONSTRUCTOR.search(first_state)
    if constructor and _CONTROL.search(first_state):
        return None
    bar = constructor or _TQDM.match(first_state)
    return next(filter(None, bar.groups()), "").strip(": ")[:40] if bar else None


def bars_note(names: Sequence[str]) -> str:
    """One line for a cell's bars. Their first states all read 0%, however far they have come."""
    distinct = list(dict.fromkeys(filter(None, names)))
    listing = ", ".join(distinct[:_MOST_NAMES]) + ", ..." * (len(distinct) > _MOST_NAMES)
    bars = "a progress bar" if len(names) == 1 else f"{len(names)} progress bars"
    return f"[{bars}, whose progress shows only in the tab{listing and ': '}{listing}]"
