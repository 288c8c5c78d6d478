"""A restore gives what the old machine had, and no only copy of a whole result is destroyed."""

import io
import os
import shutil
import zipfile

import pytest

from colab_mcp.application.files import local, transfers
from tests.harness import contents, printed, until, write
from tests.integration.test_project import here, job  # noqa: F401
from tests.integration.test_transfers import BLOB, drop

# ruff: noqa: F811 (The fixtures are imported.)

GOOD = BLOB[:9000]
TRAINER = ("config.json", "model.safetensors", "optimizer.pt", "state.json")


@pytest.fixture
async def there(agent, colab, here):
    await agent.call("sync_project", localPath="p", pull=["out/"])
    return colab.kernel.content / "p"


def checkpoint(step, names=TRAINER):
    return {f"out/checkpoint-{step}/{name}": b"%d" % step for name in names}


def state(folder):
    """Bytes, times and links."""
    return {
        path.relative_to(folder).as_posix(): (
            os.readlink(path) if path.is_symlink() else path.read_bytes(),
            path.lstat().st_mtime_ns,
        )
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


async def restore(agent, colab):
    """Returns the note."""
    await colab.kernel.replace_machine()
    return (await job(agent, "true"))["sync"]["note"]


def restored(colab):
    return colab.kernel.content / "p/out"


async def poll(agent):
    return (await agent.call("sync_project"))["sync"]


@pytest.fixture
async def running(agent, there):
    """A job that does nothing, so that what a test writes on the machine counts as its work."""
    run = await job(agent, "touch .alive; sleep 99", waitSeconds=0)
    await until((there / ".alive").exists)
    return run


async def test_two_machines_on_one_folder_each_keep_their_checkpoint(agent, elsewhere, here, there):
    await job(agent, "mkdir out; echo 100 > out/last.pt")
    await agent.pair(elsewhere, "b")
    await agent.call("sync_project", localPath="p", remotePath="p", notebook="b")
    await job(agent, "echo 5 > out/last.pt", notebook="b")
    assert printed(await job(agent, "cat out/last.pt; echo 101 > out/last.pt")) == "100\n"
    assert printed(await job(agent, "cat out/last.pt", notebook="b")) == "5\n"
    assert contents(here / "out") == {"last.pt": b"101\n", "last.pt.colab-conflict": b"5\n"}


async def test_a_result_that_came_home_beside_a_local_trial_is_the_one_restored(agent, here, there):
    write(here, {"out/last.pt": b"trial"})
    await job(agent, "mkdir out; echo 90 > out/last.pt")
    await agent.call("release_runtime")
    resumed = await job(agent, "cat out/last.pt; echo 91 > out/last.pt")
    assert (printed(resumed), resumed["checkpoint"]) == ("90\n", "out/last.pt.colab-conflict")
    assert contents(here / "out") == {"last.pt": b"trial", "last.pt.colab-conflict": b"91\n"}


@pytest.mark.parametrize("ignores", [b"out/", b""])
async def test_a_local_trial_over_a_result_does_not_reach_the_machine(
    agent, colab, here, there, ignores
):
    write(here, {".gitignore": ignores})
    await job(agent, "mkdir out; echo 90 > out/last.pt")
    write(here, {"out/last.pt": b"trial"})
    result = await job(agent, "cat out/last.pt")
    assert (printed(result), result["sync"]["conflicts"]) == ("90\n", ["out/last.pt"])
    await restore(agent, colab)
    assert contents(restored(colab)) == {"last.pt": b"90\n"}


@pytest.mark.parametrize("end", ["stop", "timeout", "kill"])
async def test_a_save_that_was_cut_off_replaces_nothing(agent, colab, here, there, end):
    write(there, {"out/last.pt": GOOD})
    await poll(agent)
    wait = "kill -9 $$" if end == "kill" else "touch ../.ready; sleep 99"
    command = f"exec 3> out/last.pt; head -c 8000 /dev/zero >&3; {wait}"
    if end == "stop":
        run = await job(agent, command, waitSeconds=0)
        await until((there.parent / ".ready").exists)
        stopped = await agent.call("stop_run", runId=run["runId"])
        assert stopped["sync"]["incomplete"] == ["out/last.pt"]
    else:
        await job(agent, command, timeoutSeconds=2)
    await agent.call("release_runtime")
    assert contents(here / "out") == {"last.pt": GOOD, "last.pt.colab-incomplete": bytes(8000)}
    await job(agent, "true")
    assert contents(restored(colab)) == {"last.pt": GOOD}


async def test_a_smaller_checkpoint_of_a_job_that_ended_well_replaces_the_larger(
    agent, here, there
):
    write(there, {"out/last.pt": GOOD} | checkpoint(20))
    await poll(agent)
    await job(agent, "echo 1 > out/last.pt; mkdir out/checkpoint-30; touch $_/model.safetensors")
    assert (here / "out/last.pt").read_bytes() == b"1\n"
    assert (await agent.call("sync_project"))["checkpoint"] == "out/checkpoint-30"


async def test_an_archive_with_no_end_is_never_restored(agent, colab, there):
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", GOOD)
    write(there, {"out/step1.pt": whole.getvalue(), "out/step2.pt": whole.getvalue()[:-30]})
    assert (await poll(agent))["incomplete"] == ["out/step2.pt"]
    assert "checkpoint is out/step1.pt" in await restore(agent, colab)
    assert set(contents(restored(colab))) == {"step1.pt"}


async def test_bytes_times_links_and_hidden_files_are_restored(agent, colab, here, there):
    names = ["000100/.metadata", "000100/__0_0.distcp", "000100/rng.key", ".hydra/config.yaml"]
    names += [f"step{step}.pt" for step in (800, 900, 1000, 1100)]
    for age, name in enumerate(names):
        write(there / "out", {name: name.encode()})
        os.utime(there / "out" / name, (10**9 + age, 10**9 + age))
    (there / "out/last").symlink_to("000100")
    (there / "out/best.pt").symlink_to("step900.pt")
    had = state(there / "out")
    never = [".git/HEAD", ".env", ".claude/settings.json", ".vscode/tasks.json", "kaggle.json"]
    never += ["rclone.conf", "prod.env", "secrets.toml", "kaggle (1).json"]
    write(there / "out", dict.fromkeys(["tls.key", "a.json"], b"-----BEGIN PRIVATE KEY-----"))
    write(there / "out", dict.fromkeys(never, b"x"))
    await poll(agent)
    assert state(here / "out") == had
    await restore(agent, colab)
    assert state(restored(colab)) == had
    assert (restored(colab) / "000100").stat().st_mtime == 10**9 + 2


async def test_a_release_is_refused_once_if_the_pulled_folder_leads_away(agent, here, there):
    await job(agent, "mkdir ../scratch; ln -s ../scratch out; echo 1 > out/last.pt")
    assert "out" in await agent.refused("release_runtime")
    assert not (here / "out").is_symlink()
    await agent.call("release_runtime")


@pytest.mark.parametrize(
    "links", ["ln -s runs out", "mkdir out; ln -s ../runs/last.pt ../data ../.env out"]
)
async def test_a_link_brings_what_it_leads_to(agent, here, there, links):
    await job(agent, f"mkdir runs data; echo 1 | tee runs/last.pt data/a .env; {links}")
    assert (here / "out/last.pt").read_text() == "1\n"
    assert ((here / "data/a").exists(), (here / ".env").exists()) == (False, False)


@pytest.mark.parametrize("is_new_machine", [False, True])
async def test_a_result_that_is_saved_again_comes_again(agent, colab, here, there, is_new_machine):
    saves = "mkdir -p out; echo same > out/config.json; echo $RANDOM$RANDOM > out/model.bin"
    await job(agent, f"{saves}; echo once > out/trial.txt")
    (here / "out").rename(here.parent / "first run")
    if is_new_machine:
        await colab.kernel.replace_machine()
    await job(agent, saves)
    assert sorted(file.name for file in (here / "out").iterdir()) == ["config.json", "model.bin"]


async def test_a_cut_file_replaces_nothing_though_the_shell_ends_well(agent, here, there):
    await job(agent, "mkdir out; python -m zipfile -c out/last.pt /etc/passwd")
    whole = (here / "out/last.pt").read_bytes()
    await job(agent, "(truncate -s 99 out/last.pt; exit 137); echo finished")
    assert (here / "out/last.pt").read_bytes() == whole
    listed = (await agent.call("get_status"))["jobs"][0]
    assert listed["incomplete"] == ["out/last.pt.colab-incomplete"]


@pytest.mark.parametrize(
    ("name", "again"), [("model.pkl", ": > {}; true"), ("preds.csv", "echo id > {}; false")]
)
async def test_nor_does_next_to_nothing(agent, here, there, name, again):
    await job(agent, f"mkdir out; seq 999 > out/{name}")
    await job(agent, again.format(f"out/{name}"))
    assert (here / "out" / name).read_text().endswith("999\n")


async def test_only_its_latest_target_is_restored(agent, colab, here, there):
    for step in (1, 2):
        save = f"mkdir -p out runs; echo {step} > runs/step_{step}.pt"
        await job(agent, f"{save}; ln -sf ../runs/step_{step}.pt out/last.pt")
    await colab.kernel.replace_machine()
    await job(agent, "true")
    assert [file.name for file in restored(colab).parent.glob("runs/*")] == ["step_2.pt"]
    assert (restored(colab) / "last.pt").read_text() == "2\n"


async def test_a_release_is_refused_once_for_what_a_job_wrote_outside_the_pull(agent, here, there):
    write(here, {"late.txt": b""})
    await job(agent, "python -c 'import m'; mkdir out .cache; touch out/a .cache/b got model.pt")
    await agent.call("download_files", remotePath="got", localPath="p/got")
    refused = (await agent.checked("release_runtime"))["structuredContent"]
    assert refused["notHome"] == ["model.pt"]
    await agent.call("release_runtime")


@pytest.mark.parametrize(
    "weights", ["model.pt", "/content/model.pt", "/vm/tmp/model.pt", "/vm/home/model.pt"]
)
async def test_a_machine_that_has_a_jobs_only_weights_is_not_let_go(agent, colab, there, weights):
    command = f"mkdir out; touch out/train.log ../data.csv {weights}"
    run = await job(agent, command, releaseWhenDone=True)
    while "release" not in run:
        run = await agent.wait(run)
    assert (weights in run["notHome"], colab.kernel.has_machine) == (True, True)


async def test_a_release_is_refused_once_after_a_cell_on_a_machine_without_the_project(
    agent, colab, there
):
    await colab.kernel.replace_machine()
    await agent.run("import os; os.mkdir('out'); open('out/last.pt', 'w').close()")
    assert "out/last.pt" in await agent.refused("release_runtime")


async def test_a_checkpoint_that_was_on_its_way_is_not_restored(agent, colab, here, there):
    write(there, checkpoint(20))
    await poll(agent)
    shutil.rmtree(there / "out")
    write(there, checkpoint(40) | {"out/checkpoint-40/optimizer.pt": BLOB})
    (there / "out/last").symlink_to("checkpoint-40")

    async def drop_midway(tool, arguments):
        if (here / "out/checkpoint-40").exists():
            colab.before_call = None
            await drop()

    colab.append("x = 1")
    colab.before_call = drop_midway
    lost = await agent.call("sync_project")
    assert (lost["status"], lost["checkpoint"]) == ("lost", "out/checkpoint-20")
    await agent.pair(colab)
    assert "notRestored" in await restore(agent, colab)
    assert contents(restored(colab).parent) == {"m.py": contents(here)["m.py"]} | checkpoint(20)
    assert os.listdir(restored(colab)) == ["checkpoint-20"]


async def test_a_trainer_between_two_files_has_no_checkpoint_yet(agent, colab, there, running):
    write(there, checkpoint(20))
    await poll(agent)
    write(there, checkpoint(40, TRAINER[:3]))
    await poll(agent)
    assert "checkpoint is out/checkpoint-20" in await restore(agent, colab)
    assert os.listdir(restored(colab)) == ["checkpoint-20"]


async def test_a_first_checkpoint_comes_home_and_is_not_restored_until_its_job_has_gone_on(
    agent, colab, here, there, running
):
    write(there, checkpoint(20, TRAINER[:1]))
    assert "checkpoint" not in await agent.call("sync_project")
    assert contents(here / "out") == contents(there / "out")
    assert "notRestored" in await restore(agent, colab)
    assert not restored(colab).exists()


async def test_a_first_checkpoint_that_was_cut_off_is_not_restored(agent, colab, there):
    await job(agent, "mkdir out; exec 3> out/last.pkl; echo 1 >&3; kill -9 $$")
    assert "notRestored" in await restore(agent, colab)
    assert not restored(colab).exists()


async def test_a_checkpoint_that_is_saved_over_itself_changes_all_at_once(
    agent, here, there, running
):
    write(there, {"out/last/model.pt": b"1", "out/last/optimizer.pt": b"1"})
    await poll(agent)
    write(there, {"out/last/model.pt": b"2"})
    assert (await poll(agent))["changing"] == ["out/last/model.pt"]
    assert set(contents(here / "out").values()) == {b"1"}
    write(there, {"out/last/optimizer.pt": b"2"})
    await poll(agent)
    assert set(contents(here / "out").values()) == {b"2"}


async def test_a_restore_with_no_results_says_so(agent, colab, there):
    assert "No result" in await restore(agent, colab)


async def test_what_was_deleted_here_stays_deleted_until_it_changes(agent, colab, here, there):
    await job(agent, "mkdir out; echo 1 > out/a.pt; echo 1 > out/b.pt")
    shutil.rmtree(here / "out")
    assert "still on the machine" in (await agent.run("pass"))["sync"]["note"]
    assert ("sync" in await agent.run("pass"), (here / "out").exists()) == (False, False)
    await job(agent, "echo 2 > out/b.pt")
    await restore(agent, colab)
    assert contents(here / "out") == contents(restored(colab)) == {"b.pt": b"2\n"}


async def test_a_checkpoint_that_is_replaced_at_every_step_still_arrives(
    agent, colab, here, there, running
):
    versions = [bytes([0]) + BLOB]
    write(there, {"out/last.pt": versions[0]})

    async def save_again(tool, arguments):
        if tool == "run_code_cell":
            versions.append(bytes([len(versions)]) + BLOB)
            write(there, {"out/last.pt": versions[-1]})

    colab.before_call = save_again
    await poll(agent)
    assert (here / "out/last.pt").read_bytes() in versions
    assert not (colab.kernel.home / ".colab-mcp/held").exists()


async def test_the_newest_checkpoint_comes_first(agent, colab, here, there):
    for step in (900, 1000, 1100):
        write(there, {f"out/step{step}.pt": BLOB[step : 2 * 10**6]})
    arrived = []

    async def note(tool, arguments):
        arrived.append(set(contents(here / "out")))

    colab.before_call = note
    await poll(agent)
    assert all("step1100.pt" in names for names in arrived if names)
    assert any(len(names) in (1, 2) for names in arrived)
    assert contents(here / "out") == contents(there / "out")


async def test_prune_deletes_only_what_has_a_whole_successor_here(agent, here, there):
    await agent.call("sync_project", prune=True)
    write(there, checkpoint(20) | {"out/notes.txt": b""})
    await poll(agent)
    shutil.rmtree(there / "out")
    write(there, checkpoint(40, TRAINER[:2]))
    assert "pruned" not in await poll(agent)
    write(there, checkpoint(40))
    assert len((await poll(agent))["pruned"]) == 4
    assert sorted(os.listdir(here / "out")) == ["checkpoint-40", "notes.txt"]


async def test_a_checkpoint_that_is_rotated_away_on_its_way_still_succeeds_the_one_before(
    agent, colab, here, there, running
):
    await agent.call("sync_project", prune=True)
    write(there, {"out/step1.pt": BLOB})
    await poll(agent)

    async def rotate(tool, arguments):
        if [file for file in colab.kernel.home.glob(".colab-mcp/held/*") if not file.suffix]:
            shutil.rmtree(there / "out", ignore_errors=True)

    colab.before_call = rotate
    write(there, {"out/step2.pt": BLOB[::-1]})
    await poll(agent)
    await until(lambda: [file.name for file in here.glob("out/*")] == ["step2.pt"])


async def test_prune_keeps_a_checkpoint_whose_successor_was_deleted_here(agent, here, there):
    write(there, checkpoint(20) | checkpoint(40))
    await agent.call("sync_project", prune=True)
    shutil.rmtree(here / "out/checkpoint-40")
    shutil.rmtree(there / "out/checkpoint-20")
    await poll(agent)
    assert contents(here / "out").keys() == {name[4:] for name in checkpoint(20)}


async def test_a_link_that_is_too_slow_is_told_of_with_its_figures(agent, colab, there, running):
    async def save(tool, arguments):
        if tool == "run_code_cell":
            write(there, {"out/last.pt": os.urandom(600_000)})

    colab.switches.bytes_per_second, colab.before_call = 10**6, save
    while "note" not in (sync := (await agent.wait(running, waitSeconds=1)).get("sync", {})):
        pass
    assert ("0.6 MB took" in sync["note"], "Drive" in sync["note"]) == (True, True)


async def test_a_result_that_is_too_large_is_named_and_stops_no_other(agent, here, there):
    write(there, {"out/huge.bin": b"", "out/small": b"1"})
    os.truncate(there / "out/huge.bin", 5 * 2**30)
    sync = await poll(agent)
    assert ("out/huge.bin" in sync["leftOut"], "Drive" in sync["note"]) == (True, True)
    got = await agent.call("download_files", remotePath="out", localPath="copy")
    assert (got["notMoved"], got["files"]) == (["huge.bin"], 1)
    assert contents(here / "out") == {"small": b"1"}
    assert "huge.bin" in await agent.refused("release_runtime")


@pytest.mark.in_process
async def test_a_pull_stops_before_the_disk_is_full(agent, here, there, monkeypatch):
    usage = shutil.disk_usage(here)._replace(total=10**8, free=6 * 10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    write(there, {"out/big.pt": BLOB, "out/small": b"1"})
    assert "would fill this computer's disk" in (await poll(agent))["note"]
    assert "would fill" in await agent.refused("download_files", remotePath="out/big.pt")
    assert contents(here / "out") == {"small": b"1"}
    assert "aren't home" in await agent.refused("release_runtime")


async def test_small_results_and_a_logs_new_lines_take_one_step_however_many_there_are(
    agent, colab, here, there
):
    write(there, {f"out/{n}.txt": b"%d" % n for n in range(2000)} | {"out/train.log": BLOB})
    assert (await agent.call("sync_project", waitSeconds=99))["sync"]["pulled"] == [
        "out/ (2001 files)"
    ]
    await agent.run("pass")
    for code in ("pass", "open('out/train.log', 'a').write('x'); open('out/a', 'w').write('1')"):
        colab.executed.clear()
        await agent.run(code)
        assert len(colab.executed) == 2
    assert contents(here / "out") == contents(there / "out")


async def test_a_cell_that_fails_in_mid_save_replaces_nothing(agent, here, there):
    await agent.run("import os; os.mkdir('out'); open('out/last.pt', 'wb').write(bytes(9000))")
    failed = await agent.run("open('out/last.pt', 'wb').write(bytes(8500)); 1 / 0")
    assert failed["sync"]["incomplete"] == ["out/last.pt"]
    await agent.call("restart_kernel")
    await poll(agent)
    assert (here / "out/last.pt").read_bytes() == bytes(9000)


async def test_a_cell_that_ends_well_does_not_vouch_for_the_job_that_it_killed(agent, here, there):
    write(there, {"out/last.pt": GOOD})
    await poll(agent)
    command = "until [ -e .go ]; do sleep 0.02; done; echo > out/last.pt; touch .cut; exit 1"
    run = await job(agent, command, waitSeconds=0)
    await agent.run("!touch .go; until [ -e .cut ]; do sleep 0.02; done; sleep 0.5")
    await agent.wait(run)
    assert (here / "out/last.pt").read_bytes() == GOOD


@pytest.mark.in_process
async def test_what_came_home_does_not_count_against_the_limit_on_the_way_back(
    agent, colab, here, monkeypatch
):
    for module in (local, transfers):
        monkeypatch.setattr(module, "MOST_UP", 5000)
    write(here, {".gitignore": b""})
    await agent.call("sync_project", localPath="p", pull=["out/"])
    await job(agent, "mkdir out; head -c 9000 /dev/zero > out/last.pt")
    await restore(agent, colab)
    assert contents(restored(colab)) == {"last.pt": bytes(9000)}
    assert (await agent.call("upload_files", localPath="p/out", remotePath="q"))["files"] == 1
    write(here, {"out/last.pt": GOOD})
    assert "limit" in await agent.refused("upload_files", localPath="p/out", remotePath="r")


async def test_each_wait_names_only_new_files_and_a_lost_job_what_is_left(agent, colab, there):
    run = await job(agent, "echo step 20; sleep 99", waitSeconds=0)
    for step in (20, 40):
        write(there, checkpoint(step))
        told = []
        while len(told) < len(TRAINER):
            told += (await agent.wait(run, waitSeconds=0.3)).get("sync", {}).get("pulled", [])
        assert sorted(told) == sorted(checkpoint(step))
    await colab.kernel.replace_machine()
    lost = await agent.wait(run)
    assert (lost["status"], lost["checkpoint"]) == ("lost", "out/checkpoint-40")
    assert lost["lastLines"] == "step 20"


async def test_a_cell_and_its_result_do_not_wait_for_a_jobs_large_pull(
    agent, colab, here, there, running
):
    colab.switches.bytes_per_second = 500_000
    write(there, {"out/last.pt": BLOB * 10})
    await agent.wait(running, waitSeconds=0.1)
    await until((here.parent / ".colab-mcp-partial").exists)
    cell = await agent.run("open('out/small', 'w').write('1')")
    assert (cell["status"], contents(here / "out")) == ("ok", {"small": b"1"})
    colab.switches.bytes_per_second = None
    await until((here / "out/last.pt").exists)


@pytest.mark.in_process
async def test_a_computer_that_cannot_make_links_still_gets_the_checkpoint_and_restores_them(
    agent, colab, here, there, monkeypatch
):
    def refuse(*arguments):
        raise PermissionError

    write(there, checkpoint(20))
    for name, target in {"last": "checkpoint-20", "checkpoint-20/m": "model.safetensors"}.items():
        (there / "out" / name).symlink_to(target)
    with monkeypatch.context() as patch:
        patch.setattr(type(here), "symlink_to", refuse)
        assert (await agent.call("sync_project"))["checkpoint"] == "out/checkpoint-20"
    had = state(there / "out")
    await agent.call("release_runtime")
    await job(agent, "true")
    assert state(restored(colab)) == had
    shutil.rmtree(here / "out")
    assert "No result" in await restore(agent, colab)


SAVES = """import os, time
os.makedirs("out", exist_ok=True)
with open("out/{}", "wb") as file:
    file.write(b"1" * {}); file.flush(); print("begun", flush=True); time.sleep({})"""


@pytest.mark.parametrize("how", ["crash", "restart"])
@pytest.mark.parametrize("name", ["model.pkl", "predictions.csv"])
async def test_a_kernel_that_goes_in_mid_save_replaces_nothing(
    agent, colab, here, there, how, name
):
    await agent.run(SAVES.format(name, 9000, 0))
    run = await agent.run(SAVES.format(name, 300, 99), waitSeconds=0)
    await until(lambda: (there / "out" / name).stat().st_size == 300)
    await getattr(colab.kernel, how)()
    await agent.wait(run)
    await agent.run("pass")
    sizes = {file.name: file.stat().st_size for file in (here / "out").iterdir()}
    assert sizes == {name: 9000, f"{name}.colab-incomplete": 300}


async def test_a_restart_does_not_make_a_part_whole(agent, colab, there):
    await agent.run("!mkdir -p out/step_1; echo 1 > out/step_1/model.pt; false")
    await colab.kernel.restart()
    assert "checkpoint" not in await agent.run("pass")


@pytest.mark.parametrize("first", ["true", "{}"], ids=["after a pull", "at once"])
@pytest.mark.parametrize("why", ["its cell failed", "a file of it was deleted here"])
async def test_what_was_not_restored_is_not_written_over(agent, colab, here, there, why, first):
    save = "!mkdir -p out/last; echo {} | tee out/last/model.pt > out/last/optimizer.pt"
    await agent.run(save.format(50) + ("\n1 / 0" if why == "its cell failed" else ""))
    if why != "its cell failed":
        (here / "out/last/optimizer.pt").unlink()
    await colab.kernel.replace_machine()
    await job(agent, first.format(save[1:].format(1)))
    await agent.run(save.format(1))
    models = sorted((here / "out/last").glob("model.pt*"))
    assert [file.read_text() for file in models] == ["1\n", "50\n"]
    await restore(agent, colab)
    assert contents(colab.kernel.content / "p/out/last") == dict.fromkeys(
        ("model.pt", "optimizer.pt"), b"1\n"
    )


@pytest.mark.parametrize("origin", ["pulled", "cleared there", "made here"])
async def test_a_failed_rerun_destroys_no_earlier_table(agent, here, origin):
    table = "".join(f"{n}\n" for n in range(1, 100)).encode()
    write(here, {"out/t.csv": table} if origin == "made here" else {})
    await agent.call("sync_project", localPath="p", pull=["out/"])
    await agent.run("!mkdir -p out; test -e out/t.csv || seq 99 > out/t.csv")
    if origin == "cleared there":
        await agent.run("!rm -r out")
    await agent.call("start_job", command="sleep .1; mkdir -p out; seq 50 > out/t.csv; false")
    assert table in contents(here).values()


async def test_a_failed_rerun_of_a_file_that_has_its_size_at_once_replaces_nothing(
    agent, here, there
):
    await job(agent, "mkdir out; yes | head -c 9000 > out/train.bin || true")
    await agent.call("start_job", command="rm out/*; truncate -s 9000 out/train.bin; exit 1")
    assert contents(here / "out") == {
        "train.bin": b"y\n" * 4500,
        "train.bin.colab-incomplete": bytes(9000),
    }


async def test_a_part_does_not_replace_what_only_looked_cut_off(agent, here, there):
    for size, code in (2000, 0), (9000, 1), (3000, 1):
        command = f"mkdir -p out; head -c {size} /dev/urandom > out/model.pkl; exit {code}"
        await agent.call("start_job", command=command)
    assert sorted(map(len, contents(here / "out").values())) == [2000, 3000, 9000]


async def test_a_file_in_memory_comes_as_it_was_last_written(agent, here, there):
    mapping = (
        "import ctypes, os; os.mkdir('out'); file = os.open('out/scores', os.O_RDWR | os.O_CREAT)\n"
        "os.ftruncate(file, 4); libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p\n"
        "at = libc.mmap(None, ctypes.c_size_t(4), 3, 1, file, ctypes.c_long(0)); os.close(file)\n"
        "ctypes.memset(at, 1, 4); import time; time.sleep(0.2)"
    )
    await agent.run(mapping)
    await agent.call("sync_project")
    await agent.run("ctypes.memset(at, 2, 4); libc.munmap(ctypes.c_void_p(at), 4)")
    assert contents(here / "out") == {"scores": b"\2" * 4}


async def test_a_save_that_was_cut_off_under_a_shell_that_went_on_destroys_nothing(
    agent, colab, here, there
):
    save = "head -c {} /dev/urandom > out/model.h5"
    wait = "until [ -e go ]; do sleep .02; done"
    command = f"mkdir out; {save.format(9000)}; {wait}; {save.format(500)}"
    running = await agent.call("start_job", command=command, waitSeconds=0)
    await until((here / "out/model.h5").exists)
    (there / "go").touch()
    await agent.wait(running)
    assert sorted(map(len, contents(here / "out").values())) == [500, 9000]


async def test_prune_keeps_an_earlier_runs_model_whose_number_may_be_no_step(agent, here, there):
    await agent.call("sync_project", prune=True)
    for seed in 42, 43:
        await job(agent, f"rm -rf out; mkdir -p out/{seed}; echo {seed} > out/{seed}/model.pt")
    assert sorted(contents(here / "out")) == ["42/model.pt", "43/model.pt"]


async def test_a_folder_of_samples_is_not_named_as_the_checkpoint(agent, there):
    write(there, {"out/ckpt_10.pt": b"1"})
    os.utime(there / "out/ckpt_10.pt", (10**9, 10**9))
    write(there, {"out/samples/epoch_10/0.png": b"2", "out/history.pkl": b"3"})
    write(there, {"out/eval/step_10/metrics.json": b"{}"})
    assert (await agent.call("sync_project"))["checkpoint"] == "out/ckpt_10.pt"


async def test_a_narrower_pull_neither_prunes_nor_halves_a_checkpoint(agent, colab, here, there):
    write(there, checkpoint(20) | checkpoint(40))
    await poll(agent)
    await agent.call("sync_project", pull=["*.safetensors"], prune=True)
    assert len(contents(here / "out")) == 8
    await restore(agent, colab)
    assert contents(restored(colab)) == contents(here / "out")


async def test_a_checkpoint_that_was_trimmed_at_home_is_not_pruned(agent, here, there):
    write(there, checkpoint(20) | checkpoint(40))
    await poll(agent)
    (here / "out/checkpoint-20/optimizer.pt").unlink()
    await agent.call("sync_project", remotePath="elsewhere", prune=True)
    await job(agent, "true")
    assert len(contents(here / "out")) == 7


@pytest.mark.parametrize("name", ["checkpoint", "checkpoint.tar"])
@pytest.mark.parametrize("code", [0, 1])
async def test_an_archive_of_any_name_is_not_replaced_by_a_stump(agent, here, there, name, code):
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
        archive.writestr("weights", GOOD)
    write(there, {f"out/{name}": whole.getvalue(), "out/best.pt": b"1"})
    await poll(agent)
    await agent.call("start_job", command=f"truncate -s 500 out/{name}; exit {code}")
    assert (here / "out" / name).read_bytes() == whole.getvalue()


async def test_a_link_that_becomes_a_folder_there_becomes_one_here(agent, here, there):
    await agent.call("sync_project", prune=True)
    save = "mkdir -p out/step_{0}; echo {0} > out/step_{0}/model.pt"
    await job(agent, f"{save.format(1)}; sleep .1; {save.format(2)}; ln -s step_1 out/best")
    await job(agent, "rm out/best; mv out/step_1 out/best")
    assert not (here / "out/best").is_symlink()
    assert (here / "out/best/model.pt").read_text() == "1\n"
