"""Every status is true, on Colab's kind of kernel and on a plain one."""

import asyncio

import pytest

from tests.harness import (
    LOSES_ITS_FOLDER,
    UNTIL_GO,
    Process,
    go,
    outcome,
    printed,
    until,
    users_cells,
)
from tests.standin import Notebook, both_kernels
from tests.standin.kernel import INSTALLED_FLAVOURS
from tests.standin.notebook import DropSocket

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
        ("!false | head -1", "ok"),
        ("import os; assert (os.system('exit 3'), os.system('kill $$')) == (768, 15)", "ok"),
        ("def f(code):\n    !exit {code}\nf(4)", "error shell 4"),
        ("def fetch():\n    !exit 7", "ok"),
        ("fetch()", "error shell 7"),
        ("%%bash\necho Process is interrupted.", "ok"),
        ("%%bash\nexit 1", "error"),
        ("import sys; sys.stderr.write('50%|#  |\\r')\n%nonsense", "error usage"),
        ("%%capture\n%nonsense", "error usage"),
        ("files = !exit 3", "error shell 3"),
        ("!exit 3\nfiles = !true", "ok"),
        ("files = !exit 3\n!true", "ok"),
        ("def f(word):\n    said = !echo {word}\n    return said\nassert f('a') == ['a']", "ok"),
        ("%cd nowhere", "error usage"),
        ("cd nowhere", "error usage"),
        ("%%capture\n%cd nowhere", "error usage"),
        ("%%capture\n%cd .", "ok"),
        ("%%capture\n%%script nosuch\nx", "error usage"),
        ("%%prun\nraise SystemExit(2)", "error usage"),
        ("!exit 2\n%reset -f", "error shell 2"),
        ("%reset -f\n!true", "ok"),
        ("%%time\n# notes\n%%writefile a.py\nx = 1", "error usage"),
        ("%%time\n!true", "ok"),
        ("said = {}\nsaid['a'] = !exit 3", "error shell 3"),
        ("%%capture\nls nowhere", "error shell 2"),
        ("%%capture\ncd nowhere", "error usage"),
        ("%cd -q nowhere", "error usage"),
        ("%cd nowhere\nprint('a' * 30_000)", "error usage"),
        ("%%capture\n%cd nowhere\nprint('a' * 30_000)", "error usage"),
        ("%%script no-such-program\n1", "error usage"),
        (
            "%%writefile steps.py\ndef run(command): get_ipython().system(command)",
            "ok",
        ),
        ("import steps; steps.run('exit 8')", "error shell 8"),
        ("steps.run('true')", "ok"),
        ("%alias fail exit 9", "ok"),
        ("fail", "error shell 9"),
        ("get_ipython().run_line_magic('pip', 'no-such-command')", "error shell 1"),
        ("from IPython.display import clear_output\n!exit 3\nclear_output()", "error shell 3"),
        ("%cd nowhere\n!true\nclear_output()", "error usage"),
        ("print('entering', end=' ')\nget_ipython().run_line_magic('cd', 'no')", "error usage"),
        ("%cd .\nprint(OSError(2, 'No such file', 'a'))\n!pwd", "ok"),
        ("import os, pickle; assert pickle.loads(pickle.dumps(os.system))('true') == 0", "ok"),
        ("%%writefile bad.py\n1 / 0", "ok"),
        ("%run bad.py\nclear_output()", "error"),
        ("%time 1 / 0\nclear_output()", "error"),
        ("get_ipython().run_cell('x = 1', store_history=True)\n!exit 3", "error shell 3"),
        ("import asyncio; await asyncio.sleep(0)\n!exit 3", "error shell 3"),
        ("get_ipython().events.register('post_run_cell', lambda _: 1 / 0)", "ok"),
        ("!exit 3", "error shell 3"),
        ("1 / 0", "error"),
        ("get_ipython().events.callbacks['post_run_cell'].pop();", "ok"),
        ("get_ipython()._showtraceback = print", "ok"),
        ("%run bad.py", "error"),
        ("1 / 0", "error"),
        ("for hooks in get_ipython().events.callbacks.values(): hooks.clear()", "ok"),
        ("!exit 3", "error shell 3"),
        (DIES, "error kernel_died"),
        ("import os; os._exit(1)", "error kernel_died"),
        ("!true", "ok"),
    ]
    assert [(code, outcome(await process.run(code))) for code, _ in table] == table
    assert [cell.source for cell in colab.cells[1:]] == [code for code, _ in table]


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/sh", None])
async def test_a_pipe_that_only_passes_output_on_hides_no_failure(agent, shell):
    await agent.run(f"%env SHELL={shell}" if shell else "import os; os.environ.pop('SHELL', 0)")
    table = [
        ("!(exit 3) |& tee log | tail -n 5  # why", "error shell 3"),
        ("said = !(exit 4) | tail -1", "error shell 4"),
        ("!ls | head -1; false 'q|v' $(ls | wc -l) | stdbuf -oL tee>log", "error shell 1"),
        ("!echo yes | false --lora 'q|head' --amp yes | tee log", "error shell 1"),
        ("!false --resume $(ls -t | head -n 1) 2>&1 | tee log", "error shell 1"),
        ("!true\n%timeit -n1 -r1 !false", "error shell 1"),
        ("!false | tee log || true", "ok"),
        ("!false | tee log; true", "ok"),
        ("!true | tee /nowhere/log", "error shell 1"),
        ("!yes | head -1 | tail -1", "ok"),
        ("!(false | tee log) && true", "error shell 1"),
        ("def f(word):\n    said = !echo {word} | tail\n    assert said == ['a']\nf('a')", "ok"),
    ]
    assert [(code, outcome(await agent.run(code))) for code, _ in table] == table
    killed = await agent.run("!sh -c 'kill -9 $$' 2>&1 | tee log")
    assert outcome(killed) in ("error shell 137", "error shell -9")  # The latter from IPython 9.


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
async def test_after_a_kernels_first_a_cell_costs_no_extra_cell_and_gains_no_output(agent, colab):
    cells = ["x = 1", "print(x)", "x", "%%time\nx = 2", "%%writefile a.py\n!ls", "1 / 0"]
    cells += ["!true", "files = !true", "!exit 3", "%nonsense"]
    for code in cells:
        await agent.run(code)
    await agent.call("run_code_cell", cellId=colab.cells[1].id)
    await agent.call("run_cells", cellIndexEnd=3)
    assert colab.executed[1:] == [*cells, cells[0], *cells[:3]]
    told = [cell.source for cell in colab.cells if "colab-mcp" in str(cell.outputs)]
    assert told == ["!exit 3", "%nonsense"]
    assert "help()" in (await agent.run("len?"))["note"]


@both_kernels
@pytest.mark.parametrize(
    "code",
    [
        "!touch begun; sleep 60",
        "!touch begun; sleep 60\n!echo the next line runs",
        "!trap 'exit 0' INT; touch begun; sleep 60",
        "%%bash\ntouch begun; sleep 60",
        "import os; os.system('touch begun; sleep 60')",
        "import os; os.system(\"trap 'exit 0' INT; touch begun; sleep 60\")",
        "get_ipython().events.register('post_run_cell', lambda _: 1 / 0)\n"
        "import time; open('begun', 'w').close(); time.sleep(60)",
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
@pytest.mark.timings(quiet=0.3)
async def test_a_death_is_found_however_the_page_takes_it(agent, colab, switches):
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


CATCHES_STOP = """import time
try:
    print('begun', flush=True)
    time.sleep(60)
except KeyboardInterrupt:
    print('saved')"""


@both_kernels
async def test_a_stop_that_a_training_loop_catches_is_stopped_and_ends_any_batch(agent, colab):
    cell, _ = colab.append(CATCHES_STOP), colab.append("print('publish')")
    batch = await agent.call("run_cells", cellIndexStart=1, keepGoing=True, waitSeconds=0)
    await until(lambda: cell.outputs)
    await colab.press_stop()
    batch = await agent.wait(batch)
    assert [outcome(batch), *map(outcome, batch["cells"])] == ["stopped", "stopped", "notRun"]


@both_kernels
async def test_a_stop_that_lands_before_the_cells_code_is_stopped(agent):
    await agent.run("""def interrupt(lines):
    if lines[0].startswith('never'): raise KeyboardInterrupt
    return lines
get_ipython().input_transformers_cleanup.append(interrupt)""")
    assert [outcome(await agent.run(code)) for code in ("never = 1", "pass")] == ["stopped", "ok"]


@pytest.mark.parametrize("sends_id", [True, False])
async def test_a_saved_count_is_not_judged_by_another_cell_with_that_count(agent, colab, sends_id):
    colab.switches.sends_cell_id = sends_id
    ours = colab.cell((await agent.run("x = 1"))["runId"])
    saved = colab.append("!exit 3", count=ours.count)
    assert outcome(await agent.wait({"runId": saved.id})) == "unconfirmed"


async def test_a_cell_that_ran_before_the_hooks_is_unconfirmed_and_the_next_is_judged(agent, colab):
    await agent.run("pass")
    await colab.kernel.replace_machine()
    assert [outcome(await agent.run("!exit 3")) for _ in "12"] == ["unconfirmed", "error shell 3"]


async def test_releasing_one_notebooks_machine_says_nothing_of_anothers_job(
    unpaired, colab, tmp_path
):
    other = Notebook(type(colab.kernel)(tmp_path / "other"), seed=1)
    try:
        async with Process.start(tmp_path / "earlier") as earlier:
            await earlier.pair(other)
            job = await earlier.call("start_job", command="touch begun; sleep 99", waitSeconds=0)
            await until((other.kernel.root / "machine1/content/begun").exists)
        tab = await unpaired.pair(colab)
        await unpaired.call("release_runtime")
        await tab.close()
        await unpaired.pair(other)
        assert "runtimeReleased" not in await unpaired.call("get_status")
        assert (await unpaired.wait(job, waitSeconds=3))["status"] == "running"
        assert (await unpaired.call("stop_run", runId=job["runId"]))["status"] == "stopped"
    finally:
        await other.close()
        await other.kernel.close()


async def test_a_shell_function_that_the_user_defined_is_judged(agent, colab):
    await colab.execute(colab.append("def train():\n    !exit 9"))
    await agent.call("get_cells")
    assert outcome(await agent.run("train()")) == "error shell 9"


async def test_a_shell_cell_ends_on_a_page_that_never_answers(agent, colab):
    colab.switches.answers_runs = False
    run = await agent.run("!exit 3", waitSeconds=20)
    assert outcome(run) == "error shell 3"


async def test_a_cell_held_by_run_anyway_did_not_kill_the_kernel(agent, colab):
    await agent.run("x = 1")
    await agent.call("restart_kernel")
    colab.switches.awaits_run_anyway = True
    run = await agent.run("y = 1")
    colab.switches.awaits_run_anyway = False
    after = await agent.wait(run)
    assert "kernel_died" not in outcome(after)


async def test_an_old_traceback_is_not_the_running_cells(agent, tab, colab):
    source = "import os, time\nassert os.path.exists('fixed')\ntime.sleep(99)"
    run = await agent.run(source)
    (colab.kernel.content / "fixed").touch()
    colab.switches.live_outputs = False
    first = await agent.call("run_code_cell", cellId=run["cellId"], waitSeconds=0.6)
    await tab.close()
    await agent.pair(colab)
    waited = await agent.wait(run, waitSeconds=0.5)
    assert (waited["status"], first["outputs"]) == ("running", [])


async def test_a_cell_that_cannot_be_probed_is_not_running_for_ever(agent, tab, colab):
    run = await agent.run(f"{UNTIL_GO}\nos._exit(1)\nruntime.unassign()", waitSeconds=0)
    cell = colab.cell(run["cellId"])
    await until(lambda: cell.outputs)
    await tab.close()
    go(colab)
    await until(lambda: not cell.running)
    await agent.pair(colab)
    assert outcome(await agent.wait(run, waitSeconds=0.1)) == "unconfirmed"


async def test_a_death_that_the_page_gives_a_count_is_told_by_the_next_cell(agent, colab):
    colab.switches.count_when_killed = True
    await agent.run(DIES)
    assert "variables" in (await agent.run("pass"))["notice"]


@pytest.mark.parametrize("call", range(1, 17))
async def test_a_drop_at_any_call_leaves_no_false_ok_and_no_second_run(agent, colab, call):
    async def drop_when_due(*_):
        if len(colab.calls) == call:
            raise DropSocket

    colab.before_call = drop_when_due
    first = (await agent.raw("run_code", code="!exit 3", timeoutSeconds=20))["structuredContent"]
    if len(colab.calls) >= call:
        colab.before_call = None
        await agent.pair(colab)
    assert outcome(await agent.wait(first)) in ("lost", "unconfirmed", "error shell 3")
    assert len(users_cells(colab)) <= 1


async def test_an_exception_that_ipython_cannot_format_is_not_ok(agent):
    await agent.run(LOSES_ITS_FOLDER)
    run = await agent.run("exec('1 / 0')")
    assert outcome(run) == "error"
    # That cell's count was used twice, so counts no longer match places in the history.
    later = await agent.run("!exit 3")
    assert (outcome(later), "notice" in later) == ("error shell 3", False)


async def test_a_captured_command_is_judged_in_a_kernel_that_restarted_unnoticed(agent, colab):
    await agent.call("get_runtime_info")
    await colab.kernel.restart()
    assert outcome(await agent.run("files = !exit 3")) == "error shell 3"


async def test_an_interrupt_of_a_forked_worker_is_not_stop_in_the_tab(agent):
    code = """import os, signal
if (worker := os.fork()) == 0:
    try: signal.raise_signal(signal.SIGINT)
    finally: os._exit(0)
os.waitpid(worker, 0)
!true"""
    assert outcome(await agent.run(code)) == "ok"


@pytest.mark.parametrize(
    "before",
    [
        "signal.signal(signal.SIGUSR1, lambda *_: None)",
        "asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, seen.add, 1)",
    ],
)
async def test_a_caught_stop_shows_among_the_users_own_signals(agent, colab, before):
    await agent.run(f"import asyncio, signal, time\nseen = set()\n{before}")
    run = await agent.run(
        "for _ in range(1000): signal.raise_signal(signal.SIGUSR1); time.sleep(1e-4)\n"
        "try: print('begun', flush=True); time.sleep(60)\n"
        "except KeyboardInterrupt: pass",
        waitSeconds=0,
    )
    await until(lambda: colab.cells[-1].outputs, 60)
    await colab.press_stop()
    assert outcome(await agent.wait(run)) == "stopped"
    seen = printed(await agent.run("await asyncio.sleep(0.1); print(len(seen))"))
    assert seen == ("1\n" if "asyncio" in before else "0\n")


@pytest.mark.timings(attention=0)
async def test_a_new_machine_on_which_as_many_cells_have_run_is_not_taken_for_the_old(agent, colab):
    await agent.run("x = 1")
    await colab.kernel.replace_machine()
    await colab.execute(colab.append("!true"))
    await colab.execute(colab.cells[1])
    assert outcome(await agent.run("!exit 3")) == "error shell 3"


async def test_a_later_run_with_the_same_count_is_not_taken_for_the_earlier(agent, colab):
    run = await agent.run("!test ! -e again")
    (colab.kernel.content / "again").touch()
    await colab.kernel.restart()
    await colab.execute(colab.append("pass"))
    await colab.execute(colab.cell(run["runId"]))
    assert outcome(await agent.wait(run)) == "error shell 1"


async def test_a_thread_that_redraws_wipes_no_failure(agent):
    await agent.run(
        "import threading, time\nfrom IPython.display import clear_output\n"
        "def redraw():\n"
        "    for _ in range(3000): clear_output(wait=True); print(flush=True); time.sleep(.003)\n"
        "threading.Thread(target=redraw, daemon=True).start()"
    )
    assert {outcome(await agent.run("1 / 0")) for _ in range(8)} == {"error"}


@pytest.mark.parametrize("magic", ["bash", "shell"] if "colab" in INSTALLED_FLAVOURS else ["bash"])
@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("echo 1\nsh -c 'kill -9 $$' | tee log", "error"),
        ("false | \\\n  tee log\n# done", "error"),
        ("for n in 1; do\n  false | tee log$n\ndone", "error"),
        ("sh <<'EOF' | tee log\nexit 3\nEOF", "error"),
        ("if false; then\n  false | tee log\nfi", "ok"),
        ("false 'a|head ' | tee log  # a || b", "error"),
        ("(false | tee log) && echo trained", "error"),
        ("false | tee log &&\n  echo trained", "error"),
        ("false |\n  # Keep a copy.\n  tee log", "error"),
        ("yes | head -1\nfalse | tee log", "error"),
        ("yes | head -1\nif false; then\n  false | tee log\nfi", "ok"),
        ("ls | wc -l\nfalse | tee log && echo trained", "error"),
        ("ls | wc -l\n(false | tee log)", "error"),
        ("yes | grep -q y || exit 1\necho 1 | tee log", "ok"),
        ("if true; then\n  false | tee log\nelse\n  echo no\nfi", "error"),
        ("false | tee log\necho over", "ok"),
        ("echo 1 | tee log", "ok"),
        ("false | tee log || true", "ok"),
        ("set -e\nyes | head -1\necho 1 | tail -1", "ok"),
    ],
)
async def test_a_scripts_last_pipe_hides_no_failure(agent, magic, script, status):
    assert (await agent.run(f"%%{magic}\n{script}"))["status"] == status


async def test_a_scripts_last_pipe_is_found_in_a_command_of_several_lines(agent):
    scripts = [
        'python -c "\nraise SystemExit(3)\n" 2>&1 | tee "train.log"',
        "echo 1 > seeds\nwhile read s; do\n false $s | tee log\ndone < seeds",
        "(\n cd .\n false | tee log\n)  # it's over",
        "echo it\\'s on\ncase a in a)\n false | tee 'log'\nesac",
    ]
    assert [(await agent.run(f"%%bash\n{each}"))["status"] for each in scripts] == ["error"] * 4
