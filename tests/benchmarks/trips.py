"""Trips to the page for running things, on the real kernel and a page that takes 100 ms."""

import tempfile

from tests.benchmarks.rig import paired, seconds, sound, table
from tests.harness import write
from tests.standin import Notebook, RealKernel


async def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(RealKernel(folder))
        ids = [notebook.append(f"x = {n}").id for n in range(20)]
        async with paired("ours", notebook) as agent:

            async def count(name, tool, **arguments):
                before = notebook.trips
                taken = await seconds(lambda: sound(agent, tool, **arguments))
                rows.append([name, str(notebook.trips - before), f"{taken:.1f} s"])

            await sound(agent, "run_code", code="pass")
            notebook.switches.latency = 0.1
            await count("New code", "run_code", code="x = 1")
            await count("A cell of the notebook", "run_code_cell", cellId=ids[0])
            await count("20 cells", "run_cells", fromCellId=ids[0], toCellId=ids[-1])
            await count("A short job, as a connection's first", "start_job", command="echo 1")
            await count("A short job", "start_job", command="echo 1")
            await count("New code with a shell command", "run_code", code="!true")
            await count("New code with a time limit", "run_code", code="x", timeoutSeconds=9)
            await count("`get_runtime_info`", "get_runtime_info")
            write(project := agent.folder / "workspace/p", {"m.py": b"N = 1"})
            await sound(agent, "sync_project", localPath="p", pull=["out/"])
            await sound(agent, "run_code", code="import m, os; os.mkdir('out')")
            write(project, {"m.py": b"N = 22"})
            code = "with open('out/n', 'w') as file: print(m.N, file=file)"
            await count("New code in a project, with an edit and a result", "run_code", code=code)
            assert (project / "out/n").read_text() == "22\n"
        await notebook.kernel.close()
    table(["On a 100 ms page", "Trips", "Time"], rows)
