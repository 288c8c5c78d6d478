"""What the use cases need from the world outside."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from colab_mcp.domain.cells import Cell
from colab_mcp.domain.job_record import JobRecord
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.notebook_file import NotebookFile
from colab_mcp.domain.pairing import Sighting
from colab_mcp.domain.project import Link
from colab_mcp.domain.reconcile import Ends, Synced

CALL_DEADLINE = 20.0
"""Seconds that the page gets for any call but a run: inside the 30 that many clients allow.

They count from the last data that the tab sent, so a reply that is still arriving isn't cut off.
"""


class Page(Protocol):
    """One paired tab. Calls raise `TabLost` or `PageError`, and are sent once at most."""

    extra_tools: list[Json]
    """What the page offers beyond the seven known tools, as it lists them."""
    differences: dict[str, str]
    """For each known tool that isn't as expected, how."""

    async def cells(
        self,
        start: int = 0,
        end: int | None = None,
        *,
        outputs: bool = False,
        deadline: float | None = None,
    ) -> list[Cell]:
        """The cells from `start` to `end`, both inclusive. `deadline` may be `math.inf`."""

    async def add(self, index: int, source: str, language: str | None) -> str:
        """Insert a code cell, or a text cell if `language` is None, and return its id."""

    async def update(self, cell_id: str, source: str, deadline: float | None = None) -> None: ...

    async def move(self, cell_id: str, index: int) -> None: ...

    async def delete(self, cell_id: str) -> None: ...

    async def run(self, cell_id: str) -> list[Json]:
        """Wait, with no deadline, for the cell's outputs. The request leaves before any pause."""

    async def forward(self, tool: str, arguments: Json) -> Json:
        """Call one of `extra_tools`, and return its MCP result as it came."""

    def hang_up(self, why: str) -> None: ...


class ChannelObserver(Protocol):
    """Told of each accepted socket: `arriving`, `paired` if it gets that far, and `gone`."""

    def sighted(self, sighting: Sighting) -> None: ...

    def arriving(self) -> None: ...

    async def paired(self, page: Page, token: str) -> None:
        """`token` is the one that the tab came with."""

    async def tools_changed(self) -> None: ...

    async def gone(self, why: str) -> None: ...


class FrontendChannel(Protocol):
    """Where Colab tabs dial in. Each slot has a token and an observer, and holds one tab."""

    @property
    def token(self) -> str:
        """The first slot's."""

    @property
    def port(self) -> int: ...

    @property
    def has_silent_socket(self) -> bool:
        """Whether a connection is open that hasn't sent a byte."""

    def listening(self, observer: ChannelObserver) -> AbstractAsyncContextManager[None]:
        """Listen, with `observer` for the first slot."""

    def add_slot(self, observer: ChannelObserver) -> str:
        """While listening, make room for one more tab on the same port, and return its token.

        A sighting that carries no token of ours goes to every slot's observer.
        """

    def add_token(self, slot_token: str) -> str:
        """Return one more token for that slot, by which a link's tab can be told from others."""


@dataclass(frozen=True)
class SentCell:
    old_count: int | None
    """The execution count that the cell had, which a page may go on showing while it runs."""
    time: float


class SentCells(Protocol):
    """Cells that a bridge in this workspace sent, and whose end it hasn't seen."""

    def add(self, cell: Cell, sent: SentCell) -> None: ...

    def find(self, cell: Cell) -> SentCell | None: ...

    def remove(self, cell: Cell) -> None: ...


class JobRecords(Protocol):
    """This workspace's jobs and their logs, kept at home for any later process.

    No call raises. A write returns False if the disk refused it, and what can't be read is absent.
    Each is one quick step with no pause, so writes keep their order and no cancel can cut one.
    """

    def save(self, record: JobRecord) -> bool: ...

    def append_log(self, run_id: str, text: str) -> bool: ...

    def remove(self, run_id: str) -> None: ...

    def recent(self) -> list[JobRecord]:
        """The newest first."""

    def get(self, run_id: str) -> JobRecord | None: ...

    def log(self, run_id: str) -> str:
        """A long log has its start and its end, with a marker between."""

    def log_from(self, run_id: str, position: int) -> tuple[str, int]:
        """To follow a log: its text past `position`, which starts at 0, and the next position."""


class GitCommit(Protocol):
    async def __call__(self, folder: str) -> str | None:
        """The folder's commit, followed by `-dirty` if its tree has changes; None if unknown."""


class Wakefulness(Protocol):
    def held(self, warn: Callable[[str], None]) -> AbstractAsyncContextManager[None]:
        """While anyone holds it, this computer is asked not to sleep. It never waits or raises.

        If the system won't have that, `warn` gets a sentence for the user.
        """


class Notifier(Protocol):
    async def tell(self, job: Json) -> None:
        """Tell the user of a job's end. It never raises, but may take half a minute."""


class BrowserLauncher(Protocol):
    async def open(self, url: str) -> None:
        """Return when the command ends, which may be when the browser does; or `NoBrowser`."""


class TokenIssuer(Protocol):
    def issue(self) -> str: ...


class ConnectionState(Protocol):
    async def publish(self, *, connected: bool, token: str, port: int) -> None:
        """Make the state visible to the MCP side, and tell clients that tools may differ."""


class Folders(Protocol):
    """One end of a transfer: `colab_mcp.remote.sending` and `receiving`, run at that end."""

    async def survey(
        self, root: str, most_bytes: int, filters: Json, quick: bool = False
    ) -> Json: ...

    async def compare(self, root: str, pieces: Sequence[Any], quick: bool = False) -> Json: ...

    async def pack(self, root: str, pieces: Sequence[Any], room: int) -> tuple[Json, bytes]: ...

    async def unpack(
        self, root: str, pieces: Sequence[Any], lengths: list[int], data: bytes
    ) -> Json: ...


class Workspace(Folders, Protocol):
    """The only local files that tools touch.

    Its `survey` leaves out what must stay home. Its `compare` has one more state, `unfit`, for a
    name that can't be written here.
    """

    def resolve(self, path: str) -> str:
        """The real path, or a `BridgeError` if it is outside the workspace."""

    def destination(self, path: str) -> str:
        """As `resolve`, for a path to write to: never one inside `.git`."""

    def name(self, path: str) -> str:
        """The last part of the path; for a link its own, and for `.` the folder's."""

    def is_folder(self, path: str) -> bool:
        """Whether the full path is a folder, and inside the workspace."""

    async def files(self, root: str, names: Collection[str]) -> list[Any]:
        """A piece for each name below `root` that exists, whether it is left out or not."""

    async def scan(self, link: Link, most_bytes: int) -> Json:
        """As `survey`, by a project's rules. `left_out` maps each name to its reason."""

    async def tracked_among(self, root: str, names: Collection[str]) -> set[str]:
        """Those that git tracks."""

    async def edited_worktree(self, root: str) -> str | None:
        """Another git worktree in the workspace, if it has newer edits than the folder."""

    async def room(self, root: str) -> int:
        """How many bytes can be written there, with enough left for everything else."""

    async def delete(self, root: str, names: Collection[str]) -> None:
        """Along with the folders that this leaves empty."""

    async def rename(self, root: str, name: str, new_name: str) -> None: ...


class Store(Protocol):
    """Each file's version as last synced, and this workspace's links. It outlasts this process."""

    trouble: str
    """Why its last use failed, if it did. It then recalls nothing."""

    async def recall(self, ends: Ends, *, own_only: bool = False) -> dict[str, Synced]:
        """By name below the ends. Drive outlasts a machine, so another's record may stand in."""

    async def came_home(self, local: str) -> dict[str, str]:
        """The checksums of the files at or below that path which came from any machine."""

    async def moved(self, local: str, machine: str) -> list[tuple[str, str, Synced]]:
        """Each file below `local` that went to it or came from it: its name, and its path there."""

    async def remember(self, ends: Ends, files: Mapping[str, Synced]) -> None: ...

    async def links(self) -> tuple[list[Link], list[str]]:
        """One for each folder on each machine, the newest first; and the files that are damaged."""

    async def save(self, link: Link) -> None:
        """A link with no machine yet isn't stored."""

    async def forget(self, link: Link) -> None: ...

    async def synced_by_another(self, link: Link) -> dict[str, str] | None:
        """The link's `files`, if another process has stored it since this one last did or asked."""


class NotebookFiles(Protocol):
    def check_target(self, path: str, overwrite: bool) -> None: ...

    async def write(self, path: str, file: NotebookFile, overwrite: bool) -> None: ...

    async def read(self, path: str) -> NotebookFile:
        """The file without its outputs, or a `BridgeError` that says why it is no notebook."""


@dataclass(frozen=True)
class Picture:
    data: str
    """Base64."""
    mime_type: str


class ImageScaler(Protocol):
    async def fit(self, data: str, room: int) -> Picture:
        """The image within `room` characters of base64, or a `BridgeError` that says why not."""
