"""What proves how a cell ended.

The page shows outputs and an execution count. A cell can fail without either saying so: a magic is
refused, a shell command fails, the kernel dies. `judge` says when the page's evidence is enough,
and what the kernel's account adds when it isn't.
"""

import math
import re
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from colab_mcp.domain.cells import Cell
from colab_mcp.domain.jsontext import Json, joined
from colab_mcp.domain.run_state import Ended, Unconfirmed
from colab_mcp.domain.shell import ONE_LINE

_LOOK_AGAIN = "wait_for_run looks again; don't run it again before that."
NO_SIGN = (
    "The page shows no sign that this cell ran or is running. The kernel may be busy, starting or "
    f'dead, or the tab may be waiting for a click on "Run anyway". It may yet run. {_LOOK_AGAIN}'
)
_NO_END = (
    f"Nothing shows that this cell ran to its end, and the kernel may have died. {_LOOK_AGAIN}"
)
_UNREAD = f"The page's answers couldn't be read, so how the cell ended is unknown. {_LOOK_AGAIN}"
_NOT_RUN = "The kernel is idle and has no record of this run, so the cell is not running."
_IDLE = (
    "The cell is not running: the kernel is idle. Its outputs are saved ones with no execution "
    "count, so how that run ended is unknown. run_code_cell runs it."
)
NOT_ASKED = (
    "The kernel was not asked, since the machine may have been released, and that would start a "
    "new one. After any call that uses the machine, wait_for_run asks."
)
_MAY_BE_OLD = (
    "The run that was going has ended, but it may have been of the source from before your edit. "
    "The cell was not run again: run_code_cell does that."
)
_NO_ACCOUNT = "The cell ended, but {} may have failed, and the kernel couldn't say."
_DIED = (
    "The kernel died under this cell, as when memory runs out, and Colab started a new one. "
    "Variables are gone."
)
_DIED_OR_WAS_DEAD = (
    "The kernel died under this cell or just before it, and Colab started a new one. Variables "
    "are gone."
)
_TIMED_OUT = "It was interrupted at its time limit. Variables survive."

_PIPEFAIL = "Jobs run with pipefail; `set +o pipefail` turns that off."
_JOB_ENDS = {
    "stopped": Ended("stopped"),
    "timed out": Ended("stopped", "It was ended at its time limit.", "timeout"),
    "dead": Ended(
        "error",
        "The job is dead, and left no exit code: it was killed from outside, or the disk was full.",
    ),
}

# IPython writes these to stderr in place of an error record, and so can any cell.
_FAILURES_IN_WORDS = {
    "a magic in it": re.compile(r"UsageError: "),
    "it": re.compile(r"Internal Python error in the inspect module"),
}
_INTERRUPTED = re.compile(r"(?m)\^C\r?$|^Process is (?:interrupted|terminated|killed)\.$")
# The check for a line's start comes second, since a pattern that starts with text is found faster.
_NO_FOLDER = r"""\[(?<!.\[)Errno \d+\] .*: ['"].*"""
# Two magics print their failure and raise nothing, so not even the kernel knows of it.
_QUIET_FAILURES = [
    (
        re.compile(rf"(?m)^[ \t]*%(?:cd|pushd)\b|{ONE_LINE}cd\b"),
        re.compile(rf"{_NO_FOLDER}\n/"),  # It goes on to print the folder that it stays in.
    ),
    (re.compile(r"(?m)^[ \t]*%?cd[ \t]+-q\b"), re.compile(_NO_FOLDER)),
    (re.compile(r"\A\s*%%"), re.compile(r"\ACouldn't find program: '")),
]
# What ended a cell is near the end of a stream, so a huge one needn't be searched whole.
_TAIL = 20_000


@dataclass(frozen=True)
class Evidence:
    """What the page has shown of one run."""

    before: Cell
    """The cell as it was sent. Its outputs and count are an earlier run's."""
    reply: Sequence[Json] = ()
    """The page's answer to the request to run it. An empty one proves nothing."""
    after: Cell | None = None
    """The cell as last read."""
    was_cleared: bool = False
    """Whether the earlier count was seen to go. After a restart the new one may equal it."""
    was_started: bool = True
    """False for a cell that was found in the notebook, whose outputs may be years old."""
    uses_shell: bool = False
    is_overdue: bool = False
    """Whether its time limit may have run out."""
    was_rewritten: bool = False
    """Whether someone else started it, perhaps before the agent replaced the cell's source."""

    @property
    def count(self) -> int | None:
        """This run's execution count, which the page shows once the cell has ended."""
        count = self.after.count if self.after else None
        return count if self.was_cleared or count != self.before.count else None

    @property
    def outputs(self) -> Sequence[Json]:
        if self.reply or self.after is None:
            return self.reply
        is_new = self.count or self.after.outputs != self.before.outputs
        return self.after.outputs if is_new else ()

    @property
    def has_started(self) -> bool:
        return bool(self.count or self.was_cleared or self.outputs)

    @property
    def has_ended(self) -> bool:
        return bool(self.count or exception_in(self.outputs[-1:]))

    def with_read(self, cell: Cell) -> "Evidence":
        cleared = cell.count is None and self.before.count is not None
        # Once the earlier outputs have been seen to go, the same ones again are this run's.
        before = (
            self.before if cell.outputs == self.before.outputs else replace(self.before, outputs=())
        )
        return replace(self, before=before, after=cell, was_cleared=self.was_cleared or cleared)

    def compacted(self) -> "Evidence":
        """The same, holding one copy of this run's outputs and none of the earlier run's."""
        after = self.after and replace(self.after, outputs=self.outputs)
        return replace(self, before=replace(self.before, outputs=()), after=after)


@dataclass(frozen=True)
class Account:
    """What the kernel says of that run. None stands for what it has no record of."""

    ran: bool
    ran_other: bool = False
    """Whether it ran other source under the count that the cell shows."""
    is_fresh: bool = False
    """Whether the kernel has run none of the user's cells."""
    is_another: bool = False
    """Whether it is known to have taken another's place since the cell was sent."""
    follows_another: bool = False
    """Whether any kernel ran on this machine before it."""
    was_last_before: bool = False
    """Whether this cell was the last that the kernel before it began."""
    kernel_age: float = math.inf
    error: str | None = ""
    """The name of the exception that ended the cell."""
    exit_code: int | None = 0
    """Of the last shell command that this cell ran; 0 if it ran none."""
    interrupted: bool | None = None
    timed_out: bool = False
    hidden_stdout: str = ""
    """Of what `%%capture` took, the lines in which a magic may have printed its failure."""


def exception_in(records: Sequence[Json]) -> str | None:
    errors = [record for record in records if record.get("output_type") == "error"]
    return joined(errors[-1].get("ename")) or "Exception" if errors else None


def needs_account(evidence: Evidence) -> bool:
    """Whether the kernel could change the verdict."""
    may_be_stopped = evidence.uses_shell or evidence.is_overdue
    return may_be_stopped or isinstance(judge(evidence, None), Unconfirmed)


def judge(evidence: Evidence, account: Account | None) -> Ended | Unconfirmed:
    """The verdict on a cell that the page or the kernel has finished with."""
    exception = exception_in(evidence.outputs)
    if account and account.ran:
        return _by_the_kernel(evidence, account, exception)
    if evidence.was_rewritten and evidence.has_ended:
        return Unconfirmed(_MAY_BE_OLD)
    if exception:
        return _raised(exception)
    if not evidence.count:
        return _unfinished(evidence, account)
    if evidence.uses_shell or _printed(evidence, "stdout", _INTERRUPTED):
        return Unconfirmed(_NO_ACCOUNT.format("a shell command in it"))
    if doubt := _failure_in_words(evidence):
        return doubt
    if evidence.is_overdue:
        return Unconfirmed("The cell ended, perhaps cut short by its time limit.")
    return _unless_a_magic_failed(evidence)


def _by_the_kernel(
    evidence: Evidence, account: Account, exception: str | None
) -> Ended | Unconfirmed:
    code = account.exit_code
    if account.timed_out:
        return Ended("stopped", _TIMED_OUT, "timeout")
    if account.interrupted or (account.interrupted is None and _looks_stopped(evidence, code)):
        return Ended("stopped", "Stop was pressed in the tab.")
    if exception:
        return _raised(exception)
    if account.error == "UsageError":
        return Ended("error", "IPython refused a magic, and ran nothing after it.", "usage")
    if account.error:
        return _raised(account.error, f"It raised {account.error}, and has no error output.")
    if account.error is None and (doubt := _failure_in_words(evidence)):
        return doubt
    if code is None and evidence.uses_shell:
        return Unconfirmed(_NO_ACCOUNT.format("a shell command in it"))
    if code:
        return Ended("error", f"Its last shell command {_describe_exit(code)}", "shell", code)
    return _unless_a_magic_failed(evidence, account.hidden_stdout)


def job_verdict(state: Json) -> Ended | None:
    """From a job's state as its machine gives it. None while it runs."""
    if state["state"] == "exited":
        code = state["code"]
        notes = [
            f"The job is dead: it {_describe_exit(code)}" * (128 < code < 160 and code != 141),
            f"A command in it {_describe_exit(code)} {_PIPEFAIL}" * (code == 141),
        ]
        return Ended("error" if code else "ok", " ".join(filter(None, notes)), exit_code=code)
    return _JOB_ENDS.get(state["state"])


def _describe_exit(code: int) -> str:
    """The end of a sentence about a command that failed. A shell adds 128 to a signal's number."""
    number = -code if code < 0 else code - 128
    if number == 9:
        return "was killed (signal 9), as when memory runs out."
    if number == 13:
        return "wrote to a pipe that was closed (signal 13), as `head` does to what feeds it."
    return f"was probably killed by signal {number}." if 0 < number < 32 else "failed."


def _unfinished(evidence: Evidence, account: Account | None) -> Ended | Unconfirmed:
    if account is None:
        if evidence.after is None:
            return Unconfirmed(_UNREAD)
        return Unconfirmed(_NO_END if evidence.has_started else NO_SIGN)
    if not evidence.was_started:
        return Unconfirmed(_IDLE)
    is_new = account.is_another or (account.is_fresh and account.follows_another)
    if is_new and evidence.has_started:
        return Ended("error", _DIED, "kernel_died")
    if is_new and account.is_fresh:
        return Ended("error", _DIED_OR_WAS_DEAD, "kernel_died")
    if account.is_fresh and evidence.reply:
        return Ended("error", _DIED, "kernel_died")
    return Unconfirmed(_NOT_RUN)


def _raised(exception: str, note: str = "") -> Ended:
    return Ended("stopped" if exception == "KeyboardInterrupt" else "error", note)


def _failure_in_words(evidence: Evidence) -> Unconfirmed | None:
    for what, words in _FAILURES_IN_WORDS.items():
        if _printed(evidence, "stderr", words):
            return Unconfirmed(_NO_ACCOUNT.format(what))
    return None


def _looks_stopped(evidence: Evidence, code: int | None) -> bool:
    """For a cell that ran before the kernel kept a journal."""
    is_script = evidence.before.source.lstrip().startswith("%%")
    by_signal = code in (-signal.SIGINT, 128 + signal.SIGINT)
    return by_signal or (is_script and _printed(evidence, "stdout", _INTERRUPTED))


def _unless_a_magic_failed(evidence: Evidence, hidden_stdout: str = "") -> Ended:
    for magic, complaint in _QUIET_FAILURES:
        if not magic.search(evidence.before.source):
            continue
        if any(map(complaint.search, _streams(evidence, "stdout"))):
            return Ended("error", "A magic in it failed, as its output says.", "usage")
        if complaint.search(hidden_stdout):
            return Ended("error", "A magic in it failed, and %%capture hid why.", "usage")
    return Ended("ok")


def _printed(evidence: Evidence, name: str, words: re.Pattern[str]) -> bool:
    return any(words.search(text[-_TAIL:]) for text in _streams(evidence, name))


def _streams(evidence: Evidence, name: str) -> Iterator[str]:
    return (joined(each.get("text")) for each in evidence.outputs if each.get("name") == name)
