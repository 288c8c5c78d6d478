"""The real command, over stdio."""

import asyncio
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from fastmcp import Client
from fastmcp.client.transports import StdioTransport

from colab_mcp import __version__
from colab_mcp.logs import KEPT_LOGS
from tests.harness import ClientAgent, Process, printed, until
from tests.standin import Tab, read_link

CHANGED = "notifications/tools/list_changed"


def command(*flags, **environment):
    arguments = [sys.executable, "-m", "colab_mcp", *flags]
    return subprocess.run(
        arguments, input="", capture_output=True, text=True, env=os.environ | environment
    )


async def test_the_main_job_and_nothing_secret_in_the_log(process, colab, tmp_path):
    assert len((await process.request("tools/list"))["tools"]) == 25
    connecting = asyncio.create_task(process.connect())
    token, port = read_link((await until(process.links))[0])
    await Tab.dial(colab, token, port)
    assert await connecting == {"result": True}
    cell = await process.call(
        "add_code_cell", cellIndex=0, language="python", code="print('my' + 'secret')"
    )
    assert printed(await process.call("run_code_cell", cellId=cell["newCellId"])) == "mysecret\n"
    await process.refused("update_cell", cellId="mysecret", content=["mysecret"])
    await process.begin("tools/call", {"name": "run_code", "arguments": "mysecret"})[1]
    _, unknown = process.begin("tools/call", {"name": "mysecret", "arguments": {}})
    assert (await unknown)["error"]["code"] == -32602
    (log,) = (tmp_path / "logs").iterdir()
    assert log.stat().st_mode & 0o077 == 0
    assert "a tab paired" in log.read_text()
    assert token not in log.read_text()
    assert "secret" not in log.read_text()
    assert (tmp_path / "stderr").read_text() == ""


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_clients_of_both_protocol_eras_work(tmp_path, canned, mode):
    arguments = ["-m", "colab_mcp", "-p", "-l", str(tmp_path), "--linger", "0"]
    transport = StdioTransport(
        sys.executable, arguments, dict(os.environ), keep_alive=False, log_file=tmp_path / "err"
    )
    async with Client(transport, mode=mode) as client:
        assert (client.protocol_version == "2026-07-28") == (mode == "auto")
        agent = ClientAgent(client)
        tab = await agent.pair(canned)
        assert printed(await agent.run("x")) == "x"
    await tab.closed()


async def test_an_idle_client_hears_of_each_connect_and_disconnect(process, canned):
    tab = await Tab.dial(canned, *read_link((await process.connect(openBrowser=False))["link"]))
    await until(lambda: len(process.notifications) == 1)
    await tab.close()
    await until(lambda: len(process.notifications) == 2)
    assert await process.request("ping") == {}
    assert [message["method"] for message in process.notifications] == [CHANGED] * 2


async def test_a_listener_of_the_newer_era_hears_of_a_connect(tmp_path, canned):
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    async with Process.start(tmp_path, handshake=False) as agent:
        agent.begin(
            "subscriptions/listen", {"notifications": {"toolsListChanged": True}, "_meta": meta}
        )
        call = {"name": "open_colab_browser_connection", "arguments": {"openBrowser": False}}
        result = await agent.request("tools/call", call | {"_meta": meta})
        await Tab.dial(canned, *read_link(result["structuredContent"]["link"]))
        await until(lambda: agent.notifications[-1]["method"] == CHANGED)
        assert [message["method"] for message in agent.notifications].count(CHANGED) == 1


async def test_a_cancel_is_not_passed_on_and_ten_appends_keep_their_order(process, canned):
    await process.pair(canned)
    gate = canned.kernel.gates["x"] = asyncio.Event()
    call = asyncio.create_task(process.run("x"))
    await until(lambda: canned.executed)
    call.cancel()
    canned.switches.jitter = 0.01
    await asyncio.gather(*(process.call("add_code_cell", code=str(n)) for n in range(10)))
    assert [cell.source for cell in canned.cells] == ["", "x", *map(str, range(10))]
    gate.set()
    assert printed(await process.call("wait_for_run", runId=canned.cells[1].id)) == "x"
    assert "notifications/cancelled" not in canned.methods


async def test_the_server_outlives_a_cancel_of_calls_that_share_a_trip(process, canned):
    await process.pair(canned)
    cell = await process.call("add_text_cell", content="x")
    arrived = asyncio.Event()

    async def hold_the_move(tool, arguments):
        if tool == "move_cell":
            arrived.set()
            await asyncio.Event().wait()

    canned.before_call = hold_the_move
    call = asyncio.create_task(process.call("move_cell", cellId=cell["newCellId"], cellIndex=0))
    await arrived.wait()
    call.cancel()
    await asyncio.sleep(0.1)
    assert (await process.call("get_status"))["connected"]


@pytest.mark.parametrize("how", ["stdin", signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("flags", [["--no-background"], ["--linger", "0"]])
async def test_it_ends_promptly_and_cleanly_mid_run(canned, tmp_path, how, flags):
    async with Process.start(tmp_path, *flags) as agent:
        tab = await agent.pair(canned)
        canned.kernel.gates["x"] = asyncio.Event()
        agent.begin("tools/call", {"name": "run_code", "arguments": {"code": "x"}})
        await until(lambda: canned.executed)
        agent.process.stdin.close() if how == "stdin" else agent.process.send_signal(how)
        assert await asyncio.wait_for(agent.process.wait(), 10) == 0
        canned.kernel.gates["x"].set()  # A background process stays for a cell that is running.
        await tab.closed()
    assert tab.socket.close_code == 1001
    assert (tmp_path / "stderr").read_text() == ""


async def test_a_browser_that_blocks_and_prints_is_harmless_and_outlives_the_server(
    tmp_path, canned
):
    script = tmp_path / "a browser"
    script.write_text(
        f'#!/bin/sh\necho noise; cat; echo "$1 $$" > {tmp_path}/links; exec sleep 60\n'
    )
    script.chmod(0o755)
    async with Process.start(tmp_path, env={"BROWSER": str(script)}) as agent:
        connecting = asyncio.create_task(agent.connect())
        link, pid = await until(agent.links)
        await Tab.dial(canned, *read_link(link))
        assert await connecting == {"result": True}
        os.killpg(agent.process.pid, signal.SIGTERM)
        assert await asyncio.wait_for(agent.process.wait(), 10) == 0
    browser = psutil.Process(int(pid))
    assert browser.status() != psutil.STATUS_ZOMBIE
    browser.kill()


async def test_a_browser_that_fails_is_the_only_one_tried(tmp_path):
    (tmp_path / "xdg-open").write_text(f"#!/bin/sh\necho tried > {tmp_path}/links\n")
    (tmp_path / "xdg-open").chmod(0o755)
    environment = {"BROWSER": "false", "DISPLAY": ":99", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    async with Process.start(tmp_path, env=environment) as agent:
        assert (await asyncio.wait_for(agent.connect(), 20))["reason"] == "no_browser"
        assert agent.links() == []


async def test_a_flag_wins_over_its_variable_and_a_dot_env_file_is_ignored(tmp_path, workspace):
    (workspace / ".env").write_text("FASTMCP_TRANSPORT=nonsense\nCOLAB_MCP_ENABLE_PROXY=false\n")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {"COLAB_MCP_PORT": str(port), "COLAB_MCP_CONNECT_TIMEOUT": "600"}
    async with Process.start(tmp_path, "--connect-timeout", "0.1", env=environment) as agent:
        assert (await agent.call("get_status"))["port"] == port
        assert (await agent.connect())["reason"] == "no_contact"


async def test_with_the_proxy_off_there_is_no_listener_and_no_tool(tmp_path):
    async with Process.start(tmp_path, "--no-enable-proxy") as agent:
        assert (await agent.request("tools/list"))["tools"] == []
        assert psutil.Process(agent.process.pid).net_connections() == []


def test_help_and_version():
    assert "--connect-timeout" in command("--help").stdout
    assert command("--version").stdout == f"colab-mcp {__version__}\n"


@pytest.mark.parametrize(
    ("flags", "environment", "says"),
    [
        (["--port", "70000"], {}, "--port"),
        ([], {"COLAB_MCP_WAIT": "soon"}, "COLAB_MCP_WAIT"),
        (["--connect-timeout", "nan"], {}, "--connect-timeout"),
        (["--max-output", "10"], {}, "--max-output"),
        (["--notebook", "https://example.org"], {}, "forms work"),
        (["--log", "/dev/null/logs"], {}, "--log"),
        (["--nonsense"], {}, "--help"),
    ],
)
def test_a_bad_value_gets_one_clear_line(flags, environment, says):
    done = command(*flags, **environment)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert says in done.stderr


def test_a_taken_port_gets_one_clear_line_and_old_logs_are_pruned(tmp_path):
    for n in range(30):
        (tmp_path / f"colab-mcp-20200101T0000{n:02}-1.log").touch()
    (tmp_path / "theirs.log").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = command("--port", str(taken.getsockname()[1]), "-l", str(tmp_path))
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "in use" in done.stderr
    assert len(list(tmp_path.glob("colab-mcp-*"))) == KEPT_LOGS
    assert (tmp_path / "theirs.log").exists()


async def test_a_new_process_picks_up_a_cell_and_a_job(tmp_path, colab):
    wait = "import os, time\nprint('begun')\nwhile not os.path.exists('go'): time.sleep(0.02)"
    async with Process.start(tmp_path) as first:
        await first.pair(colab)
        job = await first.call(
            "start_job", command="echo a; until [ -e go ]; do sleep .05; done", waitSeconds=0
        )
        await until(lambda: list(colab.kernel.home.glob(".colab-mcp/jobs/*/record.json")))
        run = await first.run(wait, waitSeconds=0)
        await until(lambda: wait in colab.executed)
    async with Process.start(tmp_path) as second:
        await second.pair(colab)
        assert printed(await second.wait(run, waitSeconds=0.3)) == "begun\n"
        (colab.kernel.content / "go").touch()
        assert (await second.wait(run))["status"] == "ok"
        ended = await second.wait(job)
        assert (ended["exitCode"], printed(ended)) == (0, "a\n")
    assert colab.executed.count(wait) == 1


async def test_the_edit_file_job_and_runtime_tools_work_through_the_command(
    process, colab, workspace
):
    await process.pair(colab)
    (workspace / "in.txt").write_text("größe")
    assert (await process.call("upload_files", localPath="in.txt"))["files"] == 1
    cell_id = (await process.call("add_code_cell", code="!cp in.txt typo"))["newCellId"]
    colab.cell(cell_id).source += "  # theirs"
    assert "edited in the tab" in await process.refused("update_cell", cellId=cell_id, content="x")
    await process.call("edit_cell", cellId=cell_id, oldText="typo", newText="out.txt")
    assert await process.read_all(cell_id, "source") == "!cp in.txt out.txt  # theirs"
    assert (await process.call("run_cells"))["status"] == "ok"
    await process.call("download_files", remotePath="out.txt")
    assert (workspace / "out.txt").read_text() == "größe"

    assert (await process.call("export_notebook", localPath="n.ipynb"))["cellCount"] == 1
    assert (await process.call("import_notebook", localPath="n.ipynb"))["cellsAdded"] == 1

    job = await process.call("start_job", command="sleep 99", waitSeconds=0)
    assert (await process.call("restart_kernel"))["restarted"]
    assert (await process.call("get_runtime_info"))["jobs"][0]["status"] == "running"
    assert job["runId"] in await process.refused("release_runtime")
    assert (await process.call("stop_run", runId=job["runId"]))["status"] == "stopped"
    assert (await process.call("release_runtime"))["status"] == "requested"
    assert (len(colab.cells), colab.kernel.machines) == (3, 1)


def test_the_bridge_imports_nothing_that_windows_lacks():
    """`just windows` shows more, but isn't in CI."""
    code = """
import builtins
plain = builtins.__import__
def checked(name, scope=None, *more, **named):
    is_ours = (scope or {}).get("__name__", "").startswith("colab_mcp")
    assert not (is_ours and name in ("fcntl", "grp", "pty", "pwd", "resource", "termios")), name
    return plain(name, scope, *more, **named)
builtins.__import__ = checked
import colab_mcp.commands.host, colab_mcp.commands.run, colab_mcp.doctor
"""
    subprocess.run([sys.executable, "-c", code], check=True)
