"""Several clients of one background process. test_sessions.py has what each keeps to itself."""

from functools import partial

import pytest

from tests.harness import Process, printed, write

NOTEBOOK = "https://colab.research.google.com/drive/1AbCdEfGhIjKlMnOpQrStUvWxYz012345"


@pytest.fixture
def join(home):
    """`async with join() as agent` is one more client in the same workspace."""
    return partial(Process.start, home, "--connect-timeout", "0.3", leaves=True)


async def test_a_new_client_is_told_once_what_it_finds(join, colab, home):
    async with join() as first:
        await first.pair(colab)
        assert await first.connect() == {"result": True}
        await first.call("sync_project")
        job = await first.call("start_job", command="sleep 99", waitSeconds=2)
        assert "this client may close" in job["note"]
        async with join() as second:
            notice = (await second.call("get_cells"))["notice"]
            assert "notice" not in await second.call("get_cells")
            assert (await second.call("get_status"))["sessions"] == 2
    assert all(fact in notice for fact in (str(home), f"{job['runId']} (running)", "now: 1"))
    async with join() as third:
        assert job["runId"] in (await third.connect())["notice"]
        assert await third.connect() == {"result": True}


async def test_each_gets_a_jobs_whole_output_and_the_same_notices(join, colab):
    async with join() as first, join() as second, join() as third:
        await first.pair(colab)
        job = await first.call("start_job", command="echo hello")
        assert printed(job) == printed(await second.wait(job)) == "hello\n"
        await third.call("get_cells")
        await first.run("import os; os._exit(1)")
        await first.run("1")
        for agent in (second, third):
            assert "restart" in (await agent.call("get_cells"))["notice"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("restart_kernel", {}),
        ("release_runtime", {}),
        ("open_colab_browser_connection", {"notebookUrl": NOTEBOOK}),
    ],
)
async def test_what_would_undo_anothers_work_is_refused_once(join, colab, tool, arguments):
    async with join() as first, join() as second:
        await first.pair(colab)
        await first.run("kept = 42")
        assert "Another client" in await second.refused(tool, **arguments)
        assert printed(await first.run("print(kept)")) == "42\n"
        await second.call(tool, **arguments)


async def test_a_client_that_left_or_only_looked_holds_nothing_up(join, colab):
    async with join() as first:
        await first.pair(colab)
        await first.run("x = 1")
    async with join() as second, join() as third:
        await third.status_until(lambda status: status["sessions"] == 2)
        assert (await second.call("release_runtime"))["status"] == "requested"


async def test_a_client_hears_that_another_switched_the_notebook(join, canned):
    async with join() as first, join() as second:
        await first.pair(canned)
        await second.refused("open_colab_browser_connection", notebookUrl=NOTEBOOK)
        await second.connect(notebookUrl=NOTEBOOK, openBrowser=False)
        await second.pair(canned)
        assert NOTEBOOK in (await first.call("get_cells"))["notice"]


async def test_ending_the_link_that_another_client_uses_is_refused_once(join, colab, home):
    write(home / "workspace", {"a/m.py": b"", "b/m.py": b""})
    async with join() as first, join() as second:
        await first.pair(colab)
        await first.call("sync_project", localPath="a")
        await second.call("sync_project", localPath="a")
        assert "Another client" in await second.refused("sync_project", localPath="b")
        assert (await second.call("sync_project", localPath="b"))["remotePath"] == "/content/b"
