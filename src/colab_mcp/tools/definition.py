"""From a typed function to an MCP tool with a flat schema.

`Tool.from_function` writes `anyOf` for each optional argument, which some clients mangle.
"""

import inspect
from collections.abc import Awaitable, Callable
from types import CodeType
from typing import Annotated, Any, Literal

from fastmcp.server.dependencies import get_context
from fastmcp.tools import Tool, ToolResult
from mcp.types import ToolAnnotations
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema

from colab_mcp.application.session import Sessions
from colab_mcp.application.tabs import Tabs
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json
from colab_mcp.settings import LEAST_OUTPUT
from colab_mcp.tools.render.results import failure

Function = Callable[..., Awaitable[ToolResult]]
Effect = Literal["reads", "adds", "may destroy", "opens a site", "runs code"]
"""Only the last two reach beyond the notebook, its machine and the workspace."""

CellId = Annotated[str, Field(min_length=1)]
Index = Annotated[int | None, Field(ge=0)]
Position = Annotated[int | None, Field(ge=0, description="Default: the end.")]
MaxBytes = Annotated[int | None, Field(ge=1)]
Wait = Annotated[float | None, Field(ge=0, allow_inf_nan=False)]
Limit = Annotated[float | None, Field(gt=0, allow_inf_nan=False)]

# Each bridge in a process defines the same tools again, and their models are slow to build.
_signatures: dict[CodeType, tuple[type[BaseModel], Json]] = {}


class _FlatSchema(GenerateJsonSchema):
    def nullable_schema(self, schema: Any) -> Json:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class BridgeTool(Tool):
    """A function whose first parameter is `tab` gets the tab that `notebook` names."""

    function: Function = Field(exclude=True)
    arguments: type[BaseModel] = Field(exclude=True)
    tabs: Any = Field(default=None, exclude=True)
    sessions: Any = Field(default=None, exclude=True)
    limit: int = Field(default=LEAST_OUTPUT, exclude=True)

    def get_meta(self) -> Any:
        """None, since FastMCP's empty tags would only lengthen the list that a model reads."""
        return None

    async def run(self, arguments: dict[str, Any]) -> ToolResult:
        # Models often send null for an argument that they mean to leave out.
        given = {name: value for name, value in arguments.items() if value is not None}
        try:
            values = dict(self.arguments.model_validate(given))
        except ValidationError as error:
            problems = "; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors())
            takes = ", ".join(self.parameters["properties"]) or "no arguments"
            return failure(BridgeError(f"Bad arguments ({problems}). {self.name} takes {takes}."))
        try:
            if "tab" in values:
                values["tab"] = self.tabs.find((values["tab"] or "").strip() or None)
                self.sessions.current.uses(values["tab"])
            return await self.function(**values)
        except BridgeError as error:
            return failure(error, self.limit)


def tool(effect: Effect) -> Callable[[Function], Tool]:
    """The function's docstring is the description, and its arguments go in camelCase."""

    def define(function: Function) -> Tool:
        if function.__code__ not in _signatures:
            _signatures[function.__code__] = _signature(function)
        arguments, schema = _signatures[function.__code__]
        return BridgeTool(
            name=function.__name__,
            description=" ".join((function.__doc__ or "").split()),
            parameters=schema,
            annotations=ToolAnnotations(
                read_only_hint=effect == "reads",
                destructive_hint=effect in ("may destroy", "runs code"),
                open_world_hint=effect in ("opens a site", "runs code"),
            ),
            function=function,
            arguments=arguments,
        )

    return define


def in_tabs(tabs: Tabs, sessions: Sessions, limit: int, *groups: Tool | list[Tool]) -> list[Tool]:
    """The tools as one list, each able to find its tab."""
    tools = [tool for group in groups for tool in (group if isinstance(group, list) else [group])]
    context = {"tabs": tabs, "sessions": sessions, "limit": limit}
    return [tool.model_copy(update=context) for tool in tools]


def request_id() -> str:
    """That of the call being served. One made in-process has none."""
    request = get_context().request_context
    return str(request.request_id) if request else "in-process"


async def progress(seconds: float, message: str) -> None:
    await get_context().report_progress(seconds, message=message)


def _signature(function: Function) -> tuple[type[BaseModel], Json]:
    fields: Json = {
        name: (each.annotation, ... if each.default is each.empty else each.default)
        for name, each in inspect.signature(function).parameters.items()
    }
    if fields.pop("tab", None):
        fields["tab"] = str | None, Field(None, alias="notebook")
    config = ConfigDict(alias_generator=to_camel, extra="forbid")
    arguments = create_model(function.__name__, __config__=config, **fields)
    return arguments, _schema(arguments)


def _schema(arguments: type[BaseModel]) -> Json:
    """Bounds are left to the validator, since every byte of the list is read by a model."""
    schema = arguments.model_json_schema(schema_generator=_FlatSchema)
    kept = ("type", "items", "enum", "default", "description")
    schema["properties"] = {
        name: {key: rule[key] for key in kept if rule.get(key) is not None}
        for name, rule in schema["properties"].items()
    }
    del schema["title"]
    return schema
