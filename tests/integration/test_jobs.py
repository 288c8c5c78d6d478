"""Sweeps, secrets, and what a job's status rests on."""

import asyncio
import hashlib
import io
import itertools
import json
import random
import re
import textwrap
import time

import psutil
import pytest

from colab_mcp.remote.masking import read_masked
from colab_mcp.remote.supervisor import Masker
from tests.harness import outcome, printed, until

KEY = "hf_0123456789abcdef"


def until_file(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


async def test_a_pipeline_fails_if_any_command_in_it_does(agent):
    assert outcome(await agent.call("start_job", command="(exit 4) | tee log")) == "error 4"
    closed = await agent.call("start_job", command="yes | head -1")
    assert (outcome(closed), "pipefail" in closed["note"]) == ("error 141", True)


async def test_an_invented_job_is_not_called_running_while_the_kernel_is_busy(agent, colab):
    run = await agent.run(f"!{until_file('go')}", waitSeconds=0)
    await until(lambda: colab.executed and colab.executed[-1].startswith("!"))
    unknown = await agent.call("wait_for_run", runId="job-00000000", waitSeconds=0.1)
    assert (unknown["status"], "can't check yet" in unknown["note"]) == ("unconfirmed", True)
    (colab.kernel.content / "go").touch()
    await agent.wait(run)
    assert outcome(await agent.wait(unknown)) == "lost"


async def test_a_wait_for_several_jobs_returns_when_one_ends_and_checks_all_in_one_cell(
    process, colab
):
    await process.pair(colab)
    commands = [f"echo begun; {until_file(n)}; echo {n}; exit {n}" for n in range(3)]
    jobs = await asyncio.gather(
        *(process.call("start_job", command=c, waitSeconds=0) for c in commands)
    )
    ids = [job["runId"] for job in jobs]
    await until(lambda: len(list(colab.kernel.home.glob(".colab-mcp/jobs/*/record.json"))) == 3)
    await process.run("pass")
    await process.call("wait_for_run", runIds=ids, waitSeconds=0)
    colab.executed.clear()
    await asyncio.sleep(0.1)
    waited = await process.call("wait_for_run", runIds=ids, waitSeconds=0)
    assert (list(map(outcome, waited["runs"])), len(colab.executed)) == (["running"] * 3, 1)
    for number, expected in (
        (1, ["running", "error 1", "running"]),
        (0, ["ok 0", "error 1", "running"]),
    ):
        (colab.kernel.content / str(number)).touch()
        runs = (await process.call("wait_for_run", runIds=ids))["runs"]
        assert ([run["runId"] for run in runs], list(map(outcome, runs))) == (ids, expected)
        assert [printed(run) for run in runs if "outputs" in run] == [f"{number}\n"]
    assert "no cell" in await process.refused("wait_for_run", runIds=[ids[2], "typo"])
    assert "either" in await process.refused("wait_for_run", runId=ids[0], runIds=ids)


async def test_max_bytes_bounds_a_wait_for_one_run_or_many(agent):
    jobs = [
        await agent.call("start_job", command="sleep 0.7; seq 9999", waitSeconds=0) for _ in "abc"
    ]
    one = await agent.checked("wait_for_run", runId=jobs[2]["runId"], maxBytes=1200)
    ids = [job["runId"] for job in jobs[:2]]
    many = await agent.checked("wait_for_run", runIds=ids, maxBytes=2000)
    assert len(one["content"][0]["text"]) <= 1200
    assert len(many["content"][0]["text"]) <= 2000
    assert printed(one["structuredContent"]).endswith("9999\n")


async def test_a_secret_reaches_the_job_and_nothing_else(process, colab):
    colab.kernel.set_secret("HF_TOKEN", KEY)
    await process.pair(colab)
    command = (
        "echo ${#HF_TOKEN} $HF_TOKEN; printf ${HF_TOKEN:0:9}; sleep .1; echo ${HF_TOKEN:9} >&2; "
        "(sleep .2; echo late $HF_TOKEN) & printf hf_"
    )
    job = await process.call("start_job", command=command, secrets=["HF_TOKEN"])
    assert (outcome(job), printed(job)[:11]) == ("ok 0", "19 ***\n***\n")
    (log,) = colab.kernel.home.glob(".colab-mcp/jobs/*/log")
    await until(lambda: log.read_text().endswith("hf_late ***\n"))
    assert printed(await process.run("import os; print('HF_TOKEN' in os.environ)")) == "False\n"
    files = [*colab.kernel.home.rglob("*"), *process.folder.glob("logs/*")]
    assert not [file for file in files if file.is_file() and KEY.encode() in file.read_bytes()]
    assert KEY not in json.dumps([colab.calls, colab.executed])


@pytest.mark.parametrize(
    ("state", "says"),
    [
        (None, "Add new secret"),
        ({"access": False}, "Notebook access"),
        ({"seconds": None}, "Grant"),
    ],
)
async def test_a_missing_or_refused_secret_starts_nothing_and_says_what_to_click(
    agent, colab, state, says
):
    if state:
        colab.kernel.set_secret("KEY", KEY, **state)
    assert says in await agent.refused("start_job", command="touch ran", secrets=["KEY"])
    assert (await agent.call("get_runtime_info"))["jobs"] == []
    assert "names" in await agent.refused("start_job", command="true", secrets=[f"KEY={KEY}"])


@pytest.mark.parametrize("seed", range(20))
def test_a_secret_is_masked_wherever_the_writes_divide_it(seed):
    rng, values = random.Random(seed), [b"abab", b"abc\nd", b"bca"]
    text = b"".join(rng.choices([*values, b"a", b"b", b"x", b"\n"], k=40))
    whole, masker = Masker(values), Masker(values)
    cuts = [0, *sorted(rng.sample(range(len(text)), 15)), len(text)]
    pieces = [masker.feed(text[start:end]) for start, end in itertools.pairwise(cuts)]
    masked = b"".join(pieces) + masker.flush()
    assert masked == whole.feed(text) + whole.flush()
    assert not any(value in masked for value in values)


async def test_a_short_job_takes_at_most_seven_trips(agent, colab):
    await agent.run("pass")
    colab.switches.latency, before = 0.05, colab.trips
    assert printed(await agent.call("start_job", command="echo 1")) == "1\n"
    assert colab.trips - before <= 7


async def test_a_page_that_shuffles_calls_runs_no_step_twice(agent, colab, workspace):
    colab.switches.shuffles_calls = True
    for _ in range(6):
        assert outcome(await agent.call("start_job", command="echo ran >> marks")) == "ok 0"
    await agent.call("download_files", remotePath="marks")
    assert (workspace / "marks").read_text() == "ran\n" * 6


async def test_jobs_that_0_1_0_started_are_still_found(agent, colab):
    await agent.run("pass")
    folder = colab.kernel.home / ".colab-mcp/jobs/job-0123abcd"
    folder.mkdir(parents=True)
    files = {"command.sh": "echo old; exit 2", "log": "old\n", "exit": "2\n"}
    for name, text in (files | {"record.json": json.dumps({"started": time.time()})}).items():
        (folder / name).write_text(text)
    job = await agent.call("wait_for_run", runId=folder.name)
    assert (outcome(job), printed(job)) == ("error 2", "old\n")


async def test_a_release_waits_for_what_a_finished_job_left_running(agent, colab):
    job = await agent.call("start_job", command="nohup sleep 99 &")
    assert job["runId"] in await agent.refused("release_runtime")
    assert (await agent.call("get_runtime_info"))["jobs"][0]["leftRunning"] == 1
    assert (await agent.call("stop_run", runId=job["runId"]))["processesEnded"] == 1
    assert (await agent.call("release_runtime"))["status"] == "requested"


async def test_a_release_flushes_drive_first_and_not_at_all_if_that_fails(agent, colab):
    colab.kernel.set_drive(fails=True)
    assert "Google Drive" in await agent.refused("release_runtime")
    assert "runtimeReleased" not in await agent.call("get_status")
    colab.kernel.set_drive(seconds=0.2)
    assert (await agent.call("release_runtime"))["status"] == "requested"
    assert colab.kernel.drive_flushes == ["failed", "flushed"]
    assert colab.kernel.machines == 1


async def test_a_tpu_is_reported_and_a_folder_named_drive_is_no_mount(agent):
    await agent.run(
        "import os; os.environ['TPU_ACCELERATOR_TYPE'] = 'v5e-1'; os.makedirs('drive/MyDrive')"
    )
    info = await agent.call("get_runtime_info")
    assert (info["tpu"], info["driveMounted"], "note" in info) == ("v5e-1", False, False)


async def test_transfers_and_runs_sent_together_go_in_the_order_sent(process, colab, workspace):
    await process.pair(colab)
    for name in "ab":
        (workspace / name).write_text(name)
    results = await asyncio.gather(
        process.call("upload_files", localPath="a"),
        process.call("upload_files", localPath="b"),
        process.run("!cat a b > c"),
        process.call("download_files", remotePath="c"),
        process.call("start_job", command="cat c"),
    )
    assert [result["status"] for result in results] == ["ok"] * 5
    assert (workspace / "c").read_text() == printed(results[-1]) == "ab"


async def test_a_job_that_writes_to_dev_stderr_keeps_its_log(agent):
    job = await agent.call(
        "start_job", command="echo first epoch; echo warn > /dev/stderr; echo end"
    )
    assert printed(job) == "first epoch\nwarn\nend\n"


@pytest.mark.parametrize(
    "command", ["python -c 'import os; print(os.environ)'", "export -p", "set -x; true $PW"]
)
async def test_an_escaped_secret_is_masked(agent, colab, command):
    colab.kernel.set_secret("PW", "hunter2\\x$y'Zq9Zq9Zq9")
    job = await agent.call("start_job", command=command, secrets=["PW"])
    leaked = "Zq9Zq9Zq9" in await agent.read_all(job["runId"], "outputs")
    assert not leaked


async def test_a_secret_on_a_command_line_is_hidden_from_other_runs(agent, colab):
    colab.kernel.set_secret("HF_TOKEN", KEY)
    ps = "ps -ww -eo args | grep 'train --toke[n]'"
    monitor = await agent.call("start_job", command=f"until {ps}; do sleep .1; done", waitSeconds=0)
    train = f"sh -c 'echo up; {until_file('go')}' train --token $HF_TOKEN"
    await agent.call("start_job", command=train, secrets=["HF_TOKEN"], waitSeconds=0.5)
    assert "--token ***" in printed(await agent.wait(monitor))
    cells = [f"!{ps}", f"%%bash\n{ps}", f"said = !{ps}\nsaid", f"said = !{ps}\nraise OSError(said)"]
    for _ in "before a restart", "after it":
        runs = [await agent.run(cell) for cell in cells]
        runs.append(await agent.call("start_job", command=ps))
        assert ["--token ***" in json.dumps(run) for run in runs] == [True] * 5
        await colab.kernel.restart()
    assert KEY not in json.dumps([runs, [cell.outputs for cell in colab.cells]])


@pytest.mark.parametrize("gap", [b"\n", b"\r\n    ", b"\x1b[1;36m", b"\x1b[0m\x1b[K\n\x1b[4m"])
def test_a_secret_is_masked_when_it_is_wrapped_or_coloured(gap):
    masker = Masker([url := b"postgresql://bob:s3cret@db.example.org/optuna"])
    for at in range(1, len(url)):
        assert masker.feed(b"db " + url[:at] + gap + url[at:] + b"\n") == b"db ***\n"


def test_a_secret_is_masked_wherever_the_reads_of_a_log_divide_it():
    value = b"Tr0ub4dor&3!horse"
    memory, log = {"secrets": {value}, "masker": Masker([value])}, io.BytesIO(b"db %s\n" % value)
    for size in range(1, 22):
        reads = [read_masked(memory, log, start, size) for start in range(0, 21, size)]
        assert b"".join(reads) == b"db " + b"*" * 17 + b"\n"


async def test_a_secret_is_hidden_in_variables_and_rich_outputs(agent, colab):
    colab.kernel.set_secret("PW", "correct-horse-battery")
    await agent.call("start_job", command="echo db $PW > said", secrets=["PW"])
    await agent.run("line = open('said').read(); cut = 'x ' * 30 + line")
    await agent.run("from IPython.display import HTML, JSON; display(HTML(line), JSON([line]))")
    said = json.dumps([await agent.call("get_variables"), colab.cells[-1].outputs])
    assert (said.count("db ***"), "correct-" in said) == (4, False)


async def test_encoded_data_that_looks_like_a_piece_of_a_secret_stays_whole(
    agent, colab, workspace
):
    colab.kernel.set_secret("KEY", "A" * 16 + KEY)
    await agent.call("start_job", command="true", secrets=["KEY"])
    await agent.run(
        "import os; data = b''.join(os.urandom(9000) + bytes(30) for _ in range(99))\n"
        "open('weights', 'wb').write(data); display({'image/png': 'A' * 40}, raw=True)"
    )
    assert "A" * 40 in json.dumps(colab.cells[-1].outputs)
    await agent.call("download_files", remotePath="weights", localPath="weights")
    assert (workspace / "weights").read_bytes() == (colab.kernel.content / "weights").read_bytes()


async def test_a_jobs_limit_also_ends_what_it_left_in_the_background(agent):
    job = await agent.call(
        "start_job", command="sleep 99 >/dev/null 2>&1 & echo $!", timeoutSeconds=0.3
    )
    process = (
        psutil.Process(pid) if psutil.pid_exists(pid := int(printed(job).split()[0])) else None
    )
    await until(lambda: not (process and process.is_running() and process.status() != "zombie"))


async def test_a_job_that_is_stopped_before_it_starts_never_does(agent, colab):
    theirs = colab.spawn(colab.execute(colab.append(f"!echo begun; {until_file('go')}")))
    await until(lambda: colab.cells[-1].outputs)
    job = await agent.call("start_job", command="touch ran", waitSeconds=0)
    assert outcome(await agent.call("stop_run", runId=job["runId"])) == "stopped"
    (colab.kernel.content / "go").touch()
    await theirs
    assert (await agent.call("get_runtime_info"))["jobs"] == []


@pytest.mark.timings(grace=0.1)
async def test_a_job_that_turned_out_to_be_missing_after_a_wait_is_lost(agent, colab):
    await agent.run("pass")
    page_is_back = asyncio.Event()
    colab.before_call = lambda *_: page_is_back.wait()
    unknown = await agent.call("wait_for_run", runId="job-00000000", waitSeconds=0)
    page_is_back.set()
    await agent.run("pass")
    assert (outcome(unknown), outcome(await agent.wait(unknown))) == ("unconfirmed", "lost")


async def test_the_next_command_of_a_job_does_not_begin_at_its_limit(agent, colab):
    for _ in range(5):
        job = await agent.call("start_job", command="sleep 9; touch next", timeoutSeconds=0.1)
        assert outcome(job) == "stopped timeout"
    assert not (colab.kernel.content / "next").exists()


@pytest.mark.parametrize("width", [20, 37, 80])
def test_a_long_key_that_is_folded_into_lines_is_masked(width):
    key = hashlib.sha384(b"key").hexdigest()
    masker = Masker([key.encode()])
    shown = masker.feed("\n".join(textwrap.wrap(f"key={key}", width)).encode()) + masker.flush()
    assert len(re.findall(rb"[0-9a-f]", shown)) < len(key) / 2


async def test_a_cell_that_ignores_its_children_hides_no_exit_code(agent):
    await agent.run("import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)")
    assert outcome(await agent.call("start_job", command="exit 3")) == "error 3"


@pytest.mark.parametrize("count", [10, 900_000])
async def test_lines_that_a_full_disk_refused_come_once_there_is_room(agent, count):
    limit = "r.prlimit($PPID, r.RLIMIT_FSIZE, ({}, r.RLIM_INFINITY))".format
    full, room = (f'python -c "import resource as r; {limit(n)}"' for n in (0, "r.RLIM_INFINITY"))
    job = await agent.call("start_job", command=f"{full}; seq {count}; sleep .5; {room}")
    log = await agent.read_all(job["runId"], "outputs")
    assert (log.endswith(f"\n{count}\n"), "disk was full" in log) == (True, count > 10)
