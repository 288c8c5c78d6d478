"""`just trainers [SEED | FIRST-LAST]`: real trainers must end with an unbroken run's weights."""

import argparse
import asyncio
import os
import shutil
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.trainers.catalog import TRAINERS, WHEELS
from tests.trainers.trial import STEP_SECONDS, Trial


def parse_arguments():
    names = [trainer.name for trainer in TRAINERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="?", default="0-9")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="trainers")
    parser.add_argument("--at-once", type=int, default=3, help="how many trainings")
    return parser.parse_args()


async def main(asked):
    first, _, last = asked.seeds.partition("-")
    seeds, turns = range(int(first), int(last or first) + 1), asyncio.Semaphore(asked.at_once)
    trainers = [trainer for trainer in TRAINERS if trainer.name in asked.only]
    weights, passed = {}, []

    async def train_at_home(trainer):
        async with turns:
            with tempfile.TemporaryDirectory() as folder:
                weights[trainer] = await asyncio.to_thread(trainer.unbroken_weights, Path(folder))

    async def try_seed(trainer, seed):
        async with turns:
            trial = Trial(trainer, seed, Path(tempfile.mkdtemp(prefix="trainers-")))
            try:
                await trial.run(weights[trainer])
            except (AssertionError, TimeoutError) as failure:
                print(f"{trainer.name} {seed} FAILED: {failure!r}. Its files are in {trial.folder}")
            else:
                print(f"{trainer.name} {seed} passed, and did steps again: {trial.steps_lost}")
                passed.append(trial)
                shutil.rmtree(trial.folder)
            print(*trial.story, sep="\n", flush=True)

    await asyncio.gather(*map(train_at_home, trainers))
    await asyncio.gather(*(try_seed(trainer, seed) for seed in seeds for trainer in trainers))
    for trainer in trainers:
        summarize(trainer.name, [trial for trial in passed if trial.trainer is trainer], len(seeds))
    summarize("all", passed, len(seeds) * len(trainers))
    strikes = Counter(" at ".join(strike) for trial in passed for strike in trial.strikes)
    print(f"Faults: {dict(sorted(strikes.items()))}")
    return len(passed) < len(seeds) * len(trainers)


def summarize(name, passed, tried):
    line = f"{name}: {len(passed)} of {tried} passed"
    if lost := [steps for trial in passed for steps in trial.steps_lost]:
        line += f". Steps of {STEP_SECONDS} s lost with each of {len(lost)} machines: "
        line += f"median {statistics.median(lost):.0f}, most {max(lost)}"
    print(line)


# One thread makes the arithmetic repeatable. Machines inherit these.
os.environ |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "PIP_FIND_LINKS": str(WHEELS)}
sys.exit(asyncio.run(main(parse_arguments())))
