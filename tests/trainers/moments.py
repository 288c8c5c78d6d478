"""When a fault strikes. Each is a context manager, and gives whether its moment really came."""

import asyncio
import contextlib
import fcntl
import os
import signal

import psutil

_LARGE_REPLY = 100_000
_NOT_RUNNING = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)


@contextlib.asynccontextmanager
async def mid_step(trial, dice):
    step = trial.last_step() + dice.randint(1, 90)
    await trial.until(lambda: trial.last_step() >= step or trial.has_exited)
    yield not trial.has_exited


@contextlib.asynccontextmanager
async def mid_save(trial, dice):
    """The trainer is held there, as by a slow disk, so that the bridge may see it half done."""
    writes, seconds = dice.randint(1, 8), dice.choice([0, 3, 8, 16])
    step = trial.last_step() + dice.choice([1, 1, 40, 80])
    await trial.until(lambda: trial.last_step() >= step or trial.has_exited)
    process, is_held = trial.trainer_process(), False
    with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
        for _ in range(writes if process and not trial.has_exited else 0):
            is_held = False
            with _stopped_by_a_write(process, _folders_of_a_save(trial)):
                process.resume()
                await trial.until(lambda: process.status() in _NOT_RUNNING)
            is_held = process.status() == psutil.STATUS_STOPPED
    await asyncio.sleep(seconds if is_held else 0)
    yield is_held
    if is_held:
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


def _folders_of_a_save(trial):
    """Lightning writes a temporary file, and moves it."""
    top = trial.kernel.content / trial.workspace.name / trial.trainer.checkpoints
    return [trial.kernel.tmp, *([folder for folder, _, _ in os.walk(top)] or [top.parent])]


@contextlib.contextmanager
def _stopped_by_a_write(process, folders):
    """A save is over too soon to be polled for, so Linux is asked to send SIGSTOP at a write."""
    with contextlib.ExitStack() as watches:
        for folder in folders:
            with contextlib.suppress(FileNotFoundError):  # It has been rotated away.
                watch = os.open(folder, os.O_RDONLY)
                watches.callback(os.close, watch)
                fcntl.fcntl(watch, fcntl.F_SETOWN, process.pid)
                fcntl.fcntl(watch, fcntl.F_SETSIG, signal.SIGSTOP)
                fcntl.fcntl(watch, fcntl.F_NOTIFY, fcntl.DN_CREATE | fcntl.DN_MODIFY)
        yield
