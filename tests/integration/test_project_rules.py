"""What belongs to a linked project, and whose link is whose."""

import os
import shutil
import subprocess

from tests.harness import contents, printed, write
from tests.integration.test_project import here, job, there  # noqa: F401
from tests.standin import Notebook

# ruff: noqa: F811 (The fixtures are imported.)


def git(folder, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.org"]
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


async def test_include_keeps_ignored_data_fresh_and_narrows_nothing(agent, colab, here):
    write(here, {".gitignore": b"data/", "data/a": b"1", "data/.env": b"", "docs/big": b""})
    await agent.call("sync_project", localPath="p", include=["data/"], exclude=["docs/"])
    write(here, {"data/a": b"2"})
    assert printed(await agent.run("print(open('data/a').read())")) == "2\n"
    await colab.kernel.replace_machine()
    await job(agent, "true")
    assert set(contents(colab.kernel.content / "p")) == {"m.py", "data/a"}
    assert (await agent.call("sync_project", exclude=[]))["sync"]["sent"] == ["docs/big"]
    assert (await agent.call("get_status"))["project"]["include"] == ["data/"]


async def test_a_link_to_a_folder_arrives_as_a_link_and_may_trade_places_with_one(
    agent, here, there
):
    write(here, {"v1/a": b"1", "v2/a": b"1", ".gitignore": b"ignored"})
    for name, target in {"now": "v1", "ignored": "v1", "up": ".."}.items():
        (here / name).symlink_to(target)
    await agent.run("pass")
    assert (os.readlink(there / "now"), set(os.listdir(there))) == (
        "v1",
        {"m.py", "now", "v1", "v2"},
    )
    (here / "now").unlink()
    shutil.copytree(here / "v1", here / "now")
    await agent.run("pass")
    assert ((there / "now").is_symlink(), contents(there / "now")) == (False, {"a": b"1"})
    shutil.rmtree(here / "now")
    (here / "now").symlink_to(here / "v2")
    assert (await agent.run("pass"))["sync"] == {"deleted": ["now/a"], "sent": ["now"]}
    assert (os.readlink(there / "now"), contents(there / "v2")) == ("v2", {"a": b"1"})


async def test_what_was_once_ignored_stays_home_until_git_tracks_it_or_include_names_it(
    agent, here, there
):
    git(here, "init")
    write(here, {".gitignore": b"*.yaml\nraw/", "secrets.yaml": b"", "a.yaml": b"", "raw/x": b""})
    assert "sync" not in await agent.run("pass")
    write(here, {".gitignore": b""})
    sync = (await agent.run("pass"))["sync"]
    assert (sync["leftOut"], "earlier" in sync["note"]) == (["a.yaml", "raw", "secrets.yaml"], True)
    assert "sync" not in await agent.run("pass")
    git(here, "add", "a.yaml")
    await agent.call("sync_project", include=["raw/"])
    assert set(contents(there)) == {"m.py", "a.yaml", "raw/x"}


async def test_left_out_begins_with_what_a_run_may_need(agent, here):
    clutter = [f".tool{n}/x" for n in range(9)] + ["__pycache__/m.pyc", "kaggle.json"]
    write(here, dict.fromkeys([*clutter, "weights/a"], b"") | {".gitignore": b"weights/"})
    sync = (await agent.call("sync_project", localPath="p"))["sync"]
    assert sync["leftOut"][:2] == ["weights", "kaggle.json"]
    assert "weights (git ignores it: name it in include" in sync["note"]


async def test_a_database_that_is_being_written_blocks_no_run(agent, here, there):
    with (here / "mlflow.db").open("wb", 0) as database:
        database.write(b"\0")
        write(here, {"m.py": b"N = 2"})
        for _ in range(2):
            result = await agent.run("import m; print(m.N)")
            assert (printed(result), result["sync"]["changing"]) == ("2\n", ["mlflow.db"])
    assert (await agent.run("pass"))["sync"] == {"sent": ["mlflow.db"]}


async def test_what_the_machine_has_in_the_way_is_kept_under_another_name(agent, here, there):
    write(there, {"a/made": b"1", "b": b"2"})
    write(here, {"a": b"file", "b/c": b"inside"})
    result = await job(agent, "cat a b/c")
    assert (printed(result), result["sync"]["conflicts"]) == ("fileinside", ["a", "b"])
    assert {b"1", b"2"} <= set(contents(there).values())


async def test_a_bare_call_resumes_a_link_that_was_ended(agent, colab, here, there):
    await agent.call("sync_project", pull=["out/"], exclude=["*.md"], prune=True)
    await job(agent, "mkdir out; echo 1 > out/last.pt")
    linked = (await agent.call("get_status"))["project"]
    await agent.call("sync_project", unlink=True)
    await colab.kernel.replace_machine()
    await agent.call("sync_project")
    assert (await agent.call("get_status"))["project"] == linked
    assert printed(await job(agent, "cat out/last.pt")) == "1\n"


async def test_unlink_in_another_process_ends_only_the_link_of_its_own_machine(
    bridge, colab, elsewhere, tab, there
):
    await tab.close()
    for notebook, is_left in ((elsewhere, True), (colab, False)):
        async with bridge() as other:
            await other.pair(notebook)
            await other.call("sync_project", unlink=True)
            assert "sync" not in await other.run("pass")
        async with bridge() as later:
            assert ("earlierProject" in await later.call("get_status")) == is_left


async def test_newer_edits_in_a_worktree_are_mentioned_once(agent, workspace, here, there):
    git(here, "init")
    git(here, "add", ".")
    git(here, "commit", "-m", "first")
    git(here, "worktree", "add", ".claude/worktrees/fix")
    assert "notice" not in await agent.run("pass")
    write(here, {".claude/worktrees/fix/m.py": b"N = 2"})
    assert "worktrees/fix has newer edits" in (await agent.run("pass"))["notice"]
    assert "notice" not in await agent.run("pass")


async def test_a_link_to_a_file_arrives_as_a_link_and_may_trade_places_with_one(agent, here, there):
    write(here, {".ai/notes": b"1", "tools/run.py": b"import beside", "tools/beside.py": b""})
    links = {"notes": ".ai/notes", ".rules": ".ai", "run.py": "tools/run.py", "next": "out/1"}
    for name, target in links.items():
        (here / name).symlink_to(target)
    git(here, "init")
    git(here, "add", ".")
    assert (await job(agent, "python run.py"))["status"] == "ok"
    assert {name: os.readlink(there / name) for name in links} == links
    (here / ".ai/notes").replace(here / "notes")
    (here / "run.py").unlink()
    assert "conflicts" not in (await agent.run("pass"))["sync"]
    assert ((there / "notes").is_symlink(), (there / "notes").read_bytes()) == (False, b"1")
    assert not os.path.lexists(there / "run.py")
    (here / "notes").unlink()
    (here / "notes").symlink_to("m.py")
    assert (await agent.run("pass"))["sync"] == {"sent": ["notes"]}
    assert os.readlink(there / "notes") == "m.py"


async def test_whatever_is_tracked_or_included_and_stays_home_is_named_with_its_reason(agent, here):
    write(here, {".npmrc": b"", ".docker/a": b"", "out/v1/a": b"", "out/id_rsa": b"", "out/b": b""})
    (here / "out/now").symlink_to("v1")
    (here / "out/away").symlink_to("/")
    (here / "short").symlink_to("out/b")
    git(here, "init")
    git(here, "add", ".")
    sync = (await agent.call("sync_project", localPath="p"))["sync"]
    assert ".docker, .npmrc (it looks like a key" in sync["note"]
    assert "short" in sync["leftOut"]
    sync = (await agent.call("sync_project", include=["out/"]))["sync"]
    assert sync["sent"] == ["out/b", "out/now", "out/v1/a", "short"]
    assert sync["leftOut"][:4] == ["out/away", ".docker", ".npmrc", "out/id_rsa"]


async def test_tabs_that_share_a_kernel_link_one_project(agent, colab, workspace, there):
    write(workspace / "q", {"m.py": b"N = 2"})
    await agent.pair(Notebook(colab.kernel), "other")
    assert "share a kernel" in await agent.refused("sync_project", localPath="q", notebook="other")
    assert printed(await agent.run("import m; print(m.N)")) == "1\n"
    await agent.call("sync_project", unlink=True)
    await agent.call("sync_project", localPath="q", notebook="other")
    assert printed(await agent.run("import m; print(m.N)", notebook="other")) == "2\n"


async def test_a_restarted_kernel_starts_in_the_last_project_alone(
    bridge, colab, workspace, tab, there
):
    await tab.close()
    write(workspace / "q", {"a.py": b""})
    async with bridge() as later:
        await later.pair(colab)
        await later.call("sync_project", localPath="q")
        await colab.kernel.restart()
        result = await later.run("import sys; print([p for p in sys.path if '/content/' in p])")
    assert printed(result) == "['/content/q']\n"


async def test_if_git_refuses_the_repository_hidden_files_may_be_missed(agent, here):
    write(here, {".project-root": b""})
    git(here, "init")
    git(here, "add", ".")
    git(here, "config", "core.repositoryformatversion", "99")
    sync = (await agent.call("sync_project", localPath="p"))["sync"]
    assert ".project-root (git is missing or refuses" in sync["note"]


async def test_projects_of_one_name_get_a_folder_each(agent, workspace):
    write(workspace, {"a/code/m.py": b"", "b/code/m.py": b""})
    folders = []
    for name in "aba":
        synced = await agent.call("sync_project", localPath=f"{name}/code", pull=["out/"])
        folders.append(synced["remotePath"])
        await job(agent, f"mkdir -p out; echo {name} >> out/log")
    assert folders == ["/content/code", "/content/code-2", "/content/code"]
    assert [(workspace / name / "code/out/log").read_text() for name in "ab"] == ["a\na\n", "b\n"]
