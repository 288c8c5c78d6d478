"""Carries a plan out."""

import asyncio
import contextlib
import random
import tempfile
from pathlib import Path

import psutil

from tests.harness import until
from tests.simulation import oracles
from tests.simulation.actions import ACTIONS
from tests.simulation.agent import Agent
from tests.simulation.faults import FAULTS
from tests.simulation.server import PATIENCE, at_rest
from tests.simulation.work import CELLS
from tests.simulation.world import World


class Failure(AssertionError):
    def __init__(self, plan, error, story):
        self.kind = str(error).partition(":")[0] or type(error).__name__
        self.plan, self.story = plan, story
        self.summary = f"seed {plan.seed}: {error!r}\n{plan.switches}\nRepeat it: {plan.command()}"
        super().__init__("\n".join([*story[-60:], self.summary]))


async def simulate(plan, stages=1):
    """Returns the world as it ended, or raises `Failure`. After each stage, all comes to rest."""
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder), plan.switches)
        agent = Agent(world)
        try:
            try:
                await _begin(world, agent)
                steps, size = plan.steps, len(plan.steps) / stages
                for stage in range(stages):
                    for step in steps[round(stage * size) : round((stage + 1) * size)]:
                        await _take(step, world, agent, random.Random(f"{plan.seed} {step.number}"))
                    await _end(world, agent)
                    world.sizes.append(await at_rest(agent.server, world.sizes))
            finally:
                story = world.story.copy()
                await world.close()
                await agent.stop_server()
            assert not (left := _processes_in(folder)), f"processes were left: {left}"
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise Failure(plan, error, story) from error
    return world


async def _begin(world, agent):
    await agent.call("add_text_cell", content="By this cell the bridge knows the notebook.")
    switches = world.kernel.switches
    idle_seconds, switches.idle_seconds = switches.idle_seconds, None
    assert not world.is_linked or await agent.link(), "the project can't be linked"
    switches.idle_seconds = idle_seconds


async def _take(step, world, agent, dice):
    world.tell(f"--- {step}")
    is_due, is_over = asyncio.Event(), asyncio.Event()
    calls, works = len(world.notebook.calls), len(world.works)
    fault_dice = random.Random(dice.random())

    async def count_calls(tool, arguments):
        if len(world.notebook.calls) - calls - 1 == step.moment:
            is_due.set()
            await asyncio.sleep(0)

    async def strike():
        world.tell(f"! {step.fault}")
        world.faults_at_work += 1
        world.faults_begun += 1
        world.disturb()
        await FAULTS[step.fault](world, agent, fault_dice)
        world.disturb()
        world.faults_at_work -= 1

    async def strike_when_due():
        while not (is_due.is_set() or is_over.is_set()):
            has_begun = any(world.times_begun(work) for work in world.works[works:])
            if has_begun and step.moment == "work has begun":
                await asyncio.sleep(fault_dice.random() * fault_dice.choice([0.25, 0.25, 1.5]))
                break
            await asyncio.wait([due := asyncio.create_task(is_due.wait())], timeout=0.02)
            due.cancel()
        await strike()

    world.notebook.before_call = count_calls
    async with asyncio.TaskGroup() as group:
        if step.fault and step.moment == "before":
            await asyncio.wait([group.create_task(strike())], timeout=0.5)
        elif step.fault:
            group.create_task(strike_when_due())
        was_shaken, troubles = world.is_shaken, world.troubles
        await ACTIONS[step.action](world, agent, dice)
        is_over.set()
    told = {result["status"] for work in world.works[works:] for result in work.results}
    has_met_it = told - oracles.UNSURE
    if was_shaken and has_met_it and world.troubles == troubles and not step.fault:
        world.is_shaken = False
    for oracle in oracles.AFTER_EACH_STEP:
        oracle(world)


async def _end(world, agent):
    """Whatever has happened, everything ends, and the bridge works again."""
    world.tell("--- the end")
    world.kernel.switches.idle_seconds = None
    await agent.finish_all()
    for work in world.works:
        work.mark("go").touch()
    for _ in range(3):
        await agent.run(last := world.new_work("run_code", CELLS["prints"]))
        if last.results and last.results[-1]["status"] == "ok":
            break
        await until(lambda: not (world.kernel.is_busy or world.kernel.is_down), PATIENCE)
    else:
        raise AssertionError("it stalls: no cell runs any more")
    with contextlib.suppress(TimeoutError):
        await until(lambda: not world.has_bridge_cell, PATIENCE)
    assert not world.has_bridge_cell, "the bridge's cell stays: at the end"
    for oracle in oracles.AFTER_EACH_STEP:
        oracle(world)


def _processes_in(folder):
    """The server and all that ran on its machines have that folder in their environment."""
    return [
        process.info["cmdline"]
        for process in psutil.process_iter(["environ", "cmdline"])
        if any(value.startswith(folder) for value in (process.info["environ"] or {}).values())
    ]
