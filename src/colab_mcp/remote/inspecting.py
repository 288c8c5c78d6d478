"""Reading an object without running any of the user's code.

Even `isinstance`, `==` and reading an attribute can reach that code. So classes are compared by
identity, and every method is taken from a built-in type or from a known library's class.
"""

import contextlib
import re
import sys
import types
from typing import Any

MISSING = object()
_LIBRARIES = re.compile(
    r"(numpy|pandas|torch|tensorflow|keras|jax|jaxlib|scipy|cupy|polars|pyarrow|xarray|datasets)"
)


def stored(value: Any, name: str) -> Any:
    """An attribute that is plain data, in a slot, the instance or its class; or else `MISSING`."""
    member = defined(type(value), name)
    if type(member) is types.MemberDescriptorType:
        with contextlib.suppress(AttributeError):
            return member.__get__(value)
    if defined(type(member), "__get__"):
        return MISSING
    return attributes(value).get(name, MISSING if member is None else member)


def attributes(value: Any) -> dict[str, Any]:
    """The instance's own dictionary."""
    reader = defined(type(value), "__dict__")
    is_plain = is_a(reader, types.GetSetDescriptorType, types.MemberDescriptorType)
    return found if is_plain and type(found := reader.__get__(value)) is dict else {}


def library_class(value: Any) -> type | None:
    """Its class or the nearest ancestor that a known library defines."""
    return next(filter(is_of_a_library, ancestors(type(value))), None)


def library_attribute(value: Any, library: type, name: str) -> Any:
    """An attribute as the library's class defines it, whatever a subclass has overridden."""
    descriptor = defined(library, name)
    with contextlib.suppress(Exception):
        if type(value) is not library and type(descriptor) is not types.GetSetDescriptorType:
            # The library's property would call the subclass's, so it gets a plain twin instead.
            if defined(library, "__del__"):
                return None
            twin: Any = object.__new__(library)
            vars(twin).update(defined(library, "__dict__").__get__(value))
            value = twin
        return descriptor.__get__(value, library) if descriptor else None
    return None


def defined(kind: type, name: str) -> Any:
    members = (vars(type)["__dict__"].__get__(ancestor) for ancestor in ancestors(kind))
    return next((each[name] for each in members if name in each), None)


def package_of(kind: type) -> str:
    module = vars(type)["__module__"].__get__(kind)
    return module.partition(".")[0] if type(module) is str else ""


def is_of_a_library(kind: type) -> bool:
    """A project's own module can have a library's name, as `datasets.py` often does."""
    package = package_of(kind)
    if not _LIBRARIES.fullmatch(package):
        return False
    return "-packages" in str(getattr(sys.modules.get(package), "__file__", ""))


def ancestors(kind: type) -> tuple[type, ...]:
    return tuple(vars(type)["__mro__"].__get__(kind))


def base_of(value: Any, *bases: Any) -> Any:
    return next((a for a in ancestors(type(value)) if any(a is base for base in bases)), None)


def is_a(value: Any, *bases: Any) -> bool:
    return base_of(value, *bases) is not None


def type_name(value: Any) -> str:
    return str.__getitem__(vars(type)["__name__"].__get__(type(value)), slice(80))
