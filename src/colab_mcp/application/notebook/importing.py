"""Writing a file's cells into the notebook, many to a trip, and checking what came of it."""

from collections.abc import Callable, Collection, Iterator, Sequence

from colab_mcp.application.notebook.editor import Editor
from colab_mcp.application.notebook.notebook import MOST_AT_ONCE, in_trips, together
from colab_mcp.domain.cells import Cell, fingerprint
from colab_mcp.domain.errors import PageError, PageRefused
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.notebook_file import NotebookFile, Origins
from colab_mcp.domain.ordering import Disorder

_CHARACTERS_AT_ONCE = 2**20
_TRIES_AT_ORDER = 6


class Import:
    """One import. It counts what it has done in `facts` as it goes, so they hold after a failure.

    A position is the index of a cell among the file's cells of known types.
    """

    def __init__(
        self,
        editor: Editor,
        file: NotebookFile,
        origins: Origins,
        facts: Json,
        is_stopping: Callable[[], bool],
    ) -> None:
        self.notes: list[str] = []
        """What the agent should know of the outcome."""
        self._editor = editor
        self._notebook = editor.notebook
        self._file = file
        self._cells = file.known
        self._origins = origins
        self._facts = facts
        self._is_stopping = is_stopping
        self._ids: dict[int, str] = {}
        """The notebook's cell for each position."""
        self._changed: list[int] = []
        self._surplus: list[Cell] = []
        self._before: list[Cell] = []

    @property
    def surplus(self) -> list[str]:
        """The cells that `update` would delete."""
        return [cell.id for cell in self._surplus]

    async def append(self) -> bool:
        """Add the file's cells at the end. Returns false if it was stopped first."""
        existing = [cell.id for cell in await self._notebook.all_cells()]
        self._facts["firstIndex"] = len(existing)
        wanted = [(position, len(existing)) for position in range(len(self._cells))]
        refusal = await self._add(wanted)
        cells = await self._put_in_order(below=existing)
        added = set(self._ids.values())
        indexes = (index for index, cell in enumerate(cells) if cell.id in added)
        self._facts["firstIndex"] = next(indexes, len(cells))
        return self._conclude(cells, refusal)

    async def plan_update(self, path: str) -> None:
        """Compare the notebook with the file, and raise `Guarded` if a person's edit would go."""
        guard, asked = self._editor.guard, self._editor.asked
        self._before = await self._notebook.all_cells()
        cells = [cell for cell in self._before if not cell.is_temporary]
        pairs = self._origins.match(self._file, cells)
        matched, at_risk = set(pairs.values()), []
        for position, index in sorted(pairs.items()):
            source, cell = self._cells[position].cell.source, cells[index]
            self._ids[position] = cell.id
            if source.replace("\r\n", "\n") != cell.source.replace("\r\n", "\n"):
                self._changed.append(position)
            if fingerprint(source) != fingerprint(cell.source):
                at_risk.append(cell)
        self._surplus = [cell for index, cell in enumerate(cells) if index not in matched]
        guard.check((c for c in at_risk + self._surplus if not guard.is_saved(c, path)), asked)
        for position, index in pairs.items():
            self._origins.note(cells[index].id, self._cells[position], self._file)
            if cells[index].source == self._cells[position].cell.source:
                guard.saved(cells[index], path)

    async def update(self) -> bool:
        """Carry out the plan. Returns false if it was stopped first."""
        # Sources are replaced first, which leaves the user the least time to type after the check.
        for trip in in_trips(self._changed):
            for outcome in await together(map(self._write, trip)):
                if outcome:
                    raise outcome
        refusal = await self._add(list(self._places_of_new_cells()))
        cells = await self._put_in_order()
        if not self._conclude(cells, refusal):
            return False
        # Deleting comes last, so a failure loses nothing and the notebook is never left empty.
        await self._delete_surplus(cells)
        return True

    def _places_of_new_cells(self) -> Iterator[tuple[int, int]]:
        indexes = {cell.id: index for index, cell in enumerate(self._before)}
        index = 0
        for position in range(len(self._cells)):
            if position in self._ids:
                index = indexes[self._ids[position]] + 1
            else:
                yield position, index

    async def _write(self, position: int) -> None:
        cell_id, source = self._ids[position], self._cells[position].cell.source
        await self._notebook.write(cell_id, source)
        self._editor.guard.wrote(cell_id, source)
        self._facts["cellsUpdated"] += 1

    async def _add(self, wanted: list[tuple[int, int]]) -> PageRefused | None:
        """Add each position at its index, which counts in the notebook as it was before."""
        # A trip's cells go last first. Then no index depends on another call of the trip, so none
        # is past the end, and a page that serves calls in order leaves nothing to mend.
        for trip in self._trips(sorted(wanted, key=lambda each: each[1])):
            if self._is_stopping():
                break
            shift = self._facts["cellsAdded"]
            await together(self._insert(position, index + shift) for position, index in trip[::-1])
            if refused := [position for position, _ in trip[::-1] if position not in self._ids]:
                # The user may have deleted cells, which would put the index past the end.
                end = await self._notebook.length()
                for outcome in await together(self._insert(position, end) for position in refused):
                    if outcome:
                        return outcome
        return None

    def _trips(self, wanted: list[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
        trip, characters = [], 0
        for position, index in wanted:
            trip.append((position, index))
            characters += len(self._cells[position].cell.source)
            if len(trip) == MOST_AT_ONCE or characters >= _CHARACTERS_AT_ONCE:
                yield trip
                trip, characters = [], 0
        if trip:
            yield trip

    async def _insert(self, position: int, index: int) -> None:
        origin = self._cells[position]
        language = self._file.language if origin.cell.is_code else None
        self._ids[position] = await self._notebook.insert(index, origin.cell.source, language)
        self._editor.guard.wrote(self._ids[position], origin.cell.source)
        self._origins.note(self._ids[position], origin, self._file)
        self._facts["cellsAdded"] += 1

    async def _put_in_order(self, below: Collection[str] = ()) -> list[Cell]:
        """Move the file's cells until a read shows them in order, and return that read."""
        wanted = [self._ids[position] for position in sorted(self._ids)]
        for tries in range(_TRIES_AT_ORDER + 1):
            cells = await self._notebook.all_cells()
            disorder = Disorder([cell.id for cell in cells], wanted, below)
            if not (moves := disorder.fewest_moves()):
                return cells
            if tries < _TRIES_AT_ORDER:
                for moves_of_round in disorder.rounds() if tries else [moves]:
                    for trip in in_trips(moves_of_round):
                        await together(self._notebook.page.move(*move) for move in trip)
        raise PageError(
            "The file's cells are out of order: the notebook keeps changing, or the page doesn't "
            "move them. get_cells with outline=true shows how they stand."
        )

    def _conclude(self, cells: Sequence[Cell], refusal: PageRefused | None) -> bool:
        """Compare the last read with the file. Returns whether every cell has been written."""
        if refusal:
            missing = [n for n in range(len(self._cells)) if n not in self._ids]
            raise PageRefused(
                f"{refusal} notAdded has the indexes of the file's cells that are missing.",
                notAdded=missing,
            )
        sources = {cell.id: fingerprint(cell.source) for cell in cells}
        if differing := [
            cell_id
            for position, cell_id in sorted(self._ids.items())
            if sources.get(cell_id) != fingerprint(self._cells[position].cell.source)
        ]:
            self._facts["differing"] = differing
            self.notes.append(
                "The cells under differing aren't as in the file: the user changed or deleted "
                "them meanwhile, or the page didn't take their whole source."
            )
        return len(self._ids) == len(self._cells)

    async def _delete_surplus(self, cells: Sequence[Cell]) -> None:
        planned = {cell.id: cell.source for cell in self._surplus}
        going = [cell.id for cell in cells if planned.get(cell.id) == cell.source]
        if kept := [c.id for c in cells if planned.get(c.id, c.source) != c.source]:
            self._facts["kept"] = kept
            self.notes.append("The cells under kept stay, since the user edited them meanwhile.")
        if going:
            refused = await self._notebook.remove_all(going)
            self._facts["cellsDeleted"] = len(going) - len(refused)
            if refused:
                raise PageRefused("The page didn't delete every cell.", kept=refused + kept)


def remarks_on(file: NotebookFile, facts: Json) -> Iterator[str]:
    """Notes on what an import can't carry into the tab. Their details go into `facts`."""
    if accelerator := file.accelerator:
        facts["accelerator"] = accelerator
        yield (
            f"The file asks for a {accelerator}, which an import can't set. Unless the tab has "
            "one, ask the user to choose it under Runtime > Change runtime type."
        )
    if skipped := [
        {"index": index, "cell_type": each.cell.kind[:40]}
        for index, each in enumerate(file.cells)
        if not each.is_known
    ]:
        facts["skipped"] = skipped
        yield "The file's cells under skipped are of unknown types, and were left out."
