"""Tools for the Colab machine: jobs, hardware, restart and release."""

from typing import Annotated

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.machine.jobs import Jobs
from colab_mcp.application.machine.runtime import Runtime
from colab_mcp.tools.definition import Wait, tool
from colab_mcp.tools.render.reports import Reports
from colab_mcp.tools.render.results import Results


def runtime_tools(jobs: Jobs, runtime: Runtime, reports: Reports, results: Results) -> list[Tool]:
    @tool("may destroy")
    async def start_job(
        command: Annotated[str, Field(min_length=1)], wait_seconds: Wait = None
    ) -> ToolResult:
        """Runs a bash command detached on the Colab machine, in the kernel's working folder, as
        a run: use it for long training. The kernel stays free, and while it is, stop_run can end
        the job. Returns the log so far, and exitCode once it ends. May start a billed machine.
        """
        return await reports.after_waiting(jobs.start(command), wait_seconds)

    @tool("adds")
    async def get_runtime_info() -> ToolResult:
        """The Colab machine's Python, GPU, memory, disk, Drive mount and jobs. May start a
        billed machine.
        """
        return results.of(await runtime.info())

    @tool("may destroy")
    async def restart_kernel() -> ToolResult:
        """Restarts the idle kernel: variables go, files and jobs stay. An account's scratch tabs
        share one kernel, so it restarts for all of them. May start a billed machine.
        """
        return results.of(await runtime.restart())

    @tool("may destroy")
    async def release_runtime() -> ToolResult:
        """Gives the Colab machine back, with all its files, so that billing stops. Refused while
        a job runs. An account's scratch tabs share one kernel, so all of them lose it. If no
        machine is attached, it may start one only to release it.
        """
        return results.of(await runtime.release())

    return [start_job, get_runtime_info, restart_kernel, release_runtime]
