import json

import pytest

from colab_mcp.domain.cells import TEMPORARY_MARK, stream
from colab_mcp.tools.headings import heading

NO_FOLDER = "%cd didn't find its folder."
PNG = f"data:image/png;base64,{'loSS' * 5000}"


def raised(name, value, last_line=None):
    traceback = ["a frame\n" * 200, last_line or f"{name}: {value}"]
    return [{"output_type": "error", "ename": name, "evalue": value, "traceback": traceback}]


def stderr(text):
    return [stream(text) | {"name": "stderr"}]


async def test_the_failing_cell_among_eighty_is_found_in_one_small_call(agent, notebook):
    ids = [notebook.append(f"x = {n}\n" * 200, outputs=[stream("fine\n" * 99)]) for n in range(80)]
    notebook.set(ids[61], outputs=raised("KeyError", "'label' " * 100))
    notebook.set(ids[70], source="x = 1\nLearning_Rate = 3")
    for look_up, found in (({"errorsOnly": True}, 61), ({"search": "learning_rate"}, 70)):
        result = await agent.call("get_cells", **look_up)
        assert [(c["id"], c["index"]) for c in result["cells"]] == [(ids[found], found + 1)]
        assert len(json.dumps(result)) < 1000
    assert result["cells"][0]["matches"] == [{"line": 2, "text": "Learning_Rate = 3"}]
    assert "source" not in result["cells"][0]
    assert (notebook.executed, notebook.own_cells) == ([], 0)


@pytest.mark.parametrize(
    ("source", "outputs", "error", "message"),
    [
        ("f()", raised("OSError", "ignored", "OSError: disk full"), "OSError", "disk full"),
        ("# a\n%%time", stderr("UsageError: Not found.\n"), "UsageError", "Not found."),
        ("!train", [stream("step 1\n^C\n")], "shell", "A shell command was stopped or killed."),
        ("%cd x", [stream("[Errno 2] No: 'x'\n/content\n")], "UsageError", NO_FOLDER),
        ("warn()", stderr("UsageError: only printed\n"), None, None),
        ("%time f()", stderr("UsageError: logged\nand carried on\n"), None, None),
        ("print('^C')", [stream("^C\n")], None, None),
        (f"{TEMPORARY_MARK}\n", raised("OSError", ""), None, None),
    ],
)
async def test_errors_only_finds_failures_with_an_error_record_or_without(
    agent, notebook, source, outputs, error, message
):
    notebook.append(source, outputs=outputs, count=1)
    cells = (await agent.call("get_cells", errorsOnly=True))["cells"]
    found = [(cell["source"], cell["error"], cell["message"]) for cell in cells]
    assert found == ([(source, error, message)] if error else [])


async def test_filters_combine_and_can_bring_the_outputs(agent, notebook):
    for source in ("load()", "fit()"):
        notebook.append(source, outputs=raised("ValueError", "bad shape"))
    notebook.append("fit()")
    result = await agent.call("get_cells", errorsOnly=True, search="fit", includeOutputs=True)
    (cell,) = result["cells"]
    assert (cell["index"], cell["outputs"][0]["evalue"]) == (2, "bad shape")


async def test_an_outline_with_outputs_has_counts_and_errors_and_no_output(agent, notebook):
    notebook.set("first", source="a\nb", count=4, outputs=raised("NameError", "b"))
    notebook.append("ok", count=5, outputs=[stream("text")])
    notebook.append("## **Data**", "markdown")
    cells = (await agent.call("get_cells", outline=True, includeOutputs=True))["cells"]
    assert [{key: cell[key] for key in list(cell)[3:]} for cell in cells] == [
        {"source": "a [... 1 line cut]", "execution_count": 4, "error": "NameError"},
        {"source": "ok", "execution_count": 5},
        {"source": "Data"},
    ]


@pytest.mark.parametrize(
    ("source", "wanted", "matches"),
    [
        ("a.b\naxb\nA.B a.b", "a.b", [(1, "a.b"), (3, "A.B a.b")]),
        ("ß\r\nGröße\r\n", "GRÖSSE", [(2, "Größe")]),
        ("x\nif a:\n  b", "a:\n  B", [(2, "if a:")]),
        (f"![]({PNG})\nthe loss", "loss", [(2, "the loss")]),
    ],
    ids=["literal", "case", "two-lines", "picture"],
)
async def test_search_gives_each_matching_line_once(agent, notebook, source, wanted, matches):
    notebook.set("first", source=source)
    (cell,) = (await agent.call("get_cells", search=wanted))["cells"]
    assert [(match["line"], match["text"]) for match in cell["matches"]] == matches


async def test_search_cuts_long_lines_and_many_matches_and_pages_the_cells(agent, notebook):
    for _ in range(30):
        notebook.append(f"{'a' * 5000} needle {'b' * 5000}\n" + "needle\n" * 999)
    indexes, start = [], 0
    while start is not None:
        result = await agent.call("get_cells", search="needle", cellIndexStart=start)
        for cell in result["cells"]:
            assert "a needle b" in cell["matches"][0]["text"]
            assert len(cell["matches"]) + cell["matchesCut"] == 1000
            indexes.append(cell["index"])
        start = result.get("nextIndex")
    assert indexes == list(range(1, 31))


@pytest.mark.parametrize(
    ("source", "seen"),
    [
        ("#Setup", "Setup"),
        (
            "## **1. Load** the [data](https://example.org) in `my_file` ##",
            "1. Load the data in my_file",
        ),
        ('<a name="x"></a>\n\nQ &amp; A\n---', "Q & A [... 3 lines cut]"),
        ('<center><h1><font color="red">Big<br>title</font></h1></center>', "Big title"),
        (f"<!-- c -->\n![logo]({PNG})\n# Title", "Title [... 2 lines cut]"),
        ('<a href="x"><img src="b.svg" alt="Open In Colab"/></a>', "[image: Open In Colab]"),
        ("<style>p {}</style>\n\nJust *words*\n```\n# code\n```", "Just words [... 5 lines cut]"),
        ("word " * 100, f"{'word ' * 12} [... 440 characters cut]"),
        ("", ""),
        ("<center><![logo](a.png)</center>", "<![logo](a.png)"),
    ],
    ids=range(10),
)
def test_a_text_cell_is_outlined_by_what_a_reader_sees(source, seen):
    assert heading(source) == seen
