"""What the notebook's cells have imported, read from the kernel's history."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

Names = dict[str, Any]

_STATEMENT = re.compile(
    r"(?:\bfrom\s+([\w.]+)\s+import\b|\bimport\s|\bimport_module\(['\"])\s*(\([^)]*|[^\n;]*)"
)
_NAME = re.compile(r"([\w.]+|\*)(?:\s+as\s+(\w+))?")


class Taken(NamedTuple):
    """A cell ran `from module import name as alias`."""

    module: str
    name: str
    alias: str


class Imports:
    def __init__(self, shell: Any) -> None:
        self.modules: dict[str, None] = {}
        """All that may be a module's name, in the order of the cells."""
        self._taken: dict[Taken, None] = {}
        code = re.sub(r"#.*|\\\n", "", "\n".join(shell.history_manager.input_hist_parsed))
        for source, names in _STATEMENT.findall(code):
            for name, alias in _NAME.findall(names):
                parts = f"{source}.{name}".strip(".").split(".")
                self.modules |= {".".join(parts[: n + 1]): None for n in range(len(parts))}
                if source:
                    self._taken[Taken(source, name, alias or name)] = None

    def taken_from(self, modules: dict[str, Names]) -> Iterator[Taken]:
        """With each `*` spelled out, as the names that these modules give."""
        for each in self._taken:
            if each.module in modules and each.name != "*":
                yield each
            elif names := modules.get(each.module):
                exported = names.get("__all__", [name for name in names if name[:1] != "_"])
                yield from (Taken(each.module, name, name) for name in exported)


class ImportedNames:
    """The notebook's variables that `from module import name` has bound."""

    def __init__(self, variables: Names) -> None:
        self._variables = variables
        self._orphans: dict[Taken, object] = {}
        """The values of those that their module no longer has, in case it gets them back."""

    def rebind(self, imports: Imports, old: dict[str, Names], new: dict[str, Names]) -> list[str]:
        """Give them their modules' new values, unless a cell has assigned others since.

        Returns those for which there is no new value.
        """
        variables = self._variables
        taken = {
            t: old[t.module][t.name] for t in imports.taken_from(old) if t.name in old[t.module]
        }
        taken, self._orphans = taken | self._orphans, {}
        for each, value in taken.items():
            if each.alias in variables and variables[each.alias] is value:
                if each.name in new.get(each.module, ()):
                    variables[each.alias] = new[each.module][each.name]
                else:
                    self._orphans[each] = value
        for each in imports.taken_from(new):  # An `import *` brings the new names too.
            if each.name not in old[each.module] and each.name in new[each.module]:
                variables.setdefault(each.alias, new[each.module][each.name])
        return [each.alias for each in self._orphans]
