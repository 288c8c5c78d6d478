import asyncio

import psutil
import pytest

from tests.harness import Process, outcome, printed, until, users_cells
from tests.standin import Notebook, both_kernels


@both_kernels
async def test_the_limit_ends_python_and_shell_commands_and_variables_survive(process, colab):
    await process.pair(colab)
    await process.run("import os, re, subprocess, time\nserver = subprocess.Popen(['sleep', '99'])")
    for code in (
        "while True: pass",
        "time.sleep(99)",
        "re.match('(a+)+b', 'a' * 99)",
        "os.system('sleep 99')",
        "!cd . && sleep 99; true",
        "%%bash\nsleep 99",
        "import asyncio\nawait asyncio.sleep(99)",
        "try: time.sleep(99)\nexcept KeyboardInterrupt: print('saved')",
    ):
        run = await process.run(code, timeoutSeconds=0.2)
        assert (code, outcome(run)) == (code, "stopped timeout")
    assert printed(await process.run("print(server.poll())")) == "None\n"


@pytest.mark.parametrize(
    "code",
    [
        "import time\nwhile True:\n    try: time.sleep(99)\n    except: pass",
        "!trap '' INT TERM; sleep 99 & wait\n!sleep 99",
    ],
)
async def test_it_interrupts_again_until_the_cell_ends(agent, code):
    assert outcome(await agent.run(code, timeoutSeconds=0.1)) == "stopped timeout"
    assert outcome(await agent.run("pass")) == "ok"


async def test_the_limit_is_for_that_run_only(agent, colab):
    code = "import os, time\ntime.sleep(0.6 * os.path.exists('slow'))"
    run = await agent.run(code, timeoutSeconds=0.4)
    (colab.kernel.content / "slow").touch()
    assert [outcome(run), outcome(await agent.call("run_code_cell", cellId=run["runId"]))] == [
        "ok",
        "ok",
    ]
    assert psutil.Process(colab.kernel.pid).children() == []


async def test_a_limit_whose_cell_never_ran_does_not_wait_for_the_next_run(agent, colab):
    code = "import time\ntime.sleep(0.4)"

    async def refuse_the_cell(tool, arguments):
        cell = colab.cell(arguments.get("cellId"))
        colab.switches.awaits_run_anyway = bool(cell and cell.source == code)

    colab.before_call = refuse_the_cell
    run = await agent.run(code, timeoutSeconds=0.1)
    colab.before_call, colab.switches.awaits_run_anyway = None, False
    again = await agent.call("run_code_cell", cellId=run["runId"])
    assert (outcome(run), outcome(again)) == ("unconfirmed", "ok")


async def test_a_cell_whose_limit_cannot_be_set_is_not_run(agent, colab):
    colab.switches.awaits_run_anyway = True
    assert "time limit" in await agent.refused("run_code", code="x", timeoutSeconds=1, keep=False)
    assert (len(colab.cells), colab.executed) == (1, [])


async def test_in_a_batch_each_cell_has_the_limit_and_time_in_the_queue_is_free(agent, colab):
    ahead = asyncio.create_task(agent.run("import time; time.sleep(0.6)"))
    await until(lambda: colab.executed)
    for source in ("time.sleep(0.3)", "time.sleep(0.3) ", "time.sleep(99)", "pass"):
        colab.append(source)
    batch = await agent.call("run_cells", cellIndexStart=2, timeoutSeconds=0.55, keepGoing=True)
    assert list(map(outcome, batch["cells"])) == ["ok", "ok", "stopped timeout", "ok"]
    assert (outcome(await ahead), len(users_cells(colab))) == ("ok", 5)


async def test_a_jobs_limit_holds_with_no_tab_no_server_and_no_kernel(tmp_path, colab):
    async with Process.start(tmp_path) as first:
        await first.pair(colab)
        command = "setsid sleep 99 & echo $!; wait"
        job = await first.call("start_job", command=command, timeoutSeconds=1.5, waitSeconds=0.7)
    await colab.kernel.restart()
    await until(lambda: list(colab.kernel.home.glob(".colab-mcp/jobs/*/exit")))
    async with Process.start(tmp_path) as second:
        await second.pair(colab)
        ended = await second.wait(job)
    pid = int(printed(ended))
    assert outcome(ended) == "stopped timeout"
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


async def test_a_shell_command_that_asks_a_question_is_said_to_wait_for_typing(agent):
    run = await agent.run("!read -p 'Proceed (Y/n)? ' answer", waitSeconds=0)
    while not printed(run):
        run = await agent.wait(run, waitSeconds=0.2)
    assert "waiting for typing" in run["note"]
    assert "Stop in the tab" in await agent.refused("get_runtime_info")


async def test_a_limit_that_a_restart_took_away_is_told(agent, colab):
    code = "import time; time.sleep(0.3)"

    async def restart_before_the_cell(tool, arguments):
        if tool == "run_code_cell" and colab.cell(arguments["cellId"]).source == code:
            await colab.kernel.restart()

    colab.before_call = restart_before_the_cell
    run = await agent.run(code, timeoutSeconds=0.1)
    assert (outcome(run), "time limit may not have held" in run["note"]) == ("ok", True)


async def test_a_limit_that_had_to_insist_leaves_no_tracing_on(agent):
    insist = "os.kill(os.getpid(), signal.SIGRTMIN + 9); time.sleep(9)"
    await agent.run(f"import os, signal, sys, time\n{insist}", timeoutSeconds=9)
    assert printed(await agent.run("print(sys.gettrace())")) == "None\n"


async def test_the_limit_gets_past_a_script_that_catches_every_interrupt(agent):
    loop = "while True:\n    try: time.sleep(1)\n    except KeyboardInterrupt: pass"
    await agent.run(f"%%writefile stubborn.py\nimport time\n{loop}")
    assert outcome(await agent.run("%run stubborn.py", timeoutSeconds=0.3)) == "stopped timeout"


async def test_a_step_of_another_tabs_leaves_the_limit_set(unpaired, colab):
    other, code = Notebook(colab.kernel, seed=1), "import time; time.sleep(20)"
    await unpaired.pair(colab, "a")
    await unpaired.pair(other, "b")

    async def step_in(tool, arguments):
        if tool == "run_code_cell" and colab.cell(arguments["cellId"]).source == code:
            await unpaired.call("get_runtime_info", notebook="b")

    colab.before_call = step_in
    run = await unpaired.run(code, notebook="a", timeoutSeconds=0.3)
    await other.close()
    assert outcome(run) == "stopped timeout"
