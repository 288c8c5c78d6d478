"""The notebook's variables, described without running any of the user's code."""

import contextlib
import itertools
import sys
import types
from collections.abc import Sequence
from pathlib import PosixPath
from typing import Any

from colab_mcp.remote.inspecting import (
    MISSING,
    attributes,
    base_of,
    defined,
    is_a,
    is_of_a_library,
    package_of,
    stored,
    type_name,
)
from colab_mcp.remote.masking import masked
from colab_mcp.remote.measuring import SIZED, array_facts, length_of, model_facts, scalar_in
from colab_mcp.remote.secrecy import has_secret_form, names_a_secret

Json = dict[str, Any]

_HIDDEN = "[hidden]"
_SHORT = 80
_MOST_ITEMS = 12
_MOST_FIELDS = 30
_LIBRARY_FUNCTIONS = ("ufunc", "_ArrayFunctionDispatcher", "PjitFunction")
_BRACKETS = ((list, "[]"), (tuple, "()"), (dict, "{}"), (set, "{}"), (frozenset, "{}"))


def describe(shell: Any, memory: Json, search: str, most: int) -> Json:
    """Up to `most` variables whose names hold `search`, data before functions and classes."""
    data, code, modules = [], [], []
    for name, value in list(shell.user_ns.items()):
        if type(name) is not str or name.startswith("_") or search.lower() not in name.lower():
            continue
        if name in shell.user_ns_hidden and shell.user_ns_hidden[name] is value:
            continue
        if is_a(value, types.ModuleType):
            modules.append(name)
        elif _is_imported_code(value):
            continue
        elif is_a(value, type, types.FunctionType):
            code.append((name, value))
        else:
            data.append((name, value))
    return {
        "variables": masked(memory, [_entry(*each) for each in (data + code)[:most]]),
        "total": len(data) + len(code),
        "modules": modules,
    }


def _is_imported_code(value: Any) -> bool:
    """Whether it is a class or a function that a module defines, rather than a cell or a call."""
    if is_a(value, type):
        module, name = package_of(value), vars(type)["__qualname__"].__get__(value)
    elif type(value) is types.FunctionType:
        module, name = value.__module__, value.__qualname__
    elif type_name(value) == "_lru_cache_wrapper":
        module, name = stored(value, "__module__"), stored(value, "__qualname__")
    else:
        return (
            is_a(value, types.BuiltinFunctionType)
            or package_of(type(value)) == "typing"
            or (type_name(value) in _LIBRARY_FUNCTIONS and is_of_a_library(type(value)))
        )
    return type(module) is type(name) is str and module != "__main__" and "<locals>" not in name


def _entry(name: str, value: Any) -> Json:
    entry = {"name": name, "type": "class" if is_a(value, type) else type_name(value)}
    # One object that is half built, or that another thread is changing, keeps only its type.
    with contextlib.suppress(Exception):
        entry |= _details(name, value)
    return entry


def _details(name: str, value: Any) -> Json:
    text = _text(name, value)
    if text == _HIDDEN:
        return {"value": text}
    if base := base_of(value, *SIZED):
        length = {"length": base.__len__(value)}
        return length if text is None else length | {"value": _cut(text)}
    if text is not None:
        return {"value": _cut(text)}
    if details := array_facts(value, _MOST_ITEMS):
        if "columns" in details:
            labels = [_text("", label) or "?" for label in details["columns"]]
            details["columns"] = _cut(_listed(labels, details["shape"][1]), 2 * _SHORT)
        if not details["shape"] and (number := scalar_in(value)) is not None:
            details["value"] = _text(name, number)
        return details
    details = model_facts(value)
    if (count := length_of(value)) is not None:
        details["length"] = count
    if fields := _fields(value, 0):
        details["fields"] = _HIDDEN if names_a_secret(name) else _cut(fields, 8 * _SHORT)
    return details


def _fields(value: Any, depth: int) -> str:
    """Those of a dataclass, or of a namespace such as argparse's."""
    if type(declared := defined(type(value), "__dataclass_fields__")) is dict:
        # The others are class variables. `repr=False` is how a dataclass marks what not to show.
        real = [each for each in declared.values() if each._field_type.name == "_FIELD"]
        shown = {each.name: each.repr for each in real}
    elif is_a(value, types.SimpleNamespace, getattr(sys.modules.get("argparse"), "Namespace", 0)):
        shown = dict.fromkeys(attributes(value), True)
    else:
        return ""
    texts = [
        f"{name}={_cut(_item(name, item, depth), 2 * _SHORT) if shown[name] else _HIDDEN}"
        for name in itertools.islice(shown, _MOST_FIELDS)
        if (item := stored(value, name)) is not MISSING
    ]
    return _listed(texts, len(shown))


def _item(label: Any, item: Any, depth: int) -> str:
    """A value inside another, under a key or a field's name."""
    name = label if type(label) is str else ""
    if text := _text(name, item, depth + 1):
        return text
    fields = _fields(item, depth + 1) if depth < 1 and not names_a_secret(name) else ""
    return f"{type_name(item)}({fields})" if fields else f"<{type_name(item)}>"


def _text(name: str, value: Any, depth: int = 0) -> str | None:
    """The value as Python writes it, or its start; None if that would take the user's code."""
    if (numpy := sys.modules.get("numpy")) and is_a(value, numpy.number, numpy.bool_):
        # NumPy counts a duration as an integer, which would be shown without its unit.
        if is_a(value, numpy.timedelta64):
            return None
        value = numpy.generic.item(value)
    if value is None or type(value) is bool:
        return repr(value)
    if number := base_of(value, int, float, complex):
        if number is int and int.bit_length(value) > 256:
            return None
        return _HIDDEN if names_a_secret(name, is_number=True) else str(number.__repr__(value))
    if type(value) is range:
        return repr(value)
    if type(value) is PosixPath or _is_device(value):
        value = str(value)
    if not is_a(value, str, *(base for base, _ in _BRACKETS)):
        return None
    if names_a_secret(name):
        return _HIDDEN
    if is_a(value, str):
        start = str.__getitem__(value, slice(4 * _SHORT))
        return _HIDDEN if has_secret_form(start) else repr(start)
    return _items(value, depth) if depth < 3 else None


def _items(value: Any, depth: int) -> str:
    brackets: Sequence[str]
    base, brackets = next(pair for pair in _BRACKETS if is_a(value, pair[0]))
    if base is dict:
        pairs = itertools.islice(dict.items(value), _MOST_ITEMS)
        texts = [f"{_item('', key, depth)}: {_item(key, item, depth)}" for key, item in pairs]
    else:
        items = list(itertools.islice(base.__iter__(value), _MOST_ITEMS))
        labels = defined(type(value), "_fields")
        if type(labels) is not tuple:
            # An item may name the next, as in ("token", "abc") or ["login", "--token", "abc"].
            is_pair = base.__len__(value) == 2
            labels = ["", *(each if is_pair or _is_option(each) else "" for each in items)]
        texts = [_item(label, item, depth) for label, item in zip(labels, items, strict=False)]
        if base is tuple and len(items) == 1:
            brackets = ("(", ",)")
        elif base in (set, frozenset) and not items:
            brackets = (f"{base.__name__}(", ")")
    return brackets[0] + _listed(texts, base.__len__(value))[: 2 * _SHORT] + brackets[1]


def _listed(texts: list[str], total: int) -> str:
    return ", ".join([*texts, "..."] if total > len(texts) else texts)


def _is_option(item: Any) -> bool:
    return type(item) is str and item.startswith("-")


def _is_device(value: Any) -> bool:
    return type_name(value) == "device" and is_of_a_library(type(value))


def _cut(text: str, length: int = _SHORT) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
