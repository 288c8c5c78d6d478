"""One ipykernel process, and the messages to and from it."""

import asyncio
import atexit
import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import zmq
import zmq.asyncio
from jupyter_client.session import Session

_PORTS = {"shell_port": 1, "iopub_port": 2, "stdin_port": 3, "control_port": 4, "hb_port": 5}
# How long a dead kernel's last messages get to come through ZeroMQ's own thread.
_LAST_MESSAGES_SECONDS = 0.05


@functools.cache
def _fork_server():
    """The socket on which this process asks for kernels. The server ends when it closes."""
    ours, theirs = socket.socketpair()
    # The kernel imports its debugger, which otherwise warns on stderr.
    environment = os.environ | {"PYDEVD_DISABLE_FILE_VALIDATION": "1"}
    with theirs:
        server = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("fork_server.py")],
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            env=environment,
            start_new_session=True,
        )
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours


class KernelProcess:
    def __init__(self, on_death):
        """`on_death` is called if the kernel dies of anything but `kill` or `close`."""
        self.pid = self.keeper_pid = None
        self._on_death = on_death
        self._session = Session(key=uuid.uuid4().hex.encode())
        # Abstract sockets need no free port, and no path short enough for a socket.
        self._address = f"@standin-{uuid.uuid4().hex}"
        self._messages = asyncio.Queue()
        self._link = self._watching = None

    async def start(self, disk, neighbour, arguments, folder, environment):
        """On the machine of the process `neighbour`, or with None on a new one made of `disk`."""
        where = {"transport": "ipc", "ip": self._address, "key": self._session.key.decode()}
        (disk / "kernel.json").write_text(json.dumps(where | _PORTS))
        request = {
            "machine": {"disk": str(disk), "neighbour": neighbour},
            "arguments": ["-f", "/kernel.json", *arguments],
            "folder": str(folder),
            "environment": environment,
        }
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_fork_server(), [b"k"], [theirs.fileno()])
        self._keeper, self._link = await asyncio.open_unix_connection(sock=ours)
        self._link.write(json.dumps(request).encode() + b"\n")
        started = json.loads(await self._keeper.readline())
        if "error" in started:
            raise RuntimeError(started["error"])
        self.pid, self.keeper_pid = started["kernel"], started["keeper"]
        self._shell = self._connect(zmq.DEALER, "shell_port")
        self._iopub = self._connect(zmq.SUB, "iopub_port")
        self._iopub.subscribe(b"")
        self._watching = asyncio.create_task(self._watch())
        # What is published before the subscription arrives is lost, so ask until it is heard.
        while True:
            await self._send("kernel_info_request", {})
            message = await self._messages.get()
            assert message, "The kernel died as it started."
            if message["msg_type"] == "status":
                return

    async def execute(self, code, emit, metadata):
        """Pass each message to `emit`, and return the count; None if the kernel died."""
        if self._watching.done():
            return None
        options = {"silent": False, "allow_stdin": True, "stop_on_error": False}
        request = await self._send("execute_request", {"code": code, **options}, metadata)
        count = None
        while message := await self._messages.get():
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request or kind == "execute_reply":
                continue
            if kind == "execute_input":
                count = content["execution_count"]
            if kind != "status":
                emit(kind, content)
            elif content["execution_state"] == "idle":
                return count or 0  # An interrupt may end a request before it has a count.
        return None

    async def crash(self):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
        await asyncio.shield(self._watching)

    def interrupt(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGINT)

    async def kill(self):
        """As a restart does: the kernel's process group goes, and detached processes stay."""
        self._on_death = None
        if self._watching and not self._watching.done():
            # Just after the fork the kernel has no group of its own yet.
            for kill in (os.kill, os.killpg):
                with contextlib.suppress(ProcessLookupError):
                    kill(self.pid, signal.SIGKILL)
            await asyncio.shield(self._watching)

    async def close(self):
        """Kill the kernel and everything that it ever started, and wait until they are gone."""
        await self.kill()
        link, self._link = self._link, None
        if link:
            with contextlib.closing(link), contextlib.suppress(OSError):
                link.write_eof()
                await self._keeper.read()

    def _connect(self, kind, port):
        channel = zmq.asyncio.Context.instance().socket(kind)
        channel.linger, channel.rcvhwm, channel.reconnect_ivl = 0, 0, 5
        channel.connect(f"ipc://{self._address}-{_PORTS[port]}")
        return channel

    async def _send(self, kind, content, metadata=None):
        message = self._session.msg(kind, content, metadata=metadata)
        if not self._shell.closed:
            await self._shell.send_multipart(self._session.serialize(message))
        return message["msg_id"]

    async def _receive(self, channel):
        while True:
            _, frames = self._session.feed_identities(await channel.recv_multipart())
            self._messages.put_nowait(self._session.deserialize(frames))

    async def _watch(self):
        receiving = [asyncio.create_task(self._receive(c)) for c in (self._shell, self._iopub)]
        try:
            await self._keeper.readline()
            if self._on_death:
                self._on_death()
                await asyncio.sleep(_LAST_MESSAGES_SECONDS)
                while self._iopub.get(zmq.EVENTS) & zmq.POLLIN:  # noqa: ASYNC110
                    await asyncio.sleep(0)
        finally:
            for task in receiving:
                task.cancel()
            self._shell.close()
            self._iopub.close()
            self._messages.put_nowait(None)
