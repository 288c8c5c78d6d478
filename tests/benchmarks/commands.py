"""Each command, with the workspace paired: at the usual size, and at ten times that."""

import contextlib
import tempfile

from tests.benchmarks.rig import paired, seconds, table
from tests.harness import typed, write
from tests.standin import Notebook, RealKernel


async def _commands(scale):
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(RealKernel(folder))
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(notebook.kernel.close)
            agent = await stack.enter_async_context(paired("ours", notebook))

            async def command(*words):
                done = await typed(agent.folder, *words)
                assert done.returncode == 0, done.stderr

            async def time(name, *words):
                figures[name] = await seconds(lambda: command(*words))

            write(agent.folder / "workspace", {f"{n}.py": b"#" * 2000 for n in range(200 * scale)})
            await time("`run`, first in a project of 200 files", "run", "--pull", "out/", "--", ":")
            await time("`run`, again", "run", "--", ":")
            results = f"mkdir out; for n in $(seq {200 * scale}); do echo $n > out/$n; done"
            await time("`run`, with 200 results", "run", "--", "bash", "-c", results)
            await time("`run`, with 1 MB of log", "run", "--", "seq", str(150_000 * scale))
            await time("`logs`, of that", "logs")
            for _ in range(5 * scale):
                await command("run", "--", ":")
            await time("`status`, after 5 more jobs", "status")
            await time("`run --detach`", "run", "--detach", "--", "sleep", "99")
            await time("`stop`", "stop")
            await typed(agent.folder, "release")  # Refused once, since an agent paired the tab.
            await time("`release`", "release")
            await time("`doctor`", "doctor")
            await time("`quit`", "quit")
    return figures


async def main():
    columns = [await _commands(scale) for scale in (1, 10)]
    rows = [[name, *(f"{column[name]:.2f}" for column in columns)] for name in columns[0]]
    table(["Command, in seconds", "Usual size", "Ten times that"], rows)
