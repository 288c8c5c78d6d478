"""What is kept at home of a job. docs/storage.md has the format."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from colab_mcp.domain.jsontext import Json

MOST_RESTARTS = 5
MACHINE_SECONDS = 2 * 24 * 3600
"""No Colab machine lives this long."""
FILE_LISTS = ("conflicts", "incomplete", "lostWithMachine", "notHome")
"""The keys that name results which aren't at home under their own names."""
_ENDED_SHOWN = 5
_COMMAND_SHOWN = 120
_NOT_HOME = "Its last pull is unfinished, so they may not all be home."
_NOT_RELEASED = "Not released so far, so the machine may still be billed."


@dataclass(frozen=True)
class JobRecord:
    run_id: str
    command: str
    started: float
    """Seconds since 1970 on this computer's clock, as is `ended`."""
    ended: float | None = None
    status: str = "running"
    """As last known: the process that followed the job may have ended before it."""
    cause: str | None = None
    exit_code: int | None = None
    note: str | None = None
    commit: str | None = None
    machine: str | None = None
    is_waiting: bool = False
    """Whether it is yet to be started on that machine."""
    restarts: int = 0
    """How often it was started again on a new machine."""
    log_offset: int = 0
    """How many bytes of its log on that machine are home."""
    request: Json = field(default_factory=dict)
    """The options that it was started with."""
    owed: tuple[str, ...] = ()
    """What is still to be done after its end: its last `pull`, its `release`, or both."""
    release: str | None = None
    """`requested`, or what held the release back."""
    kept_since: int = 0
    """If it ran its course and was to release its machine: when it began, by the clock there."""
    facts: Json = field(default_factory=dict)
    """Those of its result's keys that whoever comes back to it must hear, such as `notHome`."""

    @property
    def last_event(self) -> float:
        return self.ended or self.started

    @property
    def has_left_something(self) -> bool:
        """Whether its machine may still be up after a release was held back, or have its files."""
        is_left = self.release not in (None, "requested") or bool(self.facts.get("notHome"))
        return is_left and time.time() < self.last_event + MACHINE_SECONDS

    @property
    def is_unfinished(self) -> bool:
        """Whether it may still run, or lack its last pull or its release."""
        is_open = self.status in ("running", "unconfirmed") or bool(self.owed)
        return is_open and time.time() < self.started + MACHINE_SECONDS * (self.restarts + 1)


def facts_of(record: JobRecord) -> Json:
    """What a result must tell beside the outcome. A value is None if there is nothing to tell."""
    return {
        "restarts": record.restarts or None,
        "results": _NOT_HOME if "pull" in record.owed else record.facts.get("results"),
        "release": _NOT_RELEASED if "release" in record.owed else record.release,
        **{key: record.facts.get(key) for key in (*FILE_LISTS, "leftRunning", "pull", "log")},
    }


def summary_of(record: JobRecord) -> Json:
    summary = {"runId": record.run_id, "command": record.command, "status": record.status}
    more = {"cause": record.cause, "exitCode": record.exit_code, "commit": record.commit}
    more |= facts_of(record)
    if record.status == "unconfirmed":  # Another notebook would have another machine.
        more["notebookUrl"] = record.request.get("notebook")
    return summary | {key: value for key, value in more.items() if value is not None}


def listing(stored: Iterable[JobRecord], followed: Iterable[JobRecord] = ()) -> list[Json]:
    """The running jobs, then those that ended last or need a look. This process has `followed`."""
    records = {record.run_id: record for record in (*map(_unwatched, stored), *followed)}
    newest_first = sorted(records.values(), key=lambda record: -record.last_event)
    going = [record for record in newest_first if record.status == "running"]
    others = [record for record in newest_first if record.status != "running"]
    older = (r for r in others[_ENDED_SHOWN:] if r.is_unfinished or r.has_left_something)
    shown = [*going, *others[:_ENDED_SHOWN], *older]
    return [summary_of(r) | {"command": r.command[:_COMMAND_SHOWN]} for r in shown]


def _unwatched(record: JobRecord) -> JobRecord:
    """The process that wrote `running` may have ended long before the job."""
    return replace(record, status="unconfirmed") if record.status == "running" else record
