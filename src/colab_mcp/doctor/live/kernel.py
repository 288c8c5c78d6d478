"""What the bridge assumes of the kernel. Each check returns True, False, or what it saw instead."""

import re
import secrets

import anyio

from colab_mcp.application.kernel.remote_code import packed_source, version
from colab_mcp.application.runs.job import JobRequest
from colab_mcp.application.workflows.transfer import start_transfer
from colab_mcp.doctor.live.rig import Rig, as_expected, finished, privately
from colab_mcp.domain.cells import TEMPORARY_MARK, printed
from colab_mcp.domain.evidence import Ending, lines_in
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.remote_cell import cell_source, read_reply
from colab_mcp.remote.endings import digest

_VERSIONS = """
import IPython, ipykernel, platform
print(platform.python_version(), IPython.__version__, ipykernel.__version__)
"""
_IN_HISTORIES = """
manager = shell.history_manager
colabs = [entry["code"] for entry in getattr(manager, "_input_hist_cells", ())]
sources = manager.input_hist_raw + manager.input_hist_parsed + colabs
print(any(str(source).startswith(MARK) for source in sources))
"""
_MODULES = """
from google.colab import drive, runtime, userdata
print(all(map(callable, (drive.flush_and_unmount, runtime.unassign, userdata.get))))
"""
_REDIRECTED = """
import contextlib, io
with contextlib.redirect_stdout(io.StringIO()):
    exec(CELL, {})
"""


async def versions(rig: Rig) -> str:
    number = r"(\d+\.\d+\.\d+)\S*"
    found = re.fullmatch(" ".join([number] * 3), await rig.ask(_VERSIONS))
    return "Python {}, IPython {}, ipykernel {}".format(*found.groups()) if found else "unreadable"


async def journal(rig: Rig) -> bool | str:
    table = [("a silent cell", "pass", ""), ("a syntax error", "1 +", "SyntaxError")]
    for name, code, error in table:
        if (await _entry_for(rig, code)).get("detail") != error:
            return f"not {name}"
    return True


async def cell_id(rig: Rig) -> str:
    """The journal finds an entry that has an id only by that very id."""
    if not (entry := await _entry_for(rig, "pass")):
        return "the kernel has no record under the cell's id or its source"
    return f"the kernel is {'told' if entry['id'] else 'not told'} which cell it runs"


async def hooks_line(rig: Rig) -> bool | str:
    """Without it the bridge would call a failed shell command `ok`."""
    async with rig.visit() as visit:
        await visit.hello()
    async with rig.cell("!exit 3") as cell_id:
        reply = await rig.page.run(cell_id)
        cell = await rig.once_counted(cell_id)
    expected = [Ending(cell.count or 0, "shell", "3")]
    places = {"the reply": reply, "get_cells": cell.outputs}
    lacking = [name for name, records in places.items() if lines_in(records) != expected]
    return f"not in {' or '.join(lacking)}" if lacking else True


async def next_count(rig: Rig) -> bool:
    async with rig.visit() as visit:
        expected = (await visit.hello()).next_count
    async with rig.cell("pass") as cell_id:
        await rig.page.run(cell_id)
        return expected is not None and (await rig.once_counted(cell_id)).count == expected


async def exit_code(rig: Rig) -> bool | str:
    failed, skipped = await rig.verdict("!exit 3"), await rig.verdict("if False:\n    !exit 4")
    return as_expected([failed, skipped], "error shell 3, ok")


async def usage_error(rig: Rig) -> bool | str:
    return as_expected([await rig.verdict("%colab_mcp_has_no_such_magic")], "error usage")


async def time_limit(rig: Rig) -> bool | str:
    """Both cells end by themselves if the limit fails."""
    cells = [privately("import time; time.sleep(10)"), "!sleep 10"]
    runs = [await rig.verdict(code, rig.pause / 2) for code in cells]
    return as_expected(runs, "stopped timeout, stopped timeout")


async def redirected(rig: Rig) -> bool:
    """All in one cell, so that stdout is put back whatever happens to the tab."""
    nonce = secrets.token_hex(6)
    # A request that needs a module which doesn't exist is answered, and does nothing.
    cell = cell_source(
        packed_source("core"), version(), {"nonce": nonce, "needs": ["none"]}, {}, b""
    )
    reply = read_reply(await rig.outputs(privately(_REDIRECTED, CELL=cell)), nonce)
    return bool(reply and reply.stale)


async def file(rig: Rig) -> bool | str:
    transfers, content = rig.container.transfers(), secrets.token_bytes(50_000)
    remote, back = f"{rig.remote_folder()}/file", rig.workspace / "back"
    (rig.workspace / "sent").write_bytes(content)
    up = await finished(
        await start_transfer(rig.tab.target, "upload", transfers.upload("sent", remote, False))
    )
    down = await finished(
        await start_transfer(rig.tab.target, "download", transfers.download(remote, "back", False))
    )
    moved = as_expected([up, down], "ok, ok")
    return back.read_bytes() == content if moved is True else moved


async def job(rig: Rig) -> bool | str:
    """The start doesn't wait, so the job has to outlive its cell."""
    request = JobRequest(f"sleep {rig.pause / 2:.2f}; echo $((6 * 7)); exit 5")
    run = await rig.start_job(request)
    ended = as_expected([await finished(run)], "error 5")
    return printed(run.records) == "42\n" if ended is True else ended


async def following_cell(rig: Rig) -> bool | str:
    """The job ends by itself if the trial is cut short."""
    job = await rig.start_job(JobRequest("echo $((6 * 7))nd line; sleep 60"))

    async def shows_the_log() -> bool:
        # The bridge's cell is the last, and the notebook doesn't count it.
        cells = await rig.page.cells(max(await rig.notebook.length() - 1, 0), outputs=True)
        return any("42nd line" in printed(cell.outputs) for cell in cells)

    while not (job.over or await shows_the_log()):  # noqa: ASYNC110
        await anyio.sleep(rig.pause / 4)
    if job.over:
        return "it never showed the log"
    await rig.container.jobs().stop(job)
    return as_expected([await finished(job)], "stopped")


async def clean_histories(rig: Rig) -> bool:
    return await rig.ask(_IN_HISTORIES, MARK=TEMPORARY_MARK) == "False"


async def modules(rig: Rig) -> bool:
    return await rig.ask(_MODULES) == "True"


async def _entry_for(rig: Rig, code: str) -> Json:
    """Run a cell, and return what the kernel's journal has of it."""
    async with rig.visit() as visit:
        await visit.hello()
        async with rig.cell(code) as cell_id:
            await rig.page.run(cell_id)
            source = digest((await rig.read(cell_id)).source)
        said = await visit.ask("journal.look_up", cell=cell_id, source=source, count=None)
    return dict(said.value.get("entry", {}))
