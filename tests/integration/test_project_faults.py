"""A linked project through dropped tabs, full disks, restarts and new machines."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.harness import contents, printed, until, users_cells, write
from tests.integration.test_project import here, job, there  # noqa: F401
from tests.integration.test_transfers import BLOB, drop, on_run
from tests.standin import Tab, read_link

# ruff: noqa: F811 (The fixtures are imported.)

TRAIN = (
    "mkdir -p out; n=$(ls out | tail -1); n=$((n + 1)); rm -f out/*; touch out/$n; echo $n; "
    "python -c 'import m'"
)


async def test_the_same_job_resumes_on_a_replaced_machine_in_one_call(agent, colab, here, there):
    write(here, {"out/0": b"never pulled, so it stays home"})
    await agent.call("sync_project", pull=["out/"])
    assert [printed(await job(agent, TRAIN)) for _ in range(3)] == ["1\n", "2\n", "3\n"]
    await colab.kernel.replace_machine()
    resumed = await job(agent, f"ls out; {TRAIN}")
    assert (resumed["status"], printed(resumed)) == ("ok", "3\n4\n")
    assert "Restored the project on this machine" in resumed["sync"]["note"]
    assert printed(await agent.run("import m, os; print(os.getcwd())")) == "/content/p\n"


async def test_a_cell_that_ran_on_a_new_machine_says_so_and_is_not_run_again(agent, colab, there):
    await colab.kernel.replace_machine()
    result = await agent.run("import m")
    assert (result["status"], "not run again" in result["sync"]["note"]) == ("error", True)
    assert colab.executed.count("import m") == 1
    again = await agent.run("import m")
    assert (again["status"], again["sync"]["sent"]) == ("ok", ["m.py"])


async def test_a_run_after_a_release_restores_the_project_first(agent, there):
    await agent.call("release_runtime")
    assert printed(await agent.run("import m; print(m.N)")) == "1\n"


async def test_the_link_survives_a_restart_whether_seen_or_not(agent, colab, here, there):
    code = "import m, os; print(m.N, os.getcwd())"
    await colab.kernel.restart()
    assert printed(await agent.run(code)) == "1 /content/p\n"
    write(here, {"m.py": b"N = 2"})
    assert printed(await agent.run(code)) == "2 /content/p\n"
    await agent.call("restart_kernel")
    result = await agent.run(code)
    assert (printed(result), "Restored" in result["sync"]["note"]) == ("2 /content/p\n", True)


@pytest.mark.parametrize("step", [1, 2, 3, 4])
async def test_a_tab_that_drops_mid_sync_runs_nothing_and_the_next_run_gets_all(
    agent, colab, here, there, step
):
    await agent.run("import m")
    original = (here / "m.py").read_bytes()
    write(here, {"a.py": b"", "m.py": b"N = 2", "z": BLOB})
    on_run(colab, step, drop)
    assert (await agent.run("ran = True"))["status"] == "lost"
    assert "ran = True" not in colab.executed
    await agent.pair(colab)
    # Going back to what was last synced must undo whatever arrived.
    write(here, {"m.py": original})
    (here / "a.py").unlink()
    result = await agent.run("print(m.N)")
    assert (printed(result), "conflicts" in result["sync"]) == ("1\n", False)
    assert contents(there) == {"m.py": original, "z": BLOB}


async def test_a_chunk_whose_answer_was_lost_is_no_conflict(agent, colab, tab, here, there):
    write(here, {"m.py": b"N = 2", "new.py": b""})
    execute = colab.kernel.execute

    async def drop_once_stored(*request):
        count = await execute(*request)
        if (there / "new.py").exists():
            colab.kernel.execute = execute
            await tab.close()
        return count

    colab.kernel.execute = drop_once_stored
    assert (await agent.run("pass"))["status"] == "lost"
    await agent.pair(colab)
    write(here, {"m.py": b"N = 3"})
    (here / "new.py").unlink()
    assert (await agent.run("pass"))["sync"] == {"deleted": ["new.py"], "sent": ["m.py"]}


async def test_a_full_disk_starts_no_run_on_old_code(agent, colab, here):
    await agent.run("pass")
    with colab.kernel.small_disk("/content/p") as disk:
        await agent.call("sync_project", localPath="p")
        write(here, {"big": BLOB, "m.py": b"N = 2"})
        assert "disk is full" in await agent.refused("run_code", code="open('ran', 'w')")
        assert "disk is full" in await agent.refused("start_job", command="touch ran")
        assert set(contents(disk)) == {"m.py"}
        (here / "big").unlink()
        assert printed(await agent.run("import m; print(m.N)")) == "2\n"


@pytest.mark.parametrize("tool", ["start_job", "run_code"])
async def test_a_run_that_is_stopped_mid_sync_never_starts(agent, colab, here, there, tool):
    write(here, {"z": BLOB})
    held, go = asyncio.Event(), asyncio.Event()

    async def hold():
        held.set()
        await go.wait()

    on_run(colab, 2, hold)
    work = {"command": "touch ran"} if tool == "start_job" else {"code": "open('ran', 'w')"}
    starting = asyncio.create_task(agent.call(tool, **work))
    await held.wait()
    (run,) = (await agent.call("get_status"))["activeRuns"]
    stopping = asyncio.create_task(agent.call("stop_run", runId=run["runId"]))
    asyncio.get_running_loop().call_later(0.2, go.set)
    assert [each["status"] for each in await asyncio.gather(starting, stopping)] == ["stopped"] * 2
    await agent.run("pass")
    assert set(contents(there)) == {"m.py", "z"}


async def test_a_job_that_a_sync_stops_still_says_where_a_conflict_went(agent, here, there):
    write(there, {"m.py": b"remote"})
    write(here, {"m.py": b"local"})
    with (here / "z.py").open("w"):
        refused = await agent.checked("start_job", command="touch ran")
    assert (refused["isError"], (there / "ran").exists()) == (True, False)
    assert refused["structuredContent"]["sync"]["conflicts"] == ["m.py"]


async def test_a_link_belongs_to_its_tab(agent, elsewhere, there):
    link = (await agent.connect(openBrowser=False, notebook="other"))["link"]
    await Tab.dial(elsewhere, *read_link(link))
    await agent.status_until(lambda status: all(n["connected"] for n in status["notebooks"]))
    result = await agent.run("x = 1", notebook="other")
    assert ("project" in str(result), users_cells(elsewhere)) == (False, ["x = 1"])
    await agent.call("sync_project", unlink=True, notebook="other")
    assert (await agent.call("get_status"))["project"]["remotePath"] == "/content/p"


async def test_a_file_that_is_being_written_starts_no_run(agent, here, there):
    with (here / "m.py").open("w"):
        assert "being written" in await agent.refused("run_code", code="import m")


async def test_a_new_process_picks_the_link_up_on_the_same_machine(
    agent, bridge, colab, tab, here, there
):
    await agent.run("from m import f")
    await tab.close()
    write(here, {"m.py": b"def f(): return 2"})
    async with bridge() as restarted:
        await restarted.pair(colab)
        assert (await restarted.call("get_status"))["earlierProject"]["remotePath"] == "/content/p"
        result = await restarted.run("f()")
    assert (printed(result), "still linked" in result["notice"]) == ("2", True)


async def test_a_new_process_on_another_machine_says_once_how_to_resume(
    agent, bridge, elsewhere, here, there
):
    await agent.call("sync_project", pull=["out/"])
    await job(agent, TRAIN)
    async with bridge() as restarted:
        await restarted.pair(elsewhere)
        assert "sync_project would resume" in (await restarted.run("pass"))["notice"]
        assert "notice" not in await restarted.run("pass")
        assert contents(elsewhere.kernel.content) == {}
        await restarted.call("sync_project", remotePath="p")
        assert printed(await job(restarted, TRAIN)) == "2\n"


async def test_a_record_of_another_version_is_not_passed_over_in_silence(
    bridge, colab, tab, there, state_home
):
    await tab.close()
    record = state_home / "colab-mcp/moved-v1.sqlite3"
    with closing(sqlite3.connect(record)) as db, db:
        db.execute("UPDATE links SET record = ?", ['{"version": 3}'])
    async with bridge() as restarted:
        await restarted.pair(colab)
        assert str(record) in (await restarted.run("pass"))["notice"]
        assert str(record) in await restarted.refused("release_runtime")
        await restarted.call("release_runtime")


async def test_a_tab_that_is_re_paired_to_another_notebook_does_not_get_the_project(
    agent, tab, elsewhere, there
):
    await agent.run("x = 1")
    await tab.close()
    await agent.pair(elsewhere)
    assert "sync_project would resume" in (await job(agent, "true"))["notice"]
    assert contents(elsewhere.kernel.content) == {}


async def test_the_same_notebook_gets_it_back_after_losing_both_tab_and_machine(
    agent, colab, tab, there
):
    await agent.run("x = 1")
    await tab.close()
    await colab.kernel.replace_machine()
    await agent.pair(colab)
    assert printed(await agent.run("import m; print(m.N)")) == "1\n"


async def test_a_drop_while_linking_again_does_not_make_the_notebook_a_stranger(
    agent, colab, there
):
    async def drop_at_the_whole_read(tool, arguments):
        if (tool, arguments) == ("get_cells", {}):
            colab.before_call = None
            await drop()

    await agent.run("x = 1")
    colab.before_call = drop_at_the_whole_read
    assert (await agent.call("sync_project"))["status"] == "lost"
    await colab.kernel.replace_machine()
    await agent.pair(colab)
    assert printed(await agent.run("import m; print(m.N)")) == "1\n"


async def test_a_large_project_syncs_through_a_page_that_limits_sizes(agent, colab, here):
    vars(colab.switches).update(largest_source=100_000, largest_output=100_000)
    write(here, {f"many/{n}.py": b"%d" % n for n in range(2000)})
    linked = await agent.call("sync_project", localPath="p", waitSeconds=99)
    assert linked["sync"]["sent"][-1] == "[... 1993 more]"
    (here / "many").rename(here / "moved")
    await agent.run("pass", waitSeconds=99)
    assert contents(colab.kernel.content / "p") | {".gitignore": b"out/\n"} == contents(here)


async def test_a_checkpoint_whose_successor_never_came_home_is_restored(agent, colab, here, there):
    await agent.call("sync_project", pull=["out/"])
    await job(agent, TRAIN)
    (there / "out/1").unlink()
    with colab.kernel.open(there / "out/2", "w"):
        assert (await job(agent, "true"))["sync"] == {"changing": ["out/2"]}
    await colab.kernel.replace_machine()
    assert printed(await job(agent, "ls out")) == "1\n"


async def test_a_result_is_restored_after_the_pull_has_changed(agent, colab, there):
    await agent.call("sync_project", pull=["vocab.json", "out/"])
    await job(agent, "echo words > vocab.json; mkdir out; touch out/1")
    left_out = (await agent.call("sync_project", pull=["out/"]))["sync"]["leftOut"]
    await colab.kernel.replace_machine()
    assert (printed(await job(agent, "cat vocab.json")), left_out) == ("words\n", [".gitignore"])


async def test_a_release_is_refused_while_a_result_cannot_come_home(agent, colab, here, there):
    await agent.call("sync_project", pull=["out/"])
    (there / "out").mkdir()
    with colab.kernel.open(there / "out/model.h5", "w"):
        assert "aren't home" in await agent.refused("release_runtime")
    (here / "out/model.h5").mkdir(parents=True)
    assert "aren't home" in await agent.refused("release_runtime")
    (here / "out/model.h5").rmdir()
    assert (await agent.call("release_runtime"))["sync"] == {"pulled": ["out/model.h5"]}


@pytest.mark.parametrize("kind", ["job", "sync"])
async def test_a_stop_does_not_wait_for_a_pull_that_is_under_way(agent, colab, here, there, kind):
    await agent.call("sync_project", pull=["out/"])
    run = await job(agent, "touch alive; trap 'rm alive' EXIT; sleep 99", waitSeconds=0)
    await until((there / "alive").exists)
    write(there, {"out/big": BLOB * 4})
    held, go, alive_at_end = asyncio.Event(), asyncio.Event(), []

    async def hold_once_begun(tool, arguments):
        if (here / "out/big").exists():
            alive_at_end.append((there / "alive").exists())
        elif (here.parent / ".colab-mcp-partial").exists():
            held.set()
            await go.wait()

    colab.before_call = hold_once_begun
    pulling = asyncio.create_task(agent.wait(run) if kind == "job" else agent.call("sync_project"))
    await held.wait()
    runs = (await agent.call("get_status"))["activeRuns"]
    (run_id,) = (each["runId"] for each in runs if each["runId"].startswith(kind))
    asyncio.get_running_loop().call_later(0.2, go.set)
    stopped = await agent.call("stop_run", runId=run_id)
    assert (stopped["status"], (await pulling)["status"]) == ("stopped", "stopped")
    assert not any(alive_at_end)
    await agent.call("stop_run", runId=run["runId"])
    while not (here / "out/big").exists():  # A sync leaves a file to the pull that is carrying it.
        await agent.call("sync_project")
    assert contents(here / "out") == {"big": BLOB * 4}


async def test_a_fresh_start_on_a_new_machine_does_not_replace_the_checkpoint(
    agent, colab, here, there
):
    await agent.call("sync_project", pull=["out/"])
    await job(agent, "mkdir out; echo 90 > out/last")
    await colab.kernel.replace_machine()
    await agent.run("!mkdir -p /content/p/out; echo 1 > /content/p/out/last")
    resumed = await job(agent, "cat out/last")
    assert (printed(resumed), resumed["sync"]["conflicts"]) == ("90\n", ["out/last"])
    assert (here / "out/last").read_bytes() == b"90\n"


async def test_a_folder_that_outlasts_its_machine_resumes_from_its_own_checkpoint(
    agent, colab, here, tmp_path
):
    await agent.call("sync_project", localPath="p", remotePath=f"{tmp_path}/kept", pull=["out/"])
    await job(agent, "mkdir out; echo 90 > out/last")
    write(tmp_path / "kept", {"out/last": b"91\n"})
    await colab.kernel.replace_machine()
    assert printed(await job(agent, "cat out/last")) == "91\n"
    assert contents(here / "out") == {"last": b"91\n"}


async def test_another_scratch_notebook_with_the_same_first_cell_does_not_get_the_project(
    agent, colab, tab, elsewhere, here
):
    colab.cells[0].source = elsewhere.cells[0].source = "!nvidia-smi"
    await agent.call("sync_project", localPath="p")
    await tab.close()
    await agent.pair(elsewhere)
    result = await job(agent, "true")
    assert ("sync" in result, "sync_project would resume" in result["notice"]) == (False, True)
