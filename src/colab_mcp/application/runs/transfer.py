"""An upload, a download or a sync as a run."""

from colab_mcp.application.files.transfers import AGAIN
from colab_mcp.application.files.work import Step
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.run import Run, new_id
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.run_state import Ended, Queued


async def start_transfer(tab: Tab, kind: str, transfer: Step) -> Run:
    await tab.refuse_if_busy(may_queue=True)
    notebook, run = await tab.notebook(), Run(new_id(kind), if_lost=AGAIN)
    # The place is taken now, so that a cell sent after an upload finds the files.
    place = tab.machine.kernel.join(tab, run)

    async def work() -> None:
        if not place.has_turn:
            run.move_to(Queued("Queued behind another run."))
        async with place, Visit(tab, notebook) as visit:
            if run.over:
                return
            finished = await transfer(visit, run)
        run.end(Ended("ok") if finished else Ended("stopped", AGAIN))

    tab.runs.launch(run, work)
    return run
