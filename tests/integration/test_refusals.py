"""Tabs and calls that are refused, and the reason that the agent gets."""

import asyncio
import os
import shutil
import socket
import sys

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from colab_mcp import COLAB
from colab_mcp.adapters.tab.peer import is_another_user, is_not_among_our_files
from tests.standin import Tab, read_link

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a socket's user")
ANOTHER = 54321


@on_linux
@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "::ffff:127.0.0.1"])
async def test_another_users_program_is_refused_though_it_has_the_token(
    bridge, browser, canned, host
):
    async with bridge() as agent:
        connecting = asyncio.create_task(agent.connect())
        token, port = read_link(await browser.opened.get())
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as theirs:
            try:
                os.fchown(theirs.fileno(), ANOTHER, -1)
                theirs.connect((host, port))
            except OSError:
                connecting.cancel()
                pytest.skip("needs IPv6, and root to give a socket to another user")
            with pytest.raises(InvalidStatus, match="403"):
                await connect(f"ws://localhost/?access_token={token}", sock=theirs, origin=COLAB)
        assert (await connecting)["reason"] == "other_user"
        await Tab.dial(canned, token, port)
        assert await agent.connect() == {"result": True}


@on_linux
@pytest.mark.parametrize(
    ("rows", "refused"),
    [
        ([("1F40", ANOTHER, 7)], True),
        ([("1F40", 0, 0), ("1F40", ANOTHER, 7)], True),
        ([("1F40", 0, 7)], False),
        ([("1F40", os.geteuid(), 7)], False),
        ([("1F41", ANOTHER, 7)], False),
        ([], False),
    ],
    ids=["another", "behind a closed one", "root", "ourselves", "another connection", "as on WSL"],
)
def test_only_a_live_socket_of_another_user_is_refused(tmp_path, rows, refused):
    host = f"{int.from_bytes(socket.inet_aton('127.0.0.1'), sys.byteorder):08X}"
    lines = [
        f"0: {host}:C350 {host}:{port} 01 0:0 0:0 0 {uid} 0 {inode}\n" for port, uid, inode in rows
    ]
    (tmp_path / "tcp").write_text("".join(lines))
    assert is_another_user(("127.0.0.1", 50000), ("127.0.0.1", 8000), tmp_path) is refused


@pytest.mark.skipif(not shutil.which("lsof"), reason="macOS's way needs lsof")
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_by_lsof_a_peer_is_refused_only_if_none_of_our_processes_holds_its_end(host):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as server:
        client = socket.create_connection(server.getsockname()[:2])
        accepted, peer = server.accept()
        with accepted:
            with client:
                assert not is_not_among_our_files(peer, accepted.getsockname())
            assert is_not_among_our_files(peer, accepted.getsockname())


@pytest.mark.parametrize(("version", "known"), [("2024-11-05", True), ("2031-01-01", False)])
async def test_a_page_pairs_only_with_a_version_of_mcp_that_we_know(
    bridge, browser, canned, version, known
):
    async with bridge() as agent:
        connecting = asyncio.create_task(agent.connect())
        tab = await Tab.dial(canned, *read_link(await browser.opened.get()))
        tab.rewrite = lambda frame: frame.replace("2025-06-18", version)
        result = await connecting
        assert result["result"] is known
        if not known:
            assert result["reason"] == "unknown_protocol"
            assert version in result["advice"]
            assert canned.methods == ["initialize"]
            await tab.closed()


async def test_an_unknown_tool_is_a_protocol_error(process):
    _, reply = process.begin("tools/call", {"name": "absent"})
    assert (await reply)["error"] == {"code": -32602, "message": "Unknown tool: 'absent'"}
