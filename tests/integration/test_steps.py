"""The bridge's own steps on a kernel that is silent, shared, not Linux's or not Python's."""

import asyncio

import pytest

from tests.harness import Process, outcome, printed, until, users_cells, write
from tests.standin import Notebook

NOT_LINUX = """import builtins, os, signal, sys
sys.platform, sys.modules["fcntl"] = "win32", None
del signal.SIGRTMIN, os.register_at_fork
def without_proc(function):
    def call(path=".", *rest, **options):
        if str(path).startswith("/proc"):
            raise FileNotFoundError(path)
        return function(path, *rest, **options)
    return call
import io
builtins.open = io.open = without_proc(io.open)
os.listdir, os.readlink = without_proc(os.listdir), without_proc(os.readlink)"""


def lose_steps(colab, how_many=None):
    """The page takes runs of the bridge's cell, and neither runs nor answers them."""
    lost = []

    async def swallow(tool, arguments):
        cell = colab.cell(arguments.get("cellId"))
        is_step = tool == "run_code_cell" and cell and cell.source.startswith("# colab-mcp")
        if is_step and len(lost) != how_many:
            lost.append(cell)
            await asyncio.Event().wait()

    colab.before_call = swallow
    return lost


@pytest.mark.timings(step=2)
async def test_a_first_step_that_is_lost_is_asked_again(agent, colab):
    lost = lose_steps(colab, 1)
    assert (outcome(await agent.run("!exit 3")), len(lost)) == ("error shell 3", 1)


@pytest.mark.timings(step=1.5)
async def test_a_question_that_is_never_answered_ends_and_the_queue_moves(agent, colab):
    await agent.run("pass")
    await colab.execute(colab.append("the_users = 1"))
    lose_steps(colab)
    run = await agent.run("x = 1")
    colab.before_call = None
    assert [outcome(run), outcome(await agent.wait(run))] == ["unconfirmed", "ok"]


@pytest.mark.timings(grace=0.2)
@pytest.mark.parametrize(
    ("step", "status"),
    [("greeting", "stopped"), ("limit", "stopped"), ("question", "unconfirmed"), ("pull", "ok")],
)
@pytest.mark.parametrize("tool", ["run_code_cell", "run_cells"])
async def test_stop_run_frees_the_queue_from_a_step(agent, colab, workspace, tool, step, status):
    if step == "pull":
        write(workspace / "p", {"m.py": b""})
        await agent.call("sync_project", localPath="p", pull=["out/"])
    if step != "greeting":
        await agent.run("pass")
    if step == "question":
        await colab.execute(colab.append("the_users = 1"))
    cell, lost = colab.append("x = 1"), lose_steps(colab)
    arguments = {"cellId" if tool == "run_code_cell" else "fromCellId": cell.id}
    limit = 99 if step == "limit" else None
    run = await agent.call(tool, **arguments, timeoutSeconds=limit, waitSeconds=0)
    await until(lambda: lost)
    colab.before_call = None
    await agent.call("stop_run", runId=run["runId"])
    assert printed(await agent.run("print(2)", waitSeconds=15)) == "2\n"
    assert outcome(await agent.wait(run)) in (status, "ok" if step == "question" else status)
    assert users_cells(colab).count("x = 1") == (status != "stopped")


async def test_a_page_that_answers_no_run_and_shuffles_calls_works(agent, colab, workspace):
    colab.switches.answers_runs, colab.switches.shuffles_calls = False, True
    write(workspace / "p", {"m.py": b""})
    assert outcome(await agent.call("sync_project", localPath="p", pull=["out/"])) == "ok"
    for number in "123":
        write(workspace / "p", {"m.py": f"print({number})".encode()})
        assert printed(await agent.run("%run m.py", timeoutSeconds=99)) == f"{number}\n"


@pytest.fixture
async def two(tmp_path, colab):
    """Two processes, each with a notebook of its own, on one kernel."""
    second = Notebook(colab.kernel, colab.switches, seed=1)
    async with Process.start(tmp_path / "a") as a, Process.start(tmp_path / "b") as b:
        for each, notebook in ((a, colab), (b, second)):
            await each.pair(notebook)
            await each.call("get_runtime_info")
        yield a, b
    await second.close()


@pytest.mark.parametrize("when_busy", ["block", "empty", "empty_then_run", "old_outputs"])
async def test_two_processes_on_one_kernel_take_turns(two, colab, when_busy):
    async def work(agent, name):
        for number in range(5):
            write(agent.folder / "workspace", {f"{name}{number}": b"x"})
            await agent.call("get_runtime_info")
            assert outcome(await agent.call("upload_files", localPath=f"{name}{number}")) == "ok"
            source = f"!exit {number}  # {name}"
            run = await agent.run(source)
            runs = sum(each.source == source for each in colab.kernel.executions)
            # A page that turns a cell away may be running it later, so it isn't sent again.
            ended = f"error shell {number}" if number else "ok"
            assert (outcome(run), runs) in [(ended, 1), ("unconfirmed", 0)]
            assert runs or when_busy != "block"

    colab.switches.when_busy = when_busy
    await asyncio.gather(*map(work, two, "ab"))


async def test_each_process_keeps_its_own_time_limit(two, colab):
    theirs = []

    async def let_the_other_in(tool, arguments):
        if tool == "run_code_cell" and "sleep" in colab.cell(arguments["cellId"]).source:
            theirs.append(await two[1].run("pass", timeoutSeconds=99))

    colab.before_call = let_the_other_in
    run = await two[0].run("import time; time.sleep(20)", timeoutSeconds=0.1)
    assert list(map(outcome, [run, *theirs])) == ["stopped timeout", "ok"]


async def test_off_linux_cells_work_and_machine_tools_say_why_they_do_not(agent, colab, workspace):
    await colab.execute(colab.append(NOT_LINUX))
    assert colab.kernel.executions[-1].error is None
    table = [("x = 1", "ok"), ("1 / 0", "error"), ("%nonsense", "error usage")]
    assert [(code, outcome(await agent.run(code))) for code, _ in table] == table
    await colab.execute(colab.append("pass"))
    assert outcome(await agent.run("x")) == "ok"
    assert "x" in str(await agent.call("get_variables"))
    write(workspace, {"p/a": b""})
    for tool, arguments in {
        "get_runtime_info": {},
        "restart_kernel": {},
        "release_runtime": {},
        "start_job": {"command": "true"},
        "upload_files": {"localPath": "p"},
        "download_files": {"remotePath": "a"},
        "sync_project": {"localPath": "p"},
        "run_code": {"code": "x", "timeoutSeconds": 9},
    }.items():
        assert "needs Linux" in await agent.refused(tool, **arguments), tool
    assert outcome(await agent.run("x")) == "ok"


@pytest.mark.parametrize("is_new_process", [True, False])
async def test_a_link_blocks_no_cell_on_a_kernel_that_cannot_run_our_code(
    bridge, colab, canned, workspace, is_new_process
):
    async def try_cells(agent):
        await agent.pair(canned)
        for _ in range(2):
            run = await agent.run("print(1)")
            assert (outcome(run), printed(run)) == ("ok", "print(1)")
        assert outcome(await agent.call("run_cells")) == "ok"
        assert "needs IPython" in await agent.refused("get_runtime_info")
        assert outcome(await agent.run("print(1)")) == "ok"

    write(workspace / "p", {"m.py": b""})
    async with bridge() as agent:
        tab = await agent.pair(colab)
        await agent.call("sync_project", localPath="p", pull=["out/"])
        write(workspace / "p", {"m.py": b"edited"})
        await tab.close()
        if not is_new_process:
            await try_cells(agent)
    if is_new_process:
        async with bridge() as agent:
            await try_cells(agent)


@pytest.mark.timings(fetch=0.1)
@pytest.mark.parametrize("tool", ["start_job", "run_code"])
async def test_an_end_is_told_at_once_and_the_next_wait_is_for_a_slow_pull(
    agent, colab, workspace, tool
):
    write(workspace / "p", {"m.py": b""})
    await agent.call("sync_project", localPath="p", pull=["out/"])
    command = "mkdir out; head -c 2000000 /dev/urandom > a; mv a out"
    arguments = {"command": command} if tool == "start_job" else {"code": f"!{command}"}
    colab.switches.bytes_per_second = 400_000
    run = await agent.call(tool, **arguments)
    assert (run["status"], "on their way home" in run["note"]) == ("ok", True)
    assert not (workspace / "p/out/a").exists()
    assert "python" in await agent.call("get_runtime_info")
    colab.switches.bytes_per_second = None
    assert (await agent.wait(run))["status"] == "ok"
    assert (workspace / "p/out/a").stat().st_size == 2_000_000


async def test_a_kernel_that_dies_under_a_step_is_not_taken_for_another_language(agent, workspace):
    write(workspace, {"a": b"old"})
    await agent.call("sync_project")
    await agent.run(
        "import os, time\ndef dies(_): print('epoch 3', flush=True); time.sleep(0.1); os._exit(1)\n"
        "get_ipython().events.register('pre_run_cell', dies)"
    )
    await agent.raw("get_runtime_info")
    write(workspace, {"a": b"newer"})
    assert printed(await agent.run("!cat a")) == "newer"
