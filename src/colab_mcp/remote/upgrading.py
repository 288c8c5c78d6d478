"""Making what the notebook holds of a project's old code into the new code, or naming it.

A class or a function is only ever changed into its successor of the same module and name.
"""

import contextlib
import enum
import functools
import gc
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from colab_mcp.remote.inspecting import attributes

Names = dict[str, Any]
ById = dict[int, Any]

_CACHED = type(functools.cache(len))
# A frozen dataclass refuses `instance.__class__ = ...`.
_set_class = vars(object)["__class__"].__set__


class OldCode:
    """All that some modules have made so far. Take it before they run again."""

    def __init__(self, modules: dict[str, ModuleType]) -> None:
        self._modules = modules
        spaces, everything = {id(vars(m)) for m in modules.values()}, gc.get_objects()
        self._functions = [
            f for f in everything if type(f) is FunctionType and id(f.__globals__) in spaces
        ]
        self._named = [
            each
            for each in everything
            if (issubclass(type(each), type) or type(each) is _CACHED)
            and module_of(each) in modules
        ] + self._functions
        self._current = [each for each in self._named if _successor(each) is each]
        classes = {id(each) for each in self._named}
        self._instances = [each for each in everything if id(type(each)) in classes]

    def upgrade(self, variables: Names) -> list[str]:
        """Call it once the modules have run again. Returns the variables that stay old."""
        new = {id(each): found for each in self._named if (found := _successor(each))}
        old: ById = {id(each): each for each in self._current if type(each) is not FunctionType}
        old |= {id(m): m for name, m in self._modules.items() if sys.modules.get(name) is not m}
        for instance in self._instances:
            _upgrade_instance(instance, new)
        for each in self._named:
            if type(each) is _CACHED:
                each.cache_clear()
            elif id(each) in new and issubclass(type(each), type):
                old |= {id(left): left for left in (each, *_upgrade_class(each, new))}
        old |= {id(left): left for left in _upgrade_functions(self._functions, new)}

        reached = reach(variables.values())
        if reached.keys() & new.keys():
            for holder in (variables, *reached.values()):
                _replace_in(holder, new)
        if not reached.keys() & old.keys():
            return []
        return [name for name, value in variables.items() if reach([value]).keys() & old.keys()]


def module_of(value: Any) -> str | None:
    """The module that a class or a function comes from, or a module's own name."""
    if issubclass(type(value), type):
        name = vars(type)["__dict__"].__get__(value).get("__module__")
    elif type(value) is FunctionType:
        name = value.__globals__.get("__name__")
    else:
        name = attributes(value).get("__name__" if type(value) is ModuleType else "__module__")
    return name if type(name) is str else None


def reach(values: Iterable[Any]) -> ById:
    """All that the values hold, short of the insides of modules, their classes and the shell."""
    found: ById = {}
    ends = {id(sys.modules["IPython"].get_ipython()), id(vars(sys.modules["__main__"]))}
    while level := {
        id(each): each
        for each in filter(gc.is_tracked, values)
        if id(each) not in found and id(each) not in ends
    }:
        found |= level
        values = [held for each in level.values() for held in filter(gc.is_tracked, _held(each))]
    return found


def _held(value: Any) -> Iterable[Any]:
    if type(value) is FunctionType:
        return value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__
    if issubclass(type(value), type):
        if module_of(value) != "__main__":
            return ()
        return [*value.__bases__, *(v for k, v in vars(value).items() if not k.startswith("__"))]
    return () if issubclass(type(value), ModuleType) else gc.get_referents(value)


def _successor(old: Any) -> Any:
    """What its module now has under its name, if that is the same kind of thing."""
    module, path = module_of(old), getattr(old, "__qualname__", "")
    found: Any = sys.modules.get(module or "")
    for name in path.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    found = found.__func__ if type(found) in (classmethod, staticmethod) else found
    if issubclass(type(old), type):
        is_alike = issubclass(type(found), type)
    else:
        is_alike = type(found) is type(old)
    return found if is_alike and (module_of(found), found.__qualname__) == (module, path) else None


def _upgrade_instance(instance: Any, new: ById) -> None:
    old, cls = type(instance), new.get(id(type(instance)))
    if cls is None:
        return
    if issubclass(old, enum.Enum):  # Members are compared by identity, so they are replaced.
        if instance._name_ in getattr(cls, "__members__", ()):
            new[id(instance)] = cls[instance._name_]
    # A named tuple's items would fall under other names.
    elif getattr(old, "_fields", None) == getattr(cls, "_fields", None):
        with contextlib.suppress(TypeError):  # Its slots have changed.
            _set_class(instance, cls)


def _upgrade_class(old: Any, new: ById) -> Iterator[type]:
    """Give its subclasses to its successor. Yields those whose `__init__` has its old fields."""
    cls = new[id(old)]
    subclasses: list[type] = type.__subclasses__(old)
    for subclass in subclasses:
        if id(subclass) not in new:
            with contextlib.suppress(TypeError):  # The layouts differ.
                subclass.__bases__ = tuple(new.get(id(base), base) for base in subclass.__bases__)
            if "__dataclass_fields__" in vars(subclass) and _fields(old) != _fields(cls):
                yield subclass

    def make(kind: type, /, *arguments: Any, **keywords: Any) -> Any:
        return cls(*arguments, **keywords) if kind is old else cls.__new__(kind)

    # It may be held where it can't be replaced, as in a tuple or by a library.
    if not issubclass(old, enum.Enum):
        type.__setattr__(old, "__new__", staticmethod(make))


def _fields(cls: type) -> str:
    return repr([(f.name, f.default) for f in getattr(cls, "__dataclass_fields__", {}).values()])


def _upgrade_functions(functions: list[FunctionType], new: ById) -> Iterator[FunctionType]:
    """Give each its new code, for those who hold it. Yields those for which there is none."""
    codes = functools.cache(_codes_of)
    for function in functions:
        code, name = function.__code__, function.__globals__.get("__name__")
        if code.co_filename != function.__globals__.get("__file__") or name not in sys.modules:
            continue  # It is generated, as a dataclass's methods are; or its module is gone.
        successor, candidates = new.get(id(function)), codes(name)[_shape(code)]
        if successor and _shape(successor.__code__)[:2] == _shape(code)[:2]:
            for key in ("__code__", "__defaults__", "__kwdefaults__", "__doc__"):
                setattr(function, key, getattr(successor, key))
        elif any(_unplaced(each) == _unplaced(code) for each in candidates):
            continue
        elif len(candidates) == 1:  # A closure keeps the values that it was made with.
            function.__code__ = candidates[0]
        else:
            yield function
    yield from (f for f in functions if module_of(f) not in sys.modules)


def _codes_of(module: str) -> dict[tuple[object, ...], list[CodeType]]:
    codes = defaultdict(list)
    loader: Any = sys.modules[module].__loader__
    unread = [loader.get_code(module)]
    while unread:
        code = unread.pop()
        codes[_shape(code)].append(code)
        unread += [each for each in code.co_consts if type(each) is CodeType]
    return codes


def _shape(code: CodeType) -> tuple[object, ...]:
    return code.co_qualname, code.co_freevars, code.co_argcount, code.co_kwonlyargcount


def _unplaced(code: CodeType) -> CodeType:
    """The same wherever it stands in its file."""
    constants = tuple(_unplaced(c) if type(c) is CodeType else c for c in code.co_consts)
    return code.replace(co_firstlineno=1, co_linetable=b"", co_consts=constants)


def _replace_in(holder: Any, new: ById) -> None:
    """Put successors in the place of what a dictionary, a list, a closure or an object holds."""
    if new.keys().isdisjoint(map(id, gc.get_referents(holder))):
        return
    if type(holder) is CellType:
        holder.cell_contents = new[id(holder.cell_contents)]
    elif issubclass(type(holder), list):
        list.__init__(holder, [new.get(id(item), item) for item in list.__iter__(holder)])
    elif not issubclass(type(holder), type):
        names = holder if issubclass(type(holder), dict) else attributes(holder)
        items = [(key, new.get(id(value), value)) for key, value in dict.items(names)]
        if type(names) is dict and any(id(key) in new for key in names):
            items = [(new.get(id(key), key), value) for key, value in items]
            names.clear()
        dict.update(names, items)
