"""An upload, a download or a sync as a run."""

from colab_mcp.application.files.transfers import AGAIN
from colab_mcp.application.files.work import Step
from colab_mcp.application.runs.run import QUEUED, Run, new_id
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.run import Admitted, Event, Judged, Stopped


async def start_transfer(target: Target, kind: str, transfer: Step) -> Run:
    door = target.door
    notebook = await door.refuse_if_busy(may_queue=True)
    run = Run(new_id(kind), door.timings, if_lost=AGAIN)
    # The place is taken now, so that a cell sent after an upload finds the files.
    visit = door.visit(notebook, run, asked=True)

    async def task() -> Event:
        async with visit:
            if door.blocker() != (door, run):
                run.apply(Admitted(QUEUED))
            with visit.until(run.stop_asked):
                await visit.wait_for_turn()
                if target.wish() and target.needs_greeting:
                    await target.meet(visit)
                return Judged(status="ok") if await transfer(visit, run) else Stopped(AGAIN)

    target.runs.launch(run, task)
    return run
