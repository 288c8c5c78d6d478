"""A Plotly figure as lines of text: its title and axes, then a line for each trace."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from pybase64 import b64decode

from colab_mcp.domain.jsontext import Json
from colab_mcp.tools.render.columns import Columns, counted, listed, short

_AXIS = re.compile(r"([xyz])axis(\d*)")
# The attributes that hold data, in the kinds of trace that Plotly has.
_DATA = (
    *("x", "y", "z", "r", "theta", "a", "b", "c", "lat", "lon", "locations", "labels", "values"),
    *("open", "high", "low", "close", "q1", "median", "q3", "value", "base"),
)
_STRUCT_CODES = dict(
    zip(("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"), "bBhHiIqQfd", strict=True)
)


def describe(figure: Json) -> Iterator[str]:
    layout, columns = figure.get("layout") or {}, Columns()
    title = short(layout.get("title"), 100)
    facts = [f'Plotly chart "{title}"' if title else "Plotly chart", *list(_axes(layout))[:4]]
    traces, captions = figure.get("data") or (), _captions(layout)
    places = [_top_middle(trace, layout) for trace in traces] if captions else []
    if others := [text for place, text in captions.items() if place not in places]:
        facts.append(f"labels: {listed(others, 6)}")
    if figure.get("frames") or layout.get("sliders"):
        facts.append("the first state of an animation or slider")
    yield f"[{'; '.join(facts)}]"
    for trace, place in zip_longest(traces, places):
        yield (f'in "{captions[place]}": ' if place in captions else "") + _trace(trace, columns)


def _captions(layout: Json) -> dict[tuple[float, ...], str]:
    """Titles of subplots and facets, by their place. Plotly keeps them as notes on the paper."""
    return {
        (round(float(note["x"]), 3), round(float(note["y"]), 3)): text
        for note in layout.get("annotations") or ()
        if note.get("xref") == note.get("yref") == "paper"
        and note.keys() >= {"x", "y"}
        and (text := short(note.get("text"), 40))
    }


def _top_middle(trace: Json, layout: Json) -> tuple[float, ...]:
    """Of a trace's subplot, which is where its title stands."""
    area = trace.get("domain") or (layout.get(trace.get("scene", "")) or {}).get("domain") or {}
    x, y = (
        area.get(axis)
        or layout.get(f"{axis}axis{trace.get(f'{axis}axis', axis)[1:]}", {}).get("domain", (0, 1))
        for axis in "xy"
    )
    return round((x[0] + x[1]) / 2, 3), round(y[1], 3)


def _axes(layout: Json) -> Iterator[str]:
    """Subplots often repeat an axis, which is then given once."""
    seen = set()
    for key, axis in (layout | (layout.get("scene") or {})).items():
        if name := _AXIS.fullmatch(key):
            label = f"{short(axis.get('title'), 40)}{' (log)' * (axis.get('type') == 'log')}"
            if label and (name[1], label) not in seen:
                seen.add((name[1], label))
                yield f"{name[1]}{name[2][:3]}: {label.strip()}"


def _trace(trace: Json, columns: Columns) -> str:
    kind = short(trace.get("type") or "scatter", 20)
    # The browser does a histogram's computing, so these are the figures of what goes in.
    noun = "input point" if kind.startswith("histogram") else "point"
    if mode := short(trace.get("mode"), 20):
        kind += f" ({mode})"
    if name := short(trace.get("name") or trace.get("title"), 40):
        kind += f' "{name}"'
    if trace.get("visible") in (False, "legendonly"):
        kind += " (hidden)"
    lengths, facts = dict[int, None](), []
    for label, given in _arrays(trace):
        values = _values(given)
        if not isinstance(given, (int, float)) and len(_shape(given)) == 1:
            lengths[len(values)] = None
        facts.append(f"{label} {columns.extent(values)}")
    if len(sides := _shape(trace.get("z"))) > 1:
        facts.insert(0, f"{' by '.join(map(str, sides))} grid")
    elif len(lengths) > 1:
        facts.insert(0, f"unequal lengths ({listed(lengths)})")
    elif lengths:
        facts.insert(0, counted(next(iter(lengths)), noun))
    if names := (trace.get("header") or {}).get("values"):
        cells = (trace.get("cells") or {}).get("values") or [[]]
        rows = _shape(cells if isinstance(cells, dict) else cells[0])[-1]
        facts += [counted(rows, "row"), f"columns {listed(_values(names), 8)}"]
    return f"{kind}: {', '.join(facts) or 'no data to describe'}"


def _arrays(trace: Json) -> Iterator[tuple[str, Any]]:
    # Bars that have a base, as a timeline's do, hold their lengths and not where they end.
    lengths = "base" in trace and ("x" if trace.get("orientation") == "h" else "y")
    for key in _DATA:
        if isinstance(trace.get(key), (list, dict, int, float)):
            # In a subplot or on a second axis, `x` goes by that axis's name, such as `x2`.
            label = short(trace.get(f"{key}axis") or key, 12)
            yield label + " length" * (key == lengths), trace[key]
    for dimension in (trace.get("dimensions") or [])[:8]:
        yield short(dimension.get("label"), 24), dimension.get("values") or []
    if flows := (trace.get("link") or {}).get("value"):
        yield "links", flows


def _values(given: Any) -> Sequence[object]:
    """From Plotly 6, an array of numbers may be `{"dtype", "bdata", "shape"}`."""
    if isinstance(given, dict):
        code: Any = _STRUCT_CODES[given["dtype"].removesuffix("c")]
        return memoryview(b64decode(given["bdata"])).cast(code)
    return given if isinstance(given, list) else [given]


def _shape(given: Any) -> list[int]:
    """An array's length, or the sides of an array of arrays."""
    if isinstance(given, dict) and "shape" in given:
        return [int(side) for side in re.findall(r"\d+", str(given["shape"])[:40])]
    values = _values(given)
    return (
        [len(values), len(values[0])] if values and isinstance(values[0], list) else [len(values)]
    )
