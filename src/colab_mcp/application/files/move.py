"""Carrying files from one end to the other in chunks, with a true count of what became of them."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from colab_mcp.application.files.remote_folders import BYTES_PER_PIECE
from colab_mcp.application.kernel.chunks import ChunkSize
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.remote.files import FOLDER, MOST_UNPACKED, Piece
from colab_mcp.remote.sending import CHANGING, UNREADABLE

Pack = Callable[[list[Piece], int], Awaitable[tuple[Json, bytes]]]
Unpack = Callable[[list[Piece], list[int], bytes], Awaitable[Json]]
_NOT_READ = {CHANGING: "changing", UNREADABLE: "unreadable"}


@dataclass
class Tally:
    bytes: int = 0
    arrived: list[Piece] = field(default_factory=list)
    """Whole entries, in the order that they were stored."""
    changing: list[str] = field(default_factory=list)
    """Being written at the source, so left as they were."""
    kept: list[str] = field(default_factory=list)
    """Changed at the destination on the way, so left as they were."""
    unmoved: list[str] = field(default_factory=list)
    """Unreadable at the source, or links that the destination can't hold."""
    unanswered: list[Piece] = field(default_factory=list)
    """Sent to their end with no word back, so perhaps stored."""
    errors: list[str] = field(default_factory=list)

    @property
    def files(self) -> list[Piece]:
        return [piece for piece in self.arrived if piece.size != FOLDER]


class Move:
    """It doesn't know which of its ends is the local one."""

    def __init__(
        self, pieces: Iterable[Piece], pack: Pack, unpack: Unpack, size: ChunkSize
    ) -> None:
        self.pending = deque(pieces)
        self.tally = Tally()
        self._pack = pack
        self._unpack = unpack
        self._size = size
        self._carried = 0
        """The bytes of the first pending file that this move has carried."""

    @property
    def bytes_left(self) -> int:
        return sum(max(piece.size - piece.offset, 0) for piece in self.pending)

    async def carry(
        self,
        may_go_on: Callable[[], Awaitable[bool]],
        record: Callable[[list[Piece]], Awaitable[None]],
    ) -> bool:
        """Returns False if it was stopped. `record` gets what each chunk brought, in any case."""
        while self.pending:
            if not await may_go_on():
                return False
            before = len(self.tally.arrived)
            try:
                await self.carry_chunk()
            finally:
                await record(self.tally.arrived[before:])
        return True

    async def carry_chunk(self) -> None:
        await self._size.fit(self._step, self.bytes_left)

    async def _step(self, size: int) -> tuple[None, int]:
        pieces = self._candidates(size)
        packed, data = await self._pack(pieces, size)
        for index in packed["growing"]:
            pieces[index] = pieces[index]._replace(growing=True)
        read = list(zip(pieces, packed["lengths"], strict=False))
        sent = [(piece, length) for piece, length in read if length >= 0]
        # A chunk that was sent again may be smaller, so the earlier one's doubt stays.
        whole = [piece for piece, length in sent if piece.offset + length == piece.size]
        self.tally.unanswered = list(dict.fromkeys([*self.tally.unanswered, *whole]))
        stored: Json = {"outcomes": [], "errors": []}
        if sent:
            stored = await self._unpack([p for p, _ in sent], [n for _, n in sent], data)
        answered = {piece.name for piece in whole}
        self.tally.unanswered = [p for p in self.tally.unanswered if p.name not in answered]
        self.tally.errors += stored["errors"]
        outcomes = iter(stored["outcomes"])
        for piece, length in read:
            if (outcome := _NOT_READ.get(length) or next(outcomes, None)) is None:
                self._count(piece, 0, "failed")
                self.pending.appendleft(piece._replace(offset=0))
                raise BridgeError(stored["errors"][-1])
            self._count(piece, length, outcome)
        return None, len(data)

    def _candidates(self, size: int) -> list[Piece]:
        """The files that could be in the next chunk. A download sends this list to the machine."""
        pieces, unpacked = [], 0
        for piece in islice(self.pending, size // BYTES_PER_PIECE):
            pieces.append(piece)
            if (unpacked := unpacked + piece.size - piece.offset) >= MOST_UNPACKED:
                break
        return pieces

    def _count(self, piece: Piece, length: int, outcome: str) -> None:
        tally = self.tally
        self.pending.popleft()
        carried, self._carried = self._carried, 0
        if outcome != "stored":
            tally.bytes -= carried
            lists = {"changing": tally.changing, "kept": tally.kept, "failed": []}
            lists.get(outcome, tally.unmoved).append(piece.name)
            return
        tally.bytes += length
        if piece.offset + length < piece.size:
            self.pending.appendleft(piece._replace(offset=piece.offset + length))
            self._carried = carried + length
        else:
            tally.arrived.append(piece)
