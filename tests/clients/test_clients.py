"""Software that we didn't write. `just clients` installs it, and cuts off all but loopback."""

import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anyio
import psutil
import pytest

from colab_mcp import __version__
from tests.harness import Process, until
from tests.standin import Tab, read_link
from tests.unit.test_tool_list import CONTRACT

pytestmark = pytest.mark.clients

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
DIST = ROOT / "dist"
OURS = f"{sys.executable} -m colab_mcp"
# No install script runs, so Claude Code's program stays in the package for its platform.
PROGRAMS = [*HERE.glob("node_modules/@anthropic-ai/claude-code-*"), HERE / "node_modules/.bin"]


@pytest.fixture
async def shell(tmp_path):
    """Runs a command in the checkout with an empty home, where uv has only its cache."""
    up = [name for name, link in psutil.net_if_stats().items() if link.isup]
    assert up == ["lo"], "these clients call home: run them through `just clients`"
    cache = (await anyio.run_process(["uv", "cache", "dir"])).stdout.decode().strip()
    home = tmp_path / "home"
    (home / ".config/uv").mkdir(parents=True)
    (home / ".config/uv/uv.toml").write_text(f"offline = true\ncache-dir = {json.dumps(cache)}\n")
    # As a user who has said that they trust these folders.
    trusted = {str(folder): {"hasTrustDialogAccepted": True} for folder in (ROOT, tmp_path)}
    (home / ".claude.json").write_text(json.dumps({"projects": trusted}))
    path = os.pathsep.join([*map(str, PROGRAMS), os.environ["PATH"]])
    environment = {"HOME": str(home), "PATH": path, "GEMINI_CLI_TRUST_WORKSPACE": "true"}

    async def run(command, folder=ROOT):
        process = await asyncio.create_subprocess_shell(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        output = (await process.communicate())[0].decode()
        assert process.returncode == 0, output
        return output

    run.environment = environment
    yield run
    for workspace in (ROOT, home / "colab-mcp"):
        await run(f"{OURS} quit --force --workspace {workspace}")


def readme_command(program):
    lines = (ROOT / "README.md").read_text().splitlines()
    return next(line for line in lines if line.startswith(f"{program} mcp add")).partition("#")[0]


def documented(start):
    """The commands of docs/setup.md that start so."""
    commands = re.findall(rf"`({start} [^`]+)`", (ROOT / "docs/setup.md").read_text())
    assert commands
    return " && ".join(commands)


class ScriptedModel(BaseHTTPRequestHandler):
    """A Responses endpoint that makes the server's `calls` in turn, and keeps each request."""

    def do_POST(self):
        requests = self.server.requests
        requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        item = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "done"}],
        }
        for name, arguments in self.server.calls[len(requests) - 1 :][:1]:
            item = {"type": "function_call", "call_id": name, "namespace": "mcp__colab"}
            item |= {"name": name, "arguments": json.dumps(arguments)}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in (
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": str(len(requests))}},
        ):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def model():
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


async def test_codex_shows_its_model_a_plot_and_waits_for_a_run_with_no_approval(
    shell, model, colab, tmp_path
):
    code = "import matplotlib.pyplot as plt\nprint(6 * 7000)\nplt.plot([1, 4, 9]);"
    model.calls = [("open_colab_browser_connection", {}), ("run_code", {"code": code})]
    model.calls += [
        ("wait_for_run", {"runId": "absent"}),
        ("get_cells", {}),
        ("release_runtime", {}),
    ]
    link = tmp_path / "link"
    browser = shlex.quote(f"sh -c 'echo \"$0\" > {link}'")
    await shell(f"{readme_command('codex')} --browser {browser}")
    settings = {
        "model": "scripted",
        "model_provider": "scripted",
        "model_providers.scripted.name": "scripted",
        "model_providers.scripted.wire_api": "responses",
        "model_providers.scripted.base_url": f"http://127.0.0.1:{model.server_port}/v1",
        "mcp_servers.colab.required": True,
        "mcp_servers.colab.startup_timeout_sec": 60,
        # `codex exec` refuses what would need the user's approval. These two rightly need it.
        "mcp_servers.colab.tools.open_colab_browser_connection.approval_mode": "approve",
        "mcp_servers.colab.tools.run_code.approval_mode": "approve",
    }
    overrides = " ".join(
        f"-c {shlex.quote(f'{key}={json.dumps(value)}')}" for key, value in settings.items()
    )
    codex = asyncio.create_task(shell(f"codex exec --skip-git-repo-check {overrides} 'Plot it.'"))
    await until(lambda: codex.done() or (link.exists() and link.read_text()), 60)
    assert not codex.done(), codex.result()
    await Tab.dial(colab, *read_link(link.read_text().strip()))
    await codex

    (offered,) = [tool for tool in model.requests[0]["tools"] if tool.get("name") == "mcp__colab"]
    assert {tool["name"] for tool in offered["tools"]} == set(CONTRACT)
    outputs = {i["call_id"]: i["output"] for i in model.requests[-1]["input"] if "output" in i}
    assert "true" in json.dumps(outputs["open_colab_browser_connection"])
    assert any("42000" in part.get("text", "") for part in outputs["run_code"])
    assert any(
        part.get("image_url", "").startswith("data:image/png") for part in outputs["run_code"]
    )
    assert "absent" in json.dumps(outputs["wait_for_run"])
    assert [name for name in outputs if "approval" in str(outputs[name])] == ["release_runtime"]
    assert json.loads(await shell(f"{OURS} status --json"))["connected"]


@pytest.mark.parametrize("client", ["claude", "gemini"])
async def test_a_pairing_outlives_the_client_that_started_the_process(
    shell, canned, tmp_path, client
):
    """A listing starts the server and then ends it. In between, the test pairs a tab."""
    paired = tmp_path / "paired"
    # The client's first message is held back, so that it can't end the server too soon.
    held = f"until [ -e {paired} ]; do sleep .1; done; exec cat"
    (tmp_path / "server").write_text(f"#!/bin/bash\nexec {OURS} < <({held})\n")
    (tmp_path / "server").chmod(0o755)
    patience = "--timeout 120000" if client == "gemini" else ""  # Its listing gives up after 5 s.
    await shell(f"{client} mcp add -s user {patience} colab {tmp_path}/server")
    listing = asyncio.create_task(shell(f"{client} mcp list"))
    addresses = Path(shell.environment["HOME"], ".local/state/colab-mcp/background")
    await until(lambda: listing.done() or any(addresses.glob("*.json")), 120)
    variables = [f"{name}={value}" for name, value in shell.environment.items()]
    command = ["env", "-i", *variables, *OURS.split(), "--workspace", ROOT]
    async with Process.start(tmp_path, command=command) as agent:
        await agent.pair(canned)
    paired.touch()
    assert "Connected" in await listing
    status = json.loads(await shell(f"{OURS} status --json"))
    assert (status["connected"], status["sessions"]) == (True, 0)


def be_patient(gemini_config):
    """Gemini's listing gives up after 5 s, which would make a test of the machine's speed."""
    config = json.loads(gemini_config.read_text())
    for server in config["mcpServers"].values():
        server["timeout"] = 120_000
    gemini_config.write_text(json.dumps(config))


async def test_gemini_cli_connects_with_the_readmes_command(shell, tmp_path):
    await shell(readme_command("gemini"))
    be_patient(tmp_path / "home/.gemini/settings.json")
    listing = await shell("gemini mcp list")
    assert f"uvx --from {ROOT} colab-mcp" in listing
    assert "- Connected" in listing


async def test_claude_code_connects_with_the_readmes_command(shell):
    await shell(readme_command("claude"))
    assert re.search(f"uvx --from {ROOT} colab-mcp - . Connected", await shell("claude mcp list"))


async def test_doctors_commands_are_taken_by_their_clients(shell):
    report = await shell(f"uvx --from {ROOT} colab-mcp doctor --account 2")
    assert "archive-v" not in report
    expected = f"{shutil.which('uvx')} --from {ROOT} colab-mcp --account 2"
    for client in ("claude", "codex", "gemini"):
        await shell(re.search(f"{client} mcp add .*", report)[0])
        assert expected in " ".join((await shell(f"{client} mcp list")).split())


async def test_the_claude_code_plugin_is_valid_and_starts(shell, tmp_path):
    shutil.unpack_archive(DIST / "claude-plugin.zip", tmp_path / "dist/claude-plugin")
    for manifest in (tmp_path / "dist/claude-plugin/.claude-plugin").iterdir():
        await shell(f"claude plugin validate --strict {manifest}")
    await shell(documented("claude plugin"), tmp_path)
    assert __version__ in await shell("claude plugin list")
    assert "train-on-colab" in await shell("claude plugin details colab-mcp")
    assert re.search(r"\.whl colab-mcp - . Connected", await shell("claude mcp list", tmp_path))


async def test_the_gemini_cli_extension_is_valid_and_starts(shell, tmp_path):
    shutil.unpack_archive(DIST / "gemini-extension.zip", tmp_path / "dist/gemini-extension")
    await shell("gemini extensions validate dist/gemini-extension", tmp_path)
    be_patient(tmp_path / "dist/gemini-extension/gemini-extension.json")
    await shell(f"yes | {documented('gemini extensions')}", tmp_path)
    listing = await shell("gemini extensions list")
    assert __version__ in listing
    assert "train-on-colab" in listing
    assert re.search(r"\.whl colab-mcp .*- Connected", await shell("gemini mcp list", tmp_path))


async def test_the_claude_desktop_bundle_is_valid_and_starts(shell, canned, tmp_path):
    bundle = tmp_path / "Claude Extensions/colab"
    await shell(f"mcpb unpack {DIST}/colab-mcp.mcpb '{bundle}' && mcpb validate '{bundle}'")
    assert json.loads((bundle / "manifest.json").read_text())["version"] == __version__
    config = json.loads(await shell(f"node {HERE}/bundle.js '{bundle}'"))
    variables = [f"{name}={value}" for name, value in (shell.environment | config["env"]).items()]
    command = ["env", "-i", *variables, config["command"], *config["args"]]
    async with Process.start(tmp_path, command=command) as agent:
        await agent.pair(canned)
        await agent.call("export_notebook", localPath="copy.ipynb")
    assert (tmp_path / "home/colab-mcp/copy.ipynb").exists()


async def test_the_typescript_sdk_works_as_the_client_and_as_the_tab(shell):
    output = await shell(f"node {HERE}/client.js {sys.executable} -m colab_mcp")
    assert output == f"{len(CONTRACT)} tools\nall held\n"
