"""The background process: who shares it, who can't reach it, and when it ends."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import socket
import stat
import sys
from pathlib import Path

import psutil
import pytest

import colab_mcp
from tests.harness import (
    UNTIL_GO,
    Process,
    background_processes,
    go,
    is_alive,
    printed,
    typed,
    until,
)
from tests.standin import Tab, read_link


def address_file(folder):
    (file,) = (folder / "state/colab-mcp/background").glob("*.json")
    return file


def client(folder, *flags, **options):
    return Process.start(folder, *flags, leaves=True, **options)


async def ended(process):
    await until(lambda: not is_alive(process))


KILLS = {
    "stdin": lambda agent: agent.process.stdin.close(),
    "group": lambda agent: os.killpg(agent.process.pid, signal.SIGTERM),
    "kill": lambda agent: agent.process.kill(),
    "tree": lambda agent: [each.kill() for each in tree(agent.process.pid)],
}


def tree(pid):
    return [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]


@pytest.mark.parametrize("how", KILLS)
async def test_a_client_that_is_killed_mid_run_comes_back_with_no_click(home, canned, how):
    async with client(home) as first:
        await first.pair(canned)
        gate = canned.kernel.gates["x"] = asyncio.Event()
        first.begin("tools/call", {"name": "run_code", "arguments": {"code": "x"}})
        await until(lambda: "x" in canned.executed)
        KILLS[how](first)
        await asyncio.wait_for(first.process.wait(), 20)
    async with client(home) as second:
        assert (await second.connect())["result"] is True
        (run,) = (await second.call("get_status"))["activeRuns"]
        gate.set()
        assert printed(await second.wait(run)) == "x"
    assert (second.links(), canned.executed.count("x")) == ([], 1)
    assert (home / "stderr").read_text() == ""


async def test_clients_that_start_together_get_one_process_which_leaves_with_the_last(home):
    async with contextlib.AsyncExitStack() as stack:
        starts = (stack.enter_async_context(client(home, handshake=False)) for _ in range(4))
        agents = [await start for start in starts]
        await asyncio.gather(*(agent.shake_hands() for agent in agents))
        assert len({(await agent.call("get_status"))["port"] for agent in agents}) == 1
        (process,) = background_processes(home)
        for agent in agents[1:]:
            agent.process.kill()
        await agents[0].status_until(lambda status: status["sessions"] == 1)
    await ended(process)
    assert len(list((home / "logs").iterdir())) == 1
    left = {file.suffix for file in (home / "state/colab-mcp/background").iterdir()}
    assert left <= {".lock"}


async def test_a_pairing_is_kept_for_the_linger_however_often_it_is_looked_at(home, canned):
    async with client(home, "--linger", "2") as agent:
        tab, process = await agent.pair(canned), agent.bridge
    async with asyncio.timeout(60):
        while json.loads((await typed(home, "status", "--json")).stdout)["connected"]:
            pass
        await tab.closed()
    await ended(process)
    assert tab.socket.close_code == 1001
    assert "no client for --linger" in next((home / "logs").iterdir()).read_text()


async def test_it_ends_when_the_tab_closes_with_no_client(home, canned):
    async with client(home) as agent:
        tab, process = await agent.pair(canned), agent.bridge
    assert json.loads((await typed(home, "status", "--json")).stdout)["connected"]
    await tab.close()
    await ended(process)


async def test_a_job_outlasts_the_linger_and_its_results_come_home_with_no_client(home, colab):
    command = "until [ -e ../.go ]; do sleep .05; done; mkdir out; echo done > out/model"
    async with client(home, "--linger", "0") as agent:
        await agent.pair(colab)
        await agent.call("sync_project", pull=["out/"])
        await agent.call("start_job", command=command, waitSeconds=2)
        process = agent.bridge
    await asyncio.sleep(1)
    assert is_alive(process)
    (colab.kernel.content / ".go").touch()
    await until(lambda: not is_alive(process), 60)
    assert (home / "workspace/out/model").read_text() == "done\n"


async def test_a_cell_outlasts_the_linger_too_and_quit_is_refused_meanwhile(home, colab):
    async with client(home, "--linger", "0") as agent:
        await agent.pair(colab)
        await agent.call("sync_project", pull=["out"])
        await agent.run(f"{UNTIL_GO}\nopen('out', 'w').write('done')", waitSeconds=0)
        process = agent.bridge
    assert "--force" in (await typed(home, "quit")).stderr
    go(colab)
    await until(lambda: not is_alive(process), 60)
    assert (home / "workspace/out").read_text() == "done"


async def test_it_never_outlives_its_socket_and_spares_its_successors(home, canned):
    async with client(home) as first:
        await first.pair(canned)
        old = first.bridge
    old.suspend()
    try:
        shutil.rmtree(home / "state")
        async with client(home) as second:
            old.resume()
            await ended(old)
            assert background_processes(home) == [second.bridge]
            assert json.loads((await typed(home, "status", "--json")).stdout)["sessions"] == 1
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            old.kill()


async def test_if_it_dies_calls_get_an_error_and_the_next_starts_another(home, canned):
    async with client(home) as agent:
        await agent.pair(canned)
        gate = canned.kernel.gates["x"] = asyncio.Event()
        call = asyncio.create_task(agent.refused("run_code", code="x"))
        await until(lambda: "x" in canned.executed)
        old = agent.bridge
        old.kill()
        assert "outcome is unknown" in await call
        gate.set()
        assert await agent.request("ping") == {}
        assert not any(map(is_alive, background_processes(home)))
        assert (await agent.call("get_status"))["connected"] is False
        assert agent.bridge != old
        await agent.pair(canned)
        assert printed(await agent.run("y")) == "y"
        await until(lambda: len(agent.notifications) == 2)
    assert canned.executed.count("x") == 1


@pytest.mark.parametrize("sent", ["before its death", "after its death"])
async def test_a_call_that_it_never_read_is_served_by_the_next_process(home, sent):
    async with client(home) as agent:
        await agent.call("get_status")
        old, relay = agent.bridge, psutil.Process(agent.process.pid)
        # Whichever is suspended can't read the call until the other has acted.
        asleep = old if sent == "before its death" else relay
        asleep.suspend()
        await until(lambda: asleep.status() == psutil.STATUS_STOPPED)
        _, reply = agent.begin("tools/call", {"name": "get_status", "arguments": {}})
        old.kill()
        await ended(old)
        relay.resume()
        assert (await reply)["result"]["structuredContent"]["sessions"] == 1
        assert agent.bridge != old


async def test_another_workspace_gets_nothing_of_it(home, canned):
    (home / "workspace/inner").mkdir(parents=True)
    async with client(home) as first, client(home, "--workspace", "inner") as second:
        await first.pair(canned)
        status = await second.call("get_status")
        assert (status["connected"], status["sessions"]) == (False, 1)
        assert status["workspace"] == str(home / "workspace/inner")


async def test_a_link_to_the_workspace_is_the_same_workspace(home, canned):
    (home / "alias").symlink_to("workspace")
    async with client(home) as first:
        await first.pair(canned)
        async with client(home, env={"COLAB_MCP_WORKSPACE": "../alias"}) as second:
            assert (await second.call("get_status"))["connected"]


@pytest.mark.parametrize("kind", ["socket", "port"])
async def test_only_a_reader_of_the_private_address_is_answered(home, kind):
    # Past 108 bytes a path can't be a socket's, and a port is used as on Windows.
    folder = home / ("long" * 20) if kind == "port" else home
    async with Process.start(folder) as agent:
        file = address_file(folder)
        address = json.loads(file.read_text())
        for path in (file.parent, *file.parent.iterdir()):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
        call = b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{}}\n'
        page = b"POST / HTTP/1.1\r\nHost: localhost\r\nOrigin: https://example.org\r\n\r\n" + call
        for words in (call, page, b"0" * 32 + b"\n" + call):
            if kind == "port":
                reader, writer = await asyncio.open_connection("127.0.0.1", address["endpoint"])
            else:
                reader, writer = await asyncio.open_unix_connection(address["endpoint"])
            writer.write(words)
            with contextlib.closing(writer), contextlib.suppress(ConnectionResetError):
                assert await reader.read() == b""
        assert (await agent.call("get_status"))["sessions"] == 1


async def test_whoever_has_a_dead_processs_port_is_told_nothing(home):
    async with client(home) as first:
        file, old = address_file(home), first.bridge
        old.kill()
        await ended(old)
    heard = []

    async def pretend(reader, writer):
        with contextlib.closing(writer):
            writer.write(b"welcome\n{}\n")
            heard.append(await reader.read())

    async with await asyncio.start_server(pretend, "127.0.0.1", 0) as other:
        stale = json.loads(file.read_text()) | {"endpoint": other.sockets[0].getsockname()[1]}
        file.write_text(json.dumps(stale))
        async with client(home) as second:
            assert (await second.call("get_status"))["sessions"] == 1
    assert heard == [stale["client_key"].encode() + b"\n"]


async def test_each_client_is_served_by_its_own_limits_browser_and_log(home, canned):
    async with client(home, "--max-output", "50000", "--browser", "false") as first:
        flags = ["--max-output", "1000", "--wait", "0", "--log", "mine", "--port", "0"]
        async with client(home, *flags, "--connect-timeout", "0.2") as second:
            assert (await first.connect())["reason"] == "no_browser"
            async with asyncio.timeout(30):
                assert (await second.connect())["reason"] == "no_contact"
            await Tab.dial(canned, *read_link((await until(second.links))[0]))
            await first.status_until(lambda status: status["connected"])
            first.max_output, second.max_output = 50_000, 1000
            code = "".join(f"{n * 7919:x} " for n in range(4000))
            run = await first.run(code)
            assert printed(run) == code
            assert "nextOffset" in await second.call("read_cell", cellId=run["runId"])
            canned.kernel.gates["x"] = asyncio.Event()
            async with asyncio.timeout(20):
                assert (await second.run("x"))["status"] == "running"
    assert "a tab paired" in next((home / "workspace/mine").iterdir()).read_text()


def another_build(folder):
    """A command that runs the same version from another commit."""
    copy = shutil.copytree(Path(colab_mcp.__file__).parent, folder / "other/colab_mcp")
    (copy / "added.py").write_text("# New in this commit.\n")
    return {"PYTHONPATH": str(copy.parent)}


@pytest.mark.parametrize("other", ["--account", "version"])
async def test_another_version_or_account_is_served_apart_and_told_so(home, canned, other):
    flags = ["--account", "2"] if other == "--account" else []
    env = another_build(home) if other == "version" else {}
    async with client(home) as first:
        await first.pair(canned)
    async with client(home, *flags, env=env) as second:
        status = await second.call("get_status")
        assert status["connected"] is False
        assert other in status["background"]
        assert "colab-mcp quit" in status["background"]
    refused = await typed(home, "run", *flags, "--", "true", env=env)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert json.loads((await typed(home, "status", "--json", env=env)).stdout)["connected"]
    assert (await typed(home, "quit", env=env)).returncode == 0
    assert not any(map(is_alive, background_processes(home)))


async def test_a_setting_that_is_left_out_is_the_processs_and_a_bad_one_gets_one_line(home):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    async with client(home, "--account", "2", "--port", port), client(home) as second:
        assert (await second.call("get_status"))["sessions"] == 2
        for flags, says in (
            (["--wait", "soon"], "--wait"),
            (["--log", "/dev/null/logs"], "--log"),
            (["--port", port, "--account", "3"], "colab-mcp quit"),
        ):
            done = await typed(home, *flags)
            assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
            assert says in done.stderr
        assert (await typed(home, "doctor", "--port", port)).returncode == 0


async def test_with_no_state_folder_the_client_is_served_alone(home, canned):
    async with client(home, env={"XDG_STATE_HOME": "/dev/null/state"}) as agent:
        await agent.pair(canned)
        assert printed(await agent.run("x")) == "x"
        assert "sandbox" in (await agent.call("get_status"))["background"]


async def test_a_sandbox_that_forbids_sockets_is_named(home):
    sandboxed = """
import socket
def forbidden(*_): raise PermissionError(1, "Operation not permitted")
socket.socket.connect = forbidden
from colab_mcp.cli import main
main()"""
    async with client(home):
        done = await typed(home, "status", command=[sys.executable, "-c", sandboxed])
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "sandbox" in done.stderr


async def test_the_relay_and_status_load_nothing_heavy(home):
    command = [sys.executable, "-X", "importtime", "-m", "colab_mcp"]
    async with client(home):
        for words in ([], ["status"]):
            imports = (await typed(home, *words, command=command)).stderr
            loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
            assert "socket" in loaded
            assert not loaded & {"fastmcp", "mcp", "pydantic", "asyncio", "anyio", "rich"}
