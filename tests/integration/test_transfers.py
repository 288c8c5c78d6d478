import asyncio
import os
import random

import pytest

from colab_mcp.remote.files import MOST_DOWN
from tests.harness import printed, until, write
from tests.standin import HOME
from tests.standin.notebook import DropSocket

BLOB = random.Random(1).randbytes(3_000_000)
NAMES = [
    "with space.txt",
    "quo\"te's\\ $(x) {y}.py",
    "данные/数据 😀.csv",
    "new\nline",
    "-rf",
    "n" * 250,
]


def tree(root):
    return {
        str(path.relative_to(root)): path.is_file()
        and (path.read_bytes(), os.access(path, os.X_OK))
        for path in root.rglob("*")
    }


def on_run(colab, number, action):
    """Do `action` just before the page's `number`th run from now."""
    due = len(colab.called("run_code_cell")) + number

    async def hook(tool, arguments):
        if tool == "run_code_cell" and len(colab.called(tool)) == due:
            await action()

    colab.before_call = hook


async def drop():
    raise DropSocket


def assert_no_debris(colab, workspace):
    assert not [cell for cell in colab.cells if "colab-mcp" in cell.source]
    assert os.listdir(colab.kernel.home / ".colab-mcp") == ["machine"]
    assert not list(workspace.rglob(".*part*"))


async def test_a_folder_goes_up_and_comes_back_the_same_and_leaves_nothing(agent, colab, workspace):
    names = "sorted(n for n in globals() if n[0] != '_'), [n for n in os.environ if 'CELL' in n]"
    before = printed(await agent.run(f"import os\nprint({names})"))
    write(workspace / "p", {name: name.encode() for name in NAMES} | {"empty": b"", "blob": BLOB})
    (workspace / "p/hollow/inside").mkdir(parents=True)
    (workspace / "p/-rf").chmod(0o755)
    up = await agent.call("upload_files", localPath="p")
    assert (up["status"], up["files"], up["skipped"]) == ("ok", 8, 0)
    assert up["bytes"] == len(BLOB) + len("".join(NAMES).encode())
    assert tree(colab.kernel.content / "p") == tree(workspace / "p")
    down = await agent.call("download_files", remotePath="p", localPath="a/back")
    assert (down["status"], down["files"]) == ("ok", 8)
    assert tree(workspace / "a/back") == tree(workspace / "p")
    assert printed(await agent.run(f"print({names})")) == before
    assert_no_debris(colab, workspace)


async def test_a_name_that_is_not_unicode_comes_down(agent, colab, workspace):
    await agent.run("import os; os.mkdir('d'); open(b'd/caf\\xe9', 'w').write('x')")
    await agent.call("download_files", remotePath="d")
    assert os.listdir(bytes(workspace / "d")) == [b"caf\xe9"]
    (workspace / os.fsdecode(b"d/caf\xe9")).write_text("y")
    assert "caf" in await agent.refused("download_files", remotePath="d")


async def test_only_what_changed_moves_and_only_with_overwrite(agent, colab, workspace):
    write(workspace / "p", {"a": b"1", "b": b"2"})
    await agent.call("upload_files", localPath="p", remotePath="~/q")
    write(workspace / "p", {"b": b"3", "c": b"4"})
    assert "/q/b'" in await agent.refused("upload_files", localPath="p", remotePath="~/q")
    assert sorted(os.listdir(colab.kernel.home / "q")) == ["a", "b"]
    again = await agent.call("upload_files", localPath="p", remotePath="~/q", overwrite=True)
    assert (again["files"], again["skipped"]) == (2, 1)
    assert tree(colab.kernel.home / "q") == tree(workspace / "p")

    assert "/p/a'" in await agent.refused("download_files", remotePath="~/q/b", localPath="p/a")
    assert "folder" in await agent.refused(
        "upload_files", localPath="p/a", remotePath="~/q", overwrite=True
    )
    assert "no file or folder" in await agent.refused("download_files", remotePath="absent")
    into = await agent.call("upload_files", localPath="p/a", remotePath="data/")
    assert into["remotePath"] == "/content/data/a"
    (workspace / "p/my link").symlink_to("a")
    for pasted in ("'p/my link' ", (workspace / "p/my link").as_uri()):
        into = await agent.call("upload_files", localPath=pasted, remotePath=".")
        assert into["remotePath"] == "/content/my link"
    assert "is a link" in await agent.refused("import_notebook", localPath="https://example.org/n")
    (colab.kernel.content / "big").touch()
    os.truncate(colab.kernel.content / "big", MOST_DOWN + 1)
    assert "Google Drive" in await agent.refused("download_files", remotePath="big")


async def test_a_folder_leaves_out_secrets_and_says_so_but_a_named_file_goes(
    agent, colab, workspace
):
    unwanted = [".env", ".git/config", "env/pyvenv.cfg", "src/__pycache__/a.pyc"]
    write(workspace / "p", dict.fromkeys([*unwanted, "src/a.py"], b"x"))
    (workspace.parent / "outside").write_text("secret")
    for name, target in {
        "out": "../../outside",
        "key": ".env",
        "loop": ".",
        "ok": "src/a.py",
    }.items():
        (workspace / "p" / name).symlink_to(target)
    os.mkfifo(workspace / "p/pipe")
    result = await agent.call("upload_files", localPath="p")
    assert result["leftOut"] == [
        ".env",
        ".git",
        "env",
        "key",
        "loop",
        "out",
        "pipe",
        "src/__pycache__",
    ]
    assert set(tree(colab.kernel.content / "p")) == {"ok", "src", "src/a.py"}
    assert (await agent.call("upload_files", localPath="p/.env"))["files"] == 1


@pytest.mark.parametrize(
    "switches",
    [
        {"largest_source": 100_000, "largest_output": 100_000},
        {"largest_source": 400_000, "oversize_source": "cut", "most_lines": 1},
        {"largest_output": 500_000, "oversize_output": "rate_limit", "errors_as": "jsonrpc"},
    ],
    ids=["rejects", "cuts", "rate-limits"],
)
async def test_a_page_that_limits_sizes_gets_smaller_parts(agent, colab, workspace, switches):
    vars(colab.switches).update(switches)
    write(workspace / "p", {"blob": BLOB[:1_500_000]} | {f"{n}": b"%d" % n for n in range(2000)})
    assert (await agent.call("upload_files", localPath="p", waitSeconds=99))["status"] == "ok"
    await agent.call("download_files", remotePath="p", localPath="back", waitSeconds=99)
    assert tree(workspace / "back") == tree(workspace / "p")
    assert (
        printed(await agent.run("import os; print(os.environ.get('IPYKERNEL_CELL_NAME'))"))
        == "None\n"
    )
    assert_no_debris(colab, workspace)


async def test_a_page_that_drops_the_socket_on_a_part_gets_smaller_ones_next_time(
    agent, colab, workspace
):
    colab.switches.largest_source, colab.switches.oversize_source = 150_000, "drop"
    write(workspace, {"blob": BLOB[:500_000]})
    assert (await agent.call("upload_files", localPath="blob"))["status"] == "lost"
    await agent.pair(colab)
    assert (await agent.call("upload_files", localPath="blob"))["status"] == "ok"
    assert (colab.kernel.content / "blob").read_bytes() == BLOB[:500_000]


@pytest.mark.parametrize("tool", ["upload_files", "download_files"])
async def test_a_transfer_that_the_tab_dropped_continues_when_repeated(
    agent, colab, workspace, tool
):
    await agent.run("pass")
    ends = [workspace, colab.kernel.content][:: 1 if tool == "upload_files" else -1]
    write(ends[0], {"blob": BLOB})
    paths = {"localPath": "blob", "remotePath": "blob"}
    on_run(colab, 4, drop)
    lost = await agent.call(tool, **paths)
    assert (lost["status"], os.listdir(ends[1]).count("blob")) == ("lost", 0)
    await agent.pair(colab)
    assert len((await agent.call("get_cells"))["cells"][-1]["source"]) < 200
    repeated = await agent.call(tool, **paths)
    assert repeated["bytes"] == len(BLOB) - lost["bytes"] < len(BLOB)
    assert (ends[1] / "blob").read_bytes() == BLOB
    assert_no_debris(colab, workspace)


async def test_a_transfer_is_a_run_that_can_be_waited_for_and_stopped(agent, colab, workspace):
    write(workspace, {"blob": BLOB})
    held, go = asyncio.Event(), asyncio.Event()

    async def hold():
        held.set()
        await go.wait()

    on_run(colab, 3, hold)
    run = await agent.call("upload_files", localPath="blob", waitSeconds=0)
    await held.wait()
    waited = await agent.wait(run, waitSeconds=0)
    assert waited["status"] == "running"
    assert 0 < waited["bytes"] < waited["totalBytes"] == len(BLOB)
    assert run["runId"] in await agent.refused("get_runtime_info")
    asyncio.get_running_loop().call_later(0.2, go.set)
    assert (await agent.call("stop_run", runId=run["runId"]))["status"] == "stopped"
    assert (os.listdir(colab.kernel.content), len(colab.cells)) == ([], 1)


async def test_a_machine_that_is_replaced_midway_loses_the_transfer(agent, colab, workspace):
    write(workspace, {"blob": BLOB})
    on_run(colab, 3, colab.kernel.replace_machine)
    lost = await agent.call("upload_files", localPath="blob")
    assert lost["status"] == "lost"
    assert ("is gone" in lost["note"], "released again" in lost["notice"]) == (True, True)
    assert (await agent.call("upload_files", localPath="blob"))["bytes"] == len(BLOB)


async def test_a_full_disk_is_named_and_leaves_no_partial_file(agent, colab, workspace):
    await agent.run("pass")
    with colab.kernel.small_disk(HOME / ".colab-mcp") as disk:
        write(workspace, {"blob": BLOB})
        assert "disk is full" in await agent.refused("upload_files", localPath="blob")
        assert (os.listdir(colab.kernel.content), os.listdir(disk)) == ([], ["machine"])
        assert not [cell for cell in colab.cells if "colab-mcp" in cell.source]

        job = await agent.call("start_job", command="yes; sleep 60", waitSeconds=1)
        await until(lambda: os.statvfs(disk).f_bavail == 0)
        assert (await agent.call("get_runtime_info"))["jobs"][0]["status"] == "running"
        assert (await agent.call("stop_run", runId=job["runId"]))["status"] == "stopped"


async def test_a_cell_sent_right_after_an_upload_finds_the_file(agent, workspace):
    write(workspace, {"blob": BLOB})
    calls = (
        agent.call("upload_files", localPath="blob"),
        agent.run("len(open('blob', 'rb').read())"),
    )
    assert printed((await asyncio.gather(*calls))[1]) == str(len(BLOB))


async def test_a_log_that_is_still_growing_comes_down(agent, workspace):
    await agent.call(
        "start_job", command="seq 2000000 > log; (while :; do echo more; done >> log) &"
    )
    assert (await agent.call("download_files", remotePath="log"))["status"] == "ok"
    assert (workspace / "log").read_text().startswith("1\n2\n")


async def test_a_folder_that_changes_between_pages_of_its_listing_loses_no_other_file(
    agent, colab, workspace
):
    await agent.run("pass")
    write(colab.kernel.content / "p", {f"{n:04}": b"" for n in range(3000)})

    async def remove():
        (colab.kernel.content / "p/0000").unlink()

    on_run(colab, 2, remove)
    result = await agent.call("download_files", remotePath="p")
    assert (result["files"], result["changing"]) == (2999, ["0000"])
    assert tree(workspace / "p") == tree(colab.kernel.content / "p")
