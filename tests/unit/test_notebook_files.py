import json

import nbformat
import pytest

from colab_mcp.adapters.local import ipynb
from colab_mcp.domain.cells import TEMPORARY_MARK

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
    assert notebook.executed == []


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


async def test_export_overwrites_only_when_told_to(agent, workspace):
    (workspace / "n.ipynb").write_text("precious")
    assert "overwrite" in await agent.refused("export_notebook", localPath="n.ipynb")
    assert (workspace / "n.ipynb").read_text() == "precious"
    await agent.call("export_notebook", localPath="n.ipynb", overwrite=True)
    assert json.loads((workspace / "n.ipynb").read_text())["nbformat"] == 4
