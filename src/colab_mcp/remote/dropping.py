"""Dropping modules so that Python imports them afresh, into the objects that their holders have."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, NamespaceLoader, SourceFileLoader
from types import ModuleType
from typing import Any

from colab_mcp.remote.loaded import Loaded


class Dropped:
    """A finder for `sys.meta_path`. An old function in a refilled module sees the new globals."""

    def __init__(self) -> None:
        self.modules: dict[str, ModuleType] = {}
        """Those that haven't been imported again yet."""
        self._deleted: set[str] = set()

    @contextlib.contextmanager
    def dropping(self, modules: dict[str, ModuleType], loaded: Loaded) -> Iterator[None]:
        """If what follows fails, every module is put back as it was."""
        earlier, sources = self.modules, loaded.sources
        names = {name: dict(vars(module)) for name, module in modules.items()}
        sys.meta_path[:] = [self, *(each for each in sys.meta_path if each is not self)]
        try:
            self.modules = dict(modules)
            for name in modules:
                drop(name)
            yield
        except BaseException:
            loaded.take_stock()
            for name in loaded.sources.keys() - sources.keys():
                drop(name)
            self.modules, loaded.sources = earlier, sources
            for name, module in modules.items():
                vars(module).clear()
                vars(module).update(names[name])
            sys.modules.update({name: modules[name] for name in modules if name in sources})
            raise
        finally:
            if not self.modules:
                sys.meta_path[:] = [each for each in sys.meta_path if each is not self]

    def import_each(self, names: Iterable[str]) -> None:
        """Import those of the names that are dropped modules, unless they have been deleted."""
        for name in filter(self.modules.__contains__, names):
            try:
                importlib.import_module(name)
                self._deleted.discard(name)
            except ModuleNotFoundError as error:
                if not f"{name}.".startswith(f"{error.name}."):
                    raise
                self._deleted.add(name)

    def returned(self) -> Iterator[str]:
        """Deleted modules that are back, as after a switch to another branch and back."""
        for name in self._deleted & self.modules.keys():
            file = vars(self.modules[name]).get("__file__") or ""
            stem = file.removesuffix(".py").removesuffix("/__init__")
            if file and any(map(os.path.exists, (f"{stem}.py", f"{stem}/__init__.py"))):
                yield name

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self.modules or target is not None:
            return None
        others = (each.find_spec(name, path) for each in sys.meta_path if each is not self)
        spec: Any = next(filter(None, others), None)
        if spec and spec.loader is None:  # A namespace package would get its loader later.
            spec.loader = NamespaceLoader(name, [], lambda *_: spec)
            spec.loader._path = spec.submodule_search_locations
        if spec and type(spec.loader) in (SourceFileLoader, NamespaceLoader):
            spec.loader.create_module = self._emptied
        return spec if spec else None

    def _emptied(self, spec: Any) -> ModuleType | None:
        del spec.loader.create_module
        module = self.modules.pop(spec.name, None)
        if type(module) is not ModuleType:
            return None
        # Only a first import binds a submodule in its package, and a compiled one stays loaded.
        names = vars(module)
        kept = {k: v for k, v in names.items() if v is sys.modules.get(f"{spec.name}.{k}", names)}
        names.clear()
        names.update(vars(ModuleType(spec.name)) | kept)
        return module


def drop(name: str) -> None:
    """Make the next import look for the module afresh."""
    module = sys.modules.pop(name, None)
    package, _, last = name.rpartition(".")
    names = getattr(sys.modules.get(package), "__dict__", {})
    if names.get(last) is module:
        names.pop(last, None)
