"""Every other tool: at the usual size, at ten times that, and on a 100 ms page."""

import itertools
import tempfile
from functools import partial

from tests.benchmarks.rig import paired, plot, seconds, sound, table, training_log
from tests.standin import CannedKernel, Notebook, RealKernel

_VARIABLES = "globals().update({{f'v{{n}}': list(range(1000)) for n in range({})}})"


async def _notebook_tools(scale, latency):
    log = training_log(scale * 10**6)
    bars = [log[0] | {"text": log[0]["text"].replace("\n", "\r")}]
    notebook = Notebook(CannedKernel({"log": log, "bars": bars, "plots": plot(40_000) * 2 * scale}))
    for n in range(100 * scale):
        notebook.append(f"x_{n} = f({n})\n" * 8, outputs=training_log(500), count=n + 1)
    notebook.switches.latency = latency
    middle, numbers = notebook.cells[50 * scale].id, itertools.count()
    figures = {}
    async with paired("ours", notebook) as agent:

        async def time(name, tool, times=7, **arguments):
            figures[name] = await seconds(lambda: sound(agent, tool, **arguments), times)

        async def add_and_delete():
            added = await sound(agent, "add_code_cell", code=str(next(numbers)))
            await sound(agent, "delete_cell", cellId=added["newCellId"])

        async def read_pages(cell_id):
            offset = 0
            while offset is not None:
                page = await sound(
                    agent, "read_cell", cellId=cell_id, part="outputs", offset=offset
                )
                offset = page.get("nextOffset")

        await time("`get_status`", "get_status")
        await time("`open_colab_browser_connection`, connected", "open_colab_browser_connection")
        await time("`get_cells`, one page", "get_cells")
        await time("`get_cells`, one page with outputs", "get_cells", includeOutputs=True)
        await time("`get_cells`, one page of outline", "get_cells", outline=True)
        figures["`add_code_cell` and `delete_cell`"] = await seconds(add_and_delete, 7)
        await time(
            "`edit_cell`",
            "edit_cell",
            cellId=middle,
            oldText=notebook.cell(middle).source,
            newText=notebook.cell(middle).source,
        )
        await time("`update_cell`", "update_cell", cellId=middle, content="x = 1")
        await time("`move_cell`", "move_cell", cellId=middle, cellIndex=3)
        await time("`run_code_cell`", "run_code_cell", cellId=middle)
        await time("`wait_for_run`, on a cell that has ended", "wait_for_run", runId=middle)
        await time("`add_text_cell`", "add_text_cell", content="x")
        await time("`run_code`", "run_code", code="x")
        await time("`get_cells`, a search", "get_cells", search="x_50 =")
        await time("`export_notebook`", "export_notebook", 3, localPath="n.ipynb", overwrite=True)
        await time("`run_cells`, all", "run_cells", 1, waitSeconds=600)
        await time("`import_notebook`", "import_notebook", 1, localPath="n.ipynb")
        await time("`run_code`, 2 plots", "run_code", code="plots")
        await time("`run_code`, 1 MB of progress bar", "run_code", 3, code="bars")
        await time("`run_code`, 1 MB of log", "run_code", 3, code="log")
        figures["`read_cell`, all pages of that"] = await seconds(
            lambda: read_pages(notebook.cells[-1].id)
        )
    return figures


async def _machine_tools(scale, latency):
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(RealKernel(folder))
        async with paired("ours", notebook) as agent:

            async def time(name, tool, **arguments):
                figures[name] = await seconds(lambda: sound(agent, tool, **arguments))

            (local := agent.folder / "workspace/p").mkdir()
            for n in range(200 * scale):
                (local / f"{n}.txt").write_text(training_log(2000 + n)[0]["text"])
            await sound(agent, "run_code", code="pass")
            notebook.switches.latency = latency
            await time("`get_runtime_info`", "get_runtime_info")
            await time("`upload_files`, 200 files", "upload_files", localPath="p")
            await time("`upload_files`, the same again", "upload_files", localPath="p")
            await time(
                "`download_files`, 200 files", "download_files", remotePath="p", localPath="q"
            )
            await time(
                "`start_job`, 1 MB of log",
                "start_job",
                command=f"head -c {scale}000000 <(seq 9999999)",
            )
            command = f"for _ in $(seq {5 * scale}); do sleep 99 & done; wait"
            job = await agent.call("start_job", command=command, waitSeconds=0.5)
            stop = partial(agent.call, "stop_run", runId=job["runId"])
            figures["`stop_run`, a job with 5 children"] = await seconds(stop)
            await sound(agent, "run_code", code=_VARIABLES.format(100 * scale))
            await time("`get_variables`, of 100", "get_variables")
            await time("`sync_project`, 200 files", "sync_project", localPath="p", remotePath="r")
            (local / "0.txt").write_text("edited")
            await time("`run_code` after an edit to one of them", "run_code", code="pass")
            await time("`restart_kernel`", "restart_kernel")
            await time("`release_runtime`", "release_runtime")
        await notebook.kernel.close()
    return figures


async def main():
    columns = [
        await _notebook_tools(*case) | await _machine_tools(*case)
        for case in ((1, 0), (10, 0), (1, 0.1))
    ]
    rows = [
        [name, *(f"{column[name] * 1000:.{int(column[name] < 0.01)}f}" for column in columns)]
        for name in columns[0]
    ]
    table(["Tool (100 cells), in ms", "Usual size", "Ten times that", "100 ms page"], rows)
