"""`Page` on the real page. The only module that knows its tools' names and JSON."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from colab_mcp import __version__
from colab_mcp.adapters.tab.frames import parse_json
from colab_mcp.adapters.tab.rpc import Rpc
from colab_mcp.domain import jsontext
from colab_mcp.domain.cells import Cell
from colab_mcp.domain.errors import PageRefused, UnknownShape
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

# The field that says what each known kind of output is or holds. Other kinds pass as they come.
_OUTPUT_FIELDS: dict[str, tuple[str, type]] = {
    "stream": ("name", str),
    "display_data": ("data", dict),
    "execute_result": ("data", dict),
    "error": ("ename", str),
}
_MOST_QUOTED = 4000

T = TypeVar("T")


class _BadField(Exception):
    """The field of this name is missing from a result, or is of another type."""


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
        result = await self._call("get_cells", arguments, deadline)
        return self._read("get_cells", result, lambda value: _cells(value, outputs))

    async def add(self, index: int, source: str, language: str | None) -> str:
        tool = "add_code_cell" if language else "add_text_cell"
        content = {"language": language, "code": source} if language else {"content": source}
        result = await self._call(tool, {"cellIndex": index, **content})
        return self._read(tool, result, lambda value: _id(value, "newCellId"))

    async def update(self, cell_id: str, source: str, deadline: float | None = None) -> None:
        await self._call("update_cell", {"cellId": cell_id, "content": source}, deadline)

    async def move(self, cell_id: str, index: int) -> None:
        await self._call("move_cell", {"cellId": cell_id, "cellIndex": index})

    async def delete(self, cell_id: str) -> None:
        await self._call("delete_cell", {"cellId": cell_id})

    async def run(self, cell_id: str) -> list[Json]:
        result = await self._call("run_code_cell", {"cellId": cell_id}, math.inf)
        return self._read("run_code_cell", result, _records)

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

    async def _call(self, tool: str, arguments: Json, deadline: float | None = None) -> object:
        """What the result holds: its JSON, or else its text, or else all of it."""
        result = await self._request(tool, arguments, deadline)
        if isinstance(value := result.get("structuredContent"), dict) and not result.get("isError"):
            return value
        text = "".join(joined(block.get("text")) for block in _objects(result.get("content")))
        if result.get("isError"):
            raise self._refused(tool, text)
        try:
            return await parse_json(text.encode())
        except ValueError:
            return text or result

    def _read(self, tool: str, result: object, reader: Callable[[object], T]) -> T:
        """A field that is missing is never taken for an empty one: `1/0` would then be `ok`."""
        try:
            return reader(result)
        except _BadField as field:
            done = (
                "" if tool == "get_cells" else " The call may have taken effect: don't repeat it."
            )
            advice = self._changed(tool) or "Colab may have changed: run `colab-mcp doctor --live`."
            raise UnknownShape(
                f"The page's result for {tool} has an unknown shape (no usable `{field}`), so the "
                f"bridge read nothing from it. pageSaid quotes it.{done} {advice}",
                pageSaid=_quoted(result),
            ) from None

    def _refused(self, tool: str, said: str) -> PageRefused:
        advice = self._changed(tool) or "get_cells shows the notebook as it is."
        return PageRefused(f"The Colab page refused {tool}: {said[:400].rstrip('.')}. {advice}")

    def _changed(self, tool: str) -> str:
        how = self.differences.get(tool)
        return f"Colab has changed this tool ({how}): update colab-mcp." if how else ""


def _cells(result: object, with_outputs: bool) -> list[Cell]:
    return [_cell(cell, with_outputs) for cell in _field(result, "cells", list)]


def _cell(cell: Json, with_outputs: bool) -> Cell:
    cell_id, kind = _id(cell, "id"), _field(cell, "cell_type", str)
    count = cell.get("execution_count")
    return Cell(
        id=cell_id,
        kind=kind,
        source=_text(cell, "source"),
        outputs=(_records(cell) or ()) if with_outputs and kind == "code" else (),
        count=count if isinstance(count, int) and count > 0 else None,
    )


def _records(holder: object) -> list[Json]:
    return [_record(record) for record in _field(holder, "outputs", list)]


def _record(record: Json) -> Json:
    kind = _field(record, "output_type", str)
    if kind in _OUTPUT_FIELDS:
        _field(record, *_OUTPUT_FIELDS[kind])
    # A log may come as a list of lines. As one string it is cheap to keep, compare and weigh.
    return record | {"text": _text(record, "text")} if kind == "stream" else record


def _field(holder: object, name: str, types: type | tuple[type, ...]) -> Any:
    value = _object(holder).get(name)
    if not isinstance(value, types):
        raise _BadField(name)
    return value


def _id(holder: object, name: str) -> str:
    if not _has_text(holder, name):
        raise _BadField(name)
    return str(_object(holder)[name])


def _text(holder: object, name: str) -> str:
    """nbformat allows a string, or a list of strings."""
    value = _field(holder, name, (str, list))
    try:
        return value if isinstance(value, str) else "".join(value)
    except TypeError:
        raise _BadField(name) from None


def _quoted(result: object) -> str:
    """The start and the end, since a run's error comes last."""
    text = result if isinstance(result, str) else jsontext.dumps(result)
    cut, half = len(text) - _MOST_QUOTED, _MOST_QUOTED // 2
    return f"{text[:half]}[... {cut} characters cut]{text[-half:]}" if cut > 0 else text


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
