"""The tabs that the bridge can pair, and what each owns. A tab outlives its connections."""

from collections.abc import Awaitable, Callable

from anyio.abc import TaskGroup

from colab_mcp.application.files.project import Projects
from colab_mcp.application.kernel.door import Door
from colab_mcp.application.kernel.machine import Machines
from colab_mcp.application.notebook.connection import Connection
from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.notebook.pairing import Pairing
from colab_mcp.application.runs.registry import Runs
from colab_mcp.application.runs.run import Run
from colab_mcp.application.workflows.jobs import Jobs
from colab_mcp.application.workflows.setup import Setup
from colab_mcp.application.workflows.target import Target
from colab_mcp.domain.errors import CONNECT_TOOL, BridgeError
from colab_mcp.domain.ports import ConnectionState, FrontendChannel, GitCommit, SentCells
from colab_mcp.domain.timings import Bounds, Timings

MOST_TABS = 8
_LEFT_RUNNING = (
    "The earlier notebook's machine was not released, and may be billed until Colab finds it idle. "
    "The user can end it under Runtime > Manage sessions."
)

MakePairing = Callable[[Connection, Callable[[], Awaitable[None]]], Pairing]


class Tab:
    def __init__(self, name: str | None, tabs: "Tabs") -> None:
        self.name = name
        self.connection = Connection(name, tabs.channel, self._connection_changed)
        self.pairing = tabs.make_pairing(self.connection, self._leave_notebook)
        title = f"notebook {name!r}" if name else "the unnamed notebook"
        self.door = Door(title, self.connection, tabs.machines, tabs.timings)
        self.runs = Runs(tabs.tasks, tabs.bounds)
        self.project = tabs.projects.of(self.door, self._notebook_url)
        self.target = Target(
            self.door,
            self.runs,
            self.project,
            tabs.sent_cells_of(name),
            Setup(self.door, self.project),
            lambda: self.pairing.wanted_gpu,
            self._notebook_url,
            tabs.git_commit,
            lambda: [tab.target for tab in tabs.all()],
            tabs.jobs.known,
        )
        self._jobs = tabs.jobs
        self._publish = tabs.publish
        self._all = tabs.all
        self._notebook: Notebook | None = None
        tabs.jobs.add_tab(self.target)

    async def notebook(self) -> Notebook:
        return await self.connection.notebook()

    def known_runs(self) -> list[Run]:
        """Its own runs and its machine's jobs, the oldest first."""
        return sorted([*self.runs.known(), *self._jobs.of(self.door)], key=lambda run: run.started)

    def on_its_machine(self) -> list["Tab"]:
        """The tabs that share its machine, itself included."""
        return [tab for tab in self._all() if tab.door.machine is self.door.machine]

    def _notebook_url(self) -> str | None:
        return self.pairing.link.url if self.pairing.link else None

    async def _leave_notebook(self) -> None:
        for run in self.known_runs():
            await run.catch_up()
            if not run.over:
                raise BridgeError(
                    f"Can't switch notebooks while run {run.id} is active. Call wait_for_run "
                    "first, or open the other one beside it, with a name in `notebook`."
                )
        machine = self.door.machine
        if machine.id and not machine.released and machine.doors == {self.door}:
            self.door.tell(_LEFT_RUNNING)
        self.door.machines.detach(self.door)

    async def _connection_changed(self) -> None:
        notebook, earlier = self.connection.current, self._notebook
        self._notebook = notebook
        if notebook and earlier is None:
            self.door.paired_anew(notebook, self.runs.tasks)
            self._jobs.resume(self.door)
        for run in self.known_runs():
            run.nudged.give()
        await self._publish()


class Tabs:
    def __init__(
        self,
        channel: FrontendChannel,
        state: ConnectionState,
        sent_cells_of: Callable[[str | None], SentCells],
        make_pairing: MakePairing,
        projects: Projects,
        jobs: Jobs,
        git_commit: GitCommit,
        machines: Machines,
        tasks: TaskGroup,
        timings: Timings,
        bounds: Bounds,
    ) -> None:
        self.channel = channel
        self.sent_cells_of = sent_cells_of
        self.make_pairing = make_pairing
        self.tasks = tasks
        self.projects = projects
        self.jobs = jobs
        self.git_commit = git_commit
        self.timings = timings
        self.bounds = bounds
        self.machines = machines
        self.unnamed = Tab(None, self)
        """It has the listener's first slot."""
        self._state = state
        self._named: dict[str, Tab] = {}

    def all(self) -> list[Tab]:
        """Those in use. The unnamed tab counts once it was opened, or if there is no other."""
        has_unnamed = (
            self.unnamed.connection.pairings or self.unnamed.pairing.link or not self._named
        )
        return [self.unnamed] * bool(has_unnamed) + list(self._named.values())

    @property
    def is_looking_after_a_job(self) -> bool:
        return self.jobs.is_looking_after_one

    @property
    def default(self) -> Tab | None:
        """The unnamed tab, or the only one."""
        tabs = self.all()
        return tabs[0] if tabs[0] is self.unnamed or len(tabs) == 1 else None

    def find(self, name: str | None) -> Tab:
        if tab := self._named.get(name) if name else self.default:
            return tab
        problem = f"There is no notebook {name!r}" if name else "Several notebooks are open"
        raise BridgeError(f"Nothing was done. {problem}. {self._choices()}")

    def open(self, name: str | None) -> Tab:
        """The tab of that name, made if it is new."""
        tab = self._named.get(name) if name else self.unnamed
        if tab not in self.all() and len(self.all()) >= MOST_TABS:
            raise BridgeError(
                f"Nothing was opened: {MOST_TABS} notebooks is the limit. Give a notebookUrl with "
                f"a name in use to switch that tab. {self._choices()}"
            )
        if tab is None:
            assert name
            tab = self._named[name] = Tab(name, self)
            tab.connection.token = self.channel.add_slot(tab.connection)
        return tab

    async def publish(self) -> None:
        connected = any(tab.connection.current for tab in self.all())
        await self._state.publish(
            connected=connected, token=self.channel.token, port=self.channel.port
        )

    def _choices(self) -> str:
        if not self._named:
            return f"None has a name: leave notebook out, or give one to {CONNECT_TOOL}."
        default = ", or leave it out for the unnamed one" if self.unnamed in self.all() else ""
        return f"Pass as notebook one of {', '.join(map(repr, self._named))}{default}."
