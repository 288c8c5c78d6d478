"""Several notebooks at once."""

import asyncio

import pytest

from tests.harness import outcome, printed, until
from tests.standin import FIRST_CELL, CannedKernel, Notebook, RealKernel, Tab, read_link

CONNECT = "open_colab_browser_connection"


@pytest.fixture
async def second(tmp_path):
    notebook = Notebook(RealKernel(tmp_path / "second"))
    yield notebook
    await notebook.close()
    await notebook.kernel.close()


async def states(agent):
    return {tab["name"]: tab["state"] for tab in (await agent.call("get_status"))["notebooks"]}


async def test_a_busy_dropped_or_released_tab_affects_no_other(process, colab, second):
    tab = await process.pair(colab)
    await process.pair(second, "b")
    for name, code in ((None, "import time; time.sleep(99)"), ("b", "print('b')")):
        await process.call("update_cell", cellId=FIRST_CELL, content=code, notebook=name)
    busy = await process.call("run_code_cell", cellId=FIRST_CELL, waitSeconds=0.2)
    assert printed(await process.call("run_code_cell", cellId=FIRST_CELL, notebook="b")) == "b\n"
    assert outcome(await process.wait(busy, waitSeconds=0)) == "running"
    job = await process.call("start_job", command="sleep 99", waitSeconds=0, notebook="b")

    await colab.kernel.interrupt()
    await process.wait(busy)
    await process.call("release_runtime")
    assert await states(process) == {None: "released", "b": "connected"}
    await tab.close()
    await process.status_until(lambda status: not status["connected"])
    assert outcome(await process.wait(job, waitSeconds=0.1)) == "running"
    assert await states(process) == {None: "disconnected", "b": "connected"}
    assert (colab.kernel.machines, second.kernel.machines) == (1, 1)


async def test_guards_and_notices_belong_to_their_tab(unpaired, colab, second):
    for name, notebook in (("a", colab), ("b", second)):
        await unpaired.pair(notebook, name)
        await unpaired.call("update_cell", cellId=FIRST_CELL, content="x = 1", notebook=name)
        await unpaired.call("run_code_cell", cellId=FIRST_CELL, notebook=name)
    colab.cell(FIRST_CELL).source = "theirs"
    await colab.kernel.restart()
    await unpaired.call("update_cell", cellId=FIRST_CELL, content="y", notebook="b")
    assert "edited" in await unpaired.refused("delete_cell", cellId=FIRST_CELL, notebook="a")
    assert "notice" not in await unpaired.run("x", notebook="b")
    assert "restarted" in (await unpaired.run("x", notebook="a"))["notice"]


async def test_an_unknown_or_ambiguous_name_changes_nothing_and_lists_the_names(unpaired, canned):
    await unpaired.pair(canned, "train")
    assert printed(await unpaired.run("the only one")) == "the only one"
    await unpaired.pair(other := Notebook(CannedKernel()), "eval")
    for name in (None, "typo"):
        assert "'train', 'eval'" in await unpaired.refused("run_code", code="x", notebook=name)
    assert (len(canned.cells), len(other.cells)) == (2, 1)
    batch = await unpaired.call("run_cells", notebook="train")
    assert "'train'" in await unpaired.refused(
        "wait_for_run", runId=batch["runId"], notebook="eval"
    )
    assert "forms work" in await unpaired.refused(CONNECT, notebook="c", notebookUrl="nonsense")
    assert list(await states(unpaired)) == ["train", "eval"]
    await other.close()


async def test_eight_tabs_share_a_port_and_none_can_take_anothers_place(unpaired, canned):
    links = [(await unpaired.connect(openBrowser=False, notebook=n))["link"] for n in "abcdefgh"]
    tokens, ports = zip(*map(read_link, links), strict=True)
    assert (len(set(tokens)), len(set(ports))) == (8, 1)
    for name in ("i", None):
        assert "limit" in await unpaired.refused(CONNECT, openBrowser=False, notebook=name)
    await Tab.dial(canned, tokens[1], ports[0])
    intruder = await Tab.dial(canned, tokens[1], ports[0])
    await intruder.closed()
    assert intruder.socket.close_code == 1013
    assert [name for name, state in (await states(unpaired)).items() if state == "connected"] == [
        "b"
    ]


async def test_tabs_on_one_machine_share_its_queue_its_jobs_and_its_release(unpaired, colab):
    twin = Notebook(colab.kernel, seed=1)
    twin.switches.when_busy = "empty"
    for name, notebook in (("a", colab), ("b", twin)):
        await unpaired.pair(notebook, name)
        await unpaired.call("get_runtime_info", notebook=name)
    job = await unpaired.call("start_job", command="sleep 99", waitSeconds=0.7, notebook="a")
    status = await unpaired.call("get_status", notebook="b")
    assert status["activeRuns"][0]["runId"] == job["runId"]
    assert status["notebooks"][1]["sharesMachineWith"] == ["a"]

    code = "import os, time\nopen('.begun', 'w')\nwhile not os.path.exists('.go'): time.sleep(0.02)"
    await unpaired.run(code, waitSeconds=0, notebook="a")
    await until((colab.kernel.content / ".begun").exists)
    assert "'a', which shares" in await unpaired.refused("restart_kernel", notebook="b")
    queued = asyncio.create_task(unpaired.run("print(os.path.exists('.go'))", notebook="b"))
    await until(lambda: len(twin.cells) == 2)
    (colab.kernel.content / ".go").touch()
    assert printed(await queued) == "True\n"

    await unpaired.call("stop_run", runId=job["runId"], notebook="b")
    await unpaired.call("release_runtime", notebook="a")
    assert (await unpaired.call("release_runtime", notebook="b"))["status"] == "already_requested"
    assert (await states(unpaired), colab.kernel.machines) == (dict.fromkeys("ab", "released"), 1)
    await twin.close()


async def test_the_same_cell_in_a_copy_of_the_notebook_is_its_own(unpaired, colab, second):
    for name, notebook in (("a", colab), ("b", second)):
        notebook.cell(FIRST_CELL).source = "import time; time.sleep(99)"
        await unpaired.pair(notebook, name)
    await unpaired.call("run_code_cell", cellId=FIRST_CELL, notebook="a", waitSeconds=0.1)
    seen = await unpaired.call("wait_for_run", runId=FIRST_CELL, notebook="b", waitSeconds=0.1)
    assert (seen["status"], second.called("run_code_cell")) == ("unconfirmed", [])


async def test_a_job_of_a_dropped_tab_is_not_looked_for_in_another(unpaired, colab, second):
    await unpaired.pair(second)
    tab = await unpaired.pair(colab, "train")
    job = await unpaired.call("start_job", command="sleep 99", notebook="train", waitSeconds=0.1)
    await tab.close()
    assert (outcome(await unpaired.wait(job)), second.kernel.machines) == ("unconfirmed", 0)


async def test_a_call_for_an_unnamed_tab_that_has_yet_to_pair_goes_to_no_other(unpaired, canned):
    await unpaired.pair(canned, "train")
    await unpaired.connect(openBrowser=False, notebookUrl="scratch")
    assert not (await unpaired.call("get_status"))["connected"]
    assert "No Colab tab" in await unpaired.refused("add_text_cell", content="x")
    assert await states(unpaired) == {None: "unpaired", "train": "connected"}


async def test_the_steps_to_pair_a_named_tab_again_give_its_name(unpaired, canned):
    await (await unpaired.pair(canned, "train")).close()
    await unpaired.status_until(lambda status: not status["connected"])
    assert "notebook='train'" in await unpaired.refused("get_cells")
