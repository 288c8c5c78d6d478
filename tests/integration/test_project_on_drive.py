"""A project that is kept on Drive, which each new machine must mount first."""

import pytest

from tests.harness import LOSES_ITS_FOLDER, outcome, printed, until, write

# Nothing can mount Drive here, so this `mount` shows the bridge's code another mount table.
MOUNT = """
import sys, types
def mount(folder):
    with open("/content/.mounts", "w") as table:
        table.write(f"drive {{folder}} fuse.drive rw 0 0")
    for name, library in vars(sys.modules["_colab_mcp"]).items():
        if name.startswith("library"):
            library.load("drive").mounts.__defaults__ = (table.name,)
drive = types.SimpleNamespace(mount=mount)
drive.mount({folder!r})
"""


@pytest.fixture
async def mount(process, colab, tmp_path):
    """The cell that mounts Drive, for a project whose machine has just been released."""
    code, link = MOUNT.format(folder=str(tmp_path / "g")), {"remotePath": f"{tmp_path}/g/MyDrive/p"}
    write(tmp_path / "workspace", {"m.py": b"N = 1"})
    await process.pair(colab)
    assert "drive.mount" in await process.refused("sync_project", **link)
    await process.run(code, keep=False)
    assert outcome(await process.call("sync_project", **link)) == "ok"
    await process.call("release_runtime")
    write(tmp_path / "workspace", {"m.py": b"N = 2"})
    return code


async def test_only_the_cell_that_mounts_drive_runs_before_the_sync(process, colab, mount):
    assert "cell that calls drive.mount" in await process.refused("run_code", code="import m")
    assert "cell that calls drive.mount" in await process.refused("start_job", command="true")
    mounted = await process.run(mount)
    assert (outcome(mounted), "before the sync" in mounted["sync"]["note"]) == ("ok", True)
    assert printed(await process.run("import m; print(m.N)")) == "2\n"
    assert "import m" not in colab.executed


async def test_a_batch_syncs_after_its_cell_that_mounts_drive(process, colab, mount):
    colab.append(mount)
    last = colab.append("import m; print(m.N)")
    batch = await process.call("run_cells")
    assert (outcome(batch), batch["sync"]["sent"]) == ("ok", ["m.py"])
    assert await process.read_all(last.id, "outputs") == "2\n"


async def test_a_kernel_whose_working_folder_went_with_drive_can_be_linked(agent, colab, workspace):
    write(workspace / "p", {"m.py": b""})
    await agent.run(LOSES_ITS_FOLDER)
    linked = await agent.call("sync_project", localPath="p")
    assert (outcome(linked), linked["remotePath"]) == ("ok", "/content/p")


@pytest.mark.parametrize("setup", ["echo {n} >> {local}/notes", "false"], ids=["edit", "failure"])
async def test_a_cell_that_may_mount_drive_has_its_results_pulled(agent, workspace, setup):
    write(workspace, {"m.py": b""})
    for number in range(2):
        command = setup.format(n=number, local=workspace)
        await agent.call("sync_project", pull=["out/"], setup=command)
    await agent.call("release_runtime")
    await agent.run("if False: drive.mount('/content/drive')\n!mkdir out; touch out/a")
    await until((workspace / "out/a").exists)
