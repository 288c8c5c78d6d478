"""The kernel's histories of cells: keeping the bridge's own out, and looking the user's up."""

import contextlib
import linecache
import os
import sqlite3
from collections.abc import Callable
from typing import Any

from colab_mcp.remote.sources import digest

_CELL_NAME = "IPYKERNEL_CELL_NAME"
_OUR_CELL = "<colab-mcp>"


def hook(shell: Any, memory: dict[str, Any], event: str, callback: Callable[[Any], None]) -> None:
    """Register a callback, in place of the one of that name from another version of the bridge."""
    key = f"hook {callback.__qualname__}"
    if key in memory:
        shell.events.unregister(event, memory[key])
    shell.events.register(event, callback)
    memory[key] = callback


def install(shell: Any, memory: dict[str, Any], mark: str) -> None:
    """From now on our cells, which can hold a file's bytes, are recorded as blank ones.

    They aren't dropped, because a cell's place in each history is its execution count.
    """
    manager = shell.history_manager

    def store_inputs(number: int, source: str, source_raw: str | None = None) -> None:
        if source.startswith(mark):
            source = source_raw = ""
            # Unless a cell has a name, ipykernel hashes it in pure Python, which is slow.
            os.environ.setdefault(_CELL_NAME, _OUR_CELL)
        type(manager).store_inputs(manager, number, source, source_raw)

    def forget_our_cell(result: Any) -> None:
        if os.environ.get(_CELL_NAME) == _OUR_CELL:
            del os.environ[_CELL_NAME]
        if result and result.info and result.info.raw_cell.startswith(mark):
            result.info.raw_cell = ""
            for cache in (linecache.cache, _compiled_cells()):
                cache.pop(_OUR_CELL, None)

    manager.store_inputs = store_inputs
    hook(shell, memory, "post_run_cell", forget_our_cell)
    _blank_earlier_cells(shell, mark)


def child_environment() -> dict[str, str]:
    """The kernel's environment, without what only makes sense inside the kernel."""
    environment = {name: value for name, value in os.environ.items() if name != _CELL_NAME}
    if "inline" in environment.get("MPLBACKEND", ""):
        del environment["MPLBACKEND"]
    return environment


def continuity(shell: Any, cell: str, count: int) -> str:
    """Whether the cell that ran as number `count` did so in this kernel, or on this machine.

    Returns `same`, `restarted`, `replaced`, or `unknown` if the kernel is another and there is no
    history on disk to tell the machine by.
    """
    manager = shell.history_manager
    sources = manager.input_hist_raw
    # `%reset in` leaves a line break in each cell's place.
    if count < len(sources) and (sources[count] == "\n" or digest(sources[count]) == cell):
        return "same"
    rows = _earlier_sessions(manager, "AND line = ?", count)
    if rows is None:
        return "unknown"
    return "restarted" if any(digest(source) == cell for source in rows) else "replaced"


def last_earlier_cell(shell: Any) -> str | None:
    """The last source that a kernel before this one began to run on this machine."""
    rows = _earlier_sessions(shell.history_manager, "ORDER BY session DESC, line DESC LIMIT 1")
    return rows[0] if rows else None


def started_at(shell: Any, count: int) -> float | None:
    """When the source of that cell last began to run, by `time.time`."""
    wanted = digest(shell.history_manager.input_hist_parsed[count])
    entries = _compiled_cells().values()
    times = [entry[1] for entry in entries if entry[1] and digest("".join(entry[2])) == wanted]
    return max(times, default=None)


def _compiled_cells() -> dict[str, Any]:
    return getattr(linecache, "_ipython_cache", {})


def _earlier_sessions(manager: Any, condition: str, *values: object) -> list[str] | None:
    if not manager.enabled or str(manager.hist_file) == ":memory:":
        return None
    query = f"SELECT source_raw FROM history WHERE session != ? {condition}"
    try:
        return [row[0] for row in manager.db.execute(query, (manager.session_number, *values))]
    except sqlite3.Error:
        return None


def _blank_earlier_cells(shell: Any, mark: str) -> None:
    def is_ours(source: object) -> bool:
        return type(source) is str and source.startswith(mark)

    manager = shell.history_manager
    for sources in (manager.input_hist_raw, manager.input_hist_parsed):
        sources[:] = ["" if is_ours(source) else source for source in sources]
    for entry in getattr(manager, "_input_hist_cells", ()):  # Colab's own list.
        if is_ours(entry["code"]):
            entry["code"] = ""
    for names in (shell.user_ns, shell.user_ns_hidden, vars(manager)):
        names.update({n: "" for n, value in names.items() if n[:2] == "_i" and is_ours(value)})
    for name, entry in list(_compiled_cells().items()):
        if is_ours(entry[2][0]):
            del _compiled_cells()[name]
            linecache.cache.pop(name, None)
    # IPython's thread holds this lock while it moves entries from the cache to the disk.
    with manager.db_input_cache_lock, contextlib.suppress(sqlite3.Error):
        cache = manager.db_input_cache
        cache[:] = [(entry[0], "", "") if is_ours(entry[1]) else entry for entry in cache]
        with manager.db:
            blank = "UPDATE history SET source = '', source_raw = '' WHERE instr(source, ?) = 1"
            manager.db.execute(blank, (mark,))
