"""Tools for the Colab machine: jobs, hardware, restart and release."""

from dataclasses import replace
from functools import partial
from typing import Annotated

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.kernel.machine import RESTARTED
from colab_mcp.application.repeats import Call
from colab_mcp.application.tabs import Tab
from colab_mcp.application.workflows import runtime
from colab_mcp.application.workflows.jobs import JobRequest, Jobs
from colab_mcp.domain.errors import BridgeError
from colab_mcp.tools.calls import RunCalls
from colab_mcp.tools.definition import Limit, Wait, tool
from colab_mcp.tools.render.results import Results

Secrets = Annotated[
    list[str] | None, Field(description="Names in Colab's Secrets panel, for its environment.")
]


def runtime_tools(jobs: Jobs, calls: RunCalls, results: Results) -> list[Tool]:
    @tool("runs code")
    async def start_job(
        tab: Tab,
        command: Annotated[str, Field(min_length=1)],
        secrets: Secrets = None,
        timeout_seconds: Limit = None,
        wait_seconds: Wait = None,
    ) -> ToolResult:
        """Runs a bash command detached on the Colab machine, in the project or working folder, as
        a run: use it for long training. The kernel stays free, and stop_run can end it. Returns
        the log so far, and exitCode at the end. May start a billed machine.
        """
        names = list(dict.fromkeys(name.strip() for name in secrets or ()))
        # A refusal doesn't quote the name, in case it is a value that was given by mistake.
        if any(len(name.split()) != 1 or "=" in name or "\0" in name for name in names):
            raise BridgeError("Nothing was started: secrets takes names, with no space or `=`.")
        request = JobRequest(command, timeout_seconds, names)
        if wait_seconds is not None:
            request = replace(request, linger=min(request.linger, wait_seconds + 0.1))
        start = partial(jobs.start, tab.target, request)
        call = Call(("start_job", command), (timeout_seconds, *names))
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
        return results.of(tab, await runtime.restart(tab.door), known=RESTARTED)

    @tool("may destroy")
    async def release_runtime(tab: Tab) -> ToolResult:
        """Flushes Drive and gives the Colab machine back, with all its files, so that billing
        stops. Refused while a job runs. An account's scratch tabs all lose it. With none attached,
        it may start one only to release it.
        """
        return results.of(tab, await runtime.release(tab.target))

    return [start_job, get_runtime_info, restart_kernel, release_runtime]
