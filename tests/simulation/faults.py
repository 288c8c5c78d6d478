"""What goes wrong around the agent. Each fault gets the world, the agent and its step's dice."""

import asyncio
import contextlib

FAULTS = {}


def fault(function):
    FAULTS[function.__name__] = function
    return function


@fault
async def a_dropped_socket(world, agent, dice):
    async with agent.pairing:
        world.notebook.tab.break_off()
        await world.notebook.tab.closed()


@fault
async def a_reload(world, agent, dice):
    async with agent.pairing:
        # The bridge may refuse the old token, and the user then pairs by hand.
        with contextlib.suppress(Exception):
            await world.notebook.tab.reload(is_saved=True)


@fault
async def a_cancelled_call(world, agent, dice):
    await agent.give_up()


@fault
async def a_restarted_server(world, agent, dice):
    async with agent.pairing:
        world.server_restarts += 1
        await agent.stop_server()
    world.wanted_machines.add(world.kernel.machines + 1)  # The new one knows of no release.


@fault
async def stop_in_the_tab(world, agent, dice):
    world.interrupts += 1
    await world.notebook.press_stop()


@fault
async def a_restarted_kernel(world, agent, dice):
    world.interrupts += 1
    await world.kernel.restart()


@fault
async def a_dead_kernel(world, agent, dice):
    await world.kernel.crash()


@fault
async def a_replaced_machine(world, agent, dice):
    await world.kernel.replace_machine()


@fault
async def the_users_own_cell(world, agent, dice):
    source = dice.choice(["import time; time.sleep(1)", "!exit 9", "!true", "1 / 0", "print(1)"])
    world.wanted_machines.add(world.kernel.machines + 1)
    await world.notebook.execute(world.notebook.append(source))


@fault
async def an_unresponsive_runtime(world, agent, dice):
    world.notebook.switches.is_unresponsive = True
    await asyncio.sleep(1)
    world.notebook.switches.is_unresponsive = False


@fault
async def run_anyway(world, agent, dice):
    world.notebook.switches.awaits_run_anyway = True
    await asyncio.sleep(1)
    world.notebook.click_run_anyway()


@fault
async def renamed_fields(world, agent, dice):
    world.notebook.switches.renames = {dice.choice(["source", "outputs", "output_type"]): "other"}
    await asyncio.sleep(1)
    world.notebook.switches.renames = {}
