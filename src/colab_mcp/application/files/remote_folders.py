"""The Colab machine as one end of a transfer."""

from collections.abc import Sequence
from typing import Any

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain.jsontext import Json

BYTES_PER_PIECE = 150
"""A generous share of a chunk for one entry of a listing."""
ON_THE_WIRE = 45
"""About what an entry really takes: its checksum doesn't compress."""


class RemoteFolders:
    """Implements `Folders`. Listings go in chunks too, since they can be megabytes."""

    def __init__(self, visit: Visit) -> None:
        self.machine = ""
        """The id of the machine, once it has listed or compared something."""
        self._visit = visit
        self._up = visit.door.up
        self._down = visit.door.down

    async def survey(self, root: str, most_bytes: int, filters: Json, quick: bool = False) -> Json:
        after = None

        async def step(size: int) -> tuple[Json, int]:
            page = await self._ask(
                "sending.survey",
                root=root,
                most_bytes=most_bytes,
                filters=filters,
                quick=quick,
                after=after,
                count=size // BYTES_PER_PIECE * 2,
            )
            return page, len(page.get("pieces", ())) * ON_THE_WIRE

        listing = page = await self._down.fit(step, 0)
        while after := page.get("last"):
            page = await self._down.fit(step, 0)
            if "largest" in page:
                return page
            listing["pieces"] += page["pieces"]
            listing["unmoved"] = list(dict.fromkeys(listing["unmoved"] + page["unmoved"]))
        return listing

    async def compare(self, root: str, pieces: Sequence[Any], quick: bool = False) -> Json:
        states: list[Any] = []

        async def step(size: int) -> tuple[Json, int]:
            some = pieces[len(states) : len(states) + size // BYTES_PER_PIECE * 2]
            page = await self._ask("uploads.look", root=root, pieces=some, quick=quick)
            return page, len(some) * ON_THE_WIRE

        while True:
            comparison = await self._up.fit(step, (len(pieces) - len(states)) * ON_THE_WIRE)
            states += comparison["states"]
            if len(states) >= len(pieces):
                return comparison | {"states": states}

    async def pack(self, root: str, pieces: Sequence[Any], room: int) -> tuple[Json, bytes]:
        # It changes nothing, but run later it would print a file into the notebook.
        reply = await self._visit.do("sending.pack", root=root, pieces=pieces, room=room)
        return reply.value, reply.data

    async def unpack(
        self, root: str, pieces: Sequence[Any], lengths: list[int], data: bytes
    ) -> Json:
        reply = await self._visit.do(
            "uploads.store", data, root=root, pieces=pieces, lengths=lengths
        )
        return dict(reply.value)

    async def _ask(self, function: str, **arguments: Any) -> Json:
        reply = await self._visit.ask(function, **arguments)
        self.machine = reply.machine or ""
        return dict(reply.value)
