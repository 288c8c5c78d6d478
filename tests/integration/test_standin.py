"""The stand-in behaves as docs/colab.md says that Colab does. The bridge takes no part here."""

import asyncio
import itertools
import json
import subprocess
import sys
import time
from importlib.util import find_spec

import psutil
import pytest
from websockets.asyncio.server import serve

from tests.harness import until, write
from tests.standin import CONTENT, HOME, TMP, Notebook, RealKernel, Tab, both_kernels

IDS = itertools.count()


async def run(notebook, source):
    """What a cell shows, with an error as its name."""
    return shown(await notebook.execute(notebook.append(source)))


def shown(outputs):
    return "".join(o.get("text") or o.get("ename") or o["data"]["text/plain"] for o in outputs)


async def start(notebook, source, until_printed):
    cell = notebook.append(source)
    running = notebook.spawn(notebook.execute(cell))
    await until(lambda: until_printed in shown(cell.outputs))
    return cell, running


def request(tool, **arguments):
    params = {"name": tool, "arguments": arguments}
    return {"id": next(IDS), "method": "tools/call", "params": params}


async def call(notebook, tool, **arguments):
    reply = await notebook.answer(request(tool, **arguments))
    return reply and reply["result"]["structuredContent"]


async def test_a_shell_command_runs_in_bash_on_a_terminal(colab):
    outputs = await colab.execute(colab.append("![[ -t 1 ]] && echo a >&2; exit 3"))
    assert outputs == [{"output_type": "stream", "name": "stdout", "text": "a\n"}]
    assert await run(colab, "x = !echo b; exit 4\nx, _exit_code") == "(['b'], 3)"
    assert await run(colab, "!kill -9 $$\nprint(_exit_code)") == "^C\n-9\n"
    assert await run(colab, "def f(y):\n  !echo {y}\nf(7)") == "7\n"
    assert await run(colab, "%%shell\necho c; exit 1") == "c\nCalledProcessError"
    assert await run(colab, "get_ipython().history_manager._input_hist_cells[3]['code'][:5]") == (
        "'!kill'"
    )
    assert "matplotlib_inline" in await run(colab, "!echo $MPLBACKEND")


async def test_a_prompting_command_waits_unless_stdin_is_disabled(colab):
    _, running = await start(colab, "!read -p 'Sure? '\nprint(_exit_code)", "Sure?")
    await colab.kernel.interrupt()
    assert shown(await running) == "Sure? ^C\n-2\n"
    await run(colab, "%env COLAB_DISABLE_STDIN_FOR_SHELL_MAGICS=1")
    assert await run(colab, "!read\nprint(_exit_code)") == "1\n"


async def test_a_second_interrupt_kills_a_command_that_survives_the_first(colab):
    script = "trap 'echo heard' INT; trap '' TERM; echo ready; while :; do read -t 0.02; done"
    cell, running = await start(colab, f"!{script}\nprint(_exit_code)", "ready")
    await colab.kernel.interrupt()
    await until(lambda: "heard" in shown(cell.outputs))
    await colab.kernel.interrupt()
    assert shown(await running).endswith("^C\n-9\n")


async def test_a_string_and_a_failed_import_come_with_extras(colab):
    (result,) = await colab.execute(colab.append("'a'"))
    assert result["data"]["application/vnd.google.colaboratory.intrinsic+json"] == {
        "type": "string"
    }
    (error,) = await colab.execute(colab.append("import absent"))
    assert "absent" in error["evalue"]
    assert "absent" not in error["traceback"][-1]


async def test_pip_warns_when_it_replaces_an_imported_package(colab):
    await run(colab, "import psutil")
    pip = colab.kernel.bin / "pip"
    pip.write_text("#!/bin/sh\necho Successfully installed psutil-1.0 unused-2.0\n")
    pip.chmod(0o755)
    _, warning = await colab.execute(colab.append("%pip install psutil"))
    (value,) = warning["data"].values()
    assert value["pip_warning"] == {"packages": ["psutil"]}


@both_kernels
async def test_secrets_and_drive_follow_what_the_test_sets(colab):
    kernel = colab.kernel
    kernel.set_secret("A", "hunter2")
    await run(colab, "from google.colab import drive, runtime, userdata")
    kernel.set_secret("B", "x", access=False)
    kernel.set_secret("C", "x", seconds=None)
    answers = [await run(colab, f"userdata.get('{name}')") for name in "ABCD"]
    assert answers == [
        "'hunter2'",
        "NotebookAccessError",
        "TimeoutException",
        "SecretNotFoundError",
    ]

    kernel.set_drive(seconds=60)
    flushing = colab.spawn(run(colab, "drive.flush_and_unmount()"))
    await until(lambda: kernel.drive_flushes == ["started"])
    kernel.set_drive(fails=True)
    assert await flushing == "ValueError"
    kernel.set_drive()
    await run(colab, "drive.flush_and_unmount(); runtime.unassign()")
    assert (kernel.drive_flushes, kernel.machine.exists()) == (["failed", "flushed"], False)


@both_kernels
async def test_a_detached_process_survives_a_restart_but_not_its_machine(colab):
    kernel, other = colab.kernel, Notebook(colab.kernel)
    await run(colab, "import subprocess, tempfile")
    assert await run(other, "print(tempfile.gettempdir())") == f"{TMP}\n"
    job = "subprocess.Popen(['/bin/sleep', '60'], start_new_session=True, env={}).pid"
    pids = [int(await run(colab, job)), kernel.pid]
    await kernel.restart()
    assert await run(other, "subprocess") == "NameError"
    assert [psutil.pid_exists(pid) for pid in pids] == [True, False]
    pids.append(kernel.pid)
    await kernel.replace_machine()
    assert not any(map(psutil.pid_exists, pids))


async def test_two_machines_at_once_have_the_same_paths_and_their_own_files(colab, tmp_path):
    other = Notebook(RealKernel(tmp_path / "other"))
    try:
        for notebook, name in ((colab, "a"), (other, "b")):
            shown = await run(notebook, f"!touch {name} ~/{name}; pwd -P; realpath ~")
            assert shown == f"{CONTENT}\n{HOME}\n"
        await colab.kernel.restart()
        assert [await run(each, "!ls . ~/?") for each in (colab, other)] == [
            f"{HOME}/{name}\n\n.:\n{name}\n" for name in "ab"
        ]
        assert (other.kernel.content / "b").exists()
    finally:
        await other.kernel.close()


async def test_what_is_installed_outlives_a_kernel_and_goes_with_the_machine(colab):
    await run(colab, "pass")
    project = b"[project]\nname = 'fresh'\nversion = '1'"
    write(colab.kernel.content / "p", {"pyproject.toml": project, "src/fresh.py": b"x = 1"})
    assert "Successfully installed fresh-1" in await run(colab, "%pip install -e p")
    assert await run(colab, "import fresh") == "ModuleNotFoundError"  # It needs a new Python.
    await colab.kernel.restart()
    assert await run(colab, "import fresh; fresh.x") == "1"
    assert find_spec("fresh") is None
    await colab.kernel.replace_machine()
    assert "not found" in await run(colab, "!python -m pip show fresh")


async def test_history_is_in_memory_and_has_the_cell_ids_that_the_page_sends(colab):
    last_id = "print(get_ipython().history_manager._input_hist_cells[-1]['cell_id'])"
    assert await run(colab, last_id) == f"{colab.cells[-1].id}\n"
    colab.switches.sends_cell_id = False
    assert await run(colab, last_id) == "None\n"
    assert list(colab.kernel.home.rglob("history.sqlite*")) == []


@pytest.mark.parametrize(
    ("releases", "seconds", "printed"),
    [("after_cell", 0.3, "ab"), ("at_once", 0, ""), ("later", 60, "a"), ("later", 0, "ab")],
)
async def test_a_switch_says_when_a_released_machine_goes(colab, releases, seconds, printed):
    colab.kernel.switches.releases, colab.kernel.switches.release_delay = releases, 1
    source = f"""import time, google.colab
google.colab.runtime.unassign()
print(end="a", flush=True); time.sleep({seconds}); print(end="b")"""
    assert await run(colab, source) == printed
    await until(lambda: not colab.kernel.machine.exists())
    assert (await run(colab, "time.time"), colab.kernel.machines) == ("NameError", 2)


async def test_a_restart_interrupts_the_running_cell_first(colab):
    _, running = await start(colab, "import time; print('a'); time.sleep(60)", "a")
    await colab.kernel.restart()
    assert (shown(await running), await run(colab, "time.time")) == (
        "a\nKeyboardInterrupt",
        "NameError",
    )


async def test_a_module_in_the_working_folder_hides_a_standard_one(colab):
    await run(colab, "%%writefile wave.py\nmine = 1")
    assert await run(colab, "import wave; wave.mine") == "1"


async def test_a_kernel_that_dies_comes_back_and_its_cell_keeps_what_it_printed(colab):
    cell, running = await start(colab, "print('a')\nimport time; time.sleep(60)", "a")
    psutil.Process(colab.kernel.pid).kill()
    assert (shown(await running), cell.count) == ("a\n", None)
    assert await run(colab, "time.sleep") == "NameError"
    assert (colab.cells[-1].count, colab.kernel.machines) == (1, 1)


async def test_displays_are_updated_and_cleared(colab):
    first = colab.append("from IPython.display import *\nhandle = display(1, display_id=True)")
    await colab.execute(first)
    assert (await run(colab, "handle.update(2)"), shown(first.outputs)) == ("", "2")
    assert await run(colab, "display(3); clear_output(wait=True)") == "3"
    assert await run(colab, "display(3); clear_output(wait=True); display(4)") == "4"
    assert await run(colab, "display(3); clear_output()") == ""


@pytest.mark.parametrize(
    ("switches", "is_answered", "count"),
    [
        ({}, True, None),
        ({"when_kernel_dies": "silence"}, False, None),
        ({"count_when_killed": True}, True, 1),
        ({"answers_runs": False}, False, None),
    ],
)
async def test_switches_say_what_follows_the_death_of_a_kernel(
    canned, switches, is_answered, count
):
    vars(canned.switches).update(switches)
    canned.kernel.fatal.add("x")
    cell = canned.append("x")
    reply = await call(canned, "run_code_cell", cellId=cell.id)
    assert (bool(reply), cell.count, shown(cell.outputs)) == (is_answered, count, "x")


async def test_only_the_last_lines_are_kept_while_a_cell_runs_and_after(canned):
    canned.switches.most_lines = 2
    gate = canned.kernel.gates["1\n2\n3\n"] = asyncio.Event()
    running = canned.spawn(call(canned, "run_code_cell", cellId=canned.append("1\n2\n3\n").id))
    await until(lambda: canned.kernel.is_busy)
    live = await call(canned, "get_cells", includeOutputs=True)
    assert live["cells"][1]["outputs"][0]["text"] == ["2\n", "3\n"]
    canned.switches.truncation_notice = True
    gate.set()
    notice, *lines = (await running)["outputs"][0]["text"]
    assert "Streaming output truncated to the last 2 lines." in notice
    assert lines == ["2\n", "3\n"]


async def test_calls_sent_together_are_one_trip_and_may_be_shuffled(canned):
    canned.switches.shuffles_calls = True
    sources = list("abcdefgh")
    await asyncio.gather(*(call(canned, "add_text_cell", cellIndex=0, content=s) for s in sources))
    served = [arguments["content"] for arguments in canned.called("add_text_cell")]
    assert sorted(served) == sources != served
    await call(canned, "get_cells")
    assert (len(canned.calls), canned.trips) == (9, 2)


async def test_on_a_slow_link_replies_trickle_and_queue_behind_each_other(canned):
    canned.switches.bytes_per_second = 50_000
    canned.append("x" * 5000)
    sockets = asyncio.Queue()

    async def accept(socket):
        sockets.put_nowait(socket)
        await socket.wait_closed()

    async with serve(accept, "127.0.0.1", 0, subprotocols=["mcp"], compression=None) as server:
        tab = await Tab.dial(canned, "token", server.sockets[0].getsockname()[1])
        socket = await sockets.get()
        await socket.recv()
        began = time.monotonic()
        await socket.send(json.dumps(request("get_cells")))
        await socket.send(json.dumps(request("get_cells", cellIndexEnd=0)))
        large, small = await socket.recv(), await socket.recv()
        assert len(large) > len(small)
        assert canned.bytes_sent == len(large + small) <= 50_000 * (time.monotonic() - began)
        await tab.close()


def test_without_user_namespaces_the_stand_in_says_what_is_missing(tmp_path):
    # The limit is set in a namespace of this test's own, and holds nowhere else.
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    start_a_machine = """import asyncio, sys, tests.standin
asyncio.run(tests.standin.RealKernel(sys.argv[1]).execute("pass", print))"""
    command = ["unshare", "--map-root-user", "sh", "-c", forbid, "-", sys.executable, "-c"]
    ended = subprocess.run([*command, start_a_machine, tmp_path], capture_output=True, text=True)
    assert "with user namespaces allowed" in ended.stderr.rpartition("RuntimeError:")[2]
