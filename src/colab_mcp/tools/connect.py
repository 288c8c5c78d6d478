"""The tool that pairs a tab."""

from functools import partial
from typing import Annotated

from fastmcp.tools import Tool, ToolResult
from pydantic import Field

from colab_mcp.application.notebook.pairing import Asker
from colab_mcp.application.session import Sessions
from colab_mcp.application.tabs import Tabs
from colab_mcp.domain import jsontext
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.gpu import Gpu
from colab_mcp.domain.links import parse_link
from colab_mcp.domain.ports import BrowserLauncher
from colab_mcp.tools.definition import progress, tool
from colab_mcp.tools.render.results import text_block

_LONGEST_NAME = 40


def connect_tool(tabs: Tabs, sessions: Sessions, browser: BrowserLauncher, timeout: float) -> Tool:
    @tool("opens a site")
    async def open_colab_browser_connection(
        notebook_url: Annotated[
            str | None,
            Field(description="A Colab, Drive or GitHub link, or scratch. Default: the last one."),
        ] = None,
        open_browser: Annotated[
            bool, Field(description="False returns a link and a pairing code for the user.")
        ] = True,
        gpu: Annotated[
            Gpu | None, Field(description="What the machine should have. Ask only if needed.")
        ] = None,
        notebook: Annotated[
            str | None,
            Field(description="A short name, to pair one more tab. Other tools then take it."),
        ] = None,
    ) -> ToolResult:
        """Opens a Colab notebook in the user's browser and waits for them to click Connect,
        which unlocks the notebook tools. Returns true once connected (at once if already),
        otherwise false with the reason and advice. Another notebookUrl switches that tab to it.
        """
        name = (notebook or "").strip() or None
        if name and (len(name) > _LONGEST_NAME or "/" in name or not name.isprintable()):
            raise BridgeError(
                f"notebook takes a name of up to {_LONGEST_NAME} characters, such as train. A "
                "link goes in notebookUrl."
            )
        if notebook_url and notebook_url.strip():
            parse_link(notebook_url)  # A bad link mustn't use up a name.
        tab, session = tabs.open(name), sessions.current
        pairing = tab.pairing
        switching = partial(sessions.refusing_once, "Switching notebooks", [tab])
        asker = Asker(session, browser, timeout, progress, switching)
        diagnosis = await pairing.connect(notebook_url, open_browser, asker, gpu)
        is_paired, more = diagnosis is None, {}
        if diagnosis:
            more = {"reason": diagnosis.reason, "advice": diagnosis.advice}
            more |= pairing.secrets(diagnosis)
        if gpu:
            more["note"] = pairing.gpu_advice(gpu)
        session.uses(tab)
        if found := session.take_introduction(tab):
            more["notice"] = found
        values = [is_paired, more] if more else [is_paired]
        blocks = [text_block(jsontext.dumps(value)) for value in values]
        return ToolResult(blocks, {"result": is_paired, **more})

    return open_colab_browser_connection
