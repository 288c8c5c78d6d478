"""What is kept at home of a job. docs/job-records.md has the format."""

from dataclasses import dataclass, field

from colab_mcp.domain.jsontext import Json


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
    restarts: int = 0
    """How often it was started again on a new machine."""
    log_offset: int = 0
    """How many bytes of its log on that machine are home."""
    request: Json = field(default_factory=dict)
    """The options that it was started with."""
