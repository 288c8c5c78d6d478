"""What cells and a project's modules import, and the names that they took with `from`."""

import contextlib
import linecache
import re
import sys
from collections import defaultdict
from importlib.util import resolve_name
from typing import Any, NamedTuple

Names = dict[str, Any]

_STATEMENT = re.compile(r"\bfrom\s+([\w.]+)\s+import\s+(\([^)]*|[^\n;]*)")
_PLAIN = re.compile(r"(?m)^[ \t]*import[ \t]+([^\n;]*)")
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
        self._imports: dict[str, set[str]] = defaultdict(set)
        self._project = project
        self._read("", shell.user_ns, "\n".join(shell.history_manager.input_hist_parsed))
        for name, file in project.items():
            self._read(name, vars(sys.modules[name]), "".join(linecache.getlines(file)))

    def needed_by(self, name: str) -> set[str]:
        """The module, and those of the project that it imports, directly or not."""
        found, unread = {name}, [name]
        while unread:
            more = (self._imports[unread.pop()] & self._project.keys()) - found
            found |= more
            unread += more
        return found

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
        """Give the imported names their new values, and each `import *` the new names.

        A new value is passed on through each module that imports it only for others to import.
        """
        changed = {name: old[name] for name in old if new.get(name, old[name]) is not old[name]}
        due = self.holding(source, changed)
        for each in self._by_source.get(source, ()):
            if each.name == "*":
                added = _exported(new) - _exported(old) - each.namespace.keys()
                due += [each._replace(name=name, alias=name) for name in added]
        namespaces = {each.importer: each.namespace for each in due}
        before = {importer: dict(namespace) for importer, namespace in namespaces.items()}
        for each in due:
            each.namespace[each.alias] = new[each.name]
        for importer, namespace in namespaces.items():
            self.rebind(importer, before[importer], namespace)

    def _read(self, importer: str, namespace: Names, code: str) -> None:
        code = re.sub(r"#.*|\\\n", "", code)
        for source, names in dict.fromkeys(_STATEMENT.findall(code)):
            with contextlib.suppress(ImportError):  # A relative import outside a package.
                module = resolve_name(source, namespace.get("__package__"))
                for name, alias in _NAME.findall(names):
                    self._by_source[module].append(Taken(importer, namespace, name, alias or name))
                    self._imports[importer] |= {module, f"{module}.{name}"}
        self._imports[importer].update(re.findall(r"[\w.]+", " ".join(_PLAIN.findall(code))))


def _exported(names: Names) -> set[str]:
    public = [name for name in names if name[:1] != "_"]
    return set(names).intersection(names.get("__all__", public))
