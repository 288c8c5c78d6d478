"""A Plotly figure as lines of text: its title and axes, then a line for each trace."""

import re
from collections.abc import Iterator, Sequence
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
    if figure.get("frames") or layout.get("sliders"):
        facts.append("the first state of an animation or slider")
    yield f"[{'; '.join(facts)}]"
    for trace in figure.get("data") or ():
        yield _trace(trace, columns)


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
