"""Builds the Claude Desktop bundle, the Claude Code plugin and the Gemini CLI extension.

Each holds the wheel and a manifest, whose version is the package's own.
Usage: python bundles/build.py [FOLDER]
"""

import json
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
AUTHOR = {"name": "The colab-mcp authors"}
# Both clients look for skills in this place.
SKILL = "skills/train-on-colab/SKILL.md"

Files = dict[str, str | dict[str, Any]]


def about(wheel: Path) -> dict[str, str]:
    version = wheel.name.split("-")[1]
    return {"name": PROJECT["name"], "version": version, "description": PROJECT["description"]}


def servers(wheel: Path, folder: str) -> dict[str, Any]:
    arguments = ["--from", f"{folder}/{wheel.name}", "colab-mcp"]
    return {"mcpServers": {"colab": {"command": "uvx", "args": arguments}}}


def skill() -> Files:
    return {SKILL: (ROOT / "bundles" / SKILL).read_text(encoding="utf-8")}


def gemini_extension(wheel: Path) -> Files:
    return {"gemini-extension.json": about(wheel) | servers(wheel, "${extensionPath}"), **skill()}


def claude_plugin(wheel: Path) -> Files:
    """Claude Code installs from a marketplace, so the folder is also one that lists itself."""
    plugin = about(wheel) | {"author": AUTHOR} | servers(wheel, "${CLAUDE_PLUGIN_ROOT}")
    marketplace = {
        "name": PROJECT["name"],
        "description": PROJECT["description"],
        "owner": AUTHOR,
        "plugins": [{"name": PROJECT["name"], "source": "./"}],
    }
    return {
        ".claude-plugin/plugin.json": plugin,
        ".claude-plugin/marketplace.json": marketplace,
        **skill(),
    }


def desktop_bundle(wheel: Path) -> Files:
    manifest = {
        "manifest_version": "0.4",
        **about(wheel),
        "author": AUTHOR,
        "server": {
            "type": "uv",
            "entry_point": "server.py",
            "mcp_config": {
                "command": "uv",
                "args": ["run", "--directory", "${__dirname}", "server.py"],
                "env": {"COLAB_MCP_WORKSPACE": "${user_config.workspace}"},
            },
        },
        "tools_generated": True,
        "user_config": {
            "workspace": {
                "type": "directory",
                "title": "Workspace",
                "description": "The only folder on this computer that the tools read and write.",
                "default": "~/colab-mcp",
            }
        },
    }
    project = f"""\
[project]
name = "colab-mcp-bundle"
version = "{about(wheel)["version"]}"
requires-python = "{PROJECT["requires-python"]}"
dependencies = ["colab-mcp"]

# The name on PyPI belongs to someone else.
[tool.uv.sources]
colab-mcp = {{ path = "{wheel.name}" }}
"""
    server = "from colab_mcp.cli import main\n\nmain()\n"
    return {"manifest.json": manifest, "pyproject.toml": project, "server.py": server}


def pack(files: Files, wheel: Path, folder: Path, archive: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content, indent=2) + "\n"
        (folder / name).write_text(text, encoding="utf-8")
    shutil.copy(wheel, folder)
    shutil.move(shutil.make_archive(str(folder), "zip", folder), archive)
    print(archive)


def build(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        subprocess.run(["uv", "build", "-q", "--wheel", "-o", temporary, ROOT], check=True)
        (wheel,) = Path(temporary).glob("*.whl")
        pack(desktop_bundle(wheel), wheel, Path(temporary, "bundle"), out / "colab-mcp.mcpb")
        pack(claude_plugin(wheel), wheel, out / "claude-plugin", out / "claude-plugin.zip")
        pack(gemini_extension(wheel), wheel, out / "gemini-extension", out / "gemini-extension.zip")


if __name__ == "__main__":
    build(Path(sys.argv[1]).absolute() if sys.argv[1:] else ROOT / "dist")
