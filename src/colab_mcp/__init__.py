"""A bridge between a local MCP client and the Colab notebook open in the user's browser."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from colab_mcp.adapters.context_state import FE_CONNECTED_KEY as FE_CONNECTED_KEY
    from colab_mcp.adapters.context_state import PROXY_PORT_KEY as PROXY_PORT_KEY
    from colab_mcp.adapters.context_state import PROXY_TOKEN_KEY as PROXY_TOKEN_KEY
    from colab_mcp.adapters.context_state import ColabProxyMiddleware as ColabProxyMiddleware
    from colab_mcp.adapters.tab.listener import ColabWebSocketServer as ColabWebSocketServer
    from colab_mcp.domain.links import COLAB as COLAB
    from colab_mcp.domain.links import COLAB_ALT_DOMAIN as COLAB_ALT_DOMAIN
    from colab_mcp.domain.links import SCRATCH_PATH as SCRATCH_PATH
    from colab_mcp.domain.pairing import UI_CONNECTION_TIMEOUT as UI_CONNECTION_TIMEOUT
    from colab_mcp.proxy import ColabSessionProxy as ColabSessionProxy
    from colab_mcp.settings import Settings as Settings

__version__ = "0.3.0"

# Imported on first use, so that `--help` and the code in `remote` don't load FastMCP.
_HOMES = {
    "COLAB": "domain.links",
    "COLAB_ALT_DOMAIN": "domain.links",
    "FE_CONNECTED_KEY": "adapters.context_state",
    "PROXY_PORT_KEY": "adapters.context_state",
    "PROXY_TOKEN_KEY": "adapters.context_state",
    "SCRATCH_PATH": "domain.links",
    "UI_CONNECTION_TIMEOUT": "domain.pairing",
    "ColabProxyMiddleware": "adapters.context_state",
    "ColabSessionProxy": "proxy",
    "ColabWebSocketServer": "adapters.tab.listener",
    "Settings": "settings",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
