"""Running a cell's shell commands so that a failure or a Stop isn't hidden."""

import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from typing import Any

_PASSES_OUTPUT_ON = re.compile(r"(?<!\|)\|(?!\|)[^|]*\b(tee|tail)\b")
# Here one command is meant to cut another off, which `pipefail` would take for a failure.
_CUTS_OFF = re.compile(r"(\|\s*head(\s|$)|(^|[;&(])\s*yes\s*\|)[^;]*$")
_ONLY_TEXT = re.compile(r"""\\.|'[^']*'|"(?:\\[\s\S]|[^"\\])*"|(?<!\S)#.*""")
_ARGUMENT_FROM_A_COMMAND = re.compile(r"(?<=\w )[^\s;&|]*\$\([^()]*\)")
_HERE_DOCUMENT = re.compile(r"""<<-? ?['"]?(\w+)['"]?([^\n]*)\n.*?^\s*\1$""", re.M | re.S)
_CONTINUATION = re.compile(r"\\\n|(?:(?<=\|)|(?<=&&))\s+")
_NO_COMMAND = re.compile(r"\s*((done|fi|esac|[})])(\s*\d?[<>][^|;]*)?)?\s*")
_GOES_BY_ANY_STATUS = re.compile(r"\bset\s|\btrap\s|\(\)\s*\{|\bfunction\s")
_GOES_BY_ITS_STATUS = re.compile(r"\b(if|elif|while|until)\s|&&|\|\|")
# After `fi` or `done`, the last thing to have run may be a condition, and no pipe.
_FAIL_WITH_THE_PIPE = """
last=$? codes=("${PIPESTATUS[@]}")
((last || ${#codes[@]} < 2)) || for code in "${codes[@]}"; do ((code)) && last=$code; done
exit $last
"""


def _without_text(script: str) -> str:
    return _ONLY_TEXT.sub(lambda found: "" if found[0].startswith("#") else "text", script)


def _may_hide_a_failure(command: str) -> bool:
    command = _ARGUMENT_FROM_A_COMMAND.sub("", _without_text(command))
    return bool(_PASSES_OUTPUT_ON.search(command) and not _CUTS_OFF.search(command))


def _with_pipefail(command: str) -> str:
    """IPython gives a command to $SHELL or to `sh`, which may lack the option. Bash reads both."""
    name = os.path.basename(os.environ.get("SHELL") or "sh")
    shell = shutil.which("bash" if name in ("sh", "dash") else name)
    if os.name != "posix" or name not in ("sh", "dash", "bash", "zsh") or not shell:
        return command
    return "exec " + shlex.join([shell, "-o", "pipefail", "-c", command])


def seeing_through_its_last_pipe(magic: Callable[..., Any]) -> Callable[..., Any]:
    """For a magic that gives its cell to bash. `pipefail` could change what other pipes do."""

    @functools.wraps(magic)
    def run(line: str, cell: str) -> Any:
        lines = _CONTINUATION.sub(" ", _without_text(_HERE_DOCUMENT.sub(r"\2", cell))).splitlines()
        last = next((each for each in reversed(lines) if not _NO_COMMAND.fullmatch(each)), "")
        pipes = [each for each in lines if "|" in each]
        others = [each for each in pipes if each is not last]
        is_strict = line.strip() or "$?" in cell or _GOES_BY_ANY_STATUS.search("\n".join(lines))
        changes_others = others and (is_strict or any(map(_GOES_BY_ITS_STATUS.search, others)))
        # A pipe in one branch of an `if` may be the last to run, though it isn't the last line.
        if any(map(_may_hide_a_failure, [last] if last in pipes else pipes)) and not changes_others:
            return magic(line, f"set -o pipefail; {cell}")
        is_due = _may_hide_a_failure(last) and "||" not in last
        return magic(line, cell + _FAIL_WITH_THE_PIPE if is_due else cell)

    return run


@contextlib.contextmanager
def seeing_through_pipes(shell: Any) -> Iterator[None]:
    """For the one frame that stands between a cell and the shell's method for a command.

    `!python train.py | tee log` then fails if the script does.
    """

    def expand(command: str, depth: int = 0, **options: Any) -> str:
        del shell.var_expand
        # `depth` counts the frames up to the code whose variables the command may name.
        text: str = shell.var_expand(command, depth + 2, **options)
        return _with_pipefail(text) if _may_hide_a_failure(text) else text

    shell.var_expand = expand
    try:
        yield
    finally:
        vars(shell).pop("var_expand", None)


@functools.wraps(os.system)
def system(command: Any) -> int:
    """Under the real one the kernel ignores Stop, and so wouldn't know that it came."""
    child = subprocess.Popen(os.fsdecode(command), shell=True, close_fds=False)
    while child.returncode is None:
        with contextlib.suppress(KeyboardInterrupt):
            child.wait()
    return child.returncode << 8 if child.returncode >= 0 else -child.returncode


system.__module__ = "os"  # Where pickle finds it, as for a pool of processes.
