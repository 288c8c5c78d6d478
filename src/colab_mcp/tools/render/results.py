"""Results as MCP content."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import anyio
from fastmcp.tools import ToolResult
from mcp.types import ContentBlock, ImageContent, TextContent

from colab_mcp.application.session import Session, Sessions
from colab_mcp.application.tabs import Tab
from colab_mcp.domain import jsontext
from colab_mcp.domain.cells import size_of
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import ImageScaler, Picture
from colab_mcp.settings import LEAST_OUTPUT
from colab_mcp.tools.render.budget import squeeze
from colab_mcp.tools.render.outputs import Output

T = TypeVar("T")

_WHOLE_RESULT = 980_000
_MOST_IMAGES = 20
_ROOM_FOR_NOTICES = 240
_LARGE_OUTPUT = 500_000


async def off_the_loop(records: Sequence[Json], work: Callable[..., T], *arguments: Any) -> T:
    """Work on large outputs in a thread, so that other calls are answered meanwhile."""
    if size_of(records) < _LARGE_OUTPUT:
        return work(*arguments)
    return await anyio.to_thread.run_sync(work, *arguments)


def text_block(text: str) -> TextContent:
    return TextContent(type="text", text=text)


def content(
    result: Json, limit: int, pictures: Sequence[Picture] = (), *, is_error: bool = False
) -> ToolResult:
    text = jsontext.dumps(result)
    encoded = text.encode(errors="replace")
    # A file name that isn't valid Unicode holds surrogates, which `replace` has turned into `?`.
    if len(encoded) > limit or (not text.isascii() and encoded.decode() != text):
        result = squeeze(jsontext.loads(encoded.decode()), limit)
        text = jsontext.dumps(result)
    blocks: list[ContentBlock] = [text_block(text)]
    blocks += [ImageContent(type="image", data=p.data, mime_type=p.mime_type) for p in pictures]
    # Codex drops every block, images too, from a result that has structured content.
    return ToolResult(blocks, None if pictures else result, is_error=is_error)


def failure(error: BridgeError, limit: int = LEAST_OUTPUT) -> ToolResult:
    return content({"error": str(error), **error.facts}, limit, is_error=True)


class Attachments:
    """The images of one result."""

    def __init__(self, scaler: ImageScaler, room: int) -> None:
        self.pictures: list[Picture] = []
        self.not_shown = 0
        self._scaler = scaler
        self._room = room

    async def attach(self, outputs: Sequence[Output], cell_id: str) -> list[Output]:
        """Attach the images that fit, and say in each one's place what became of it."""
        return [
            replace(output, text=await self._caption(output, cell_id)) if output.image else output
            for output in outputs
        ]

    async def _caption(self, output: Output, cell_id: str) -> str:
        assert output.image
        name = f"image {output.number + 1}"
        if not self.not_shown and len(self.pictures) < _MOST_IMAGES:
            try:
                picture = await self._scaler.fit(output.image, self._room)
            except BridgeError as error:
                return f"[{name} can't be shown: {error}]"
            if sum(len(p.data) for p in (*self.pictures, picture)) <= self._room:
                self.pictures.append(picture)
                return f"[{name}: attached]"
        self.not_shown += 1
        return f"[{name}: read_cell cellId={cell_id} part=images offset={output.number}]"


class Results:
    """Makes the results of the notebook tools, each with whatever news is due."""

    def __init__(self, limit: int, scaler: ImageScaler, sessions: Sessions) -> None:
        self.limit = limit
        self._scaler = scaler
        self.sessions = sessions

    @property
    def session(self) -> Session:
        """That of the agent whose call this is."""
        return self.sessions.current

    def room(self, beside: Json, max_bytes: int | None = None) -> int:
        """The bytes left for one more value in a result that holds `beside`."""
        limit = min(self.limit, max_bytes or self.limit)
        return limit - _ROOM_FOR_NOTICES - jsontext.size(beside)

    def attachments(self) -> Attachments:
        # On the wire the text is escaped once more, which can double it.
        return Attachments(self._scaler, _WHOLE_RESULT - 2 * self.limit)

    def of(
        self, tab: Tab, result: Json, attachments: Attachments | None = None, *, known: str = ""
    ) -> ToolResult:
        """`known` is news that the result itself gives."""
        if attachments and attachments.not_shown:
            result = result | {"imagesNotShown": attachments.not_shown}
        return content(
            result | self._notices(tab, known),
            self.limit,
            attachments.pictures if attachments else (),
        )

    def failure(self, tab: Tab, error: BridgeError, facts: Json) -> ToolResult:
        return failure(
            BridgeError(str(error), **facts | error.facts | self._notices(tab)), self.limit
        )

    def _notices(self, tab: Tab, known: str = "") -> Json:
        notice = " ".join(each for each in self.session.take_notices(tab) if each != known)
        return {"notice": notice} if notice else {}
