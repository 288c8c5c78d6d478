import pytest

from colab_mcp.adapters.local.workspace import LocalWorkspace
from colab_mcp.application.machine.transfer import MOST_UP
from colab_mcp.domain.errors import BridgeError
from colab_mcp.remote import files
from colab_mcp.remote.files import Piece


@pytest.mark.parametrize(
    "tool", ["upload_files", "download_files", "export_notebook", "import_notebook"]
)
@pytest.mark.parametrize("path", ["../outside", "link/outside", "~", "/", "a/../../outside"])
async def test_no_tool_reaches_outside_the_workspace(agent, notebook, workspace, tool, path):
    (workspace / "link").symlink_to(workspace.parent)
    (workspace.parent / "outside").write_text("secret")
    more = {"remotePath": "x"} if tool.endswith("files") else {}
    assert "outside the workspace" in await agent.refused(tool, localPath=path, **more)
    assert notebook.executed == []


@pytest.mark.parametrize(
    "piece",
    [
        Piece("../x", 1),
        Piece("/tmp/x", 1),
        Piece("link/x", 1),
        Piece("x\0", 1),
        Piece("x", 1, "/../y"),
    ],
)
async def test_a_name_from_the_remote_side_cannot_lead_outside(workspace, piece):
    (workspace / "link").symlink_to(workspace.parent)
    with pytest.raises(BridgeError):
        await LocalWorkspace(workspace).compare(str(workspace), [piece])


async def test_an_upload_past_a_limit_is_refused_before_any_cell_runs(
    agent, notebook, workspace, monkeypatch
):
    with (workspace / "big").open("wb") as file:
        file.truncate(MOST_UP + 1)
    assert "Google Drive" in await agent.refused("upload_files", localPath="big")
    monkeypatch.setattr(files, "MOST_ENTRIES", 2)
    for name in "abc":
        (workspace / "many" / name).mkdir(parents=True)
    assert "Google Drive" in await agent.refused("upload_files", localPath="many")
    assert "no file or folder" in await agent.refused("upload_files", localPath="absent")
    assert notebook.executed == []
