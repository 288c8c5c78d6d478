"""The verdict as a table: what the page showed and the kernel said, and how the cell ended."""

from dataclasses import replace

import pytest

from colab_mcp.domain.cells import Cell, stream
from colab_mcp.domain.shell import releases_the_machine, unanswered_question, uses_shell
from colab_mcp.domain.verdict import Account, Evidence, judge, needs_account

PRINT = stream("a\n")
USAGE = stream("UsageError: Line magic function `%x` not found.\n") | {"name": "stderr"}
CD = stream("[Errno 2] No such file or directory: 'x'\n/content\n")
RAN = Account(ran=True, interrupted=False)
NEW_KERNEL = Account(ran=False, is_fresh=True, is_another=True)
OK, UNCONFIRMED, STOPPED = ("ok", None, None), ("unconfirmed", None, None), ("stopped", None, None)
ERROR, DIED = ("error", None, None), ("error", "kernel_died", None)


def raised(name):
    return {"output_type": "error", "ename": name}


def page(*outputs, count=2, old=None, source="x", **more):
    before = Cell("id", "code", source, count=old)
    after = replace(before, outputs=outputs, count=count)
    return Evidence(before, outputs, after, uses_shell=uses_shell(source), **more)


def shell(*outputs, **more):
    return page(*outputs, source="!x", **more)


TABLE = {
    "output and a count": (page(PRINT), None, OK),
    "silence and a count": (page(), None, OK),
    "a count that is the old one": (page(old=2), None, UNCONFIRMED),
    "the same, but seen cleared": (page(old=2, was_cleared=True), None, OK),
    "the same, but the kernel ran it": (page(old=2), RAN, OK),
    "an exception": (page(raised("KeyError")), None, ERROR),
    "an exception and no count": (page(raised("KeyError"), count=None), None, ERROR),
    "an interrupt": (page(raised("KeyboardInterrupt")), None, STOPPED),
    "nothing at all": (page(count=None), None, UNCONFIRMED),
    "nothing, and the same idle kernel": (page(count=None), Account(ran=False), UNCONFIRMED),
    "nothing, and a new kernel": (page(count=None), NEW_KERNEL, DIED),
    "nothing, and a new kernel that the user has used": (
        page(count=None),
        replace(NEW_KERNEL, is_fresh=False),
        UNCONFIRMED,
    ),
    "nothing, and a machine's first kernel": (
        page(count=None),
        Account(ran=False, is_fresh=True),
        UNCONFIRMED,
    ),
    "output and no count": (page(PRINT, count=None), None, UNCONFIRMED),
    "output, no count and a new kernel": (page(PRINT, count=None), NEW_KERNEL, DIED),
    "output that a fresh kernel doesn't know": (
        page(PRINT, count=None),
        Account(ran=False, is_fresh=True),
        DIED,
    ),
    "output, no count, but the kernel ran it": (page(PRINT, count=None), RAN, OK),
    "saved output": (page(PRINT, count=None, was_started=False), NEW_KERNEL, UNCONFIRMED),
    "a usage line": (page(USAGE), None, UNCONFIRMED),
    "a usage error": (page(USAGE), replace(RAN, error="UsageError"), ("error", "usage", None)),
    "a usage line that was only printed": (page(USAGE), RAN, OK),
    "a usage line that the kernel forgot": (page(USAGE), replace(RAN, error=None), UNCONFIRMED),
    "a hidden exception": (page(source="!x"), replace(RAN, error="OSError"), ERROR),
    "a failed cd": (page(CD, source="%cd x"), None, ("error", "usage", None)),
    "a failed cd that was only printed": (page(CD), None, OK),
    "a shell command": (shell(), None, UNCONFIRMED),
    "one that worked": (shell(), RAN, OK),
    "one that failed": (shell(), replace(RAN, exit_code=3), ("error", "shell", 3)),
    "one that was killed": (shell(), replace(RAN, exit_code=-9), ("error", "shell", -9)),
    "one that the kernel forgot": (shell(), replace(RAN, exit_code=None), UNCONFIRMED),
    "one from before a restart": (shell(), NEW_KERNEL, UNCONFIRMED),
    "one that swallowed Stop": (shell(), replace(RAN, interrupted=True), STOPPED),
    "one stopped before the journal": (shell(), Account(ran=True, exit_code=-2), STOPPED),
    "the mark of an interrupt": (page(stream("^C\n")), None, UNCONFIRMED),
    "the mark, only printed": (page(stream("^C\n")), RAN, OK),
    "an end after the limit": (page(is_overdue=True), None, UNCONFIRMED),
    "the limit": (
        page(raised("KeyboardInterrupt"), is_overdue=True),
        replace(RAN, timed_out=True),
        ("stopped", "timeout", None),
    ),
    "an end within the limit": (page(is_overdue=True), RAN, OK),
}


@pytest.mark.parametrize(("evidence", "account", "expected"), TABLE.values(), ids=list(TABLE))
def test_the_verdict(evidence, account, expected):
    state = judge(evidence, account)
    assert (
        state.status,
        getattr(state, "cause", None),
        getattr(state, "exit_code", None),
    ) == expected
    assert judge(evidence.compacted(), account).status == state.status


def test_the_kernel_is_needed_only_when_the_page_leaves_doubt():
    assert not any(map(needs_account, [page(), page(PRINT), page(raised("KeyError"))]))
    assert all(map(needs_account, [shell(), shell(raised("E")), page(USAGE), page(count=None)]))


@pytest.mark.parametrize(
    "source",
    [
        *("!ls", "if a:\n\t!ls", "x = !ls", "a, b = !ls", "%time !ls", "%pip install a", "ls"),
        *("pip install a", "%%bash\nls", "%%capture\n!ls", "get_ipython().system('ls')", "train()"),
        *("a[f'{b}'] = !ls", "a = %sx ls", "%%!\nls", "%%time\npip install a", "%run a.ipynb"),
    ],
)
def test_these_may_run_a_shell_command(source):
    assert uses_shell(source, {"train"})


@pytest.mark.parametrize(
    "source",
    [
        *("print('hi!')", "(a\n != b)", "a = b != c", "# !ls", "%matplotlib inline", "ls = 1"),
        *("%%writefile a.sh\n!ls", "%%time\nf()", "%load_ext a", "cat.meow()", "trained = 1"),
        *("a = '!'", "# a = !ls", "%run a.py", "%%capture\nimport a"),
    ],
)
def test_these_do_not(source):
    assert not uses_shell(source, {"train"})


def test_a_prompt_is_told_from_a_finished_line_and_from_a_progress_bar():
    assert all(map(unanswered_question, ["a\nProceed (Y/n)? ", "Password:", "Continue? [y/N] "]))
    assert not any(map(unanswered_question, ["Ready?\n", "\rEpoch 1:", "50% [=>  ]", ""]))


def test_a_cell_that_releases_the_machine_is_recognized():
    assert releases_the_machine("from google.colab import runtime\nruntime.unassign()")
    assert not releases_the_machine("# runtime.unassign()")
