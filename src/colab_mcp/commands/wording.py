"""The tools' advice is written for an agent. This rewrites it for the person at a terminal."""

import re

from colab_mcp.domain.errors import CONNECT_TOOL

_COMMANDS = {
    CONNECT_TOOL: "connect",
    "get_status": "status",
    "release_runtime": "release",
    "start_job": "run",
    "stop_run": "stop",
    "sync_project": "sync",
    "wait_for_run": "wait",
}
_AGENTS_ONLY = ("download_files", "get_runtime_info", "restart_kernel", "upload_files")
_OPTIONS = {
    "holdKernel": "--hold-kernel",
    "localPath": "--local-path",
    "notebookUrl": "--notebook",
    "openBrowser=false": "--no-open-browser",
    "releaseWhenDone": "--release-when-done",
    "remotePath": "--remote-path",
    "timeoutSeconds": "--timeout-seconds",
}
# These come first, in this order. Each is a pattern and what takes its place.
_PHRASES = (
    (r" ?Its output was already returned[^.]*\.", ""),
    (r" ?get_runtime_info lists the jobs here\.", ""),
    (r"call get_runtime_info first", "end it there"),
    (r"check with get_cells", "check with get_status"),
    (r"call again to run a second copy", "add --second-copy to run another"),
    (r"\bcall again\b", "try again"),
    (r"\bCall again\b", "Try again"),
    (r"Pass as notebook", "Pass as --tab"),
    (r"the connect tool", CONNECT_TOOL),
    (r"\bno gpu\b", "no --gpu"),
    (r'setup=""', "--setup ''"),
    (r"with unlink\b", "with --unlink"),
    (r"with a pull that\b", "with a --pull that"),
    (r'secrets=\["(\w+)"\]', r"--secrets \1"),
    (r"(ask the user to|have the user,?) ", ""),
    (r"\bthe user's", "your"),
    (r"\bthe user has\b", "you have"),
    (r"\bthe user (want|click)s\b", r"you \1"),
    (r"\bthe user\b", "you"),
    (r"\bThe user can\b", "You can"),
    (r"\bthey (must|open|first)\b", r"you \1"),
)
# Not where the name is part of a file's, as in `src/start_job.py`.
_NAME = re.compile(
    rf"(?:\b([Cc]all) |(?<![\w/.'\"-]))({'|'.join([*_COMMANDS, *_AGENTS_ONLY, *_OPTIONS])})"
    r"(?![\w/-]|\.\w)"
)


def for_a_person(advice: str) -> str:
    advice = re.sub(r"Ask the user to (\w)", lambda found: found[1].upper(), advice)
    for pattern, replacement in _PHRASES:
        advice = re.sub(pattern, replacement, advice)
    return _NAME.sub(_renamed, advice).strip()


def _renamed(found: re.Match[str]) -> str:
    verb, name = found.groups()
    if name in _OPTIONS:
        return _OPTIONS[name]
    if name in _COMMANDS:
        lead = {"Call": "Run ", "call": "run "}.get(verb, "")
        return f"{lead}`colab-mcp {_COMMANDS[name]}`"
    lead = {"Call": "Have an agent call", "call": "have an agent call"}.get(verb, "an agent's")
    return f"{lead} {name}"
