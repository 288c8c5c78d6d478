"""A machine that goes, or a stop that comes, while a job waits for its set-up."""

import pytest

from tests.harness import until, write
from tests.integration.test_following import start
from tests.integration.test_other_work import mount_drive
from tests.integration.test_unattended_mishaps import count, counted, link, until_there

pytestmark = pytest.mark.timings(pull=0.2, attention=1)


@pytest.mark.parametrize("is_behind_a_sync", [False, True])
async def test_a_machine_lost_in_the_first_set_up_had_drive_too(
    agent, colab, workspace, marks, is_behind_a_sync
):
    await mount_drive(agent)
    setup = f"echo x >> {marks}/setups; {until_there(marks / 'go')} # requirements.txt"
    (marks / "go").touch()
    await link(agent, workspace, setup=setup)
    (marks / "go").unlink()
    write(workspace, {"requirements.txt": b"a"})
    if is_behind_a_sync:
        await agent.call("sync_project", waitSeconds=0)
    job = await agent.call("start_job", command=f"echo x >> {marks}/ran", restarts=2, waitSeconds=0)
    await until(lambda: count(marks / "setups") == 2)
    await colab.kernel.replace_machine()
    (marks / "go").touch()
    await until(lambda: colab.kernel.machines == 2 and not colab.kernel.has_machine, 60)
    end = await agent.wait(job)
    assert (end["status"], count(marks / "ran")) == ("lost", 0)
    assert "had Google Drive mounted" in end["note"]


@pytest.mark.parametrize(("restarts", "status"), [(0, "lost"), (1, "ok")])
async def test_a_job_behind_a_sync_loses_its_machine_like_any_other(
    agent, colab, workspace, marks, restarts, status
):
    write(workspace, {"m.py": b""})
    setup = f"echo x >> {marks}/setups; {until_there(marks / 'go')}"
    await agent.call("sync_project", setup=setup, waitSeconds=0)
    job = await agent.call(
        "start_job", command=f"echo x >> {marks}/ran", restarts=restarts, waitSeconds=0
    )
    await until(lambda: count(marks / "setups") == 1)
    await colab.kernel.replace_machine()
    (marks / "go").touch()
    await until(lambda: colab.kernel.machines == 2, 60)
    assert (await agent.wait(job, waitSeconds=60))["status"] == status
    assert (count(marks / "ran"), colab.kernel.has_machine) == (restarts, bool(restarts))


async def test_a_stop_in_a_restart_tells_of_a_machine_that_stays(agent, colab, workspace, marks):
    (marks / "go").touch()
    await link(agent, workspace, setup=f"echo x >> {marks}/setups; {until_there(marks / 'go')}")
    job = await start(agent, counted(marks / "0"), restarts=2, releaseWhenDone=True)
    await until(lambda: count(marks / "0"))
    (marks / "go").unlink()
    await colab.kernel.replace_machine()
    await until(lambda: count(marks / "setups") == 2, 60)
    await colab.execute(colab.append("print('mine')"))
    end = await agent.wait(await agent.call("stop_run", runId=job["runId"]))
    assert (end["status"], colab.kernel.has_machine) == ("stopped", True)
    assert "may be billed" in end["note"]
    assert "may be billed" in (await agent.call("get_status"))["jobs"][0]["release"]
