"""Finding text in a cell's source."""

from collections.abc import Iterator

from colab_mcp.domain.cells import without_embedded_files

_LONGEST_LINE = 160


def matching_lines(source: str, wanted: str) -> Iterator[tuple[int, str]]:
    """The number, from 1, and the text of each line where `wanted` starts, in any letter case."""
    source = without_embedded_files(source).replace("\r\n", "\n")
    folded, wanted = source.casefold(), wanted.replace("\r\n", "\n").casefold()
    lines = source.split("\n") if wanted in folded else []
    index = start = 0
    while lines and (found := folded.find(wanted, start)) >= 0:
        index += folded.count("\n", start, found)
        yield index + 1, _around(lines[index], found - folded.rfind("\n", 0, found) - 1)
        start, index = folded.find("\n", found) + 1, index + 1
        if not start:
            return


def _around(line: str, column: int) -> str:
    start = max(min(column - _LONGEST_LINE // 3, len(line) - _LONGEST_LINE), 0)
    rest = len(line) - start - _LONGEST_LINE
    return (
        (f"[... {start} characters cut]" if start else "")
        + line[start : start + _LONGEST_LINE]
        + (f"[... {rest} characters cut]" if rest > 0 else "")
    )
