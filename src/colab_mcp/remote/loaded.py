"""Which of a project's modules the kernel has loaded, and which of them an edit has outdated."""

import contextlib
import os
import re
import sys
import types
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from colab_mcp.remote.receiving import checksum_of

_IMPORT_LINE = re.compile(r"(?m)^.*(?:\bimport\b|import_module|__import__)(?:.*\\\n)*.*")
_COMPUTED_IMPORT = re.compile(r"\b(?:import_module|__import__|iter_modules|walk_packages)\(")
_FILE_NAME = re.compile(r"[\"'/]([\w.-]*\.\w+)[\"']")


class _Source(NamedTuple):
    """A module's file as it was when the module was loaded."""

    spec: object
    """Each import makes a new one, so it tells one loading of the module from the next."""
    file: str
    checksum: str | None
    text: str


class _Input(NamedTuple):
    """Another file that a module's import may depend on."""

    module: str
    path: str
    read: Callable[[str], object]
    """Gives as much of its state as matters."""


class Loaded:
    def __init__(self, root: str) -> None:
        self.sources: dict[str, _Source] = {}
        self.root = root
        self._inputs: dict[_Input, object] = {}
        """Each one's state before a sync."""

    def take_stock(self) -> None:
        """Note the version of each new module. Call it before its file can have changed."""
        known, self.sources = self.sources, {}
        for name, file in module_files():
            if file.startswith(f"{self.root}/") and "-packages/" not in file:
                spec = vars(sys.modules[name]).get("__spec__")
                is_known = name in known and known[name].spec is spec
                self.sources[name] = (
                    known[name]
                    if is_known
                    else _Source(spec, file, checksum_of(file), text_of(file))
                )
        self._inputs = {
            each: state
            for each, state in self._inputs.items()
            if self.sources.get(each.module, ()) is known.get(each.module)
        }

    def watch(self, names: Collection[str]) -> None:
        """Note the state of those of the project's files that a module's import may depend on.

        Those are any that it names; and, if it finds modules by itself, which of those exist.
        """
        by_name: dict[str, list[str]] = {}
        for name in names if self.sources else ():
            by_name.setdefault(name.rpartition("/")[2], []).append(f"{self.root}/{name}")
        python = [path for name, paths in by_name.items() if name.endswith(".py") for path in paths]
        for module, source in self.sources.items():
            named = _FILE_NAME.findall(source.text)
            inputs = [_Input(module, p, checksum_of) for n in named for p in by_name.get(n, ())]
            if _COMPUTED_IMPORT.search(source.text):
                inputs += [_Input(module, path, os.path.exists) for path in python]
            self._inputs |= {each: each.read(each.path) for each in {*inputs} - self._inputs.keys()}

    def changed(self) -> list[str]:
        """The modules that a fresh Python would load differently. Call it when a sync ends."""
        # What no sync has changed is forgotten, so that a file that a run writes reloads nothing.
        self._inputs = {i: was for i, was in self._inputs.items() if i.read(i.path) != was}
        edited = {n for n, each in self.sources.items() if checksum_of(each.file) != each.checksum}
        return sorted(edited | {each.module for each in self._inputs})

    def tied_to(self, changed: Collection[str]) -> list[str]:
        """These modules, and all that imports tie to them in either direction, or did before.

        An importer has computed values from them, and a module that they import may hold what they
        registered. A package counts as one, and so any word on a line that imports is enough.
        """
        tops = {name.partition(".")[0] for name in self.sources}
        ties = []
        for name, source in self.sources.items():
            text = source.text + (text_of(source.file) if name in changed else "")
            words = set(re.findall(r"\w+", " ".join(_IMPORT_LINE.findall(text))))
            imported = tops if _COMPUTED_IMPORT.search(text) else tops & words
            ties.append(imported | {name.partition(".")[0]})
        found = {name.partition(".")[0] for name in changed}
        while more := {top for tie in ties if tie & found for top in tie} - found:
            found |= more
        return [name for name in self.sources if name.partition(".")[0] in found]


def module_files() -> Iterator[tuple[str, str]]:
    """Each loaded module's source file. For a namespace package, the `__init__.py` it lacks."""
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), types.ModuleType) and name not in ("__main__", "__mp_main__"):
            # Asking a lazy module for an attribute would load it.
            names: dict[str, Any] = object.__getattribute__(module, "__dict__")
            file, path = names.get("__file__"), names.get("__path__")
            if type(path).__name__ == "_NamespacePath" and len(vars(path)["_path"]) == 1:
                file = f"{vars(path)['_path'][0]}/__init__.py"
            # PyTorch gives some of its modules a made-up, relative file.
            if isinstance(file, str) and file.endswith(".py") and os.path.isabs(file):
                yield name, os.path.normpath(file) if "/." in file else file


def text_of(file: str) -> str:
    with contextlib.suppress(OSError):
        return Path(file).read_text(errors="replace")
    return ""
