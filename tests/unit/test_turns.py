"""The cell that follows jobs, on a clock that skips."""

import asyncio

import pytest

from colab_mcp.domain.errors import NoSign


@pytest.mark.timings(take_turns=0)
async def test_a_job_outlasts_hours_of_turns_that_the_page_turns_away(agent, notebook, page):
    tries = 0

    async def turn_away(cell_id):
        nonlocal tries
        tries += 1
        raise NoSign("The kernel is busy.")

    page.run = turn_away
    job = await agent.call("wait_for_run", runId="job-0123abcd", waitSeconds=0)
    await asyncio.sleep(3 * 3600)
    active = (await agent.call("get_status"))["activeRuns"]
    assert [(run["runId"], run["status"]) for run in active] == [(job["runId"], "unconfirmed")]
    assert 1024 < tries < 1200  # 2.0 ** 1024 overflows, and the longest pause is 10 s.
