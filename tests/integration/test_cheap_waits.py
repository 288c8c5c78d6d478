"""What waiting moves over the link, and what a slow link does to a status."""

import asyncio

import pytest

from colab_mcp.domain.cells import stream
from tests.harness import outcome, printed, until, users_cells

LINES = [f"step {n:07} loss 0.123456 accuracy 0.98\n" for n in range(80_000)]


async def test_a_large_log_crosses_the_link_at_most_four_times_and_once_more_for_paging(
    unpaired, canned
):
    log = "".join(LINES)
    canned.kernel.script["train"] = [stream(log)]
    await unpaired.pair(canned)
    await canned.execute(measured := canned.append("train"))
    await unpaired.call("get_cells", includeOutputs=True)
    copy, canned.bytes_sent, gate = canned.bytes_sent, 0, asyncio.Event()
    canned.kernel.gates["train"] = gate
    canned.cells.remove(measured)
    run = await unpaired.run("train", waitSeconds=0.5)
    for _ in range(3):
        assert outcome(await unpaired.wait(run, waitSeconds=0.3)) == "running"
    gate.set()
    assert outcome(await unpaired.wait(run)) == "ok"
    waited = canned.bytes_sent
    assert waited < 4.01 * copy
    for offset in (2_000_000, 5, 1_000_000):
        page = await unpaired.call("read_cell", cellId=run["runId"], part="outputs", offset=offset)
        assert log.startswith(page["text"], offset)
    assert canned.bytes_sent - waited < 1.01 * copy


async def test_on_a_throttled_link_one_read_is_out_at_a_time_and_no_crash_is_invented(
    unpaired, canned
):
    canned.kernel.script["train"] = [stream("".join(LINES[:100]))]
    gate = canned.kernel.gates["train"] = asyncio.Event()
    await unpaired.pair(canned)
    await unpaired.run("pass")  # It takes the hooks along, which aren't what is measured.
    canned.calls.clear()
    canned.switches.bytes_per_second = 8000
    run = await unpaired.run("train", waitSeconds=0.4)
    await asyncio.gather(*(unpaired.wait(run, waitSeconds=0.1) for _ in range(5)))
    assert sum("includeOutputs" in call for call in canned.called("get_cells")) <= 2
    gate.set()
    assert (outcome(await unpaired.wait(run)), users_cells(canned)) == ("ok", ["pass", "train"])


@pytest.mark.parametrize("notice", [False, True])
async def test_what_is_new_is_right_when_the_page_keeps_only_the_last_lines(
    unpaired, canned, notice
):
    canned.switches.most_lines, canned.switches.truncation_notice = 5000, notice
    canned.kernel.script["train"] = [stream("".join(LINES[:5500]))]
    gate = canned.kernel.gates["train"] = asyncio.Event()
    await unpaired.pair(canned)
    run = await unpaired.run("train", waitSeconds=0.3)
    assert printed(run).endswith(LINES[5499])
    (await until(lambda: canned.cells[-1].outputs))[0]["text"] += "".join(LINES[5500:5503])
    gate.set()
    assert printed(await unpaired.wait(run)) == "".join(LINES[5500:5503])
