"""`uvx --from ...` runs it, outside the checkout."""

import asyncio
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.harness import Process, printed

ROOT = Path(__file__).parents[2]


def build(kind, folder):
    if kind == "wheel":
        subprocess.run(["uv", "build", "-q", "--wheel", "-o", folder, ROOT], check=True)
        (wheel,) = folder.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            assert all(name.startswith("colab_mcp") for name in archive.namelist())
        return str(wheel)
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "copy"]):
        subprocess.run(["git", *step], cwd=folder, check=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.skipif(not shutil.which("uvx"), reason="uvx is not on PATH")
@pytest.mark.parametrize("kind", ["wheel", "git"])
async def test_uvx_runs_it_and_doctor_names_where_it_came_from(tmp_path, colab, kind):
    source = await asyncio.to_thread(build, kind, tmp_path / "source")
    command = ["uvx", "-q", "--python", sys.executable, "--from", source, "colab-mcp"]
    async with Process.start(tmp_path, command=command) as agent:
        await agent.pair(colab)
        assert printed(await agent.call("start_job", command="echo 42")) == "42\n"
    doctor = [*command, "doctor", "--json", "--log", tmp_path]
    report = json.loads(await asyncio.to_thread(subprocess.check_output, doctor))
    lasting = {"command": shutil.which("uvx"), "args": ["--from", source, "colab-mcp"]}
    lasting["args"] += ["--log", str(tmp_path)]
    assert report["config"]["mcpServers"]["colab"] == lasting
