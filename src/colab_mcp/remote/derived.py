"""Which of the notebook's variables were computed with code that has since been edited.

No reload can make such a value again, so it is named. It is found by following names through the
cells' statements: what a statement that uses the project's code stores is taken to depend on it.
"""

import ast
import contextlib
import os
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from colab_mcp.remote.loaded import text_of

Names = dict[str, Any]
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_MAGICS_WITH_CODE = ("time", "capture", "prun")
_FILLING_METHODS = ("append", "extend", "insert", "add", "update", "setdefault")
_RUN = re.compile(r"run_line_magic\('run', ['\"](.*)['\"]\)")


class _Script(NamedTuple):
    """A file that a cell ran with `%run`, as it was then."""

    file: str
    text: str


class Cells:
    """The kernel's history, and what it doesn't say: which cells failed, and what `%run` ran."""

    def __init__(self, root: str, shell: Any) -> None:
        self._root = root
        self._shell = shell
        self._failed: set[int] = set()
        self._scripts: list[list[_Script]] = []
        """For each cell that has been taken stock of."""
        self._checked: dict[_Script, str] = {}
        """What each script's file held at the last reload."""
        self._reloaded_at = 0

    def take_stock(self, last_failed: bool = False) -> None:
        """Call it after a cell, and before the project's files can have changed."""
        history = self._shell.history_manager.input_hist_parsed
        if len(history) < len(self._scripts):  # %reset has emptied it.
            self._failed, self._scripts, self._reloaded_at = set(), [], 0
        self._scripts += [list(self._run_by(cell)) for cell in history[len(self._scripts) :]]
        if last_failed:
            self._failed.add(len(history) - 1)

    def has_edited_script(self) -> bool:
        scripts = {script for cell in self._scripts for script in cell}
        return any(text_of(s.file) != self._checked.get(s, s.text) for s in scripts)

    def follow(self, modules: dict[str, Names]) -> "Flow":
        """Call it as these modules are reloaded, with the names that each had."""
        flow, history = Flow(modules), self._shell.history_manager.input_hist_parsed
        for number, (cell, scripts) in enumerate(zip(history, self._scripts, strict=False)):
            if number <= self._reloaded_at:
                flow.undone.clear()
            for script in scripts:
                self._checked[script] = text_of(script.file)
                flow.run(_parsed(script.text), self._checked[script] != script.text)
            for statement in self._statements(cell):
                flow.take(statement, is_certain=number not in self._failed)
        if len(self._scripts) <= self._reloaded_at:
            flow.undone.clear()
        self._reloaded_at = len(self._scripts)
        return flow

    def bound_by_last(self) -> set[str]:
        """The names to which the cell that has just ended is sure to have given values."""
        if len(self._scripts) - 1 in self._failed:
            return set()
        statements = list(self._statements(self._shell.history_manager.input_hist_parsed[-1]))
        names = {name for each in statements for name in _surely_bound(each)}
        return names.union(*(_stored(_parsed(script.text)) for script in self._scripts[-1]))

    def _run_by(self, cell: str) -> Iterator[_Script]:
        for word in " ".join(_RUN.findall(cell)).split():
            word = word.strip("'\"").removesuffix(".py")
            with contextlib.suppress(OSError):  # The working folder may be gone.
                for stem in {word, word.replace(".", "/")}:  # `%run -m` takes a module's name.
                    file = os.path.abspath(f"{stem}.py")
                    if file.startswith(f"{self._root}/") and os.path.isfile(file):
                        yield _Script(file, text_of(file))

    def _statements(self, code: str) -> Iterator[ast.stmt]:
        for statement in _parsed(code).body:
            match statement:
                case ast.Expr(ast.Call(ast.Attribute(attr=magic), [ast.Constant(name), *_, body])):
                    is_magic = magic in ("run_line_magic", "run_cell_magic")
                    if is_magic and name in _MAGICS_WITH_CODE and isinstance(body, ast.Constant):
                        yield from self._statements(self._shell.transform_cell(body.value))
            yield statement


class Flow:
    """What the statements so far have made of some modules."""

    def __init__(self, modules: dict[str, Names]) -> None:
        self._modules = modules
        self._packages = {name.partition(".")[0] for name in modules}
        self._imported: set[str] = set()
        self._users: set[str] = set()
        """Functions and classes that cells defined, and that use the modules when called."""
        self.values: set[str] = set()
        """The variables that were computed with the modules, or from such a variable."""
        self.undone: set[str] = set()
        """What cells have changed inside the modules since the last reload, such as `config.LR`."""

    def take(self, statement: ast.stmt, is_certain: bool) -> None:
        """A statement that may not have run only adds to what is old."""
        own = list(_in_own_scope(statement))
        imported = {name for node in own for name in self._brought_by(node)}
        sources = self._imported | self._users | self.values | imported
        if isinstance(statement, ast.For) and not self._uses(ast.walk(statement.iter), sources):
            # Twice, since a loop's later rounds use what its first stored. Its counter isn't old.
            for inner in [*statement.body, *statement.body, *statement.orelse]:
                self.take(inner, is_certain=False)
            return
        uses_them = self._uses(ast.walk(statement), sources)
        is_computed = uses_them and (
            not isinstance(statement, _DEFINITIONS) or self._uses(_at_once(statement), sources)
        )
        for names in (self._imported, self._users, self.values) if is_certain else ():
            names.difference_update(_surely_bound(statement))
        self._imported |= imported
        for node in own:
            if place := _changed_in_place(node):
                variable = re.split(r"\W", place)[0]
                if variable in self._imported:
                    self.undone.add(place)
                elif is_computed:
                    self.values.add(variable)
        if is_computed:
            self.values |= _stored(statement)
        elif uses_them:
            self._users |= _stored(statement)

    def run(self, script: ast.Module, is_edited: bool) -> None:
        """`%run` copies a script's names into the notebook, and no reload reaches them there."""
        self.values -= _stored(script)
        if is_edited or self._uses(ast.walk(script), ()):
            self.values |= _stored(script)
        for node in _in_own_scope(script):
            self.values.update(self._brought_by(node))

    def _uses(self, nodes: Iterator[ast.AST], sources: Collection[str]) -> bool:
        return any(
            node.id in sources and isinstance(node.ctx, ast.Load)
            if isinstance(node, ast.Name)
            else any(self._brought_by(node))
            for node in nodes
        )

    def _brought_by(self, node: ast.AST) -> Iterator[str]:
        """The names that it binds, if it imports from the modules."""
        for alias in node.names if isinstance(node, _IMPORTS) else ():
            module = getattr(node, "module", None) or alias.name
            if module.partition(".")[0] in self._packages:
                yield from self._modules.get(module, ()) if alias.name == "*" else [_alias(alias)]


def _parsed(code: str) -> ast.Module:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        return ast.parse(code)
    return ast.Module([], [])


def _in_own_scope(node: ast.AST) -> Iterator[ast.AST]:
    """It and all in it, short of the bodies that have variables of their own."""
    unread = [node]
    while unread:
        yield (node := unread.pop())
        if not isinstance(node, (*_DEFINITIONS, ast.Lambda, ast.comprehension)):
            unread += ast.iter_child_nodes(node)


def _at_once(node: ast.AST) -> Iterator[ast.AST]:
    """What a definition computes as it is made: a function's defaults, a class's attributes."""
    if isinstance(node, ast.ClassDef):
        for member in node.body:
            yield from _at_once(member)
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        for default in filter(None, [*node.args.defaults, *node.args.kw_defaults]):
            yield from ast.walk(default)
    else:
        yield from ast.walk(getattr(node, "value", None) or node)


def _stored(statement: ast.AST) -> set[str]:
    """The variables that it may assign or define."""
    nodes = list(_in_own_scope(statement))
    assigned = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return assigned | {node.name for node in nodes if isinstance(node, _DEFINITIONS)}


def _surely_bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _IMPORTS):
        return set(map(_alias, statement.names))
    is_plain = isinstance(statement, (ast.Assign, ast.AnnAssign, *_DEFINITIONS))
    return _stored(statement) if is_plain else set()


def _changed_in_place(node: ast.AST) -> str | None:
    """The `x.a` of `x.a = ...`, the `x[0]` of `x[0] = ...`, or the `x` of `x.append(...)`."""
    match node:
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            return ast.unparse(node)
        case ast.Expr(ast.Call(ast.Attribute(container, method))) if method in _FILLING_METHODS:
            return ast.unparse(container)
    return None


def _alias(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
