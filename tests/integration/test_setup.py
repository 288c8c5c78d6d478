"""A project's set-up and variables reach each machine once, before anything runs there."""

import json

import pytest

from tests.benchmarks.project import repository_calls
from tests.harness import printed, until, users_cells, write
from tests.standin import both_kernels

COUNTED = "echo ran >> ~/setups"
GATED = f"{COUNTED}; echo installing; until test -e ~/go; do sleep 0.05; done"


@pytest.fixture
def here(workspace):
    write(workspace / "p", {"requirements.txt": b"a", "m.py": b"N = 1"})
    return workspace / "p"


def setups(colab):
    file = colab.kernel.home / "setups"
    return len(file.read_text().split()) if file.exists() else 0


async def link(agent, **options):
    return await agent.call("sync_project", localPath="p", **options)


@both_kernels
async def test_it_runs_once_for_each_machine_and_again_when_its_inputs_change(agent, colab, here):
    write(here, {"prepare.sh": COUNTED.encode()})
    linked = await link(agent, setup="bash ./prepare.sh")
    assert (linked["status"], linked["setup"]["status"], setups(colab)) == ("ok", "ok", 1)
    colab.executed.clear()
    await agent.run("x = 1")
    assert colab.executed == ["x = 1"]
    write(here, {"m.py": b"N = 2"})
    await agent.call("restart_kernel")
    assert "setup" not in await agent.call("start_job", command="true")
    for count, name in enumerate(["requirements.txt", "lib/pyproject.toml", "prepare.sh"], 2):
        write(here, {name: f"{COUNTED} #".encode()})
        assert ((await agent.run("x = 1"))["setup"]["status"], setups(colab)) == ("ok", count)
    await agent.call("sync_project", setup=COUNTED)
    assert setups(colab) == 5
    await colab.kernel.replace_machine()
    assert printed(await agent.call("start_job", command="cat ~/setups")) == "ran\n"


async def test_if_it_fails_nothing_runs_and_the_result_has_the_end_of_its_log(agent, colab, here):
    failing = rf"{COUNTED}; seq 5000; printf '1%%\r\033[31mno such package\033[0m\n'; exit 3"
    results = [await link(agent, setup=failing)]
    results.append(await agent.run("open('ran', 'w')", keep=False))
    assert not any("ran" in cell.source for cell in users_cells(colab))
    results.append(await agent.call("start_job", command="touch ran"))
    for index in range(2):
        await agent.call("add_code_cell", cellIndex=index, language="python", code="!touch ran")
    results.append(await agent.call("run_cells", keepGoing=True))
    for result in results:
        assert (result["status"], result["cause"]) == ("error", "setup")
        assert result["setup"]["log"].endswith("4999\n5000\nno such package")
        assert "exit code 3" in result["note"]
    assert (setups(colab), (colab.kernel.content / "p/ran").exists()) == (4, False)
    whole = await agent.call("wait_for_run", runId=results[0]["setup"]["runId"])
    assert (whole["exitCode"], printed(whole)[:4]) == (3, "1\n2\n")
    await agent.call("sync_project", setup="")
    assert (await agent.run("pass"))["status"] == "ok"


@pytest.mark.parametrize("tool", ["run_code", "start_job"])
async def test_a_long_one_is_waited_for_and_later_runs_wait_behind_it(agent, colab, here, tool):
    await link(agent, setup=GATED.replace("until", "until test $(wc -l < ~/setups) = 1 ||"))
    write(here, {"requirements.txt": b"b"})
    work = {"code": "print('done')"} if tool == "run_code" else {"command": "echo done"}
    first = await agent.call(tool, **work, waitSeconds=0.5)
    while "installing" not in first.get("setup", {}).get("log", ""):
        assert first["status"] == "running"
        first = await agent.wait(first, waitSeconds=0.2)
    second = await agent.run("print('next')", waitSeconds=0.2)
    assert second["status"] == "running"
    (colab.kernel.home / "go").touch()
    assert [printed(await agent.wait(run)) for run in (first, second)] == ["done\n", "next\n"]
    assert setups(colab) == 2


async def test_it_outlives_a_dropped_tab_and_is_joined(agent, colab, tab, here):
    linking = await link(agent, setup=GATED, waitSeconds=0.1)
    await until(lambda: colab.kernel.has_machine and setups(colab))
    await tab.close()
    assert (await agent.wait(linking))["status"] == "lost"
    await agent.pair(colab)
    waiting = await agent.run("print('after')", waitSeconds=2)
    assert waiting["status"] == "running"
    (colab.kernel.home / "go").touch()
    assert (printed(await agent.wait(waiting)), setups(colab)) == ("after\n", 1)


async def test_stopping_the_run_stops_it(agent, colab, here):
    run = await link(agent, setup=GATED, waitSeconds=0.1)
    await until(lambda: colab.kernel.has_machine and setups(colab))
    for count in (2, 3):
        await agent.call("stop_run", runId=run["runId"])
        stopped = await agent.wait(run)
        assert (stopped["status"], stopped["setup"]["status"]) == ("stopped", "stopped")
        assert (await agent.wait(stopped["setup"]))["status"] == "stopped"
        if count == 2:
            run = await agent.run("pass", waitSeconds=0.1)
            await until(lambda: setups(colab) == 2)


async def test_what_it_installs_can_be_imported_at_once_and_what_it_replaces_is_named(agent, here):
    write(here, {"vendor/editable.py": b"N = 1"})
    site = "~/env/site-packages"
    await agent.run(
        f"!mkdir -p {site}; touch {site}/old.py\n"
        f"import os, sys; sys.path.append(os.path.expanduser('{site}')); import old"
    )
    setup = f"echo $PWD/vendor > {site}/e.pth; echo N = 2 | tee {site}/new.py > {site}/old.py"
    assert "Set-up replaced old," in (await link(agent, setup=setup))["sync"]["note"]
    assert printed(await agent.run("import editable, new; print(editable.N, new.N)")) == "1 2\n"


async def test_a_repository_trains_in_three_calls_and_resumes_in_one(agent, colab, workspace):
    assert await repository_calls(agent, colab, workspace) == (3, 1)


async def test_pips_editable_install_can_be_imported_in_the_live_kernel(agent, here):
    project = b"[project]\nname = 'kit'\nversion = '1'"
    write(here, {"lib/pyproject.toml": project, "lib/kit/__init__.py": b"N = 1"})
    await link(agent, setup="python -m pip install -e lib", waitSeconds=120)
    assert printed(await agent.run("import kit; print(kit.N)")) == "1\n"
    write(here, {"lib/kit/__init__.py": b"N = 2"})
    assert printed(await agent.run("print(kit.N)")) == "2\n"


async def test_one_is_suggested_once_and_nothing_is_installed_unasked(agent, here):
    first = await link(agent)
    assert 'setup="pip install -r requirements.txt"' in first["sync"]["note"]
    assert "setup" not in first
    assert "setup" not in json.dumps(await link(agent))


@both_kernels
async def test_env_reaches_setup_jobs_and_the_kernel_on_every_machine(agent, colab, here):
    value, cell = "a b='$HOME' %s é", "import os; print(os.getenv('A'), os.environ['TMPDIR'])"
    await link(agent, setup='echo "$A" > ~/seen', env=[f"A={value}", "TMPDIR=/content"])
    for change in (colab.kernel.restart, colab.kernel.replace_machine):
        job = await agent.call("start_job", command='cat ~/seen; echo "$A"')
        assert printed(job) == f"{value}\n" * 2
        await change()
        if change == colab.kernel.replace_machine:
            assert printed(await agent.call("start_job", command="cat ~/seen")) == f"{value}\n"
        assert printed(await agent.run(cell)) == f"{value} /content\n"
    await colab.kernel.restart()
    await agent.call("sync_project", env=[])
    assert printed(await agent.run(cell)) == "None /vm/tmp\n"


async def test_a_key_in_env_is_refused_and_not_repeated(agent, colab, here):
    for line in ("HF_TOKEN=hunter2", "A=hf_hunter2hunter2hunter2", "URL=db://me:hunter2@host/"):
        error = json.dumps(await agent.refused("sync_project", localPath="p", env=[line]))
        assert ("secrets=" in error, "hunter2" in error) == (True, False)
    assert "NAME=value" in json.dumps(await agent.refused("sync_project", env=["hunter2"]))
    assert not colab.kernel.has_machine
    ordinary = ["PIN_MEMORY=1", "TOKENIZERS_PARALLELISM=false", "HF_TOKEN_PATH=/content/t"]
    assert (await link(agent, env=ordinary))["status"] == "ok"


async def test_a_job_imports_what_the_same_command_does_at_home(agent, here):
    write(here, {"colorsys.py": b"1 / 0", "scripts/fetch.py": b"import colorsys"})
    await link(agent)
    assert (await agent.call("start_job", command="python scripts/fetch.py"))["status"] == "ok"
    await agent.call("sync_project", env=["PYTHONPATH=."])
    assert (await agent.call("start_job", command="python scripts/fetch.py"))["status"] == "error"


async def test_a_sync_under_a_running_job_is_told_to_both_runs(agent, colab, here):
    await link(agent)
    ended = await agent.call("start_job", command="true")
    job = await agent.call("start_job", command=GATED, waitSeconds=0)
    await until(lambda: setups(colab))
    assert "sync" not in await agent.run("pass")
    write(here, {"m.py": b"N = 2"})
    note = (await agent.run("pass"))["sync"]["note"]
    assert (job["runId"] in note, ended["runId"] in note) == (True, False)
    (colab.kernel.home / "go").touch()
    assert (await agent.wait(job))["filesSyncedWhileRunning"] == ["m.py"]


async def test_a_cell_that_mounts_drive_runs_though_the_set_up_fails_without_it(agent, here):
    assert (await link(agent, setup="test -e ~/mounted"))["cause"] == "setup"
    mounted = await agent.run("!touch ~/mounted\nif False: drive.mount('/content/drive')")
    assert (mounted["status"], "before the sync" in mounted["sync"]["note"]) == ("ok", True)
    assert (await agent.run("pass"))["setup"]["status"] == "ok"


@pytest.mark.parametrize("between", ["; ", "\n"])
async def test_any_step_that_fails_fails_it(agent, colab, here, between):
    result = await link(agent, setup=f"(exit 3){between}{COUNTED}")
    assert (result["status"], result["cause"], setups(colab)) == ("error", "setup", 0)


@pytest.mark.parametrize("entry", ["PATH=$PATH:/opt/bin", "PYTHONPATH=src:${PYTHONPATH}"])
async def test_a_variable_that_would_extend_itself_is_refused(agent, here, entry):
    assert "not be expanded" in await agent.refused("sync_project", localPath="p", env=[entry])
