"""The main job on the stand-in, with no Google account: `uv run -m tests.demo`."""

import asyncio
import contextlib
import json
import tempfile
from pathlib import Path

from tests.harness import Process, until
from tests.standin import Notebook, RealKernel, Tab, read_link
from tests.standin.browser import NoChromium, chromium, click_connect, open_page

TRAIN = """\
import pathlib, time
from model import loss

checkpoint = pathlib.Path("out/epoch")
checkpoint.parent.mkdir(exist_ok=True)
done = int(checkpoint.read_text()) if checkpoint.exists() else 0
for epoch in range(done + 1, 7):
    print(f"epoch {epoch} loss {loss(epoch):.2f}")
    pathlib.Path("out/draft").write_text(str(epoch))
    pathlib.Path("out/draft").replace(checkpoint)
    time.sleep(0.2 if done else 4)
"""
PLOT = "import matplotlib.pyplot as p, model\np.plot([model.loss(n) for n in range(1, 7)]);"


async def play_the_user(stack, notebook, link):
    try:
        browser = await stack.enter_async_context(chromium())
    except NoChromium as why:
        print(f"({why}; a plain socket plays the tab)")
        stack.push_async_callback((await Tab.dial(notebook, *read_link(link))).close)
    else:
        print("(the stand-in's page opens in headless Chromium, and the user clicks Connect)")
        await click_connect(await open_page(browser, notebook, link))


async def work(agent, notebook, project):
    async def call(tool, **arguments):
        print(f"\n> {tool} {json.dumps(arguments)}")
        text, *images = (await agent.checked(tool, **arguments))["content"]
        print(text["text"], *(f"\n(and an {image['mimeType']} block)" for image in images))
        return json.loads(text["text"])

    (project / "train.py").write_text(TRAIN)
    (project / "model.py").write_text("def loss(epoch): return 1 / epoc\n")
    await call("sync_project", pull=["out/"])
    await call("start_job", command="python train.py")
    print("\n(the agent fixes model.py on this computer)")
    (project / "model.py").write_text("def loss(epoch): return 1 / epoch\n")
    await call("run_code", code=PLOT)
    await call("run_code", code="!exit 3")
    await call("run_code", code="while True: pass", timeoutSeconds=0.5)
    train = {"command": "python train.py", "restarts": 1, "releaseWhenDone": True}
    job = await call("start_job", **train, waitSeconds=0)
    print("\n(the agent ends its turn, and nobody waits)")
    checkpoint = project / "out/epoch"
    await until(checkpoint.exists, 60)
    shown = await until(
        lambda: "".join(
            o.get("text", "") for o in notebook.cells[-1].outputs if "$" in o.get("text", "")
        )
    )
    print(f"\n(the notebook's last cell shows)\n{shown.partition('<')[0]}")
    print(f"(epoch {checkpoint.read_text()} is home, and Colab takes the machine back)")
    await notebook.kernel.replace_machine()
    await until(lambda: notebook.kernel.losses.get(2) == "released", 90)
    print(f"(the next machine has been released, and epoch {checkpoint.read_text()} is home)")
    await call("wait_for_run", runId=job["runId"])


async def main():
    async with contextlib.AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        notebook = Notebook(RealKernel(folder))
        stack.push_async_callback(notebook.kernel.close)
        agent = await stack.enter_async_context(Process.start(folder))
        print("> open_colab_browser_connection")
        connecting = asyncio.create_task(agent.connect())
        await play_the_user(stack, notebook, (await until(agent.links))[0])
        print(json.dumps(await connecting))
        await work(agent, notebook, Path(folder, "workspace"))


if __name__ == "__main__":
    asyncio.run(main())
