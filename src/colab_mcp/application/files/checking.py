"""Asking the machine how its copy of a project differs, with as little as it needs to be told."""

from typing import Any

from colab_mcp.application.files.local import Scan
from colab_mcp.application.files.remote_folders import BYTES_PER_PIECE, ON_THE_WIRE
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain.jsontext import Json
from colab_mcp.remote.files import Piece
from colab_mcp.remote.project import fingerprint

FEW = 100
"""So many names fit into a step at any chunk size, or beside a chunk."""


class Checking:
    def __init__(self, visit: Visit, root: str, listed: dict[str, str] | None) -> None:
        self.listed = listed
        """The versions that the kernel was last told of, if that is known."""
        self.was_entered = True
        """Whether the kernel was working in the project already."""
        self.machine: str | None = None
        self._visit = visit
        self._root = root

    async def run(self, scan: Scan, gone: list[str]) -> tuple[Json, Json]:
        """`gone` names the files that are no longer here.

        Returns the state of each file that differs, and the machine's checksum of each gone one.
        """
        listed, self.listed = self.listed, None
        news = scan.changed_since(listed or {})
        reply: Json = {}
        if listed is not None and len(news) + len(gone) <= FEW:
            reply = await self._ask(news, gone, fingerprint(scan.pieces.values()), False)
        if "states" not in reply:
            reply = await self._check_all([*scan.pieces.values()], gone)
        self.listed = scan.versions()
        return reply["states"], reply["gone"]

    async def _check_all(self, pieces: list[Piece], gone: list[str]) -> Json:
        entries: list[Any] = [*pieces, *gone]
        found: Json = {"states": {}, "gone": {}}
        done = 0

        async def step(size: int) -> tuple[int, int]:
            page = entries[done : done + size // BYTES_PER_PIECE * 2]
            some = [entry for entry in page if isinstance(entry, Piece)]
            reply = await self._ask(some, page[len(some) :], None, is_first=not done)
            for key in found:
                found[key] |= reply[key]
            return len(page), len(page) * ON_THE_WIRE

        while True:
            done += await self._visit.door.up.fit(step, (len(entries) - done) * ON_THE_WIRE)
            if done >= len(entries):
                return found

    async def _ask(
        self, pieces: list[Piece], gone: list[str], whole: str | None, is_first: bool
    ) -> Json:
        reply = await self._visit.ask(
            "project.check",
            root=self._root,
            pieces=pieces,
            gone=gone,
            whole=whole,
            is_first=is_first,
            quiet=self._visit.door.timings.lease,
        )
        self.machine = reply.machine
        self.was_entered &= reply.value["entered"]
        return dict(reply.value)
