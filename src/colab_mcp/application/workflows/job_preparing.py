"""Making a machine ready for a job's start or restart, and refusing one that must not happen."""

from contextlib import suppress
from dataclasses import replace

from colab_mcp.application.kernel.machine import Machine
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.runs.job import Job
from colab_mcp.application.runs.run import kind_of
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.errors import (
    BridgeError,
    Interrupted,
    MachineReplaced,
    PageError,
    Released,
    RemoteError,
    SetupFailed,
    TabLost,
)
from colab_mcp.domain.evidence import lines_in, release_in
from colab_mcp.domain.gpu import has_accelerator, has_wanted, what_came
from colab_mcp.domain.run import sentences

_MOST_FAILED_TRIES = 5


class _Refused(BridgeError):
    """A restart must not happen."""


_FINAL = _Refused | SetupFailed | Interrupted | Released | TabLost
"""Failures that another try wouldn't mend."""


class Preparing:
    def __init__(self, job: Job, target: Target) -> None:
        self.commit: str | None = None
        """As of the last sync. The user may commit again during an upload or a set-up."""
        self._job = job
        self._target = target
        self._door = target.door
        self._tried_on: Machine | None = None
        """Where the last try at a restart failed."""
        self._failed_tries = 0
        self._syncs_ahead = [run for run in target.runs.active() if kind_of(run.id) == "sync"]

    async def for_start(self, visit: Visit) -> None:
        await visit.wait_for_turn()
        await self._after_syncs_ahead(visit)
        if wish := self._target.wish():
            self._job.request = replace(self._job.request, gpu=wish)
            if not has_accelerator(machine := await self._target.meet(visit)):
                raise BridgeError(
                    f"Nothing was started. {what_came(wish, machine)} To do without, call the "
                    "connect tool with this notebook's notebookUrl and no gpu."
                )
        elif self._job.request.hold_kernel and self._job.may_restart:
            machine = await self._target.meet(visit)  # No turn will return to say what it has.
            if has_accelerator(machine):
                self._job.request = replace(self._job.request, gpu="any")
        try:
            # Colab may ask for a click, and the user may be gone by the end of a sync or a set-up.
            if (secrets := self._job.request.secrets) and await self._target.needs_preparing():
                await visit.do("jobs.ask_for", secrets=secrets)
            await self._sync_and_set_up(visit)
        except BridgeError as error:
            if visit.ticket and not isinstance(error, _FINAL | MachineReplaced):
                with suppress(PageError):  # It raises if the cause is that the machine went.
                    await visit.hello()
            raise

    async def for_restart(self, visit: Visit, *, is_same_notebook: bool) -> bool:
        """False if this try failed and another may work, as when the kernel died under it."""
        job = self._job
        if not job.is_as_stored():
            raise _Refused("Another process has restarted it.")
        job.await_restart("Its machine is gone, and it is being started again on a new one.")
        self._tried_on, visit.wants_new_machine = self._door.machine, True
        try:
            with visit.until(job.stop_asked):
                await self._refuse_unwanted_restart(visit)
                async with self._target.project.prepared_with(job.request.preparation):
                    await self._sync_and_set_up(visit)
                await visit.wait_for_turn()
        except BridgeError as error:
            self._failed_tries += 1
            if isinstance(error, _FINAL) or self._failed_tries == _MOST_FAILED_TRIES:
                raise
            return False
        project = self._target.project
        is_same_notebook |= await project.has_followed_from(job.record.machine)
        if project.folder != job.request.project or not is_same_notebook:
            raise _Refused("This may be another notebook, or the project's link has changed.")
        self._tried_on, self._failed_tries = None, 0
        return True

    def has_lost_a_machine(self) -> bool:
        """Whether the last try failed because its machine went. It says so once."""
        tried_on, self._tried_on = self._tried_on, None
        return tried_on not in (None, self._door.machine)

    async def _after_syncs_ahead(self, visit: Visit) -> None:
        for sync in self._syncs_ahead:
            await sync.ended()
            if "remotePath" not in sync.facts:  # It would run in no project, or with old options.
                why = "Nothing was started, because the sync before it linked no project."
                raise BridgeError(sentences(why, sync.state.note))
        for sync in (sync for sync in self._syncs_ahead if sync.status in ("error", "lost")):
            is_known_gone = sync.status == "lost" and self._job.machine.was_replaced
            if is_known_gone or await visit.finds_another_machine():
                raise MachineReplaced("The Colab machine went during the sync before this job.")

    async def _sync_and_set_up(self, visit: Visit) -> None:
        self.commit = await self._target.commit()
        await self._target.prepare(visit, self._job, for_job=True)
        if visit.ticket is None:
            await visit.hello()  # Until this is answered, nothing can have started.

    async def _refuse_unwanted_restart(self, visit: Visit) -> None:
        job, request, door = self._job, self._job.request, self._door
        if job.machine.release_waits or await _was_released_in_the_tab(visit.notebook, job.machine):
            raise _Refused("A cell in the tab released its machine.")
        found = await self._target.meet(visit)
        if door.machine.is_stray:
            job.spare = door.machine
        wish = request.gpu or ("any" if "gpu" in job.facts else None)
        if wish and not has_wanted(wish, found):
            raise _Refused(what_came(wish, found))
        # It would save to a plain folder of that name, which goes with the machine.
        if request.drive and not (await visit.ask("drive.mounts")).value:
            raise _Refused("Its machine had Google Drive mounted, and the new one doesn't.")
        try:
            if request.secrets:
                await visit.do("jobs.ask_for", secrets=request.secrets)
        except RemoteError as error:
            raise _Refused(str(error)) from None
        for other in self._target.jobs():
            is_new = other.is_placed and other.machine is door.machine and not other.record.restarts
            if is_new and other is not job and other.request.command == request.command:
                raise _Refused(f"The same command has been started anew, as {other.id}.")


async def _was_released_in_the_tab(notebook: Notebook, machine: Machine) -> bool:
    """The bridge doesn't read the cells that the user runs, but the hooks leave a line in them."""
    async with notebook.turn():
        outputs = [cell.outputs async for _, cell in notebook.scan(0, None, outputs=True)]
    released = (shown for shown in outputs if release_in(shown) == "releasing")
    return any(str(machine.id) in line.detail for shown in released for line in lines_in(shown))
