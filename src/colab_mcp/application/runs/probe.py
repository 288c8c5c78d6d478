"""Asking the kernel about a cell's run, in a temporary cell.

That a probe is answered at all shows that the kernel is idle, and so that the cell isn't running.
"""

import time

import anyio

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.domain.errors import NoProof, NoSign, PageError, RemoteError
from colab_mcp.domain.verdict import Account
from colab_mcp.remote.sources import digest

IDLE_KERNEL_PATIENCE = 5.0
RESTART_PATIENCE = 40.0
"""Colab takes 10 to 15 s to replace a dead kernel."""


def may_probe(run: CellRun) -> bool:
    """False after a release, by a tool or by the cell itself: a cell would start a new machine."""
    return not (run.tab.machine.released or run.tab.machine.may_be_released)


async def probe(run: CellRun, patience: float) -> Account:
    """Raises `PageError` if the kernel doesn't answer."""
    evidence, dispatch = run.evidence, run.dispatch
    assert evidence
    async with Visit(run.tab, run.notebook, patience) as visit:
        try:
            cell = digest(evidence.before.source)
            said = await visit.peek("journal.account", cell=cell, count=evidence.count)
        except NoSign:
            raise
        except (NoProof, RemoteError):
            return Account(ran=False)  # It is idle, but can't run our code: R, perhaps.
        answered = time.time()
    # The kernel goes by the source, which may have run before. Its count or its age ties it to
    # this run.
    count, age = said.pop("count", None), said.pop("age", None)
    is_recent = dispatch is not None and age is not None and age <= answered - dispatch.time
    if dispatch and dispatch.knew_kernel:  # Then any change of kernel shows in `is_another`.
        said["follows_another"] = False
    return Account(
        ran=count is not None and (count == evidence.count or is_recent),
        is_another=dispatch is not None and dispatch.kernel_changes != run.tab.kernel_changes,
        **said,
    )


async def probe_patiently(run: CellRun) -> Account | None:
    """Wait out a restart, during which the page may hold a probe or answer it with nothing."""
    give_up, pause = time.monotonic() + RESTART_PATIENCE, 0.25
    while True:
        try:
            return await probe(run, give_up - time.monotonic())
        except PageError as error:
            took_the_cell = run.evidence and (run.evidence.reply or run.evidence.count)
            if not (isinstance(error, NoSign) and took_the_cell):
                return None
        if time.monotonic() + pause + 1 > give_up:
            return None
        await anyio.sleep(pause)
        pause = min(pause * 2, 4)
