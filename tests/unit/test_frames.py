import asyncio
import json

import pytest

from colab_mcp.adapters.tab.frames import parse_frame
from tests.standin.notebook import stringify

LONG = 'x"],"structuredContent":{\\\n' * 500


def reply(value, **more):
    result = {"content": [{"type": "text", "text": stringify(value)}], "structuredContent": value}
    return {"result": result | more, "jsonrpc": "2.0", "id": 7}


async def result_of(message, *needs_content):
    return (await parse_frame(stringify(message).encode(), *needs_content)).message.result


@pytest.mark.parametrize(
    ("sent", "read"),
    [(None, None), ("half \ud83d", "half \ufffd"), [json.loads("[" * 300 + "]" * 300)] * 2],
    ids=["plain", "half a pair", "deep"],
)
async def test_a_long_result_is_read_once(sent, read):
    result = await result_of(reply({"log": LONG, "more": sent}), lambda _: False)
    assert result == {"content": [], "structuredContent": {"log": LONG, "more": read}}


async def test_the_content_stays_by_default_and_for_an_error():
    plain, error = reply({"log": LONG}), reply({"log": LONG}, isError=True)
    assert await result_of(plain) == plain["result"]
    assert await result_of(error, lambda _: False) == error["result"]


async def test_a_key_of_the_same_name_inside_the_content_is_not_taken_for_the_result():
    message = reply({"log": LONG})
    message["result"]["content"][0]["_meta"] = {"list": [], "structuredContent": {}}
    assert await result_of(message, lambda _: False) == message["result"]


async def test_other_tasks_run_while_a_large_frame_is_parsed():
    parsing = asyncio.create_task(result_of(reply({"log": "x" * 2**24}), lambda _: False))
    await asyncio.sleep(0)
    assert not parsing.done()
    assert len((await parsing)["structuredContent"]["log"]) == 2**24
