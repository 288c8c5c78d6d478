"""What an earlier run made outlasts a rerun that fails, however that failure shows."""

import asyncio
import os

import anyio
import pytest

from tests.harness import contents, printed, until, write
from tests.integration.test_checkpoints import restore, restored, there  # noqa: F401
from tests.integration.test_project import here, job  # noqa: F401

# ruff: noqa: F811 (The fixtures are imported.)


@pytest.mark.parametrize("name", ["t.csv", "hyp.out", "seed/42/t.csv", "checkpoint-500/t.csv"])
@pytest.mark.parametrize(
    "rerun",
    [
        "!seq 1000 > {}; false",
        "!seq 9 > {}",
        "!seq 4000 > {}; false\n!ls",
        "!seq 2 9000 > {}; false",
    ],
    ids=["shorter", "hidden crash", "a later command works", "longer"],
)
async def test_an_earlier_table_is_kept(agent, here, there, name, rerun):
    await agent.run(f"!mkdir -p $(dirname out/{name}); seq 5000 > out/{name}; sleep .1")
    table = (here / "out" / name).read_bytes()
    await agent.run(rerun.format(f"out/{name}"))
    assert table in contents(here).values()


@pytest.mark.parametrize("rerun", ["!seq 4000 > out/t.csv", "!seq 9 >> out/t.csv; false"])
async def test_a_good_rerun_or_more_rows_leave_no_second_file(agent, here, there, rerun):
    await agent.run("!mkdir out; seq 5000 > out/t.csv; sleep .1")
    await agent.run(rerun)
    assert contents(here / "out") == contents(there / "out")


async def test_a_cell_does_not_vouch_for_a_command_of_its_own_that_failed(agent, there):
    save = "!mkdir -p out/step_1; echo 1 > out/step_1/model.pt"
    assert "checkpoint" not in await agent.run(f"{save}; false\n!ls")
    result = await agent.run(f"!mkdir out\n!sleep .1\n{save.replace('1', '2')}")
    assert result["checkpoint"] == "out/step_2"


async def test_a_cell_does_not_vouch_for_a_checkpoint_that_lacks_its_last_file(agent, there):
    save = "!mkdir -p out/checkpoint-9; echo 1 > out/checkpoint-9/"
    assert "checkpoint" not in await agent.run(f"{save}training_args.bin")
    assert (await agent.run(f"{save}trainer_state.json"))["checkpoint"] == "out/checkpoint-9"


async def test_a_module_in_a_checkpoint_is_restored_only_with_it(agent, colab, here):
    write(here, {".gitignore": b"*.pt\n"})
    await agent.call("sync_project", localPath="p", pull=["out/"])
    save = "mkdir -p out/step_{0}; cd out/step_{0}; for f in {1}; do echo {0} > $f; done"
    await job(agent, save.format(10, "net.py model.pt"))
    await job(agent, save.format(20, "net.py model.pt") + "; rm -r ../step_10")
    await job(agent, "sleep .1; " + save.format(30, "net.py") + "; false")
    assert "out/step_20" in await restore(agent, colab)
    assert [folder.name for folder in restored(colab).iterdir()] == ["step_20"]
    write(here, {"out/step_20/net.py": b"edited"})
    await agent.run("pass")
    assert (restored(colab) / "step_20/net.py").read_bytes() == b"edited"


@pytest.mark.parametrize(
    ("name", "first", "rerun"),
    [
        ("scores.csv", "echo 0.93", "true > {}"),
        ("scores.csv", "echo 0.93", "echo Traceback > {}; false"),
        ("preds.json", "seq -f '[%g]' 5000", "seq -f '[%g]' 1000 > {}; false"),
    ],
)
async def test_small_files_and_json_lines_are_kept_too(agent, here, there, name, first, rerun):
    await job(agent, f"mkdir out; {first} > out/{name}; sleep .1")
    earlier = (here / "out" / name).read_bytes()
    await job(agent, rerun.format(f"out/{name}"))
    assert earlier in contents(here).values()


@pytest.mark.parametrize("name", ["out/model.pkl", "out/preds.jsonl"])
async def test_a_process_that_no_run_covers_destroys_nothing(agent, colab, here, there, name):
    await agent.run(f"!mkdir out; seq 5000 > {name}")
    earlier = (here / name).read_bytes()
    await asyncio.sleep(0.1)
    write(there, {name: earlier[:2000]})
    await asyncio.sleep(0.1)
    await agent.run("pass")
    assert earlier in contents(here).values()
    await restore(agent, colab)
    assert contents(restored(colab)).get("model.pkl", earlier) == earlier


async def test_a_model_that_the_user_made_is_kept_when_the_machine_saves_over_it(agent, here):
    write(here, {"ck/best.pt": b"mine"})
    await agent.call("sync_project", localPath="p", pull=["ck/"])
    for text in ("first", "later"):
        await job(agent, f"printf {text} > ck/best.pt")
    assert sorted(contents(here / "ck").values()) == [b"later", b"mine"]


async def test_a_release_names_a_tracked_result_that_was_reverted_at_home(agent, here):
    write(here, {"res/metrics.csv": b"old"})
    await anyio.run_process("git init -q; git add -A", cwd=here)
    await agent.call("sync_project", localPath="p", pull=["res/"])
    await job(agent, "echo new > res/metrics.csv")
    write(here, {"res/metrics.csv": b"old"})
    assert "res/metrics.csv" in await agent.refused("release_runtime")


@pytest.mark.parametrize("is_replaced", [False, True])
async def test_so_is_one_that_was_uploaded(agent, colab, here, there, is_replaced):
    write(here, {"out/model.pt": b"mine"})
    await agent.call("upload_files", localPath="p/out", remotePath="out")
    await agent.run("pass")
    if is_replaced:
        await restore(agent, colab)
    await job(agent, "printf later > out/model.pt")
    assert sorted(contents(here / "out").values()) == [b"later", b"mine"]


@pytest.mark.parametrize(
    ("name", "first"),
    [("best.pt", "ln -sf e1.pt"), ("latest", ": >"), ("t.log", ": >"), ("t.csv", "echo 1 >>")],
)
async def test_however_the_machine_replaces_it(agent, here, name, first):
    write(here, {f"ck/{name}": b"mine\n"})
    await agent.call("sync_project", localPath="p", pull=["ck/"])
    await job(agent, f"echo 1 > ck/e1.pt; {first} ck/{name}")
    await job(agent, f"echo another > ck/{name}")
    assert b"mine\n" in contents(here / "ck").values()


async def test_an_empty_folder_of_a_failed_job_is_no_cut_off_file(agent, here, there):
    assert "incomplete" not in await job(agent, "mkdir -p out/empty; false")
    assert [each.name for each in (here / "out").iterdir()] == ["empty"]


@pytest.mark.parametrize("is_saved_over", [False, True])
async def test_a_release_names_the_only_copy_of_a_restored_result(
    agent, colab, there, is_saved_over
):
    await job(agent, "mkdir out; echo 1 > out/model.pt; touch -d yesterday out/model.pt")
    await restore(agent, colab)
    await job(agent, "cp -a out first" + "; echo 2 > out/model.pt" * is_saved_over)
    assert ("first/model.pt" in str(await agent.raw("release_runtime"))) == is_saved_over


@pytest.mark.parametrize("name", ["step_{}.pt", "checkpoint-{}/model.pt"])
async def test_the_checkpoint_that_a_user_began_with_stays_the_oldest(
    agent, colab, here, there, name
):
    first, later = name.format(10), name.format(60)
    write(here, {f"out/{first}": b"10", "out/plot.c": b"", ".gitignore": b""})
    for each in (first, "plot.c"):
        os.utime(here / "out" / each, (10**9, 10**9))
    await job(agent, f"mkdir -p $(dirname out/{later}); echo 60 > out/{later}")
    await colab.kernel.replace_machine()
    by_time = printed(await job(agent, "ls -t out")).split()
    assert by_time == ["plot.c", later.split("/")[0], first.split("/")[0]]


async def test_a_release_names_weights_in_a_hidden_folder_beside_the_project(agent, there):
    await job(agent, "mkdir ../.saves; echo 1 | tee ../.saves/model.pt ../.saves/state")
    refusal = str(await agent.raw("release_runtime"))
    assert (".saves/model.pt" in refusal, ".saves/state" in refusal) == (True, False)


EACH_EPOCH = b"""
import os, time
def wait(name):
    while not os.path.exists(name): time.sleep(0.05)
os.mkdir("out")
with open("out/t.csv", "w") as table:
    table.write("1\\n" * 5000)
wait("go")
with open("out/t.csv", "w") as table:
    print("2\\n" * 2000, file=table, flush=True)
    open("out/z", "w").close()
    wait("crash")
    os.kill(os.getpid(), 9)
"""


@pytest.mark.timings(pull=0.2)
async def test_a_table_that_its_run_writes_anew_comes_only_whole(agent, here, there):
    write(here, {"t.py": EACH_EPOCH})
    started, table = await job(agent, "python t.py", waitSeconds=0), here / "out/t.csv"
    await until(lambda: table.exists() and table.stat().st_size == 10_000)
    (there / "go").touch()
    await until((here / "out/z").exists)
    (there / "crash").touch()
    assert (await agent.wait(started))["status"] == "error"
    assert table.read_bytes() == b"1\n" * 5000
