import itertools

import pytest

from colab_mcp.domain.run_state import (
    Ended,
    Failed,
    IllegalMove,
    Joining,
    Lost,
    NotRun,
    Queued,
    Received,
    Sent,
    Unconfirmed,
    Watching,
    move,
)

STATES = [
    *(Received(), Queued(), Joining(), Sent(), Watching(), Unconfirmed("")),
    *(Lost(""), Ended("ok"), NotRun(""), Failed("")),
]
# A row for each state that a run is in, and a column for each that it goes to, in that order.
TABLE = """
    . x . x x . . . x x
    . . x x . . . x x x
    . x x . x x x x . x
    . . . . x x x x . x
    . . . . x x x x . x
    . . . . x . . . . .
    . . . . x . . . . .
    . . . . . . . . . .
    . . . . . . . . . .
    . . . . . . . . . .
"""


def test_exactly_the_moves_in_the_table_are_legal():
    for (state, to), mark in zip(itertools.product(STATES, STATES), TABLE.split(), strict=True):
        if mark == "x":
            assert move(state, to) is to
        else:
            with pytest.raises(IllegalMove):
                move(state, to)


def test_each_state_has_one_status():
    assert [state.status for state in STATES] == [
        *["running"] * 5,
        *("unconfirmed", "lost", "ok", "stopped", "error"),
    ]
