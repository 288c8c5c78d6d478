"""A shell command that runs detached on the Colab machine, and what is kept of it at home."""

import asyncio
import codecs
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self, cast

import anyio

from colab_mcp.application.kernel.door import Door
from colab_mcp.application.kernel.machine import Machine
from colab_mcp.application.runs.run import Run
from colab_mcp.domain.cells import stream
from colab_mcp.domain.errors import TabLost
from colab_mcp.domain.gpu import Gpu
from colab_mcp.domain.job_record import JobRecord, facts_of, summary_of
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import JobRecords
from colab_mcp.domain.run import (
    Doubted,
    Event,
    Inconclusive,
    Judged,
    Phase,
    Started,
    State,
    Vanished,
    WrappedUp,
    step,
)

UNCHECKED = "The bridge can't check yet whether this job exists, or how it stands."
_IF_LOST = (
    "The job may still be running. Don't start it again: once the tab is re-paired, wait_for_run "
    "picks it up."
)
_LOG_NOT_STORED = (
    "The log of {} can't be written on this computer, as when its disk is full. Make room: until "
    "then, the stored log lacks its latest lines."
)
_LOG_CUT = "It is too long to keep whole, so its middle is only on the machine, while that lasts."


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
    notebook: str | None = None
    """The address of the one that it started in, as far as the pairing shows."""
    drive: bool = False
    """Whether Drive was mounted at its start, and so must be for a restart."""
    project: str | None = None
    """The linked folder that it starts in."""
    env: Sequence[str] = ()
    """The link's variables at its first start, which a later job may have changed."""
    preparation: Json = field(default_factory=dict)
    """The link's options at that time that decide what a new machine gets."""


class Job(Run):
    is_polled = True

    def __init__(
        self, record: JobRecord, request: JobRequest, door: Door, store: JobRecords, kept_log: int
    ) -> None:
        super().__init__(record.run_id, door.timings, if_lost=_IF_LOST)
        self.record = record
        """It is stored once it has a `machine`, which it runs on or waits for."""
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
        self.missing_in: object = None
        """The connection whose machine doesn't have it: asking there again would be for nothing."""
        self.launched_at: float | None = time.monotonic()
        """When its start on its present machine was over. None if only another process saw it."""
        self.is_cut_off = False
        """Whether a dropped tab ended the work on it, so that a new pairing is to take it up."""
        self.marks: Json = {}
        """Whether its machine last said that it is being `stopped`, or that it `releases`."""
        self.set_aside: Judged | None = None
        """How it ended, while it waits for a restart because its results went with its machine."""
        self.lost: dict[str, str | None] = dict.fromkeys(record.facts.get("lostWithMachine") or ())
        """The results that its earlier machines took with them, as `Tally.only_there` gave them."""
        self.told_as: object = None
        """What the user was last notified of."""
        self.unstored = ""
        """The end of its log, while this computer can't write that, as on a full disk."""
        self._store = store
        self._kept_log = kept_log
        self._log = ""
        self._read_earlier = 0
        """How many bytes of log its earlier machines gave."""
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
            job.apply((Vanished if record.status == "lost" else Inconclusive)(record.note or ""))
        job.record, job.launched_at = record, None
        job._show_record()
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
        has_failed = self.state.outcome and self.state.outcome.status != "ok"
        is_given_up = has_failed or self.is_stopping or self.marks or self.time_left == 0
        return self.record.restarts < self.request.restarts and not is_given_up

    @property
    def leftovers(self) -> int:
        """Processes that it left running when it exited, as last seen."""
        return self.record.facts.get("leftRunning") or 0

    @leftovers.setter
    def leftovers(self, count: int) -> None:
        if count != self.leftovers:
            self.keep(leftRunning=count or None)

    @property
    def lacks_results(self) -> bool:
        return "pull" in self.record.owed

    @property
    def time_left(self) -> float | None:
        """A limit counts from the first start."""
        limit = self.request.limit
        return limit and max(limit - (time.time() - self.record.started), 0)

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
        if state.phase in (Phase.REFUSED, Phase.FAILED) and not self.is_placed:
            self.record = replace(self.record, machine=None)
            self._store.remove(self.id)
        is_final = outcome or state.phase in (Phase.WITHDRAWN, Phase.DROPPED)
        ended = self.record.ended or (time.time() if is_final else None)
        status = "running" if state.phase in (Phase.QUEUED, Phase.CHECKING) else state.status
        cause, code = (outcome.cause, outcome.exit_code) if outcome else (None, None)
        note = state.note if state.is_over or outcome else None
        self.note_down(status=status, cause=cause, exit_code=code, note=note or None, ended=ended)

    def reopen(self) -> None:
        """For a new owner: to find out how it stands, or to do what it is owed since its end."""
        self.is_cut_off = False
        if outcome := self.state.outcome:
            self._state = step(State(), outcome)
        else:
            self.apply(Doubted(UNCHECKED))

    def await_restart(self, note: str) -> None:
        self.set_aside, self._state = self.state.outcome or self.set_aside, State()
        self.record = replace(self.record, ended=None, owed=())
        self.finish_with("")
        self.apply(Started(note))

    def owe(self, work: str, is_owed: bool) -> None:
        owed = {*self.record.owed, work} if is_owed else {*self.record.owed} - {work}
        self.note_down(owed=tuple(sorted(owed)))

    def note_release(self, what_came_of_it: str) -> None:
        self.note_down(release=what_came_of_it)
        self.owe("release", False)

    def keep(self, **facts: Any) -> None:
        """As `facts`, but for later processes too. None takes one back."""
        self.note_down(facts=self.record.facts | facts)

    def note_waiting(self) -> None:
        """It is stored before it starts, since this process may end during a long set-up."""
        if not (self.is_placed or self.over):
            self.note_down(machine=self.door.machine.id or "unknown", is_waiting=True)

    def note_down(self, **changes: Any) -> None:
        before = self.record
        self.record = replace(before, request=_options(self.request), **changes)
        if self.record.machine and self.record != before:
            self._store.save(self.record)
        self._show_record()

    def kept_since(self) -> int:
        """When the first job began whose release of this machine is outstanding; or else 0."""
        there = (each for each in self._store.recent() if each.machine == self.record.machine)
        return min((each.kept_since for each in there if each.kept_since), default=0)

    def is_on(self, machine: Machine) -> bool:
        """`machine` alone doesn't show this, since it may be a guess."""
        return self.machine is machine and self.record.machine in (machine.id, "unknown", None)

    def is_as_stored(self) -> bool:
        stored = self._store.get(self.id)
        return stored is None or stored.restarts == self.record.restarts

    def place_on(self, machine: Machine) -> None:
        self.machine, self.is_placed = machine, True
        self.note_down(machine=self.machine.id or "unknown", is_waiting=False)

    def count_restart(self) -> None:
        """One log serves all of its machines."""
        count = self.record.restarts + 1
        self._news.append(
            f"\n[colab-mcp: restart {count} of {self.request.restarts}, on a new machine]\n"
        )
        self._read_earlier, self.offset = self._read_earlier + self.offset, 0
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
        self.place_on(self.door.machine)
        self.spare = self.set_aside = None
        self.marks = {mark: True for mark in ("stopped", "releases") if state.get(mark)}
        if "releases" in self.marks:
            self.request = replace(self.request, release_when_done=True)
        if "ago" in state:
            self.record = replace(self.record, ended=time.time() - state["ago"])
        elif self.launched_at is None:
            self.launched_at = time.monotonic() - state["elapsed"]
        self._keep_news(_gap(state))
        if self._read_earlier + self.offset > self._kept_log:
            self.keep(log=_LOG_CUT)
        self.looked_at, self.leftovers = time.monotonic(), state.get("left", 0)
        if changed := state.get("changed"):
            self.keep(filesSyncedWhileRunning=changed)
        if not (self.record.restarts or self.state.outcome):
            self.started = time.monotonic() - state["elapsed"]

    def summary(self) -> Json:
        """For lists, and for `--notify`."""
        return summary_of(replace(self.record, status=self.status))

    def _event_for(self, error: Exception) -> Event:
        """Only its machine can say how a job ended. Whatever else goes wrong leaves that open."""
        event, state = super()._event_for(error), self.state
        self.is_cut_off = isinstance(error, TabLost) and self.is_placed
        if state.outcome:  # Its record says what it is still owed.
            return WrappedUp() if self.is_cut_off else event
        may_run = state.has_begun and (self.is_placed or isinstance(error, TabLost))
        return Inconclusive(event.note) if may_run else event

    def _show_record(self) -> None:
        for key, value in (self.record.facts | facts_of(self.record)).items():
            if value is None:
                self.facts.pop(key, None)
            else:
                self.facts[key] = value

    def _keep_news(self, gap: str) -> None:
        news, self._news, kept = "".join(self._news), [], self._kept_log
        if not (news or self.unstored) and self.records:
            return
        self._log += news
        if len(self._log) > kept:
            self._log = self._log[: kept // 16] + gap + self._log[-kept // 4 :]
        self.records = [stream(self._log)]
        # Another process may follow the same job, and must not double its log.
        stored = self._store.get(self.id)
        if not stored or stored.log_offset <= self.record.log_offset:
            text = self.unstored + news
            if self._store.append_log(self.id, text):
                self.unstored = ""
                self.note_down(log_offset=self.offset)
                return
            if text and not self.unstored:
                self.door.tell(_LOG_NOT_STORED.format(self.id))
            self.unstored = text if len(text) <= kept else gap + text[-kept // 2 :]


def _options(request: JobRequest) -> Json:
    options = asdict(request) | {
        "secrets": list(request.secrets),
        "env": list(request.env),
        "command": None,
    }
    return cast(Json, {name: value for name, value in options.items() if value})


def _gap(state: Json) -> str:
    return f"\n[... part of the log is left out: {state.get('log')} has it, on the machine]\n"
