"""A shell command that runs detached on the Colab machine, and what is kept of it at home."""

import asyncio
import codecs
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self, cast

import anyio

from colab_mcp.application.kernel.door import Door
from colab_mcp.application.kernel.machine import Machine
from colab_mcp.application.runs.run import Run
from colab_mcp.domain.cells import stream
from colab_mcp.domain.gpu import Gpu
from colab_mcp.domain.job_record import JobRecord, summary_of
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import JobRecords
from colab_mcp.domain.run import Event, Judged, Phase, Started, Vanished, WrappedUp

MOST_RESTARTS = 5
_IF_LOST = (
    "The job may still be running, and is followed again once the tab is re-paired. Don't start "
    "it again: wait_for_run picks it up."
)


@dataclass(frozen=True)
class JobRequest:
    command: str
    limit: float | None = None
    secrets: Sequence[str] = ()
    restarts: int = 0
    release_when_done: bool = False
    hold_kernel: bool = False
    gpu: Gpu | None = None
    """What a machine must have for a restart."""
    project: str | None = None
    """The linked folder that it starts in."""


class Job(Run):
    is_polled = True

    def __init__(
        self, record: JobRecord, request: JobRequest, door: Door, store: JobRecords, kept_log: int
    ) -> None:
        super().__init__(record.run_id, door.timings, if_lost=_IF_LOST)
        self.record = record
        """It is stored from when the job is known to exist, which `record.machine` then says."""
        self.request = request
        self.door = door
        """The one that it is followed through."""
        self.machine = door.machine
        """Where it was started, found or last looked for."""
        self.is_placed = False
        """False until this process has seen its machine, which is until then a guess."""
        self.spare: Machine | None = None
        """A machine that a look for it has started, and on which it hasn't run yet."""
        self.is_known_to_run = False
        """Whether the agent knows that it goes on, so that the same command again is meant."""
        self.offset = record.log_offset
        """How far the log on its present machine has been read."""
        self.leftovers = 0
        """Processes that it left running when it exited."""
        self.missing_in: object = None
        """The connection whose machine doesn't have it: asking there again would be for nothing."""
        self.launched_at = time.monotonic() - (time.time() - record.started)
        """When its start on its present machine was over, by `time.monotonic`."""
        self.is_owed_wrap_up = False
        """Whether the tab went between its end and its last pull or release."""
        self.told_as: object = None
        """What the user was last notified of."""
        self._store = store
        self._kept_log = kept_log
        self._log = ""
        self._news: list[str] = []
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    @classmethod
    def from_store(cls, record: JobRecord, door: Door, store: JobRecords, kept_log: int) -> Self:
        """A job that another process followed, as that process last knew it."""
        names = {field.name for field in fields(JobRequest)} & record.request.keys()
        options: dict[str, Any] = {name: record.request[name] for name in names}
        options["command"] = record.command
        request = JobRequest(**options)
        job = cls(replace(record, machine=None), request, door, store, kept_log)
        job._log = store.log(record.run_id)
        job.records = [stream(job._log)]
        job.started -= (record.ended or time.time()) - record.started
        job.apply(Started())
        if record.status in ("ok", "error", "stopped"):
            how: Any = {"status": record.status, "cause": record.cause}
            job.apply(Judged(record.note or "", exit_code=record.exit_code, **how))
            job.apply(WrappedUp())
        else:
            job.apply(Vanished(record.note or ""))
        job.record = record
        if record.restarts:
            job.facts["restarts"] = record.restarts
        return job

    @property
    def is_code(self) -> bool:  # type: ignore[override]
        is_here = self.is_placed and self.machine is self.door.machine
        return self.request.hold_kernel and is_here and self.state.phase is Phase.RUNNING

    @property
    def is_in_queue(self) -> bool:
        """Whether it has the kernel or waits for it, as to be started or restarted."""
        return any(place.holder.holder is self for place in self.door.machine.queue.places)

    @property
    def is_settled(self) -> bool:
        """Whether it has ended, or its machine is known to be gone."""
        return self.record.ended is not None

    @property
    def may_restart(self) -> bool:
        return self.record.restarts < self.request.restarts and not self.is_stopping

    async def catch_up(self) -> None:
        if not self.is_code:  # Nothing can be learned of a job that holds the kernel.
            await super().catch_up()

    async def stop(self) -> None:
        """Call off its start, its restart or its wrapping up. A start that is under way goes on."""
        self.ask_to_stop()
        with anyio.move_on_after(self.timings.whole_call / 3):
            while not self.over and (self.is_in_queue or not self._is_out()):
                await self.changed.wait(0.1)
        if self._is_out():
            self.stop_asked = asyncio.Future()  # Its last results are still wanted.

    def _is_out(self) -> bool:
        return self.state.has_begun and self.needs_kernel

    def apply(self, event: Event) -> None:
        super().apply(event)
        state, outcome = self.state, self.state.outcome
        ended = self.record.ended or (time.time() if outcome else None)
        status = "running" if state.phase in (Phase.QUEUED, Phase.CHECKING) else state.status
        cause, code = (outcome.cause, outcome.exit_code) if outcome else (None, None)
        note = state.note if state.is_over or outcome else None
        self.note_down(status=status, cause=cause, exit_code=code, note=note or None, ended=ended)

    def note_down(self, **changes: Any) -> None:
        before = self.record
        self.record = replace(before, request=_options(self.request), **changes)
        if self.record.machine and self.record != before:
            self._store.save(self.record)

    def is_as_stored(self) -> bool:
        stored = self._store.get(self.id)
        return stored is None or stored.restarts == self.record.restarts

    def place_here(self) -> None:
        self.machine, self.is_placed = self.door.machine, True
        self.note_down(machine=self.machine.id or "unknown")

    def begin_again(self) -> None:
        """On a new machine, with one log for all."""
        count = self.facts["restarts"] = self.record.restarts + 1
        self._news.append(
            f"\n[colab-mcp: restart {count} of {self.request.restarts}, on a new machine]\n"
        )
        self.offset = 0
        self._decoder.reset()
        self._keep_news("")
        self.note_down(restarts=count)

    def append(self, chunk: bytes) -> None:
        self.offset += len(chunk)
        self._news.append(self._decoder.decode(chunk))

    def skip_to_tail(self, state: Json) -> None:
        if state["size"] - self.offset > self._kept_log:
            self._news.append(_gap(state))
            self.offset = state["size"] - self._kept_log // 4

    def take(self, state: Json) -> None:
        """Take in a state from the machine, once the log has been read as far as it went then."""
        self.place_here()
        self.spare = None
        self._keep_news(_gap(state))
        self.looked_at, self.leftovers = time.monotonic(), state.get("left", 0)
        if changed := state.get("changed"):
            self.facts["filesSyncedWhileRunning"] = changed
        if not self.record.restarts:
            self.started = time.monotonic() - state["elapsed"]

    def summary(self) -> Json:
        """For lists, and for `--notify`."""
        return summary_of(replace(self.record, status=self.status))

    def _keep_news(self, gap: str) -> None:
        news, self._news, kept = "".join(self._news), [], self._kept_log
        if not news and self.records:
            return
        self._log += news
        if len(self._log) > kept:
            self._log = self._log[: kept // 16] + gap + self._log[-kept // 4 :]
        self.records = [stream(self._log)]
        # Another process may follow the same job, and must not double its log.
        stored = self._store.get(self.id)
        if not stored or stored.log_offset == self.record.log_offset:
            self._store.append_log(self.id, news)
            self.note_down(log_offset=self.offset)


def _options(request: JobRequest) -> Json:
    options = asdict(request) | {"secrets": list(request.secrets), "command": None}
    return cast(Json, {name: value for name, value in options.items() if value})


def _gap(state: Json) -> str:
    return f"\n[... part of the log is left out: download_files {state.get('log')} has it]\n"
