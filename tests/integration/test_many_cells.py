"""Calls that go to the page together, on each kind of page that Colab's may be."""

import asyncio
import json
import random

import pytest

from tests.standin.notebook import Cell, DropSocket

PAGES = [
    pytest.param({"shuffles_calls": shuffles, "past_the_end": edge}, id=f"{order}-{edge}")
    for order, shuffles in (("in-order", False), ("shuffled", True))
    for edge in ("error", "clamp")
]


@pytest.fixture
def colab(canned):
    return canned


@pytest.fixture
def save(workspace):
    def write(cells):
        stored = [{"cell_type": kind, "source": source} for kind, source in cells]
        (workspace / "n.ipynb").write_text(json.dumps({"nbformat": 4, "cells": stored}))

    return write


def numbered(count):
    return [("code" if n % 3 else "markdown", f"cell {n}") for n in range(count)]


def content(notebook):
    return [(cell.kind, cell.source) for cell in notebook.cells]


def on_call(notebook, tool, number, action):
    """The user acts just before the page serves that call of the tool."""

    async def hook(name, arguments):
        if name == tool and len(notebook.called(tool)) == number:
            action()

    notebook.before_call = hook


async def trips(notebook, call):
    """The trips that a call takes. No reply leaves before the calls sent with it have arrived."""
    gate, seen, before = asyncio.Lock(), 0, notebook.trips

    async def wait_for_the_rest(*_):
        # Both ends share one event loop, so counting its rounds holds under any load.
        nonlocal seen
        async with gate:
            while seen != len(notebook.methods):
                seen = len(notebook.methods)
                for _ in range(50):
                    await asyncio.sleep(0)

    notebook.before_call = wait_for_the_rest
    await call
    return notebook.trips - before


@pytest.mark.parametrize("switches", PAGES)
@pytest.mark.in_process
async def test_a_hundred_cells_are_imported_in_order_in_few_trips(agent, colab, save, switches):
    vars(colab.switches).update(switches)
    save(numbered(100))
    taken = await trips(colab, agent.call("import_notebook", localPath="n.ipynb"))
    assert content(colab)[1:] == numbered(100)
    assert taken <= (15 if switches["shuffles_calls"] else 3)


@pytest.mark.parametrize("switches", PAGES)
@pytest.mark.parametrize("edit", ["insert above", "insert among", "delete above"])
async def test_an_import_stays_in_order_when_the_user_edits_meanwhile(
    agent, colab, save, switches, edit
):
    vars(colab.switches).update(switches)
    theirs = [colab.append(f"theirs {n}").source for n in range(3)]
    save(numbered(20))
    action = {
        "insert above": lambda: colab.cells.insert(0, Cell("new", "code", "new")),
        "insert among": lambda: colab.cells.insert(6, Cell("new", "code", "new")),
        "delete above": lambda: colab.cells.pop(0),
    }
    on_call(colab, "add_code_cell", 1 if edit == "delete above" else 5, action[edit])
    result = await agent.call("import_notebook", localPath="n.ipynb")
    assert (result["status"], result["cellsAdded"]) == ("ok", 20)
    assert colab.cells[result["firstIndex"]].source == "cell 0"
    sources = [source for _, source in content(colab) if source not in ("", "new")]
    assert sources == theirs + [source for _, source in numbered(20)]
    assert bool(colab.cell("new")) == edit.startswith("insert")


async def test_an_edit_while_the_order_is_mended_is_mended_too(agent, colab, save):
    colab.switches.shuffles_calls = True
    colab.append("theirs")
    save(numbered(20))
    on_call(colab, "move_cell", 3, lambda: colab.cells.insert(0, Cell("new", "code", "new")))
    await agent.call("import_notebook", localPath="n.ipynb")
    assert content(colab) == [("code", "new"), ("code", ""), ("code", "theirs"), *numbered(20)]


async def test_an_import_of_several_trips_is_in_order(agent, colab, save):
    save(numbered(300))
    await agent.call("import_notebook", localPath="n.ipynb")
    assert content(colab)[1:] == numbered(300)
    assert not colab.called("move_cell")


async def test_a_cell_that_the_page_refuses_or_cuts_is_named(agent, colab, save):
    colab.switches.largest_source = 10
    save([("code", "a"), ("code", "b" * 11), ("code", "c")])
    failure = (await agent.checked("import_notebook", localPath="n.ipynb"))["structuredContent"]
    assert (failure["status"], failure["cellsAdded"], failure["notAdded"]) == ("error", 2, [1])
    colab.switches.oversize_source = "cut"
    result = await agent.call("import_notebook", localPath="n.ipynb")
    assert result["differing"] == [colab.cells[-2].id]


async def test_update_finishes_an_import_that_lost_its_tab(agent, colab, save):
    def drop():
        raise DropSocket

    save(numbered(30))
    on_call(colab, "add_code_cell", 9, drop)
    assert (await agent.call("import_notebook", localPath="n.ipynb"))["status"] == "lost"
    await agent.pair(colab)
    await agent.call("import_notebook", localPath="n.ipynb", mode="update")
    assert content(colab) == numbered(30)


@pytest.mark.parametrize("switches", PAGES)
async def test_update_follows_any_series_of_edits_to_the_file(agent, colab, save, switches):
    vars(colab.switches).update(switches)
    cells, rng = numbered(12), random.Random(str(switches))
    for step in range(8):
        ids = {cell.source: cell.id for cell in colab.cells}
        save(cells)
        await agent.call("import_notebook", localPath="n.ipynb", mode="update")
        assert content(colab) == cells
        assert all(ids.get(cell.source, cell.id) == cell.id for cell in colab.cells)
        for number in range(rng.randrange(1, 6)):
            taken = cells.pop(rng.randrange(len(cells)))
            new = (rng.choice(["code", "markdown"]), f"new {step} {number}")
            for cell in rng.choice([[], [taken], [new], [taken, new]]):
                cells.insert(rng.randrange(len(cells) + 1), cell)


async def test_update_keeps_a_cell_that_the_user_edits_while_it_works(agent, colab, save):
    save([("code", "a"), ("code", "b")])
    await agent.call("import_notebook", localPath="n.ipynb", mode="update")
    going = colab.cells[1]
    save([("code", "a"), ("markdown", "c")])
    on_call(colab, "add_text_cell", 1, lambda: setattr(going, "source", "theirs"))
    result = await agent.call("import_notebook", localPath="n.ipynb", mode="update")
    assert (result["cellsDeleted"], result["kept"]) == (0, [going.id])
    assert going in colab.cells


@pytest.mark.in_process
async def test_a_move_takes_one_trip_and_an_update_two(agent, colab):
    ids = [colab.append(str(n)).id for n in range(50)]
    await agent.call("get_cells")
    assert await trips(colab, agent.call("move_cell", cellId=ids[9], cellIndex=0)) == 1
    assert await trips(colab, agent.call("update_cell", cellId=ids[5], content="x")) == 2
    assert [cell.source for cell in colab.cells[:8]] == ["9", "", "0", "1", "2", "3", "4", "x"]


@pytest.mark.parametrize("switches", PAGES)
async def test_a_move_succeeds_only_if_the_cell_got_there(agent, colab, switches):
    vars(colab.switches).update(switches, missing_cell="ignore")
    ids = [colab.append(str(n)).id for n in range(6)]
    await agent.call("get_cells")
    for cell_id in ids:
        await agent.call("move_cell", cellId=cell_id, cellIndex=0)
    del colab.cells[0]
    assert "no cell" in await agent.refused("move_cell", cellId=ids[5], cellIndex=2)
    del colab.cells[0]
    assert "5 cells" in await agent.refused("move_cell", cellId=ids[0], cellIndex=5)


@pytest.mark.parametrize("switches", PAGES)
@pytest.mark.in_process
async def test_twenty_cells_are_deleted_in_three_trips(agent, colab, switches):
    vars(colab.switches).update(switches)
    ids = [colab.append(f"{n}\nmore").id for n in range(40)]
    await agent.call("get_cells", outline=True)
    assert await trips(colab, agent.call("delete_cell", cellIds=ids[::2])) == 3
    assert [cell.id for cell in colab.cells[1:]] == ids[1::2]


async def test_one_wrong_or_guarded_cell_and_none_is_deleted(agent, colab):
    ids = [colab.append(str(n)).id for n in range(3)]
    await agent.call("get_cells")
    assert "'wrong'" in await agent.refused("delete_cell", cellIds=[*ids, "wrong"])
    for arguments in ({}, {"cellIds": []}, {"cellId": ids[0], "cellIds": ids}):
        assert "either" in await agent.refused("delete_cell", **arguments)
    colab.cell(ids[1]).source = "theirs"
    refusal = (await agent.checked("delete_cell", cellIds=ids))["structuredContent"]
    assert (refusal["cellId"], refusal["source"]) == (ids[1], "theirs")
    assert not colab.called("delete_cell")
    assert await agent.call("delete_cell", cellIds=ids + ids) == {"deleted": 3}


@pytest.mark.parametrize("reaction", ["error", "ignore"])
async def test_a_last_cell_that_the_page_keeps_is_not_counted_as_deleted(agent, colab, reaction):
    colab.switches.delete_last_cell = reaction
    colab.append("")
    result = await agent.checked("delete_cell", cellIds=[cell.id for cell in colab.cells])
    failure = result["structuredContent"]
    assert result["isError"]
    assert (failure["deleted"], failure["kept"]) == (1, [colab.cells[0].id])


async def test_an_update_that_the_page_refuses_is_an_error_and_deletes_nothing(agent, colab, save):
    save([("code", "a"), ("markdown", "b")])
    await agent.call("import_notebook", localPath="n.ipynb", mode="update")
    colab.switches.largest_source = 10
    save([("code", "a" * 11)])
    assert "too large" in await agent.refused("import_notebook", localPath="n.ipynb", mode="update")
    assert content(colab) == [("code", "a"), ("markdown", "b")]


async def test_the_scratch_cell_keeps_its_tags_in_its_own_notebook_only(agent, colab, workspace):
    cell = {"cell_type": "code", "source": "rate = 1", "metadata": {"tags": ["parameters"]}}
    (workspace / "n.ipynb").write_text(json.dumps({"nbformat": 4, "cells": [cell]}))
    await agent.call("import_notebook", localPath="n.ipynb", mode="update")
    for name, is_tagged in (("same.ipynb", True), ("another.ipynb", False)):
        await agent.call("export_notebook", localPath=name)
        assert ("parameters" in (workspace / name).read_text()) == is_tagged
        colab.cells[0].source = "other work"
