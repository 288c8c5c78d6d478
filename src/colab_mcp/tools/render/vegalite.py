"""A Vega-Lite specification, as Altair writes it, as lines of text: each view, then its series."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from colab_mcp.domain.jsontext import Json
from colab_mcp.tools.render.columns import Columns, TooLarge, counted, listed, short

_MOST_DEPTH = 20
_MEASURES = ("x", "x2", "y", "y2", "theta", "radius", "latitude", "longitude", "size", "color")
_CHANNELS = (*_MEASURES, "fill", "stroke", "shape", "text", "row", "column", "facet")
_COMPOSITIONS = ("layer", "hconcat", "vconcat", "concat")


def describe(spec: Json) -> Iterator[str]:
    title = short(spec.get("title"), 100)
    facts = [f'Vega-Lite chart "{title}"' if title else "Vega-Lite chart"]
    facts += [f"{key} of {len(spec[key])}" for key in _COMPOSITIONS if key in spec]
    yield f"[{'; '.join(facts)}]"
    columns, datasets = Columns(), spec.get("datasets") or {}
    for view in _views(spec | {"title": None}, {}, 0):
        yield from _view(view, datasets, columns)


def _views(spec: Json, above: Json, depth: int) -> Iterator[Json]:
    """Each view that has a mark, with what it inherits."""
    if depth > _MOST_DEPTH:
        raise TooLarge
    facet = spec.get("facet") or {}
    encoding = above.get("encoding", {}) | ({"facet": facet} if "field" in facet else facet)
    view = {
        key: spec.get(key) or above.get(key) for key in ("data", "title", "transform", "repeat")
    }
    view["encoding"] = encoding | (spec.get("encoding") or {})
    if "mark" in spec:
        yield view | {"mark": spec["mark"]}
    for key in _COMPOSITIONS:
        for part in spec.get(key) or ():
            yield from _views(part, view, depth + 1)
    if "spec" in spec:
        yield from _views(spec["spec"], view, depth + 1)


def _view(view: Json, datasets: Json, columns: Columns) -> Iterator[str]:
    mark, data = view["mark"], view["data"] or {}
    kind = short(mark.get("type") if isinstance(mark, dict) else mark, 20)
    if title := short(view["title"], 40):
        kind += f' "{title}"'
    channels = {name: _definition(view["encoding"].get(name)) for name in _CHANNELS}
    labels = {name: _label(channel, view["repeat"]) for name, channel in channels.items()}
    yield "; ".join([kind, *(f"{name}: {label}" for name, label in labels.items() if label)])
    rows = data.get("values") or datasets.get(data.get("name", ""))
    if not isinstance(rows, list):
        if "url" in data:
            yield f"  data from {short(data['url'], 120)}"
        return
    columns.spend(len(rows))
    rows = [row if isinstance(row, dict) else {"data": row} for row in rows]
    fields = {name: field for name, channel in channels.items() if (field := _field(channel, rows))}
    # The browser does the computing, so these are the figures of what goes in.
    is_computed = view["transform"] or any("aggregate" in each for each in channels.values())
    noun = "input row" if is_computed else "row"
    splitter = None
    if channels["color"].get("type") in ("nominal", "ordinal"):
        splitter = fields.pop("color", None)
    # The range of a column isn't that of its sum or mean, so there it goes by its own name.
    measured = {
        short(field, 24) if "aggregate" in channels[name] else name: field
        for name, field in fields.items()
        if name in _MEASURES
    }
    series: defaultdict[str, list[Json]] = defaultdict(list)
    for row in rows:
        key = row.get(splitter)
        series[key if isinstance(key, str) else short(key) or "null"].append(row)
    for name, members in series.items():
        extents = [
            f"{label} {columns.extent([row.get(field) for row in members])}"
            for label, field in measured.items()
        ]
        start = f'"{short(name, 40)}": ' if splitter else ""
        yield f"  {start}{', '.join([counted(len(members), noun), *extents])}"


def _definition(channel: Any) -> Json:
    """A channel's field may be inside the condition of a selection."""
    if not isinstance(channel, dict):
        return {}
    condition = channel.get("condition")
    return condition if isinstance(condition, dict) and "field" in condition else channel


def _field(channel: Json, rows: list[Json]) -> str | None:
    """The column that a channel reads, unless a transform makes it."""
    if not isinstance(field := channel.get("field"), str):
        return None
    field = field.replace("\\", "")
    return field if any(field in row for row in rows[:100]) else None


def _label(channel: Json, repeat: Any) -> str:
    field = channel.get("field")
    if isinstance(field, dict):
        label = f"each of {listed(repeat if isinstance(repeat, list) else repeat[field['repeat']])}"
    else:
        label = short(field, 40)
    for step in (channel.get("timeUnit"), channel.get("bin") and "bin", channel.get("aggregate")):
        if step and isinstance(step, str):
            label = f"{step[:24]}({label})"
    title = short(channel.get("title") or (channel.get("axis") or {}).get("title"), 40)
    if title and title != label:
        label = f'"{title}" {label}'.rstrip()
    return label + " (log)" * ((channel.get("scale") or {}).get("type") == "log")
