"""How large an array, a model or a dataset is, found without running any of the user's code."""

import collections
import contextlib
import dis
import re
import sys
import types
from collections.abc import Callable
from typing import Any

from colab_mcp.remote.inspecting import (
    attributes,
    base_of,
    defined,
    is_a,
    is_of_a_library,
    library_attribute,
    library_class,
    package_of,
    stored,
    type_name,
)

Json = dict[str, Any]

SIZED = (str, bytes, bytearray, list, tuple, dict, set, frozenset, collections.deque, range)
_COLUMN_NAMES = {
    "pandas": "columns",
    "polars": "columns",
    "pyarrow": "column_names",
    "datasets": "column_names",
}


def array_facts(value: Any, most_columns: int = 0) -> Json:
    """The shape of an array or a table of a known library, and what else says what it holds."""
    if (library := library_class(value)) is None:
        return {}
    with _unheard_by_tensors():
        shape = library_attribute(value, library, "shape")
        if shape is None or is_a(shape, dict):
            return {}
        dtype, device = (library_attribute(value, library, name) for name in ("dtype", "device"))
    facts: Json = {"shape": [n if type(n) is int else None for n in shape]}
    if dtype := _library_text(dtype):
        facts["dtype"] = re.sub(r"^torch\.|^<dtype: '(.*)'>$", r"\1", dtype)[:80]
    if (device := _library_text(device)) and "cpu" not in device.lower():
        facts["device"] = device.rpartition("/device:")[2][:80]
    names = len(shape) == 2 and _COLUMN_NAMES.get(package_of(library))
    if names and (columns := library_attribute(value, library, names)) is not None:
        facts["columns"] = columns[:most_columns]
    return facts


def scalar_in(array: Any) -> float | None:
    """The number that an array with no dimensions holds."""
    library = library_class(array)
    # A masked number has no value, and on a TPU reading one would compile and run a graph.
    if not library or "Masked" in library.__name__ or "xla" in array_facts(array).get("device", ""):
        return None
    is_tensor = is_a(array, getattr(sys.modules.get("torch"), "Tensor", None))
    if type(array) is not library and not is_tensor:
        return None
    with contextlib.suppress(Exception), _unheard_by_tensors():
        if read := defined(library, "item"):
            kind = array_facts(array).get("dtype", "")
            number = None if kind.startswith(("timedelta", "datetime")) else read(array)
        else:  # TensorFlow's tensors have no `item`.
            number = defined(library, "numpy")(array).item()
        return number if is_a(number, int, float, complex) else None
    return None


def model_facts(value: Any) -> Json:
    """Of a PyTorch module. A weight that several layers share counts once."""
    module = getattr(sys.modules.get("torch.nn"), "Module", None)
    layers: dict[int, Any] = {}
    weights: dict[int, Any] = {}
    unread = [value]
    while unread:
        if is_a(layer := unread.pop(), module) and id(layer) not in layers:
            layers[id(layer)] = layer
            own = attributes(layer)
            weights |= {id(w): w for w in dict.values(own["_parameters"]) if w is not None}
            unread += dict.values(own["_modules"])
    # A lazy layer's weights have no size until its first call.
    if not layers or any(type_name(w) == "UninitializedParameter" for w in weights.values()):
        return {}
    tensor = sys.modules["torch"].Tensor
    with _unheard_by_tensors():
        sizes = [(tensor.numel(w), tensor.requires_grad.__get__(w)) for w in weights.values()]
    facts: Json = {"parameters": sum(size for size, _ in sizes)}
    if (trainable := sum(size for size, learns in sizes if learns)) != facts["parameters"]:
        facts["trainable"] = trainable
    described = [array_facts(weight) for weight in weights.values()]
    if described:
        facts["dtype"] = ", ".join(sorted({each["dtype"] for each in described}))
        facts["device"] = ", ".join(sorted({each.get("device", "cpu") for each in described}))
    return facts


def length_of(value: Any, depth: int = 0) -> int | None:
    """What `len` would give, if `__len__` only passes on the size of something that it stores."""
    method = defined(type(value), "__len__")
    if (base := base_of(value, *SIZED)) and method is defined(base, "__len__"):
        return len(value)
    if shape := array_facts(value).get("shape"):
        return shape[0] if method is defined(library_class(value) or object, "__len__") else None
    if type(method) is not types.FunctionType or "len" in method.__globals__ or depth > 5:
        return None
    steps, attribute = _steps(method)
    for form, read in _LENGTH_FORMS:
        if steps == _steps(form)[0]:
            with contextlib.suppress(LookupError):
                length = read(stored(value, attribute), depth + 1)
                return length if type(length) is int else None
    return None


def _rows(array: Any, _depth: int) -> Any:
    return array_facts(array)["shape"][0]


def _at(items: Any, place: int) -> Any:
    return items[place] if type(items) is list or type(items) is tuple else None


_LENGTH_FORMS: list[tuple[Callable[[Any], Any], Callable[[Any, int], Any]]] = [
    (lambda self: len(self.x), length_of),
    (lambda self: self.x, lambda x, _: x),
    (lambda self: self.x.shape[0], _rows),
    (lambda self: self.x.size(0), _rows),
    (lambda self: self.x[0].size(0), lambda x, depth: _rows(_at(x, 0), depth)),
    (lambda self: self.x[-1], lambda x, _: _at(x, -1)),
]
"""Ways to write `__len__`, each with how to get the same number from the attribute `x`."""


def _steps(function: Any) -> tuple[list[tuple[str, Any]], str]:
    """Its bytecode without the name of the first attribute that it reads, and that name."""
    steps = [(each.opname, each.argval) for each in dis.get_instructions(function)]
    first = next((step for step in steps if step[0] == "LOAD_ATTR"), ("", ""))
    return [("LOAD_ATTR", "") if step is first else step for step in steps], first[1]


def _unheard_by_tensors() -> contextlib.AbstractContextManager[Any]:
    """A tensor's subclass would otherwise hear of each read through `__torch_function__`."""
    core = sys.modules.get("torch._C")
    return core.DisableTorchFunction() if core else contextlib.nullcontext()


def _library_text(value: Any) -> str:
    return str(value) if type(value) is str or is_of_a_library(type(value)) else ""
