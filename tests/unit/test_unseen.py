"""What is new between two looks at a cell, also when the page keeps only a window of a stream."""

import itertools
import random

import pytest

from colab_mcp.domain.cells import stream
from colab_mcp.tools.render.outputs import clean, transcript, unseen

NOTICE = "\x1b[1;30;43mStreaming output truncated to the last 5000 lines.\x1b[0m\n"
GAP = "[lines may be missing here: the tab keeps only a stream's last 5000 lines]\n"
PLOT = {"output_type": "display_data", "data": {"text/plain": "a plot"}}

either_notice = pytest.mark.parametrize("notice", [NOTICE, ""], ids=["notice", "silent"])


def steps(start, end):
    return "".join(f"step {n}\n" for n in range(start, end))


def window(text, notice):
    lines = text.splitlines(keepends=True)
    return notice + "".join(lines[-5000:]) if len(lines) > 5000 else text


def new(before, after):
    before, after = (clean([stream(x)] if isinstance(x, str) else x) for x in (before, after))
    fresh = unseen(after, before)
    whole = transcript(after)
    assert all(whole.startswith(o.text, o.offset) for o in fresh if o.text != GAP)
    return "".join(output.text for output in fresh)


@either_notice
@pytest.mark.parametrize(
    ("first", "second"),
    [(100, 5000), (100, 5050), (5000, 5001), (6000, 6000), (6000, 6001), (6000, 10_999)],
)
def test_only_the_lines_that_slid_into_the_window_are_new(notice, first, second):
    looks = (window(steps(0, end), notice) for end in (first, second))
    assert new(*looks) == steps(first, second)


@either_notice
@pytest.mark.parametrize("first", [3, 6000])
def test_lines_that_went_by_between_two_looks_are_reported_in_place(notice, first):
    looks = (window(steps(0, end), notice) for end in (first, 20_000))
    assert new(*looks) == GAP + steps(15_000, 20_000)


@either_notice
def test_a_log_of_few_distinct_lines_is_followed_exactly(notice):
    lines = random.Random(0).choices(["2ms/step\n", "3ms/step\n", "\n"], k=12_000)
    ends = [4000, 5500, 5501, 9000, 12_000]
    for first, second in itertools.pairwise(ends):
        looks = (window("".join(lines[:end]), notice) for end in (first, second))
        assert new(*looks) == "".join(lines[first:second])


@either_notice
def test_where_repeats_hide_how_far_the_window_moved_that_is_said(notice):
    looks = (window(text, notice) for text in ("tick\n" * 6000, "tick\n" * 7000 + "done\n"))
    assert new(*looks) == GAP + "done\n"


@either_notice
def test_a_recurring_line_at_both_edges_is_not_taken_for_proof_that_nothing_was_missed(notice):
    log = "".join(f"step {n}\n--\n" for n in range(9000))
    before, after = window(log[: log.index("step 3000")], notice), window(log + "end\n", notice)
    assert new(before, after).startswith(GAP + "step 6501\n")


@either_notice
@pytest.mark.parametrize(
    ("seen", "then", "fresh"),
    [
        ("half a", "half a line\nmore\n", " line\nmore\n"),
        (" 10%", " 90%\nmore\n", " 90%\nmore\n"),
        ("outer 1\ninner 1\n", "outer 2\ninner 2\nmore\n", "outer 2\ninner 2\nmore\n"),
    ],
)
def test_the_last_lines_of_a_window_may_be_finished_or_redrawn(notice, seen, then, fresh):
    assert new(*(window(steps(0, 6000) + end, notice) for end in (seen, then))) == fresh


@either_notice
def test_one_look_may_be_whole_and_the_other_a_window(notice):
    assert new(window(steps(0, 6000), notice), steps(0, 7000)) == steps(6000, 7000)
    assert new(steps(0, 6000), window(steps(0, 7000), notice)) == steps(6000, 7000)


@pytest.mark.parametrize(
    ("notice", "start"), [(NOTICE, "start\n"), ("", "start\n"), (NOTICE, "\rloading\n")]
)
def test_the_window_may_be_that_of_a_later_piece_of_the_stream(notice, start):
    before, after = (
        [stream(start), PLOT, stream(window(steps(0, end), notice))] for end in (6000, 6100)
    )
    assert new(before, [*after, PLOT]) == steps(6000, 6100) + "a plot"


@either_notice
def test_the_window_may_span_pieces_and_drop_the_first(notice):
    before = [stream(steps(0, 50)), PLOT, stream(steps(50, 4000)), PLOT, stream(steps(4000, 4500))]
    after = [PLOT, stream(notice + steps(100, 4000)), PLOT, stream(steps(4000, 5100))]
    assert new(before, after) == steps(4500, 5100)


def test_a_short_stream_that_was_cleared_and_written_again_is_new_from_its_first_change():
    assert new("loss\n0.9\n--\n", "--\nloss\n0.8\n") == "--\nloss\n0.8\n"


def test_a_display_that_was_rewritten_shorter_is_new():
    before, after = ([PLOT | {"data": {"text/plain": text}}] for text in ("100", "10"))
    assert new(before, after) == "10"
