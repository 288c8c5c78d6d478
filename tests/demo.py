"""The main job on the stand-in, with no Google account: `uv run -m tests.demo`."""

import asyncio
import contextlib
import json
import tempfile

from tests.harness import Process, until
from tests.standin import Notebook, RealKernel, Tab, read_link
from tests.standin.browser import NoChromium, chromium, click_connect, open_page

CALLS = [
    ("run_code", {"code": "import math\nprint(math.factorial(10))"}),
    ("run_code", {"code": "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9]);"}),
    ("run_code", {"code": "import time\nprint('epoch 1')\ntime.sleep(2)", "waitSeconds": 1}),
    ("wait_for_run", None),
    ("start_job", {"command": "echo trained > model.txt; cat model.txt"}),
    ("download_files", {"remotePath": "model.txt"}),
]


async def play_the_user(stack, notebook, link):
    try:
        browser = await stack.enter_async_context(chromium())
    except NoChromium as why:
        print(f"({why}; a plain socket plays the tab)")
        stack.push_async_callback((await Tab.dial(notebook, *read_link(link))).close)
    else:
        print("(the stand-in's page opens in headless Chromium, and the user clicks Connect)")
        await click_connect(await open_page(browser, notebook, link))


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
        last = {}
        for tool, arguments in CALLS:
            arguments = arguments or {"runId": last["runId"]}
            print(f"\n> {tool} {json.dumps(arguments)}")
            text, *images = (await agent.checked(tool, **arguments))["content"]
            print(text["text"], *(f"\n(and an {image['mimeType']} block)" for image in images))
            last = json.loads(text["text"])


if __name__ == "__main__":
    asyncio.run(main())
