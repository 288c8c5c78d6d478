"""Tools for the Colab machine: jobs, hardware, restart and release."""

from functools import partial
from typing import Annotated

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.kernel.machine import RESTARTED
from colab_mcp.application.kernel.warning import Warnings
from colab_mcp.application.repeats import Call
from colab_mcp.application.runs.job import JobRequest
from colab_mcp.application.tabs import Tab
from colab_mcp.application.workflows import runtime
from colab_mcp.application.workflows.jobs import Jobs
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.job_record import MOST_RESTARTS
from colab_mcp.tools.calls import RunCalls
from colab_mcp.tools.definition import Limit, Wait, tool
from colab_mcp.tools.render.results import Results

Secrets = Annotated[
    list[str] | None, Field(description="Names in Colab's Secrets panel, for its environment.")
]
Restarts = Annotated[
    int,
    Field(
        ge=0, le=MOST_RESTARTS, description="Reruns on a new machine if its own is lost; at most 5."
    ),
]
Hold = Annotated[bool, Field(description="One unbroken cell, for Colab's background execution.")]
_LINGER = 1.5


def runtime_tools(jobs: Jobs, calls: RunCalls, results: Results) -> list[Tool]:
    @tool("runs code")
    async def start_job(
        tab: Tab,
        command: Annotated[str, Field(min_length=1)],
        secrets: Secrets = None,
        timeout_seconds: Limit = None,
        restarts: Restarts = 0,
        release_when_done: bool = False,
        hold_kernel: Hold = False,
        wait_seconds: Wait = None,
    ) -> ToolResult:
        """Runs a bash command detached on the Colab machine, in the project or working folder, as
        a run: use it for long training. The bridge looks after it and brings results home with no
        wait; stop_run ends it. Returns the log so far, and exitCode. May start a billed machine.
        """
        names = list(dict.fromkeys(name.strip() for name in secrets or ()))
        # A refusal doesn't quote the name, in case it is a value that was given by mistake.
        if any(len(name.split()) != 1 or "=" in name or "\0" in name for name in names):
            raise BridgeError("Nothing was started: secrets takes names, with no space or `=`.")
        request = JobRequest(
            command, timeout_seconds, tuple(names), restarts, release_when_done, hold_kernel
        )
        linger = _LINGER if wait_seconds is None else min(_LINGER, wait_seconds + 0.1)
        is_informed = not calls.sessions.current.news(tab)
        start = partial(jobs.start, tab.target, request, linger, is_informed=is_informed)
        call = Call(("start_job", command), request)
        return await calls.start(tab, start, wait_seconds, call)

    @tool("adds")
    async def get_runtime_info(tab: Tab) -> ToolResult:
        """The Colab machine's Python, GPU or TPU, memory, disk, Drive mount and jobs. May start a
        billed machine.
        """
        return results.of(tab, await runtime.describe(tab.door))

    @tool("may destroy")
    async def restart_kernel(tab: Tab) -> ToolResult:
        """Restarts the idle kernel, which an account's scratch tabs share: variables go, files and
        jobs stay. May start a billed machine.
        """
        with calls.sessions.refusing_once("A restart", tab.on_its_machine()):
            return results.of(tab, await runtime.restart(tab.door), known=RESTARTED)

    @tool("may destroy")
    async def release_runtime(tab: Tab) -> ToolResult:
        """Flushes Drive and gives the Colab machine back, with all its files, so that billing
        stops. Refused while a job runs. An account's scratch tabs all lose it. With none attached,
        it may start one only to release it.
        """
        affected = [] if tab.door.machine.released else tab.on_its_machine()
        with calls.sessions.refusing_once("A release", affected):
            warnings = Warnings(tab.door, calls.sessions.current.client)
            async with warnings.delivering():
                return results.of(tab, await jobs.release(tab.target, warnings))

    return [start_job, get_runtime_info, restart_kernel, release_runtime]
