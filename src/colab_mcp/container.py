"""The only wiring. Tests override the ports' providers with fakes."""

from anyio.abc import TaskGroup
from dependency_injector import containers
from dependency_injector.providers import Dependency, Factory, Object, Singleton

from colab_mcp.adapters.context_state import ColabProxyMiddleware
from colab_mcp.adapters.local.browser import SystemBrowser
from colab_mcp.adapters.local.git_commit import git_commit
from colab_mcp.adapters.local.images import PillowImages
from colab_mcp.adapters.local.install_source import direct_url, templates_path
from colab_mcp.adapters.local.ipynb import IpynbFiles
from colab_mcp.adapters.local.job_records import JobFiles
from colab_mcp.adapters.local.notifier import CommandNotifier
from colab_mcp.adapters.local.sent_cells import SentCellFiles
from colab_mcp.adapters.local.state_files import short_hash
from colab_mcp.adapters.local.store import SqliteStore
from colab_mcp.adapters.local.wakefulness import SystemWakefulness
from colab_mcp.adapters.local.workspace import LocalWorkspace
from colab_mcp.adapters.tab.frontend import WebSocketFrontend
from colab_mcp.adapters.tab.listener import ColabWebSocketServer
from colab_mcp.adapters.tab.tokens import SecretTokens
from colab_mcp.application.files.local import ProjectFiles
from colab_mcp.application.files.project import Projects
from colab_mcp.application.files.transfers import Transfers
from colab_mcp.application.kernel.machine import Machines
from colab_mcp.application.lookup import Lookup
from colab_mcp.application.notebook.pairing import Pairing
from colab_mcp.application.session import Sessions
from colab_mcp.application.tabs import Tabs
from colab_mcp.application.workflows.jobs import Jobs
from colab_mcp.application.workflows.notebook_files import NotebookCopies
from colab_mcp.domain.gpu import GpuNotebooks
from colab_mcp.domain.timings import Bounds, Timings
from colab_mcp.settings import Settings
from colab_mcp.tools.calls import RunCalls
from colab_mcp.tools.connect import connect_tool
from colab_mcp.tools.definition import in_tabs
from colab_mcp.tools.editing import editing_tools
from colab_mcp.tools.files import file_tools
from colab_mcp.tools.listing import listing_tool
from colab_mcp.tools.notebook_files import notebook_file_tools
from colab_mcp.tools.paging import paging_tool
from colab_mcp.tools.project import project_tool
from colab_mcp.tools.render.reports import Reports
from colab_mcp.tools.render.results import Results
from colab_mcp.tools.running import running_tools
from colab_mcp.tools.runtime import runtime_tools
from colab_mcp.tools.status import status_tool
from colab_mcp.tools.variables import variables_tool


class Container(containers.DeclarativeContainer):
    settings = Singleton(Settings)
    tasks: Dependency[TaskGroup] = Dependency()
    setting = settings.provided
    timings = Singleton(Timings)
    bounds = Singleton(Bounds)

    # Ports.
    tokens = Singleton(SecretTokens)
    wss = Singleton(ColabWebSocketServer, setting.port, tokens)
    channel = Singleton(WebSocketFrontend, wss)
    browser = Singleton(SystemBrowser, setting.browser)
    state = Singleton(ColabProxyMiddleware)
    workspace = Singleton(LocalWorkspace, setting.workspace)
    store = Singleton(SqliteStore, workspace.provided.root)
    notebook_files = Singleton(IpynbFiles)
    images = Singleton(PillowImages)
    sent_cells = Factory(SentCellFiles, workspace.provided.root)
    install = Singleton(direct_url)
    job_records = Singleton(JobFiles, workspace.provided.root)
    git_commit = Object(git_commit)
    wakefulness = Singleton(SystemWakefulness, setting.keep_awake)
    notifier = Singleton(CommandNotifier, setting.notify, workspace.provided.root)

    # Use cases.
    pairing = Factory(
        Pairing,
        tasks=tasks,
        notebook=setting.notebook,
        account=setting.account,
        gpu_notebooks=Singleton(GpuNotebooks, Singleton(templates_path, install)),
    )
    transfers = Singleton(Transfers, workspace, store)
    project_files = Singleton(ProjectFiles, workspace, store)
    projects = Singleton(Projects, project_files)
    jobs = Singleton(Jobs, tasks, bounds, job_records, wakefulness, notifier)
    tabs = Singleton(
        Tabs,
        channel,
        state,
        sent_cells.provider,
        pairing.provider,
        projects,
        jobs,
        git_commit,
        Singleton(
            Machines, Singleton(lambda root: short_hash(str(root))[:8], workspace.provided.root)
        ),
        tasks,
        timings,
        bounds,
    )
    sessions = Singleton(Sessions)
    copies = Singleton(NotebookCopies, workspace, notebook_files)
    lookup = Singleton(Lookup, tabs, jobs)

    # Tools. They keep no state, so each client can have a set that is made with its settings.
    results = Factory(Results, setting.max_output, images, sessions)
    calls = Factory(RunCalls, sessions, Factory(Reports, results), setting.wait)
    connect_tool = Factory(connect_tool, tabs, sessions, browser, setting.connect_timeout)
    notebook_tools = Factory(
        in_tabs,
        tabs,
        sessions,
        setting.max_output,
        Factory(status_tool, tabs, sessions, workspace.provided.root, setting.max_output),
        Factory(listing_tool, results),
        Factory(paging_tool, lookup, results),
        Factory(editing_tools, results),
        Factory(running_tools, lookup, calls),
        Factory(file_tools, transfers, calls),
        Factory(project_tool, calls, results),
        Factory(notebook_file_tools, copies, calls, results),
        Factory(variables_tool, results),
        Factory(runtime_tools, jobs, calls, results),
    )
