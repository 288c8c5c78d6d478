"""Transfers on the real kernel, against a cell per 256 KiB of base64, file by file.

Each upload is the first one of a new process, to a new kernel.
"""

import base64
import contextlib
import itertools
import os
import random
import statistics
import tempfile
import zlib
from functools import partial

from tests.benchmarks.rig import paired, seconds, sound, table
from tests.harness import write
from tests.standin import Notebook, RealKernel

MIB = 2**20
TIMES = 3
_names = map(str, itertools.count())


def csv(size):
    rng, rows, total = random.Random(size), [], 0
    cities = ["Amsterdam", "Buenos Aires", "Cape Town", "Delhi", "Edinburgh", "Fukuoka"]
    while total < size:
        day, price = f"2024-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}", rng.random() * 99
        rows.append(f"{len(rows)},{day},{rng.choice(cities)},{price:.2f},{rng.random() < 0.5}\n")
        total += len(rows[-1])
    return "".join(rows).encode()


async def _cell(stock, code):
    added = await sound(stock, "add_code_cell", cellIndex=0, language="python", code=code)
    await sound(stock, "run_code_cell", cellId=added["newCellId"])
    await sound(stock, "delete_cell", cellId=added["newCellId"])


async def _plain_upload(stock, files):
    for name, content in files.items():
        encoded = base64.b64encode(content).decode()
        for start in range(0, len(encoded), 256 * 1024):
            append = f"f.write(base64.b64decode('{encoded[start : start + 256 * 1024]}'))"
            await _cell(stock, f"import base64\nwith open({name!r}, 'ab') as f: {append}")


async def _bare_download(notebook, path, size):
    """What the kernel can print, with no page and no bridge."""
    for start in range(0, size, 4 * MIB):
        read = f"f = open({path!r}, 'rb'); f.seek({start}); data = f.read({4 * MIB}); f.close()"
        await notebook.kernel.execute(
            f"import base64; {read}; print(base64.b64encode(data).decode())", lambda *_: None
        )


@contextlib.asynccontextmanager
async def _fresh(kind):
    """A new process, and a new machine whose kernel is up but has run nothing of ours."""
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(RealKernel(folder))
        await notebook.kernel.execute("pass", lambda *_: None)
        async with paired(kind, notebook) as agent:
            yield agent, notebook
        await notebook.kernel.close()


async def _uploads():
    text = csv(16 * MIB)
    cases = {
        f"16 MiB CSV (compresses {len(text) / len(zlib.compress(text)):.1f}:1)": {"a.csv": text},
        "200 files of 2 kB": {f"{n}.csv": csv(2000 + n) for n in range(200)},
        "16 MiB of random bytes": {"a.bin": random.Random(0).randbytes(16 * MIB)},
    }
    for what, files in cases.items():
        times = []
        for _ in range(TIMES):
            async with _fresh("ours") as (ours, _):
                write(ours.folder / "workspace/up", files)
                fast = await seconds(partial(_move, ours, "upload_files", localPath="up"))
            async with _fresh("stock --no-compression") as (stock, _):
                times.append((fast, await seconds(partial(_plain_upload, stock, files))))
        fast, plain = map(statistics.median, zip(*times, strict=True))
        yield [f"Up: {what}", f"{fast:.2f} s", f"{plain:.2f} s", f"**{plain / fast:.1f}x** faster"]


async def _downloads(ours, notebook):
    for size in (32, 320):
        (notebook.kernel.content / "blob").write_bytes(os.urandom(size * MIB))
        fast = await seconds(partial(_move, ours, "download_files", remotePath="blob"), TIMES)
        bare = await seconds(partial(_bare_download, notebook, "blob", size * MIB), TIMES)
        memory = ours.bridge.memory_info().rss / MIB
        yield [
            f"Down: {size} MiB of random bytes",
            f"{size / fast:.0f} MiB/s, in {memory:.0f} MiB of memory",
            f"{size / bare:.0f} MiB/s",
            f"**{bare / fast:.2f}** of the kernel's rate",
        ]


async def _move(ours, tool, **source):
    """Each time to a new place, so that nothing is skipped."""
    paths = {"localPath": next(_names), "remotePath": next(_names)} | source
    await sound(ours, tool, waitSeconds=600, **paths)


async def main():
    rows = [row async for row in _uploads()]
    async with _fresh("ours") as (ours, notebook):
        rows += [row async for row in _downloads(ours, notebook)]
    table(["Transfer", "Ours", "Plain method", "Ratio"], rows)
