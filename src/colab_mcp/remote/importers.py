"""The names that cells and a project's modules have taken with `from ... import`."""

import contextlib
import linecache
import re
import sys
from collections import defaultdict
from importlib.util import resolve_name
from typing import Any, NamedTuple

Names = dict[str, Any]

_STATEMENT = re.compile(r"\bfrom\s+([\w.]+)\s+import\s+(\([^)]*|[^\n;]*)")
_NAME = re.compile(r"(\w+|\*)(?:\s+as\s+(\w+))?")


class Taken(NamedTuple):
    """`name` was imported as `alias` into `namespace`, which is that of the module `importer`."""

    importer: str
    """Empty for the notebook."""
    namespace: Names
    name: str
    alias: str

    @property
    def label(self) -> str:
        return f"{self.importer}.{self.alias}" if self.importer else self.alias


class Importers:
    def __init__(self, project: dict[str, str], shell: Any) -> None:
        """`project` has the name and the file of each of the project's loaded modules."""
        self._by_source: dict[str, list[Taken]] = defaultdict(list)
        self._read("", shell.user_ns, "\n".join(shell.history_manager.input_hist_parsed))
        for name, file in project.items():
            self._read(name, vars(sys.modules[name]), "".join(linecache.getlines(file)))

    def holding(self, source: str, values: Names) -> list[Taken]:
        """The imports from the module `source` that are still bound to one of these values."""
        imports = []
        for each in self._by_source.get(source, ()):
            if each.name == "*":
                imports += [each._replace(name=n, alias=n) for n in values if n[:1] != "_"]
            elif each.name in values:
                imports.append(each)
        missing = object()
        return [i for i in imports if i.namespace.get(i.alias, missing) is values[i.name]]

    def rebind(self, source: str, old: Names, new: Names) -> None:
        """IPython upgrades functions and classes in place, but not constants or wrapped functions.

        A new value is passed on through each module that imports it only for others to import.
        """
        changed = {name: old[name] for name in old if new.get(name, old[name]) is not old[name]}
        for importer, namespace, name, alias in self.holding(source, changed):
            namespace[alias] = new[name]
            self.rebind(importer, {alias: old[name]}, namespace)

    def _read(self, importer: str, namespace: Names, code: str) -> None:
        code = re.sub(r"#.*|\\\n", "", code)
        for source, names in dict.fromkeys(_STATEMENT.findall(code)):
            with contextlib.suppress(ImportError):  # A relative import outside a package.
                self._by_source[resolve_name(source, namespace.get("__package__"))] += [
                    Taken(importer, namespace, name, alias or name)
                    for name, alias in _NAME.findall(names)
                ]
