import json
from dataclasses import replace

import nbformat
import pytest

from colab_mcp.adapters.local import ipynb
from colab_mcp.domain.cells import SCRATCH_CELL, TEMPORARY_MARK, stream

V4 = {
    "nbformat": 4,
    "nbformat_minor": 0,
    "metadata": {"colab": {"provenance": []}},
    "cells": [
        {"cell_type": "markdown", "source": ["# Größe\n", "text"], "metadata": {"id": "a"}},
        {"cell_type": "code", "source": "print(1)", "outputs": [{"output_type": "stream"}]},
    ],
}
V3 = {
    "nbformat": 3,
    "nbformat_minor": 0,
    "metadata": {"name": ""},
    "worksheets": [
        {
            "metadata": {},
            "cells": [
                {"cell_type": "markdown", "source": ["# Größe\n", "text"], "metadata": {}},
                {"cell_type": "code", "input": ["print(1)"], "language": "python", "outputs": []},
            ],
        }
    ],
}


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(V4).encode(),
        json.dumps(V4, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(V4, ensure_ascii=False).encode("utf-16"),
        json.dumps(V3).encode(),
    ],
    ids=["colab", "bom-and-crlf", "utf-16", "version-3"],
)
async def test_import_appends_the_cells_and_runs_nothing(agent, notebook, workspace, content):
    (workspace / "n.ipynb").write_bytes(content)
    assert (await agent.call("import_notebook", localPath="n.ipynb"))["cellsAdded"] == 2
    added = [(cell.kind, cell.source) for cell in notebook.cells[1:]]
    assert added == [("markdown", "# Größe\ntext"), ("code", "print(1)")]
    assert (notebook.executed, notebook.own_cells) == ([], 0)


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b"", "isn't JSON"),
        (b"<!doctype html>", "isn't JSON"),
        (b"\xff\x00\xfe", "isn't JSON"),
        (b"[1]", "no nbformat"),
        (json.dumps(V4 | {"nbformat": 9}).encode(), "known nbformat"),
        (json.dumps(V4 | {"cells": [*V4["cells"], 5]}).encode(), "known nbformat"),
        (json.dumps(V4 | {"cells": V4["cells"] * 2501}).encode(), "over 5000 cells"),
    ],
    ids=range(7),
)
async def test_a_file_that_is_no_notebook_adds_nothing_and_says_why(
    agent, notebook, workspace, content, why
):
    (workspace / "n.ipynb").write_bytes(content)
    assert why in await agent.refused("import_notebook", localPath="n.ipynb")
    assert len(notebook.cells) == 1


async def test_half_an_emoji_in_a_source_is_imported_as_valid_text(agent, notebook, workspace):
    cells = [{"cell_type": "code", "source": ["a\ud83d", "😀"]}]
    (workspace / "n.ipynb").write_text(json.dumps(V4 | {"cells": cells}))
    await agent.call("import_notebook", localPath="n.ipynb")
    assert notebook.cells[-1].source == "a\ufffd😀"


async def test_a_file_past_the_size_limit_is_refused_unread(agent, workspace):
    with (workspace / "n.ipynb").open("wb") as file:
        file.truncate(ipynb.LARGEST_FILE + 1)
    assert "over 256 MiB" in await agent.refused("import_notebook", localPath="n.ipynb")


async def test_export_is_valid_and_uncut_and_leaves_temporary_cells_out(agent, notebook, workspace):
    outputs = [
        {"output_type": "stream", "name": "stdout", "text": ["\x1b[1mé\r" * 20_000]},
        {"output_type": "execute_result", "data": {"text/plain": ["1"]}},
    ]
    notebook.append("x = 1\n" * 9000, outputs=outputs, count=4)
    notebook.append(f"{TEMPORARY_MARK}\nexec(...)")
    for n in range(300):
        notebook.append(f"# {n}", "markdown")
    result = await agent.call("export_notebook", localPath="new/n.ipynb")
    saved = nbformat.read(result["path"], as_version=4)
    nbformat.validate(saved)
    assert result["cellCount"] == len(saved.cells) == 302
    assert saved.cells[1].source == "x = 1\n" * 9000
    assert saved.cells[1].outputs[0].text == "\x1b[1mé\r" * 20_000
    assert [path.name for path in (workspace / "new").iterdir()] == ["n.ipynb"]


@pytest.mark.parametrize(("first", "kept"), [("", ["", "y"]), ("x", ["x", "", "y"])])
async def test_export_leaves_out_the_scratch_cell_while_it_is_empty(
    agent, notebook, workspace, first, kept
):
    notebook.cells[0] = replace(notebook.cells[0], id=SCRATCH_CELL, source=first)
    notebook.append("")
    notebook.append("y")
    await agent.call("export_notebook", localPath="n.ipynb")
    assert [cell.source for cell in nbformat.read(workspace / "n.ipynb", 4).cells] == kept
    await agent.call("import_notebook", localPath="n.ipynb", mode="update")
    assert [cell.source for cell in notebook.cells] == kept


async def test_export_overwrites_only_when_told_to(agent, workspace):
    (workspace / "n.ipynb").write_text("precious")
    assert "overwrite" in await agent.refused("export_notebook", localPath="n.ipynb")
    assert "is a folder" in await agent.refused("export_notebook", localPath="new/")
    assert (workspace / "n.ipynb").read_text() == "precious"
    await agent.call("export_notebook", localPath="n.ipynb", overwrite=True)
    assert json.loads((workspace / "n.ipynb").read_text())["nbformat"] == 4


RICH = {
    "nbformat": 4,
    "nbformat_minor": 0,
    "metadata": {
        "accelerator": "GPU",
        "colab": {"gpuType": "T4"},
        "kernelspec": {"name": "ir", "display_name": "R"},
    },
    "cells": [
        {
            "cell_type": "markdown",
            "source": "![](attachment:a.png)",
            "metadata": {},
            "attachments": {"a.png": {"image/png": "AAAA"}},
        },
        {"cell_type": "code", "source": "rate <- 1", "metadata": {"tags": ["parameters"]}},
        {"cell_type": "code", "source": "#@title Go", "metadata": {"cellView": "form"}},
        {"cell_type": "raw", "source": "\\newpage", "metadata": {"format": "text/latex"}},
    ],
}


def save(workspace, document, name="n.ipynb"):
    (workspace / name).write_text(json.dumps(document))


def load(workspace, name="n.ipynb"):
    return json.loads((workspace / name).read_text())


def assert_keeps_what_the_page_cannot_hold(workspace, name):
    saved = nbformat.read(workspace / name, as_version=4)
    nbformat.validate(saved)
    assert saved.metadata == RICH["metadata"]
    by_kind = [(cell.cell_type, cell.metadata, cell.get("attachments")) for cell in saved.cells]
    for (kind, metadata, attachments), was in zip(by_kind[-4:], RICH["cells"], strict=True):
        del metadata["id"]
        assert (kind, metadata) == (was["cell_type"], was["metadata"])
        assert attachments == was.get("attachments")


@pytest.mark.parametrize("name", ["n.ipynb", "other.ipynb"])
async def test_import_and_export_keep_what_the_page_cannot_hold(agent, notebook, workspace, name):
    save(workspace, RICH)
    result = await agent.call("import_notebook", localPath="n.ipynb")
    assert "GPU (T4)" in result["note"]
    notebook.set(notebook.cells[2].id, source="all new")
    for _ in range(2):
        await agent.call("export_notebook", localPath=name, overwrite=True)
        assert_keeps_what_the_page_cannot_hold(workspace, name)


async def test_a_new_server_keeps_it_too_when_it_exports_over_the_file(agent, notebook, workspace):
    save(workspace, RICH)
    notebook.set("first", source="library(x)")
    for cell in RICH["cells"]:
        kind = "code" if cell["cell_type"] == "code" else "markdown"
        notebook.append(cell["source"].replace("1", "2"), kind)
    await agent.call("export_notebook", localPath="n.ipynb", overwrite=True)
    assert_keeps_what_the_page_cannot_hold(workspace, "n.ipynb")


async def test_export_takes_nothing_from_another_notebooks_file(agent, notebook, workspace):
    save(workspace, RICH)
    notebook.set("first", source="print('hello')")
    await agent.call("export_notebook", localPath="n.ipynb", overwrite=True)
    saved = load(workspace)
    assert saved["metadata"].keys() == {"kernelspec", "language_info"}
    assert saved["cells"][0]["metadata"] == {"id": "first"}


async def test_a_tag_that_was_added_to_the_file_since_the_import_is_kept(agent, workspace):
    save(workspace, V4)
    await agent.call("import_notebook", localPath="n.ipynb")
    tagged = V4["cells"][1] | {"metadata": {"tags": ["slow"], "executionInfo": {}}}
    save(workspace, V4 | {"cells": [V4["cells"][0], tagged]})
    await agent.call("export_notebook", localPath="n.ipynb", overwrite=True)
    cell = load(workspace)["cells"][-1]
    assert cell["metadata"] == {"id": cell["id"], "tags": ["slow"]}


@pytest.mark.parametrize(
    ("metadata", "language", "accelerator"),
    [
        (RICH["metadata"], "r", "GPU (T4)"),
        ({"language_info": {"name": "julia"}, "accelerator": "TPU"}, "julia", "TPU"),
        ({"kernelspec": None, "accelerator": "None", "colab": {"gpuType": "T4"}}, "python", None),
    ],
)
async def test_the_language_and_hardware_are_read_from_wherever_they_are_given(
    workspace, metadata, language, accelerator
):
    save(workspace, V4 | {"metadata": metadata})
    file = await ipynb.IpynbFiles().read(str(workspace / "n.ipynb"))
    assert (file.language, file.accelerator) == (language, accelerator)


async def test_a_cell_of_an_unknown_type_is_skipped_named_and_kept_in_the_file(agent, workspace):
    first, last = V4["cells"]
    save(workspace, V4 | {"cells": [first, {"cell_type": "sql", "query": "SELECT 1"}, last]})
    result = await agent.call("import_notebook", localPath="n.ipynb")
    assert (result["cellsAdded"], result["skipped"]) == (2, [{"index": 1, "cell_type": "sql"}])
    await agent.call("export_notebook", localPath="n.ipynb", overwrite=True)
    nbformat.validate(saved := load(workspace))
    assert [cell.get("query") for cell in saved["cells"]] == [None, None, "SELECT 1", None]


async def test_export_can_leave_outputs_out(agent, notebook, workspace):
    notebook.set("first", source="x", outputs=[stream("private")], count=3)
    await agent.call("export_notebook", localPath="n.ipynb", includeOutputs=False)
    (cell,) = load(workspace)["cells"]
    assert (cell["outputs"], cell["execution_count"]) == ([], None)


@pytest.fixture
async def exported(agent, notebook, workspace):
    """A notebook of six cells with outputs, and its file's JSON."""
    notebook.cells.clear()
    for n in range(6):
        notebook.append(f"x = {n}\ny = x", outputs=[stream(str(n))], count=n + 1)
    await agent.call("export_notebook", localPath="n.ipynb")
    return load(workspace)


async def update(agent):
    result = await agent.checked("import_notebook", localPath="n.ipynb", mode="update")
    return result["structuredContent"]


async def test_update_makes_the_fewest_changes(agent, notebook, workspace, exported):
    before = list(notebook.cells)
    a, b, _, d, e, f = exported["cells"]
    new = {"cell_type": "markdown", "source": "# New"}
    save(workspace, exported | {"cells": [f, a, b | {"source": "edited"}, d, new, e]})
    for counts in ([1, 1, 1], [0, 0, 0]):
        result = await update(agent)
        assert [result[f"cells{what}"] for what in ("Added", "Updated", "Deleted")] == counts
    edited, added = replace(before[1], source="edited"), notebook.cells[4]
    assert notebook.cells == [before[5], before[0], edited, before[3], added, before[4]]


async def test_update_changes_nothing_until_the_users_edits_have_been_shown(
    agent, notebook, workspace, exported
):
    exported["cells"][0]["source"] = "mine"
    save(workspace, exported)
    notebook.set("c3", source="their edit")
    notebook.append("their cell")
    before = list(notebook.cells)
    await agent.call("export_notebook", localPath="backup.ipynb")
    assert [c["source"] for c in (await update(agent))["cells"]] == ["their edit", "their cell"]
    assert notebook.cells == before
    assert (await update(agent))["cellsUpdated"] == 2


async def test_an_edit_that_was_exported_to_the_file_costs_update_no_extra_call(
    agent, notebook, workspace, exported
):
    notebook.set("c1", source="theirs")
    await agent.call("export_notebook", localPath="n.ipynb", overwrite=True)
    (document := load(workspace))["cells"][0]["source"] = "theirs, and mine"
    save(workspace, document)
    assert (await update(agent))["cellsUpdated"] == 1


async def test_a_refusal_that_cannot_show_every_edit_keeps_the_rest_guarded(
    agent, notebook, workspace, exported
):
    for n in range(40):
        notebook.append(f"theirs_{n} = 1\n" * 300)
    first, second = await update(agent), await update(agent)
    assert first["cellsCut"].startswith(str(40 - len(first["cells"])))
    assert len(first["cells"]) + len(second["cells"]) == 40
    assert (await update(agent))["cellsDeleted"] == 40


async def test_update_does_not_delete_a_running_cell(agent, notebook, workspace, exported):
    notebook.hold("train()")
    await agent.run("train()", waitSeconds=0.05)
    assert "is running" in (await update(agent))["error"]
    assert len(notebook.cells) == 7
