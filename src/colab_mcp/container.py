"""The only wiring. Tests override the ports' providers with fakes."""

from anyio.abc import TaskGroup
from dependency_injector import containers
from dependency_injector.providers import Dependency, Singleton
from fastmcp.tools import Tool

from colab_mcp.adapters.context_state import ColabProxyMiddleware
from colab_mcp.adapters.local.browser import SystemBrowser
from colab_mcp.adapters.local.images import PillowImages
from colab_mcp.adapters.local.ipynb import IpynbFiles
from colab_mcp.adapters.local.ledger import SqliteLedger
from colab_mcp.adapters.local.workspace import LocalWorkspace
from colab_mcp.adapters.tab.frontend import WebSocketFrontend
from colab_mcp.adapters.tab.listener import ColabWebSocketServer
from colab_mcp.adapters.tab.tokens import SecretTokens
from colab_mcp.application.connection import Connection
from colab_mcp.application.machine.chunks import ChunkSize
from colab_mcp.application.machine.jobs import Jobs
from colab_mcp.application.machine.machine import Machine
from colab_mcp.application.machine.runtime import Runtime
from colab_mcp.application.machine.transfer import Transfers
from colab_mcp.application.notebook.files import NotebookCopies
from colab_mcp.application.pairing import Pairing
from colab_mcp.application.runs.batch import Batches
from colab_mcp.application.runs.cell_runs import CellRuns
from colab_mcp.application.runs.lookup import Lookup
from colab_mcp.application.runs.registry import Runs
from colab_mcp.settings import Settings
from colab_mcp.tools.connecting import connect_tool, status_tool
from colab_mcp.tools.editing import editing_tools
from colab_mcp.tools.files import file_tools
from colab_mcp.tools.listing import listing_tool
from colab_mcp.tools.notebook_files import notebook_file_tools
from colab_mcp.tools.paging import paging_tool
from colab_mcp.tools.render.reports import Reports
from colab_mcp.tools.render.results import Results
from colab_mcp.tools.running import running_tools
from colab_mcp.tools.runtime import runtime_tools


def _flat(*groups: Tool | list[Tool]) -> list[Tool]:
    return [tool for group in groups for tool in (group if isinstance(group, list) else [group])]


class Container(containers.DeclarativeContainer):
    settings = Singleton(Settings)
    tasks: Dependency[TaskGroup] = Dependency()
    setting = settings.provided

    # Ports.
    tokens = Singleton(SecretTokens)
    wss = Singleton(ColabWebSocketServer, setting.port, tokens)
    channel = Singleton(WebSocketFrontend, wss)
    browser = Singleton(SystemBrowser, setting.browser)
    state = Singleton(ColabProxyMiddleware)
    workspace = Singleton(LocalWorkspace, setting.workspace)
    ledger = Singleton(SqliteLedger)
    notebook_files = Singleton(IpynbFiles)
    images = Singleton(PillowImages)

    # Use cases.
    connection = Singleton(Connection, channel, state)
    runs = Singleton(Runs, tasks)
    pairing = Singleton(
        Pairing,
        connection,
        runs,
        browser,
        tasks,
        timeout=setting.connect_timeout,
        notebook=setting.notebook,
        account=setting.account,
    )
    machine = Singleton(Machine, connection, runs)
    cell_runs = Singleton(CellRuns, connection, runs, machine)
    batches = Singleton(Batches, connection, runs, cell_runs)
    # Nobody has published the largest cell source that works; 4 MiB of output is known to.
    up = Singleton(ChunkSize, largest=2**20)
    down = Singleton(ChunkSize, largest=4 * 2**20)
    transfers = Singleton(Transfers, runs, machine, workspace, ledger, up, down)
    jobs = Singleton(Jobs, connection, runs, machine, down)
    runtime = Singleton(Runtime, machine)
    copies = Singleton(NotebookCopies, connection, runs, workspace, notebook_files)
    lookup = Singleton(Lookup, connection, runs, jobs)

    # Tools.
    results = Singleton(Results, setting.max_output, images, pairing, machine)
    reports = Singleton(Reports, runs, results, setting.wait)
    connect_tool = Singleton(connect_tool, pairing)
    notebook_tools = Singleton(
        _flat,
        Singleton(status_tool, connection, pairing, runs, machine, setting.max_output),
        Singleton(listing_tool, connection, results),
        Singleton(paging_tool, connection, lookup, results),
        Singleton(editing_tools, connection, cell_runs, results),
        Singleton(running_tools, cell_runs, batches, lookup, reports),
        Singleton(file_tools, transfers, reports),
        Singleton(notebook_file_tools, copies, reports, results),
        Singleton(runtime_tools, jobs, runtime, reports, results),
    )
