"""What reading cells has shown, that a later run's verdict depends on."""

from collections.abc import Iterable

from colab_mcp.domain.cells import Cell, fingerprint
from colab_mcp.domain.shell import defined_in, releases_the_machine, uses_shell


class CellMemory:
    def __init__(self) -> None:
        self._shell_functions: set[str] = set()
        self._releasing_functions: set[str] = set()
        self._counted: dict[str, int] = {}
        """The fingerprint of each cell that was seen with an execution count."""

    def learn(self, cells: Iterable[Cell]) -> None:
        for cell in cells:
            if cell.count is not None:
                self._counted[cell.id] = fingerprint(cell.source)
            if cell.is_code and "def " in cell.source:
                if self.uses_shell(cell.source):
                    self._shell_functions.update(defined_in(cell.source))
                if self.may_release(cell.source):
                    self._releasing_functions.update(defined_in(cell.source))

    def forget(self, cell_id: str) -> None:
        self._counted.pop(cell_id, None)

    def uses_shell(self, source: str) -> bool:
        return uses_shell(source, self._shell_functions)

    def may_release(self, source: str) -> bool:
        return releases_the_machine(source, self._releasing_functions)

    def may_be_running(self, cell: Cell) -> bool:
        """A running cell has no count. Nor have many saved ones, so only the kernel can tell."""
        if cell.count is not None:
            return False
        if cell.outputs:
            return cell.outputs[-1].get("output_type") not in ("error", "execute_result")
        return self._counted.get(cell.id) == fingerprint(cell.source)
