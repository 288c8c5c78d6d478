"""Getting a tab to dial in, and saying why none did."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import anyio
from anyio.abc import TaskGroup

from colab_mcp.application.connection import Connection
from colab_mcp.application.waiting import Progress
from colab_mcp.domain.errors import NoBrowser
from colab_mcp.domain.links import SCRATCH_PATH, NotebookLink, parse_link
from colab_mcp.domain.pairing import NO_CONTACT, Diagnosis, diagnose, unopened
from colab_mcp.domain.ports import BrowserLauncher

# A browser may try both loopbacks and drop one, and an old tab may dial just before the new one.
_SECOND_CHANCE = 1.0
_PROGRESS_EVERY = 2.0


@dataclass
class _Attempt:
    deadline: float
    pairings: int
    """`Connection.pairings` at its start. Once that moves on, the attempt has succeeded."""
    by_hand: Diagnosis | None = None
    """Set when no browser was opened."""
    is_named: bool = False
    """Whether the user chose the notebook, by an argument or a setting."""


class Pairing:
    def __init__(
        self,
        connection: Connection,
        before_leaving: Callable[[], Awaitable[None]],
        browser: BrowserLauncher,
        tasks: TaskGroup,
        *,
        timeout: float,
        notebook: str | None,
        account: str | None,
    ) -> None:
        self._link: NotebookLink | None = None
        """The notebook that was last opened or offered."""
        self._connection = connection
        self._before_leaving = before_leaving
        """Raises if the tab mustn't be switched to another notebook now."""
        self._browser = browser
        self._tasks = tasks
        self._timeout = timeout
        self._account = account
        self._default = (parse_link(notebook) if notebook else NotebookLink()).or_account(account)
        self._has_default = bool(notebook)
        self._attempt: _Attempt | None = None
        self._warned_of_pairing = 0

    @property
    def link(self) -> NotebookLink | None:
        """The notebook that was last opened or offered; None if the paired tab may be another.

        The page doesn't say which notebook it holds, and a pairing code can be pasted into any.
        """
        attempt, connection = self._attempt, self._connection
        if attempt and connection.current:
            came_by_it = connection.pairings == attempt.pairings + 1
            if not came_by_it or (attempt.by_hand and not attempt.is_named):
                return None
        return self._link

    async def connect(
        self, notebook_url: str | None, open_browser: bool, progress: Progress
    ) -> Diagnosis | None:
        """None once a tab is paired. The attempt goes on if this call is cancelled."""
        named = parse_link(notebook_url) if notebook_url and notebook_url.strip() else None
        await self._connection.settled()
        last = self.link
        if named and last and named.or_account(last.account).url == last.url:
            named = named.or_account(last.account)
        if self._connection.current:
            if named is None or (last and named in (last, replace(last, backend=None))):
                return None
            await self._leave_notebook()
        link = named.or_account(self._account) if named else self._link or self._default
        if not (open_browser and link == self._link and self._is_underway()):
            self._begin(link, open_browser, bool(named) or self._is_still_named())
        return await self._wait(progress)

    def diagnosis(self) -> Diagnosis | None:
        """Why the latest attempt hasn't paired a tab; None if it has, or there was none."""
        return self._diagnose(self._attempt) if self._attempt else None

    def secrets(self, diagnosis: Diagnosis) -> dict[str, str]:
        """The link and the pairing code, if the user must carry them to the browser."""
        if not (self._link and diagnosis.reason in ("manual", "no_browser")):
            return {}
        token, port = self._connection.token, self._connection.channel.port
        return {"link": self._link.pairing_url(token, port), "pairingCode": f"{token}&{port}"}

    def take_unsaved_warning(self) -> str | None:
        """Once for each tab whose notebook Colab doesn't save, or may not."""
        connection = self._connection
        is_due = connection.current and self._warned_of_pairing != connection.pairings
        if not (is_due and self._attempt):
            return None
        self._warned_of_pairing = connection.pairings
        if (link := self.link) is None:
            what = "notebooks outside Drive"
        elif link.is_saved:
            return None
        else:
            what = (
                "the scratch notebook" if link.path == SCRATCH_PATH else "this notebook's changes"
            )
        return f"Colab doesn't save {what}: export_notebook keeps a copy."

    def _is_still_named(self) -> bool:
        """Whether a call that names no notebook goes on with one that the user chose."""
        if self._attempt is None:
            return self._has_default
        return self._attempt.is_named and self._attempt.pairings == self._connection.pairings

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

    def _is_underway(self) -> bool:
        """Whether a tab that we opened may still dial, so that another would only confuse."""
        diagnosis = self.diagnosis()
        if not self._attempt or not diagnosis or diagnosis.definite or self._attempt.by_hand:
            return False
        if diagnosis is not NO_CONTACT:
            self._attempt.deadline = anyio.current_time() + self._timeout
        return anyio.current_time() < self._attempt.deadline

    def _begin(self, link: NotebookLink, open_browser: bool, is_named: bool) -> None:
        channel = self._connection.channel
        self._link = link
        self._connection.sightings.clear()
        deadline = anyio.current_time() + self._timeout
        self._attempt = _Attempt(deadline, self._connection.pairings, is_named=is_named)
        if open_browser:
            url = link.pairing_url(self._connection.token, channel.port)
            self._tasks.start_soon(self._launch, self._attempt, url)
        else:
            self._attempt.by_hand = unopened(channel.port, None)

    async def _launch(self, attempt: _Attempt, url: str) -> None:
        try:
            await self._browser.open(url)
        except NoBrowser as error:
            attempt.by_hand = unopened(self._connection.channel.port, str(error))
            self._connection.changed.give()

    async def _wait(self, progress: Progress) -> Diagnosis | None:
        attempt = self._attempt
        assert attempt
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
