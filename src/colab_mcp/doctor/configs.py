"""A config for each MCP client, which starts this server with these settings."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from colab_mcp.adapters.local.install_source import direct_url
from colab_mcp.domain.jsontext import Json
from colab_mcp.settings import Settings

# uv empties its cache at will, and names the folders in it like this.
_IN_CACHE = re.compile(r"[\\/](archive|builds|environments)-v\d+[\\/]")


def server_command(settings: Settings, leave_out: Collection[str] = ()) -> list[str]:
    """A command that lasts, and needs neither this shell's PATH, variables nor working folder."""
    uvx, source = _uvx(), _source()
    if (uvx and source) or _IN_CACHE.search(sys.executable):
        program = [uvx or "uvx", "--from", source or "/path/to/your/clone", "colab-mcp"]
    else:
        # -P: a file in the client's working folder must not stand in for a module.
        program = [sys.executable, "-P", "-m", "colab_mcp"]
    for name, field in Settings.model_fields.items():
        value, flag = getattr(settings, name), name.replace("_", "-")
        if value == field.default or name in leave_out:
            continue
        if isinstance(value, bool):
            program.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            program += [f"--{flag}", str(value.absolute() if isinstance(value, Path) else value)]
    return program


def json_config(command: list[str], key: str = "mcpServers", **more: str) -> Json:
    return {key: {"colab": {**more, "command": command[0], "args": command[1:]}}}


def client_configs(command: list[str]) -> str:
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    program, *arguments = command
    # Cursor starts a server in the home folder and ignores `cwd`, but fills this in.
    project = [] if "--workspace" in command else ["--workspace", "${workspaceFolder}"]
    configs = {
        "Claude Code": join(["claude", "mcp", "add", "-s", "user", "colab", "--", *command]),
        "Codex": join(["codex", "mcp", "add", "colab", "--", *command]),
        "Gemini CLI": join(
            ["gemini", "mcp", "add", "-s", "user", "colab", program, "--", *arguments]
        ),
        "Claude Desktop (Settings, Developer, Edit Config), and\n"
        "Devin Desktop, once Windsurf (its mcp_config.json)": json.dumps(json_config(command)),
        "Cursor (~/.cursor/mcp.json)": json.dumps(json_config([*command, *project])),
        "VS Code (.vscode/mcp.json)": json.dumps(json_config(command, "servers", type="stdio")),
    }
    return "\n\n".join(f"{client}:\n  {config}" for client, config in configs.items())


def _uvx() -> str | None:
    # uv tells the programs that it runs where it is, and uvx is beside it.
    folders = [*os.get_exec_path(), os.path.dirname(os.environ.get("UV", ""))]
    found = (shutil.which("uvx", path=folder) for folder in folders if folder)
    return next((os.path.abspath(uvx) for uvx in found if uvx and not _IN_CACHE.search(uvx)), None)


def _source() -> str | None:
    """Where this install came from, if that still is."""
    record = direct_url()
    url: str | None = record.get("url")
    if vcs := record.get("vcs_info"):
        revision = vcs.get("requested_revision")
        return f"{vcs['vcs']}+{url}" + (f"@{revision}" if revision else "")
    if url and url.startswith("file:"):
        path = url2pathname(urlsplit(url).path)
        return path if os.path.exists(path) else None
    return url
