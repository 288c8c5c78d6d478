"""Cells, and what can be told from a source."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from colab_mcp.domain.jsontext import Json, joined

TEMPORARY_MARK = (
    "# colab-mcp: a temporary cell. It changes nothing if you run it; delete it freely."
)

SCRATCH_CELL = "lIYdn1woOS1n"
"""The id of the cell that every scratch notebook starts with."""

CUT_MARK = re.compile(r"\[\.\.\. \d+ (?:characters|lines?) cut[^\]\n]*\]")
"""What a result puts in the place of text that it leaves out."""

_PROMPTS = re.compile(
    r"(?m)^[^#\n]*?(?<![\w.])"
    r"(input|(?:getpass\.)?getpass|(?:[\w.]+\.)?(?:drive\.mount|userdata\.get|files\.upload"
    r"|authenticate_user|notebook_login|wandb\.login))\s*\("
)
_MOUNT = re.compile(r"(?m)^[^#\n]*drive\.mount[ \t]*\(")
_QUESTION = re.compile(r"(?i)(?:[?:>]|[\[(]y(?:es)?/no?[^\])]*[\])])[ \t]*$")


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


def printed(records: Sequence[Json]) -> str:
    return "".join(joined(r.get("text")) for r in records if r.get("name") == "stdout")


def size_of(records: Sequence[Json]) -> int:
    """About how many characters of text and images the records hold."""
    parts = (record.get("data", record) for record in records)
    values = (value for part in parts if isinstance(part, dict) for value in part.values())
    return sum(len(joined(value)) for value in values)


def normalized(source: str) -> str:
    return source.replace("\r\n", "\n").rstrip()


def fingerprint(source: str) -> int:
    """Equal for sources that differ only as an editor may normalize them."""
    return hash(normalized(source))


def without_embedded_files(source: str) -> str:
    """The source without the base64 of its data addresses, which holds no words."""
    return re.sub(r";base64,[A-Za-z0-9+/=]{100,}", ";base64,...", source)


def prompt_in(source: str) -> str | None:
    """The first call in `source` that waits for the user in the tab."""
    match = _PROMPTS.search(source)
    return match[1] if match else None


def mounts_drive(source: str) -> bool:
    return _MOUNT.search(source) is not None


def may_release(source: str) -> bool:
    """Only a reason for more care: the kernel's hooks tell of a release, however it is written."""
    return "unassign" in source


def unanswered_question(text: str) -> bool:
    """Whether output ends in the middle of a line that reads like a prompt."""
    line = text[-300:].rpartition("\n")[2]
    return "\r" not in line and _QUESTION.search(line) is not None
