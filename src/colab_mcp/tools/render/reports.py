"""Waiting for a run, and telling the agent how it stands."""

import time
from collections import Counter
from collections.abc import Awaitable
from dataclasses import dataclass

from fastmcp.tools import ToolResult

from colab_mcp.application.runs.cell_run import CellRun, status_in_batch
from colab_mcp.application.runs.registry import Run, Runs
from colab_mcp.domain.cells import prompt_in
from colab_mcp.domain.jsontext import Json, size
from colab_mcp.tools.definition import progress
from colab_mcp.tools.render.budget import fit_outputs, share_out
from colab_mcp.tools.render.outputs import Output, clean, unseen
from colab_mcp.tools.render.results import Attachments, Results

Shown = dict[Run, list[Output] | None]

_RESUMABLE = ("lost", "unconfirmed")
_NOT_STARTED = ("queued", "notRun")
_LONGEST_WAIT = 24 * 3600
_LEAST_PER_CELL = 500


@dataclass
class _News:
    """What a run had at one moment. It counts as shown only once the result is made."""

    run: Run
    over: bool
    outputs: list[Output]
    fresh: list[Output]

    @classmethod
    def of(cls, run: Run, shown: Shown) -> "_News":
        earlier = shown.get(run, [])
        if earlier is None and run.over:
            return cls(run, True, [], [])
        outputs = clean(run.records)
        return cls(run, run.over, outputs, unseen(outputs, earlier) if earlier else outputs)

    def mark_shown(self) -> None:
        # Such a job may yet be found, so it keeps its place in the log.
        final = self.over and not (self.run.kind == "job" and self.run.status in _RESUMABLE)
        self.run.shown = None if final else self.outputs


class Reports:
    def __init__(self, runs: Runs, results: Results, default_wait: float) -> None:
        self._runs = runs
        self._results = results
        self._default_wait = default_wait

    async def after_waiting(
        self, starting: Awaitable[Run], seconds: float | None, *, only_new: bool = False
    ) -> ToolResult:
        """The time that `starting` takes is part of the wait."""
        began = time.monotonic()
        run = await starting
        # Taken before the wait, so that two calls that wait at once both get the output.
        shown = _shown(run) if only_new else {}
        seconds = min(self._default_wait if seconds is None else seconds, _LONGEST_WAIT)
        await self._runs.wait(run, seconds - (time.monotonic() - began), progress)
        return await self._report(run, shown, "")

    async def now(self, run: Run, remark: str) -> ToolResult:
        return await self._report(run, _shown(run), remark)

    async def _report(self, run: Run, shown: Shown, remark: str) -> ToolResult:
        result: Json = {"runId": run.id, **run.facts, "status": run.status}
        if run.failure:
            run.shown = None
            return self._results.failure(run.failure, result if run.accepted else {})
        result["elapsedSeconds"] = round(run.seconds, 1)
        news = [_News.of(part, shown) for part in run.parts or (run,)]
        notes = [remark, run.note, *map(_hint, news)]
        if shown.get(run, []) is None and run.over and run.kind in ("cell", "cells", "job"):
            notes.append("Its output was already returned; read_cell has all of it.")
        if note := " ".join(filter(None, notes)):
            result["note"] = note
        attachments, over = self._results.attachments(), run.over
        if run.kind == "cells":
            result |= await self._cells(run, news, result, attachments)
        elif run.kind in ("cell", "job"):
            room = self._results.room(result | {"outputs": [], "imagesNotShown": 999})
            result["outputs"] = fit_outputs(
                await attachments.attach(news[0].fresh, run.id), room, run.id
            )
        for each in news:
            each.mark_shown()
        if run.parts and over:
            run.shown = None
        return self._results.of(result, attachments)

    async def _cells(
        self, batch: Run, news: list[_News], beside: Json, attachments: Attachments
    ) -> Json:
        """A status per cell; or, where that is too much, counts and the cells that say most."""
        rows: list[tuple[Json, _News]] = [
            ({"cellId": n.run.id, "status": status_in_batch(n.run)}, n) for n in news if batch.parts
        ]
        summary = {
            "counts": dict(Counter(entry["status"] for entry, _ in rows)),
            "cellsCut": f"read_cell cellId={batch.id} has every cell's status and output",
        }
        left = self._results.room(beside | summary | {"cells": [], "imagesNotShown": 999})

        def least(row: tuple[Json, _News]) -> int:
            needed = sum(len(output.text) * 2 + 150 for output in row[1].fresh)
            return size(row[0]) + 12 + min(needed, _LEAST_PER_CELL)

        chosen = rows
        if sum(map(least, rows)) > left:
            telling = [r for r in rows if r[1].fresh or r[0]["status"] not in ("ok", *_NOT_STARTED)]
            chosen, budget = [], left * 2 // 3
            while telling and ((budget := budget - least(telling[-1])) >= 0 or not chosen):
                chosen.insert(0, telling.pop())
        attached = [(e, await attachments.attach(n.fresh, n.run.id)) for e, n in chosen if n.fresh]
        left -= sum(size(entry) + 1 for entry, _ in chosen) + len(attached) * len(',"outputs":')
        fitted = share_out(
            attached,
            left,
            lambda row: sum(len(output.text) + 70 for output in row[1]),
            lambda row, share: fit_outputs(row[1], share, row[0]["cellId"]),
        )
        for (entry, _), records in zip(attached, fitted, strict=True):
            entry["outputs"] = records
        return {"cells": [entry for entry, _ in chosen]} | ({} if chosen is rows else summary)


def _shown(run: Run) -> Shown:
    return {each: each.shown for each in (run, *run.parts)}


def _hint(news: _News) -> str:
    run = news.run
    if not isinstance(run, CellRun) or run.over or not run.sent or not run.before:
        return ""
    # Its prompt may be its only output, so a little text still counts as silence.
    is_silent = sum(len(output.text) for output in news.fresh) < 200
    prompt = prompt_in(run.before.source) if is_silent else None
    return (
        f"It calls {prompt}, so it is probably waiting for the user in the tab." if prompt else ""
    )
