"""The rule for cells that are running."""

from collections.abc import Iterable

from colab_mcp.application.runs.cells import is_running
from colab_mcp.application.tabs import Tab
from colab_mcp.domain.errors import BridgeError


def refuse_to_delete_running(tab: Tab, cell_ids: Iterable[str]) -> None:
    """What the page does when a running cell is deleted is unknown."""
    for cell_id in cell_ids:
        if is_running(tab, cell_id):
            raise BridgeError(
                f"Nothing was changed: cell {cell_id} is running, and deleting it wouldn't stop "
                "it. Call wait_for_run, or ask the user to press Stop in the tab."
            )
