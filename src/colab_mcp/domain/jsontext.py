"""JSON as browsers write it and as the agent reads it."""

import json
import re
from typing import Any

Json = dict[str, Any]

# A high half, with its low half if that follows; or a low half.
_SURROGATES = re.compile(
    r"\\u[dD](?:[89abAB][0-9a-fA-F]{2}(\\u[dD][c-fC-F][0-9a-fA-F]{2})?|[c-fC-F][0-9a-fA-F]{2})"
)
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def loads(text: str) -> Any:
    """Parse JSON, raising `ValueError` if it can't be read."""
    try:
        return json.loads(mend_surrogates(text))
    except RecursionError:
        raise ValueError("JSON nested too deeply") from None


def mend_surrogates(text: str) -> str:
    """`JSON.stringify` escapes half of a surrogate pair, as left by cutting an emoji in two.

    Such a string can't be written as UTF-8, so the half becomes U+FFFD.
    """

    def mend(match: re.Match[str]) -> str:
        first = match.start()
        while first and text[first - 1] == "\\":
            first -= 1
        if (match.start() - first) % 2:  # Its backslash is escaped, so it starts as plain text.
            return match[0][:6] + (r"\ufffd" if match[1] else "")
        return match[0] if match[1] else r"\ufffd"

    return _SURROGATES.sub(mend, text)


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
