import pytest

from colab_mcp.domain.cells import stream
from colab_mcp.settings import LEAST_OUTPUT, MOST_OUTPUT
from tests.harness import printed

HEAVY = '"\\😀\n' * 100_000


@pytest.mark.parametrize("limit", [LEAST_OUTPUT, MOST_OUTPUT])
async def test_at_either_end_of_max_output_results_fit_and_keep_the_exception(
    bridge, channel, notebook, limit
):
    error = {"output_type": "error", "ename": "Boom", "evalue": HEAVY, "traceback": [HEAVY]}
    notebook.script[HEAVY] = [stream(HEAVY), error]
    cell_id = notebook.append(HEAVY)
    async with bridge({"channel": channel}, max_output=limit) as agent:
        await channel.pair(notebook)
        run = await agent.call("run_code_cell", cellId=cell_id)
        batch = await agent.call("run_cells")
        listing = await agent.call("get_cells", cellIndexStart=1, includeOutputs=True)
        for result in (run, batch["cells"][-1], listing["cells"][0]):
            assert result["outputs"][-1]["ename"] == "Boom"
            assert "read_cell" in printed(result)
        assert HEAVY.startswith((await agent.call("read_cell", cellId=cell_id))["text"])
        notebook.set(cell_id, source=HEAVY + "theirs")
        assert "edited" in await agent.refused("delete_cell", cellId=cell_id)
