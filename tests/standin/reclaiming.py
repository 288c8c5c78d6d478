"""When Colab takes a machine back. Only cells and open tabs count, and never a detached process."""

import asyncio
import time


async def until_reclaimed(kernel):
    """Returns why, once the present machine's time is up. The switches may change meanwhile."""
    born = last_run = last_tab = time.monotonic()
    runs_seen = 0
    while True:
        await asyncio.sleep(0.05)
        now, switches = time.monotonic(), kernel.switches
        if kernel.is_busy or len(kernel.executions) > runs_seen:
            last_run, runs_seen = now, len(kernel.executions)
        is_in_background = switches.background_execution and kernel.is_busy
        if is_in_background or any(notebook.is_open for notebook in kernel.notebooks):
            last_tab = now
        for why, since, limit in (
            ("age", born, switches.most_seconds),
            ("no tab", last_tab, switches.no_tab_seconds),
            ("idle", last_run, switches.idle_seconds),
        ):
            if limit is not None and now - since > limit:
                return why
