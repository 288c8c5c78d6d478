"""What a linked project costs: calls, bytes, trips, and the check for changes."""

import asyncio
import json
import os
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.benchmarks.rig import paired, seconds, sound, table
from tests.harness import printed, write
from tests.standin import Notebook, RealKernel

# As long as the usual template for Python, and with its mix of patterns.
GITIGNORE = "\n".join(
    ["data/", *(f"*.ext{n}" for n in range(30)), *(f"tool{n}/" for n in range(60)), "/site"]
).encode()


async def _loop(agent, notebook):
    here = agent.folder / "workspace"
    write(here, {"model.py": b"def f(): return 0"})
    await sound(agent, "sync_project", pull=["out/"])
    sizes = []
    for number in range(1, 5):
        write(here, {"model.py": b"def f(): return %d" % number})
        result = await sound(agent, "run_code", code="from model import f; print(f())")
        assert printed(result) == f"{number}\n"
        sizes.append(len(json.dumps(result, separators=(",", ":"))))
    yield ["Link, then four rounds of edit and run", f"{1 + len(sizes)} calls; {max(sizes)} bytes"]

    train = {"command": "mkdir -p out; echo epoch >> out/done; cat out/done"}
    await sound(agent, "start_job", **train)
    await notebook.kernel.replace_machine()
    assert printed(await sound(agent, "start_job", **train)) == "epoch\n" * 2
    yield ["Resume on a replaced machine", "1 call"]

    for what, pull in (("", []), (", with a result pulled", ["out/"])):
        await sound(agent, "sync_project", pull=pull)
        write(here, {"model.py": b"# %d" % len(pull)})
        notebook.switches.latency, before = 0.1, notebook.trips
        await sound(agent, "start_job", **train)
        notebook.switches.latency = 0
        yield [
            f"Edit, then a short job{what}, on a 100 ms page",
            f"{notebook.trips - before} trips",
        ]


async def _results(agent, notebook):
    """A file crosses the link as base64, twice: the page gives each result in two forms."""
    here, rate, size = agent.folder / "workspace", 4e6, 30_000_000
    await sound(agent, "sync_project", pull=["out/"])
    notebook.switches.bytes_per_second = rate
    command = f"sleep 2; mkdir -p out; head -c {size} /dev/urandom > out/last.pt; sleep 12"
    job = await sound(agent, "start_job", command=command, waitSeconds=120)
    await agent.wait(job, waitSeconds=120)  # Its end is told before its results are home.
    notebook.switches.bytes_per_second = None
    # It keeps the time at which the job wrote it.
    ratio = (time.time() - (here / "out/last.pt").stat().st_mtime) / (size * 8 / 3 / rate)
    yield ["A job's 30 MB over a 4 MB/s link", f"{ratio:.2f} times what the link needs"]

    write(notebook.kernel.content / "workspace", {f"out/{n}.txt": b"%d" % n for n in range(2000)})
    await sound(agent, "sync_project", waitSeconds=120)
    cell = partial(sound, agent, "run_code", code="x = 1", keep=False)
    await cell()
    execute, replies = notebook.kernel.execute, []

    async def measured(code, emit, *more):
        def note(kind, content):
            replies.append(len(content.get("text", "")))
            emit(kind, content)

        return await execute(code, note, *more)

    notebook.kernel.execute = measured
    await cell()
    yield ["A pull that finds 2,000 results unchanged", f"{sum(replies)} bytes from the machine"]


async def repository_calls(agent, notebook, workspace):
    """For one with a package to install, ignored data and a variable: to train, and to resume."""
    train = b"""import os, pathlib, kit
os.makedirs("out", exist_ok=True)
with open("out/done", "a") as file:
    print(kit.NAME, os.environ["SEED"], pathlib.Path("data/rows").read_text(), file=file)
print(pathlib.Path("out/done").read_text(), end="")
"""
    files = {
        ".gitignore": b"data/\nout/\n",
        "pyproject.toml": b"[project]\nname = 'kit'\nversion = '1'",
        "src/kit/__init__.py": b"NAME = 'kit'",
        "tests/test_kit.py": b"import kit",
        "data/rows": b"rows",
        "train.py": train,
    }
    write(workspace / "repository", files)
    calls = []

    async def call(tool, **arguments):
        calls.append(tool)
        return await sound(agent, tool, **arguments, waitSeconds=120)

    options = {"include": ["data/"], "pull": ["out/"], "env": ["SEED=7"]}
    await call(
        "sync_project", localPath="repository", setup="python -m pip install -e .", **options
    )
    assert (await call("start_job", command="python tests/test_kit.py"))["status"] == "ok"
    assert printed(await call("start_job", command="python train.py")) == "kit 7 rows\n"
    first = len(calls)
    await notebook.kernel.replace_machine()
    assert printed(await call("start_job", command="python train.py")) == "kit 7 rows\n" * 2
    return first, len(calls) - first


async def _check(files):
    """The time that a link adds to a cell when nothing has changed."""
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(RealKernel(folder))
        async with paired("ours", notebook) as agent:
            here = agent.folder / "workspace"
            write(here, {f"src/{n // 50}/{n}.py": b"x = %d\n" % n for n in range(files - 1000)})
            write(here, {f"config/{n // 50}/{n}.json": b"%d" % n for n in range(1000)})
            write(here, {".gitignore": GITIGNORE, "data/0/0": b""})
            for number in range(1, 20 * files):
                if number % 1000 == 0:
                    Path(here, f"data/{number // 1000}").mkdir()
                os.mknod(f"{here}/data/{number // 1000}/{number}")
            await asyncio.sleep(0.1)
            cell = partial(sound, agent, "run_code", code="x = 1", keep=False)
            await cell()
            unlinked = await seconds(cell, 9)
            await sound(agent, "sync_project", waitSeconds=600)
            linked = await seconds(cell, 9)
        await notebook.kernel.close()
    what = f"The check for changes: {files:,} files, beside {20 * files:,} ignored"
    return [what, f"{(linked - unlinked) * 1000:.0f} ms"]


async def main():
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(RealKernel(folder))
        async with paired("ours", notebook) as agent:
            rows = [row async for row in _loop(agent, notebook)]
            rows += [row async for row in _results(agent, notebook)]
            first, resume = await repository_calls(agent, notebook, agent.folder / "workspace")
            rows.append(["A repository: link, test and first training", f"{first} calls"])
            rows.append(["Its resume, with packages, data and variables", f"{resume} call"])
        await notebook.kernel.close()
    table(["Project", "Cost"], [*rows, await _check(5000), await _check(50_000)])
