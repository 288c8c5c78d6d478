"""The other way in: the page in headless Chromium, under Colab's real origin, with no network."""

import contextlib
import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path

from playwright.async_api import async_playwright

PAGE = Path(__file__).with_name("page.html")
_INSTALLED = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost",
    "--disable-background-networking",
    "--no-proxy-server",
]


class NoChromium(Exception):
    pass


@contextlib.asynccontextmanager
async def chromium():
    async with async_playwright() as playwright:
        path = next(
            filter(None, map(shutil.which, _INSTALLED)), playwright.chromium.executable_path
        )
        if not os.path.exists(path):
            raise NoChromium("no Chrome or Chromium: install one, or `playwright install chromium`")
        browser = await playwright.chromium.launch(executable_path=path, args=_FLAGS)
        try:
            yield browser
        finally:
            await browser.close()


async def open_page(browser, notebook, link, *, allowed=True):
    """Load the link. Every address is served the stand-in's page, so nothing leaves the machine."""
    context = await browser.new_context(permissions=["local-network-access"] if allowed else [])
    await context.route("**/*", lambda route: route.fulfill(path=PAGE))

    async def answer(frame):
        return json.dumps(await notebook.spawn(notebook.answer(json.loads(frame))))

    await context.expose_function("notebookAnswer", answer)
    await context.expose_function(
        "notebookCells", lambda: json.dumps([asdict(cell) for cell in notebook.cells])
    )
    page = await context.new_page()
    await page.goto(link)
    return page


async def click_connect(page):
    """The test plays the user here. The bridge never does."""
    await page.get_by_role("button", name="Connect").click()
