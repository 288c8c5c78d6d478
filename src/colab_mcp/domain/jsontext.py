"""JSON as browsers write it and as the agent reads it."""

import json
import re
from typing import Any

Json = dict[str, Any]

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# An escaped backslash and a whole pair are matched first, so that only lone halves are captured.
_ESCAPES = re.compile(
    r"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})"
)
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def loads(text: str) -> Any:
    """Parse JSON, raising `ValueError` if it can't be read.

    `JSON.stringify` escapes half of a surrogate pair, as left by cutting an emoji in two. Such
    a string can't be written as UTF-8, so the half becomes U+FFFD.
    """
    if _SURROGATE.search(text):
        text = _ESCAPES.sub(lambda match: "\ufffd" if match[1] else match[0], text)
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("JSON nested too deeply") from None


def dumps(value: object) -> str:
    """Compact JSON with non-ASCII text unescaped."""
    return _ENCODER.encode(value)


def size(value: object) -> int:
    """The bytes that `value` takes in a result."""
    return len(dumps(value).encode(errors="replace"))


def joined(value: object) -> str:
    """Text that nbformat allows to be a string or a list of strings."""
    if isinstance(value, list):
        try:
            return "".join(value)
        except TypeError:
            return "".join(map(str, value))
    return "" if value is None else str(value)
