"""The verdict as a table: what the page showed and the kernel said, and how the cell ended."""

from dataclasses import replace

import pytest

from colab_mcp.domain.cells import Cell, stream, unanswered_question
from colab_mcp.domain.evidence import Ending, Evidence, Word
from colab_mcp.domain.verdict import judge
from colab_mcp.remote.endings import LINES, digest, line, read_line

PRINT = stream("a\n")
NO_PROGRAM = stream("Couldn't find program: 'x'\n")
DROPPED = stream("IOPub message rate exceeded.\n") | {"name": "stderr"}
IDLE, FOREIGN = Word(), Word(is_foreign=True)
NEW_KERNEL = Word(is_fresh=True, is_another=True)
OK, UNCONFIRMED, STOPPED = ("ok", None, None), ("unconfirmed", None, None), ("stopped", None, None)
ERROR, DIED = ("error", None, None), ("error", "kernel_died", None)
USAGE, TIMEOUT = ("error", "usage", None), ("stopped", "timeout", None)


def raised(name):
    return {"output_type": "error", "ename": name}


def said(kind, detail="", count=2):
    return {"output_type": "display_data", "data": {"text/plain": [line(count, kind, detail)]}}


def ran(kind="", detail=""):
    return Word(Ending(2, kind, detail))


def page(*outputs, count=2, old=None, old_outputs=(), source="x", next_count=2, **more):
    before = Cell("id", "code", source, old_outputs, old)
    after = replace(before, outputs=outputs, count=count)
    return Evidence(before, outputs, after, next_count=next_count, **more)


TABLE = {
    "output and the next count": (page(PRINT), None, OK),
    "silence and the next count": (page(), None, OK),
    "another count": (page(next_count=7), None, UNCONFIRMED),
    "another count, and the kernel's record": (page(next_count=7), ran(), OK),
    "another count, and no record": (page(next_count=7), IDLE, UNCONFIRMED),
    "another count, on a kernel that keeps none": (page(next_count=None), FOREIGN, OK),
    "the next count, with messages dropped": (page(DROPPED), None, UNCONFIRMED),
    "a count that is the old one": (page(old=2), None, UNCONFIRMED),
    "the same, but seen cleared": (page(old=2, was_cleared=True), None, OK),
    "the same, but the kernel ran it": (page(old=2), ran(), OK),
    "an exception": (page(raised("KeyError")), None, ERROR),
    "an exception and no count": (page(raised("KeyError"), count=None), None, ERROR),
    "the last run's exception": (
        page(raised("E"), old=2, old_outputs=(raised("E"),)),
        IDLE,
        UNCONFIRMED,
    ),
    "an interrupt": (page(raised("KeyboardInterrupt")), None, STOPPED),
    "nothing at all": (page(count=None), None, UNCONFIRMED),
    "nothing, and the same idle kernel": (page(count=None), IDLE, UNCONFIRMED),
    "nothing, and a new kernel": (page(count=None), NEW_KERNEL, DIED),
    "nothing, and a new kernel that the user has used": (
        page(count=None),
        Word(is_another=True),
        UNCONFIRMED,
    ),
    "nothing, and a machine's first kernel": (
        page(count=None),
        Word(is_fresh=True),
        UNCONFIRMED,
    ),
    "output and no count": (page(PRINT, count=None), None, UNCONFIRMED),
    "output, no count and a new kernel": (page(PRINT, count=None), NEW_KERNEL, DIED),
    "output, no count, but the kernel ran it": (page(PRINT, count=None), ran(), OK),
    "saved output": (page(PRINT, count=None, was_started=False), NEW_KERNEL, UNCONFIRMED),
    "a found cell that killed its kernel": (
        page(PRINT, count=None, was_started=False),
        Word(died_under_it=True),
        DIED,
    ),
    "a refused magic": (page(said("usage")), None, USAGE),
    "a hidden exception": (page(said("raised", "OSError")), None, ERROR),
    "a missing program": (page(NO_PROGRAM, source="%%script x"), None, USAGE),
    "those words, only printed": (page(NO_PROGRAM), None, OK),
    "a failed command": (page(said("shell", "3")), None, ("error", "shell", 3)),
    "one that only the kernel tells of": (
        page(count=5),
        ran("shell", "-9"),
        ("error", "shell", -9),
    ),
    "another cell's line": (page(said("shell", "3", count=9)), None, OK),
    "the line, only printed": (page(stream(line(2, "shell", "3"))), None, OK),
    "a Stop that was caught": (page(PRINT, said("stopped")), None, STOPPED),
    "the limit": (page(raised("KeyboardInterrupt"), said("timeout")), None, TIMEOUT),
    "a release": (page(said("releasing", "12:00"), said("ended")), None, OK),
    "a release, and a count but no end": (page(said("releasing", "12:00")), None, UNCONFIRMED),
    "a release that cut it off": (page(said("releasing", "12:00"), count=None), None, UNCONFIRMED),
}


@pytest.mark.parametrize(("evidence", "word", "expected"), TABLE.values(), ids=list(TABLE))
def test_the_verdict(evidence, word, expected):
    verdict = vars(judge(evidence, word))
    assert (
        verdict.get("status", "unconfirmed"),
        *map(verdict.get, ("cause", "exit_code")),
    ) == expected


def test_a_release_counts_unless_it_failed():
    assert page(said("releasing", "12:00"), PRINT).has_released
    assert not page(said("releasing", "12:00"), said("kept")).has_released


@pytest.mark.parametrize("kind", LINES)
def test_each_line_is_read_back(kind):
    detail = "-9" if "{}" in LINES[kind] else ""
    assert read_line(line(12, kind, detail)) == (12, kind, detail)


def test_a_prompt_is_told_from_a_finished_line_and_from_a_progress_bar():
    assert all(map(unanswered_question, ["a\nProceed (Y/n)? ", "Password:", "Continue? [y/N] "]))
    assert not any(map(unanswered_question, ["Ready?\n", "\rEpoch 1:", "50% [=>  ]", ""]))


def test_a_digest_ignores_white_space_but_for_indentation():
    source = "if a:\n    b\n    c"
    assert digest(source) == digest("\nif a: \r\n\tb\r\n\r\n\tc\n")
    assert digest(source) != digest("if a:\n    b\nc")
