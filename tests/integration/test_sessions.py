"""Two agents share a tab, and neither uses up what is the other's."""

import asyncio
import contextlib
import contextvars

import pytest
from fastmcp import Client

from tests.harness import UNTIL_GO, ClientAgent, go, printed, until, users_cells, write

pytestmark = pytest.mark.in_process


class InContext(ClientAgent):
    """A client in this process hands its context to the server with each call."""

    async def raw(self, tool, **arguments):
        return await asyncio.create_task(
            super().raw(tool, **arguments), context=self.context.copy()
        )


@contextlib.asynccontextmanager
async def another(agent):
    async with Client(agent.proxy.server, mode="legacy") as client:
        other = InContext(client)
        with agent.proxy.container.sessions().open():
            other.context = contextvars.copy_context()
        yield other


async def test_each_has_its_own_edit_guard(agent, colab):
    cell = (await agent.call("add_code_cell", code="x = 1", language="python"))["newCellId"]
    async with another(agent) as other:
        await other.call("get_cells")
        await other.call("update_cell", cellId=cell, content="x = 2")
        await other.call("get_cells")
    await agent.refused("update_cell", cellId=cell, content="x = 3")
    assert colab.cell(cell).source == "x = 2"


async def test_each_is_shown_all_of_a_runs_output_once(agent):
    run = await agent.run("print(1)")
    async with another(agent) as other:
        assert [printed(await other.wait(run)) for _ in "12"] == ["1\n", ""]
    assert printed(await agent.wait(run)) == ""


async def test_each_is_told_of_a_restart_once_and_a_later_one_not_at_all(agent, colab):
    await agent.run("pass")
    async with another(agent) as other:
        await other.run("pass")
        await colab.kernel.restart()
        for each in (agent, other):
            assert "restarted" in (await each.run("pass"))["notice"]
            assert "notice" not in await each.run("pass")
    async with another(agent) as later:
        assert "restarted" not in (await later.run("pass")).get("notice", "")


async def test_a_call_joins_only_its_own_agents_cancelled_call(agent, colab):
    call = asyncio.create_task(agent.run(UNTIL_GO))
    await until(lambda: UNTIL_GO in colab.executed)
    call.cancel()
    await asyncio.wait([call])
    async with another(agent) as other:
        theirs = await other.run(UNTIL_GO, waitSeconds=0)
        ours = await agent.run(UNTIL_GO, waitSeconds=0)
        go(colab)
        await other.wait(theirs)
    assert (ours["runId"], "not started again" in ours["note"]) == (colab.cells[1].id, True)
    assert users_cells(colab) == [UNTIL_GO] * 2


async def test_a_cancelled_call_is_no_answer_once_another_has_sent_an_edit(agent, colab, workspace):
    write(workspace, {"m.py": b"old"})
    await agent.call("sync_project")
    call = asyncio.create_task(agent.run(source := f"{UNTIL_GO}\n!cat m.py"))
    await until(lambda: source in colab.executed)
    call.cancel()
    go(colab)
    write(workspace, {"m.py": b"edited"})
    async with another(agent) as other:
        await other.run("pass")
    assert printed(await agent.run(source)) == "begun\nedited"


async def test_ones_refusal_is_not_the_others_consent_to_drop_a_pull(agent, workspace):
    write(workspace, {"m.py": b""})
    await agent.call("sync_project", pull=["out/"])
    await agent.call("start_job", command="sleep 99", waitSeconds=1)
    async with another(agent) as other:
        for each in (agent, other):
            assert "stop coming home" in await each.refused("sync_project", pull=["plots/"])
