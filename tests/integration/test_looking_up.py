"""Look-ups that rest on what a real kernel does."""


async def test_errors_only_finds_cells_that_failed_with_no_error_record(agent, colab):
    sources = ["!exit 3", "# a comment\n%%time\npass", "!echo ^C", "1 / 0"]
    cells = [colab.append(source) for source in sources]
    await agent.call("run_cells", keepGoing=True)

    async def failures():
        found = (await agent.call("get_cells", errorsOnly=True))["cells"]
        return {cell["source"]: cell["error"] for cell in found}

    others = {sources[1]: "UsageError", "1 / 0": "ZeroDivisionError"}
    assert await failures() == {"!exit 3": "shell", **others}
    cells[0].source = "!true"
    await colab.execute(cells[0])
    assert await failures() == others


async def test_get_variables_lists_only_the_users_and_leaves_no_trace(agent, colab):
    await agent.run("import os\nrate = 0.1\nAPI_TOKEN = 'abc'\ndef train(): pass\n1")
    before = [cell.id for cell in colab.cells]
    for _ in range(2):
        assert await agent.call("get_variables") == {
            "variables": [
                {"name": "rate", "type": "float", "value": "0.1"},
                {"name": "API_TOKEN", "type": "str", "value": "[hidden]"},
                {"name": "train", "type": "function"},
            ],
            "modules": ["os"],
        }
    assert [cell.id for cell in colab.cells] == before


async def test_get_variables_counts_what_does_not_fit_and_search_finds_it(agent):
    await agent.run("globals().update({f'v{n}': 'é' * 99 for n in range(5000)})")
    result = await agent.call("get_variables")
    assert len(result["variables"]) + result["variablesCut"] == 5000
    (found,) = (await agent.call("get_variables", search="V4999"))["variables"]
    assert found["length"] == 99
