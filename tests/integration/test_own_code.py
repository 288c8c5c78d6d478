"""The bridge's own code in a kernel that users have had their way with."""

import json
import random

from tests.harness import outcome, printed
from tests.standin import both_kernels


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
    assert "their.log" in await agent.refused("release_runtime")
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
    assert printed(new) == "set()\n"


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
print(json.dumps([len(repr(kept)), 'temporary ' + 'cell' in repr(kept + on_disk), In[2]]))"""
    size, has_ours, first = json.loads(printed(await agent.run(measure)))
    database = sum(file.stat().st_size for file in colab.kernel.home.rglob("history.sqlite*"))
    assert (has_ours, first) == (False, "first = 1")
    assert size + database < 2 * 2**20 / 10
    assert bool(database) == (colab.kernel.flavour == "plain")
