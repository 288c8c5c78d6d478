"""Whatever comes from the page is read, or fails as one of our errors."""

import asyncio
import base64
import json
import zlib

import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colab_mcp.adapters.local.ipynb import IpynbFiles
from colab_mcp.adapters.tab.frames import InvalidFrame, parse_frame
from colab_mcp.adapters.tab.page import ColabPage
from colab_mcp.domain import jsontext
from colab_mcp.domain.cells import stream
from colab_mcp.domain.errors import NoProof, PageError
from colab_mcp.domain.evidence import exception_in
from colab_mcp.domain.notebook_file import NotebookFile, Origins
from colab_mcp.domain.remote_cell import read_reply
from colab_mcp.tools.render.budget import fit_outputs
from colab_mcp.tools.render.outputs import clean
from tests.standin.results import stringify

_WORDS = "cells id source outputs output_type stream error execute_result data text name ename code"
_WORDS += " traceback text/plain text/html image/png cell_type execution_count metadata content"
_WORDS += " tools inputSchema properties required get_cells isError structuredContent newCellId"
words = st.sampled_from(_WORDS.split())
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=5),
    max_leaves=15,
)
objects = st.dictionaries(words, values, max_size=4)
kinds = st.sampled_from(["stream", "error", "display_data", "execute_result", "new"])
# With the fields that a known shape needs, so that most get past the check and are shown.
needed = st.fixed_dictionaries(
    {"output_type": kinds, "name": words, "text": words, "ename": words, "data": objects}
)
outputs = st.lists(st.builds(lambda o, n: o | n, objects, needed), max_size=3)
cells = st.builds(
    lambda c, o: {"source": "x"} | c | {"id": "a b", "cell_type": "code", "outputs": o},
    objects,
    outputs,
)


class Answers:
    def __init__(self, result):
        self.result = result

    async def request(self, method, params, deadline):
        return self.result


@given(objects | st.builds(lambda c: {"structuredContent": {"cells": [c, c]}}, cells))
def test_any_page_result_is_refused_or_can_be_shown_and_exported(tmp_path, result):
    async def read():
        page = ColabPage(Answers(result), call_deadline=1)
        await page.list_tools()
        try:
            found = await page.cells(outputs=True)
        except PageError:
            return
        for cell in found:
            assert isinstance(exception_in(cell.outputs), str | None)
            assert jsontext.size(fit_outputs(clean(cell.outputs), 500, "id")) <= 500
        await IpynbFiles().write(
            str(tmp_path / "n.ipynb"), Origins().restore(found, NotebookFile()), overwrite=True
        )
        nbformat.validate(json.loads((tmp_path / "n.ipynb").read_bytes()))

    asyncio.run(read())


@given(
    st.text(st.sampled_from(["\\", "u", "d", "8", "\ud83d", "\ude00", "😀", '"', "\u2028", "\0"]))
)
def test_any_string_that_a_browser_can_emit_is_read_as_valid_text(text):
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert jsontext.loads(stringify(text)) == jsontext.loads(json.dumps(text)) == expected


@given(st.binary() | objects.map(lambda value: json.dumps(value).encode()))
def test_a_garbage_frame_is_an_invalid_frame(frame):
    assert isinstance(asyncio.run(parse_frame(frame)), InvalidFrame)


@pytest.mark.parametrize(
    ("frame", "request_id", "broken"),
    [
        (b'{"result":[1],"jsonrpc":"2.0","id":7}', 7, False),
        (b'{"jsonrpc":"2.0","id":7,"result":{"a":', 7, True),
        (b'{"result":{"id":7,"a":', None, True),
        (b'{"id":7,"method":5}', None, False),
        (b"hello", None, False),
    ],
)
def test_an_unreadable_reply_is_traced_to_its_call(frame, request_id, broken):
    invalid = asyncio.run(parse_frame(frame))
    assert (invalid.request_id, invalid.broken_reply) == (request_id, broken)


def _line(fields, data=b"data"):
    packed = base64.b64encode(zlib.compress(json.dumps(fields).encode())).decode()
    return f"<0123456789ab:{packed}:{base64.b64encode(data).decode()}:0123456789ab>\n"


GOOD = _line({"machine": "m", "kernel": "k", "ticket": "t", "modules": [], "value": [1]})


def test_a_reply_is_found_among_other_output_but_only_by_its_nonce():
    records = [stream("a thread printed this" + GOOD[:20]), stream(GOOD[20:] + "and this")]
    reply = read_reply(records, "0123456789ab")
    assert (reply.value, reply.data) == ([1], b"data")
    with pytest.raises(NoProof):
        read_reply(records, "n1")


@given(
    st.integers(0, len(GOOD) - 2).map(lambda end: GOOD[:end])
    | st.text().map(lambda junk: f"<0123456789ab:{junk}:0123456789ab>")
    | values.map(_line)
)
def test_a_cut_or_garbled_reply_is_no_proof(text):
    with pytest.raises(NoProof):
        read_reply([stream(text)], "0123456789ab")
