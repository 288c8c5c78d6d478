"""Bringing the kernel's copies of a project's modules up to date, with its variables left alone."""

import importlib
import linecache
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from colab_mcp.remote.importers import Importers
from colab_mcp.remote.receiving import forget_compiled
from colab_mcp.remote.upgrading import Classes, run_again

_SET_BY_IMPORT = {
    f"__{key}__" for key in ("name", "package", "loader", "spec", "path", "file", "builtins")
}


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
    changed: dict[str, str], project: dict[str, str], shell: Any, classes: Classes
) -> dict[str, str]:
    """Reload the `changed` ones of the `project`'s modules, and say why any failed."""
    importlib.invalidate_caches()
    linecache.checkcache()
    if not changed:
        return {}
    importers = Importers(project, shell)
    failures: dict[str, str] = {}
    # A module needs more than any that it imports, unless they import each other.
    pending = sorted(changed, key=lambda name: len(importers.needed_by(name)))
    while pending:
        for name in pending:
            module = sys.modules[name]
            old = dict(vars(module))
            try:
                _run_again(name, changed[name], classes)
            except (Exception, SystemExit) as error:  # noqa: BLE001 - it is the user's code
                failures[name] = f"{type(error).__name__}: {error}"[:200]
                continue
            failures.pop(name, None)
            importers.rebind(name, old, vars(module))
        # A module may need a new name from one that was reloaded after it.
        pending = list(failures) if len(failures) < len(pending) else []
    return failures


def outdated(
    before: dict[str, tuple[Any, dict[str, Any]]], project: dict[str, str], shell: Any
) -> list[str]:
    """The variables, and the `module.name`s, that hold what the project no longer defines.

    `before` has each module that was reloaded or dropped, with the names that it had until then.
    """
    if not before:
        return []
    importers, found = Importers(project, shell), set()
    for name, (module, old) in before.items():
        is_dropped = sys.modules.get(name) is not module
        gone = {key: old[key] for key in old if is_dropped or key not in vars(module)}
        found |= {taken.label for taken in importers.holding(name, gone)}
        classes = [value for value in gone.values() if issubclass(type(value), type)]
        own = {id(each) for each in classes if each.__module__ == name}
        for variable, value in list(shell.user_ns.items()):
            if id(type(value)) in own or (is_dropped and value is module):
                found.add(variable)
        for holder in project if is_dropped else ():
            names = vars(sys.modules[holder])
            found |= {f"{holder}.{key}" for key in names if names[key] is module}
    return sorted(label for label in found if not label.startswith("_"))


def _run_again(name: str, file: str, classes: Classes) -> None:
    module: Any = sys.modules[name]
    forget_compiled(Path(file))
    # Only a first import binds a submodule in its package.
    kept = {
        key: value
        for key, value in vars(module).items()
        if key in _SET_BY_IMPORT
        or (value is not None and sys.modules.get(f"{name}.{key}") is value)
    }
    run_again(module, module.__loader__.get_code(name), kept | {"__doc__": None}, classes)
