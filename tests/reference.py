"""Writes docs/tools.md from the server: `just reference`."""

import asyncio
import json
from pathlib import Path

from colab_mcp import ColabSessionProxy

FILE = Path(__file__).parents[1] / "docs/tools.md"
_HEAD = """# Tools

Generated from the server by `just reference`. [Runs](runs.md) describes what comes back.

Every tool takes `notebook`, the [name of a tab](runs.md#several-notebooks).
"""


def _section(tool):
    hints, schema = tool.annotations, tool.parameters
    effect = "Read-only." if hints.read_only_hint else "Destructive." * hints.destructive_hint
    lines = [f"## `{tool.name}`", "", f"{tool.description} {effect}".strip(), ""]
    arguments = {
        n: rule
        for n, rule in schema["properties"].items()
        if n != "notebook" or "description" in rule
    }
    if arguments:
        lines += ["| Argument | Type | |", "|---|---|---|"]
        for name, rule in arguments.items():
            kind = ", ".join(f"`{word}`" for word in rule.get("enum", ())) or rule["type"]
            remarks = [
                "Required." * (name in schema.get("required", ())),
                rule.get("description"),
                "default" in rule and f"Default: `{json.dumps(rule['default'])}`.",
            ]
            lines.append(f"| `{name}` | {kind} | {' '.join(filter(None, remarks))} |")
        lines.append("")
    return "\n".join(lines)


async def generate():
    async with ColabSessionProxy() as proxy:
        return "\n".join([_HEAD, *map(_section, await proxy.server.list_tools())])


if __name__ == "__main__":
    FILE.write_text(asyncio.run(generate()))
