import json
import re
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colab_mcp.domain.cells import stream
from colab_mcp.domain.jsontext import size
from colab_mcp.tools.render.budget import fit_outputs, fit_source, head, squeeze
from colab_mcp.tools.render.outputs import clean, transcript, unseen
from colab_mcp.tools.render.terminal import render


def shown(*records):
    return transcript(clean(records))


def display(**bundle):
    data = {mime.replace("_", "/", 1): value for mime, value in bundle.items()}
    return {"output_type": "display_data", "data": data}


@pytest.mark.parametrize(
    ("written", "left"),
    [
        ("\x1b[1;31mred\x1b[0m \x1b]8;;http://x\x1b\\link\x1b]8;;\x07", "red link"),
        ("a\r\nb\r\n", "a\nb\n"),
        ("\r 10%|#  |\r100%|###|\n", "100%|###|\n"),
        ("downloading 100%\rdone", "done"),
        ("kept\r", "kept"),
        ("spin |\b/\b-\bok", "spin ok"),
        ("Epoch 1\n1/2 [=>.]" + "\b" * 9 + "\r2/2 [===] loss: 1\n", "Epoch 1\n2/2 [===] loss: 1\n"),
        ("\x1b[?25l 0/9 MB\r\x1b[2K 9/9 MB\n\x1b[?25hDone\n", " 9/9 MB\nDone\n"),
        ("\rout 0\n\rin 0\x1b[A\n\rin 9\x1b[A\rout 1\n\r    \x1b[A\rout 2\n", "out 2\n"),
        ("a\nb\n\x1b[2A\x1b[2Kc\n\x1b[2Kd\n", "c\nd\n"),
    ],
)
def test_a_terminals_last_state_is_what_is_left(written, left):
    assert render(written) == left


@pytest.mark.parametrize("unit", ["\x1b[31mred\x1b[0m\r\n", "\r 1%\r\x1b[2K99%\n", "ab\b\bc\n"])
def test_a_long_text_reads_the_same_wherever_its_slices_fall(unit):
    for padding in range(len(unit)):
        start = "x" * (65_500 + padding) + "\n"
        assert render(start + unit * 20) == start + render(unit) * 20


def test_prints_between_a_bars_updates_strand_none_of_its_states():
    records = []
    for n in range(3):
        records += [
            {"output_type": "stream", "name": "stderr", "text": f"\r{n}/2"},
            stream(f"s{n}\n"),
        ]
    assert shown(*records) == "2/2\ns0\ns1\ns2\n"


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [
        ("\r0/1\r1/1\ncat\n", "\r0/1\r1/1\ndog\n", "1/1\ncat\nplot\n1/1\ndog\n"),
        ("\r0/1", "\r1/1\n", "1/1\nplot"),
        ("0/1\n", "\x1b[A1/1\n", "1/1\nplot"),
    ],
)
def test_text_keeps_its_side_of_a_display_unless_it_redraws_what_came_before(before, after, text):
    assert shown(stream(before), display(text_plain="plot"), stream(after)) == text


@pytest.mark.parametrize(
    ("record", "text"),
    [
        (display(text_plain="   a\n0  1", text_html="<table>...</table>"), "   a\n0  1"),
        (display(text_plain="<module 'os'>"), "<module 'os'>"),
        (display(text_plain="<Markdown object>", text_markdown=["**a**\n", "b"]), "**a**\nb"),
        (
            display(
                text_plain="<IPython.core.display.HTML object>",
                text_html="<style>p{}</style><p>R&amp;D</p><table><tr><td>1</td> <td>2</td></tr>",
            ),
            "R&D\n1\t2",
        ),
        (display(text_plain="<JSON object>", application_json={"a": 1}), '{"a":1}'),
        (display(**{"image_svg+xml": "<svg/>"}), "[image/svg+xml: shown only in the tab]"),
        (
            display(text_plain="Slider()", **{"application_vnd.jupyter.widget-view+json": {}}),
            "[a widget, shown only in the tab; its first state was: Slider()]",
        ),
    ],
)
def test_of_a_bundle_the_most_useful_form_is_shown(record, text):
    assert shown(record) == text


def test_a_redrawn_line_is_new_and_the_lines_before_it_are_not():
    before, after = (clean([stream(f"start\n\r{n}%")]) for n in (10, 20))
    assert [output.text for output in unseen(after, before)] == ["20%"]


def test_long_output_keeps_its_head_its_tail_and_says_where_the_rest_is():
    log = "".join(f"line {n}\n" for n in range(50_000))
    (record,) = fit_outputs(clean([stream(log)]), 2000, "id")
    start, length, offset, end = re.split(r"\[\.\.\. (\d+) .* offset=(\d+)\]\n", record["text"])
    assert start.startswith("line 0\n")
    assert start + log[int(offset) : int(offset) + int(length)] + end == log


_CODES = [
    "\r",
    "\n",
    "\b",
    "\x1b[A",
    "\x1b[2K",
    "\x1b[31m",
    "\x1b",
    "\x1b]",
    "\x1b[",
    '"',
    "\\",
    "😀",
]
_CODES += ["<![", "<script>", "<td>", "&#"]
texts = st.lists(st.sampled_from(_CODES) | st.text(max_size=20), max_size=12).map("".join)
long_texts = st.builds(lambda text, times: text * times, texts, st.sampled_from([1, 1, 30, 400]))
records = st.one_of(
    st.builds(
        partial(dict, output_type="stream"),
        name=st.sampled_from(["stdout", "stderr"]),
        text=long_texts,
    ),
    st.builds(display, text_plain=long_texts),
    st.builds(display, text_html=long_texts),
    st.builds(
        partial(dict, output_type="error", ename="Boom"),
        evalue=long_texts,
        traceback=st.lists(long_texts, max_size=3),
    ),
)


@given(st.lists(records, max_size=8), st.sampled_from([1, 1, 40]), st.integers(400, 12_000))
def test_outputs_are_always_in_budget_valid_and_keep_the_exception(some, times, room):
    outputs = clean(some * times)
    fitted = fit_outputs(outputs, room, "abcdefghijkl")
    encoded = json.dumps(fitted, ensure_ascii=False, separators=(",", ":")).encode()
    assert len(encoded) <= room
    assert b"\\u001b" not in encoded
    assert any(r["output_type"] == "error" for r in fitted) == any("ename" in r for r in some)
    whole = transcript(outputs)
    assert all(whole.startswith(output.text, output.offset) for output in outputs)


@given(long_texts)
def test_rendering_leaves_no_control_code_and_is_stable(text):
    once = render(text)
    assert not set(once) & set("\r\b\x1b")
    assert render(once) == once


@given(long_texts, st.integers(6, 3000))
def test_pages_are_in_budget_and_join_up_to_the_whole(text, room):
    pages, offset = [], 0
    while offset < len(text[:5000]):
        pages.append(head(text[offset:5000], room))
        assert 0 < size(pages[-1]) - 2 <= room
        offset += len(pages[-1])
    assert "".join(pages) == text[:5000]


@given(st.lists(st.text("ab\n", min_size=1), min_size=1))
def test_the_new_parts_of_a_growing_stream_join_up_to_the_whole(writes):
    earlier, parts = [], []
    for count in range(len(writes)):
        outputs = clean([stream("".join(writes[: count + 1]))])
        parts += [output.text for output in unseen(outputs, earlier)]
        earlier = outputs
    assert parts == writes


@given(long_texts, st.integers(200, 5000))
def test_a_source_is_always_in_budget(source, room):
    assert size(fit_source(source, room, "abcdefghijkl")) - 2 <= room


@given(st.dictionaries(st.sampled_from("abcde"), long_texts | st.lists(texts, max_size=200)))
def test_the_last_guard_brings_any_result_into_budget(result):
    assert size(squeeze(result, 1000)) <= 1000
