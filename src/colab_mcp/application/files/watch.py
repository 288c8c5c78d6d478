"""The results on the machine, as known from one pull to the next."""

import zlib
from collections.abc import Iterable
from itertools import takewhile

import anyio

from colab_mcp.application.files.remote_folders import BYTES_PER_PIECE, ON_THE_WIRE
from colab_mcp.application.kernel.visit import Visit
from colab_mcp.domain import patterns
from colab_mcp.domain.checkpoints import Group, Listed, group
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.project import Link
from colab_mcp.domain.results import Fetch
from colab_mcp.domain.wholeness import Span, Verdict, first_saves, judge, outlives
from colab_mcp.remote.files import LOG_NAME, MOST_DOWN, MOST_UNPACKED, Piece

CANNOT_COME = {
    "large": f"over {MOST_DOWN >> 30} GiB: save it to Google Drive",
    "unreadable": "it can't be read there, or can't be made here",
    "outside": "a link that leads out of the project: download_files fetches what it leads to",
}
_PATIENCE = 120.0
"""Seconds for which a running job's checkpoint may look unfinished before it counts as it is."""


class Watch:
    """The machine sends only what has changed since its last reply."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.pieces: dict[str, Piece] = {}
        self.newest: str | None = None
        """The newest whole checkpoint at home."""
        self.moving: set[str] = set()
        """What a pull is carrying. Another may run while that one gives way, and leaves these."""
        self.was_overtaken = False
        """Whether a result was ever replaced while it was on its way."""
        self.told: set[str] = set()
        """The names that the agent has been told can't come."""
        self.deleted_here: list[str] = []
        """The listed results that came home, and are no longer there."""
        self.spans: list[Span] = []
        self._token: str | None = None
        self._carried: dict[str, tuple[Piece, bytes]] = {}
        """The bytes that came with the listing, from each piece's offset on."""
        self._listed_at = 0.0
        self._doubted_since: dict[str, float] = {}
        self._firsts: list[Group] = []

    @property
    def is_busy(self) -> bool:
        """Whether a job is running."""
        return any(span.how == "running" for span in self.spans)

    @property
    def cannot_come(self) -> dict[str, str]:
        """The results that no pull brings, each with the reason."""
        return {n: CANNOT_COME[p.flaw] for n, p in self.pieces.items() if p.flaw in CANNOT_COME}

    async def look(self, visit: Visit, hold: list[str] | None) -> bool:
        """One step. Returns whether there is more to hear."""

        async def step(size: int) -> tuple[bool, int]:
            token, self._token = self._token, None
            reply = await visit.ask(
                "results.look",
                root=self.link.remote,
                filters=patterns.filters(self.link.options.pull),
                token=token,
                room=size,
                count=size // BYTES_PER_PIECE,
                hold=None if self.moving else hold,
            )
            if visit.door.machine.id == self.link.machine:
                self._take(reply.value, reply.data)
            return reply.value["more"], len(reply.value["pieces"]) * ON_THE_WIRE + len(reply.data)

        return await visit.door.down.fit(step, 0)

    def judged(self) -> tuple[list[Group], list[Verdict]]:
        listing = {
            name: Listed(p.digest, p.size, p.modified, p.link, self._flaw(p), _is_log(p), p.has_end)
            for name, p in self.pieces.items()
            if p.flaw not in ("guarded", "outside") and not (p.link and p.flaw)
        }
        groups, now, since = group(listing), self._listed_at, self._doubted_since
        overdue = {name for name, began in since.items() if now - began > _PATIENCE}
        verdicts = judge(groups, self.link.results, self.spans, overdue, self._firsts)
        self._firsts = first_saves(self._firsts, groups, verdicts, self.spans)
        self._doubted_since = {
            each.name: since.get(each.name, now)
            for each, verdict in zip(groups, verdicts, strict=True)
            if verdict.state == "doubted" or (each.name in since and not self._is_home(each))
        }
        return groups, verdicts

    def _flaw(self, piece: Piece) -> str:
        """A table that its run is writing anew is no log, while the one here is longer."""
        old = self.link.results.get(piece.name)
        if piece.growing and old and piece.size < old.size and not LOG_NAME.search(piece.name):
            times = sorted((old.modified, piece.modified))
            if any(span.began <= times[0] and times[1] <= span.ended for span in self.spans):
                return "open"
        return piece.flaw

    def must_keep(self, each: Group, fetch: Fetch, here: Piece) -> bool:
        """Whether the file here is to be set aside, and not replaced, by that result.

        One that the user made, other than the project's code, is kept whatever replaces it.
        """
        name, old = fetch.name, self.link.results.get(fetch.name)
        if here.link or here.size <= 0:
            return False
        if fetch.kind == "result" and (not old or old.was_here):
            return True
        is_appended = here.size == self.pieces[name].offset
        is_plain = name in each.files and not (name.endswith(".log") or is_appended)
        return is_plain and outlives(each, name, here.size, here.modified, self.spans)

    def has_bytes_of(self, piece: Piece) -> bool:
        if piece.size <= piece.offset:
            return True
        carried, _ = self._carried.get(piece.name, (None, b""))
        return bool(carried and carried.digest == piece.digest and carried.offset <= piece.offset)

    async def pack(self, visit: Visit, pieces: list[Piece], room: int) -> tuple[Json, bytes]:
        """With no step, for as many of the first pieces as came with the listing."""
        if known := list(takewhile(self.has_bytes_of, pieces)):
            blocks = [self._bytes_of(piece) for piece in known]
            packed = {"lengths": list(map(len, blocks)), "growing": []}
            return packed, zlib.compress(b"".join(blocks), 0)
        # It changes nothing, but run later it would print a file into the notebook.
        reply = await visit.do("results.pack", root=self.link.remote, pieces=pieces, room=room)
        return reply.value, reply.data

    def distrust(self, names: Iterable[str]) -> None:
        """These changed on their way, so neither their bytes nor their offsets hold."""
        for name in self.pieces.keys() & names:
            self._carried.pop(name, None)
            self.pieces[name] = self.pieces[name]._replace(offset=0)

    def _bytes_of(self, piece: Piece) -> bytes:
        if piece.size <= piece.offset:
            return b""
        carried, data = self._carried[piece.name]
        return data[piece.offset - carried.offset :]

    def _is_home(self, each: Group) -> bool:
        results = self.link.results
        return all(n in results and results[n].digest == f.digest for n, f in each.files.items())

    def _take(self, reply: Json, data: bytes) -> None:
        if reply["is_fresh"]:
            self.pieces, self._doubted_since = {}, {}
        self.pieces |= {piece.name: piece for piece in map(Piece._make, reply["pieces"])}
        for name in reply["gone"]:
            self.pieces.pop(name, None)
        if "spans" in reply:
            self.spans = [Span(*span) for span in reply["spans"]]
        content, self._carried = zlib.decompressobj().decompress(data, MOST_UNPACKED), {}
        start = 0
        for name, length in reply.get("carried", ()):
            piece, end = self.pieces[name], start + max(length, 0)
            if piece.offset + length == piece.size:
                self._carried[name] = piece, content[start:end]
            start = end
        self._token, self._listed_at = reply["token"], anyio.current_time()


def _is_log(piece: Piece) -> bool:
    return piece.growing or bool(LOG_NAME.search(piece.name))
