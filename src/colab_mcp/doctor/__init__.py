"""`colab-mcp doctor`: what is wrong with this install, and which assumptions about Colab hold."""

import asyncio
import json
import logging
import sys
import textwrap
from dataclasses import asdict
from functools import partial

from colab_mcp.doctor.configs import client_configs, json_config, server_command
from colab_mcp.doctor.install import Check, check_install
from colab_mcp.flags import DoctorFlags, parse_flags

_PASTE_FROM_HERE = "Report: from this line on, nothing is private."


def examine(arguments: list[str]) -> int:
    """Print the report, and return the exit code."""
    flags = parse_flags(DoctorFlags, arguments)
    logging.root.addHandler(logging.NullHandler())
    checks = check_install(flags)
    if flags.live:
        checks = _examine_live(flags, checks)
    ok = all(check.status != "fail" for check in checks)
    report = {"ok": ok, "checks": [asdict(check) for check in checks]}
    if flags.as_json and flags.live:
        print(json.dumps(report, indent=2))
    elif flags.as_json:
        config = json_config(server_command(flags, leave_out=("account", "notebook", "notify")))
        print(json.dumps(report | {"config": config}, indent=2))
    elif flags.live:
        print(f"\n{_PASTE_FROM_HERE}", *map(_line, checks), sep="\n")
    else:
        print(*map(_line, checks), sep="\n")
        print("\nTo add it to a client with these settings:\n")
        print(client_configs(server_command(flags)))
    return 0 if ok else 1


def _examine_live(flags: DoctorFlags, install: list[Check]) -> list[Check]:
    """The checks of a report that holds nothing private. The rest is said along the way."""
    from colab_mcp.doctor.live import check_live

    # With --json, stdout is the report alone.
    say = partial(print, file=sys.stderr if flags.as_json else sys.stdout, flush=True)
    # Of the install's checks, only the versions are sure to name no path.
    checks = [check for check in install if check.name == "versions"]
    failed = [check for check in install if check.status == "fail"]
    for check in failed:
        say(_line(check))
        if check not in checks:
            checks.append(Check(check.name, "fail", "failed", "`colab-mcp doctor` says why."))
    return checks if failed else checks + asyncio.run(check_live(flags, say))


def _line(check: Check) -> str:
    lead, indent = f"{check.status.upper():<5} {check.name:<18} ", " " * 25
    wrapper = textwrap.TextWrapper(
        100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    fix = [wrapper.fill(f"{indent}Fix: {check.fix}")] if check.fix else []
    return "\n".join([wrapper.fill(lead + check.detail), *fix])
