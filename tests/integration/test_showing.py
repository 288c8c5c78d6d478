"""Charts, folds and variables, from a real kernel through the real command."""

import re

from tests.harness import outcome, printed

CHART = """
import json, pandas as pd
from IPython.display import HTML
table, HF_TOKEN = pd.DataFrame({"loss": [0.9, 0.25]}), "hunter2"
traces = json.dumps([{"name": "träin", "y": table.loss.tolist()}])
HTML(f'<script>Plotly.newPlot("a", {traces}, {{"title": "Loss"}})</script>')
"""


async def test_a_chart_a_folded_traceback_and_the_variables_arrive_over_stdio(process, colab):
    await process.pair(colab)
    assert printed(await process.run(CHART)) == (
        '[Plotly chart "Loss"]\nscatter "träin": 2 points, y 0.25 to 0.9'
    )

    failed = await process.run("print('é😀'); table['lost']")
    text = printed(failed)
    assert outcome(failed).startswith("error")
    assert "table['lost']" in text
    assert text.endswith("KeyError: 'lost'")
    assert "-packages" not in text
    *_, (cell_id, offset) = re.findall(r"folded: read_cell cellId=(\S+) \S+ offset=(\d+)", text)
    rest = await process.call("read_cell", cellId=cell_id, part="outputs", offset=int(offset))
    assert re.match(r"/\S+/pandas/core/frame.py in __getitem__", rest["text"])

    found = await process.call("get_variables")
    assert found["variables"][:2] == [
        {"name": "table", "type": "DataFrame", "shape": [2, 1], "columns": "'loss'"},
        {"name": "HF_TOKEN", "type": "str", "value": "[hidden]"},
    ]
    assert found["modules"] == ["json", "pd"]
