"""Importing a project's modules afresh after an edit, at the start of the next cell.

They are dropped and imported again as the cells imported them, so Python itself decides the order,
and the outcome is that of a fresh process.
"""

import ast
import importlib
import linecache
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from colab_mcp.remote.derived import Cells
from colab_mcp.remote.dropping import Dropped
from colab_mcp.remote.importers import ImportedNames, Imports
from colab_mcp.remote.inspecting import is_a
from colab_mcp.remote.loaded import Loaded
from colab_mcp.remote.receiving import forget_compiled
from colab_mcp.remote.upgrading import OldCode, module_of, reach

SAID_BY = "colab-mcp: "
FAILED = "The edit couldn't be reloaded"
STAYS_OLD = "These names hold code that was renamed, deleted or changed in shape"
COMPUTED = "These variables were made with the code from before the edit, and keep their values"
UNDONE = "The reload undid what cells had put into"
_OUR_CELL = "# colab-mcp"
_NAMES_SHOWN = 20
_MISSING = object()


class _Left(NamedTuple):
    """What a reload couldn't bring up to date."""

    code: list[str]
    values: dict[str, int]
    """Variables that were computed with the old code, each with the id of its value."""
    undone: list[str]


_NOTHING = _Left([], {}, [])


class Reloader:
    """Its `before_cell` and `after_cell` are IPython's hooks.

    What the agent must know is a last output of the cell, so no other cell has to ask.
    """

    def __init__(self, root: str, shell: Any, say: Callable[[str], None]) -> None:
        self.loaded = Loaded(root)
        self.cells = Cells(root, shell)
        self._shell = shell
        self._say: Callable[[str], None] = lambda line: say(SAID_BY + line)
        self._dropped = Dropped()
        self._changed: list[str] = []
        self._is_due = False
        self._failure = ""
        self._left = _NOTHING
        self._told: dict[str, int] = {}
        """The variables that have been said to be old, each with the id of its value."""
        self._imported = ImportedNames(shell.user_ns)

    def plan(self) -> list[str]:
        """After a sync. Returns the changed modules, which the next cell reloads."""
        importlib.invalidate_caches()
        linecache.checkcache()
        self._changed = sorted({*self.loaded.changed(), *self._dropped.returned()})
        self._is_due, self._failure = bool(self._changed) or self.cells.has_edited_script(), ""
        return self._changed

    def before_cell(self, info: Any) -> None:
        if not (self._is_due and _is_the_users(info)):
            return
        try:
            self._left = self.reload()
            self._is_due, self._failure = False, ""
        except BaseException as error:  # noqa: BLE001 - it is the user's code
            # A cell may install what is missing. Other failures would only take their time again.
            self._is_due = isinstance(error, ImportError)
            self._failure = self._in_words(error)
            if isinstance(error, KeyboardInterrupt):
                self._shell.ast_transformers.append(_Interrupt())

    def after_cell(self, result: Any) -> None:
        if result and not _is_the_users(result.info):
            return
        transformers = self._shell.ast_transformers
        transformers[:] = [each for each in transformers if type(each) is not _Interrupt]
        self.loaded.take_stock()
        self.cells.take_stock(last_failed=not (result and result.success))
        left, self._left = self._left, _NOTHING
        if self._failure:
            self._say(
                f"{FAILED} ({self._failure}), so cells still use the old code of "
                f"{listed(self._changed)}. Fix it, or call restart_kernel."
            )
        if left.code:
            self._say(
                f"{STAYS_OLD}, and still use the old code: {listed(left.code)}. "
                "Import or make them again."
            )
        if names := self._not_made_again(left.values):
            self._say(f"{COMPUTED}: {listed(names)}.")
        if left.undone:
            self._say(f"{UNDONE} {listed(left.undone)}.")

    def reload(self) -> _Left:
        """If it fails, every module is as before."""
        variables, imports = self._shell.user_ns, Imports(self._shell)
        self.loaded.take_stock()
        for name in self.loaded.sources.keys() & self._changed:
            forget_compiled(Path(self.loaded.sources[name].file))
        tied = self.loaded.tied_to(self._changed)
        modules = self._dropped.modules | {name: sys.modules[name] for name in tied}
        before = {name: dict(vars(module)) for name, module in modules.items()}
        old_code = OldCode(modules)
        with self._dropped.dropping(modules, self.loaded):
            self._dropped.import_each(imports.modules)
            # The rest were imported by a function, or no longer are. Most can wait to be wanted.
            if self._dropped.modules:
                held = reach(self._own_variables().values()).values()
                self._dropped.import_each(sorted({module_of(each) or "" for each in held}))
        self.loaded.take_stock()
        now = self.loaded.sources.keys() & modules.keys()
        orphans = self._imported.rebind(imports, before, {n: vars(sys.modules[n]) for n in now})
        own = self._own_variables()
        names = {*orphans, *old_code.upgrade(own)}
        variables.update(own)
        told, self._told = self._told, self._told | {name: id(variables[name]) for name in names}
        code = [n for n in names if told.get(n) != self._told[n] and not n.startswith("_")]
        flow = self.cells.follow(before)
        # A second name for one of the modules' own classes or functions has its new code.
        current = {id(v) for name in now for v in vars(sys.modules[name]).values() if callable(v)}
        values = {
            name: id(own[name])
            for name in sorted(flow.values & own.keys() - names)
            if not (name[0] == "_" or id(own[name]) in current or is_a(own[name], ModuleType))
        }
        return _Left(sorted(code), values, sorted(flow.undone))

    def _not_made_again(self, values: dict[str, int]) -> list[str]:
        """By the cell that has just ended. A value that is made again may be the same object."""
        variables, bound = self._shell.user_ns, self.cells.bound_by_last() if values else ()
        return [n for n, was in values.items() if n not in bound and id(variables.get(n)) == was]

    def _own_variables(self) -> dict[str, Any]:
        """Without IPython's, such as the history of outputs."""
        hidden = self._shell.user_ns_hidden
        return {n: v for n, v in self._shell.user_ns.items() if hidden.get(n, _MISSING) is not v}

    def _in_words(self, error: BaseException) -> str:
        place, traceback = "", error.__traceback__
        while traceback:
            if (file := traceback.tb_frame.f_code.co_filename).startswith(f"{self.loaded.root}/"):
                place = f", at {file[len(self.loaded.root) + 1 :]} line {traceback.tb_lineno}"
            traceback = traceback.tb_next
        return " ".join(f"{type(error).__name__}: {error}".split()).rstrip(":")[:200] + place


class _Interrupt:
    """IPython swallows a hook's exception and runs the cell, so the cell must raise it again."""

    def visit(self, cell: ast.AST) -> ast.AST:
        return ast.parse("raise KeyboardInterrupt")


def _is_the_users(info: Any) -> bool:
    """A magic such as %%time runs its body as an inner cell, with no history."""
    return bool(info.store_history and info.raw_cell and not info.raw_cell.startswith(_OUR_CELL))


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
