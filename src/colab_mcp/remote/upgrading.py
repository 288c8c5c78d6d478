"""Running a module's new code, and making what is left of its old code behave like the new.

Only what the module itself defined is changed, and only into its successor of the same name.
"""

import builtins
import contextlib
import enum
import functools
import gc
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any
from weakref import WeakSet

Names = dict[str, Any]
Classes = dict[str, WeakSet[type]]
"""For each full name, the classes that have had it and are still in use."""

_CACHED = type(functools.cache(len))
# A frozen dataclass refuses `instance.__class__ = ...`.
_set_class = vars(object)["__class__"].__set__


def run_again(module: ModuleType, code: CodeType, kept: Names, classes: Classes) -> None:
    """Run `code` in the module, emptied of all but `kept`. If it fails, the module is as before."""
    names, name = vars(module), module.__name__
    old, functions = dict(names), _functions_of(names)
    own = {path: cls for path, cls in _classes_in(names, name) if cls.__module__ == name}
    with contextlib.ExitStack() as undo:
        undo.callback(names.update, old)
        undo.callback(names.clear)
        names.clear()
        names.update(kept)
        with _keeping_enum_members(names, own, undo):
            exec(code, names)
        undo.pop_all()
    for path, cls in own.items():
        classes.setdefault(f"{name}.{path}", WeakSet()).add(cls)
    successors = {
        cls: new
        for path, new in _classes_in(names, name)
        for cls in classes.get(f"{name}.{path}", ())
        if cls is not new and cls.__name__ == new.__name__
    }
    _upgrade_functions(functions, _functions_of(names) - functions, code)
    for cls, new in successors.items():
        _upgrade_class(cls, new, successors)
    for holder in gc.get_referrers(*successors, _CACHED):
        if type(holder) is _CACHED and getattr(holder, "__module__", None) == name:
            holder.cache_clear()
        elif type(holder) in successors:
            with contextlib.suppress(TypeError):  # Its slots have changed.
                _set_class(holder, successors[type(holder)])


def _functions_of(names: Names) -> set[FunctionType]:
    """Wherever they are: in a class, in a decorator's wrapper, or in someone's list."""
    return {
        f for f in gc.get_referrers(names) if type(f) is FunctionType and f.__globals__ is names
    }


def _classes_in(names: Any, module: str, prefix: str = "") -> Iterator[tuple[str, type]]:
    for key, value in list(names.items()):
        if issubclass(type(value), type):
            yield prefix + key, value
            if (value.__module__, value.__qualname__) == (module, prefix + key):
                yield from _classes_in(vars(value), module, f"{prefix}{key}.")


def _upgrade_functions(old: set[FunctionType], new: set[FunctionType], module: CodeType) -> None:
    """A function is left alone if several could be its successor, as two lambdas could."""
    defined, inner, old_inner = defaultdict(list), defaultdict(list), defaultdict(set)
    for function in new:
        defined[function.__code__.co_qualname].append(function)
    for code in _codes_in(module):
        inner[_shape(code)].append(code)
    for function in old:
        old_inner[_shape(function.__code__)].add(function.__code__)
    for function in old:
        code = function.__code__
        if "<locals>" in code.co_qualname:
            # A closure keeps the values that it was made with.
            if len(inner[_shape(code)]) == len(old_inner[_shape(code)]) == 1:
                function.__code__ = inner[_shape(code)][0]
        elif "<" not in code.co_qualname and len(defined[code.co_qualname]) == 1:
            successor = defined[code.co_qualname][0]
            if successor.__code__.co_freevars == code.co_freevars:
                for key in ("__code__", "__defaults__", "__kwdefaults__", "__doc__"):
                    setattr(function, key, getattr(successor, key))


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield constant
            yield from _codes_in(constant)


def _shape(code: CodeType) -> tuple[object, ...]:
    return code.co_qualname, code.co_freevars, code.co_argcount, code.co_kwonlyargcount


def _upgrade_class(old: type, new: Any, successors: dict[type, type]) -> None:
    """Give its subclasses to `new`. Whoever still holds `old` gets the members of `new`."""
    subclasses: list[type] = type.__subclasses__(old)
    for subclass in subclasses:
        with contextlib.suppress(TypeError):  # The layouts differ.
            subclass.__bases__ = tuple(successors.get(base, base) for base in subclass.__bases__)

    def make(cls: type, /, *arguments: Any, **keywords: Any) -> Any:
        return new(*arguments, **keywords) if cls is old else new.__new__(cls)

    members = {**vars(new), "__new__": staticmethod(make)}
    for key in vars(old).keys() | members.keys():
        member = members.get(key, vars(old).get(key))
        with contextlib.suppress(AttributeError, TypeError):
            if type(member) in (GetSetDescriptorType, MemberDescriptorType):
                continue  # It is a slot, which belongs to one class.
            if key not in members:
                type.__delattr__(old, key)
            else:
                is_bound = type(member) is classmethod
                type.__setattr__(old, key, getattr(new, key) if is_bound else member)


@contextlib.contextmanager
def _keeping_enum_members(
    names: Names, old: dict[str, type], undo: contextlib.ExitStack
) -> Iterator[None]:
    """Members are compared by identity, so an enum takes over the old ones before it is used."""
    build = builtins.__build_class__

    def build_class(body: Any, /, *arguments: Any, **keywords: Any) -> Any:
        new = build(body, *arguments, **keywords)
        if body.__globals__ is names and isinstance(new, enum.EnumType):
            _take_over_members(new, getattr(old.get(new.__qualname__), "__members__", {}), undo)
        return new

    builtins.__build_class__ = build_class
    try:
        yield
    finally:
        builtins.__build_class__ = build


def _take_over_members(new: Any, old: Names, undo: contextlib.ExitStack) -> None:
    taken = {}
    for name, member in new.__members__.items():
        was = old.get(name)
        # The number or the text that a member of a mixed-in type is can't be changed.
        if was is None or not (new._member_type_ is object or was == member):
            continue
        if was._name_ == member._name_ == name:
            with contextlib.suppress(TypeError):
                before: Any = type(was), vars(was)
                _become(was, new, vars(member))
                undo.callback(_become, was, *before)
                taken[id(member)] = was
    for table in (new._member_map_, new._value2member_map_):
        table.update({key: taken.get(id(member), member) for key, member in table.items()})
    for key, member in list(vars(new).items()):
        if id(member) in taken:
            type.__setattr__(new, key, taken[id(member)])


def _become(member: Any, cls: type, attributes: Names) -> None:
    _set_class(member, cls)
    member.__dict__ = attributes
