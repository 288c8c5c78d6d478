"""An agent's side of the bridge, for tests, benchmarks and the demo."""

import asyncio
import contextlib
import itertools
import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import psutil

from tests.standin import Tab, read_link

# What a kernel is left with when its working folder is on a Drive that has gone.
LOSES_ITS_FOLDER = """import os
def getcwd(): raise OSError(107, "Transport endpoint is not connected")
os.getcwd = getcwd"""

# A cell that runs until the test calls `go`.
UNTIL_GO = """import os, time
print('begun')
while not os.path.exists('/content/.go'): time.sleep(0.02)"""


def go(colab):
    (colab.kernel.content / ".go").touch()


async def until(condition, seconds=60):
    """For state that has no event: a file, another process, the stand-in's lists."""
    with anyio.fail_after(seconds):
        while not (value := condition()):  # noqa: ASYNC110
            await anyio.sleep(0.01)
    return value


def printed(result):
    """The text of a run's outputs."""
    return "".join(
        output.get("text") or "".join(output.get("traceback", ())) or output["data"]["text/plain"]
        for output in result["outputs"]
    )


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def contents(root):
    """The files below `root`, as `write` takes them, without Python's compiled copies."""
    files = [path for path in root.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def outcome(run):
    """A run's status, cause and exit code, as far as it has them."""
    return " ".join(str(run[key]) for key in ("status", "cause", "exitCode") if key in run)


def users_cells(notebook):
    """The sources that reached the kernel, without the bridge's own."""
    return [source for source in notebook.executed if not source.startswith("# colab-mcp")]


class Agent:
    """Calls tools, and holds every result to the contract for all tools."""

    max_output = 10_000

    async def raw(self, tool, **arguments):
        """The MCP result, as JSON."""
        raise NotImplementedError

    async def checked(self, tool, **arguments):
        result = await self.raw(tool, **arguments)
        first, *rest = result["content"]
        if tool != "open_colab_browser_connection" or result.get("isError"):
            value = json.loads(first["text"])
            assert first["text"] == json.dumps(value, ensure_ascii=False, separators=(",", ":"))
            assert len(first["text"].encode()) <= self.max_output
            assert result.get("structuredContent") == (None if rest else value)
            assert all(block["type"] == "image" for block in rest)
            assert not (rest and result.get("isError"))
        assert len(json.dumps(result, ensure_ascii=False).encode()) < 1_000_000
        return result

    async def call(self, tool, **arguments):
        result = await self.checked(tool, **arguments)
        assert not result.get("isError"), result["content"][0]["text"]
        return result.get("structuredContent") or json.loads(result["content"][0]["text"])

    async def refused(self, tool, **arguments):
        """The error's message."""
        result = await self.checked(tool, **arguments)
        assert result.get("isError"), result["content"][0]["text"]
        return result["structuredContent"]["error"]

    async def connect(self, **arguments):
        return await self.call("open_colab_browser_connection", **arguments)

    async def run(self, code, **arguments):
        return await self.call("run_code", code=code, **arguments)

    async def wait(self, run, **arguments):
        return await self.call("wait_for_run", runId=run["runId"], **arguments)

    async def read_all(self, cell_id, part, **arguments):
        pages, offset = [], 0
        while offset is not None:
            page = await self.call(
                "read_cell", cellId=cell_id, part=part, offset=offset, **arguments
            )
            pages.append(page["text"])
            offset = page.get("nextOffset")
        return "".join(pages)

    async def status_until(self, condition, notebook=None):
        with anyio.fail_after(60):
            while not condition(status := await self.call("get_status", notebook=notebook)):  # noqa: ASYNC110
                await anyio.sleep(0.005)
        return status

    async def pair(self, notebook, name=None):
        """Pair a tab by its pairing code, as a user would after a drop."""
        with anyio.fail_after(60):
            while (offer := await self.connect(openBrowser=False, notebook=name))["result"]:  # noqa: ASYNC110
                await anyio.sleep(0.005)
        tab = await Tab.dial(notebook, *read_link(offer["link"]))
        await self.status_until(lambda status: status["connected"], name)
        return tab


class ClientAgent(Agent):
    """On a `fastmcp.Client`, with the bridge in this process."""

    def __init__(self, client, max_output=Agent.max_output):
        self.client = client
        self.max_output = max_output

    async def raw(self, tool, **arguments):
        result = await self.client.call_tool_mcp(tool, arguments)
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)


def environment_in(folder):
    """For a command that keeps all it writes in `folder`. Its browser only writes the link down."""
    record = f'echo "$0" >> {shlex.quote(str(folder / "links"))}'
    return os.environ | {
        "BROWSER": f"sh -c {shlex.quote(record)}",
        "COLAB_MCP_KEEP_AWAKE": "false",
        "COLAB_MCP_LOG": str(folder / "logs"),
        "XDG_STATE_HOME": str(folder / "state"),
    }


async def typed(folder, *words, env=None, command=None, inside="."):
    """`colab-mcp WORDS`, typed in the workspace in `folder` with no terminal."""
    (folder / "workspace").mkdir(parents=True, exist_ok=True)
    return await asyncio.to_thread(
        subprocess.run,
        [*(command or (sys.executable, "-m", "colab_mcp")), *words],
        cwd=folder / "workspace" / inside,
        env=environment_in(folder) | (env or {}),
        input="",
        capture_output=True,
        text=True,
        timeout=120,
    )


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def background_processes(folder):
    """The live ones that commands with `environment_in(folder)` have started."""
    found = []
    for address in (folder / "state/colab-mcp/background").glob("*.json"):
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            process = psutil.Process(json.loads(address.read_text())["pid"])
            # A killed one leaves its address, and another process may have its id by now.
            if process.environ().get("XDG_STATE_HOME") == str(folder / "state"):
                found.append(process)
    return found


async def end_background(folder):
    processes = background_processes(folder)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    with anyio.CancelScope(shield=True):
        await until(lambda: not any(map(is_alive, processes)))


class Process(Agent):
    """On a real process, speaking JSON-RPC by hand so that every byte of stdout is seen."""

    def __init__(self, process, folder):
        self.process = process
        self.folder = folder
        self.notifications = []
        self._ids = itertools.count(1)
        self._pending = {}
        self._reading = asyncio.create_task(self._read())

    @classmethod
    @contextlib.asynccontextmanager
    async def start(cls, folder, *flags, env=None, command=None, handshake=True, leaves=False):
        """At the end it is killed; and so is the background process, unless it `leaves` that."""
        folder = Path(folder)
        (folder / "workspace").mkdir(parents=True, exist_ok=True)
        with (folder / "stderr").open("ab") as stderr:
            process = await asyncio.create_subprocess_exec(
                *(command or (sys.executable, "-m", "colab_mcp")),
                *flags,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=stderr,
                cwd=folder / "workspace",
                env=environment_in(folder) | (env or {}),
                limit=2**28,
                start_new_session=True,
            )
        agent = cls(process, folder)
        try:
            if handshake:
                await agent.shake_hands()
            yield agent
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.stdin.close()
            await process.wait()
            await agent._reading
            if not leaves:
                await end_background(folder)

    async def shake_hands(self):
        client = {"name": "tests", "version": "0"}
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        await self.request("initialize", hello)
        self.notify("notifications/initialized")

    @property
    def bridge(self):
        """The process that holds the bridge: the background process, if there is one."""
        return (*background_processes(self.folder), psutil.Process(self.process.pid))[0]

    def links(self):
        file = self.folder / "links"
        return file.read_text().split() if file.exists() else []

    def notify(self, method, params=None):
        self._send({"method": method} | ({"params": params} if params else {}))

    def begin(self, method, params):
        """Send a request now, and return its id and the future of its reply."""
        request_id = next(self._ids)
        self._pending[request_id] = asyncio.get_running_loop().create_future()
        self._send({"id": request_id, "method": method, "params": params})
        return request_id, self._pending[request_id]

    async def request(self, method, params=None):
        request_id, reply = self.begin(method, params or {})
        try:
            return (await reply)["result"]
        except asyncio.CancelledError:
            self.notify("notifications/cancelled", {"requestId": request_id})
            raise
        finally:
            del self._pending[request_id]

    async def raw(self, tool, **arguments):
        return await self.request("tools/call", {"name": tool, "arguments": arguments})

    def _send(self, message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def _read(self):
        async for line in self.process.stdout:
            message = json.loads(line)
            assert message["jsonrpc"] == "2.0"
            reply = self._pending.get(message.get("id"))
            if "id" not in message:
                self.notifications.append(message)
            elif reply and not reply.done():
                reply.set_result(message)
        for reply in self._pending.values():
            if not reply.done():
                reply.set_result({"error": "the process ended"})
