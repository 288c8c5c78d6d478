"""What 0.2.0 stored. It wrote `tests/stored/0.2.0/` after a link and two jobs that left `HOME`."""

import hashlib
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.harness import contents, write

STORED = Path(__file__).parents[1] / "stored/0.2.0"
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
