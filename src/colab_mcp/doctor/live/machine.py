"""Trials that would harm a user's work, and giving back a machine that holds none."""

from contextlib import suppress

import anyio

from colab_mcp.application.runs.job import JobRequest
from colab_mcp.doctor.live.rig import HEADING, Rig, as_expected, finished, privately
from colab_mcp.domain.errors import BridgeError, PageError
from colab_mcp.domain.ports import CALL_DEADLINE

# A new machine has two entries in /content. A local runtime has no such folder, and so raises.
_IS_BARE = """
import glob, os
cells = [each for each in shell.history_manager.input_hist_raw if each and HEADING not in each]
files = set(os.listdir("/content")) - {".config", "sample_data"}
traces = glob.glob(os.path.join(shell.home_dir, ".colab-mcp", *TRACES))
print(not (cells or files or traces))
"""
_DIES = """
import os, signal, time
print("begun", flush=True)
time.sleep(PAUSE)
os.kill(os.getpid(), signal.SIGKILL)
"""
_MOST_INTERRUPTS = 60


async def is_bare(rig: Rig) -> bool:
    """Whether nobody but the doctor has used the machine, so that nothing can be lost."""
    # Another bridge's cells leave no history. Until ours has run, its folder gives it away.
    traces = ["jobs", "*"] if rig.tab.door.machine.id else []
    with anyio.move_on_after(CALL_DEADLINE), suppress(BridgeError):
        if (
            not rig.may_be_in_use
            and await rig.ask(_IS_BARE, HEADING=HEADING, TRACES=traces) == "True"
        ):
            return True
    rig.may_be_in_use = True
    return False


async def interrupts(rig: Rig) -> bool | str:
    """The job sends the signal that Stop does. One that falls between two turns is lost."""
    if not (kernel := await rig.ask("import os; print(os.getpid())")).isdecimal():
        return False
    one = f"sleep {max(rig.pause / 2, 1):.2f}; kill -INT {kernel}"
    job = await rig.start_job(JobRequest(f"for _ in $(seq {_MOST_INTERRUPTS}); do {one}; done"))
    return as_expected([await finished(job)], "stopped")


async def dead_kernel(rig: Rig) -> bool | str:
    """With the next count and no line from the hooks, the bridge would call such a cell `ok`."""
    async with rig.cell(privately(_DIES, PAUSE=rig.pause / 4)) as cell_id:
        with anyio.move_on_after(4 * rig.pause), suppress(PageError):  # It may never be answered.
            await rig.page.run(cell_id)
        await _once_back(rig, "print(True)")
        return not (await rig.read(cell_id)).count or "it got one"


async def hooks_after_a_restart(rig: Rig) -> bool:
    """It must follow `dead_kernel`, with no step of the bridge's between: that installs them."""
    return await _once_back(rig, "import sys; print('_colab_mcp' in sys.modules)") == "True"


async def release(rig: Rig) -> str | None:
    """What came of it; or None if the machine is still there."""
    with anyio.move_on_after(2 * CALL_DEADLINE), suppress(BridgeError):
        async with rig.visit() as visit:
            has_answered = await visit.release()
        await anyio.sleep(rig.pause)
        if rig.tab.door.machine.released:
            answer = "was answered" if has_answered else "went unanswered"
            tab = "stayed connected" if rig.is_connected else "disconnected"
            return f"the request {answer}, and the tab {tab}"
    return "the tab disconnected over the request" if rig.tab.door.machine.release else None


async def _once_back(rig: Rig, code: str) -> str:
    """While the kernel restarts, the page may answer a run with nothing."""
    while not (answer := await rig.ask(code)):  # noqa: ASYNC110
        await anyio.sleep(rig.pause / 2)
    return answer
