"""What goes wrong while a job is restarted, brought home or released, with nobody waiting."""

import asyncio
import contextlib
import sqlite3

import pytest

from tests.fakes import FakeJobRecords
from tests.harness import outcome, printed, until, write
from tests.integration.test_following import UNTIL_GO, board, go, start
from tests.standin import Notebook

pytestmark = pytest.mark.timings(pull=0.2, attention=1)


def count(file):
    return len(file.read_text().split()) if file.exists() else 0


def until_there(file):
    return UNTIL_GO.replace("/content/.go", str(file))


def counted(file):
    return f"echo x >> {file}; {UNTIL_GO}"


async def link(agent, workspace, **options):
    write(workspace, {"m.py": b"", ".gitignore": b"out/\n"})
    await agent.run("'this notebook'")
    result = await agent.call("sync_project", pull=["out/"], **options)
    while result["status"] == "running":
        result = await agent.wait(result)


async def into_a_restarts_set_up(agent, colab, workspace, marks, jobs=1):
    """The set-up waits for `marks / "code"`, and exits with what that holds."""
    code = marks / "code"
    code.write_text("0")
    setup = f"echo x >> {marks}/setups; until [ -s {code} ]; do sleep 0.05; done; exit $(<{code})"
    await link(agent, workspace, setup=setup)
    started = [await start(agent, counted(marks / f"{n}"), restarts=2) for n in range(jobs)]
    await until(lambda: all(count(marks / f"{n}") for n in range(jobs)))
    code.unlink()
    await colab.kernel.replace_machine()
    await until(lambda: count(marks / "setups") == 2)
    return started


@pytest.mark.parametrize("restarts", [(0, 1), (1, 0), (1, 1)])
async def test_each_of_two_jobs_gets_the_restart_that_it_asked_for(agent, colab, marks, restarts):
    jobs = [await start(agent, counted(marks / f"{n}"), restarts=restarts[n]) for n in (0, 1)]
    await until(lambda: all(job["runId"] in board(colab) for job in jobs))
    await colab.kernel.replace_machine()
    await until(lambda: [count(marks / f"{n}") - 1 for n in (0, 1)] == list(restarts))
    go(colab)
    ends = [outcome(await agent.wait(job)) for job in jobs]
    assert (ends, colab.kernel.machines) == (["ok 0" if n else "lost" for n in restarts], 2)


async def test_a_stop_calls_off_a_restart_that_waits_behind_another(agent, colab, workspace, marks):
    first, second = await into_a_restarts_set_up(agent, colab, workspace, marks, jobs=2)
    assert outcome(await agent.call("stop_run", runId=second["runId"])) == "stopped"
    assert outcome(await agent.call("stop_run", runId=first["runId"])) == "stopped"
    await until(lambda: colab.kernel.losses.get(2) == "released")
    assert (count(marks / "0"), count(marks / "1")) == (1, 1)


@pytest.mark.parametrize("mishap", ["tab", "machine"])
async def test_a_restart_goes_on_after_losing_its(agent, tab, colab, workspace, marks, mishap):
    (job,) = await into_a_restarts_set_up(agent, colab, workspace, marks)
    await (tab.close() if mishap == "tab" else colab.kernel.replace_machine())
    (marks / "code").write_text("0")
    if mishap == "tab":
        await agent.pair(colab)
    await until(lambda: count(marks / "0") == 2)
    go(colab)
    assert outcome(await agent.wait(job)) == "ok 0"


@pytest.mark.parametrize("meanwhile", [None, "a drop", "the user's cell"])
async def test_a_set_up_that_fails_on_a_restart_leaves_only_a_machine_in_use(
    agent, tab, colab, workspace, marks, meanwhile
):
    (job,) = await into_a_restarts_set_up(agent, colab, workspace, marks)
    if meanwhile == "a drop":
        await tab.close()
        await agent.pair(colab)
    elif meanwhile:
        await colab.execute(colab.append("theirs = 1"))
    (marks / "code").write_text("7")
    await agent.status_until(lambda status: status["jobs"][0]["status"] == "lost")
    lost = await agent.wait(job)
    assert (outcome(lost), "exit code 7" in lost["note"]) == ("lost", True)
    assert colab.kernel.has_machine == (meanwhile == "the user's cell")


async def test_the_agents_repeat_does_not_double_a_job_that_restarted_unseen(
    agent, tab, colab, workspace, marks
):
    await link(agent, workspace)
    job = await start(agent, counted(marks / "0"), restarts=1)
    await tab.close()
    assert outcome(await agent.wait(job)) == "unconfirmed"
    await colab.kernel.replace_machine()
    await agent.pair(colab)
    await until(lambda: count(marks / "0") == 2)
    assert job["runId"] in await agent.refused("start_job", command=counted(marks / "0"))


async def test_a_later_process_does_not_restart_an_old_job(bridge, colab, workspace, marks):
    async with bridge() as first:
        await first.pair(colab)
        await link(first, workspace)
        job = await start(first, counted(marks / "0"), restarts=1)
        await until(lambda: count(marks / "0"))
    await colab.kernel.replace_machine()
    async with bridge() as later:
        await later.pair(colab)
        await link(later, workspace)
        assert (outcome(await later.wait(job)), count(marks / "0")) == ("unconfirmed", 1)


async def test_a_job_whose_set_up_fails_is_released_like_any_failure(agent, colab, workspace):
    await link(agent, workspace, setup="exit 7")
    job = await agent.call("start_job", command="true", releaseWhenDone=True)
    await until(lambda: not colab.kernel.has_machine)
    ended = await agent.wait(job)
    assert (outcome(ended), ended["release"]) == ("error setup", "requested")


@pytest.mark.timings(pull=99, attention=0, take_turns=0.1)
async def test_the_last_pull_and_the_release_outwait_the_users_next_cell(agent, colab, workspace):
    await link(agent, workspace)
    command = f"{UNTIL_GO}; mkdir out; touch out/model"
    job = await start(agent, command, releaseWhenDone=True)
    await until(lambda: job["runId"] in board(colab))
    await until(lambda: "<" not in board(colab) and colab.kernel.is_busy)
    theirs, colab.switches.when_busy = colab.append("import time; time.sleep(2)"), "empty"
    colab.spawn(colab.execute(theirs))
    go(colab)
    await until(lambda: not colab.kernel.has_machine)
    assert theirs.count
    assert (workspace / "out/model").exists()


async def test_two_jobs_that_end_together_are_both_home_before_the_release(agent, colab, marks):
    command = until_there(marks / "go")
    jobs = [await start(agent, f"{command}; sleep {n}", releaseWhenDone=True) for n in (0, 0.1)]
    (marks / "go").touch()
    await until(lambda: not colab.kernel.has_machine)
    ends = [await agent.wait(job) for job in jobs]
    assert ([outcome(end) for end in ends], ends[1]["release"]) == (["ok 0"] * 2, "requested")


async def waiting_for_its_release(agent):
    job = await start(agent, until_there("~/.go"), releaseWhenDone=True)
    await agent.run("!touch ~/.go")
    await agent.status_until(lambda status: status["jobs"][0]["status"] == "ok")
    return job


@pytest.mark.timings(attention=60)
async def test_a_stop_in_the_wait_before_a_release_calls_it_off(agent, colab):
    job = await waiting_for_its_release(agent)
    ended = await agent.call("stop_run", runId=job["runId"])
    assert (outcome(ended), "called that off" in ended["release"]) == ("ok 0", True)
    assert colab.kernel.has_machine


@pytest.mark.timings(attention=0, turn=2)
async def test_two_tabs_that_follow_jobs_on_one_machine_do_not_race(agent, colab):
    other = Notebook(colab.kernel, seed=1)
    await agent.pair(other, "other")
    for name in (None, "other"):
        await agent.call("start_job", command=f"sleep 99 # {name}", notebook=name, waitSeconds=0)
    await until(lambda: board(colab) and board(other))
    await asyncio.sleep(1)
    turns = len(colab.kernel.executions)
    await asyncio.sleep(2)
    assert len(colab.kernel.executions) - turns <= 4
    await other.close()


async def test_a_second_job_is_told_which_one_holds_the_kernel_and_ends_after_it(agent, colab):
    second = await start(agent, "until [ -e /content/.go ]; do sleep 0.1; done; exit 3")
    holder = await start(agent, holdKernel=True)
    await until(lambda: "begun" in board(colab))
    assert holder["runId"] in (await agent.wait(second, waitSeconds=0))["note"]
    go(colab)
    assert [outcome(await agent.wait(job)) for job in (holder, second)] == ["ok 0", "error 3"]


@pytest.mark.timings(step=2, restart=3, hold=4)
@pytest.mark.parametrize("hold", [False, True])
@pytest.mark.parametrize(
    "switches", [{"when_busy": "old_outputs"}, {"when_kernel_dies": "silence"}]
)
async def test_a_kernel_that_dies_under_a_turn_loses_nothing(agent, colab, marks, switches, hold):
    vars(colab.switches).update(switches)
    job = await start(agent, counted(marks / "0"), restarts=1, holdKernel=hold)
    await until(lambda: job["runId"] in board(colab) and colab.kernel.is_busy)
    await colab.kernel.crash()
    go(colab)
    await agent.status_until(lambda status: status["jobs"][0]["status"] == "ok")
    await until(lambda: not board(colab))
    assert (count(marks / "0"), colab.kernel.machines) == (1, 1)


async def test_a_job_that_ends_during_a_large_pull_is_released_with_all_at_home(
    agent, colab, workspace
):
    await link(agent, workspace)
    colab.switches.bytes_per_second = 2_000_000
    command = f"mkdir out; head -c 5000000 /dev/urandom > out/big; {UNTIL_GO}; echo 1 > out/last"
    job = await start(agent, command, releaseWhenDone=True)
    before = colab.bytes_sent
    await until(lambda: colab.bytes_sent > before + 500_000)
    go(colab)
    await until(lambda: not colab.kernel.has_machine, 40)
    assert [(workspace / "out" / name).stat().st_size for name in ("big", "last")] == [5000000, 2]
    assert (await agent.wait(job))["release"] == "requested"


@pytest.mark.timings(attention=3)
async def test_a_drop_in_the_wait_before_a_release_only_puts_it_off(agent, tab, colab):
    await waiting_for_its_release(agent)
    await tab.close()
    await agent.status_until(lambda status: not status["activeRuns"])
    await agent.pair(colab)
    await until(lambda: colab.kernel.losses == {1: "released"})


async def test_a_later_process_releases_after_a_job_that_it_took_up(bridge, colab, marks):
    async with bridge() as first:
        await first.pair(colab)
        job = await start(first, until_there(marks / "go"), releaseWhenDone=True)
    async with bridge() as later:
        await later.pair(colab)
        await later.run("pass")
        (marks / "go").touch()
        await until(lambda: colab.kernel.losses == {1: "released"})
        assert outcome(await later.wait(job)) == "ok 0"


@pytest.mark.parametrize("is_used", [False, True])
async def test_a_later_process_that_finds_it_ended_releases_only_an_unused_machine(
    bridge, colab, marks, is_used
):
    async with bridge() as first:
        await first.pair(colab)
        job = await start(first, until_there(marks / "go"), releaseWhenDone=True)
    (marks / "go").touch()
    await until(lambda: list(colab.kernel.home.glob(".colab-mcp/jobs/*/exit")))
    async with bridge() as later:
        await later.pair(colab)
        await (later.run("theirs = 1") if is_used else later.wait(job))
        status = await later.status_until(lambda status: not status["activeRuns"])
    says = "used since" if is_used else "requested"
    assert (says in status["jobs"][0]["release"], colab.kernel.has_machine) == (True, is_used)


@pytest.mark.timings(attention=60)
async def test_a_later_process_tells_of_a_release_that_was_still_to_come(bridge, colab):
    async with bridge() as first:
        await first.pair(colab)
        job = await waiting_for_its_release(first)
    async with bridge() as later:
        assert "may still be billed" in (await later.wait(job))["release"]
        await later.pair(colab)
        await later.run("theirs = 1")
        await later.status_until(lambda status: "used since" in status["jobs"][0]["release"])


async def test_a_later_process_that_reads_a_log_does_not_call_its_job_lost(bridge, colab):
    async with bridge() as first:
        await first.pair(colab)
        job = await start(first)
    async with bridge() as later:
        await later.read_all(job["runId"], "outputs")
        assert (await later.call("get_status"))["jobs"][0]["status"] == "unconfirmed"


@pytest.mark.timings(attention=60)
async def test_a_stop_after_a_drop_calls_the_release_off(agent, tab, colab):
    job = await waiting_for_its_release(agent)
    await tab.close()
    await agent.status_until(lambda status: not status["activeRuns"])
    assert "called that off" in (await agent.call("stop_run", runId=job["runId"]))["release"]


async def test_a_release_that_drops_the_tab_is_told_as_sent_and_no_more(agent, colab):
    colab.switches.socket_survives_machine = False
    await agent.call("start_job", command="true", releaseWhenDone=True)
    status = await agent.status_until(lambda status: not status["activeRuns"])
    assert "Nothing confirms it" in status["jobs"][0]["release"]
    assert ("runtimeReleased" in status, colab.kernel.losses) == (False, {1: "released"})


@pytest.mark.timings(pull=2, attention=0)
async def test_a_release_waits_for_a_helper_that_outlives_the_job(agent, colab, marks):
    helper = until_there(marks / "go")
    job = await agent.call("start_job", command=f"({helper}) &", releaseWhenDone=True)
    assert (outcome(job), colab.kernel.has_machine) == ("ok 0", True)
    (marks / "go").touch()
    await until(lambda: colab.kernel.losses == {1: "released"})


@pytest.mark.timings(flush=0.05, attention=0)
async def test_no_release_goes_before_a_slow_drive_is_flushed(agent, colab):
    colab.kernel.set_drive(seconds=99)
    await agent.call("start_job", command="true", releaseWhenDone=True, waitSeconds=0)
    await until(lambda: colab.kernel.drive_flushes == ["started"])
    await agent.call("get_runtime_info")  # The flush gives way to it.
    steps = len(colab.executed)
    await until(lambda: len(colab.executed) > steps + 8 or not colab.kernel.has_machine)
    assert colab.kernel.has_machine
    colab.kernel.set_drive(seconds=0)
    await until(lambda: colab.kernel.losses == {1: "released"})
    assert colab.kernel.drive_flushes == ["flushed"]


@pytest.mark.timings(step=7, hold=99)
async def test_a_held_job_is_unconfirmed_once_its_cell_stops_changing(agent, colab):
    colab.switches.when_kernel_dies = "silence"
    job = await start(agent, holdKernel=True)
    await until(lambda: "begun" in board(colab))
    await colab.kernel.replace_machine()
    await agent.status_until(lambda status: status["jobs"][0]["status"] == "unconfirmed")
    assert "nothing new" in (await agent.wait(job, waitSeconds=0))["note"]


async def test_a_tab_that_is_back_before_its_drop_is_noticed_is_followed(bridge, colab):
    is_back = asyncio.Event()

    class SlowToLetGo:
        @contextlib.asynccontextmanager
        async def held(self, warn):
            try:
                yield
            finally:
                await is_back.wait()

    async with bridge({"wakefulness": SlowToLetGo()}) as agent:
        tab = await agent.pair(colab)
        await start(agent)
        await tab.close()
        await agent.pair(colab)
        is_back.set()
        go(colab)
        await agent.status_until(lambda status: status["jobs"][0]["status"] == "ok")


async def test_the_log_at_home_goes_on_once_the_disk_has_room_again(bridge, colab):
    records = FakeJobRecords()
    async with bridge({"job_records": records}) as agent:
        await agent.pair(colab)
        job = await start(agent, "touch feed; tail -f feed")
        await until((feed := colab.kernel.content / "feed").exists)
        for word, records.is_full in (("early", False), ("held", True), ("late", False)):
            with feed.open("a") as file:
                print(word, file=file)
            while word not in printed(await agent.wait(job, waitSeconds=0.1)):
                pass
    assert records.log(job["runId"]) == "early\nheld\nlate\n"


LOGS_TO_A_DATABASE = """import os, sqlite3, time
os.makedirs("out"); db = sqlite3.connect("out/runs.db"); db.execute("create table steps (n)")
while True:
    with db: db.execute("insert into steps values (1)")
    time.sleep(0.5)"""


async def test_a_database_comes_home_while_its_job_has_it_open(agent, workspace):
    write(workspace, {"train.py": LOGS_TO_A_DATABASE.encode()})
    await link(agent, workspace)
    await start(agent, "python train.py")

    def rows():
        with contextlib.suppress(sqlite3.OperationalError):
            path = f"file:{workspace}/out/runs.db?mode=ro"
            with contextlib.closing(sqlite3.connect(path, uri=True)) as db:
                return len(db.execute("select * from steps").fetchall())

    await until(lambda: (rows() or 0) > 2, seconds=30)


async def test_a_job_names_the_variables_that_a_restart_would_lack(agent, workspace):
    await link(agent, workspace, env=["KEPT=1"])
    await agent.run("%env EPOCHS=50\nimport os; DATA_PATH = os.environ['KEPT']")
    job = await agent.call("start_job", command="true", restarts=1)
    assert job["restartsLack"].startswith("EPOCHS, which a cell set")
    await agent.run("%env KEPT=2")
    job = await agent.call("start_job", command="true", restarts=1)
    assert job["restartsLack"].startswith("EPOCHS, KEPT, which")
    await agent.run("!echo lr = 2 > m.py")
    job = await agent.call("start_job", command="true", restarts=1)
    assert "edits to m.py" in job["restartsLack"]


@pytest.mark.parametrize("change", [{"remotePath": "/content/v2"}, {"unlink": True}, {"pull": []}])
async def test_a_last_pull_keeps_its_link(agent, colab, workspace, change):
    await link(agent, workspace)
    colab.switches.bytes_per_second = 2_000_000
    job = await start(agent, f"{UNTIL_GO}; mkdir out; head -c 8000000 /dev/urandom > out/big")
    go(colab)
    await agent.status_until(lambda status: "results" in status["jobs"][0])
    assert "would stop coming home" in await agent.refused("sync_project", **change)
    colab.switches.bytes_per_second = None
    await agent.status_until(lambda status: not status["activeRuns"])
    assert ("results" in await agent.wait(job), (workspace / "out/big").exists()) == (False, True)


async def test_only_the_same_call_again_drops_a_jobs_pattern(agent, workspace):
    await link(agent, workspace)
    await start(agent)
    for pull in (["plots/"], ["logs/"]):
        assert "without pull out/" in await agent.refused("sync_project", pull=pull)
    await agent.call("sync_project", pull=["logs/", "out/"])
    assert "without pull out/" in await agent.refused("sync_project", pull=["logs/"])
    assert outcome(await agent.call("sync_project", pull=["logs/"])) == "ok"


async def test_a_project_that_is_moved_under_its_job_is_told_of(agent, colab, workspace):
    write(workspace, {"p/train.py": b""})
    await agent.call("sync_project", localPath="p", pull=["out"])
    job = await start(agent, f"{until_there('~/.go')}; echo 1 > out")
    (workspace / "p").rename(workspace / "renamed")
    (colab.kernel.home / ".go").touch()
    assert "has been moved" in (await agent.wait(job))["notice"]
    assert (workspace / "p/out").read_text() == "1\n"


@pytest.mark.parametrize(("pull", "not_home"), [("runs/", None), ("out/", ["runs/model.pt"])])
async def test_a_record_names_what_a_later_release_let_go(agent, colab, workspace, pull, not_home):
    await link(agent, workspace)
    await agent.call("start_job", command="mkdir runs; date > runs/model.pt", releaseWhenDone=True)
    await agent.call("sync_project", pull=[pull])
    if not_home:
        assert (await agent.raw("release_runtime"))["isError"]
    await agent.call("release_runtime")
    (job,) = (await agent.call("get_status"))["jobs"]
    assert (job["release"], job.get("notHome")) == ("requested", not_home)
    assert ("pull" in job) == bool(not_home)
