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
    superreload = _autoreload().superreload
    importers = [(shell.user_ns, _imported_by_cells(shell))]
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
            for key, new in list(vars(module).items()):
                for reference in earlier.get((name, key), ()):
                    _upgrade_wrapped(reference(), new, vars(module), set())
            for names, imports in importers:
                if names is not vars(module):
                    _rebind(names, imports, old, vars(module))
        # A module may need a new name from one that was reloaded after it.
        pending = list(failures) if len(failures) < len(pending) else []
    return failures


def outdated(before: dict[str, tuple[Any, dict[str, Any]]], shell: Any) -> list[str]:
    """The notebook's variables that hold something which the project's code no longer defines.

    `before` has each module that was reloaded or dropped, with the names that it had until then.
    """
    variables, found = dict(shell.user_ns), set()
    imports = _imported_by_cells(shell) if before else set()
    for name, (module, old) in before.items():
        is_dropped = sys.modules.get(name) is not module
        gone = {key: old[key] for key in old if is_dropped or key not in vars(module)}
        found |= {variable for variable, _ in _taken(variables, imports, gone)}
        classes = {
            id(c) for c in gone.values() if issubclass(type(c), type) and c.__module__ == name
        }
        for variable, value in variables.items():
            if id(type(value)) in classes or (is_dropped and value is module):
                found.add(variable)
    return sorted(variable for variable in found if not variable.startswith("_"))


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


def _imported_by_cells(shell: Any) -> set[tuple[str, str]]:
    return _imports("\n".join(shell.history_manager.input_hist_parsed))


def _imports(source: str) -> set[tuple[str, str]]:
    """The name and the alias, if any, of all that `from ... import` statements take."""
    statements = (re.sub("#.*", "", each) for each in _FROM_IMPORT.findall(source))
    return {pair for statement in statements for pair in _IMPORTED_NAME.findall(statement)}


def _rebind(
    names: dict[str, Any], imports: set[tuple[str, str]], old: dict[str, Any], new: dict[str, Any]
) -> None:
    """IPython upgrades functions and classes in place, but not constants or wrapped functions."""
    for variable, name in _taken(names, imports, old):
        if name in new:
            names[variable] = new[name]


def _taken(
    names: dict[str, Any], imports: set[tuple[str, str]], module: dict[str, Any]
) -> list[tuple[str, str]]:
    """Those of `names` that still hold what they imported from `module`, with its name there."""
    if ("*", "") in imports:
        imports = imports | {(name, "") for name in module if not name.startswith("_")}
    pairs = ((alias or name, name) for name, alias in imports if name in module)
    return [(own, name) for own, name in pairs if own in names and names[own] is module[name]]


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
