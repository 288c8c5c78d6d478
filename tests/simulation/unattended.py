"""A training that nobody waits for, and the oracles about it."""

import asyncio
import time

from tests.simulation import checkpoints
from tests.simulation.server import PATIENCE


async def leave_alone(world, agent, job, dice):
    """Until the bridge is done with it. Colab may take its machines, and the user pairs again."""
    await agent.start(job, wait=0)
    losses, deadline = dice.choice([0, 0, 1, 1, 2]), time.monotonic() + 2 * PATIENCE
    runs_seen = 0
    while job.run_id in await _active_runs(agent):
        assert time.monotonic() < deadline, f"it stalls: {job.word} never ends unattended"
        if losses and world.times_begun(job) > runs_seen:
            losses, runs_seen = losses - 1, world.times_begun(job)
            await asyncio.sleep(0.2 + dice.random())
            if not job.mark("done").exists():
                checkpoints.the_only_whole_copy_is_never_destroyed(world)
                await world.kernel.replace_machine()
        await asyncio.sleep(0.3)


async def _active_runs(agent):
    """Asking for these runs no cell, and is no wait."""
    status = {}
    while not status.get("connected"):
        status = await agent.call("get_status")
    return [run["runId"] for run in status["activeRuns"]]


async def check_what_was_left(world, agent, job, losses):
    """For a job that met no fault but the loss of so many machines."""
    status = await agent.call("get_status")
    listed = next(each for each in status["jobs"] if each["runId"] == job.run_id)
    restarts, kernel = job.options["restarts"], world.kernel
    await asyncio.sleep(kernel.switches.release_delay + 0.1)
    assert not world.has_bridge_cell, f"the bridge's cell stays: after {job.word}"
    assert listed.get("restarts", 0) <= losses, f"a needless restart: {listed}"
    if losses > restarts:
        if listed["status"] in ("lost", "unconfirmed"):
            assert not kernel.has_machine, f"a machine was left running: {job.word} is lost"
        return
    assert listed["status"] == "ok", f"it wasn't seen to its end: {listed}"
    there, home = (
        checkpoints.newest_written(job),
        checkpoints.newest_whole(world, world.project.here),
    )
    assert home >= there, f"a result isn't home: checkpoint {there}, and home has {home}"
    log = (await agent.call("read_cell", cellId=job.run_id, part="outputs"))["text"]
    is_whole = log.endswith(f"{job.word}\n") and log.count("[colab-mcp: restart") == losses
    assert is_whole, f"a log isn't home: {log!r}"
    if job.options["releaseWhenDone"]:
        why = (await agent.call("wait_for_run", runId=job.run_id))["release"]
        is_sent = why == "requested" or why.startswith("The release was sent")
        assert kernel.has_machine != is_sent, f"a false release: {why}"
        assert is_sent or "running jobs" in why, f"a machine was left running: {why}"
    else:
        assert kernel.losses.get(kernel.machines) != "released", f"a needless release: {job.word}"
