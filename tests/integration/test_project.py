"""A linked project: every run sees the code as it is now, and results come home."""

import json
import os
import random
import shutil

import pytest

from tests.harness import contents, printed, until, write
from tests.standin import both_kernels


@pytest.fixture
def here(workspace):
    write(workspace / "p", {"m.py": b"N = 1\ndef f(): return 1\n", ".gitignore": b"out/\n"})
    return workspace / "p"


@pytest.fixture
async def there(agent, colab, here):
    """The linked folder on the first machine."""
    linked = await agent.call("sync_project", localPath="p")
    assert (linked["status"], linked["remotePath"]) == ("ok", "/content/p")
    return colab.kernel.content / "p"


async def job(agent, command, **more):
    return await agent.call("start_job", command=command, **more)


@both_kernels
async def test_an_edit_is_sent_and_reloaded_before_a_cell_and_variables_survive(agent, here, there):
    write(here, {"pkg/__init__.py": b"", "pkg/user.py": b"from m import N as n\ndef g(): return n"})
    await agent.run("from m import f, N\nfrom pkg.user import g\nimport pkg\nkept = 5")
    for number in (b"2", b"3"):
        write(here, {"m.py": b"N = %s\ndef f(): return %s\n" % (number, number)})
        write(here, {"pkg/__init__.py": b"# " + number})
        result = await agent.run("print(f(), N, g(), pkg.user.g(), kept)")
        assert printed(result).encode().split() == [number] * 4 + [b"5"]
        assert result["sync"] == {"sent": ["m.py", "pkg/__init__.py"], "reloaded": ["m", "pkg"]}
        assert len(json.dumps(result)) < 600


async def test_when_nothing_changed_no_extra_cell_runs(agent, colab, here, there):
    write(here, {"out/ignored": b"1", "m.py": (here / "m.py").read_bytes()})
    colab.executed.clear()
    result = await agent.run("x = 1")
    await agent.call("run_cells")
    assert ("sync" in result, colab.executed) == (False, ["x = 1", "x = 1"])


async def test_a_batch_and_a_job_get_an_edit_that_keeps_the_size_and_the_time(agent, here, there):
    await agent.run("import importlib, m; print(m.f())")
    for number in b"234":
        write(here, {"m.py": b"N = 1\ndef f(): return %c\n" % number})
        os.utime(here / "m.py", (1, 1))
        assert printed(await job(agent, "python -c 'import m; print(m.f())'")) == f"{number:c}\n"
    write(here, {"m.py": b"N = 1\ndef f(): return 5\n"})
    batch = await agent.call("run_cells")
    assert (printed(batch["cells"][-1]), batch["sync"]["reloaded"]) == ("5\n", ["m"])


async def test_an_edit_and_a_short_job_take_at_most_ten_trips(agent, colab, here, there):
    write(here, {"m.py": b"print('new')"})
    colab.switches.latency, before = 0.02, colab.trips
    assert printed(await job(agent, "cat m.py")) == "print('new')"
    assert colab.trips - before <= 10


async def test_a_renamed_package_is_gone_and_what_the_machine_made_stays(agent, here, there):
    write(here, {"old/__init__.py": b"", "old/sub.py": b"", "edited.txt": b"1"})
    await agent.run("import old.sub\nopen('made', 'w').close(); open('edited.txt', 'w').close()")
    (here / "old").rename(here / "new")
    (here / "edited.txt").unlink()
    result = await agent.run("import new.sub\nimport old")
    assert "No module named 'old'" in printed(result)
    assert result["sync"]["deleted"] == ["old/__init__.py", "old/sub.py"]
    assert result["sync"]["conflicts"] == ["edited.txt"]
    assert set(contents(there)) == {"m.py", "made", "edited.txt", "new/__init__.py", "new/sub.py"}


async def test_a_file_that_the_bridge_did_not_write_or_that_is_now_ignored_is_not_deleted(
    agent, colab, here
):
    await agent.run("pass")
    write(colab.kernel.content / "p", {"data": b"1"})
    write(here, {"data": b"1", "big": b"2"})
    await agent.call("sync_project", localPath="p")
    (here / "data").unlink()
    write(here, {".gitignore": b"big"})
    assert (await agent.run("pass"))["sync"]["leftOut"] == ["big"]
    assert set(contents(colab.kernel.content / "p")) == {"big", "data", "m.py"}


async def test_a_file_and_a_folder_can_trade_places(agent, here, there):
    write(here, {"a": b"1", "b/c": b"2"})
    await agent.run("pass")
    (here / "a").unlink()
    shutil.rmtree(here / "b")
    write(here, {"a/c": b"1", "b": b"2"})
    (here / "m.py").chmod(0o755)
    assert (await agent.run("pass"))["sync"]["sent"] == ["a/c", "b", "m.py"]
    assert os.access(there / "m.py", os.X_OK)


async def test_a_failed_reload_is_told_until_it_is_fixed(agent, here, there):
    await agent.run("from m import f")
    write(here, {"m.py": b"def f(:"})
    for _ in range(2):
        note = (await agent.run("f()"))["sync"]["note"]
        assert ("SyntaxError" in note, "restart_kernel" in note) == (True, True)
    write(here, {"m.py": b"def f(): return 2"})
    fixed = await agent.run("f()")
    assert (printed(fixed), fixed["sync"]) == ("2", {"sent": ["m.py"], "reloaded": ["m"]})


async def test_when_both_sides_changed_a_file_the_local_one_runs_and_both_are_kept(
    agent, here, there
):
    write(there, {"m.py": b"N = 'remote'"})
    assert (await job(agent, "true"))["sync"]["changedOnMachine"] == ["m.py"]
    write(here, {"m.py": b"N = 'local'"})
    result = await agent.run("import m; print(m.N)")
    (aside,) = there.glob("m.py.*")
    assert (printed(result), result["sync"]["conflicts"]) == ("local\n", ["m.py"])
    assert (aside.read_bytes(), f"/content/p/{aside.name}" in result["sync"]["note"]) == (
        b"N = 'remote'",
        True,
    )


async def test_a_remote_edit_that_was_downloaded_is_no_conflict_later(agent, here, there):
    write(there, {"m.py": b"N = 2"})
    await agent.call("download_files", remotePath="m.py", localPath="p/m.py", overwrite=True)
    write(here, {"m.py": b"N = 3"})
    assert (await agent.run("pass"))["sync"] == {"sent": ["m.py"]}


async def test_the_remote_path_is_fixed_and_unlinking_deletes_nothing(agent, colab, here, there):
    assert (await agent.call("sync_project", remotePath="p"))["remotePath"] == "/content/p"
    await agent.run("%cd /")
    write(here, {"n.py": b"print('n')"})
    assert printed(await agent.run("import os, n; print(os.getcwd())")) == "n\n/\n"
    assert printed(await job(agent, "pwd")) == "/content/p\n"
    status = await agent.call("get_status")
    assert status["project"] == {"localPath": str(here), "remotePath": "/content/p"}

    await agent.call("sync_project", unlink=True)
    (here / "n.py").unlink()
    await colab.kernel.restart()
    assert printed(await agent.run("import os; print(os.getcwd())")) == "/content\n"
    assert set(contents(there)) == {"m.py", "n.py"}
    assert "project" not in await agent.call("get_status")


async def test_another_project_does_not_meet_the_modules_of_the_first(agent, workspace, there):
    await agent.run("import m")
    write(workspace / "q", {"m.py": b"N = 'q'"})
    assert (await agent.call("sync_project", localPath="q"))["remotePath"] == "/content/q"
    assert printed(await agent.run("import m; print(m.N)")) == "q\n"


async def test_a_bad_link_is_refused_and_the_earlier_one_stands(agent, here, there):
    assert "no folder" in await agent.refused("sync_project", localPath="p/m.py")
    assert "outside the workspace" in await agent.refused("sync_project", localPath="..")
    assert "pattern" in await agent.refused("sync_project", pull=["!"])
    assert "in the way" in await agent.refused("sync_project", remotePath="/content/p/m.py")
    assert "Drive" in await agent.refused("sync_project", remotePath="drive/MyDrive/p")
    assert (await agent.call("get_status"))["project"]["remotePath"] == "/content/p"
    shutil.rmtree(here)
    assert "unlink" in await agent.refused("run_code", code="open('ran', 'w')")
    assert set(contents(there)) == {"m.py"}


async def test_results_come_home_during_a_wait_and_at_the_end_each_whole(agent, here, there):
    await agent.call("sync_project", pull=["out/"])
    script = (
        "mkdir out; echo 1 > out/a.pt; echo x > out/.env; echo x > other; "
        "(echo half; touch ready; until [ -e go ]; do sleep 0.02; done; echo rest) > out/b.pt"
    )
    started = await job(agent, script, waitSeconds=0)
    await until((there / "ready").exists)
    while "pulled" not in (waited := await agent.wait(started, waitSeconds=0.3)).get("sync", {}):
        assert waited["status"] == "running"
    assert contents(here / "out") == {"a.pt": b"1\n"}
    (there / "go").touch()
    assert (await agent.wait(started))["sync"]["pulled"] == ["out/b.pt"]
    assert contents(here / "out") == {"a.pt": b"1\n", "b.pt": b"half\nrest\n"}
    cell = await agent.run("!echo 2 > out/a.pt")
    assert (cell["sync"]["pulled"], (here / "out/a.pt").read_bytes()) == (["out/a.pt"], b"2\n")


async def test_a_pull_never_overwrites_a_local_change(agent, here, there):
    await agent.call("sync_project", pull=["out/"])
    write(here, {"out/a": b"local"})
    result = await job(agent, "mkdir out; printf remote > out/a")
    assert contents(here / "out") == {"a": b"local", "a.colab-conflict": b"remote"}
    assert result["sync"]["conflicts"] == ["out/a"]


async def test_results_that_nobody_waited_for_come_home_before_a_release(agent, colab, here, there):
    await agent.call("sync_project", pull=["out/"])
    write(there, {"out/a": b"1"})
    assert (await agent.call("release_runtime"))["sync"] == {"pulled": ["out/a"]}
    await agent.call("sync_project", unlink=True)
    assert (contents(here / "out"), colab.kernel.machines) == ({"a": b"1"}, 1)


async def test_a_cell_that_releases_the_machine_starts_no_other_for_a_pull(agent, colab, there):
    await agent.call("sync_project", pull=["out/"])
    await agent.run("from google.colab import runtime; runtime.unassign()")
    assert colab.kernel.machines == 1


async def test_no_edit_rename_or_deletion_on_either_side_loses_content_or_runs_old_code(
    agent, colab, here, there
):
    await agent.call("sync_project", pull=["out/", "*.txt"])
    rng, names = random.Random(11), ["a.py", "b.py", "d/a.py", "d/r.txt", "out/x", "out/y"]
    (here / ".gitignore").write_text("out/")
    made_there, seen = set(), set()
    for step in range(130):
        end, name, action = rng.choice([here, there]), rng.choice(names), rng.random()
        if action < 0.45:
            write(end, {name: b"%d" % step})
            made_there |= {b"%d" % step} if end == there else set()
        elif action < 0.55:
            (end / name).unlink(missing_ok=True)
        elif action < 0.7 and (end / name).exists():
            content = (end / name).read_bytes()
            (end / name).unlink()
            write(end, {rng.choice(names): content})
        elif action >= 0.7:
            local, remote = contents(here), contents(there)
            sync = (await agent.call("sync_project"))["sync"]
            local_now, remote_now = contents(here), contents(there)
            survivors = {*local_now.values(), *remote_now.values()}
            # Only a version that both sides once had may go, when one side has moved on from it.
            assert {*local.values(), *remote.values()} - survivors <= seen
            assert all(local_now[n] == local[n] for n in local if n.endswith(".py"))
            for name in (n for n in names if n.endswith(".py")):
                is_told = name in sync.get("changedOnMachine", ())
                if name in local:
                    assert (remote_now[name] == local[name]) != is_told
                elif name in sync.get("deleted", ()):
                    assert remote[name] in seen
            seen |= set(local_now.values()) & set(remote_now.values())
    assert made_there & set(contents(here).values())
    assert list(there.rglob("*.colab-conflict-*"))


async def test_with_no_arguments_the_first_link_is_of_the_workspace(agent, colab, workspace, here):
    await agent.refused("sync_project", localPath="p", remotePath="drive/MyDrive/p")
    assert (await agent.call("sync_project"))["sync"]["sent"] == ["p/m.py"]
    assert (await agent.call("get_status"))["project"] == {
        "localPath": str(workspace),
        "remotePath": "/content/workspace",
    }


@both_kernels
async def test_names_whose_code_was_renamed_away_are_said_to_be_old(agent, here, there):
    write(here, {"n.py": b"class Net: pass\nSIZE = 5"})
    await agent.run(
        "import n\nfrom n import Net, SIZE\nfrom m import f as g, N\nnet = Net(); k = 5"
    )
    (here / "n.py").rename(here / "o.py")
    write(here, {"m.py": b"N = 2\ndef renamed(): return 2"})
    assert "old code: Net, SIZE, g, n, net." in (await agent.run("g()"))["sync"]["note"]
    write(here, {"m.py": b"N = 3"})
    assert "old code" not in (await agent.run("N"))["sync"]["note"]


@both_kernels
async def test_an_edit_reaches_decorated_methods_that_another_module_inherits(agent, here, there):
    base = b"""
import contextlib, statistics
def using(average):
    return lambda self: average([1, 1, 4])
class Base:
    @contextlib.contextmanager
    def wrapped(self): yield %d
    @staticmethod
    def keyword(*, n=%d): return n
    average = using(statistics.%s)
"""
    write(here, {"base.py": base % (1, 1, b"median")})
    write(here, {"net.py": b"from base import Base\nclass Net(Base): pass"})
    await agent.run("import statistics; from net import Net; net = Net()")
    code = "with net.wrapped() as n: print(n, net.keyword(), statistics.median([1, 1, 4]))"
    for number in (2, 3):
        write(here, {"base.py": base % (number, number, b"mean")})
        assert printed(await agent.run(code)) == f"{number} {number} 1\n"


async def test_an_imported_value_follows_its_own_module_and_no_other(agent, here, there):
    write(here, {"other.py": b"N = 1", "pkg/__init__.py": b"from .sizes import (\n  S as SIZE,\n)"})
    write(here, {"pkg/sizes.py": b"S = 1"})
    await agent.run("import other\nfrom m import N\nfrom pkg import *\nS = 1")
    write(here, {"other.py": b"N = 2", "pkg/sizes.py": b"S = 3"})
    assert printed(await agent.run("print(N, other.N, SIZE, S)")) == "1 2 3 1\n"
    (here / "pkg/sizes.py").unlink()
    assert "No module named 'pkg.sizes'" in (await agent.run("pass"))["sync"]["note"]
