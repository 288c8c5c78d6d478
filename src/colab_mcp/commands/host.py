"""The background process at work: whom it serves, and when it ends."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fastmcp import FastMCP

from colab_mcp.adapters.background.channel import refusal
from colab_mcp.adapters.background.hello import Hello, Role, this_build
from colab_mcp.adapters.background.listener import Caller
from colab_mcp.adapters.local.browser import SystemBrowser
from colab_mcp.adapters.local.desktop import Desktop
from colab_mcp.adapters.local.open_link import would_end_with_the_client
from colab_mcp.adapters.stdio import alive, serve_streams
from colab_mcp.application.session import Kind
from colab_mcp.application.waiting import Signal
from colab_mcp.commands.sharing import settings_of
from colab_mcp.domain.errors import SetupError
from colab_mcp.logs import start_logging
from colab_mcp.proxy import ColabSessionProxy

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.5
_LONGEST_MACHINE_SECONDS = 24 * 3600
_KINDS: dict[Role, Kind] = {"agent": "agent", "run": "run"}
_IN_A_JOB_OBJECT = (
    "This process couldn't leave its client's Windows job object, so it may end with that client, "
    "and the pairing with it. Keep that client open while a job runs."
)


class Host:
    def __init__(self, proxy: ColabSessionProxy, stop: asyncio.Event) -> None:
        self._proxy = proxy
        self._tabs = proxy.container.tabs()
        self._sessions = proxy.container.sessions()
        if would_end_with_the_client():
            self._sessions.caveat = _IN_A_JOB_OBJECT
        self._settings = proxy.container.settings().model_copy(update={"port": proxy.wss.port})
        self._build = this_build()
        self._stop = stop
        self._callers: list[Caller] = []
        self._someone_left = Signal()
        self._linger = self._settings.linger
        self._last_needed = time.monotonic()

    async def live(self, can_be_found: Callable[[], bool]) -> None:
        """Returns when the process should end."""
        while not self._stop.is_set():
            if why := self._reason_to_end() if can_be_found() else "its socket was removed":
                log.info("ending: %s", why)
                self._stop.set()
                return
            await self._someone_left.wait(_LOOK_EVERY)

    async def attend(self, caller: Caller) -> None:
        hello = caller.hello
        if self._stop.is_set():
            return  # With no answer, it starts a process of its own.
        try:
            if hello.role in ("quit", "force-quit"):
                await self._quit(caller)
            server = self._server_for(hello)
        except SetupError as error:
            caller.answer(refusal(error))
            return
        caller.answer({})
        self._callers.append(caller)
        try:
            with self._sessions.open(_KINDS.get(hello.role, "command")):
                async with alive(server):
                    await serve_streams(server, caller.reader, caller.writer)
        except* OSError:
            pass  # It was killed while it was being written to.
        finally:
            self._callers.remove(caller)
            if hello.role != "look":
                self._last_needed = time.monotonic()
            self._someone_left.give()

    def _server_for(self, hello: Hello) -> FastMCP[Any]:
        """Any version may see and end what is here, or an upgrade would strand a running job."""
        if hello.role in ("look", "control"):
            return self._proxy.server
        settings = settings_of(hello, self._build, self._settings)
        if settings.log:
            start_logging(settings.log)
        if "linger" in settings.model_fields_set:
            self._linger = settings.linger
        desktop = replace(Desktop.here(), environment=hello.environment, process=str(hello.pid))
        return self._proxy.server_for(settings, SystemBrowser(settings.browser, desktop))

    async def _quit(self, caller: Caller) -> None:
        """The caller is left connected, so that it sees the process end."""
        if caller.hello.role == "quit" and self._has_work():
            raise SetupError(
                "Something is running, as `colab-mcp status` shows, and its results wouldn't come "
                "home. `colab-mcp wait` waits for a job, `colab-mcp stop` ends one, "
                "and `colab-mcp quit --force` leaves it as it is."
            )
        caller.answer({})
        self._stop.set()
        self._someone_left.give()
        await asyncio.Future()

    def _has_work(self) -> bool:
        """A job, a cell or a transfer. A page may never answer for a cell, hence the limit."""
        runs = (run for tab in self._tabs.all() for run in tab.runs.known())
        return self._tabs.is_looking_after_a_job or any(
            not run.over and run.seconds < _LONGEST_MACHINE_SECONDS for run in runs
        )

    def _reason_to_end(self) -> str | None:
        now = time.monotonic()
        # Looking doesn't count, or a status bar would keep a consent alive for ever.
        if self._has_work() or any(caller.hello.role != "look" for caller in self._callers):
            self._last_needed = now
            return None
        has_tab = any(tab.connection.current for tab in self._tabs.all())
        if not (has_tab or self._tabs.jobs.awaits_a_tab):
            return "no client and no tab"
        return "no client for --linger" if now - self._last_needed >= self._linger else None
