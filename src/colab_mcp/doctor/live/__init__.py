"""Trying, in the user's real tab, what the bridge assumes of Colab and what nobody has published.

A check's words are all ours, so the report can be pasted in public. What may be private, such as
the page's own messages, goes only to `say`.
"""

import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import anyio

from colab_mcp.adapters.local.state_files import state_folder_at
from colab_mcp.application.notebook.pairing import Asker
from colab_mcp.application.tabs import Tab
from colab_mcp.doctor.install import Check
from colab_mcp.doctor.live import kernel, machine, page, sizes, unknowns
from colab_mcp.doctor.live.rig import HEADING, Rig
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.ports import BrowserLauncher
from colab_mcp.domain.timings import Timings
from colab_mcp.proxy import ColabSessionProxy
from colab_mcp.settings import Settings

Say = Callable[[str], None]

_REPORT_IT = "Look at the tab for a dialog. If there is none, paste this report into a bug report."
_RELEASE_IT = "If you don't need it, end it in Colab, under Runtime > Manage sessions."


@dataclass(frozen=True)
class Trial:
    name: str
    attempt: Callable[[Rig], Awaitable[bool | str]]
    claim: str = ""
    """An assumption has one, and its attempt returns whether it held, or how it didn't. A question
    has none, and its attempt returns the answer."""


_FIRST = [
    Trial("schemas", page.schemas, "the seven tools take the known arguments"),
    Trial("round trip", sizes.round_trip),
    Trial("order of calls", unknowns.order_of_calls),
    Trial("run", page.run, "a run returns what the cell printed"),
]
_IN_THE_KERNEL = [
    Trial("kernel", kernel.versions),
    Trial("error", page.error, "an exception comes back as an output"),
    Trial("plot", page.plot, "a plot comes back as an image"),
    Trial("output in a run", page.live_output, "get_cells shows a running cell's output"),
    Trial("execution count", page.count, "a cell gets its count when it ends, not before"),
    Trial("edit and run", page.steps, "the bridge's steps work when an edit and a run go together"),
    Trial("journal", kernel.journal, "the kernel's hooks record how each cell ended"),
    Trial("hooks' line", kernel.hooks_line, "the line that they add to a failed cell is shown"),
    Trial("next count", kernel.next_count, "a cell shows the count that the kernel had next"),
    Trial("cell id", kernel.cell_id),
    Trial("exit code", kernel.exit_code, "a failing ! command gives its exit code"),
    Trial("usage error", kernel.usage_error, "an unknown magic is an error"),
    Trial("time limit", kernel.time_limit, "a time limit interrupts a cell and a ! command"),
    Trial("redirected stdout", kernel.redirected, "the bridge's replies get past sys.stdout"),
    Trial("file", kernel.file, "a file goes up and comes back the same"),
    Trial("job", kernel.job, "a detached job gives its log and exit code"),
    Trial("following cell", kernel.following_cell, "it shows a job's log, and lets a stop through"),
    Trial("clean histories", kernel.clean_histories, "the bridge's cells stay out of them"),
    Trial("Colab's modules", kernel.modules, "release, Secrets and Drive have their functions"),
    Trial("overtaking", unknowns.overtaking),
    Trial("busy kernel", unknowns.busy_kernel),
    Trial("re-run", unknowns.rerun),
    Trial("display update", unknowns.display_update),
    Trial("long stream", unknowns.long_stream),
]
# These interrupt or kill the kernel, so they are only for a machine with nothing of the user's.
_INTERRUPTING = [
    Trial("interrupts", machine.interrupts, "a second one in the following cell stops its job")
]
_KILLING = [
    Trial("dead kernel", machine.dead_kernel, "a cell whose kernel dies gets no count"),
    Trial("restart", machine.hooks_after_a_restart, "the next kernel starts with the hooks"),
]
# These may cost the connection, so they come when nothing else is left to undo.
_RISKY = [Trial("output size", sizes.output), Trial("source size", sizes.source)]


async def check_live(settings: Settings, say: Say, timings: Timings | None = None) -> list[Check]:
    say(
        "This uses a Colab machine for a few minutes, which may be billed. It adds a few cells and "
        "removes them. If nothing else has used the machine, it also restarts its "
        "kernel and then releases it. Click Connect in the tab to go on, and keep the tab in "
        "front; or press Ctrl+C.\n"
    )
    with tempfile.TemporaryDirectory() as folder, state_folder_at(Path(folder, "state")):
        (workspace := Path(folder, "workspace")).mkdir()
        proxy = ColabSessionProxy(
            settings.model_copy(
                update={"workspace": workspace, "notify": None, "keep_awake": False}
            )
        )
        proxy.container.timings.override(timings or Timings())
        async with proxy:
            tab = proxy.container.tabs().unnamed
            paired = await _pair(tab, proxy.container.browser(), settings.connect_timeout, say)
            if paired.status == "fail":
                return [paired]
            rig = Rig(proxy.container, tab, await tab.notebook(), workspace)
            try:
                checks = await _try_all(rig, say)
            finally:
                last = await _leave(rig, say)
            return [paired, *checks, *last]


async def _pair(tab: Tab, browser: BrowserLauncher, seconds: float, say: Say) -> Check:
    pairing, connection = tab.pairing, tab.connection
    diagnosis = await pairing.connect(None, True, Asker(None, browser, seconds, _quietly))
    if diagnosis and (by_hand := pairing.secrets(diagnosis)):
        say(
            f"{diagnosis.advice}\nLink: {by_hand['link']}\nPairing code: {by_hand['pairingCode']}\n"
        )
        with anyio.move_on_after(seconds):
            while connection.current is None:
                await connection.changed.wait()
    if diagnosis := pairing.diagnosis():
        say(f"No tab paired. {diagnosis.advice}\n")
        return Check("pairing", "fail", diagnosis.reason, "docs/troubleshooting.md explains it.")
    return Check("pairing", "ok", "a tab connected and completed the handshake")


async def _quietly(seconds: float, message: str) -> None:
    """Progress has nobody to go to."""


async def _try_all(rig: Rig, say: Say) -> list[Check]:
    async def try_each(trials: list[Trial]) -> list[Check]:
        return [await _try(trial, rig, say) for trial in trials]

    checks = await try_each(_FIRST)
    if checks[-1].status != "ok":
        return [*checks, Check("the rest", "note", "not tried, since no cell ran")]
    async with rig.kernel_put_back():
        is_bare = await machine.is_bare(rig)
        checks += await try_each(_IN_THE_KERNEL + (_INTERRUPTING if is_bare else []))
    # Asked again, since the user may have begun to work there meanwhile.
    if await machine.is_bare(rig):
        checks += await try_each(_KILLING)
    else:
        checks.append(Check("dead kernel", "note", "not tried, since the machine is in use"))
    return checks + await try_each(_RISKY)


async def _leave(rig: Rig, say: Say) -> list[Check]:
    """The release comes last, since the tab may go with the machine. Ctrl+C comes here too."""
    is_bare = rig.has_run_a_cell and await machine.is_bare(rig)
    cleaned = _cleaned(await rig.clean_up())
    if is_bare and (how := await machine.release(rig)):
        fate = Check("machine", "ok", f"released: {how}")
    else:
        fate = Check("machine", "note", "not released, so it may still be billed", _RELEASE_IT)
    say(f"The machine was {fate.detail}. {fate.fix or ''}".rstrip())
    return [cleaned, fate]


async def _try(trial: Trial, rig: Rig, say: Say) -> Check:
    if not rig.is_connected:
        return Check(trial.name, "note", "not tried, since the tab disconnected")
    say(f"Trying: {trial.name}")
    try:
        with anyio.fail_after(rig.tab.door.timings.first_step):
            found = await trial.attempt(rig)
    except (BridgeError, TimeoutError) as error:
        say(f"  {str(error) or 'No answer came.'}")
        found = f"it ended with {type(error).__name__}"
    if not trial.claim:
        return Check(trial.name, "note", str(found))
    if found is True:
        return Check(trial.name, "ok", f"held: {trial.claim}")
    how = f" ({found})" if found else ""
    return Check(trial.name, "fail", f"did not hold: {trial.claim}{how}", _REPORT_IT)


def _cleaned(is_clean: bool) -> Check:
    if is_clean:
        return Check("clean-up", "ok", "its cells and files are gone")
    fix = f'Delete any cell that has the line "{HEADING}" or is marked as temporary.'
    return Check("clean-up", "fail", "a cell or a file may be left", fix)
