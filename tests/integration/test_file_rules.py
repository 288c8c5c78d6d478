"""The rules on what moves and what is replaced, through the real command."""

import json

from tests.harness import contents, write


async def test_a_round_of_work_leaks_no_secret_and_loses_no_edit(process, colab, workspace):
    await process.pair(colab)
    home = {
        ".git/HEAD": b"ours",
        ".gitignore": b"secrets.*",
        "kaggle.json": b"",
        "secrets.yml": b"",
    }
    write(workspace, home | {"a.py": b"0", "b.py": b"0"})
    sent = await process.call("upload_files", localPath=".", remotePath="p")
    there = colab.kernel.content / "p"
    assert contents(there) == {"a.py": b"0", "b.py": b"0"}
    assert sent["leftOut"] == [".git", ".gitignore", "kaggle.json", "secrets.yml"]

    write(workspace, {"a.py": b"here"})
    write(there, {"b.py": b"there", ".git/HEAD": b"theirs", ".mcp.json": b"{}"})
    fetch = {"remotePath": "p", "localPath": "."}
    assert "overwrite" in await process.refused("download_files", **fetch)
    got = await process.call("download_files", overwrite=True, **fetch)
    assert (got["kept"], got["replaced"]) == (["a.py"], ["b.py"])
    assert got["leftOut"] == [".git", ".mcp.json"]
    assert contents(workspace) == home | {"a.py": b"here", "b.py": b"there"}


async def test_an_edit_in_the_tab_is_shown_before_it_is_replaced(process, canned, workspace):
    def save(source):
        cell = {"cell_type": "code", "source": source, "metadata": {"tags": ["parameters"]}}
        (workspace / "n.ipynb").write_text(json.dumps({"nbformat": 4, "cells": [cell]}))

    await process.pair(canned)
    update = {"localPath": "n.ipynb", "mode": "update"}
    save("rate = 1")
    await process.call("import_notebook", **update)
    (cell,) = canned.cells
    cell.source = "rate = 2"
    assert "edited" in await process.refused("update_cell", cellId=cell.id, content="rate = 0")
    cell.source = "rate = 3"
    save("rate = 4")
    refusal = (await process.checked("import_notebook", **update))["structuredContent"]
    assert ("rate = 3" in str(refusal), cell.source) == (True, "rate = 3")
    assert (await process.call("import_notebook", **update))["cellsUpdated"] == 1

    assert "overwrite" in await process.refused("export_notebook", localPath="n.ipynb")
    await process.call("export_notebook", localPath="n.ipynb", overwrite=True)
    (saved,) = json.loads((workspace / "n.ipynb").read_text())["cells"]
    assert (saved["source"], saved["metadata"]["tags"]) == (["rate = 4"], ["parameters"])
