"""`just soak [SEED | FIRST-LAST]`. With no seed: many, and then the long checks of growth."""

import argparse
import asyncio
import sys
from collections import Counter

from tests.simulation.crowd import soak_calls
from tests.simulation.plan import SLOW, Plan
from tests.simulation.server import check_growth
from tests.simulation.simulate import Failure, simulate


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="?")
    parser.add_argument("--steps", nargs="*", type=int, default=Plan.numbers, help="by number")
    parser.add_argument("--without", nargs="*", default=[], help="switches, actions or faults")
    parser.add_argument("--only", help="the action of every step")
    parser.add_argument("--shrink", action="store_true", help="cut each failure down")
    parser.add_argument("--at-once", type=int, default=4, help="how many seeds")
    return parser.parse_args()


async def shrink(failure):
    """The smallest plan found that still fails in the same way."""
    for plan in failure.plan.smaller():
        try:
            await simulate(plan)
        except Failure as smaller:
            if smaller.kind == failure.kind:
                return await shrink(smaller)
    return failure


async def check_long_runs():
    print("The server's MiB, tasks and file descriptors after each fifth of")
    _, samples = await soak_calls(20_000, 500)
    print(f"20,000 calls in three tabs: {samples}", flush=True)
    world = await simulate(Plan(0, range(200), SLOW | {"a_restarted_server"}), stages=5)
    print(f"200 steps: {world.sizes}", flush=True)
    check_growth(world.sizes, mebibytes=5)  # A tab keeps its last 200 runs, at about 10 kB each.


async def main(asked):
    first, _, last = (asked.seeds or "0-99").partition("-")
    seeds, turns = range(int(first), int(last or first) + 1), asyncio.Semaphore(asked.at_once)
    outcomes, failures = Counter(), {}

    async def try_seed(seed):
        plan = Plan(seed, asked.steps, frozenset(asked.without), asked.only)
        async with turns:
            try:
                outcomes.update((await simulate(plan)).outcomes)
                print(f"seed {seed} passed", flush=True)
            except Failure as failure:
                failures.setdefault(failure.kind, []).append(seed)
                print(f"\n{await shrink(failure) if asked.shrink else failure}\n", flush=True)

    await asyncio.gather(*map(try_seed, seeds))
    print(f"Outcomes: {dict(outcomes.most_common())}\nFailures: {failures or 'none'}", flush=True)
    if not asked.seeds:
        await check_long_runs()
    return bool(failures)


sys.exit(asyncio.run(main(parse_arguments())))
