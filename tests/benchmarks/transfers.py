"""Transfers on the real kernel, against a cell per 256 KiB of base64, file by file."""

import base64
import random
import tempfile
import zlib

import psutil

from tests.benchmarks.rig import paired, seconds, sound, table
from tests.standin import Notebook, RealKernel

MIB = 2**20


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
            part = encoded[start : start + 256 * 1024]
            await _cell(
                stock,
                f"import base64\nwith open({name!r}, 'ab') as f: f.write(base64.b64decode('{part}'))",
            )


async def _bare_download(notebook, path, size):
    """What the kernel can print, with no page and no bridge."""
    for start in range(0, size, 4 * MIB):
        read = f"f = open({path!r}, 'rb'); f.seek({start}); data = f.read({4 * MIB}); f.close()"
        await notebook.kernel.execute(
            f"import base64; {read}; print(base64.b64encode(data).decode())", lambda *_: None
        )


async def main():
    table_data = csv(16 * MIB)
    cases = {
        f"16 MiB CSV (compresses {len(table_data) / len(zlib.compress(table_data)):.1f}:1)": {
            "a.csv": table_data
        },
        "200 files of 2 kB": {f"{n}.csv": csv(2000 + n) for n in range(200)},
        "16 MiB of random bytes": {"a.bin": random.Random(0).randbytes(16 * MIB)},
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(RealKernel(folder))
        async with (
            paired("ours", notebook) as ours,
            paired("stock --no-compression", notebook) as stock,
        ):
            await sound(ours, "get_runtime_info")

            def move(tool, name):
                return lambda: sound(
                    ours,
                    tool,
                    localPath=name + "-back" * ("down" in tool),
                    remotePath=name,
                    waitSeconds=600,
                )

            for number, (what, files) in enumerate(cases.items()):
                local = ours.folder / "workspace" / str(number)
                local.mkdir()
                for name, content in files.items():
                    (local / name).write_bytes(content)
                fast = await seconds(move("upload_files", local.name))
                plain = await seconds(lambda files=files: _plain_upload(stock, files))
                rows.append(
                    [
                        f"Up: {what}",
                        f"{fast:.2f} s",
                        f"{plain:.2f} s",
                        f"**{plain / fast:.1f}x** faster",
                    ]
                )

            memory = []
            for size in (32, 320):
                await sound(
                    ours,
                    "run_code",
                    code=f"import os\nwith open('r{size}', 'wb') as f: f.write(os.urandom({size * MIB}))",
                )
                fast = await seconds(move("download_files", f"r{size}"))
                bare = await seconds(
                    lambda size=size: _bare_download(notebook, f"r{size}", size * MIB)
                )
                rows.append(
                    [
                        f"Down: {size} MiB of random bytes",
                        f"{size / fast:.0f} MiB/s",
                        f"{size / bare:.0f} MiB/s",
                        f"**{bare / fast:.2f}** of the kernel's rate",
                    ]
                )
                memory.append(
                    f"{psutil.Process(ours.process.pid).memory_info().rss / MIB:.0f} MiB after {size} MiB"
                )
        await notebook.kernel.close()
    table(["Transfer", "Ours", "Plain method", "Ratio"], rows)
    print(f"\nThe bridge's memory: {', '.join(memory)}.")
