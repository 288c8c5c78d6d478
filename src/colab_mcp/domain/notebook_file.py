"""A notebook file, and the parts of it that the page's tools can neither set nor show."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from colab_mcp.domain.cells import SCRATCH_CELL, Cell
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.matching import likeness, match

_KINDS = ("code", "markdown", "raw")
_ALIKE = 0.5


@dataclass(frozen=True, slots=True)
class FileCell:
    cell: Cell
    extras: Json = field(default_factory=dict)
    """Its metadata and attachments; for a cell of an unknown type, all of it."""

    @property
    def is_known(self) -> bool:
        return self.cell.kind in _KINDS


@dataclass(frozen=True)
class NotebookFile:
    cells: Sequence[FileCell] = ()
    metadata: Json = field(default_factory=dict)

    @property
    def known(self) -> list[FileCell]:
        return [each for each in self.cells if each.is_known]

    @property
    def language(self) -> str:
        """One of the three that the page takes."""
        said = (
            self._said("kernelspec", "language")
            or self._said("language_info", "name")
            or self._said("kernelspec", "name")
        ).lower()
        return "r" if said in ("r", "ir") else "julia" if said.startswith("julia") else "python"

    @property
    def accelerator(self) -> str | None:
        """The hardware that the notebook asks for, such as "GPU (T4)"."""
        model = self._said("colab", "gpuType")[:20]
        kind = str(self.metadata.get("accelerator") or ("GPU" if model else "")).upper()
        if kind not in ("GPU", "TPU"):
            return None
        return f"{kind} ({model})" if model else kind

    def _said(self, section: str, key: str) -> str:
        fields = self.metadata.get(section)
        return str(fields.get(key) or "") if isinstance(fields, dict) else ""


@dataclass(frozen=True, slots=True)
class _Origin:
    was: FileCell
    file_metadata: Json


class Origins:
    """The files that the notebook's cells came from, so that an export loses nothing of them."""

    def __init__(self) -> None:
        self._origins: dict[str, _Origin] = {}

    def note(self, cell_id: str, origin: FileCell, file: NotebookFile) -> None:
        self._origins[cell_id] = _Origin(origin, file.metadata)

    def match(self, file: NotebookFile, cells: Sequence[Cell]) -> dict[int, int]:
        """As `match`, for the file's known cells. The page gave each imported cell a new id."""
        in_file = [each.cell for each in file.known]
        ids = {cell.id for cell in in_file}
        renamed = [
            replace(cell, id=origin.was.cell.id)
            if cell.id not in ids and (origin := self._origin(cell))
            else cell
            for cell in cells
        ]
        return match(in_file, renamed)

    def restore(self, cells: Sequence[Cell], replaced: NotebookFile) -> NotebookFile:
        """The cells as a file, with the parts that the file it replaces or their origins had."""
        known, pairs = replaced.known, self.match(replaced, cells)
        if not any(
            self._is_same(known[ours].cell, cells[theirs]) for ours, theirs in pairs.items()
        ):
            replaced, pairs = NotebookFile(), {}
        origins = [self._origin(cell) for cell in cells]
        earlier = {index: origin.was for index, origin in enumerate(origins) if origin}
        earlier |= {theirs: known[ours] for ours, theirs in pairs.items()}
        metadata: Json = {}
        for origin in filter(None, reversed(origins)):
            metadata |= origin.file_metadata
        unknown = _unknown_cells(replaced, pairs)
        restored = unknown[-1]
        for index, cell in enumerate(cells):
            was = earlier.get(index, FileCell(cell))
            kind = "code" if cell.is_code else "raw" if was.cell.kind == "raw" else "markdown"
            restored += [FileCell(replace(cell, kind=kind), was.extras), *unknown[index]]
        return NotebookFile(restored, replaced.metadata if pairs else metadata)

    def _origin(self, cell: Cell) -> _Origin | None:
        origin = self._origins.get(cell.id)
        # This id is in every scratch notebook, so the source must agree too.
        if origin and cell.id == SCRATCH_CELL and likeness(origin.was.cell, cell) < _ALIKE:
            return None
        return origin

    def _is_same(self, in_file: Cell, in_tab: Cell) -> bool:
        """Whether a matched pair shows that the file is a version of this notebook."""
        origin = self._origin(in_tab)
        ids = {in_tab.id, origin and origin.was.cell.id} - {SCRATCH_CELL}
        return in_file.id in ids or likeness(in_file, in_tab) >= _ALIKE


def _unknown_cells(file: NotebookFile, pairs: dict[int, int]) -> dict[int, list[FileCell]]:
    """The file's cells of unknown types, by the index of the tab's cell that they follow."""
    following: dict[int, list[FileCell]] = defaultdict(list)
    position, above = 0, -1
    for each in file.cells:
        if each.is_known:
            position, above = position + 1, pairs.get(position, above)
        else:
            following[above].append(each)
    return following
