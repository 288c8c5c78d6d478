"""A result of an unknown shape is quoted to the agent, and never read."""

import json

import pytest

from tests.harness import printed
from tests.standin import FIRST_CELL

CODE = "secret = 1/0"
OUTPUTS = [
    {"output_type": "stream", "name": "stdout", "text": "before"},
    {"output_type": "display_data", "data": {"text/plain": "shown"}},
    {"output_type": "error", "ename": "ZeroDivisionError", "evalue": "", "traceback": ["boom"]},
]
OF_CELLS = ["cells", "id", "cell_type", "source"]
OF_OUTPUTS = ["outputs", "output_type", "name", "text", "data", "ename"]


@pytest.fixture
async def tab(unpaired, canned):
    canned.cells[0].source, canned.cells[0].outputs = CODE, OUTPUTS
    canned.kernel.script[CODE] = OUTPUTS
    return await unpaired.pair(canned)


def answer_with(tab, change):
    """Pass each result through `change`, in each of the forms that it comes in."""

    def rewrite(frame):
        message = json.loads(frame)
        result = message["result"]
        if "structuredContent" in result:
            result["structuredContent"] = change(result["structuredContent"])
        for block in result["content"]:
            block["text"] = json.dumps(change(json.loads(block["text"])))
        return json.dumps(message)

    tab.rewrite = rewrite


def rename(tab, field):
    answer_with(tab, lambda value: json.loads(json.dumps(value).replace(f'"{field}":', '"new":')))


async def failure(agent, tool, **arguments):
    result = await agent.checked(tool, **arguments)
    assert result["isError"]
    return result["structuredContent"]


@pytest.mark.parametrize("result_as", ["text", "structured"])
@pytest.mark.parametrize("field", OF_CELLS + OF_OUTPUTS)
async def test_get_cells_quotes_a_page_that_renamed_a_field(
    unpaired, canned, tab, field, result_as, caplog
):
    caplog.set_level("DEBUG", "colab_mcp")
    canned.switches.result_as = result_as
    rename(tab, field)
    result = await failure(unpaired, "get_cells", includeOutputs=True)
    assert f"unknown shape (no usable `{field}`)" in result["error"]
    assert CODE in result["pageSaid"]
    assert CODE not in result["error"] + caplog.text


@pytest.mark.parametrize(
    "cell",
    [
        None,
        {"source": None},
        {"source": [{"line": "x"}]},
        {"outputs": {"0": OUTPUTS[2]}},
        {"outputs": ["ZeroDivisionError"]},
    ],
)
async def test_a_field_of_another_type_is_an_unknown_shape(unpaired, tab, cell):
    answer_with(tab, lambda value: {"cells": [cell and value["cells"][0] | cell]})
    assert "unknown shape" in await unpaired.refused("get_cells", includeOutputs=True)


async def test_a_long_answer_is_quoted_by_its_start_and_its_end(unpaired, canned, tab):
    canned.switches.result_as = "text"
    answer_with(tab, lambda _: "first " + "é" * 10**6 + " last")
    said = (await failure(unpaired, "get_cells"))["pageSaid"]
    assert (said[:5], said[-4:], "cut" in said, len(said) < 5000) == ("first", "last", True, True)


async def test_nothing_is_edited_or_exported_on_a_misread(unpaired, canned, tab, workspace):
    await unpaired.call("get_cells")
    await unpaired.call("export_notebook", localPath="whole.ipynb")
    whole = (workspace / "whole.ipynb").read_bytes()
    rename(tab, "source")
    canned.calls.clear()
    for tool, arguments in [
        ("update_cell", {"cellId": FIRST_CELL, "content": "x"}),
        ("delete_cell", {"cellId": FIRST_CELL}),
        ("export_notebook", {"localPath": "whole.ipynb", "overwrite": True}),
        ("import_notebook", {"localPath": "whole.ipynb", "mode": "update"}),
    ]:
        assert "unknown shape" in await unpaired.refused(tool, **arguments)
    assert {tool for tool, _ in canned.calls} == {"get_cells"}
    assert (workspace / "whole.ipynb").read_bytes() == whole


async def test_an_added_cell_with_no_id_is_said_to_be_there_perhaps(unpaired, canned, tab):
    rename(tab, "newCellId")
    result = await failure(unpaired, "add_text_cell", content="x")
    assert "may have taken effect" in result["error"]
    assert canned.cells[-1].id in result["pageSaid"]


@pytest.mark.parametrize("field", ["outputs", "output_type"])
async def test_a_failed_cell_is_not_ok_on_such_a_page(unpaired, tab, field):
    rename(tab, field)
    result = (await unpaired.checked("run_code", code=CODE))["structuredContent"]
    assert result.get("status") != "ok"
    assert "unknown shape" in json.dumps(result)


async def test_extra_fields_new_kinds_and_bare_outputs_are_harmless(unpaired, canned, tab):
    canned.switches.bare_outputs = True
    canned.kernel.script["x"] = [{"output_type": "hologram", "text": 3}, OUTPUTS[0] | {"more": 1}]
    canned.append("raw text", "raw")

    def add_fields(value):
        cells = [cell | {"more": 1} for cell in value.get("cells", ())]
        return value | {"more": 1} | ({"cells": cells} if cells else {})

    answer_with(tab, add_fields)
    run = await unpaired.run("x")
    assert (run["status"], "before" in printed(run)) == ("ok", True)
    listed = (await unpaired.call("get_cells", includeOutputs=True))["cells"]
    assert [cell["source"] for cell in listed] == [CODE, "raw text", "x"]
