from contextlib import suppress

from colab_mcp.application.files.move import Move
from colab_mcp.application.kernel.chunks import ChunkSize
from colab_mcp.domain.errors import BridgeError
from colab_mcp.remote.files import MOST_UNPACKED, Piece


async def carry_chunk(pieces, stored):
    """One chunk, which holds the first file. Returns the move and the pieces that it asked for."""
    asked = []

    async def pack(some, room):
        asked.extend(some)
        return {"lengths": [some[0].size], "growing": []}, b""

    async def unpack(some, lengths, data):
        return stored

    move = Move(pieces, pack, unpack, ChunkSize(2**20))
    with suppress(BridgeError):
        await move.carry_chunk()
    return move, asked


async def test_a_chunk_asks_only_for_files_that_could_be_in_it():
    pieces = [Piece(str(n), MOST_UNPACKED // 4) for n in range(100)]
    _, asked = await carry_chunk(pieces, {"outcomes": ["stored"], "errors": []})
    assert asked == pieces[:4]


async def test_the_file_that_a_move_failed_on_still_counts_as_left():
    move, _ = await carry_chunk([Piece("a", 7)], {"outcomes": [], "errors": ["The disk is full."]})
    assert (move.tally.bytes, move.bytes_left) == (0, 7)
