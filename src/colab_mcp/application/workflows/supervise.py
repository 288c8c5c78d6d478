"""Polling all of a tab's jobs in one cell, for the tasks that own them."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.job import Job, read_logs
from colab_mcp.application.runs.wait import Pace
from colab_mcp.application.waiting import Signal, first_of
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.errors import PageError, RemoteError
from colab_mcp.domain.jsontext import Json

Report = Json | str | Exception
"""A job's state on its machine; or why it couldn't be read just now; or why it no longer can be."""

_LONG_PULL = 2.0


class Supervisor:
    """Its loop runs while any job is followed through this tab."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._inboxes: dict[Job, asyncio.Queue[Report]] = {}
        self._pace = Pace()
        self._changed = Signal()
        self._is_hurried = False
        self._is_looping = False
        self._pulled_for = 0.0

    @contextmanager
    def following(self, job: Job) -> Iterator["asyncio.Queue[Report]"]:
        inbox = self._inboxes[job] = asyncio.Queue()
        self._pace.looked(time.monotonic())
        if not self._is_looping:
            self._is_looping = True
            self._target.runs.tasks.start_soon(self._loop)
        self._changed.give()
        try:
            yield inbox
        finally:
            del self._inboxes[job]
            self._changed.give()

    def hurry(self) -> None:
        self._is_hurried = True
        self._changed.give()

    async def _loop(self) -> None:
        while self._inboxes:
            if (pause := self._next_poll() - time.monotonic()) > 0:
                await self._sleep(seconds=pause)
                continue
            began, self._is_hurried, self._pulled_for = time.monotonic(), False, 0.0
            try:
                await self._poll()
            except (PageError, RemoteError) as error:
                self._post(f"The job's state couldn't be read just now. {error}")
            except Exception as error:  # noqa: BLE001 - each job reports it
                self._post(error)
            # A long pull says nothing of what a look costs.
            self._pace.looked(began + self._pulled_for)
            await asyncio.sleep(0.01)
        self._is_looping = False

    def _next_poll(self) -> float:
        jobs, door = self._inboxes, self._target.door
        if self._is_hurried or any(job.wants_look for job in jobs) or not door.connection.current:
            return -math.inf
        since = max((job.watch_began for job in jobs if job.watchers), default=None)
        return self._pace.next_look(since)

    async def _sleep(self, *also: "asyncio.Future[None]", seconds: float | None = None) -> None:
        nudges = [job.nudged.next for job in self._inboxes]
        await first_of(self._changed.next, *nudges, *also, seconds=seconds)

    async def _poll(self) -> None:
        door, project = self._target.door, self._target.project
        async with door.visit(await door.notebook(), asked=False) as visit:
            await self._wait_for_turn(visit)
            if not (jobs := list(self._inboxes)):
                return
            states = await read_logs(visit, jobs)
            if running := [job for job in jobs if states[job]["state"] == "running"]:
                began = time.monotonic()
                await project.pull(visit, running[0])
                self._pulled_for = time.monotonic() - began
                self._is_hurried |= self._pulled_for > _LONG_PULL  # The jobs may have ended.
        for job in jobs:
            if job in self._inboxes:
                self._inboxes[job].put_nowait(states[job])

    async def _wait_for_turn(self, visit: Visit) -> None:
        while not visit.turn.done() and self._inboxes:
            if blocker := visit.door.blocker():
                self._post(f"It can't be checked while run {blocker[1].id} has the kernel.")
            await self._sleep(visit.turn)

    def _post(self, report: Report) -> None:
        for inbox in self._inboxes.values():
            inbox.put_nowait(report)
