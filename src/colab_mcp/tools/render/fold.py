"""A stretch of an output that is left out of a result, although `read_cell` has it."""

from typing import NamedTuple


class Fold(NamedTuple):
    start: int
    end: int
    what: str = ""
    """Names the whole lines that a marker stands for. Mere decoration goes without a marker."""
