"""When a fault strikes. Each is a context manager, and gives whether its moment really came."""

import asyncio
import contextlib
import os
import time

import psutil

from tests.harness import is_alive
from tests.standin import TMP

_LARGE_REPLY = 100_000
_SECONDS_TO_CATCH_A_SAVE = 15


@contextlib.asynccontextmanager
async def mid_step(trial, dice):
    step = trial.last_step() + dice.randint(1, 90)
    await trial.until(lambda: trial.last_step() >= step or trial.has_exited)
    yield not trial.has_exited


@contextlib.asynccontextmanager
async def mid_save(trial, dice):
    """The trainer is held there, as by a slow disk, so that the bridge may see it half done."""
    files_let_by, seconds = dice.choice([0, 0, 1, 2]), dice.choice([0, 3, 8, 16])
    await trial.until(lambda: trial.last_step() or trial.has_exited)
    # Lightning writes a temporary file, and moves it.
    places = f"/content/{trial.workspace.name}/{trial.trainer.checkpoints}/", f"{TMP}/tmp"
    process = trial.trainer_process()
    is_caught = process and await asyncio.to_thread(_suspend_saving, process, places, files_let_by)
    await asyncio.sleep(seconds if is_caught else 0)
    yield bool(is_caught)
    if is_caught:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


@contextlib.asynccontextmanager
async def mid_pull(trial, dice):
    step = trial.last_step() + dice.randint(1, 60)
    await trial.until(lambda: trial.last_step() >= step or trial.has_exited)
    yield await _until_a_chunk_is_on_its_way(trial, dice)


@contextlib.asynccontextmanager
async def mid_restart(trial, dice):
    """Among the calls that give a new machine the project and its results."""
    await trial.until(lambda: trial.kernel.has_machine)
    calls = len(trial.notebook.calls) + dice.randint(1, 25)
    await trial.until(lambda: len(trial.notebook.calls) >= calls or trial.last_step())
    yield trial.kernel.machines > 1 and not trial.last_step()


@contextlib.asynccontextmanager
async def last_pull(trial, dice):
    await trial.until(lambda: trial.has_exited)
    yield await _until_a_chunk_is_on_its_way(trial, dice)


async def _until_a_chunk_is_on_its_way(trial, dice):
    notebook, share = trial.notebook, dice.random()
    while not (trial.workspace / trial.trainer.weights).exists() and not trial.is_over:
        before = notebook.bytes_sent
        await asyncio.sleep(0.02)
        if (size := notebook.bytes_sent - before) > _LARGE_REPLY:
            await asyncio.sleep(share * size / notebook.switches.bytes_per_second)
            return True
    return False


def _suspend_saving(process, places, files_let_by):
    """A save takes milliseconds, so this may miss one, and then waits for the next."""
    seen, deadline = set(), time.monotonic() + _SECONDS_TO_CATCH_A_SAVE
    with contextlib.suppress(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            seen |= (files := _open_files(process, places))
            if files and len(seen) > files_let_by:
                process.suspend()
                while process.status() != psutil.STATUS_STOPPED and is_alive(process):
                    time.sleep(0.001)
                if _open_files(process, places):
                    return True
                process.resume()
            time.sleep(0.001)
    return False


def _open_files(process, places):
    """psutil leaves out the files whose paths exist only on the machine."""
    paths = set()
    with contextlib.suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as descriptors:
        paths.update(os.readlink(each) for each in descriptors)
    return {path for path in paths if path.startswith(places)}
