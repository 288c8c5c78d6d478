"""`Page` on the real page. The only module that knows its tools' names and JSON."""

import math
from typing import Any

from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from colab_mcp import __version__
from colab_mcp.adapters.tab.frames import parse_json
from colab_mcp.adapters.tab.rpc import Rpc
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import NoAnswer, PageRefused
from colab_mcp.domain.jsontext import Json, joined

# Each tool's arguments and their types. A name that ends in `?` is one that we may leave out.
_EXPECTED = {
    "add_code_cell": {"cellIndex": "integer", "language": "string", "code": "string"},
    "add_text_cell": {"cellIndex": "integer", "content": "string"},
    "delete_cell": {"cellId": "string"},
    "get_cells": {
        "cellIndexStart?": "integer",
        "cellIndexEnd?": "integer",
        "includeOutputs?": "boolean",
    },
    "move_cell": {"cellId": "string", "cellIndex": "integer"},
    "run_code_cell": {"cellId": "string"},
    "update_cell": {"cellId": "string", "content": "string"},
}


class UnknownProtocol(Exception):
    """The page answered `initialize` with this version, which we don't speak."""


class ColabPage:
    def __init__(self, rpc: Rpc, call_deadline: float) -> None:
        self.extra_tools: list[Json] = []
        self.differences: dict[str, str] = {}
        self._rpc = rpc
        self._call_deadline = call_deadline

    async def initialize(self) -> None:
        client = {"name": "colab-mcp", "version": __version__}
        offer = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        answer = await self._rpc.request("initialize", offer, self._call_deadline)
        if answer.get("protocolVersion") not in HANDSHAKE_PROTOCOL_VERSIONS:
            raise UnknownProtocol(answer.get("protocolVersion"))
        self._rpc.notify("notifications/initialized")

    async def list_tools(self) -> None:
        tools: dict[str, Json] = {}
        params: Json = {}
        for _ in range(20):
            listing = await self._rpc.request("tools/list", params, self._call_deadline)
            tools |= {t["name"]: t for t in _objects(listing.get("tools")) if _has_text(t, "name")}
            if not _has_text(listing, "nextCursor"):
                break
            params = {"cursor": listing["nextCursor"]}
        self.extra_tools = [tool for name, tool in tools.items() if name not in _EXPECTED]
        found = {name: _difference(tools.get(name), _EXPECTED[name]) for name in _EXPECTED}
        self.differences = {name: how for name, how in found.items() if how}

    async def cells(
        self,
        start: int = 0,
        end: int | None = None,
        *,
        outputs: bool = False,
        deadline: float | None = None,
    ) -> list[Cell]:
        arguments: Json = {} if end is None else {"cellIndexEnd": end}
        if start or end is not None:
            arguments["cellIndexStart"] = start
        if outputs:
            arguments["includeOutputs"] = True
        cells = (await self._call("get_cells", arguments, deadline)).get("cells")
        if not isinstance(cells, list) or not all(_has_text(cell, "id") for cell in cells):
            raise self._unreadable("get_cells")
        return [_cell(cell) for cell in cells]

    async def add(self, index: int, source: str, language: str | None) -> str:
        tool = "add_code_cell" if language else "add_text_cell"
        content = {"language": language, "code": source} if language else {"content": source}
        result = await self._call(tool, {"cellIndex": index, **content})
        if not _has_text(result, "newCellId"):
            raise self._unreadable(tool)
        return str(result["newCellId"])

    async def update(self, cell_id: str, source: str, deadline: float | None = None) -> None:
        await self._call("update_cell", {"cellId": cell_id, "content": source}, deadline)

    async def move(self, cell_id: str, index: int) -> None:
        await self._call("move_cell", {"cellId": cell_id, "cellIndex": index})

    async def delete(self, cell_id: str) -> None:
        await self._call("delete_cell", {"cellId": cell_id})

    async def run(self, cell_id: str) -> list[Json]:
        result = await self._call("run_code_cell", {"cellId": cell_id}, math.inf)
        return _records(result.get("outputs"))

    async def forward(self, tool: str, arguments: Json) -> Json:
        return await self._request(tool, arguments)

    def hang_up(self, why: str) -> None:
        self._rpc.socket.hang_up(why)

    async def _request(self, tool: str, arguments: Json, deadline: float | None = None) -> Json:
        try:
            params = {"name": tool, "arguments": arguments}
            return await self._rpc.request("tools/call", params, deadline or self._call_deadline)
        except PageRefused as error:
            raise self._refused(tool, str(error)) from None

    async def _call(self, tool: str, arguments: Json, deadline: float | None = None) -> Json:
        """The result's object; empty if it has none, which only some callers mind."""
        result = await self._request(tool, arguments, deadline)
        value = result.get("structuredContent")
        if result.get("isError") or not isinstance(value, dict):
            text = "".join(joined(block.get("text")) for block in _objects(result.get("content")))
            if result.get("isError"):
                raise self._refused(tool, text)
            try:
                value = await parse_json(text.encode())
            except ValueError:
                value = None
        return value if isinstance(value, dict) else {}

    def _refused(self, tool: str, said: str) -> PageRefused:
        advice = self._changed(tool) or "get_cells shows the notebook as it is."
        return PageRefused(f"The Colab page refused {tool}: {said[:400].rstrip('.')}. {advice}")

    def _unreadable(self, tool: str) -> NoAnswer:
        advice = self._changed(tool) or "Colab may have changed: run `colab-mcp doctor --live`."
        return NoAnswer(f"The page's result for {tool} isn't in the known form. {advice}")

    def _changed(self, tool: str) -> str:
        how = self.differences.get(tool)
        return f"Colab has changed this tool ({how}): update colab-mcp." if how else ""


def _cell(cell: Json) -> Cell:
    count = cell.get("execution_count")
    return Cell(
        id=cell["id"],
        kind=joined(cell.get("cell_type")),
        source=joined(cell.get("source")),
        outputs=_records(cell.get("outputs")) or (),
        count=count if isinstance(count, int) and count > 0 else None,
    )


def _records(outputs: object) -> list[Json]:
    """A log may come as a list of lines. As one string it is cheap to keep, compare and weigh."""
    return [r | {"text": joined(r["text"])} if "text" in r else r for r in _objects(outputs)]


def _difference(tool: Json | None, expected: dict[str, str]) -> str:
    if tool is None:
        return "the page doesn't offer it"
    schema = _object(tool.get("inputSchema"))
    properties, required = _object(schema.get("properties")), schema.get("required")
    found = []
    for name, kind in ((name.rstrip("?"), kind) for name, kind in expected.items()):
        if name not in properties:
            found.append(f"{name} is gone")
        elif _object(properties[name]).get("type") != kind:
            found.append(f"{name} is no longer of type {kind}")
    names = {name.rstrip("?") for name in expected}
    for name in map(str, required if isinstance(required, list) else ()):
        if name not in expected:
            found.append(f"{name} is now required")
            names.add(name)
    found += [f"{name} is new" for name in properties if name not in names]
    return ", ".join(found)[:300]


def _has_text(value: object, key: str) -> bool:
    return isinstance(value, dict) and isinstance(value.get(key), str) and bool(value[key])


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
