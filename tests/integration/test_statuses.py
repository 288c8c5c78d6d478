"""Every status is true, on Colab's kind of kernel and on a plain one."""

import asyncio
import json
import random

import pytest

from colab_mcp.application.runs import sending, watching
from colab_mcp.domain.cells import stream
from tests.harness import Process, outcome, printed, until, users_cells
from tests.standin import Notebook, both_kernels

UNTIL_GO = "import os, time\nprint('begun')\nwhile not os.path.exists('go'): time.sleep(0.02)"
DIES = "import os, time\nprint('a', flush=True); time.sleep(0.05); os._exit(1)"


@both_kernels
async def test_each_way_to_fail_without_an_exception_has_its_cause(process, colab):
    await process.pair(colab)
    table = [
        ("# notes\n%%writefile a.py\nx = 1", "error usage"),
        ("import sys; print('UsageError: not really', file=sys.stderr)", "ok"),
        ("%nonsense", "error usage"),
        ("print('UsageError: no\\n^C\\nProcess is interrupted.')", "ok"),
        ("!exit 3", "error shell 3"),
        ("if False:\n    !exit 4", "ok"),
        ("if True:\n    !exit 3", "error shell 3"),
        ("assert _exit_code == 3", "ok"),
        ("!exit 5\n!true", "ok"),
        ("!true\n!exit 5\nprint('went on')", "error shell 5"),
        ("!exec python -c 'import os; os.kill(os.getpid(), 9)'", "error shell -9"),
        ("%%capture\n!exit 6", "error shell 6"),
        ("def fetch():\n    !exit 7", "ok"),
        ("fetch()", "error shell 7"),
        ("%%bash\necho Process is interrupted.", "ok"),
        ("%%bash\nexit 1", "error"),
        ("%cd nowhere", "error usage"),
        ("%%script no-such-program\n1", "error usage"),
        (DIES, "error kernel_died"),
        ("import os; os._exit(1)", "error kernel_died"),
        ("!true", "ok"),
    ]
    assert [(code, outcome(await process.run(code))) for code, _ in table] == table
    assert [cell.source for cell in colab.cells[1:]] == [code for code, _ in table]


@both_kernels
@pytest.mark.parametrize(
    ("theirs", "ours", "expected"),
    [
        ("!exit 3", "if False:\n    !exit 3", "ok"),
        ("!exit 3", "if True:\n    !exit 3", "error shell 3"),
        ("%nonsense", "import sys; print('UsageError: x', file=sys.stderr)", "ok"),
        ("pass", "%nonsense", "error usage"),
        ("pass", DIES, "error kernel_died"),
    ],
)
async def test_the_first_cell_is_not_judged_by_the_users_earlier_one(
    agent, colab, theirs, ours, expected
):
    await colab.execute(colab.append(theirs))
    assert outcome(await agent.run(ours)) == expected


@both_kernels
async def test_an_ordinary_cell_costs_no_extra_cell(agent, colab):
    cells = ["x = 1", "print(x)", "x", "%%time\nx = 2", "%%writefile a.py\n!ls", "1 / 0"]
    for code in cells:
        await agent.run(code)
    await agent.call("run_code_cell", cellId=colab.cells[1].id)
    await agent.call("run_cells", cellIndexEnd=3)
    assert colab.executed == [*cells, cells[0], *cells[:3]]
    assert "help()" in (await agent.run("len?"))["note"]


@both_kernels
@pytest.mark.parametrize(
    "code",
    [
        "!touch begun; sleep 60",
        "!touch begun; sleep 60\n!echo the next line runs",
        "!trap 'exit 0' INT; touch begun; sleep 60",
        "%%bash\ntouch begun; sleep 60",
    ],
)
async def test_stop_in_the_tab_is_stopped_whatever_swallows_it(agent, colab, code):
    running = asyncio.create_task(agent.run(code))
    await until((colab.kernel.root / "machine1/content/begun").exists)
    await asyncio.sleep(0.1)  # IPython can't take an interrupt while it starts the command.
    await colab.kernel.interrupt()
    assert outcome(await running) == "stopped"


@pytest.mark.parametrize(
    "switches",
    [
        {"when_busy": "empty"},
        {"when_busy": "empty_then_run"},
        {"rerun_clears_count": False},
        {"when_kernel_dies": "silence"},
        {"live_outputs": False},
    ],
    ids=str,
)
async def test_a_death_is_found_however_the_page_takes_it(agent, colab, switches, monkeypatch):
    for module in (sending, watching):
        monkeypatch.setattr(module, "QUIET_SECONDS", 0.3)
    run = await agent.run("x = 1")
    vars(colab.switches).update(switches)
    colab.kernel.restart_delay = 0.3
    await agent.call("update_cell", cellId=run["runId"], content=DIES)
    died = await agent.call("run_code_cell", cellId=run["runId"])
    assert (outcome(died), printed(died)) == ("error kernel_died", "a\n")
    assert outcome(await agent.run("pass")) == "ok"
    assert (users_cells(colab), len(colab.cells)) == (["x = 1", DIES, "pass"], 3)


@both_kernels
@pytest.mark.parametrize("has_met", [False, True])
@pytest.mark.parametrize(
    ("change", "says"), [("restart", "files and packages stay"), ("replace_machine", "replaced")]
)
async def test_a_name_error_says_what_became_of_the_variables(agent, colab, has_met, change, says):
    if has_met:
        await agent.call("get_runtime_info")
    await agent.run("x = 1")
    assert "notice" not in await agent.run("typo")
    await getattr(colab.kernel, change)()
    for _ in range(9 * has_met):  # The user's own cells take the count past where it was.
        await colab.execute(colab.append("pass"))
    assert says in (await agent.run("x"))["notice"]
    assert "notice" not in await agent.run("x")


async def test_a_restart_is_told_by_the_next_cell_even_if_that_goes_well(agent, colab):
    await agent.run("pass")
    await colab.kernel.restart()
    assert "variables" in (await agent.run("pass"))["notice"]


async def test_a_silent_cell_that_gets_its_old_count_again_is_ok(agent, colab):
    colab.switches.rerun_clears_count = False
    run = await agent.run("x = 1")
    await colab.kernel.restart()
    assert outcome(await agent.call("run_code_cell", cellId=run["runId"])) == "ok"
    assert colab.cell(run["runId"]).count == 1


async def test_a_run_that_the_page_never_answers_ends_and_the_queue_moves(agent, colab):
    colab.switches.answers_runs = False
    first = await agent.run("print(1)", waitSeconds=0)
    assert printed(await agent.run("print(2)")) == "2\n"
    assert outcome(await agent.wait(first)) == "ok"


@pytest.mark.parametrize("failure", ["1 / 0", "!exit 2"])
async def test_a_wait_gives_the_users_later_run_of_the_cell(agent, colab, failure):
    run = await agent.run(f"import os\nif os.path.exists('again'):\n    {failure}")
    (colab.kernel.content / "again").touch()
    await colab.execute(colab.cell(run["runId"]))
    assert (run["status"], (await agent.wait(run))["status"]) == ("ok", "error")


@both_kernels
@pytest.mark.parametrize("when_busy", ["block", "empty", "empty_then_run"])
async def test_running_a_cell_that_the_user_started_joins_that_run(agent, colab, when_busy):
    await agent.run("pass")
    colab.switches.when_busy = when_busy
    colab.spawn(colab.execute(cell := colab.append(UNTIL_GO)))
    await until(lambda: cell.outputs)
    joined = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0.3)
    assert (joined["status"], printed(joined)) == ("running", "begun\n")
    (colab.kernel.content / "go").touch()
    ended = await agent.wait(joined)
    assert (outcome(ended), "not run again" in ended["note"]) == ("ok", True)
    assert colab.executed.count(UNTIL_GO) == 1


async def test_a_cell_that_was_edited_under_the_users_run_runs_its_new_source(agent, colab):
    colab.spawn(colab.execute(cell := colab.append(UNTIL_GO)))
    await until(lambda: cell.outputs)
    await agent.call("get_cells")
    await agent.call("update_cell", cellId=cell.id, content="print('new')")
    run = await agent.call("run_code_cell", cellId=cell.id, waitSeconds=0.3)
    (colab.kernel.content / "go").touch()
    await agent.wait(run)
    assert users_cells(colab) == [UNTIL_GO, "print('new')"]


@pytest.mark.parametrize("clears_count", [True, False])
async def test_a_new_process_joins_a_silent_cell_that_the_last_one_started(
    tmp_path, colab, clears_count
):
    silent = UNTIL_GO.replace("print('begun')", "open('begun', 'w').close()")
    colab.switches.rerun_clears_count = clears_count
    cell = colab.append(silent, count=7)
    async with Process.start(tmp_path) as first:
        await first.pair(colab)
        await first.call("run_code_cell", cellId=cell.id, waitSeconds=0)
        await until((colab.kernel.root / "machine1/content/begun").exists)
    async with Process.start(tmp_path) as second:
        await second.pair(colab)
        joined = await second.call("run_code_cell", cellId=cell.id, waitSeconds=0.3)
        (colab.kernel.content / "go").touch()
        assert (joined["status"], outcome(await second.wait(joined))) == ("running", "ok")
    assert users_cells(colab) == [silent]


async def test_saved_outputs_with_no_count_are_idle(agent, colab):
    cells = [colab.append(f"print({n})", outputs=[stream("saved\n")]) for n in range(4)]
    idle = await agent.call("wait_for_run", runId=cells[0].id)
    assert (idle["status"], "not running" in idle["note"]) == ("unconfirmed", True)
    assert (await agent.call("get_status"))["activeRuns"] == []
    assert printed(await agent.call("run_code_cell", cellId=cells[0].id)) == "0\n"
    colab.executed.clear()
    assert outcome(await agent.call("run_cells", fromCellId=cells[1].id)) == "ok"
    assert colab.executed[1:] == ["print(1)", "print(2)", "print(3)"]


async def test_saved_outputs_behind_run_anyway_are_not_called_running(agent, colab):
    colab.switches.awaits_run_anyway = True
    cell = colab.append("print(1)", outputs=[stream("saved\n")])
    for tool, argument in (("wait_for_run", "runId"), ("run_code_cell", "cellId")):
        run = await agent.call(tool, **{argument: cell.id}, waitSeconds=0.2)
        assert (run["status"], "Run anyway" in run["note"]) == ("unconfirmed", True)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("run_code", {"code": "!echo ran >> marks; until [ -e go ]; do sleep .02; done"}),
        ("start_job", {"command": "echo ran >> marks; until [ -e go ]; do sleep .02; done"}),
    ],
)
async def test_a_cancelled_call_that_is_sent_again_joins_the_first(process, colab, tool, arguments):
    await process.pair(colab)
    marks = colab.kernel.root / "machine1/content/marks"
    cancelled = asyncio.create_task(process.call(tool, **arguments))
    await until(marks.exists)
    cancelled.cancel()
    await asyncio.wait([cancelled])
    again = await process.call(tool, **arguments, waitSeconds=0)
    (colab.kernel.content / "go").touch()
    assert "not started again" in again["note"]
    assert (outcome(await process.wait(again))[:2], marks.read_text()) == ("ok", "ran\n")
    await process.call(tool, **arguments)
    assert marks.read_text() == "ran\nran\n"


@pytest.mark.parametrize(
    ("failure", "expected"),
    [("!exit 3", "error shell 3"), ("%nonsense", "error usage"), (DIES, "error kernel_died")],
)
async def test_run_cells_stops_at_each_failure_unless_it_keeps_going(
    agent, colab, failure, expected
):
    for source in (failure, "print('publish')"):
        colab.append(source)
    batch = await agent.call("run_cells", cellIndexStart=1)
    assert [outcome(batch), *map(outcome, batch["cells"])] == [expected, expected, "notRun"]
    batch = await agent.call("run_cells", cellIndexStart=1, keepGoing=True)
    assert [outcome(batch), *map(outcome, batch["cells"])] == ["error", expected, "ok"]


async def test_a_cell_that_releases_the_machine_starts_no_other(agent, colab):
    await agent.run("!true\nfrom google.colab import runtime\nruntime.unassign()")
    assert colab.kernel.machines == 1


@both_kernels
async def test_our_code_survives_what_users_do_to_a_kernel(agent, colab, workspace):
    job = await agent.call("start_job", command="echo before")
    await colab.kernel.restart()
    for name in ("secrets", "json", "select", "fcntl", "signal", "platform", "sqlite3"):
        (colab.kernel.content / f"{name}.py").write_text("raise SystemExit('the users file')")
    await agent.run(
        "import os, sys\nexec = print = open_ = None\nos.environ['HOME'] = os.getcwd()\n"
        "sys.stdout = sys.stderr = open('their.log', 'w', buffering=1)"
    )
    info = await agent.call("get_runtime_info")
    assert ("notice" in info, info["jobs"][0]["runId"]) == (False, job["runId"])
    assert printed(await agent.call("start_job", command="echo ${MPLBACKEND:-none}")) == "none\n"
    assert outcome(await agent.run("while True: pass", timeoutSeconds=0.1)) == "stopped timeout"
    await agent.run("os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')")
    (workspace / "a").write_text("a")
    assert "made again" in (await agent.call("upload_files", localPath="a"))["notice"]
    assert printed(await agent.call("start_job", command="cat a")) == "a"
    assert (await agent.call("release_runtime"))["status"] == "requested"


async def test_our_code_writes_nothing_to_a_redirected_stdout(agent, colab):
    await agent.run("import sys\nsys.stdout = sys.stderr = open('their.log', 'w', buffering=1)")
    await agent.call("start_job", command="echo a")
    await agent.run("!exit 1")
    assert (colab.kernel.content / "their.log").read_text() == ""


async def test_our_code_imports_nothing_that_a_users_file_could_stand_in_for(agent, workspace):
    await agent.run("import sys\nbefore = set(sys.modules)")
    (workspace / "a").write_text("a")
    await agent.call("upload_files", localPath="a")
    await agent.call("download_files", remotePath="a", localPath="b")
    await agent.call("get_runtime_info")
    new = await agent.run("print({name.split('.')[0] for name in set(sys.modules) - before})")
    assert printed(new) == "{'_colab_mcp'}\n"


@both_kernels
async def test_an_upload_stays_out_of_the_histories_and_the_users_cells_stay_in(
    agent, colab, workspace
):
    await agent.run("first = 1")
    (workspace / "blob").write_bytes(random.Random(0).randbytes(2 * 2**20))
    await agent.call("upload_files", localPath="blob")
    measure = """
import json, linecache
manager = get_ipython().history_manager
manager.writeout_cache()
kept = [In, manager.input_hist_raw, getattr(manager, '_input_hist_cells', In), _i, _ii, _iii]
kept += [v for n, v in globals().items() if n[:2] == '_i'] + [*linecache._ipython_cache.values()]
on_disk = [row[2] for row in manager.get_range_by_str('~1/1-99')] + [*manager.search('*')]
print(json.dumps([len(repr(kept)), 'temporary ' + 'cell' in repr(kept + on_disk), In[1]]))"""
    size, has_ours, first = json.loads(printed(await agent.run(measure)))
    database = sum(file.stat().st_size for file in colab.kernel.home.rglob("history.sqlite*"))
    assert (has_ours, first) == (False, "first = 1")
    assert 0 < database < size + database < 2 * 2**20 / 10


async def test_releasing_one_notebooks_machine_says_nothing_of_anothers_job(
    unpaired, colab, tmp_path
):
    other = Notebook(type(colab.kernel)(tmp_path / "other"), seed=1)
    try:
        async with Process.start(tmp_path) as earlier:
            await earlier.pair(other)
            job = await earlier.call("start_job", command="sleep 99", waitSeconds=0)
        tab = await unpaired.pair(colab)
        await unpaired.call("release_runtime")
        await tab.close()
        await unpaired.pair(other)
        assert "runtimeReleased" not in await unpaired.call("get_status")
        assert (await unpaired.wait(job, waitSeconds=0.1))["status"] == "running"
        assert (await unpaired.call("stop_run", runId=job["runId"]))["status"] == "stopped"
    finally:
        await other.close()
        await other.kernel.close()
