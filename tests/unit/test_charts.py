import base64
import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colab_mcp.domain.jsontext import size
from colab_mcp.tools.render.budget import fit_outputs
from colab_mcp.tools.render.outputs import clean, transcript
from tests.unit.showing import bundle, page, seen

SCHEMA = {"$schema": "https://vega.github.io/schema/vega-lite/v5.20.1.json"}
ROWS = [{"t": n, "v": n * 1.5, "run": "ab"[n % 2]} for n in range(6)]
XY = {"x": {"field": "t"}, "y": {"field": "v"}}


def plotly_page(traces, layout):
    call = f'Plotly.newPlot(  "an-id",  {json.dumps(traces)},  {json.dumps(layout)}, {{}})'
    return bundle({"text/html": f"<html><div id='an-id'></div><script>{call}.then()</script>"})


def plotly_json(traces, layout):
    return bundle({"application/vnd.plotly.v1+json": {"data": traces, "layout": layout}})


def altair_page(spec):
    script = f"(function(spec, options) {{}})({json.dumps(SCHEMA | spec)}, {{}});"
    return page(f"<div></div><script>{script}</script>", "alt.Chart(...)")


def altair_json(spec):
    return bundle({"application/vnd.vegalite.v5+json": spec, "text/plain": "<VegaLite>\n\nIf you"})


def packed(dtype, code, *values, **more):
    data = base64.b64encode(struct.pack(f"<{len(values)}{code}", *values)).decode()
    return {"dtype": dtype, "bdata": data, **more}


@pytest.mark.parametrize("form", [plotly_page, plotly_json])
def test_a_plotly_chart_gives_its_title_axes_and_series(form):
    layout = {
        "title": {"text": "<b>Training</b>"},
        "xaxis": {"title": "step"},
        "yaxis": {"title": {"text": "loss"}, "type": "log"},
        "yaxis2": {"title": {"text": "rate"}},
    }
    traces = [
        {"name": "train", "mode": "lines", "x": [1, 2, 3], "y": [0.9, None, 0.25]},
        {"type": "bar", "x": ["a", "b"], "y": packed("i2", "h", -300, 7), "yaxis": "y2"},
    ]
    assert seen(form(traces, layout)) == (
        '[Plotly chart "Training"; x: step; y: loss (log); y2: rate]\n'
        'scatter (lines) "train": 3 points, x 1 to 3, y 0.25 to 0.9 (1 missing)\n'
        "bar: 2 points, x a/b, y2 -300 to 7"
    )


def test_a_plotly_trace_has_the_title_of_its_subplot():
    def title(text, x, y):
        return {"text": text, "x": x, "y": y, "xref": "paper", "yref": "paper"}

    layout = {
        "xaxis": {"domain": [0, 0.45]},
        "xaxis2": {"domain": [0.55, 1]},
        "annotations": [
            title("accuracy", 0.775, 1.0),
            title("loss", 0.225, 1.0),
            title("split=val", 0.98, 0.5),
            {"text": "best", "x": 1, "y": 2},
        ],
    }
    traces = [{"y": [1, 2]}, {"y": [3, 4], "xaxis": "x2", "yaxis": "y2"}]
    assert seen(plotly_json(traces, layout)).splitlines() == [
        "[Plotly chart; labels: split=val]",
        'in "loss": scatter: 2 points, y 1 to 2',
        'in "accuracy": scatter: 2 points, y2 3 to 4',
    ]


@pytest.mark.parametrize(
    ("trace", "line"),
    [
        ({"y": packed("f8", "d", float("nan"), 2.5, -1)}, "3 points, y -1 to 2.5 (1 missing)"),
        ({"z": packed("u1", "B", *range(6), shape="2, 3")}, "2 by 3 grid, z 0 to 5"),
        ({"x": [1, 2], "z": [[1, 9], [3, 4]]}, "2 by 2 grid, x 1 to 2, z 1 to 9"),
        ({"x": ["2024-03-01T00:00:00", "2023-01-05"]}, "2 points, x 2023-01-05 to 2024-03-01"),
        ({"labels": list("abcde")}, "5 points, labels a/b/c/... (5 distinct)"),
        ({"value": 4.5}, "value 4.5"),
        ({"y": []}, "0 points, y empty"),
        ({"y": [0.99999991, 0.99999999]}, "2 points, y 0.99999991 to 0.99999999"),
        ({"x": [1700000000.25, 1700000007.5]}, "2 points, x 1700000000.25 to 1700000007.5"),
        ({"x": [1, 2, 3], "y": [4, 5]}, "unequal lengths (3/2), x 1 to 3, y 4 to 5"),
        ({"x": [["a", "a"], ["u", "v"]], "y": [1, 2]}, "2 points, x a/u/v, y 1 to 2"),
        ({"z": [[[0, 9, 255]]]}, "1 by 1 grid, z 0 to 255"),
        (
            {"x": [86400000], "y": ["A"], "base": ["2009-01-01"], "orientation": "h"},
            "1 point, x length 86400000, y A, base 2009-01-01",
        ),
        (
            {
                "header": {"values": packed("i1", "b", 7, 8)},
                "cells": {"values": packed("i1", "b", *range(6), shape="2, 3")},
            },
            "3 rows, columns 7/8",
        ),
    ],
)
def test_each_kind_of_plotly_data_gets_its_length_and_range(trace, line):
    assert seen(plotly_json([trace], {})) == f"[Plotly chart]\nscatter: {line}"


def test_a_trace_says_if_it_is_not_drawn_or_if_the_browser_computes_what_is():
    traces = [{"y": [1], "visible": False}, {"type": "histogram", "x": [1, 2], "y": [3, 4]}]
    assert seen(plotly_json(traces, {})).splitlines()[1:] == [
        "scatter (hidden): 1 point, y 1",
        "histogram: 2 input points, x 1 to 2, y 3 to 4",
    ]


def test_charts_past_the_twentieth_of_a_page_are_mentioned():
    html = plotly_page([], {})["data"]["text/html"]
    assert seen(page(html * 20)) == "[Plotly chart]" * 20
    assert seen(page(html * 21)).endswith("[further charts are shown only in the tab]")


@pytest.mark.parametrize("form", [altair_page, altair_json])
def test_an_altair_chart_gives_a_series_for_each_colour_of_its_named_dataset(form):
    encoding = XY | {"color": {"field": "run", "type": "nominal"}}
    spec = {"title": "Runs", "mark": {"type": "line"}, "encoding": encoding}
    assert seen(form(spec | {"data": {"name": "d"}, "datasets": {"d": ROWS}})) == (
        '[Vega-Lite chart "Runs"]\n'
        "line; x: t; y: v; color: run\n"
        '  "a": 3 rows, x 0 to 4, y 0 to 6\n'
        '  "b": 3 rows, x 1 to 5, y 1.5 to 7.5'
    )


def test_views_inherit_data_and_no_range_is_claimed_for_what_the_browser_computes():
    mean = {"y": {"field": "v", "aggregate": "mean"}}
    layered = {"encoding": XY, "layer": [{"mark": "point"}, {"mark": "rule", "encoding": mean}]}
    remote = {"mark": "bar", "encoding": XY, "data": {"url": "cars.json"}}
    assert seen(altair_page({"data": {"values": ROWS}, "hconcat": [layered, remote]})) == (
        "[Vega-Lite chart; hconcat of 2]\n"
        "point; x: t; y: v\n  6 rows, x 0 to 5, y 0 to 7.5\n"
        "rule; x: t; y: mean(v)\n  6 input rows, x 0 to 5, v 0 to 7.5\n"
        "bar; x: t; y: v\n  data from cars.json"
    )


@pytest.mark.parametrize("name", ["series", "系列😀" * 40])
def test_many_series_stay_under_a_kilobyte_and_the_rest_can_be_read(name):
    layout = {"title": name} | {f"xaxis{n}": {"title": f"{n}{name}"} for n in range(9)}
    outputs = clean([plotly_page([{"name": name, "y": [n]} for n in range(100)], layout)])
    records = fit_outputs(outputs, 10_000, "abcdefghijkl")
    assert size(records) < 900
    assert "more lines of series folded: read_cell" in records[0]["data"]["text/plain"]
    assert transcript(outputs).endswith("1 point, y 99")


def nested(depth):
    return {"layer": [nested(depth - 1)]} if depth else {"mark": "bar"}


@pytest.mark.parametrize(
    "make",
    [
        lambda: page('<script>Plotly.newPlot("a", ' + "[" * 100_000),
        lambda: page('<script>Plotly.newPlot("a", [{"y":[' + "1," * 2_100_000 + "1]}])"),
        lambda: plotly_json([{"y": {"dtype": "u1", "bdata": "AAAA" * 700_000}}], {}),
        lambda: altair_json(nested(100)),
    ],
)
def test_a_huge_or_deeply_nested_chart_gets_a_note(make):
    assert seen(make()).endswith("chart too large to describe, shown only in the tab]")


KEYS = ["data", "layout", "x", "y", "bdata", "dtype", "mark", "encoding", "layer", "field", "title"]
junk = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(KEYS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=12,
)


@given(junk, st.sampled_from(["plotly.v1", "vegalite.v5"]))
def test_any_json_labelled_as_a_chart_is_called_a_chart(chart, kind):
    assert "chart" in seen(bundle({f"application/vnd.{kind}+json": chart}))
