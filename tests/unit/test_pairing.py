import asyncio
import json

import pytest

from colab_mcp import COLAB, SCRATCH_PATH, UI_CONNECTION_TIMEOUT, Settings
from colab_mcp.domain.pairing import Sighting
from tests.fakes import FakeNotebook
from tests.standin import read_link

CONNECT = "open_colab_browser_connection"
FRAGMENT = "#mcpProxyToken=the-token&mcpProxyPort=4321"
DRIVE = f"{COLAB}/drive/abc"


@pytest.fixture
async def patient(bridge, channel):
    async with bridge({"channel": channel}) as agent:
        yield agent


def opened(browser):
    return [link.partition("#")[0] for link in browser.links]


async def pair_by(link, channel):
    return await channel.pair(FakeNotebook(), read_link(link)[0])


async def connect_and_pair(agent, browser, channel, **arguments):
    connecting = asyncio.create_task(agent.connect(**arguments))
    await browser.opened.get()
    page = await channel.pair(FakeNotebook())
    assert await connecting == {"result": True}
    return page


async def test_it_opens_the_scratch_notebook_reports_progress_and_returns_true(
    patient, browser, channel
):
    assert Settings().connect_timeout == UI_CONNECTION_TIMEOUT == 60
    reports = asyncio.Queue()

    async def on_progress(progress, total, message):
        reports.put_nowait(message)

    call = patient.client.call_tool_mcp(CONNECT, {}, progress_handler=on_progress)
    connecting = asyncio.create_task(call)
    assert await browser.opened.get() == COLAB + SCRATCH_PATH + FRAGMENT
    assert "Connect" in await reports.get()
    await channel.pair(FakeNotebook())
    assert [block.text for block in (await connecting).content] == ["true"]


async def test_when_connected_it_returns_true_and_opens_nothing(agent, browser):
    assert await agent.connect() == {"result": True}
    assert browser.links == []


async def test_when_nothing_arrives_it_says_so_twice_and_without_the_token(unpaired):
    result = await unpaired.raw(CONNECT)
    first, second = (block["text"] for block in result["content"])
    assert first == "false"
    assert result["structuredContent"] == {"result": False, **json.loads(second)}
    assert json.loads(second).keys() == {"reason", "advice"}
    assert "no_contact" in second
    assert "Safari" in second
    assert "the-token" not in json.dumps(result)


async def test_a_retry_after_a_cancel_and_calls_at_once_share_one_tab(patient, browser, channel):
    cancelled = asyncio.create_task(patient.connect())
    await browser.opened.get()
    cancelled.cancel()
    retries = asyncio.gather(patient.connect(), patient.connect())
    assert (await patient.call("get_status"))["reason"] == "no_contact"
    await channel.pair(FakeNotebook())
    assert await retries == [{"result": True}] * 2
    assert len(browser.links) == 1


@pytest.mark.parametrize(
    ("sighting", "reason", "remedy"),
    [
        (Sighting.EMPTY_CONNECTION, "browser_blocked", "Site settings"),
        (Sighting.STALE_TOKEN, "stale_token", "old tab"),
        (Sighting.WRONG_ORIGIN, "wrong_origin", "origin"),
        (Sighting.NO_HANDSHAKE, "no_handshake", "handshake"),
    ],
)
async def test_a_definite_failure_ends_the_wait_early_and_status_agrees(
    patient, browser, channel, sighting, reason, remedy
):
    connecting = asyncio.create_task(patient.connect())
    await browser.opened.get()
    channel.observer.sighted(sighting)
    result = await asyncio.wait_for(connecting, 20)
    status = await patient.call("get_status")
    assert result["reason"] == status["reason"] == reason
    assert result["advice"] == status["advice"]
    assert remedy in result["advice"]


async def test_a_reason_speaks_of_this_attempt_only_and_not_of_strangers(
    unpaired, browser, channel
):
    channel.observer.sighted(Sighting.STALE_TOKEN)
    connecting = asyncio.create_task(unpaired.connect())
    await browser.opened.get()
    channel.observer.sighted(Sighting.STRANGER)
    assert (await connecting)["reason"] == "no_contact"
    assert "other than Colab" in (await unpaired.call("get_status"))["lastRefusal"]["what"]


async def test_while_the_browser_asks_for_permission_a_retry_opens_no_second_tab(
    unpaired, browser, channel
):
    channel.has_silent_socket = True
    for _ in range(2):
        assert "Allow" in (await unpaired.connect())["advice"]
    assert len(browser.links) == 1


@pytest.mark.parametrize(("open_browser", "reason"), [(False, "manual"), (True, "no_browser")])
async def test_with_no_browser_the_user_gets_what_pairing_by_hand_takes(
    patient, browser, open_browser, reason
):
    browser.failure = "firefox failed"
    result = await asyncio.wait_for(patient.connect(openBrowser=open_browser), 20)
    assert (result["result"], result["reason"]) == (False, reason)
    assert result["link"] == COLAB + SCRATCH_PATH + FRAGMENT
    assert result["pairingCode"] == "the-token&4321"
    assert "ssh -L 4321:localhost:4321" in result["advice"]
    assert "Ctrl+Shift+P" in result["advice"]
    assert len(browser.links) == open_browser
    assert "the-token" not in json.dumps(await patient.call("get_status"))


async def test_a_bad_link_is_refused_before_a_browser_opens_or_a_tab_is_dropped(agent, browser):
    assert "forms work" in await agent.refused(CONNECT, notebookUrl="https://example.org/x")
    assert browser.links == []
    assert (await agent.call("get_status"))["connected"]


async def test_settings_choose_the_notebook_and_account_and_a_links_account_wins(bridge, channel):
    link = f"{DRIVE}?dbu=/vm#mcpProxyToken=old&datalabBackendUrl=/vm"
    async with bridge({"channel": channel}, notebook=link, account="me@x.org") as agent:
        default = await agent.connect(openBrowser=False)
        named = await agent.connect(openBrowser=False, notebookUrl=f"{DRIVE}2?authuser=3")
    assert default["link"] == (
        f"{DRIVE}?authuser=me%40x.org&dbu=%2Fvm{FRAGMENT}&datalabBackendUrl=/vm"
    )
    assert named["link"].startswith(f"{DRIVE}2?authuser=3#")


async def test_naming_another_notebook_switches_and_a_drop_reopens_it(patient, browser, channel):
    await connect_and_pair(patient, browser, channel)
    page = await connect_and_pair(patient, browser, channel, notebookUrl=DRIVE)
    assert await patient.connect(notebookUrl="drive.google.com/file/d/abc/view") == {"result": True}
    await page.drop()
    await connect_and_pair(patient, browser, channel)
    assert opened(browser)[1:] == [DRIVE] * 2
    assert (await patient.call("get_status"))["notebook"] == DRIVE


async def test_it_does_not_switch_while_a_run_is_active(agent, notebook, browser):
    notebook.hold("train()")
    run = await agent.run("train()", waitSeconds=0)
    assert run["runId"] in await agent.refused(CONNECT, notebookUrl=DRIVE)
    assert browser.links == []


async def test_only_the_first_result_in_the_scratch_notebook_says_it_is_not_saved(
    patient, browser, channel
):
    await connect_and_pair(patient, browser, channel)
    assert "doesn't save" in (await patient.call("get_cells"))["notice"]
    assert "notice" not in await patient.call("get_cells")
    await connect_and_pair(patient, browser, channel, notebookUrl=DRIVE)
    assert "notice" not in await patient.call("get_cells")


async def test_a_call_that_opened_a_browser_never_gets_the_token_of_one_that_did_not(
    unpaired, browser
):
    opened = asyncio.create_task(unpaired.connect())
    await browser.opened.get()
    await unpaired.connect(openBrowser=False)
    assert (await opened).keys() == {"result", "reason", "advice"}


async def test_after_a_drop_an_error_leads_back_to_the_same_tab(agent, page):
    await page.drop()
    assert "openBrowser=false" in await agent.refused("get_cells")


async def test_it_does_not_switch_away_from_a_cell_that_was_picked_up(agent, notebook):
    notebook.hold("theirs")
    notebook.start(cell_id := notebook.append("theirs"))
    await agent.call("wait_for_run", runId=cell_id, waitSeconds=0)
    assert cell_id in await agent.refused(CONNECT, notebookUrl=DRIVE)


@pytest.mark.parametrize(
    "path", ["/github/o/r/blob/b/n.ipynb", "/gist/o/1/n.ipynb", "/notebooks/intro.ipynb"]
)
async def test_a_notebook_from_outside_drive_is_said_not_to_be_saved(
    patient, browser, channel, path
):
    await connect_and_pair(patient, browser, channel, notebookUrl=COLAB + path)
    notice = (await patient.call("get_cells"))["notice"]
    assert notice == "Colab doesn't save this notebook's changes: export_notebook keeps a copy."


async def test_a_notebook_paired_by_a_pasted_code_is_not_taken_for_the_scratch_one(
    patient, browser, channel
):
    await patient.connect(openBrowser=False)
    await channel.pair(FakeNotebook())
    assert (await patient.call("get_status"))["notebook"] is None
    assert "notebooks outside Drive" in (await patient.call("get_cells"))["notice"]
    await connect_and_pair(patient, browser, channel, notebookUrl="scratch")
    assert (await patient.call("get_status"))["notebook"] == COLAB + SCRATCH_PATH


async def test_a_notebook_that_was_named_stays_known_when_it_is_paired_by_hand(patient, channel):
    await patient.connect(openBrowser=False, notebookUrl=DRIVE)
    await patient.connect(openBrowser=False)
    await channel.pair(FakeNotebook())
    assert await patient.connect(notebookUrl=DRIVE) == {"result": True}
    assert "notice" not in await patient.call("get_cells")


async def test_a_links_machine_reaches_the_browser_each_time_and_no_status_or_log(
    patient, browser, channel, caplog
):
    caplog.set_level("DEBUG", "colab_mcp")
    await connect_and_pair(patient, browser, channel, notebookUrl=DRIVE)
    page = await connect_and_pair(patient, browser, channel, notebookUrl=f"{DRIVE}?dbu=/tun/m/vm1")
    assert await patient.connect(notebookUrl=DRIVE) == {"result": True}
    await page.drop()
    await connect_and_pair(patient, browser, channel)
    assert opened(browser)[1:] == [f"{DRIVE}?dbu=%2Ftun%2Fm%2Fvm1"] * 2
    assert "vm1" not in json.dumps(await patient.call("get_status")) + caplog.text


@pytest.mark.parametrize("name", [None, "train"])
@pytest.mark.parametrize("clicked", range(3))
async def test_the_notebook_is_that_of_the_link_that_paired_and_is_reopened_after_a_drop(
    unpaired, browser, channel, name, clicked
):
    for number in range(3):
        await unpaired.connect(notebookUrl=f"{DRIVE}{number}", notebook=name)
    page = await pair_by(browser.links[clicked], channel)
    assert (await unpaired.call("get_status", notebook=name))["notebook"] == f"{DRIVE}{clicked}"
    await page.drop()
    await unpaired.connect(notebook=name)
    assert opened(browser)[3:] == [f"{DRIVE}{clicked}"]


async def test_a_call_for_one_notebook_is_not_answered_true_by_the_tab_of_another(
    patient, browser, channel
):
    earlier = await patient.connect(openBrowser=False, notebookUrl=f"{DRIVE}-earlier")
    connecting = asyncio.create_task(patient.connect(notebookUrl=DRIVE))
    await browser.opened.get()
    await pair_by(earlier["link"], channel)
    result = await connecting
    assert (result["result"], result["reason"]) == (False, "other_notebook")
    assert f"{DRIVE}-earlier" in result["advice"]
    await connect_and_pair(patient, browser, channel, notebookUrl=DRIVE)
    assert (await patient.call("get_status"))["notebook"] == DRIVE


async def test_the_tab_that_was_left_is_not_taken_for_the_next_when_it_comes_back(
    patient, browser, channel
):
    await connect_and_pair(patient, browser, channel)
    connecting = asyncio.create_task(patient.connect(notebookUrl=DRIVE))
    await browser.opened.get()
    await pair_by(browser.links[0], channel)
    assert (await connecting)["reason"] == "other_notebook"
    assert (await patient.call("get_status"))["notebook"] is None


async def test_an_earlier_link_to_the_same_notebook_answers_the_call(patient, browser, channel):
    earlier = await patient.connect(openBrowser=False, notebookUrl=DRIVE)
    connecting = asyncio.create_task(patient.connect(notebookUrl=DRIVE))
    await browser.opened.get()
    await pair_by(earlier["link"], channel)
    assert await connecting == {"result": True}


async def test_a_repeated_call_gives_the_same_code_which_is_not_an_opened_links(unpaired, browser):
    await unpaired.connect()
    codes = {(await unpaired.connect(openBrowser=False))["pairingCode"] for _ in range(3)}
    assert codes == {"the-token-2&4321"}
    assert browser.links[0].endswith(FRAGMENT)
