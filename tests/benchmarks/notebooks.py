"""Big notebooks: how time grows with the number of cells, and trips on a slow page."""

import itertools
import json

from tests.benchmarks.rig import paired, seconds, sound, table, training_log
from tests.standin import CannedKernel, Notebook

_FAILURE = {"output_type": "error", "ename": "KeyError", "evalue": "'label'", "traceback": []}


def _filled(count):
    notebook = Notebook(CannedKernel())
    for n in range(count):
        if n % 4:
            notebook.append(f"x_{n} = f({n})\n" * 8, outputs=training_log(500), count=n)
        else:
            notebook.append(f"## Step **{n}**\n\nWhat it does.", "markdown")
    notebook.cells[-1].outputs = [_FAILURE]
    return notebook


async def _times(count):
    notebook, edits = _filled(count), itertools.count()
    async with paired("ours", notebook) as agent:
        file = agent.folder / "workspace/n.ipynb"

        async def all_pages(**view):
            start = 0
            while start is not None:
                page = await sound(agent, "get_cells", cellIndexStart=start, **view)
                start = page.get("nextIndex")

        async def export():
            await sound(agent, "export_notebook", localPath="n.ipynb", overwrite=True)

        async def update():
            document = json.loads(file.read_text())
            for cell in document["cells"][::10]:
                cell["source"] = f"# edit {next(edits)}"
            file.write_text(json.dumps(document))
            return await seconds(
                lambda: sound(agent, "import_notebook", localPath="n.ipynb", mode="update")
            )

        return {
            "`get_cells` with `search`": await seconds(
                lambda: all_pages(search=f"x_{count - 1} ="), 7
            ),
            "`get_cells` with `errorsOnly`": await seconds(lambda: all_pages(errorsOnly=True), 7),
            "The whole outline, with counts and errors": await seconds(
                lambda: all_pages(outline=True, includeOutputs=True), 7
            ),
            "`export_notebook` over its file": await seconds(export, 7),
            "`import_notebook` updating a tenth": sorted([await update() for _ in range(7)])[3],
        }


async def _trips(shuffles):
    notebook, figures = _filled(100), {}
    async with paired("ours", notebook) as agent:

        async def count(name, tool, **arguments):
            before = notebook.trips
            taken = await seconds(lambda: sound(agent, tool, **arguments))
            figures[name] = f"{notebook.trips - before} ({taken:.1f} s)"

        await sound(agent, "export_notebook", localPath="n.ipynb")
        del notebook.cells[1:]
        document = json.loads((file := agent.folder / "workspace/n.ipynb").read_text())
        cells = document["cells"] = document["cells"][1:]
        file.write_text(json.dumps(document))
        notebook.switches.latency, notebook.switches.shuffles_calls = 0.1, shuffles
        await count("Import 100 cells", "import_notebook", localPath="n.ipynb")
        for cell in cells[::10]:
            cell["source"] = "# edited"
        file.write_text(json.dumps(document))
        await count("Update 10 of them", "import_notebook", localPath="n.ipynb", mode="update")
        await count("Delete 20 cells", "delete_cell", cellIds=[c.id for c in notebook.cells[1::5]])
        await count("Move a cell", "move_cell", cellId=notebook.cells[9].id, cellIndex=0)
    return figures


async def main():
    small, large = await _times(100), await _times(1000)
    table(
        ["Job, in ms", "100 cells", "1,000 cells", "Ratio"],
        [
            [name, f"{taken * 1000:.1f}", f"{large[name] * 1000:.0f}", f"{large[name] / taken:.1f}"]
            for name, taken in small.items()
        ],
    )
    in_order, shuffled = await _trips(False), await _trips(True)
    table(
        ["Trips on a 100 ms page", "Calls served in order", "Calls shuffled"],
        [[name, in_order[name], shuffled[name]] for name in in_order],
    )
