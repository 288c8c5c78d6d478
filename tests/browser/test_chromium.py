"""The real process, a real browser under Colab's origin, and a real kernel."""

import asyncio
import contextlib
import os

import pytest
from playwright.async_api import expect

from colab_mcp import COLAB
from tests.harness import Process, printed, until, users_cells
from tests.standin import FIRST_CELL, CannedKernel, Notebook
from tests.standin.browser import NoChromium, chromium, click_connect, open_page


@pytest.fixture
async def chrome():
    async with contextlib.AsyncExitStack() as stack:
        try:
            yield await stack.enter_async_context(chromium())
        except NoChromium as why:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(why))


@pytest.fixture
async def agent(tmp_path):
    async with Process.start(tmp_path) as agent:
        yield agent


async def attempt(agent, chrome, notebook, change=lambda link: link, name=None, **how):
    earlier = len(agent.links())
    connecting = asyncio.create_task(agent.connect(notebook=name))
    (link,) = await until(lambda: agent.links()[earlier:])
    page = await open_page(chrome, notebook, change(link), **how)
    await click_connect(page)
    return page, await connecting


async def test_a_tab_pairs_and_runs_a_cell_a_plot_and_a_long_run(agent, colab, chrome):
    page, result = await attempt(agent, chrome, colab)
    assert result == {"result": True}
    cell = await agent.call("add_code_cell", cellIndex=0, language="python", code="print(6 * 7)")
    assert printed(await agent.call("run_code_cell", cellId=cell["newCellId"])) == "42\n"
    await expect(page.locator(".output")).to_have_text("42")

    plot = await agent.checked("run_code", code="import matplotlib.pyplot as p; p.plot([1, 2]);")
    assert plot["content"][1]["mimeType"] == "image/png"
    await expect(page.locator("img")).to_be_visible()

    run = await agent.run(
        "print('a')\n!until [ -e go ]; do sleep .05; done\nprint('b')", waitSeconds=1
    )
    assert (run["status"], printed(run)) == ("running", "a\n")
    (colab.kernel.content / "go").touch()
    assert printed(await agent.wait(run)) == "b\n"


async def test_a_reload_loses_the_run_and_the_tab_pairs_again(agent, canned, chrome):
    page, _ = await attempt(agent, chrome, canned)
    gate = canned.kernel.gates["x"] = asyncio.Event()
    run = await agent.run("x", waitSeconds=0.2)
    await page.reload()
    assert (await agent.wait(run))["status"] == "lost"
    await click_connect(page)
    await agent.status_until(lambda status: status["connected"])
    gate.set()
    assert (await agent.wait(run))["status"] == "ok"
    assert users_cells(canned) == ["x"]


async def test_a_second_tab_is_turned_away_and_the_first_goes_on(agent, canned, chrome):
    await attempt(agent, chrome, canned)
    second = await open_page(chrome, canned, agent.links()[0])
    await click_connect(second)
    await expect(second.locator("#state")).to_have_text("closed 1013")
    assert printed(await agent.run("x")) == "x"


async def test_an_open_notebook_pairs_by_its_code(agent, canned, chrome):
    page = await open_page(chrome, canned, f"{COLAB}/drive/abc")
    await page.keyboard.press("Control+Shift+P")
    await page.get_by_label("Pairing code").fill(
        (await agent.connect(openBrowser=False))["pairingCode"]
    )
    await click_connect(page)
    await agent.status_until(lambda status: status["connected"])
    assert printed(await agent.run("x")) == "x"


async def test_a_foreign_origin_is_refused_even_with_the_token(agent, canned, chrome):
    _, result = await attempt(
        agent, chrome, canned, lambda link: link.replace(COLAB, "https://example.org")
    )
    assert (result["reason"], canned.methods) == ("wrong_origin", [])


async def test_a_browser_that_withholds_local_network_access_is_recognized(agent, canned, chrome):
    if int(chrome.version.split(".")[0]) < 147:
        pytest.skip("before version 147, Chrome doesn't ask for WebSockets")
    _, result = await asyncio.wait_for(attempt(agent, chrome, canned, allowed=False), 40)
    assert result["reason"] == (await agent.call("get_status"))["reason"] == "browser_blocked"
    assert "Site settings" in result["advice"]


async def test_one_notebook_works_while_another_is_busy_and_is_reloaded(agent, colab, chrome):
    notebooks = {"train": colab, "look": Notebook(CannedKernel())}
    pages = {}
    for name, notebook in notebooks.items():
        pages[name], result = await attempt(agent, chrome, notebook, name=name)
        assert result["result"]
    # Both notebooks start with a cell of this id.
    sources = {"train": "!touch begun; until [ -e go ]; do sleep .05; done; echo done", "look": "x"}
    for name, source in sources.items():
        await agent.call("update_cell", cellId=FIRST_CELL, content=source, notebook=name)
    busy = await agent.call("run_code_cell", cellId=FIRST_CELL, notebook="train", waitSeconds=0)
    await until((colab.kernel.root / "machine1/content/begun").exists)
    assert printed(await agent.call("run_code_cell", cellId=FIRST_CELL, notebook="look")) == "x"
    await expect(pages["look"].locator(".output")).to_have_text("x")
    await expect(pages["train"].locator(".source")).to_have_text(sources["train"])

    await pages["train"].reload()
    assert (await agent.wait(busy, notebook="train"))["status"] == "lost"
    assert printed(await agent.run("y", notebook="look")) == "y"
    tabs = (await agent.call("get_status"))["notebooks"]
    assert {t["name"]: t["state"] for t in tabs} == {"train": "disconnected", "look": "connected"}

    await click_connect(pages["train"])
    await agent.status_until(lambda status: status["connected"], "train")
    (colab.kernel.content / "go").touch()
    ended = await agent.wait(busy, notebook="train")
    assert (ended["status"], printed(ended)) == ("ok", "done\n")
    assert (users_cells(colab), users_cells(notebooks["look"])) == ([sources["train"]], ["x", "y"])
    await notebooks["look"].close()
