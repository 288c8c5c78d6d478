import asyncio

import pytest

from colab_mcp.domain.cells import CUT_MARK
from tests.fakes import FakeNotebook

LONG = "".join(f"line_{n} = {n}\n" for n in range(3000))


def sources(notebook):
    return [cell.source for cell in notebook.cells]


async def test_cells_are_appended_after_whatever_the_user_added_or_removed(agent, notebook):
    await agent.call("add_code_cell", code="a")
    notebook.append("user")
    await agent.call("add_text_cell", content="b")
    del notebook.cells[:3]
    await agent.call("add_code_cell", code="c")
    assert [(c.kind, c.source) for c in notebook.cells] == [("markdown", "b"), ("code", "c")]


async def test_calls_sent_at_once_take_effect_in_the_order_sent(agent, notebook):
    await asyncio.gather(*(agent.call("add_code_cell", code=str(n)) for n in range(10)))
    assert sources(notebook) == ["", *map(str, range(10))]
    await agent.run("the kernel's first", keep=False)
    notebook.executed.clear()
    await asyncio.gather(
        agent.call("update_cell", cellId="first", content="old"),
        agent.call("run_code_cell", cellId="first"),
        agent.call("update_cell", cellId="first", content="new"),
        agent.run("x"),
        agent.call("add_code_cell", code="y"),
        agent.run("z"),
    )
    assert notebook.executed == ["old", "x", "z"]
    assert sources(notebook)[-3:] == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("tool", "more"), [("update_cell", {"content": "mine"}), ("delete_cell", {})]
)
async def test_a_cell_that_the_user_changed_is_refused_once(agent, notebook, tool, more):
    cell_id = (await agent.call("add_code_cell", code="a = 1"))["newCellId"]
    notebook.set(cell_id, source="a = 2  # theirs")
    refusal = await agent.checked(tool, cellId=cell_id, **more)
    assert refusal["isError"]
    assert (
        refusal["structuredContent"]["source"] == notebook.cell(cell_id).source == "a = 2  # theirs"
    )
    await agent.call(tool, cellId=cell_id, **more)
    assert "a = 2  # theirs" not in sources(notebook)


async def test_reading_the_change_lifts_the_refusal_but_an_outline_does_not(agent, notebook):
    cell_id = (await agent.call("add_code_cell", code="a\nb"))["newCellId"]
    notebook.set(cell_id, source="a\ntheirs")
    await agent.call("get_cells", outline=True)
    assert "edited in the tab" in await agent.refused("update_cell", cellId=cell_id, content="x")
    for read in (agent.call("get_cells"), agent.read_all(cell_id, "source")):
        notebook.set(cell_id, source="theirs again")
        await read
        await agent.call("update_cell", cellId=cell_id, content="x")


async def test_an_editor_that_normalizes_line_ends_is_not_taken_for_the_user(agent, notebook):
    cell_id = (await agent.call("add_code_cell", code="a\r\nb\n"))["newCellId"]
    notebook.set(cell_id, source="a\nb")
    assert await agent.call("update_cell", cellId=cell_id, content="c") == {}


async def test_a_fresh_notebook_with_the_same_ids_costs_no_extra_call(agent, page, channel):
    await agent.call("update_cell", cellId="first", content="old tab")
    await page.drop()
    await channel.pair(fresh := FakeNotebook())
    await agent.call("update_cell", cellId="first", content="new tab")
    assert sources(fresh) == ["new tab"]


async def test_a_source_that_was_shown_cut_cannot_be_written_back_cut(agent, notebook):
    notebook.set("first", source=LONG)
    shown = (await agent.call("get_cells"))["cells"][0]["source"]
    for content in (shown + "more", CUT_MARK.sub("", shown)):
        assert "edit_cell" in await agent.refused("update_cell", cellId="first", content=content)
    await agent.call("edit_cell", cellId="first", oldText="= 1500\n", newText="= 0\n")
    assert await agent.read_all("first", "source") == LONG.replace("= 1500\n", "= 0\n")
    await agent.call("update_cell", cellId="first", content=LONG[:200])
    assert sources(notebook) == [LONG[:200]]


@pytest.mark.parametrize(
    ("old", "why"), [("c", "not in"), ("b", "more than once"), ("aa", "more than once")]
)
async def test_edit_cell_needs_exactly_one_occurrence(agent, notebook, old, why):
    notebook.set("first", source="aaa b b")
    assert why in await agent.refused("edit_cell", cellId="first", oldText=old, newText="")
    assert sources(notebook) == ["aaa b b"]


async def test_edit_cell_keeps_the_users_change_and_shows_it(agent, notebook):
    await agent.call("update_cell", cellId="first", content="a = 1")
    notebook.set("first", source="a = 1\nb = 2")
    result = await agent.call("edit_cell", cellId="first", oldText="1", newText="3")
    assert result["source"] == notebook.cell("first").source == "a = 3\nb = 2"


async def test_the_guard_outlives_a_reconnect(agent, notebook, page, channel):
    edited, untouched = [(await agent.call("add_code_cell", code=c))["newCellId"] for c in "ab"]
    await page.drop()
    notebook.set(edited, source="theirs")
    await channel.pair(notebook)
    await agent.call("get_cells", search="theirs")
    await agent.call("update_cell", cellId=untouched, content="x")
    assert "edited in the tab" in await agent.refused("update_cell", cellId=edited, content="x")
    assert sources(notebook) == ["", "theirs", "x"]


async def test_what_was_seen_in_one_notebook_does_not_open_another_with_the_same_ids(
    agent, page, channel
):
    await agent.call("update_cell", cellId="first", content="old tab")
    await page.drop()
    other = FakeNotebook()
    other.set("first", source="their work")
    await channel.pair(other)
    await agent.refused("delete_cell", cellId="first")
    assert sources(other) == ["their work"]


@pytest.mark.parametrize(
    "look", [{"tool": "get_status"}, {"tool": "run_cells"}, {"tool": "get_cells", "outline": True}]
)
async def test_a_cell_that_the_user_added_is_guarded_until_it_is_shown(agent, notebook, look):
    await agent.call("get_cells")
    cell_id = notebook.append("their\nwork")
    await agent.call(**look)
    refusal = await agent.checked("update_cell", cellId=cell_id, content="x")
    assert refusal["structuredContent"]["source"] == sources(notebook)[1] == "their\nwork"
    await agent.call("update_cell", cellId=cell_id, content="x")


@pytest.mark.parametrize(
    "look",
    [
        {"tool": "run_cells"},
        {"tool": "get_cells", "outline": True},
        {"tool": "get_cells", "search": "OLD"},
        {"tool": "export_notebook", "localPath": "n.ipynb"},
    ],
)
async def test_a_cell_that_was_only_listed_costs_a_call_only_if_the_user_touches_it(
    agent, notebook, look
):
    untouched, edited = notebook.append("old\n1"), notebook.append("old\n2")
    await agent.call(**look)
    notebook.set(edited, source="old\ntheirs")
    await agent.call("update_cell", cellId=untouched, content="x")
    await agent.refused("update_cell", cellId=edited, content="x")
    assert sources(notebook) == ["", "x", "old\ntheirs"]


async def test_an_id_from_an_earlier_server_does_not_open_a_cell(agent, notebook):
    for cell_id in [notebook.append(f"theirs {n}\nmore") for n in range(2)]:
        await agent.call("edit_cell", cellId=cell_id, oldText="more", newText="less")
        assert "not shown" in await agent.refused("update_cell", cellId=cell_id, content="x")


@pytest.mark.parametrize(
    "first",
    [
        {"tool": "update_cell", "cellId": "first", "content": "one"},
        {"tool": "edit_cell", "cellId": "first", "oldText": "a", "newText": "b"},
        {"tool": "get_cells"},
    ],
)
async def test_a_call_does_not_lift_the_guard_for_one_that_was_sent_with_it(
    agent, notebook, page, first
):
    await agent.call("update_cell", cellId="first", content="a")
    notebook.set("first", source="a # theirs")
    page.delay = 0.02
    _, second = await asyncio.gather(
        agent.checked(**first), agent.checked("update_cell", cellId="first", content="two")
    )
    assert second["isError"]
    assert "theirs" in notebook.cell("first").source
    await agent.call("update_cell", cellId="first", content="two")


@pytest.mark.parametrize("view", [{}, {"includeOutputs": True}, {"outline": True}])
async def test_a_thousand_cells_come_in_pages_that_miss_none(agent, notebook, view):
    for n in range(999):
        notebook.append(f"x = {n}\nprint(x)", outputs=[{"output_type": "stream", "text": "é" * n}])
    indexes, start = [], 0
    while start is not None:
        result = await agent.call("get_cells", cellIndexStart=start, **view)
        indexes += [cell["index"] for cell in result["cells"]]
        assert all(c["id"] == notebook.cells[c["index"]].id for c in result["cells"])
        start = result.get("nextIndex")
    assert indexes == list(range(1000))


async def test_a_range_includes_both_ends_and_may_pass_the_last_cell(agent, notebook):
    notebook.append("# Title\ntext", "markdown")
    notebook.append("x", count=3)
    result = await agent.call("get_cells", cellIndexStart=1, cellIndexEnd=9, includeOutputs=True)
    assert result["cells"] == [
        {"id": "c1", "index": 1, "cell_type": "markdown", "source": "# Title\ntext"},
        {
            "id": "c2",
            "index": 2,
            "cell_type": "code",
            "source": "x",
            "outputs": [],
            "execution_count": 3,
        },
    ]
    assert "below" in await agent.refused("get_cells", cellIndexStart=2, cellIndexEnd=1)


async def test_markdown_keeps_its_prose_and_loses_its_data_uris(agent, notebook):
    source = "".join(f"Figure {n}: ![](data:image/png;base64,{'A' * 100_000})\n" for n in range(4))
    cell_id = notebook.append(source, "markdown")
    shown = (await agent.call("get_cells"))["cells"][1]["source"]
    assert all(f"Figure {n}" in shown for n in range(4))
    assert len(shown) < 600
    assert await agent.read_all(cell_id, "source") == source


async def test_max_bytes_lowers_the_limit(agent, notebook):
    notebook.set("first", source=LONG)
    for tool, arguments in (("get_cells", {}), ("read_cell", {"cellId": "first"})):
        result = await agent.checked(tool, maxBytes=1500, **arguments)
        assert 300 < len(result["content"][0]["text"]) <= 1500
