"""What the benchmarks share: the two kinds of process, inputs, and a clock."""

import asyncio
import base64
import contextlib
import io
import json
import random
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from tests.harness import Process
from tests.standin import Tab

SCRIPTS = {"stock": "stock_proxy.py", "floor": "floor.py"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.asynccontextmanager
async def started(kind):
    """`kind` is "ours", or one of `SCRIPTS` with any of its flags."""
    name, *flags = kind.split()
    port = free_port()
    command = name in SCRIPTS and [
        sys.executable,
        Path(__file__).with_name(SCRIPTS[name]),
        str(port),
        *flags,
    ]
    with tempfile.TemporaryDirectory() as folder:
        async with Process.start(folder, command=command) as agent:
            agent.port = port
            yield agent


@contextlib.asynccontextmanager
async def paired(kind, notebook):
    async with started(kind) as agent:
        if kind == "ours":
            tab = await agent.pair(notebook)
        else:
            tab = await Tab.dial(notebook, "", agent.port)
            while not (await agent.request("tools/list"))["tools"]:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        yield agent
        await tab.close()


async def sound(agent, tool, **arguments):
    """One call that must have worked, with none of the tests' checks in its time."""
    result = await agent.raw(tool, **arguments)
    assert not result.get("isError"), result
    has_images = len(result["content"]) > 1
    value = (
        json.loads(result["content"][0]["text"])
        if has_images
        else result.get("structuredContent", {})
    )
    assert value.get("status", "ok") in ("ok", "requested"), result
    return value


async def seconds(work, times=1):
    """The median time of `await work()`."""
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        await work()
        taken.append(time.perf_counter() - began)
    return statistics.median(taken)


def training_log(size):
    rng, lines, total = random.Random(size), [], 0
    while total < size:
        lines.append(f"step {len(lines)} loss {rng.random():.6f} accuracy {rng.random():.4f}\n")
        total += len(lines[-1])
    return [{"output_type": "stream", "name": "stdout", "text": "".join(lines)}]


def plot(size):
    """A PNG of about `size` bytes of base64."""
    height = size // 4 // 300
    image = Image.new("RGB", (800, 600), "white")
    image.paste(Image.frombytes("RGB", (300, height), random.Random(0).randbytes(900 * height)))
    file = io.BytesIO()
    image.save(file, "PNG")
    data = {"image/png": base64.b64encode(file.getvalue()).decode(), "text/plain": "<Figure>"}
    return [{"output_type": "display_data", "data": data, "metadata": {}}]


def table(head, rows):
    print(f"\n| {' | '.join(head)} |\n|{'---|' * len(head)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
