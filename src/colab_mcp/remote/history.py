"""Hooks in the kernel, and keeping the bridge's own cells out of its histories."""

import contextlib
import linecache
import os
import sqlite3
from collections.abc import Callable
from typing import Any

from colab_mcp.remote.supervisor import SERVICE

_CELL_NAME = "IPYKERNEL_CELL_NAME"
_OUR_CELL = "<colab-mcp>"
REAL_SERVICE = "COLAB_MCP_SERVICE"
"""It keeps the address of the machine's service, while the usual variable leads to the kernel."""


def hook(shell: Any, memory: dict[str, Any], event: str, callback: Callable[[Any], None]) -> None:
    """Register a callback, in place of the one of that name from another version of the bridge.

    Ours have a list of their own, since people empty the shell's to be rid of a library's hooks.
    """
    theirs, name = shell.events, callback.__qualname__
    if "events" not in memory:
        ours, trigger = type(theirs)(shell, theirs.callbacks), theirs.trigger

        def trigger_both(event: str, *arguments: Any, **options: Any) -> None:
            memory["their event"] = event
            try:
                trigger(event, *arguments, **options)
            finally:
                memory["their event"] = ""
            ours.trigger(event, *arguments, **options)

        theirs.trigger, memory["events"] = trigger_both, ours
    if earlier := memory.pop(f"hook {name}", None):  # Version 0.2.0 used the shell's list.
        with contextlib.suppress(ValueError):
            theirs.unregister(event, earlier)
    callbacks = memory["events"].callbacks[event]
    callbacks[:] = [*(each for each in callbacks if each.__qualname__ != name), callback]


def is_in_their_callback(memory: dict[str, Any]) -> bool:
    """Whether the shell is running a library's callback from before or after a cell."""
    return memory.get("their event") in ("pre_run_cell", "post_run_cell")


def install(shell: Any, memory: dict[str, Any], mark: str) -> None:
    """From now on our cells, which come by the thousand and can hold a file's bytes, leave no entry
    and use up no execution count.

    A kernel's first is a blank entry. So the count that the bridge expects of the next cell is
    never 1, which a cell on another, new kernel would get too.
    """
    manager = shell.history_manager

    def store_inputs(number: int, source: str, source_raw: str | None = None) -> None:
        if source.startswith(mark):
            # Unless a cell has a name, ipykernel hashes it in pure Python, which is slow.
            os.environ.setdefault(_CELL_NAME, _OUR_CELL)
            if memory.get("has counted"):
                memory["uncounted"] = True
                return
            source = source_raw = ""
        type(manager).store_inputs(manager, number, source, source_raw)

    def forget_our_cell(result: Any) -> None:
        if os.environ.get(_CELL_NAME) == _OUR_CELL:
            del os.environ[_CELL_NAME]
        if memory.pop("uncounted", False):
            shell.execution_count -= 1
        if result and result.info and result.info.raw_cell.startswith(mark):
            memory["has counted"] = True
            result.info.raw_cell = ""
            for cache in (linecache.cache, _compiled_cells()):
                cache.pop(_OUR_CELL, None)

    manager.store_inputs = store_inputs
    hook(shell, memory, "post_run_cell", forget_our_cell)
    _blank_earlier_cells(shell, mark)


def child_environment() -> dict[str, str]:
    """The kernel's environment, without what only makes sense inside the kernel."""
    environment = {name: value for name, value in os.environ.items() if name != _CELL_NAME}
    if service := environment.pop(REAL_SERVICE, None):
        environment[SERVICE] = service
    if "inline" in environment.get("MPLBACKEND", ""):
        del environment["MPLBACKEND"]
    return environment


def _compiled_cells() -> dict[str, Any]:
    return getattr(linecache, "_ipython_cache", {})


def _blank_earlier_cells(shell: Any, mark: str) -> None:
    def is_ours(source: object) -> bool:
        return type(source) is str and source.startswith(mark)

    manager = shell.history_manager
    for sources in (manager.input_hist_raw, manager.input_hist_parsed):
        sources[:] = ["" if is_ours(source) else source for source in sources]
    for entry in getattr(manager, "_input_hist_cells", ()):  # Colab's own list.
        if is_ours(entry["code"]):
            entry["code"] = ""
    for name in ("_i00", "_i", "_ii", "_iii"):
        if is_ours(getattr(manager, name)):
            setattr(manager, name, "")
    for names in (shell.user_ns, shell.user_ns_hidden):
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
