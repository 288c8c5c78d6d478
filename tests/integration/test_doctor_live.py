"""`doctor --live` against the stand-in, with its switches set each way."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from colab_mcp import Settings
from colab_mcp.doctor import examine
from colab_mcp.doctor.live import check_live
from colab_mcp.domain.timings import Timings
from tests.harness import contents, until, write
from tests.integration.test_doctor import doctor, failed
from tests.standin import CannedKernel, Tab, read_link

THEIRS = "secret_name = 1\n!exit 9\nraise KeyError('secret')"
THEIR_STATE = """
import sys
print([n for n in globals() if n[0] != '_'], _exit_code, repr(sys.last_value), Out, sys.path)"""
THE_OTHER_WAY = {
    "errors_as": "jsonrpc",
    "rerun_clears_count": False,
    "when_busy": "empty_then_run",
    "applies_display_updates": False,
    "most_lines": 5000,
    "shuffles_calls": True,
    "largest_output": 100_000,
    "largest_source": 200_000,
    "oversize_source": "drop",
}


async def dial(notebook, tmp_path):
    link = tmp_path / "link"
    token, port = read_link(await until(lambda: link.exists() and link.read_text().strip()))
    await Tab.dial(notebook, token, port)
    return token


async def live(notebook, tmp_path, **timings):
    """The checks by name, and what was said besides, from a doctor in this process."""
    said, settings = [], Settings(browser=f"sh -c 'echo \"$0\" > {tmp_path}/link'")
    checking = check_live(settings, said.append, Timings(**timings))
    checks, _ = await asyncio.gather(checking, dial(notebook, tmp_path))
    return {check.name: check for check in checks}, "\n".join(said)


def having(status, checks):
    """Details by name, with the figures that depend on this computer taken out."""
    return {
        name: re.sub(r"\d+ ms|, at \d+ kB/s", "", check.detail)
        for name, check in checks.items()
        if check.status == status
    }


async def test_on_a_sound_page_all_holds_nothing_is_changed_and_nothing_private_is_reported(
    tmp_path, colab
):
    await colab.execute(colab.append(THEIRS))
    state = await colab.execute(asking := colab.append(THEIR_STATE))
    cells, files = repr(colab.cells), contents(colab.kernel.content)
    flags = ["--live", "--json", "--account", "me@example.org", "--notebook", "/drive/1aB2cD3eF4gH"]
    flags[-1] = f"https://colab.research.google.com{flags[-1]}"
    (code, out, err), token = await asyncio.gather(doctor(tmp_path, *flags), dial(colab, tmp_path))

    assert (code, failed(out)) == (0, [])
    answers = {check["name"]: check["detail"] for check in json.loads(out)["checks"]}
    expected = {
        "kernel": r"Python 3\.\d+\.\d+, IPython \d",
        "cell id": "is told",
        "round trip": r"\d+ ms",
        "order of calls": "in order",
        "overtaking": "new source",
        "busy kernel": "waits its turn",
        "re-run": "clears",
        "dead kernel": "not tried",
        "machine": "not released",
        "display update": "has the last state",
        "long stream": "reply has 6000 and get_cells has 6000",
        "output size": r"5600 kB passes, at \d+ kB/s",
        "source size": r"1400 kB passes, at \d+ kB/s",
    }
    assert {n: answers[n] for n in expected if not re.search(expected[n], answers[n])} == {}

    assert err.startswith("This uses a Colab machine")
    private = [token, "example.org", "1aB2cD3eF4gH", "secret", *(cell.id for cell in colab.cells)]
    assert [word for word in private if word in out] == []
    assert not re.search(r"[/\\]", out.replace("kB/s", ""))

    assert (repr(colab.cells), contents(colab.kernel.content)) == (cells, files)
    assert set(contents(colab.kernel.home / ".colab-mcp")) == {"machine", "failed"}
    ours = set(re.findall(r"/tmp/colab-mcp-doctor-\w+", "".join(colab.executed)))
    assert [Path(folder).exists() for folder in ours] == [False]
    assert (await colab.execute(asking), colab.kernel.machines) == (state, 1)
    assert not (tmp_path / "state/colab-mcp").exists()


async def test_a_machine_that_it_started_has_its_kernel_killed_and_is_released(tmp_path, colab):
    checks, _ = await live(colab, tmp_path, second_stop=0)
    assert having("fail", checks) == {}
    assert {"interrupts", "dead kernel", "restart", "machine"} <= having("ok", checks).keys()
    assert (colab.kernel.losses, colab.kernel.has_machine) == ({1: "released"}, False)
    assert [cell.source for cell in colab.cells] == [""]


@pytest.mark.parametrize("user", [None, "a file", "an agent"])
async def test_ctrl_c_releases_the_machine_unless_it_has_another_user(
    tmp_path, colab, bridge, user
):
    if user == "an agent":
        async with bridge() as agent:
            await agent.pair(colab)
            await agent.call("get_runtime_info")

    def say(text):
        if text == "Trying: error":
            write(colab.kernel.content, {"data.csv": b"1"} if user == "a file" else {})
            checking.cancel()

    settings = Settings(browser=f"sh -c 'echo \"$0\" > {tmp_path}/link'")
    checking = asyncio.create_task(check_live(settings, say))
    await dial(colab, tmp_path)
    await asyncio.wait([checking])
    assert (checking.cancelled(), colab.kernel.has_machine) == (True, bool(user))


@pytest.mark.parametrize("flavour", ["plain"])
async def test_the_other_answer_to_each_unknown_is_learned_and_is_no_failure(tmp_path, colab):
    await colab.execute(colab.append("theirs = 1"))
    vars(colab.switches).update(THE_OTHER_WAY)
    checks, _ = await live(colab, tmp_path)
    assert having("note", checks) | {"kernel": ""} == {
        "kernel": "",
        "cell id": "the kernel is not told which cell it runs",
        "round trip": " for a small read",
        "order of calls": "calls sent together were served out of order",
        "overtaking": "a run sent with an edit ran the old source",
        "busy kernel": "a second run comes back empty, and runs later",
        "re-run": "it keeps the old execution count until it ends",
        "dead kernel": "not tried, since the machine is in use",
        "machine": "not released, so it may still be billed",
        "display update": "a reply has the first state",
        "long stream": "of 6000 lines, a reply has 5000 and get_cells has 5000",
        "output size": "64 kB passes; 260 kB is cut",
        "source size": "64 kB passes; 260 kB disconnects the tab",
    }
    # The last size cost the connection, so its cell is left, and the report says how to know it.
    assert list(having("fail", checks)) == ["clean-up"]
    (left,) = colab.cells[2:]
    assert left.source.strip() in checks["clean-up"].fix


async def test_each_assumption_fails_where_it_is_untrue_and_the_pages_words_stay_out(
    tmp_path, canned
):
    class OnlyCounts(CannedKernel):
        """It gets the first trial right, and runs nothing else."""

        async def execute(self, code, *rest):
            answer = {"output_type": "stream", "name": "stdout", "text": "42\n"}
            self.script[code] = [answer] * ("6 * 7" in code)
            return await super().execute(code, *rest)

    async def refuse_the_plot(tool, arguments):
        if "pyplot" in arguments.get("code", ""):
            arguments["language"] = "no such language"

    canned.kernel, canned.before_call = OnlyCounts(), refuse_the_plot
    canned.switches.errors_as, canned.switches.counts = "jsonrpc", False
    canned.switches.tools[0]["inputSchema"]["properties"]["new"] = {"type": "string"}
    checks, said = await live(canned, tmp_path, take_turns=0)
    assert list(having("ok", checks)) == ["pairing", "run"]
    assert "new is new" in checks["schemas"].detail
    assert "Invalid arguments" in said
    assert "Invalid arguments" not in repr(checks)
    assert [cell.source for cell in canned.cells] == [""]


async def test_when_no_cell_runs_it_stops_there_and_removes_its_cells(tmp_path, canned):
    canned.switches.awaits_run_anyway = True
    checks, _ = await live(canned, tmp_path)
    assert list(having("fail", checks)) == ["run"]
    assert (len(canned.called("run_code_cell")), len(canned.cells)) == (1, 1)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [(["--browser", "true"], "no_contact"), (["--log", "/dev/null/private"], "log folder")],
)
def test_the_printed_report_gives_the_reason_for_an_early_end_and_no_link_or_path(
    tmp_path, capsys, flags, reason
):
    code = examine(["--live", "--connect-timeout", "0.1", "--log", str(tmp_path), *flags])
    _, report = capsys.readouterr().out.split("nothing is private.")
    assert (code, reason in report) == (1, True)
    assert "/" not in report.replace("docs/", "")
