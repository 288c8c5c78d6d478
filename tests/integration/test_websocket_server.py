import asyncio
import errno
import json
import socket

import psutil
import pytest
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCNotification
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.frames import Frame, Opcode

from colab_mcp import COLAB, COLAB_ALT_DOMAIN, ColabWebSocketServer
from colab_mcp.domain.errors import SetupError

PING = '{"jsonrpc":"2.0","id":1,"method":"ping"}'


@pytest.fixture
async def server():
    async with ColabWebSocketServer() as server:
        yield server


def dial(server, query="access_token=T", headers=(), origin=COLAB, host="localhost", **more):
    """`T` stands for the right token."""
    return connect(
        f"ws://{host}:{server.port}/?{query.replace('=T', f'={server.token}')}",
        additional_headers=[("Authorization", h.replace("T", server.token)) for h in headers],
        origin=origin,
        proxy=None,
        **more,
    )


def note(method):
    return SessionMessage(JSONRPCNotification(jsonrpc="2.0", method=method))


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"origin": COLAB_ALT_DOMAIN},
        {"headers": ["nonsense"]},
        {"query": "", "headers": ["Bearer T"]},
        {"query": "access_token=wrong", "headers": ["bearer T"]},
    ],
)
async def test_the_right_token_from_colab_is_accepted(server, how):
    async with dial(server, **how):
        assert server.connection_live.is_set()
        assert server.connection_lock.locked()


@pytest.mark.parametrize(
    ("how", "status"),
    [
        ({"query": ""}, 401),
        ({"query": "my_access_token=T"}, 401),
        ({"query": "", "headers": ["Bearer"]}, 400),
        ({"query": "", "headers": ["Basic T"]}, 400),
        ({"query": "", "headers": ["Bearer T", "Bearer T"]}, 400),
        ({"query": "", "headers": ["Bearer Tx"]}, 403),
        ({"query": "access_token=Tx"}, 403),
        ({"query": "access_token=%C3%A9%FF"}, 403),
        ({"query": "access_token="}, 403),
        ({"origin": None}, 403),
        ({"origin": "null"}, 403),
        ({"origin": f"{COLAB}.example.org"}, 403),
        ({"origin": COLAB.replace("https", "http")}, 403),
    ],
)
async def test_anything_else_is_refused_before_the_upgrade(server, how, status):
    with pytest.raises(InvalidStatus) as refusal:
        await dial(server, **how)
    assert refusal.value.response.status_code == status
    assert not server.connection_live.is_set()


async def test_each_server_has_a_token_of_its_own(server):
    async with ColabWebSocketServer() as other:
        assert len(other.token) == 22
        assert other.token != server.token


@pytest.mark.parametrize(("offered", "echoed"), [(["x", "mcp"], "mcp"), (None, None)])
async def test_mcp_is_echoed_when_offered_and_compression_is_not_taken_up(server, offered, echoed):
    async with dial(server, subprotocols=offered) as client:
        assert (client.subprotocol, client.protocol.extensions) == (echoed, [])


async def test_it_listens_on_both_loopbacks_and_nowhere_else(server):
    listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
    hosts = {host for host, port in listening if port == server.port}
    assert "127.0.0.1" in hosts <= {"127.0.0.1", "::1"}
    for host in hosts:
        async with dial(server, host=f"[{host}]" if ":" in host else host):
            assert server.connection_live.is_set()
        await server.read_stream.receive()


async def test_a_machine_with_no_ipv6_works(monkeypatch):
    create_server = socket.create_server

    def only_ipv4(address, family=socket.AF_INET):
        if family == socket.AF_INET6:
            raise OSError(errno.EAFNOSUPPORT, "no IPv6")
        return create_server(address)

    monkeypatch.setattr(socket, "create_server", only_ipv4)
    async with ColabWebSocketServer() as server, dial(server, host="127.0.0.1"):
        assert server.connection_live.is_set()


async def test_a_port_that_someone_holds_on_the_other_loopback_is_taken():
    try:
        squatter = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with squatter, pytest.raises(SetupError, match="in use"):
        await ColabWebSocketServer(squatter.getsockname()[1]).__aenter__()


async def test_a_second_client_is_told_that_the_server_is_busy(server):
    async with dial(server) as first, dial(server) as second:
        with pytest.raises(ConnectionClosed) as closed:
            await second.recv()
        assert (closed.value.rcvd.code, closed.value.rcvd.reason) == (1013, "Server is busy")
        await first.send(PING)
        assert (await server.read_stream.receive()).message.method == "ping"


async def test_frames_and_a_disconnect_arrive_in_the_read_stream(server):
    async with dial(server) as client:
        for frame in ("garbage", b"\xff", PING):
            await client.send(frame)
        await server.write_stream.send(note("hello"))
        assert json.loads(await client.recv()) == {"jsonrpc": "2.0", "method": "hello"}
    items = [await server.read_stream.receive() for _ in range(4)]
    assert [isinstance(item, Exception) for item in items] == [True, True, False, True]
    assert isinstance(items[2], SessionMessage)
    assert not server.connection_live.is_set()
    assert not server.connection_lock.locked()


async def test_a_large_frame_and_those_around_it_arrive_whole_and_a_cut_one_disconnects(server):
    methods = ["a", "b" * 2**21, "c", "d" * 2**21]
    frames = [Frame(Opcode.TEXT, note(m).message.model_dump_json().encode()) for m in methods]
    async with dial(server) as client:
        client.transport.write(b"".join(frame.serialize(mask=True) for frame in frames)[:-1])
        assert [(await server.read_stream.receive()).message.method for _ in "abc"] == methods[:3]
        client.transport.close()
        assert "broke" in str(await server.read_stream.receive())


async def test_what_was_written_for_one_client_never_reaches_the_next(server):
    async with dial(server):
        pass
    await server.read_stream.receive()
    await server.write_stream.send(note("for the first"))
    async with dial(server) as second:
        await server.write_stream.send(note("for the second"))
        assert "for the second" in await second.recv()


async def test_a_frame_past_the_limit_ends_the_connection_and_says_why():
    async with ColabWebSocketServer(largest_frame=1000) as server, dial(server) as client:
        await client.send("x" * 1001)
        assert "size limit" in str(await server.read_stream.receive())


async def test_a_browser_that_waits_on_its_prompt_past_the_usual_timeout_gets_through(server):
    held = socket.create_connection(("127.0.0.1", server.port))
    await asyncio.sleep(11)  # `websockets` would have given up after 10 s.
    async with dial(server, sock=held):
        assert server.connection_live.is_set()


async def test_a_socket_that_stays_silent_does_not_hold_up_shutdown():
    async with asyncio.timeout(10), ColabWebSocketServer() as server:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        async with dial(server):
            assert server.has_silent_socket
    assert await reader.read() == b""
    writer.close()
