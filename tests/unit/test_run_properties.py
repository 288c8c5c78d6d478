import asyncio
import random
from collections import Counter

import pytest

from tests.harness import printed


@pytest.mark.parametrize("seed", range(12))
async def test_under_drops_and_cancels_no_cell_runs_twice_and_no_call_hangs(
    agent, notebook, channel, page, seed
):
    rng, calls, loop = random.Random(seed), [], asyncio.get_running_loop()

    async def call(tool, **arguments):
        result = (await agent.checked(tool, **arguments))["structuredContent"]
        if tool == "run_code" and result.get("status") == "ok":
            assert printed(result) == arguments["code"]

    for step in range(60):
        known = rng.choice(notebook.cells).id
        action = rng.choices(
            ["run", "wait", "stop", "cancel", "drop", "pause"], [5, 3, 1, 2, 1, 3]
        )[0]
        if action == "run":
            loop.call_later(rng.random() / 50, notebook.hold(f"code {step}").set)
            arguments = {"code": f"code {step}", "keep": rng.random() < 0.7}
            calls.append(
                asyncio.create_task(call("run_code", waitSeconds=rng.choice([0, 5]), **arguments))
            )
        elif action == "wait":
            calls.append(asyncio.create_task(call("wait_for_run", runId=known, waitSeconds=0.05)))
        elif action == "stop":
            calls.append(asyncio.create_task(call("stop_run", runId=known)))
        elif action == "cancel" and calls:
            rng.choice(calls[-3:]).cancel()
        elif action == "drop":
            await page.drop()
            page = await channel.pair(notebook)
            page.delay = rng.choice([0, 0.001])
        await asyncio.sleep(rng.random() / 300)

    await asyncio.wait_for(asyncio.wait(calls), 20)
    assert [task.exception() for task in calls if not task.cancelled() and task.exception()] == []
    assert max(Counter(notebook.executed).values()) == 1
    assert (await agent.run("the line is free"))["status"] == "ok"
