"""`colab-mcp doctor`: what is wrong with this install, and which assumptions about Colab hold."""

import asyncio
import json
import logging
import sys
import textwrap
from dataclasses import asdict

from colab_mcp.doctor.configs import client_configs, json_config, server_command
from colab_mcp.doctor.install import Check, check_install
from colab_mcp.flags import DoctorFlags, parse_flags


def examine(arguments: list[str]) -> int:
    """Print the report, and return the exit code."""
    flags = parse_flags(DoctorFlags, arguments)
    logging.root.addHandler(logging.NullHandler())
    checks = check_install(flags)
    if flags.live and not any(check.status == "fail" for check in checks):
        from colab_mcp.doctor.live import check_live

        # With --json, stdout is the report alone, which must be safe to paste.
        talk = sys.stderr if flags.as_json else sys.stdout
        checks += asyncio.run(check_live(flags, lambda text: print(text, file=talk, flush=True)))
    ok = all(check.status != "fail" for check in checks)
    if flags.as_json:
        config = json_config(server_command(flags, leave_out=("account", "notebook")))
        report = {"ok": ok, "checks": [asdict(check) for check in checks], "config": config}
        print(json.dumps(report, indent=2))
    else:
        print(*map(_line, checks), sep="\n")
        print("\nTo add it to a client with these settings:\n")
        print(client_configs(server_command(flags)))
    return 0 if ok else 1


def _line(check: Check) -> str:
    lead, indent = f"{check.status.upper():<5} {check.name:<18} ", " " * 25
    wrapper = textwrap.TextWrapper(
        100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    fix = [wrapper.fill(f"{indent}Fix: {check.fix}")] if check.fix else []
    return "\n".join([wrapper.fill(lead + check.detail), *fix])
