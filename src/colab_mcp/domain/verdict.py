"""From the kernel's record, or the supervisor's, to a status.

A cell can fail with no error record: a magic is refused, a shell command fails, Stop is caught. The
kernel's hooks then add a line. So the very next count and no such line are the kernel's word that
all went well. With any other count the hooks may be missing, and the kernel has to be asked.
"""

from collections.abc import Sequence

from colab_mcp.domain.cells import Cell
from colab_mcp.domain.evidence import Ending, Evidence, Word, exception_in, lines_in
from colab_mcp.domain.jsontext import Json, joined
from colab_mcp.domain.run import Inconclusive, Judged
from colab_mcp.remote.endings import ABOUT_A_RELEASE, magic_has_failed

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
_MAY_BE_OLD = (
    "The run that was going has ended, but it may have been of the source from before your edit. "
    "The cell was not run again: run_code_cell does that."
)
_NO_RECORD = (
    "The cell ended with no exception, but {}, so a failed shell command or a caught Stop can't "
    "be ruled out. Go by its output."
)
_DIED = (
    "The kernel died under this cell, as when memory runs out, and Colab started a new one. "
    "Variables are gone."
)
_DIED_OR_WAS_DEAD = (
    "The kernel died under this cell or just before it, and Colab started a new one. Variables "
    "are gone."
)
_BY_KIND = {
    "timeout": Judged(
        "It was interrupted at its time limit. Variables survive.",
        status="stopped",
        cause="timeout",
    ),
    "stopped": Judged("It was interrupted, by Stop or a restart in the tab.", status="stopped"),
    "ended": Judged(status="ok"),
    "usage": Judged("A magic in it was refused, or failed.", status="error", cause="usage"),
}
_JOB_ENDS = {
    "stopped": Judged(status="stopped"),
    "timed out": Judged("It was ended at its time limit.", status="stopped", cause="timeout"),
    "dead": Judged(
        "The job is dead, and left no exit code: it was killed from outside, or the disk was full.",
        status="error",
    ),
}


def is_vouched_for(evidence: Evidence) -> bool:
    """Whether the hooks watched this run, and the page has all that they said."""
    # Past its limit on the rate of messages, Jupyter drops them and says so.
    warnings = (joined(r.get("text")) for r in evidence.outputs if r.get("name") == "stderr")
    is_whole = not any("IOPub message rate exceeded" in text for text in warnings)
    if evidence.has_released:
        return is_whole and Ending(evidence.count or 0, "ended") in lines_in(evidence.outputs)
    return is_whole and evidence.count is not None and evidence.count == evidence.next_count


def judge(evidence: Evidence, word: Word | None) -> Judged | Inconclusive:
    """The verdict on a cell that the page or the kernel has finished with."""
    source = evidence.before.source
    if word and word.ending:
        return _by_the_kernel(word.ending, source, evidence.shown)
    if evidence.was_rewritten and evidence.has_ended:
        return Inconclusive(_MAY_BE_OLD)
    if failure := failure_in(evidence.as_cell()):
        return failure
    if not evidence.count:
        return _unfinished(evidence, word)
    if is_vouched_for(evidence) or (word and word.is_foreign):
        return Judged(status="ok")
    why = "the kernel kept no record of it" if word else "the kernel wasn't heard from"
    return Inconclusive(_NO_RECORD.format(why))


def failure_in(cell: Cell) -> Judged | None:
    """What the cell's outputs alone show to have gone wrong."""
    lines = [line for line in lines_in(cell.outputs) if cell.count in (None, line.count_)]
    endings = [line for line in lines if line.kind not in ABOUT_A_RELEASE]
    verdict = _by_the_kernel(endings[-1] if endings else Ending(0), cell.source, cell.outputs)
    return None if verdict.status == "ok" else verdict


def job_verdict(state: Json) -> Judged | None:
    """From a job's state as its machine gives it. None while it runs."""
    if state["state"] != "exited":
        return _JOB_ENDS.get(state["state"])
    code, note = state["code"], ""
    if code == 141:
        note = (
            f"A command in it {_describe_exit(code)} Jobs run with pipefail; `set +o pipefail` "
            "turns that off."
        )
    elif 128 < code < 160:
        note = f"The job is dead: it {_describe_exit(code)}"
    return Judged(note, status="error" if code else "ok", exit_code=code)


def _by_the_kernel(ending: Ending, source: str, outputs: Sequence[Json]) -> Judged:
    if ending.kind in _BY_KIND:
        return _BY_KIND[ending.kind]
    if ending.kind == "shell" and ending.detail.removeprefix("-").isdecimal():
        code = int(ending.detail)
        note = f"Its last shell command {_describe_exit(code)}"
        return Judged(note, status="error", cause="shell", exit_code=code)
    if exception_in(outputs):
        is_stopped = any(record.get("ename") == "KeyboardInterrupt" for record in outputs)
        return Judged(status="stopped" if is_stopped else "error")
    if ending.kind == "raised":
        return Judged(f"It raised {ending.detail}, and has no error output.", status="error")
    printed = (joined(record.get("text")) for record in outputs if record.get("name") == "stdout")
    if any(magic_has_failed(source, text) for text in printed):
        return _BY_KIND["usage"]
    return Judged(status="ok")


def _unfinished(evidence: Evidence, word: Word | None) -> Judged | Inconclusive:
    if word is None:
        if evidence.after is None:
            return Inconclusive(_UNREAD)
        return Inconclusive(_NO_END if evidence.has_started else NO_SIGN)
    is_cut_off = word.is_another and evidence.was_started and evidence.has_started
    if word.died_under_it or is_cut_off:
        return Judged(_DIED, status="error", cause="kernel_died")
    if not evidence.was_started:
        return Inconclusive(_IDLE)
    if word.is_fresh and (word.is_another or evidence.outputs):
        return Judged(_DIED_OR_WAS_DEAD, status="error", cause="kernel_died")
    return Inconclusive(_NOT_RUN)


def _describe_exit(code: int) -> str:
    """The end of a sentence about a command that failed. A shell adds 128 to a signal's number."""
    number = -code if code < 0 else code - 128
    if number == 9:
        return "was killed (signal 9), as when memory runs out."
    if number == 13:
        return "wrote to a pipe that was closed (signal 13), as `head` does to what feeds it."
    return f"was probably killed by signal {number}." if 0 < number < 32 else "failed."
