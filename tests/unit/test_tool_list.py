import json

import pytest

from tests import reference

CONTRACT = {
    "open_colab_browser_connection": "notebookUrl? openBrowser? gpu?",
    "get_cells": "cellIndexStart? cellIndexEnd? includeOutputs? outline? search? "
    "errorsOnly? maxBytes?",
    "add_code_cell": "code cellIndex? language?",
    "add_text_cell": "content cellIndex?",
    "update_cell": "cellId content",
    "move_cell": "cellId cellIndex",
    "delete_cell": "cellId? cellIds?",
    "run_code_cell": "cellId timeoutSeconds? waitSeconds?",
    "get_status": "",
    "run_code": "code keep? cellIndex? timeoutSeconds? waitSeconds?",
    "run_cells": "cellIndexStart? cellIndexEnd? fromCellId? toCellId? keepGoing? timeoutSeconds? "
    "waitSeconds?",
    "wait_for_run": "runId? runIds? waitSeconds? maxBytes?",
    "stop_run": "runId",
    "edit_cell": "cellId oldText newText",
    "read_cell": "cellId part? offset? maxBytes?",
    "upload_files": "localPath remotePath? overwrite? include? exclude? waitSeconds?",
    "download_files": "remotePath localPath? overwrite? include? exclude? waitSeconds?",
    "sync_project": "localPath? remotePath? pull? include? exclude? prune? setup? env? "
    "unlink? waitSeconds?",
    "export_notebook": "localPath overwrite? includeOutputs?",
    "import_notebook": "localPath mode?",
    "start_job": "command secrets? timeoutSeconds? restarts? releaseWhenDone? holdKernel? "
    "waitSeconds?",
    "get_variables": "search?",
    "get_runtime_info": "",
    "restart_kernel": "",
    "release_runtime": "",
}
NEED_NO_KERNEL = {"open_colab_browser_connection", "get_status", "get_cells", "read_cell"} | {
    name for name in CONTRACT if name.endswith(("_notebook", "_cell"))
} - {"run_code_cell"}


@pytest.fixture
async def tools(unpaired):
    listed = await unpaired.client.list_tools()
    return {t.name: t.model_dump(mode="json", by_alias=True, exclude_none=True) for t in listed}


async def test_every_tool_is_listed_with_no_tab_and_takes_what_the_contract_says(tools):
    def signature(schema):
        required = schema.get("required", ())
        return " ".join(name + "?" * (name not in required) for name in schema["properties"])

    expected = {name: f"{takes} notebook?".strip() for name, takes in CONTRACT.items()}
    assert {name: signature(tool["inputSchema"]) for name, tool in tools.items()} == expected


async def test_the_list_is_flat_and_at_most_16_kb(tools):
    text = json.dumps({"tools": list(tools.values())}, separators=(",", ":"))
    assert len(text.encode()) <= 16_000
    assert not [word for word in ("anyOf", "oneOf", "$ref", "outputSchema") if word in text]


async def test_hints_are_true_and_tools_that_may_start_a_machine_say_so(tools):
    hints = {name: tool["annotations"] for name, tool in tools.items()}
    assert {n for n in hints if hints[n]["readOnlyHint"]} == {
        "get_cells",
        "get_status",
        "read_cell",
    }
    assert hints["delete_cell"]["destructiveHint"]
    assert not hints["add_code_cell"]["destructiveHint"]
    open_world = {name for name in hints if hints[name]["openWorldHint"]}
    assert open_world == {name for name in CONTRACT if name.startswith(("run_", "start_", "open_"))}
    assert not hints["wait_for_run"]["destructiveHint"]
    warned = {name for name, tool in tools.items() if "may start" in tool["description"].lower()}
    assert warned == set(CONTRACT) - NEED_NO_KERNEL


async def test_the_instructions_teach_the_workflow_within_2_kb(unpaired):
    instructions = unpaired.client.instructions
    assert "wait_for_run" in instructions
    assert len(instructions.encode()) < 2000


@pytest.mark.parametrize(
    "name", sorted(set(CONTRACT) - {"open_colab_browser_connection", "get_status"})
)
async def test_with_no_tab_a_call_is_an_error_that_names_the_connect_tool(unpaired, name):
    required = [word for word in CONTRACT[name].split() if not word.endswith("?")]
    arguments = {word: 0 if word == "cellIndex" else "x" for word in required}
    arguments |= {"runId": "x"} if name == "wait_for_run" else {}
    assert "open_colab_browser_connection" in await unpaired.refused(name, **arguments)


@pytest.mark.parametrize(
    ("arguments", "culprit"),
    [
        ({}, "code"),
        ({"code": "1", "cellIndex": -1}, "cellIndex"),
        ({"code": "1", "language": "cobol"}, "language"),
        ({"code": "1", "colour": "red"}, "colour"),
    ],
)
async def test_a_bad_argument_is_named_and_changes_nothing(agent, notebook, arguments, culprit):
    assert f"({culprit}:" in await agent.refused("add_code_cell", **arguments)
    assert len(notebook.cells) == 1


async def test_null_and_a_quoted_number_are_taken_as_meant(agent, notebook):
    await agent.call("add_code_cell", code="x", cellIndex="0", language=None)
    assert notebook.cells[0].source == "x"


async def test_the_tool_reference_is_current():
    assert reference.FILE.read_text() == await reference.generate(), "run `just reference`"
