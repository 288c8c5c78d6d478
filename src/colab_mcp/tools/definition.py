"""From a typed function to an MCP tool with a flat schema.

`Tool.from_function` writes `anyOf` for each optional argument, which some clients mangle, and
builds every validator at start-up.
"""

import inspect
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Annotated, Any, Literal, get_args, get_origin

from fastmcp.server.dependencies import get_context
from fastmcp.tools import Tool, ToolResult
from mcp.types import ToolAnnotations
from pydantic import ConfigDict, Field, ValidationError, validate_call
from pydantic.alias_generators import to_camel

from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.tools.render.results import failure

Function = Callable[..., Awaitable[ToolResult]]
Effect = Literal["reads", "adds", "may destroy"]

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}

CellId = Annotated[str, Field(min_length=1)]
Index = Annotated[int | None, Field(ge=0)]
Position = Annotated[int | None, Field(ge=0, description="Default: the end.")]
MaxBytes = Annotated[int | None, Field(ge=1, description="A lower limit than the server's.")]
Wait = Annotated[
    float | None,
    Field(ge=0, allow_inf_nan=False, description="How long to wait for the end; usually 25."),
]


class BridgeTool(Tool):
    function: Function = Field(exclude=True)

    @cached_property
    def _validated(self) -> Function:
        return validate_call(config=ConfigDict(alias_generator=to_camel))(self.function)

    def get_meta(self) -> Any:
        """None, since FastMCP's empty tags would only lengthen the list that a model reads."""
        return None

    async def run(self, arguments: dict[str, Any]) -> ToolResult:
        # Models often send null for an argument that they mean to leave out.
        given = {name: value for name, value in arguments.items() if value is not None}
        try:
            return await self._validated(**given)
        except ValidationError as error:
            problems = "; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors())
            takes = ", ".join(self.parameters["properties"]) or "no arguments"
            return failure(BridgeError(f"Bad arguments ({problems}). {self.name} takes {takes}."))
        except BridgeError as error:
            return failure(error)


def tool(effect: Effect) -> Callable[[Function], Tool]:
    """The function's docstring is the description, and its arguments go in camelCase."""

    def define(function: Function) -> Tool:
        parameters = inspect.signature(function).parameters.values()
        schema: Json = {
            "type": "object",
            "properties": {to_camel(p.name): _property(p) for p in parameters},
            "additionalProperties": False,
        }
        if required := [to_camel(p.name) for p in parameters if p.default is p.empty]:
            schema["required"] = required
        return BridgeTool(
            name=function.__name__,
            description=" ".join((function.__doc__ or "").split()),
            parameters=schema,
            annotations=ToolAnnotations(
                read_only_hint=effect == "reads", destructive_hint=effect == "may destroy"
            ),
            function=function,
        )

    return define


async def progress(seconds: float, message: str) -> None:
    await get_context().report_progress(seconds, message=message)


def _property(parameter: inspect.Parameter) -> Json:
    kind, field = parameter.annotation, None
    if get_origin(kind) is Annotated:
        kind, field = get_args(kind)
    if get_origin(kind) is Literal:
        schema: Json = {"type": "string", "enum": list(get_args(kind))}
    elif list[str] in (kind, *get_args(kind)):
        schema = {"type": "array", "items": {"type": "string"}}
    else:
        schema = {"type": _TYPES[(get_args(kind) or (kind,))[0]]}
    for constraint in field.metadata if field else ():
        if hasattr(constraint, "ge"):
            schema["minimum"] = constraint.ge
    if parameter.default not in (parameter.empty, None):
        schema["default"] = parameter.default
    if field and field.description:
        schema["description"] = field.description
    return schema
