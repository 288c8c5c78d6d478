"""What six ordinary cells cost the agent, against forwarding the page's results unchanged."""

import json
import tempfile

from tests.benchmarks.rig import paired, table
from tests.standin import Notebook, RealKernel

CELLS = [
    "import numpy as np, pandas as pd\n"
    "rng = np.random.default_rng(0)\n"
    "df = pd.DataFrame(rng.normal(size=(2000, 6)), columns=list('abcdef'))\n"
    "df.head(10)",
    "df.describe()",
    "from tqdm import tqdm\nfor step in tqdm(range(300), mininterval=0): df.a.sum()",
    "df.cumsum().plot(figsize=(10, 6));",
    "df['target'].mean()",
    "df['a'].mean()",
]


async def cost(kind):
    """Calls, bytes of text and images that the model gets."""
    with tempfile.TemporaryDirectory() as folder:
        notebook, results = Notebook(RealKernel(folder)), []
        async with paired(kind, notebook) as agent:
            for index, code in enumerate(CELLS):
                if kind == "ours":
                    results.append(await agent.raw("run_code", code=code))
                    continue
                results.append(
                    await agent.raw("add_code_cell", cellIndex=index, language="python", code=code)
                )
                added = json.loads(results[-1]["content"][0]["text"])
                results.append(await agent.raw("run_code_cell", cellId=added["newCellId"]))
        await notebook.kernel.close()
    blocks = [block for result in results for block in result["content"]]
    text = sum(len(block.get("text", "").encode()) for block in blocks)
    return len(results), text, sum(block["type"] == "image" for block in blocks)


async def main():
    rows = []
    for name, kind in (("Ours", "ours"), ("Forwarding unchanged", "stock")):
        calls, text, images = await cost(kind)
        rows.append([name, str(calls), f"{text / 1000:.1f} kB", str(images)])
    table(["Six cells", "Calls", "Text", "Plots seen"], rows)
