"""Getting a tab to dial in, and saying why none did."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import anyio
from anyio.abc import TaskGroup

from colab_mcp.application.notebook.connection import Connection
from colab_mcp.application.waiting import Progress
from colab_mcp.domain.errors import NoBrowser
from colab_mcp.domain.gpu import Gpu, GpuNotebooks
from colab_mcp.domain.links import SCRATCH_PATH, NotebookLink, parse_link
from colab_mcp.domain.pairing import NO_CONTACT, Diagnosis, diagnose, other_notebook, unopened
from colab_mcp.domain.ports import BrowserLauncher

# A browser may try both loopbacks and drop one, and an old tab may dial just before the new one.
_SECOND_CHANCE = 1.0
_PROGRESS_EVERY = 2.0


@dataclass
class _Attempt:
    """A link that was opened or offered. Its token tells its tab from that of any other."""

    link: NotebookLink
    token: str
    is_named: bool
    """Whether the user chose the notebook, by an argument or a setting."""
    pairings: int
    """`Connection.pairings` at its start. Once that moves on, the attempt is over."""
    deadline: float = 0
    by_hand: Diagnosis | None = None
    """Set when no browser was opened."""

    @property
    def notebook(self) -> NotebookLink | None:
        """What its tab holds. None for a bare pairing code, which can be pasted into any."""
        return None if self.by_hand and not self.is_named else self.link


@dataclass(frozen=True)
class Asker:
    """The client that wants a tab paired."""

    session: object
    browser: BrowserLauncher
    timeout: float
    progress: Progress
    switching: Callable[[], AbstractContextManager[None]] = nullcontext
    """Held while the tab leaves its notebook. It raises if this client mustn't do that yet."""


class Pairing:
    def __init__(
        self,
        connection: Connection,
        before_leaving: Callable[[], Awaitable[None]],
        tasks: TaskGroup,
        *,
        notebook: str | None,
        account: str | None,
        gpu_notebooks: GpuNotebooks,
    ) -> None:
        self.wanted_gpu: Gpu | None = None
        """What this tab's machine should have."""
        self._gpu_notebooks = gpu_notebooks
        self._connection = connection
        self._before_leaving = before_leaving
        """Raises if the tab mustn't be switched to another notebook now."""
        self._tasks = tasks
        self.asked_by: object = None
        """The session whose call began the latest attempt."""
        self._account = account
        self._default = (parse_link(notebook) if notebook else NotebookLink()).or_account(account)
        self._has_default = bool(notebook)
        self._attempts: dict[str, _Attempt] = {}
        """By token. A tab may come long after its attempt, and after later ones."""
        self._attempt: _Attempt | None = None
        """The latest."""

    @property
    def link(self) -> NotebookLink | None:
        """The paired tab's notebook, or None if it may be any; with no tab, the one to reopen.

        The page doesn't say which notebook it holds, so only the token that it came with tells.
        """
        if not self._connection.current:
            return self._last_link()
        arrived, tokens = self._arrived(), self._connection.paired_with
        # A tab keeps its token, and may bring it back from another notebook.
        return arrived.notebook if arrived and tokens.count(arrived.token) == 1 else None

    async def connect(
        self,
        notebook_url: str | None,
        open_browser: bool,
        asker: Asker,
        gpu: Gpu | None = None,
    ) -> Diagnosis | None:
        """None once a tab is paired. The attempt goes on if this call is cancelled."""
        named = parse_link(notebook_url) if notebook_url and notebook_url.strip() else None
        await self._connection.settled()
        last, chosen = self.link, named or self._notebook_for(gpu)
        if chosen and last and chosen.or_account(last.account).url == last.url:
            chosen = chosen.or_account(last.account)
        is_there = chosen is None or (last and chosen in (last, replace(last, backend=None)))
        stays = self._connection.current and is_there
        if self._connection.current and not stays:
            with asker.switching():
                await self._leave_notebook()
        if gpu or named:
            self.wanted_gpu = gpu
        if stays:
            return None
        link = chosen.or_account(self._account) if chosen else self._last_link() or self._default
        is_named = bool(named) if chosen else self._is_still_named()
        attempt = self._open_attempt()
        is_repeat = open_browser and attempt and attempt.link == link
        if not (attempt and is_repeat and self._is_underway(attempt, asker)):
            attempt = self._begin(link, open_browser, is_named, asker)
        return await self._wait(attempt, asker.progress) or self._other_notebook(attempt)

    def gpu_advice(self, wish: Gpu) -> str:
        return self._gpu_notebooks.advice(wish, self.link)

    def diagnosis(self) -> Diagnosis | None:
        """Why the latest attempt hasn't paired a tab; None if it has, or there was none."""
        return self._diagnose(self._attempt) if self._attempt else None

    def secrets(self, diagnosis: Diagnosis) -> dict[str, str]:
        """The link and the pairing code, if the user must carry them to the browser."""
        port = self._connection.channel.port
        for token, attempt in self._attempts.items():
            if attempt.by_hand is diagnosis:
                link = attempt.link.pairing_url(token, port)
                return {"link": link, "pairingCode": f"{token}&{port}"}
        return {}

    def unsaved_warning(self) -> str | None:
        """For a paired tab whose notebook Colab doesn't save, or may not."""
        if not self._attempt:
            return None
        if (link := self.link) is None:
            what = "notebooks outside Drive"
        elif link.is_saved:
            return None
        else:
            what = (
                "the scratch notebook" if link.path == SCRATCH_PATH else "this notebook's changes"
            )
        return f"Colab doesn't save {what}: export_notebook keeps a copy."

    def _notebook_for(self, gpu: Gpu | None) -> NotebookLink | None:
        """The notebook that a new wish opens. It never takes the place of the user's own."""
        if gpu is None or gpu == self.wanted_gpu:
            return None
        now = self.link if self._connection.current else self.link or self._default
        if now is None or not self._gpu_notebooks.is_stock(now):
            return None
        return self._gpu_notebooks.link_for(gpu).or_account(now.account)

    def _open_attempt(self) -> _Attempt | None:
        """The latest attempt, if no tab has paired since it began."""
        attempt = self._attempt
        return attempt if attempt and attempt.pairings == self._connection.pairings else None

    def _arrived(self) -> _Attempt | None:
        """The attempt whose token the latest tab came with."""
        tokens = self._connection.paired_with
        return self._attempts.get(tokens[-1]) if tokens else None

    def _last_link(self) -> NotebookLink | None:
        attempt = self._open_attempt() or self._arrived() or self._attempt
        return attempt.link if attempt else None

    def _other_notebook(self, wanted: _Attempt) -> Diagnosis | None:
        """Says so if the tab that paired came by a link to another notebook than the named one."""
        arrived = self._arrived()
        if not wanted.is_named or not arrived or arrived.notebook == wanted.link:
            return None
        return other_notebook(self.link.url if self.link else None)

    def _is_still_named(self) -> bool:
        """Whether a call that names no notebook goes on with one that the user chose."""
        if self._attempt is None:
            return self._has_default
        return self._attempt.is_named and self._open_attempt() is not None

    def _diagnose(self, attempt: _Attempt) -> Diagnosis | None:
        connection = self._connection
        if attempt.pairings != connection.pairings:
            return None
        seen = diagnose(connection.sightings, silent_socket=connection.channel.has_silent_socket)
        return seen or attempt.by_hand or NO_CONTACT

    async def _leave_notebook(self) -> None:
        await self._before_leaving()
        leaving = await self._connection.notebook()
        leaving.page.hang_up("the bridge switched to another notebook")
        while self._connection.current is leaving:
            await self._connection.changed.wait()

    def _is_underway(self, attempt: _Attempt, asker: Asker) -> bool:
        """Whether a tab that we opened may still dial, so that another would only confuse."""
        diagnosis = self._diagnose(attempt)
        if not diagnosis or diagnosis.definite or attempt.by_hand:
            return False
        if diagnosis is not NO_CONTACT:
            attempt.deadline = anyio.current_time() + asker.timeout
        return anyio.current_time() < attempt.deadline

    def _begin(
        self, link: NotebookLink, open_browser: bool, is_named: bool, asker: Asker
    ) -> _Attempt:
        connection, attempt = self._connection, self._open_attempt()
        # A repeat of the same call keeps its token, so the user isn't handed a new code each time.
        self.asked_by = asker.session
        asked = link, is_named, open_browser
        if not attempt or (attempt.link, attempt.is_named, not attempt.by_hand) != asked:
            attempt = _Attempt(link, self._unused_token(), is_named, connection.pairings)
            self._attempt = self._attempts[attempt.token] = attempt
        connection.sightings.clear()
        attempt.deadline = anyio.current_time() + asker.timeout
        port = connection.channel.port
        if open_browser:
            self._tasks.start_soon(
                self._launch, asker.browser, attempt, link.pairing_url(attempt.token, port)
            )
        else:
            attempt.by_hand = unopened(port, None)
        return attempt

    def _unused_token(self) -> str:
        connection = self._connection
        if self._attempts or connection.pairings:
            return connection.channel.add_token(connection.token)
        return connection.token

    async def _launch(self, browser: BrowserLauncher, attempt: _Attempt, url: str) -> None:
        try:
            await browser.open(url)
        except NoBrowser as error:
            attempt.by_hand = unopened(self._connection.channel.port, str(error))
            self._connection.changed.give()

    async def _wait(self, attempt: _Attempt, progress: Progress) -> Diagnosis | None:
        started = next_report = anyio.current_time()
        give_up = attempt.deadline
        while diagnosis := self._diagnose(attempt):
            now = anyio.current_time()
            if attempt.by_hand:
                return attempt.by_hand
            if diagnosis.definite:
                give_up = min(give_up, now + _SECOND_CHANCE)
            if now >= give_up:
                await self._connection.settled()
                return self._diagnose(attempt)
            if now >= next_report:
                next_report = now + _PROGRESS_EVERY
                await progress(now - started, "Waiting for the user to click Connect in the tab")
            else:
                await self._connection.changed.wait(min(give_up, next_report) - now)
        return None
