"""What earlier versions stored. They wrote `tests/stored/` themselves, on the stand-in.

0.2.0's link and store are from a link and two jobs that left `HOME`. Each `left.json` is from jobs
that ended in each way, and from an upload and a download of `BIG` that were cut off.
"""

import hashlib
import json
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from colab_mcp.adapters.local.sent_cells import SentCellFiles
from colab_mcp.domain.cells import Cell
from tests.harness import contents, outcome, printed, write

STORED = Path(__file__).parents[1] / "stored/0.2.0"
BIG, BYTES_MOVED = random.Random(0).randbytes(3_000_000), 196_608
WHOLE = {"out/checkpoint-20/model.bin": b"20\n", "out/checkpoint-20/optimizer.bin": b"20\n"}
CODE = {"m.py": b"N = 1\n", "gone.txt": b"1\n"}
PART = {"out/checkpoint-30/model.bin": b"30\n"}
HOME = {
    **CODE,
    **WHOLE,
    **PART,
    ".gitignore": b"out/\n",
    "out/checkpoint-10/model.bin": b"10\n",
    "out/last.pt": b"trial\n",
    "out/last.pt.colab-conflict": b"trained\n",
}


@pytest.fixture
def link_file(workspace, state_home):
    """The stored files in place, with only their two folders' paths changed."""
    write(workspace / "p", HOME)
    state = state_home / "colab-mcp"
    file = state / "links" / hashlib.sha256(bytes(workspace)).hexdigest()[:16] / "link.json"
    file.parent.mkdir(parents=True)
    text = (STORED / "link.json").read_text()
    moves = {"local": ("workspace", str(workspace)), "remote": ("machine1/content", "/content")}
    with closing(sqlite3.connect(shutil.copy(STORED / "moved-v1.sqlite3", state))) as db, db:
        for column, (old, new) in moves.items():
            paths = f"/tmp/old/test_make0/{old}", new
            db.execute(f"UPDATE moved SET {column} = CAST(replace({column}, ?, ?) AS BLOB)", paths)
            text = text.replace(*paths)
    file.write_text(text)
    return file


async def test_its_link_goes_on_with_the_same_machine(link_file, agent, colab, workspace):
    await colab.kernel.execute("pass", lambda *_: None)
    there = colab.kernel.content / "p"
    write(colab.kernel.home, {".colab-mcp/machine": b"82dc6a2dfa29e47f"})
    write(there, CODE | WHOLE | PART | {"out/last.pt": b"more\n"})
    (workspace / "p/gone.txt").unlink()
    result = await agent.run("import m")
    assert (result["status"], "still linked" in result["notice"]) == ("ok", True)
    assert result["sync"]["deleted"] == ["gone.txt"]
    assert result["sync"]["pulled"] == ["out/last.pt.colab-conflict"]
    assert (workspace / "p/out/last.pt").read_bytes() == b"trial\n"
    assert not link_file.exists()


async def test_its_results_are_restored_on_another_machine(link_file, agent, colab):
    await agent.call("sync_project")
    assert contents(colab.kernel.content / "p") == CODE | WHOLE | {"out/last.pt": b"trained\n"}


async def test_a_damaged_one_is_named_and_kept(link_file, bridge, colab):
    link_file.write_text("{")
    async with bridge() as agent:
        await agent.pair(colab)
        assert str(link_file) in (await agent.run("pass"))["notice"]
    assert link_file.exists()


@pytest.fixture
async def left(request, colab):
    """What that version left, with the machine's part in place."""
    left = json.loads((STORED.parent / request.param / "left.json").read_text())
    await colab.kernel.execute("pass", lambda *_: None)
    write(colab.kernel.home, {name: text.encode() for name, text in left["machine"].items()})
    return left


both_versions = pytest.mark.parametrize("left", ["0.1.0", "0.2.0"], indirect=True)


@both_versions
async def test_its_jobs_are_found_with_their_outcomes_and_logs(left, agent):
    endings = {
        "echo done": ("ok 0", "done\n"),
        "echo bad; exit 3": ("error 3", "bad\n"),
        "echo begun; sleep 99": ("stopped", "begun\n"),
        # It was running, and its processes couldn't be stored.
        "echo a; until test -e /content/go; do sleep 0.1; done; echo b": ("error", "a\n"),
    }
    jobs = (await agent.call("get_runtime_info"))["jobs"]
    assert {job["command"] for job in jobs} == set(endings)
    for job in jobs:
        ending, log = endings[job["command"]]
        if left["machine"].get(f".colab-mcp/jobs/{job['runId']}/stopped"):
            ending += " timeout"
        result = await agent.wait(job)
        assert (outcome(result), printed(result)) == (ending, log)


@both_versions
async def test_its_partial_transfers_go_on(left, agent, colab, workspace):
    def place(folder):
        return hashlib.sha256(f"{folder}/down.bin".encode()).hexdigest()[:24]

    download = left["partial download"].replace(place(left["workspace"]), place(workspace))
    write(workspace, {"up.bin": BIG, f".colab-mcp-partial/{download}": BIG[:BYTES_MOVED]})
    write(colab.kernel.home, {f".colab-mcp/partial/{left['partial upload']}": BIG[:BYTES_MOVED]})
    write(colab.kernel.content, {"down.bin": BIG})
    up = await agent.call("upload_files", localPath="up.bin", waitSeconds=120)
    down = await agent.call("download_files", remotePath="down.bin", waitSeconds=120)
    assert up["resumedAtBytes"] == down["resumedAtBytes"] == BYTES_MOVED
    assert contents(workspace) == contents(colab.kernel.content) == {"up.bin": BIG, "down.bin": BIG}


@pytest.mark.parametrize("left", ["0.2.0"], indirect=True)
@pytest.mark.parametrize("folder", ["p", "q"])
async def test_its_startup_file_works_until_a_sync_replaces_it(
    left, agent, colab, workspace, folder
):
    write(colab.kernel.content, {"p/m.py": b""})
    write(workspace / folder, {"m.py": b""})
    await colab.kernel.restart()
    assert printed(await agent.run("import os; print(os.getcwd())")) == "/content/p\n"
    linked = await agent.call("sync_project", localPath=folder)
    assert linked["remotePath"] == f"/content/{folder}"
    (stored,) = (name for name in left["machine"] if "/startup/" in name)
    assert not (colab.kernel.home / stored).exists()
    await colab.kernel.restart()
    assert printed(await agent.run("import os; print(os.getcwd())")) == f"/content/{folder}\n"


def test_a_cell_that_it_sent_is_known_to_have_been_sent(state_home):
    left = json.loads((STORED / "left.json").read_text())
    files = {name: text.encode() for name, text in left["sent cells"].items()}
    write(state_home / "colab-mcp/sent-cells-v1", files)
    source = """import os, time
while not os.path.exists('/content/go2'): time.sleep(0.02)
open('/content/ran', 'a').write('x')"""
    sent = SentCellFiles(Path(left["workspace"]), None).find(Cell("xInLajvYTvNc", "code", source))
    assert (sent.old_count, sent.time) == (None, 1798906551.4019809)
