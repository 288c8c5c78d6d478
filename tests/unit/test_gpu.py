import asyncio
import json
from pathlib import Path
from typing import get_args

import nbformat
import pytest

from colab_mcp import COLAB, SCRATCH_PATH
from colab_mcp.adapters.local.install_source import templates_path
from colab_mcp.domain.gpu import SAMPLE_PATH, Gpu, has_accelerator, has_wanted, what_came
from tests.fakes import FakeNotebook

CONNECT = "open_colab_browser_connection"
COMMIT = "0123456789abcdef" * 2 + "01234567"
TEMPLATES = f"/github/owner/fork.v2/blob/{COMMIT}/notebooks"
DRIVE = f"{COLAB}/drive/abc"
CLICKS = "Runtime > Change runtime type"


def from_git(url, **more):
    return {"url": url, "vcs_info": {"vcs": "git", "commit_id": COMMIT}, **more}


def machine(*names, **more):
    return {"gpu": [{"name": name, "totalMiB": 15360, "usedMiB": 0} for name in names], **more}


@pytest.fixture
def install():
    return from_git("https://github.com/owner/fork.v2")


@pytest.fixture
async def agent(bridge, channel, install):
    async with bridge({"channel": channel, "install": install}) as agent:
        yield agent


@pytest.fixture
def opens(agent, browser, channel):
    """Connects, plays the user's click, and gives the address, the result's note and the page."""

    async def connect(**arguments):
        connecting = asyncio.create_task(agent.connect(**arguments))
        link = await asyncio.wait_for(browser.opened.get(), 20)
        page = await channel.pair(FakeNotebook())
        result = await connecting
        assert result["result"] is True
        return link.partition("#")[0], result.get("note"), page

    return connect


def wish_of(agent):
    return agent.proxy.container.tabs().unnamed.pairing.wanted_gpu


@pytest.mark.parametrize("wish", get_args(Gpu))
async def test_a_wish_opens_a_template_that_exists_and_asks_for_it(agent, opens, wish):
    address, note, _ = await opens(gpu=wish)
    assert (address, wish_of(agent)) == (f"{COLAB}{TEMPLATES}/{wish}.ipynb", wish)
    assert "Run anyway" in note
    template = json.loads((Path(__file__).parents[2] / address.split(f"{COMMIT}/")[1]).read_text())
    nbformat.validate(template)
    said = template["metadata"]
    expected = {"TPU": ("TPU", "V5E1"), "any": ("GPU", None)}.get(wish, ("GPU", wish))
    assert (said["accelerator"], said.get("colab", {}).get("gpuType")) == expected
    assert [cell["source"] for cell in template["cells"]] == [[]]


@pytest.mark.parametrize(
    ("record", "path"),
    [
        (from_git("https://github.com/owner/fork.v2.git"), TEMPLATES),
        (from_git("ssh://git@github.com/owner/fork.v2.git"), TEMPLATES),
        (from_git("https://me:password@GitHub.com/owner/fork.v2/"), TEMPLATES),
        (
            from_git("https://github.com/owner/fork.v2", subdirectory="./my tools/"),
            TEMPLATES.replace("/notebooks", "/my%20tools/notebooks"),
        ),
        (from_git("https://github.com.example.org/owner/fork"), None),
        (from_git("https://example.org/github.com/owner/fork"), None),
        (from_git("file:///home/me/github.com/owner/fork"), None),
        ({"url": "file:///home/me/clone", "dir_info": {}}, None),
        ({"url": "https://github.com/owner/fork/archive/main.zip", "archive_info": {}}, None),
        ({}, None),
    ],
)
def test_only_a_commit_on_github_has_templates(record, path):
    assert templates_path(record) == path


@pytest.mark.parametrize("install", [{}])
@pytest.mark.parametrize("wish", get_args(Gpu))
async def test_without_templates_it_opens_the_sample_or_says_what_to_click(opens, wish):
    address, note, _ = await opens(gpu=wish)
    if wish in ("any", "T4"):
        assert (address, "own cells" in note) == (COLAB + SAMPLE_PATH, True)
    else:
        assert (address, CLICKS in note, wish in note) == (COLAB + SCRATCH_PATH, True, True)


async def test_the_users_own_notebook_is_never_left_for_a_template(agent, opens, browser):
    address, note, page = await opens(gpu="L4", notebookUrl=DRIVE)
    assert (address, CLICKS in note, wish_of(agent)) == (DRIVE, True, "L4")
    assert CLICKS in (await agent.connect(gpu="A100"))["note"]
    assert (len(browser.links), wish_of(agent)) == (1, "A100")
    await page.drop()
    assert (await opens(gpu="T4"))[0] == DRIVE


async def test_nor_is_one_that_a_setting_names(bridge, channel, install):
    async with bridge({"channel": channel, "install": install}, notebook=DRIVE) as agent:
        assert (await agent.connect(gpu="T4", openBrowser=False))["link"].startswith(DRIVE)


async def test_a_code_may_be_pasted_anywhere_so_its_tab_is_not_taken_for_the_template(
    agent, browser, channel
):
    assert TEMPLATES in (await agent.connect(gpu="T4", openBrowser=False))["link"]
    await channel.pair(FakeNotebook())
    assert (await agent.call("get_status"))["notebook"] is None
    assert CLICKS in (await agent.connect(gpu="L4"))["note"]
    assert browser.links == []


async def test_a_new_wish_switches_on_the_same_account_and_a_repeat_does_not(agent, opens, browser):
    await opens(notebookUrl=f"{COLAB}{SCRATCH_PATH}?authuser=2")
    for wish in ("T4", "L4"):
        address, _, page = await opens(gpu=wish)
        assert address == f"{COLAB}{TEMPLATES}/{wish}.ipynb?authuser=2"
        assert (await agent.connect(gpu=wish))["result"]
    assert len(browser.links) == 3
    await page.drop()
    assert ((await opens())[0], wish_of(agent)) == (address, "L4")


async def test_naming_a_notebook_without_a_wish_withdraws_it(agent, opens):
    address, _, _ = await opens(gpu="T4")
    assert await agent.connect(notebookUrl=address) == {"result": True}
    assert wish_of(agent) is None


async def test_a_refused_call_leaves_the_wish_as_it_was(agent, opens):
    _, _, page = await opens(gpu="T4")
    page.notebook.hold("train()")
    run = await agent.run("train()", waitSeconds=0)
    assert run["runId"] in await agent.refused(CONNECT, gpu="A100")
    assert "'H100'" in await agent.refused(CONNECT, gpu="V100")
    assert wish_of(agent) == "T4"


@pytest.mark.parametrize(
    ("found", "met"),
    [
        (machine(), set()),
        (machine("Tesla T4"), {"any", "T4"}),
        (machine("NVIDIA L4"), {"any", "L4"}),
        (machine("NVIDIA L40S", "NVIDIA RTX A1000", "NVIDIA T400"), {"any"}),
        (machine("NVIDIA A100-SXM4-40GB"), {"any", "A100"}),
        (machine("NVIDIA H100 80GB HBM3"), {"any", "H100"}),
        (machine("NVIDIA RTX PRO 6000 Blackwell Server Edition"), {"any", "G4"}),
        (machine(tpu="v5e-1"), {"TPU"}),
    ],
)
def test_which_wishes_a_machine_meets(found, met):
    assert {wish for wish in get_args(Gpu) if has_wanted(wish, found)} == met
    assert has_accelerator(found) == bool(met)


@pytest.mark.parametrize(
    ("wish", "found", "has"),
    [
        ("T4", machine("Tesla T4"), "1 x Tesla T4 (15 GiB), as wanted."),
        ("any", {"gpu": [{"name": "X", "totalMiB": None}] * 2}, "2 x X, as wanted."),
        ("TPU", machine(tpu="unknown"), "a TPU, as wanted."),
        ("A100", machine("Tesla T4"), "1 x Tesla T4 (15 GiB), though the A100 GPU was wanted"),
        ("any", machine(tpu="v5e-1"), "a TPU (v5e-1), though a GPU was wanted"),
        ("L4", machine(), "no GPU or TPU, though the L4 GPU was wanted"),
    ],
)
def test_what_came_is_said_with_the_clicks_only_if_it_falls_short(wish, found, has):
    said = what_came(wish, found)
    assert said.startswith(f"This machine has {has}")
    assert (CLICKS in said) == ("though" in has)
