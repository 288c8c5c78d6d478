"""The command on each kind of standard input and output that a client may give it."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import pytest

HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "tests", "version": "0"},
}
# Larger than any pipe's buffer, in both directions: the reply repeats the request's id.
LONG_ID = "é" * 1_000_000


def line(request_id, method, **params):
    message = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
    return json.dumps(message, ensure_ascii=False).encode() + b"\r\n"


def pipes():
    (child_in, ours_out), (ours_in, child_out) = os.pipe(), os.pipe()
    return child_in, child_out, ours_in, ours_out


def two_sockets():
    (child_in, ours_out), (ours_in, child_out) = socket.socketpair(), socket.socketpair()
    return child_in.detach(), child_out.detach(), ours_in.detach(), ours_out.detach()


def one_socket():
    child, ours = (end.detach() for end in socket.socketpair())
    return child, os.dup(child), ours, os.dup(ours)


@contextlib.contextmanager
def started(folder, stdin, stdout):
    command = [sys.executable, "-m", "colab_mcp", "--log", folder]
    with subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def talking(folder, kind):
    child_in, child_out, ours_in, ours_out = kind()
    with (
        started(folder, child_in, child_out) as process,
        open(ours_in, "rb") as replies,
        open(ours_out, "wb") as requests,
    ):
        os.close(child_in)
        os.close(child_out)

        def send(data):
            requests.write(data)
            requests.flush()

        send(line(0, "initialize", **HELLO))
        assert json.loads(replies.readline())["result"]["serverInfo"]["name"] == "colab-mcp"
        yield process, send, replies, requests


@pytest.mark.parametrize("kind", [pipes, two_sockets, one_socket])
def test_large_and_broken_lines_pass_and_a_closed_end_stops_it(tmp_path, kind):
    with talking(tmp_path, kind) as (process, send, replies, requests):
        send(b"\xff\xfe not JSON\n\n" + line(LONG_ID, "ping"))
        assert LONG_ID in (json.loads(reply).get("id") for reply in replies)
        requests.close()
        replies.close()
        assert (process.wait(20), process.stderr.read()) == (0, b"")


def test_a_client_that_stops_reading_for_good_ends_it(tmp_path):
    with talking(tmp_path, pipes) as (process, send, replies, _):
        replies.close()
        send(line(1, "ping"))
        process.wait(20)
        assert process.stderr.read() == b""


def test_a_reply_that_is_under_way_when_stdin_closes_arrives_whole(tmp_path):
    with talking(tmp_path, pipes) as (process, send, replies, requests):
        send(line(LONG_ID, "ping"))
        start = replies.read(1)
        requests.close()
        assert json.loads(start + replies.read())["id"] == LONG_ID
        assert process.wait(20) == 0


def test_files_can_stand_in_for_the_pipes(tmp_path):
    (tmp_path / "in").write_bytes(line(0, "initialize", **HELLO))
    with (
        (tmp_path / "in").open("rb") as stdin,
        (tmp_path / "out").open("wb") as stdout,
        started(tmp_path, stdin, stdout) as process,
    ):
        assert process.wait(20) == 0
    assert json.loads((tmp_path / "out").read_text())["id"] == 0
