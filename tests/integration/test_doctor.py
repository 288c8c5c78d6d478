import asyncio
import json
import os
import socket
import subprocess
import sys

import pytest

from colab_mcp.flags import DoctorFlags, parse_flags
from tests.harness import Process

# So that the config names this install. test_install.py covers configs that use uvx.
WITHOUT_UV = {"PATH": os.defpath, "UV": ""}


async def doctor(tmp_path, *flags):
    record = f"sh -c 'echo \"$0\" > {tmp_path}/link'"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "colab_mcp", "doctor", *flags),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=os.environ | WITHOUT_UV | {"BROWSER": record, "COLAB_MCP_LOG": str(tmp_path / "logs")},
    )
    out, err = await process.communicate()
    return process.returncode, out.decode(), err.decode()


def failed(out):
    checks = [check for check in json.loads(out)["checks"] if check["status"] == "fail"]
    assert all(check["fix"] for check in checks)
    return [check["name"] for check in checks]


async def test_a_sound_install_passes_and_its_config_starts_the_server(tmp_path):
    code, out, _ = await doctor(tmp_path, "--account", "2")
    assert code == 0
    assert all(
        name in out for name in ("versions", "IPv4", "IPv6", "port", "browser", "log folder")
    )
    desktop, cursor, vs_code = (
        json.loads(line) for line in out.splitlines() if line.startswith("  {")
    )
    server = desktop["mcpServers"]["colab"]
    assert vs_code["servers"]["colab"] == {"type": "stdio", **server}
    in_project = [*server["args"], "--workspace", "${workspaceFolder}"]
    assert cursor["mcpServers"]["colab"]["args"] == in_project
    assert os.path.isabs(server["command"])
    async with Process.start(tmp_path, command=[server["command"], *server["args"]]) as agent:
        assert "authuser=2" in (await agent.connect(openBrowser=False))["link"]


async def test_the_config_needs_no_working_folder_and_the_report_names_no_account(tmp_path):
    flags = ["--workspace", "here", "--no-enable-proxy", "--account", "me@example.org"]
    flags += ["--notify", "mail me@example.org"]
    _, out, _ = await doctor(tmp_path, "--json", *flags)
    arguments = json.loads(out)["config"]["mcpServers"]["colab"]["args"]
    assert "--no-enable-proxy" in arguments
    assert arguments[-2:] == ["--workspace", os.path.abspath("here")]
    assert "example.org" not in out


async def test_each_fault_is_named_with_its_fix(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        flags = ["--port", port, "--browser", "no-such-browser", "--log", "/dev/null/x"]
        code, out, _ = await doctor(tmp_path, "--json", *flags)
    assert (code, failed(out)) == (1, ["port", "browser", "log folder"])


@pytest.mark.parametrize("arguments", [["doctor"], ["doctor", "--live"], ["--version"], ["status"]])
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_has_left_causes_no_traceback(tmp_path, arguments, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "colab_mcp", *arguments]
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered, "COLAB_MCP_LOG": str(tmp_path)}
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=environment)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (1, b"")


def test_a_variable_without_our_prefix_is_no_flag(monkeypatch):
    monkeypatch.setenv("JSON", "data.json")
    assert [parse_flags(DoctorFlags, given).as_json for given in ([], ["--json"])] == [False, True]
