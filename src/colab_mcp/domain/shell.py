"""What a cell's text shows of shell commands and magics, which can fail with no exception."""

import re
from collections.abc import Collection

# These magics hand their line to the shell. In a cell of one line they also work without the `%`.
_COMMANDS = "pip|conda|ls|ll|cat|cp|mv|rm|rmdir|mkdir|system|sx|sc|shell"
ONE_LINE = r"\A\s*(?:%%(?:capture|time)\b.*\n\s*|%time[ \t]+)?"
"""What may come before that one line."""
_SHELL = re.compile(
    rf"""
    ^(?:[^\n#=]+=)?[ \t]*
      (?: (?:%%|%\w+[ \t].*?)?!(?!=) | %%?(?:{_COMMANDS}|bash|sh|script|perl|ruby|python[23]?)\b )
    | {ONE_LINE}(?:{_COMMANDS})(?:[ \t]+[^=\s].*)?\s*\Z
    | ^[ \t]*%run\b.*\.ipy(?:nb)?\b
    | ^[ \t]*%%capture\b(?s:.*?)^[ \t]*(?:%|cd[ \t])  # This would hide a failed magic's message.
    | get_ipython\(\)\.(?:system|getoutput)
    """,
    re.MULTILINE | re.VERBOSE,
)
_BODY_IS_TEXT = re.compile(r"\s*%%(?:writefile|file|html|markdown|latex|javascript|js|svg)\b")
_DEFINITION = re.compile(r"(?m)^[ \t]*(?:async[ \t]+)?(?:def|class)[ \t]+(?!__)(\w+)")
_RELEASE = re.compile(r"(?m)^[^#\n]*\bunassign[ \t]*\(")
_MOUNT = re.compile(r"(?m)^[^#\n]*drive\.mount[ \t]*\(")
_QUESTION = re.compile(r"(?i)(?:[?:>]|[\[(]y(?:es)?/no?[^\])]*[\])])[ \t]*$")


def uses_shell(source: str, shell_functions: Collection[str] = ()) -> bool:
    """Whether the cell may run a shell command, itself or through one of `shell_functions`."""
    if _BODY_IS_TEXT.match(source):
        return False
    return _mentions(source, shell_functions) or _SHELL.search(source) is not None


def defined_in(source: str) -> list[str]:
    return _DEFINITION.findall(source)


def releases_the_machine(source: str, releasing_functions: Collection[str] = ()) -> bool:
    return _mentions(source, releasing_functions) or _RELEASE.search(source) is not None


def mounts_drive(source: str) -> bool:
    return _MOUNT.search(source) is not None


def _mentions(source: str, names: Collection[str]) -> bool:
    return bool(names) and any(word in names for word in re.findall(r"\w+", source))


def unanswered_question(text: str) -> bool:
    """Whether output ends in the middle of a line that reads like a prompt."""
    line = text[-300:].rpartition("\n")[2]
    return "\r" not in line and _QUESTION.search(line) is not None
