"""The tool that says what the kernel holds."""

from typing import Annotated

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.tabs import Tab
from colab_mcp.application.workflows.runtime import quick_visit
from colab_mcp.domain.jsontext import Json, size
from colab_mcp.tools.definition import tool
from colab_mcp.tools.render.results import Results

_SMALLEST_ENTRY = 25
_MOST_MODULES = 40
_NARROW = "search narrows the list by name."


def variables_tool(results: Results) -> Tool:
    @tool("adds")
    async def get_variables(
        tab: Tab, search: Annotated[str, Field(description="Part of a name.")] = ""
    ) -> ToolResult:
        """The kernel's variables: types, shapes and short values. May start a billed machine."""
        most = results.limit // _SMALLEST_ENTRY
        async with quick_visit(tab.door) as visit:
            found = (await visit.ask("variables.describe", search=search, most=most)).value
        shown: list[Json] = []
        result: Json = {"variables": shown}
        if modules := found["modules"]:
            result["modules"] = modules[:_MOST_MODULES]
        if cut := len(modules[_MOST_MODULES:]):
            result["modulesCut"] = cut
        left = results.room(result | {"variablesCut": found["total"], "note": _NARROW})
        for entry in found["variables"]:
            if (left := left - size(entry) - 1) < 0:
                break
            shown.append(entry)
        if cut := found["total"] - len(shown):
            result |= {"variablesCut": cut, "note": _NARROW}
        return results.of(tab, result)

    return get_variables
