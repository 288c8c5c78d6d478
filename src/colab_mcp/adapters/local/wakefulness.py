"""`Wakefulness` on wakepy, which asks the system not to sleep, and fakes no key or movement."""

import asyncio
import logging
import os
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from colab_mcp.adapters.local.desktop import Desktop

log = logging.getLogger(__name__)

_BUS = "DBUS_SESSION_BUS_ADDRESS"
_MAY_SLEEP = (
    "The bridge can't keep this computer awake, and sleep would lose the Colab machine. Ask the "
    "user to turn sleep off on the computer with the browser."
)


class SystemWakefulness:
    """Each holder makes a request of its own. The system counts them, and they end with us."""

    def __init__(self, is_on: bool) -> None:
        self._is_on = is_on

    @asynccontextmanager
    async def held(self, warn: Callable[[str], None]) -> AsyncIterator[None]:
        let_go, loop = threading.Event(), asyncio.get_running_loop()

        def on_failure() -> None:
            with suppress(RuntimeError):  # The loop has closed meanwhile.
                loop.call_soon_threadsafe(warn, _MAY_SLEEP)

        if self._is_on:
            # wakepy blocks while it asks the desktop, and must be left in the thread that entered.
            threading.Thread(target=_stay_awake, args=(let_go, on_failure), daemon=True).start()
        try:
            yield
        finally:
            let_go.set()


def _stay_awake(let_go: threading.Event, on_failure: Callable[[], None]) -> None:
    try:
        from wakepy import keep

        # Codex clears the environment, and wakepy takes the desktop's address from nowhere else.
        if _BUS not in os.environ and (bus := Desktop.here().with_session().get(_BUS)):
            os.environ[_BUS] = bus
        # `running` lets the screen go dark and lock.
        with keep.running(on_fail="error"):
            let_go.wait()
    except Exception as error:  # noqa: BLE001 - a job goes on whatever the desktop does
        log.warning("this computer can't be kept awake: %s", type(error).__name__)
        on_failure()
