"""The tabs that the bridge can pair. Each outlives its connections, and owns its runs."""

from collections.abc import Awaitable, Callable

from anyio.abc import TaskGroup

from colab_mcp.application.connection import Connection
from colab_mcp.application.kernel.chunks import ChunkSize
from colab_mcp.application.kernel.machine import Machines
from colab_mcp.application.notebook.notebook import Notebook
from colab_mcp.application.pairing import Pairing
from colab_mcp.application.runs.polling import wait
from colab_mcp.application.runs.registry import Runs
from colab_mcp.application.runs.run import Run
from colab_mcp.domain.errors import CONNECT_TOOL, BridgeError
from colab_mcp.domain.ports import ConnectionState, FrontendChannel, SentCells
from colab_mcp.domain.run_state import Watching

MOST_TABS = 8

MakePairing = Callable[[Connection, Callable[[], Awaitable[None]]], Pairing]


class Tab:
    def __init__(self, name: str | None, tabs: "Tabs") -> None:
        self.name = name
        self.connection = Connection(name, tabs.channel, self._connection_changed)
        self.pairing = tabs.make_pairing(self.connection, self._leave_notebook)
        self.runs = Runs(tabs.tasks)
        self.machines = tabs.machines
        self.machine = tabs.machines.new()
        """The machine that it was last known to be on. Only `Machines` changes this."""
        self.kernel_changes = 0
        """How often its kernel was found to be another: restarted, or on another machine."""
        self.notices: list[str] = []
        """News that the next result will carry."""
        self.sent_cells = tabs.sent_cells_of(name)
        # Nobody has published the largest cell source that works; 4 MiB of output is known to.
        self.up, self.down = ChunkSize(largest=2**20), ChunkSize(largest=4 * 2**20)
        self._publish = tabs.publish
        self._notebook: Notebook | None = None
        self.machine.tabs.add(self)

    @property
    def title(self) -> str:
        return f"notebook {self.name!r}" if self.name else "the unnamed notebook"

    async def notebook(self) -> Notebook:
        return await self.connection.notebook()

    def tell(self, news: str) -> None:
        if news not in self.notices:
            self.notices.append(news)

    def known_runs(self) -> list[Run]:
        """Its own runs and its machine's jobs, the oldest first."""
        return sorted([*self.runs.known(), *self.machine.jobs.known()], key=lambda run: run.started)

    async def refuse_if_busy(self, *, may_queue: bool = False) -> None:
        """Refuse work that would have to wait for a cell; or, unless `may_queue`, for any run."""
        await self.notebook()
        kernel = self.machine.kernel
        if kernel.runs and kernel.blocker:
            await wait(kernel.runs[:1], 0)  # The page may not have said that the cell is over.
        run = await self._watched_cell() or kernel.busy_with(may_queue=may_queue)
        if run:
            owner = next((tab for tab in self.machine.tabs if tab.runs.get(run.id) is run), self)
            where = "" if owner is self else f" of {owner.title}, which shares this machine"
            raise BridgeError(
                f"The kernel is busy with run {run.id}{where}. Call wait_for_run on it, then try "
                "again. If it is a cell that won't end, Stop in the tab frees the kernel.",
                busyWith=run.id,
            )

    async def _watched_cell(self) -> Run | None:
        """A cell that was picked up from the notebook, and that a fresh look finds running."""
        for run in self.runs.active():
            if isinstance(run.state, Watching):
                await wait([run], 0)
                if not run.over:
                    return run
        return None

    async def _leave_notebook(self) -> None:
        await self._watched_cell()
        if run := next((run for run in self.known_runs() if not run.over), None):
            raise BridgeError(
                f"Can't switch notebooks while run {run.id} is active. Call wait_for_run first, "
                "or open the other one beside it, with a name in `notebook`."
            )
        self.machines.detach(self)

    async def _connection_changed(self) -> None:
        notebook, earlier = self.connection.current, self._notebook
        self._notebook = notebook
        if earlier and notebook is None:
            for run in self.runs.active():
                run.tab_dropped()
        elif notebook and earlier is None:
            self.machines.paired_anew(self)
        await self._publish()


class Tabs:
    def __init__(
        self,
        channel: FrontendChannel,
        state: ConnectionState,
        sent_cells_of: Callable[[str | None], SentCells],
        make_pairing: MakePairing,
        tasks: TaskGroup,
    ) -> None:
        self.channel = channel
        self.sent_cells_of = sent_cells_of
        self.make_pairing = make_pairing
        self.tasks = tasks
        self.machines = Machines(tasks)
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
