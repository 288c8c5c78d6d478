"""Cells, and what the bridge remembers of having shown one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from colab_mcp.domain.jsontext import Json

TEMPORARY_MARK = (
    "# colab-mcp: a temporary cell. It changes nothing if you run it; delete it freely."
)

CUT_MARK = re.compile(r"\[\.\.\. \d+ (?:characters|lines?) cut[^\]\n]*\]")
"""What a result puts in the place of text that it leaves out."""

_PROMPTS = re.compile(
    r"(?m)^[^#\n]*?(?<![\w.])"
    r"(input|(?:getpass\.)?getpass|(?:[\w.]+\.)?(?:drive\.mount|userdata\.get|files\.upload"
    r"|authenticate_user|notebook_login|wandb\.login))\s*\("
)


@dataclass(frozen=True, slots=True)
class Cell:
    id: str
    kind: str
    source: str
    outputs: Sequence[Json] = ()
    count: int | None = None

    @property
    def is_code(self) -> bool:
        return self.kind == "code"

    @property
    def is_blank(self) -> bool:
        return not self.source.strip()

    @property
    def is_temporary(self) -> bool:
        """Whether the bridge added this cell to run its own code."""
        return self.is_code and self.source.startswith(TEMPORARY_MARK)


def stream(text: str) -> Json:
    """Text as an nbformat record."""
    return {"output_type": "stream", "name": "stdout", "text": text}


def fingerprint(source: str) -> int:
    """Equal for sources that differ only as an editor may normalize them."""
    return hash(source.replace("\r\n", "\n").rstrip())


def prompt_in(source: str) -> str | None:
    """The first call in `source` that waits for the user in the tab."""
    match = _PROMPTS.search(source)
    return match[1] if match else None


@dataclass(frozen=True, slots=True)
class Sight:
    """A cell's source as the agent last knew it."""

    fingerprint: int
    hidden: int = 0
    """How many of its characters were cut from what was shown."""
    written: bool = False
    """Whether the bridge has written this cell."""

    def is_echoed_cut_by(self, content: str, source: str) -> bool:
        """Whether `content` looks like the cut `source` with the cut's marker taken out."""
        same_end = content[:60] == source[:60] or content[-60:] == source[-60:]
        return self.hidden > 0 and same_end and len(content) < len(source) - self.hidden / 2
