"""The notebook's variables, described without running any of the user's code.

Even `isinstance`, `==` and reading an attribute can reach that code. So classes are compared by
identity, and every method is taken from a built-in type or from a known library's class.
"""

import collections
import contextlib
import itertools
import re
import sys
import types
from collections.abc import Sequence
from pathlib import PosixPath
from typing import Any

Json = dict[str, Any]

_HIDDEN = "[hidden]"
_SHORT = 80
_MOST_ITEMS = 12
_SIZED = (str, bytes, bytearray, list, tuple, dict, set, frozenset, collections.deque, range)
_BRACKETS = ((list, "[]"), (tuple, "()"), (dict, "{}"), (set, "{}"), (frozenset, "{}"))
_LIBRARIES = re.compile(
    r"(numpy|pandas|torch|tensorflow|keras|jax|jaxlib|scipy|cupy|polars|pyarrow|xarray|datasets)"
)
_COLUMN_NAMES = {
    "pandas": "columns",
    "polars": "columns",
    "pyarrow": "column_names",
    "datasets": "column_names",
}
_SECRET_NAME = re.compile(r"secret|passw|passphrase|credential|\b(?:pass|pwd?|pin|creds?)\b")
# Numbers under these names are usually counts and ids, as in `max_tokens`.
_SECRET_TEXT_NAME = re.compile(
    r"(?:token|key|cookie)s?\b|\b(?:auth|authorization|bearer|dsn|pat|webhook)\b"
)
_SECRET_FORM = re.compile(
    r"\b(?:[sprg]k[-_]|gsk_|hf_|gh[pousr]_|github_pat_|glpat-|xox\w-|AIza|A[KS]IA|ya29\.|eyJ)"
    r"[\w-]{12}|-----BEGIN |://[^/\s]*:[^/\s]+@"
    r"|(?i:(?:token|key|secret|passw(?:or)?d|pwd|sig|signature)[\"']?\s*[=:]\s*\S|bearer\s+\S{8})"
    r"|(?i:--(?:token|password|api-key)\s+\S)"
    # What is left looks random: a long run of letters and digits, or 40 characters of base64.
    r"|(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20}|(?=[a-z]*[A-Z])[A-Za-z]{32}"
    r"|^(?=.*\d)(?=.*[A-Z])[A-Za-z\d+][A-Za-z\d+/]{39}$|\b[\da-f]{8}(?:-[\da-f]{4}){3}-"
)


def describe(shell: Any, search: str, most: int) -> Json:
    """Up to `most` variables whose names hold `search`, data before functions and classes."""
    data, code, modules = [], [], []
    for name, value in list(shell.user_ns.items()):
        if type(name) is not str or name.startswith("_") or search.lower() not in name.lower():
            continue
        if name in shell.user_ns_hidden and shell.user_ns_hidden[name] is value:
            continue
        if _is_a(value, types.ModuleType):
            modules.append(name)
        elif _is_a(value, type, types.FunctionType, types.BuiltinFunctionType):
            code.append((name, value))
        else:
            data.append((name, value))
    return {
        "variables": [_entry(name, value) for name, value in (data + code)[:most]],
        "total": len(data) + len(code),
        "modules": modules,
    }


def _entry(name: str, value: Any) -> Json:
    entry = {"name": name, "type": "class" if _is_a(value, type) else _type_name(value)}
    # One object that is half built, or that another thread is changing, keeps only its type.
    with contextlib.suppress(Exception):
        entry |= _details(name, value)
    return entry


def _details(name: str, value: Any) -> Json:
    details: Json = {}
    text = _text(name, value)
    if text is None:
        details = _array(value)
    elif text == _HIDDEN:
        return {"value": text}
    if base := _base(value, *_SIZED):
        details["length"] = base.__len__(value)
    return details if text is None else details | {"value": _cut(text)}


def _text(name: str, value: Any, depth: int = 0) -> str | None:
    """The value as Python writes it, or its start; None if that would take the user's code."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]", " ", name[:200]).lower()
    if (numpy := sys.modules.get("numpy")) and _is_a(value, numpy.number, numpy.bool_):
        # NumPy counts a duration as an integer, which would be shown without its unit.
        if _is_a(value, numpy.timedelta64):
            return None
        value = numpy.generic.item(value)
    if value is None or type(value) is bool:
        return repr(value)
    if number := _base(value, int, float, complex):
        if number is int and int.bit_length(value) > 256:
            return None
        return _HIDDEN if _SECRET_NAME.search(words) else str(number.__repr__(value))
    if type(value) is range:
        return repr(value)
    if type(value) is PosixPath or _is_device(value):
        value = str(value)
    if not _is_a(value, str, *(base for base, _ in _BRACKETS)):
        return None
    if _SECRET_NAME.search(words) or _SECRET_TEXT_NAME.search(words):
        return _HIDDEN
    if _is_a(value, str):
        start = str.__getitem__(value, slice(4 * _SHORT))
        return _HIDDEN if _SECRET_FORM.search(start) else repr(start)
    return _items(value, depth) if depth < 3 else None


def _items(value: Any, depth: int) -> str:
    brackets: Sequence[str]
    base, brackets = next(pair for pair in _BRACKETS if _is_a(value, pair[0]))

    def text(label: Any, item: Any) -> str:
        name = label if type(label) is str else ""
        return _text(name, item, depth + 1) or f"<{_type_name(item)}>"

    if base is dict:
        pairs = itertools.islice(dict.items(value), _MOST_ITEMS)
        texts = [f"{text('', key)}: {text(key, item)}" for key, item in pairs]
    else:
        items = list(itertools.islice(base.__iter__(value), _MOST_ITEMS))
        # Unless this is a named tuple, an item may name the next, as in ["--token", "abc"].
        fields = _defined(type(value), "_fields")
        labels = fields if type(fields) is tuple else ("", *items)
        texts = [text(label, item) for label, item in zip(labels, items, strict=False)]
        if base is tuple and len(items) == 1:
            brackets = ("(", ",)")
        elif base in (set, frozenset) and not items:
            brackets = (f"{base.__name__}(", ")")
    more = ["..."] * (base.__len__(value) > len(texts))
    return brackets[0] + ", ".join(texts + more)[: 2 * _SHORT] + brackets[1]


def _array(value: Any) -> Json:
    """The shape of an array or a table of a known library, and what else says what it holds."""
    library = next(filter(_is_of_a_library, _ancestors(type(value))), None)
    if library is None:
        return {}
    torch = sys.modules.get("torch")
    # A tensor's subclass would otherwise hear of each read through `__torch_function__`.
    is_tensor = _is_a(value, getattr(torch, "Tensor", None))
    with torch._C.DisableTorchFunction() if torch and is_tensor else contextlib.nullcontext():
        shape = _attribute(value, library, "shape")
        if shape is None or _is_a(shape, dict):
            return {}
        dtype, device = _attribute(value, library, "dtype"), _attribute(value, library, "device")
    details: Json = {"shape": [n if type(n) is int else None for n in shape]}
    if dtype := _library_text(dtype):
        details["dtype"] = _cut(re.sub(r"^torch\.|^<dtype: '(.*)'>$", r"\1", dtype))
    if (device := _library_text(device)) and "cpu" not in device.lower():
        details["device"] = _cut(device.rpartition("/device:")[2])
    names = len(shape) == 2 and _COLUMN_NAMES.get(_package(library))
    if names and (columns := _attribute(value, library, names)) is not None:
        labels = [_text("", label) or "?" for label in columns[:_MOST_ITEMS]]
        details["columns"] = _cut(", ".join(labels + ["..."] * (shape[1] > len(labels))), 160)
    return details


def _library_text(value: Any) -> str:
    return str(value) if type(value) is str or _is_of_a_library(type(value)) else ""


def _attribute(value: Any, library: type, name: str) -> Any:
    """An attribute as the library's class defines it, whatever a subclass has overridden."""
    descriptor = _defined(library, name)
    with contextlib.suppress(Exception):
        if type(value) is not library and type(descriptor) is not types.GetSetDescriptorType:
            # The library's property would call the subclass's, so it gets a plain twin instead.
            if _defined(library, "__del__"):
                return None
            twin: Any = object.__new__(library)
            vars(twin).update(_defined(library, "__dict__").__get__(value))
            value = twin
        return descriptor.__get__(value, library) if descriptor else None
    return None


def _defined(kind: type, name: str) -> Any:
    members = (vars(type)["__dict__"].__get__(ancestor) for ancestor in _ancestors(kind))
    return next((each[name] for each in members if name in each), None)


def _package(kind: type) -> str:
    module = vars(type)["__module__"].__get__(kind)
    return module.partition(".")[0] if type(module) is str else ""


def _is_of_a_library(kind: type) -> bool:
    """A project's own module can have a library's name, as `datasets.py` often does."""
    package = _package(kind)
    if not _LIBRARIES.fullmatch(package):
        return False
    return "-packages" in str(getattr(sys.modules.get(package), "__file__", ""))


def _is_device(value: Any) -> bool:
    return _type_name(value) == "device" and _is_of_a_library(type(value))


def _ancestors(kind: type) -> tuple[type, ...]:
    return tuple(vars(type)["__mro__"].__get__(kind))


def _base(value: Any, *bases: Any) -> Any:
    return next((a for a in _ancestors(type(value)) if any(a is base for base in bases)), None)


def _is_a(value: Any, *bases: Any) -> bool:
    return _base(value, *bases) is not None


def _type_name(value: Any) -> str:
    return str.__getitem__(vars(type)["__name__"].__get__(type(value)), slice(_SHORT))


def _cut(text: str, length: int = _SHORT) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
