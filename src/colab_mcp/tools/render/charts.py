"""Finding the Plotly and Vega-Lite charts in a MIME bundle, and describing them in words."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice

from colab_mcp.domain.jsontext import Json, size
from colab_mcp.tools.render import plotly, vegalite
from colab_mcp.tools.render.columns import MOST_VALUES, TooLarge
from colab_mcp.tools.render.fold import Fold

_Describe = Callable[..., Iterator[str]]

_MOST_CHARTS = 20
_MOST_LINES = 500
_SUMMARY_BYTES = 640
_HEADINGS = ("[Plotly chart", "[Vega-Lite chart")
# Both libraries put the chart in their page's script, as JSON.
_PLOTLY_CALL = re.compile(r"""Plotly\.(?:newPlot|react|plot)\(\s*["'][^"']{1,99}["'],\s*(?=\[)""")
_NEXT_ARGUMENT = re.compile(r"\s*,\s*(?=\{)")
_VEGA_SPEC = re.compile(r'(?:\}\)\(|spec = )(?=\{\s*")')
_VEGA_SCHEMA = "schema/vega-lite/"
_DECODER = json.JSONDecoder()


def charts_in(bundle: Json, html: str) -> list[str]:
    for kind, chart in bundle.items():
        if kind.startswith("application/vnd.plotly."):
            return [_summary("Plotly", plotly.describe, chart)]
        if kind.startswith("application/vnd.vegalite."):
            return [_summary("Vega-Lite", vegalite.describe, chart)]
    calls = islice(_PLOTLY_CALL.finditer(html), _MOST_CHARTS + 1)
    found: list[tuple[str, _Describe, object]] = [("Plotly", _plotly_at, call) for call in calls]
    if _VEGA_SCHEMA in html:
        specs = islice(_VEGA_SPEC.finditer(html), _MOST_CHARTS + 1)
        found += [("Vega-Lite", _vega_at, spec) for spec in specs]
    # Counting punctuation bounds the memory of parsing, before any is spent.
    if found and html.count(",") + 4 * (html.count("[") + html.count("{")) > MOST_VALUES:
        return [_note(found[0][0], "too large to describe")]
    summaries = [summary for each in found[:_MOST_CHARTS] if (summary := _summary(*each))]
    return summaries + ["[further charts are shown only in the tab]"] * (len(found) > _MOST_CHARTS)


def folds(text: str) -> Iterator[Fold]:
    """The series of a summary that would take it past a kilobyte."""
    if text.startswith(_HEADINGS):
        heading, *lines = text.splitlines(keepends=True)
        end = len(heading)
        for position, line in enumerate(lines):
            if size(text[: end + len(line)]) > _SUMMARY_BYTES:
                yield Fold(end, len(text), f"{len(lines) - position} more lines of series")
                return
            end += len(line)


def _plotly_at(call: re.Match[str]) -> Iterator[str]:
    traces, end = _DECODER.raw_decode(call.string, call.end())
    comma = _NEXT_ARGUMENT.match(call.string, end)
    layout = _DECODER.raw_decode(call.string, comma.end())[0] if comma else {}
    return plotly.describe({"data": traces, "layout": layout})


def _vega_at(start: re.Match[str]) -> Iterator[str]:
    spec, _ = _DECODER.raw_decode(start.string, start.end())
    return vegalite.describe(spec) if _VEGA_SCHEMA in spec.get("$schema", "") else iter(())


def _summary(library: str, describe: _Describe, chart: object) -> str:
    try:
        lines = list(islice(describe(chart), _MOST_LINES + 1))
    except (TooLarge, RecursionError):
        return _note(library, "too large to describe")
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        # A chart is free-form JSON, so any part of it can have any type.
        return _note(library, "in a form that can't be read")
    if len(lines) > _MOST_LINES:
        lines[-1] = "[further series are shown only in the tab]"
    return "\n".join(lines)


def _note(library: str, why: str) -> str:
    return f"[a {library} chart {why}, shown only in the tab]"
