"""What a release would delete: when it holds back for that, and who is told of it."""

import asyncio

import pytest

from tests.harness import outcome, until, write
from tests.integration.test_following import UNTIL_GO, go, start
from tests.integration.test_unattended_mishaps import link

pytestmark = pytest.mark.timings(attention=0)
MANY_IMAGES = "mkdir data; (cd data; seq 300 | xargs touch)"


async def settled(agent, job):
    await agent.status_until(lambda status: not status["activeRuns"])
    return await agent.wait(job)


async def unattended(agent, command):
    return await settled(
        agent, await agent.call("start_job", command=command, releaseWhenDone=True)
    )


@pytest.mark.parametrize(
    ("command", "named"),
    [
        (f"{MANY_IMAGES}; touch out/log runs/model.pt", "runs/model.pt"),
        ("touch out/history.pkl out/training_args.bin runs/model.pt", "runs/model.pt"),
        ("touch out/log runs/forest.joblib", "runs/forest.joblib"),
        ("touch out/log runs/ppo.zip", "runs/ppo.zip"),
        ("touch /content/embeddings.npy", "/content/embeddings.npy"),
    ],
)
async def test_lesser_results_do_not_vouch_for_what_pull_missed(
    agent, colab, workspace, command, named
):
    await link(agent, workspace)
    job = await unattended(agent, f"mkdir out runs; {command}")
    assert (named in job["notHome"], colab.kernel.has_machine) == (True, True)


async def test_a_refusal_names_the_weights_before_the_data(agent, workspace):
    await link(agent, workspace)
    await agent.call("start_job", command=f"{MANY_IMAGES}; touch model.pt")
    assert "lost: model.pt, data/" in await agent.refused("release_runtime")


@pytest.mark.parametrize(
    ("data", "result"),
    [("%g.jpg", "submission.csv"), ("%g.npz", "runs/model.pt"), ("%g.pt", "data/run/model.pt")],
)
async def test_a_data_set_crowds_out_no_result(agent, workspace, data, result):
    await link(agent, workspace)
    first = f"mkdir -p out runs data/run; touch out/log {result}"
    job = await unattended(agent, f"{first}; (cd data; seq -f {data} 300 | xargs touch)")
    assert {result, "data/ (199 files)", "[... and more]"} == set(job["notHome"])


@pytest.mark.parametrize("name", ["submission.csv", ".runs/model.pt", "kv_cache", "/content/a.csv"])
@pytest.mark.parametrize("writer", ["a cell", "what a job left running"])
async def test_a_file_is_named_whoever_wrote_it(agent, colab, workspace, name, writer):
    write(workspace, {f"m{number}.py": b"" for number in range(250)})
    await link(agent, workspace)
    if writer == "a cell":
        await agent.run(f"!mkdir .runs; touch {name}")
        await colab.kernel.restart()
    else:
        await unattended(agent, f"mkdir .runs; (sleep 0.3; touch {name}) &")
    assert f"lost: {name} (" in await agent.refused("release_runtime")


async def test_so_is_one_in_a_folder_that_was_linked_earlier_or_in_the_home_folder(
    agent, workspace
):
    write(workspace, {"a/m.py": b"", "b/m.py": b""})
    await agent.call("sync_project", localPath="a")
    await agent.run("!touch submission.csv ~/scores.csv")
    await agent.call("sync_project", localPath="b")
    refusal = await agent.refused("release_runtime")
    assert [name in refusal for name in ("submission", "scores", "m.py")] == [True, True, False]


async def test_a_run_that_saves_the_same_again_is_released(agent, workspace):
    await link(agent, workspace)
    for _ in range(2):
        job = await unattended(agent, "mkdir -p out; echo 1 > out/preds.csv; touch debug.log")
        assert job["release"] == "requested"


async def test_a_file_is_safe_while_it_has_a_copy_at_home(agent, workspace):
    write(workspace, {"data.csv": b"1"})
    await agent.call("upload_files", localPath="data.csv")
    await agent.run("!echo 2 > kept.pt; echo 3 > deleted.pt")
    for name in ("kept.pt", "deleted.pt"):
        await agent.call("download_files", remotePath=name)
    (workspace / "deleted.pt").unlink()
    assert "lost: deleted.pt (" in await agent.refused("release_runtime")


@pytest.mark.parametrize(("name", "is_kept"), [("model.pt", True), ("dataset", False)])
async def test_a_jobs_own_release_with_no_pull_holds_back_for_a_model(agent, colab, name, is_kept):
    release = "python -c 'from google.colab import runtime; runtime.unassign()'"
    job = await settled(agent, await agent.call("start_job", command=f"touch {name}; {release}"))
    assert (job["notHome"], job["release"] != "requested") == ([name], is_kept)


async def test_a_jobs_files_are_found_though_the_kernel_has_moved(agent, colab):
    job = await start(agent, f"touch predictions.csv; {UNTIL_GO}", releaseWhenDone=True)
    await agent.run("!mkdir other\n%cd other")
    go(colab)
    assert "/content/predictions.csv" in (await settled(agent, job))["notHome"]
    assert colab.kernel.has_machine


@pytest.mark.parametrize(
    ("tool", "again"),
    [("start_job", {"command": "echo 2 > model.pt"}), ("run_code", {"code": "!echo 2 > model.pt"})],
)
async def test_a_refusal_is_no_consent_to_lose_later_work(agent, workspace, tool, again):
    await link(agent, workspace)
    await agent.call("start_job", command="echo 1 > model.pt")
    await agent.refused("release_runtime")
    await agent.call(tool, **again)
    assert "model.pt" in await agent.refused("release_runtime")
    assert (await agent.call("release_runtime"))["status"] == "requested"


@pytest.mark.timings(attention=60)
async def test_a_cell_that_lacked_the_project_says_so_and_is_remembered(agent, colab, workspace):
    await link(agent, workspace)
    await colab.kernel.replace_machine()
    astray = await agent.run("!mkdir out; touch out/model.pt")
    assert (astray["status"], "without the project" in str(astray)) == ("unconfirmed", True)
    await agent.run("!mkdir -p out; touch out/other.pt")
    refusal = await agent.refused("release_runtime")
    assert ("/content/out/model.pt" in refusal, "other.pt" in refusal) == (True, False)


async def test_a_later_process_tells_what_a_release_let_go(bridge, colab, workspace):
    async with bridge() as night:
        await night.pair(colab)
        await link(night, workspace)
        job = await unattended(night, "mkdir out; touch out/1.pt final.pt")
    async with bridge() as morning:
        for told in ((await morning.call("get_status"))["jobs"][0], await morning.wait(job)):
            assert (told["release"], told["notHome"]) == ("requested", ["final.pt"])


async def test_a_later_process_has_the_log_of_a_failed_set_up(bridge, colab, workspace):
    async with bridge() as night:
        await night.pair(colab)
        await link(night, workspace, setup="echo no such package; exit 1")
        job = await unattended(night, "true")
    async with bridge() as morning:
        told = await morning.wait(job)
    assert (outcome(told), told["setup"]["log"]) == ("error setup", "no such package")


async def test_a_job_that_held_back_stops_saying_so_after_a_release(agent, colab, workspace):
    await link(agent, workspace)
    job = await unattended(agent, "touch model.pt")
    await agent.refused("release_runtime")
    await agent.call("release_runtime")
    await until(lambda: colab.kernel.losses)
    assert "Not released" in job["release"]
    assert (await agent.wait(job))["release"] == "requested"


@pytest.mark.parametrize("own", ["/content/samples.png", "model.pt"])
async def test_a_job_beside_another_does_not_vouch_for_it(agent, colab, workspace, marks, own):
    await link(agent, workspace)
    early, late = ("true", f"touch {own}") if own == "model.pt" else (f"touch {own}", "true")
    first = await start(agent, f"{early}; {UNTIL_GO}; {late}", releaseWhenDone=True)
    if own == "model.pt":
        await agent.call("start_job", command="mkdir out; touch out/baseline.pt")
    else:
        waits = f"until [ -e {marks}/go ]; do sleep 0.05; done; mkdir out; touch out/b.pt"
        await agent.call("start_job", command=waits, releaseWhenDone=True, waitSeconds=0.5)
    go(colab)
    await agent.wait(first)
    (marks / "go").touch()
    jobs = (await agent.status_until(lambda status: not status["activeRuns"]))["jobs"]
    assert (any(own in job.get("notHome", ()) for job in jobs), colab.kernel.has_machine) == (
        True,
        True,
    )


async def test_jobs_side_by_side_are_released_once_their_models_are_home(agent, colab, workspace):
    await link(agent, workspace)
    for name in "ab":
        command = f"touch {name}.yaml; {UNTIL_GO}; mkdir -p out; touch out/{name}.pt"
        await start(agent, command, releaseWhenDone=True)
    go(colab)
    await until(lambda: colab.kernel.losses == {1: "released"})


@pytest.mark.parametrize(
    ("cells", "is_kept"),
    [
        (["!touch out/smoke.pt", "!touch final.pt"], True),
        (["!touch out/log /content/final.pt"], True),
        (["!touch /content/pretrained.pt", "!touch out/final.pt"], False),
    ],
)
async def test_a_cells_release_weighs_the_newest_weights(agent, colab, workspace, cells, is_kept):
    await link(agent, workspace)
    for source in ("!mkdir out", *cells):
        await agent.run(f"{source}; sleep 0.1")
    run = await agent.run("from google.colab import runtime; runtime.unassign()")
    assert ((await settled(agent, run))["release"] != "requested") == is_kept
    assert colab.kernel.has_machine == is_kept


@pytest.mark.parametrize("change", [{"pull": ["probe/"]}, {"localPath": "side"}])
async def test_a_later_process_leaves_a_running_job_its_link(bridge, colab, workspace, change):
    (workspace / "side").mkdir()
    async with bridge() as first:
        await first.pair(colab)
        await link(first, workspace)
        await start(first)
    async with bridge() as later:
        await later.pair(colab)
        assert "stop coming home" in await later.refused("sync_project", **change)


@pytest.mark.timings(first_step=2, grace=0.2, take_turns=0.5)
async def test_a_job_that_gets_no_machine_in_time_is_on_record(bridge, colab):
    colab.switches.awaits_run_anyway = True
    async with bridge() as first:
        await first.pair(colab)
        await first.call("start_job", command="true", releaseWhenDone=True, waitSeconds=0)
        await first.status_until(lambda status: not status["activeRuns"])
    async with bridge() as later:
        (job,) = (await later.call("get_status"))["jobs"]
    assert (outcome(job), "may still be billed" in job["release"]) == ("error setup", True)


async def test_a_cells_release_holds_back_if_pull_matched_nothing(agent, colab, workspace):
    await link(agent, workspace)
    source = "!touch model.pt\nfrom google.colab import runtime; runtime.unassign()"
    run = await settled(agent, await agent.run(source))
    assert (run["notHome"], colab.kernel.has_machine) == (["model.pt"], True)


@pytest.mark.timings(own_release=6)
@pytest.mark.parametrize("form", ["{}", '!python -c "{}"'])
async def test_a_cell_that_outlasts_its_release_is_stopped_for_the_pull(
    agent, colab, workspace, form
):
    await link(agent, workspace)
    code = (
        "import time; from google.colab import runtime; open('out/a', 'w').close(); "
        "import threading; threading.Thread(target=runtime.unassign).start(); time.sleep(99)"
    )
    await agent.run("!mkdir out\n" + form.format(code), waitSeconds=0)
    await until(lambda: colab.kernel.losses)
    assert (workspace / "out/a").exists()


@pytest.mark.timings(attention=60)
@pytest.mark.parametrize("state", ["unlinked", "no pull", "replaced", "replaced and synced"])
async def test_a_cells_weights_are_named_whatever_the_link(agent, colab, workspace, state):
    if state == "no pull":
        (workspace / "m.py").touch()
        await agent.call("sync_project")
    elif state != "unlinked":
        await link(agent, workspace)
        await colab.kernel.replace_machine()
    await agent.run("!echo weights > model.pt")
    if state == "replaced and synced":
        await agent.call("sync_project")
    assert "model.pt" in await agent.refused("release_runtime")


async def test_weights_that_were_downloaded_are_no_loss(agent):
    await agent.call("start_job", command="echo weights > model.pt")
    await agent.call("download_files", remotePath="model.pt")
    assert (await agent.call("release_runtime"))["status"] == "requested"
    assert "was released" in await agent.refused("restart_kernel")


async def test_a_machine_that_was_kept_for_one_job_outlasts_the_next(bridge, colab, workspace):
    async with bridge() as night:
        await night.pair(colab)
        await link(night, workspace)
        await unattended(night, "echo first > model.pt")
    async with bridge() as morning:
        await morning.pair(colab)
        second = await unattended(morning, "mkdir out; touch out/model.pt")
    assert (second["notHome"], colab.kernel.has_machine) == (["model.pt"], True)


async def test_a_later_process_names_a_result_that_cannot_come(bridge, colab, workspace):
    async with bridge() as night:
        await night.pair(colab)
        await link(night, workspace)
        job = await night.call("start_job", command="mkdir out; truncate -s 5G out/model.bin")
        await settled(night, job)
    async with bridge() as morning:
        told = await morning.wait(job)
    assert (told["notHome"], "can't be pulled" in told["results"]) == (["out/model.bin"], True)


@pytest.mark.timings(own_release=2, attention=0)
async def test_a_jobs_own_release_waits_for_a_cell_that_hides_it(agent, colab, workspace, marks):
    await link(agent, workspace)
    release = "python -c 'from google.colab import runtime; runtime.unassign()'"
    waits = f"until [ -e {marks}/cell ]; do sleep 0.05; done"
    await start(agent, f"{waits}; mkdir out; touch out/final.pt; {release}")
    await agent.run(f"!touch {marks}/cell; sleep 5")
    await until(lambda: colab.kernel.losses)
    assert (workspace / "out/final.pt").exists()


@pytest.mark.parametrize("name", ["ppo.zip", "saved_model.pb", "/content/asr.nemo"])
async def test_a_cells_model_is_named_in_rarer_formats_too(agent, workspace, name):
    await link(agent, workspace)
    await agent.run(f"!touch {name}")
    assert name in await agent.refused("release_runtime")


async def test_weights_that_the_user_wrote_by_hand_are_named_in_each_version(agent, colab):
    await colab.execute(colab.append("!echo first > model.pt"))
    await colab.kernel.restart()
    assert "model.pt" in await agent.refused("release_runtime")
    await colab.execute(colab.append("!echo second > model.pt"))
    assert "model.pt" in await agent.refused("release_runtime")
    assert (await agent.call("release_runtime"))["status"] == "requested"


@pytest.mark.timings(attention=0, pull=0.5)
async def test_what_outlives_a_command_has_its_log_home_before_the_release(agent, colab):
    job = await unattended(agent, "(sleep 2; echo late) &")
    log = await agent.call("read_cell", cellId=job["runId"], part="outputs")
    assert (log["text"], job["release"], job["elapsedSeconds"] >= 0) == (
        "late\n",
        "requested",
        True,
    )


@pytest.mark.timings(own_release=6, turn=0.5, attention=0)
async def test_a_release_that_is_typed_in_a_project_restarts_no_job(agent, colab, workspace):
    await link(agent, workspace)
    job = await start(agent, restarts=1)
    for _ in range(2):
        await colab.execute(colab.append("from google.colab import runtime; runtime.unassign()"))
    lost = await settled(agent, job)
    assert (outcome(lost), "released its machine" in lost["note"]) == ("lost", True)
    await until(lambda: not colab.kernel.has_machine)


async def test_a_pull_that_matched_nothing_holds_back_wherever_the_model_is(
    agent, colab, workspace
):
    await link(agent, workspace)
    job = await unattended(agent, "mkdir ~/.app; touch ~/.app/model.pt")
    assert ("pull matched nothing" in job["release"], colab.kernel.has_machine) == (True, True)


async def test_a_new_top_folder_is_searched_too(agent, workspace):
    await link(agent, workspace)
    await agent.call("start_job", command="mkdir -p /kaggle/working; touch /kaggle/working/a.csv")
    assert "/kaggle/working/a.csv" in await agent.refused("release_runtime")


async def test_a_job_says_that_pull_matched_nothing(agent, workspace):
    await link(agent, workspace)
    job = await settled(agent, await agent.call("start_job", command="mkdir ot; touch ot/a"))
    assert "Nothing on the machine matches pull" in job["pull"]


@pytest.mark.parametrize(
    "command",
    [
        "mkdir out",
        "mkdir out; touch out/.gitkeep out/.keep",
        "python -c 'from google.colab import runtime; runtime.unassign()'",
    ],
)
async def test_an_empty_folder_is_no_match(agent, colab, workspace, command):
    await link(agent, workspace)
    job = await unattended(agent, command)
    assert ("matched nothing" in job["release"], colab.kernel.has_machine) == (True, True)


@pytest.mark.parametrize("first", ["cancelled", "sent at the same time"])
async def test_a_refusal_that_was_not_heard_is_no_warning(agent, colab, workspace, first):
    await link(agent, workspace)
    await agent.run("!touch model.pt")
    is_tidying, may_go_on = asyncio.Event(), asyncio.Event()

    async def hold_up(tool, *_):
        if tool == "delete_cell":
            is_tidying.set()
            await may_go_on.wait()

    colab.before_call = hold_up
    unheard = asyncio.create_task(agent.raw("release_runtime"))
    await is_tidying.wait()
    if first == "cancelled":
        unheard.cancel()
    else:
        second = asyncio.create_task(agent.refused("release_runtime"))
    await agent.call("get_status")
    await asyncio.sleep(0.2)
    may_go_on.set()
    await asyncio.wait([unheard])
    if first == "cancelled":
        await asyncio.sleep(0.5)
        second = agent.refused("release_runtime")
    assert "model.pt" in await second
    assert (await agent.call("release_runtime"))["notHome"] == ["model.pt"]


async def test_an_earlier_jobs_results_are_no_match(agent, colab, workspace):
    await link(agent, workspace)
    await settled(agent, await agent.call("start_job", command="mkdir out; touch out/a; sleep 0.1"))
    job = await unattended(agent, "touch $TMPDIR/report.pdf")
    assert ("matched nothing" in job["release"], colab.kernel.has_machine) == (True, True)


@pytest.mark.timings(pull=0.2, attention=0)
async def test_a_result_that_was_deleted_at_home_is_named(agent, colab, workspace):
    await link(agent, workspace)
    job = await start(agent, f"mkdir out; echo 1 > out/m.pt; {UNTIL_GO}", releaseWhenDone=True)
    await until((workspace / "out/m.pt").exists)
    await agent.wait(job, waitSeconds=0.5)
    (workspace / "out/m.pt").unlink()
    go(colab)
    job = await settled(agent, job)
    assert (job["notHome"], job["release"], job.get("checkpoint")) == (
        ["out/m.pt"],
        "requested",
        None,
    )


async def test_a_download_that_another_replaced_is_not_home(agent):
    await agent.run("!mkdir a b; echo 1 > a/m.pt; echo 2 > b/m.pt")
    for folder in "ab":
        await agent.call(
            "download_files", remotePath=f"{folder}/m.pt", localPath="m.pt", overwrite=True
        )
    assert "lost: a/m.pt (" in await agent.refused("release_runtime")


@pytest.mark.parametrize("by_a_cell", [False, True])
async def test_a_file_that_a_cell_left_open_comes_with_its_last_lines(agent, workspace, by_a_cell):
    await link(agent, workspace)
    await agent.run("!mkdir out\nlogs = [open('out/a.jsonl', 'w')]; logs[0].write('1\\n' * 5000)")
    await agent.run("logs[0].write('end')")
    if by_a_cell:
        await agent.run("from google.colab import runtime; runtime.unassign()")
    else:
        await agent.call("release_runtime")
    assert (workspace / "out/a.jsonl").read_text().endswith("end")


async def test_an_archive_that_a_cell_left_open_is_named(agent, workspace):
    await link(agent, workspace)
    await agent.run("!mkdir out\nimport zipfile; z = zipfile.ZipFile('out/a.zip', 'w')")
    assert "out/a.zip, which can't be read until" in await agent.refused("release_runtime")


async def test_a_download_that_was_since_overwritten_is_not_home(agent, workspace):
    await agent.run("!echo trained > m.pt")
    await agent.call("download_files", remotePath="m.pt")
    write(workspace, {"m.pt": b"a local trial"})
    assert "lost: m.pt (" in await agent.refused("release_runtime")


@pytest.mark.parametrize("name", ["predictions.csv", "ppo.zip"])
async def test_a_result_in_the_temporary_folder_is_named(agent, workspace, name):
    await link(agent, workspace)
    job = await unattended(agent, f"mkdir out; touch out/log $TMPDIR/{name}")
    assert (job["notHome"], job["release"]) == ([f"/vm/tmp/{name}"], "requested")


async def test_a_job_that_ends_later_does_not_vouch_for_one_beside_it(agent, colab, workspace):
    await link(agent, workspace)
    later = await start(agent, f"{UNTIL_GO}; mkdir out; touch out/model.pt", releaseWhenDone=True)
    await agent.call("start_job", command="mkdir runs; sleep 0.1; date >runs/model.pt; sleep 0.1")
    await agent.status_until(lambda status: len(status["activeRuns"]) == 1)
    go(colab)
    later = await settled(agent, later)
    assert (later["notHome"], colab.kernel.has_machine) == (["runs/model.pt"], True)


@pytest.mark.timings(pull=0.3, attention=0)
async def test_what_a_releases_own_pull_finds_is_told(agent, workspace):
    await link(agent, workspace)
    write(workspace, {"out/m.pt": b"mine"})
    job = await unattended(agent, "mkdir out; (sleep 1.5; echo 1 > out/m.pt) &")
    assert (job["conflicts"], job.get("pull")) == (["out/m.pt.colab-conflict"], None)


async def test_a_job_that_was_held_back_for_other_work_is_not_forgotten(agent, colab, workspace):
    await link(agent, workspace)
    side = await start(agent)
    first = await agent.call("start_job", command="echo 1 > model.pt", releaseWhenDone=True)
    while "finishing" in await agent.wait(first):
        pass
    await agent.call("stop_run", runId=side["runId"])
    second = await unattended(agent, "mkdir out; echo 2 > out/baseline.pt")
    assert (second["notHome"], colab.kernel.has_machine) == (["model.pt"], True)


async def test_the_release_of_another_machine_is_not_this_jobs(bridge, colab, elsewhere, workspace):
    async with bridge() as night:
        await night.pair(colab)
        await link(night, workspace)
        job = await unattended(night, "echo 1 > model.pt")
    async with bridge() as morning:
        await morning.pair(elsewhere)
        await morning.wait(job)
        await morning.run("1")
        await morning.call("release_runtime")
        assert "Not released" in (await morning.wait(job))["release"]


@pytest.mark.parametrize(
    "ending", ["release", "stop", "a later release", "another job's release", "unassign"]
)
async def test_late_lines_of_a_log_come_home_however_the_machine_is_cleared(
    bridge, colab, workspace, marks, ending
):
    rest = "sleep 99" if ending == "stop" else "true"
    async with bridge() as agent:
        await agent.pair(colab)
        await link(agent, workspace)
        late = f"mkdir out; touch out/a; ({UNTIL_GO}; echo late; touch {marks}/said; {rest}) &"
        job = await agent.call("start_job", command=late)
        go(colab)
        await until((marks / "said").exists)
        await asyncio.sleep(0.5)
        if ending == "release":
            await agent.call("release_runtime")
        elif ending == "stop":
            await agent.call("stop_run", runId=job["runId"])
        elif ending == "another job's release":
            await unattended(agent, "touch out/b")
        elif ending == "unassign":
            await agent.run("from google.colab import runtime; runtime.unassign()")
    async with bridge() as later:
        await later.pair(colab)
        if ending == "a later release":
            await later.call("release_runtime")
        log = await later.call("read_cell", cellId=job["runId"], part="outputs")
        assert log["text"] == "late\n"


async def test_a_model_that_a_timed_out_job_kept_is_not_let_go_by_a_later_job(
    agent, colab, workspace
):
    await link(agent, workspace)
    command = "mkdir runs; echo 1 > runs/model.pt; sleep 99"
    first = await agent.call("start_job", command=command, releaseWhenDone=True, timeoutSeconds=1)
    await settled(agent, first)
    await unattended(agent, "sleep .1; mkdir out; echo 2 > out/other.pt")
    assert colab.kernel.has_machine


async def test_an_upload_that_is_gone_at_home_is_named_before_a_release(agent, workspace):
    write(workspace, {"model.pt": b"a week of training", "kept.pt": b"another"})
    for name in ("model.pt", "kept.pt"):
        await agent.call("upload_files", localPath=name, remotePath=f"base/{name}")
    (workspace / "model.pt").unlink()
    refusal = await agent.refused("release_runtime")
    assert ("model.pt" in refusal, "kept.pt" in refusal) == (True, False)


@pytest.mark.timings(attention=0)
async def test_an_optimizers_state_at_home_makes_up_for_no_model(agent, colab, workspace):
    write(workspace, {"m.py": b""})
    await agent.call("sync_project", pull=["*.pt"])
    save = "mkdir -p out/checkpoint-2; cd $_; echo 1 > model.safetensors; echo 2 > optimizer.pt"
    job = await unattended(agent, save)
    assert (job["release"][:12], "checkpoint" in job) == ("Not released", False)
    assert colab.kernel.has_machine
