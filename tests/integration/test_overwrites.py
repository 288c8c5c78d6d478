"""What a transfer may replace, and what it says about it."""

import os
import random
import shutil

import pytest

from tests.harness import contents, write
from tests.integration.test_transfers import BLOB, drop, on_run

BOTH_WAYS = pytest.mark.parametrize("tool", ["upload_files", "download_files"])


@pytest.fixture
async def ends(agent, colab, workspace, tool):
    """The source and the destination of `move`."""
    await agent.run("pass")
    return [workspace / "p", colab.kernel.content / "p"][:: 1 if tool == "upload_files" else -1]


def move(agent, tool, path="p", **more):
    return agent.call(tool, localPath=path, remotePath=path, overwrite=True, **more)


@BOTH_WAYS
async def test_a_file_changed_only_at_the_destination_is_kept_by_a_new_process_too(
    agent, bridge, colab, tab, tool, ends
):
    source, destination = ends
    write(source, dict.fromkeys(["ours", "theirs", "both"], b"0"))
    await move(agent, tool)
    write(source, {"ours": b"1", "both": b"1", "unknown": b"1"})
    write(destination, {"theirs": b"2", "both": b"2", "unknown": b"2"})
    await tab.close()
    async with bridge() as restarted:
        await restarted.pair(colab)
        result = await move(restarted, tool)
        assert (result["replaced"], result["kept"]) == (["both", "unknown", "ours"], ["theirs"])
        assert contents(destination) == contents(source) | {"theirs": b"2"}
        assert (await move(restarted, tool, "p/theirs"))["replaced"] == ["theirs"]


@BOTH_WAYS
async def test_a_link_in_a_folder_is_replaced_and_not_the_file_that_it_leads_to(agent, tool, ends):
    source, destination = ends
    write(source, {"last.pt": b"5", "named": b"new"})
    write(destination, {"epoch3.pt": b"3", "real": b"old"})
    (destination / "last.pt").symlink_to("epoch3.pt")
    (destination / "named").symlink_to("real")
    await move(agent, tool, "p/named")
    assert (await move(agent, tool))["replaced"] == ["last.pt"]
    assert contents(destination) == contents(source) | {"epoch3.pt": b"3", "real": b"new"}


async def test_an_unusable_record_is_named_and_so_is_each_replaced_file(
    agent, workspace, state_home
):
    write(workspace / "p", {"a": b"1"})
    await move(agent, "upload_files")
    record = state_home / "colab-mcp/moved-v1.sqlite3"
    assert record.stat().st_mode & 0o777 == 0o600
    record.write_text("damaged" * 100)
    write(workspace / "p", {"a": b"2"})
    result = await move(agent, "download_files")
    assert (result["replaced"], str(record) in result["advice"]) == (["a"], True)


@BOTH_WAYS
async def test_a_file_that_is_being_written_stays_as_it_was_and_the_rest_move(
    agent, colab, tool, ends
):
    source, destination = ends
    write(source, {"last.pt": BLOB[:9000], "rows.csv": b"a\nb\n", "history.csv": b"a\n"})
    await move(agent, tool)
    write(source, {"z": b"new"})
    with (
        colab.kernel.open(source / "last.pt", "wb", 0) as checkpoint,
        colab.kernel.open(source / "first.pt", "wb", 0) as first,
        colab.kernel.open(source / "rows.csv", "wb", 0) as rewritten,
        colab.kernel.open(source / "history.csv", "ab", 0) as log,
    ):
        for file in (checkpoint, first):
            file.write(BLOB[:4000])
        for file in (rewritten, log):
            file.write(b"c\n")
        result = await move(agent, tool)
    assert result["changing"] == ["first.pt", "last.pt", "rows.csv"]
    assert (result["files"], result["bytes"], result["growing"]) == (2, 7, ["history.csv"])
    whole = {"last.pt": BLOB[:9000], "rows.csv": b"a\nb\n", "history.csv": b"a\nc\n", "z": b"new"}
    assert contents(destination) == whole


@BOTH_WAYS
async def test_a_file_that_is_rewritten_midway_is_not_counted(agent, colab, tool, ends):
    source, destination = ends
    write(source, {"big": BLOB, "small": b"1"})

    async def rewrite():
        write(source, {"big": BLOB[::-1]})

    on_run(colab, 3, rewrite)
    result = await move(agent, tool)
    assert (result["changing"], result["files"], result["bytes"]) == (["big"], 1, 1)
    assert contents(destination) == {"small": b"1"}


async def test_a_download_whose_last_rename_fails_is_kept_and_the_rest_move(
    agent, colab, workspace
):
    await agent.run("pass")
    write(colab.kernel.content / "p", {"locked/big": BLOB, "other": b"1"})

    async def block():
        write(workspace, {"p/locked": b""})

    on_run(colab, 2, block)
    failed = (await agent.checked("download_files", remotePath="p"))["structuredContent"]
    assert ("verified copy" in failed["error"], failed["files"], failed["bytes"]) == (True, 1, 1)
    assert (workspace / ".colab-mcp-partial/.gitignore").read_text() == "*\n"
    (workspace / "p/locked").unlink()
    again = await agent.call("download_files", remotePath="p")
    assert (again["resumedAtBytes"], again["bytes"], again["files"]) == (len(BLOB), 0, 1)
    assert contents(workspace) == contents(colab.kernel.content)


async def test_a_file_goes_into_a_folder_that_is_written_as_on_windows(agent, colab, workspace):
    await agent.run("pass")
    write(colab.kernel.content, {"a.pt": b"1"})
    result = await agent.call("download_files", remotePath="a.pt", localPath="out\\")
    assert os.path.basename(result["localPath"]) == "a.pt"


async def test_a_dropped_upload_names_what_it_may_have_replaced(agent, colab, workspace):
    write(workspace / "p", {"a": b"1"})
    await move(agent, "upload_files")
    write(workspace / "p", {"a": b"2"})
    on_run(colab, 2, drop)
    lost = await move(agent, "upload_files")
    assert (lost["status"], lost["perhapsReplaced"]) == ("lost", ["a"])


async def test_a_folder_download_leaves_hidden_entries_unless_named_and_git_always(
    agent, colab, workspace
):
    await agent.run("pass")
    hidden = [".config/credentials.json", ".git/HEAD", ".mcp.json"]
    write(colab.kernel.content, dict.fromkeys([*hidden, "a.json"], b"theirs"))
    (colab.kernel.content / "link").symlink_to(hidden[0])
    write(workspace, {".git/HEAD": b"ours"})
    result = await move(agent, "download_files", ".")
    assert result["leftOut"] == [".config", ".git", ".mcp.json", "link"]
    named = await move(agent, "download_files", ".", include=[".git/", ".mcp.json"])
    assert named["leftOut"] == [".git/HEAD"]
    assert contents(workspace) == {
        ".git/HEAD": b"ours",
        ".mcp.json": b"theirs",
        "a.json": b"theirs",
    }
    assert "git's own" in await agent.refused("download_files", remotePath=".git", overwrite=True)


@BOTH_WAYS
async def test_a_private_file_arrives_private_and_a_tilde_is_just_a_name(agent, tool, ends):
    source, destination = (end.parent for end in ends)
    write(source, {"~/private": b"1", "~/public": b"2"})
    (source / "~/private").chmod(0o600)
    await agent.call(tool, **{"localPath" if tool == "upload_files" else "remotePath": "~"})
    modes = [(destination / "~" / name).stat().st_mode & 0o077 for name in ("private", "public")]
    assert (modes[0], bool(modes[1])) == (0, True)


async def test_content_in_one_place_only_is_never_destroyed_without_being_named(
    agent, colab, workspace
):
    await agent.run("pass")
    rng, names = random.Random(10), ["a", "b", "d/a", "d/b"]
    here, there = workspace / "p", colab.kernel.content / "p"
    for end in (here, there):
        (end / "d").mkdir(parents=True)
    agreed, seen = {}, set()
    for step in range(150):
        end, name, action = rng.choice([here, there]), rng.choice(names), rng.random()
        if action < 0.5:
            write(end, {name: b"%d" % rng.choice([step, step, 0])})
        elif action < 0.56:
            (end / name).unlink(missing_ok=True)
        elif action < 0.62 and (end / name).exists():
            shutil.move(end / name, end / rng.choice(names))
        elif action >= 0.62:
            other, tool = (there, "upload_files") if end == here else (here, "download_files")
            source, before = contents(end), contents(other)
            result = await move(agent, tool)
            after = contents(other)
            assert contents(end) == source
            assert {n for n in before if after[n] != before[n]} == set(result.get("replaced", ()))
            kept = {n for n in source if source[n] == agreed.get(n) != before.get(n, source[n])}
            assert {n for n in source if after[n] != source[n]} == kept == {*result.get("kept", ())}
            agreed |= {name: source[name] for name in source.keys() - kept}
            seen |= result.keys()
    assert {"kept", "replaced"} <= seen
    assert sorted(os.listdir(workspace)) == ["p"]


async def test_a_file_that_is_named_outright_and_does_not_come_is_an_error(agent, colab, workspace):
    await agent.run("checkpoint = open('last.pt', 'wb', 0); checkpoint.write(bytes(4000))")
    assert "being written" in await agent.refused("download_files", remotePath="last.pt")
    assert "copy it" in await agent.refused("download_files", remotePath="/proc/cpuinfo")
    assert contents(workspace) == {}


async def test_a_folder_download_leaves_keys_and_instructions_unless_named(agent, colab, workspace):
    await agent.run("pass")
    guarded = ["AGENTS.md", "id_rsa", "kaggle.json"]
    write(colab.kernel.content, dict.fromkeys([*guarded, "model.pt"], b"1"))
    assert (await move(agent, "download_files", "."))["leftOut"] == guarded
    await move(agent, "download_files", ".", include=["AGENTS.md"])
    assert sorted(contents(workspace)) == ["AGENTS.md", "model.pt"]
