"""Bringing the kernel's copies of a project's modules up to date, with its variables left alone."""

import contextlib
import importlib
import linecache
import os
import re
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from colab_mcp.remote.receiving import forget_compiled

_FROM_IMPORT = re.compile(r"\bfrom\s+[\w.]+\s+import\s+(\([^)]*|[^\n;#]*)")
_IMPORTED_NAME = re.compile(r"(\w+|\*)(?:\s+as\s+(\w+))?")


def module_files() -> Iterator[tuple[str, str]]:
    """Each loaded module's name and source file. A module comes after those that it imports."""
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), types.ModuleType) and name != "__main__":
            # Asking a lazy module for an attribute would load it.
            file = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(file, str) and file.endswith(".py"):
                yield name, os.path.abspath(file)


def drop(name: str) -> None:
    """Make the next import look for the module afresh."""
    module = sys.modules.pop(name, None)
    package, _, last = name.rpartition(".")
    names = getattr(sys.modules.get(package), "__dict__", {})
    if names.get(last) is module:
        names.pop(last, None)


def reload(
    changed: dict[str, str], project: dict[str, str], shell: Any, earlier: dict[Any, Any]
) -> dict[str, str]:
    """Reload the `changed` ones of the `project`'s modules, and say why any failed.

    `earlier` is where IPython keeps the functions and classes that each reload must upgrade.
    """
    importlib.invalidate_caches()
    linecache.checkcache()
    if not changed:
        return {}
    superreload = importlib.import_module("IPython.extensions.autoreload").superreload
    importers = [(shell.user_ns, _imports("\n".join(shell.history_manager.input_hist_parsed)))]
    for name, file in project.items():
        importers.append((vars(sys.modules[name]), _imports("".join(linecache.getlines(file)))))
    failures: dict[str, str] = {}
    pending = list(changed)
    while pending:
        for name in pending:
            module = sys.modules[name]
            old = dict(vars(module))
            forget_compiled(Path(changed[name]))
            try:
                superreload(module, importlib.reload, earlier)
            except (Exception, SystemExit) as error:  # noqa: BLE001 - it is the user's code
                sys.modules[name] = module
                failures[name] = f"{type(error).__name__}: {error}"[:200]
                continue
            failures.pop(name, None)
            _keep_submodules(name, old)
            for names, imports in importers:
                if names is not vars(module):
                    _rebind(names, imports, old, vars(module))
        # A module may need a new name from one that was reloaded after it.
        pending = list(failures) if len(failures) < len(pending) else []
    return failures


def _imports(source: str) -> set[tuple[str, str]]:
    """The name and the alias, if any, of all that `from ... import` statements take."""
    statements = (re.sub("#.*", "", each) for each in _FROM_IMPORT.findall(source))
    return {pair for statement in statements for pair in _IMPORTED_NAME.findall(statement)}


def _rebind(
    names: dict[str, Any], imports: set[tuple[str, str]], old: dict[str, Any], new: dict[str, Any]
) -> None:
    """IPython upgrades functions and classes in place, but not constants or wrapped functions."""
    if ("*", "") in imports:
        imports = imports | {(name, "") for name in old if not name.startswith("_")}
    for name, alias in imports:
        with contextlib.suppress(KeyError):
            if names[alias or name] is old[name]:
                names[alias or name] = new[name]


def _keep_submodules(package: str, old: dict[str, Any]) -> None:
    """IPython empties a package before it reloads it, and only a first import binds these."""
    for name, value in old.items():
        if value is not None and sys.modules.get(f"{package}.{name}") is value:
            vars(sys.modules[package]).setdefault(name, value)
