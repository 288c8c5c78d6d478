import asyncio
import json

import pytest

from colab_mcp.adapters.tab.frames import parse_frame
from tests.standin.results import stringify

LONG = "a line\n" * 500


def reply(value):
    result = {"content": [{"type": "text", "text": stringify(value)}], "structuredContent": value}
    return {"result": result, "jsonrpc": "2.0", "id": 7}


async def result_of(message):
    return (await parse_frame(stringify(message).encode())).message.result


@pytest.mark.parametrize(
    ("sent", "read"),
    [(None, None), ("half \ud83d", "half \ufffd"), [json.loads("[" * 300 + "]" * 300)] * 2],
    ids=["plain", "half a pair", "deep"],
)
async def test_what_a_browser_writes_is_read(sent, read):
    result = await result_of(reply({"log": LONG, "more": sent}))
    assert result["structuredContent"] == {"log": LONG, "more": read}


async def test_other_tasks_run_while_a_large_frame_is_parsed():
    parsing = asyncio.create_task(result_of(reply({"log": "x" * 2**24})))
    await asyncio.sleep(0)
    assert not parsing.done()
    assert len((await parsing)["structuredContent"]["log"]) == 2**24
