import math

from hypothesis import given
from hypothesis import strategies as st

from colab_mcp.domain.cells import Cell
from colab_mcp.domain.matching import match
from colab_mcp.domain.ordering import Disorder


def moved(order, moves):
    order = list(order)
    for cell_id, index in moves:
        assert 0 <= index < len(order)
        order.remove(cell_id)
        order.insert(index, cell_id)
    return order


@given(st.integers(0, 40), st.integers(0, 3), st.integers(0, 3), st.randoms())
def test_moves_put_the_wanted_cells_in_order_and_leave_the_order_of_the_rest(
    count, above, others, random
):
    wanted, below = [f"w{n}" for n in range(count)], [f"b{n}" for n in range(above)]
    current = below + wanted + [f"o{n}" for n in range(others)]
    for _ in range(random.choice([0, 1, 9, 99]) if current else 0):
        current.insert(random.randrange(len(current)), current.pop(random.randrange(len(current))))
    disorder = Disorder(current, wanted, below)
    rounds = disorder.rounds()
    assert len(rounds) <= math.ceil(math.log2(count or 1)) + 1
    shuffled = [move for moves in rounds for move in random.sample(moves, len(moves))]
    for order in (moved(current, disorder.fewest_moves()), moved(current, shuffled)):
        assert [c for c in order if c[0] != "o"][above:] == wanted
        assert [c for c in order if c[0] != "w"] == [c for c in current if c[0] != "w"]


def test_one_cell_out_of_place_takes_one_move():
    assert Disorder("bcdea", "abcde").fewest_moves() == [("a", 0)]
    assert Disorder("eabcd", "abcde").fewest_moves() == [("e", 4)]


def cells(side, *sources):
    return [Cell(f"{side}{n}", "code", source) for n, source in enumerate(sources)]


def test_a_repeated_source_is_matched_where_it_stands():
    assert match(cells("f", *"abxc"), cells("t", *"axbxc")) == {0: 0, 1: 2, 2: 3, 3: 4}


def test_an_edited_cell_is_matched_with_the_likest_in_its_place():
    in_file = cells("f", "a", "import os", "rate = 2", "z")
    assert match(in_file, cells("t", "a", "rate = 1", "z")) == {0: 0, 2: 1, 3: 2}
