import pytest

from colab_mcp.adapters.local.names import FileSystem
from colab_mcp.adapters.local.workspace import LocalWorkspace
from colab_mcp.application.files.plan import Plan
from colab_mcp.domain.errors import BridgeError
from colab_mcp.remote import sending
from colab_mcp.remote.files import MOST_UP, Piece


@pytest.mark.parametrize(
    "tool", ["upload_files", "download_files", "export_notebook", "import_notebook"]
)
@pytest.mark.parametrize("path", ["../outside", "link/outside", "~", "/", "a/../../outside"])
async def test_no_tool_reaches_outside_the_workspace(agent, notebook, workspace, tool, path):
    (workspace / "link").symlink_to(workspace.parent)
    (workspace.parent / "outside").write_text("secret")
    more = {"remotePath": "x"} if tool.endswith("files") else {}
    assert "outside the workspace" in await agent.refused(tool, localPath=path, **more)
    assert (notebook.executed, notebook.own_cells) == ([], 0)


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
    (workspace / "small").write_text("x")
    assert "largest: big (512 MiB), small" in await agent.refused("upload_files", localPath=".")
    monkeypatch.setattr(sending, "MOST_ENTRIES", 2)
    for name in "abc":
        (workspace / "many" / name).mkdir(parents=True)
    assert "many (0 MiB, 3 files)" in await agent.refused(
        "upload_files", localPath=".", exclude=["/big"]
    )
    assert "no file or folder" in await agent.refused("upload_files", localPath="absent")
    assert (notebook.executed, notebook.own_cells) == ([], 0)


@pytest.mark.parametrize("path", [".git", ".git/hooks/pre-commit", "sub/.GIT/config", "hooks/x"])
async def test_nothing_is_written_inside_git_even_if_it_is_named(agent, notebook, workspace, path):
    (workspace / ".git/hooks").mkdir(parents=True)
    (workspace / "hooks").symlink_to(".git/hooks")
    assert "git's own" in await agent.refused("download_files", remotePath="x", localPath=path)
    assert "git's own" in await agent.refused("export_notebook", localPath=path)
    assert (notebook.executed, notebook.own_cells) == ([], 0)


async def unfit(workspace, file_system, names, root="d"):
    local = LocalWorkspace(workspace, lambda folder: file_system)
    comparison = await local.compare(str(workspace / root), [Piece(name, 1) for name in names])
    return [n for n, state in zip(names, comparison["states"], strict=True) if state[0] == "unfit"]


async def test_a_name_never_lands_on_a_file_of_another_name(workspace):
    (workspace / "d").mkdir()
    (workspace / "d/README.md").touch()
    names = ["A/x", "a/y", "caf\u00e9", "cafe\u0301", "readme.md", "README.md"]
    mac = FileSystem(ignores_case=True, ignores_form=True)
    assert await unfit(workspace, mac, names) == ["a/y", "cafe\u0301", "readme.md"]
    assert await unfit(workspace, mac, [""], "d/Readme.md") == [""]
    assert await unfit(workspace, FileSystem(), names) == []


async def test_a_name_that_windows_reserves_is_left_out(workspace):
    bad = ["12:30.png", "aux/x", "NUL.txt", "a?", "dot.", "back\\slash", "git~1/config"]
    windows = FileSystem(has_windows_rules=True)
    assert await unfit(workspace, windows, [*bad, "auxiliary", "com.txt"]) == bad


async def test_a_link_in_the_destination_cannot_lead_a_file_to_a_hidden_place(workspace):
    (workspace / ".claude").mkdir()
    (workspace / "d").mkdir()
    (workspace / "d/config").symlink_to("../.claude")
    assert await unfit(workspace, FileSystem(), ["config/settings.json", "a"]) == [
        "config/settings.json"
    ]


def test_a_named_file_that_this_computer_cannot_hold_is_refused():
    listing = {"root": "/content/aux", "pieces": [Piece("", 1)], "left_out": []}
    with pytest.raises(BridgeError, match="another localPath"):
        Plan(listing, {"root": "aux", "states": [("unfit", 0, None)]}, {}, overwrite=True)


@pytest.mark.parametrize("path", ["~\0", "file://["])
async def test_a_path_that_cannot_be_parsed_gets_a_clear_error(agent, path):
    assert "not a usable path" in await agent.refused("upload_files", localPath=path)


async def test_no_link_from_the_machine_leads_out_or_into_git(workspace):
    links = {"a": "/etc", "b": "../x", "c": "e/../..", "d": ".git/hooks", "e": ".", "s/f": "../e"}
    pieces = [Piece(name, 0, link=link) for name, link in links.items()] + [Piece("e/x", 1)]
    states = (await LocalWorkspace(workspace).compare(str(workspace / "p"), pieces))["states"]
    fit = [piece.name for piece, state in zip(pieces, states, strict=True) if state[0] != "unfit"]
    assert fit == ["e", "s/f"]
