"""The Colab machine as one end of a transfer."""

from collections.abc import Sequence
from typing import Any

from colab_mcp.application.machine.chunks import ChunkSize
from colab_mcp.application.machine.machine import FOLDER, Operation
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json

_STAGING = f"{FOLDER}/partial"
BYTES_PER_PIECE = 150
"""A generous share of a part for one entry of a listing."""
_ON_THE_WIRE = 45
"""About what an entry really takes: its checksum doesn't compress."""


class RemoteFolders:
    """Implements `Folders`. Listings go in parts too, since they can be megabytes."""

    def __init__(self, operation: Operation, up: ChunkSize, down: ChunkSize) -> None:
        self._operation = operation
        self._up = up
        self._down = down

    async def survey(self, root: str, most_bytes: int) -> Json:
        pieces: list[Any] = []

        async def step(size: int) -> tuple[Json, int]:
            reply = await self._operation.ask(
                "files.survey",
                root=root,
                most_bytes=most_bytes,
                start=len(pieces),
                count=size // BYTES_PER_PIECE * 2,
            )
            return reply.value, len(reply.value.get("pieces", ())) * _ON_THE_WIRE

        names = None
        while True:
            listing = await self._down.fit(step, 0)
            if names and names != listing.get("names"):
                raise BridgeError(
                    "Nothing was moved: files were added or removed while the folder was being "
                    "listed. Call again, or name a folder that has settled."
                )
            names = listing.get("names")
            pieces += listing.get("pieces", ())
            if not listing.get("pieces") or len(pieces) >= listing["count"]:
                return listing | {"pieces": pieces}

    async def compare(self, root: str, pieces: Sequence[Any]) -> Json:
        states: list[Any] = []

        async def step(size: int) -> tuple[Json, int]:
            some = pieces[len(states) : len(states) + size // BYTES_PER_PIECE * 2]
            reply = await self._operation.ask(
                "files.compare", root=root, pieces=some, staging=_STAGING
            )
            return reply.value, len(some) * _ON_THE_WIRE

        while True:
            comparison = await self._up.fit(step, (len(pieces) - len(states)) * _ON_THE_WIRE)
            states += comparison["states"]
            if len(states) >= len(pieces):
                return comparison | {"states": states}

    async def pack(self, root: str, pieces: Sequence[Any], room: int) -> tuple[Any, bytes]:
        # It changes nothing, but run later it would print a file into the notebook.
        reply = await self._operation.do("files.pack", root=root, pieces=pieces, room=room)
        return reply.value, reply.data

    async def unpack(
        self, root: str, pieces: Sequence[Any], lengths: list[int], data: bytes
    ) -> None:
        await self._operation.do(
            "files.unpack", data, root=root, pieces=pieces, lengths=lengths, staging=_STAGING
        )
