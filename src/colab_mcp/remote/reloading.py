"""Bringing the kernel's copies of a project's modules up to date, with its variables left alone."""

import contextlib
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
    superreload = _autoreload().superreload
    importers = Importers(project, shell)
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
            for key, new in list(vars(module).items()):
                for reference in earlier.get((name, key), ()):
                    _upgrade_wrapped(reference(), new, vars(module), set())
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
    return sorted(label for label in found if not label.startswith("_"))


def _upgrade_wrapped(old: Any, new: Any, own: dict[str, Any], seen: set[int]) -> None:
    """IPython misses keyword-only defaults, and the function inside a decorator's wrapper.

    Only functions whose globals are `own` change, since a closure may hold a library's function.
    """
    if old is new or type(old) is not type(new) or id(old) in seen:
        return
    seen.add(id(old))
    inner = []
    if issubclass(type(old), type):
        inner = [(member, vars(new).get(key)) for key, member in vars(old).items()]
    elif type(old) in (staticmethod, classmethod):
        inner = [(old.__func__, new.__func__)]
    elif type(old) is property:
        inner = [(old.fget, new.fget), (old.fset, new.fset)]
    elif type(old) is types.FunctionType and old.__code__.co_qualname == new.__code__.co_qualname:
        # A closure's cell may be empty, or the new code may need other cells than the old has.
        with contextlib.suppress(ValueError):
            if old.__globals__ is own is new.__globals__:
                old.__code__ = new.__code__
                old.__defaults__, old.__kwdefaults__ = new.__defaults__, new.__kwdefaults__
            cells = zip(old.__closure__ or (), new.__closure__ or (), strict=True)
            inner = [(was.cell_contents, now.cell_contents) for was, now in cells]
    for was, now in inner:
        _upgrade_wrapped(was, now, own, seen)


def _keep_submodules(package: str, old: dict[str, Any]) -> None:
    """IPython empties a package before it reloads it, and only a first import binds these."""
    for name, value in old.items():
        if value is not None and sys.modules.get(f"{package}.{name}") is value:
            vars(sys.modules[package]).setdefault(name, value)


def _autoreload() -> types.ModuleType:
    """IPython 7 takes `reload` from `imp`, which Python 3.12 removed."""
    before = sys.modules.get("imp")
    sys.modules["imp"] = importlib
    try:
        return importlib.import_module("IPython.extensions.autoreload")
    finally:
        del sys.modules["imp"]
        if before:
            sys.modules["imp"] = before
