"""Telling the agent how a run stands. What it has been shown is kept here, and steers no run."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from fastmcp.tools import ToolResult

from colab_mcp.application.files.report import Pulled
from colab_mcp.application.runs.batch import Batch, status_in_batch
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.application.runs.job import Job
from colab_mcp.application.runs.run import Run
from colab_mcp.application.tabs import Tab
from colab_mcp.application.workflows.cells import batches_with
from colab_mcp.domain.cells import prompt_in, unanswered_question
from colab_mcp.domain.errors import BridgeError
from colab_mcp.domain.jsontext import Json, size
from colab_mcp.domain.run import Phase
from colab_mcp.tools.render.budget import fit_outputs
from colab_mcp.tools.render.outputs import Output, clean, unseen
from colab_mcp.tools.render.results import Attachments, Results, off_the_loop
from colab_mcp.tools.render.rows import Row, fit_rows

_HELP = re.compile(r"(?m)^[ \t]*(?:\?\S+|[%\w.*]+\?\??|%pinfo2? .*)[ \t]*$")
_LAST_LINES, _LAST_CHARACTERS = 5, 300

_MUST_STAY = (
    "The Colab tab and this computer must stay up{}, or results stop coming home and Colab may "
    "take the machine."
)
_WITH_ITS_RANGE = "They come home with its range: wait_for_run on {} before you read them."

Shown = dict[Run, list[Output] | None]
"""The output that the agent has had of each run; None once that is all of an ended run."""


@dataclass
class _News:
    """What a run had at one moment. It counts as shown only once the result is made."""

    run: Run
    summary: Json
    outputs: list[Output] | None
    fresh: list[Output]


class _Seen(WeakKeyDictionary[Run, list[Output] | None]):
    """As `Shown`, for all of one agent's runs."""


class _PulledMarks(WeakKeyDictionary[Run, int]):
    """How far one agent has been told of each run's pulled files."""


class Reports:
    def __init__(self, results: Results) -> None:
        self._results = results

    @property
    def _shown(self) -> "_Seen":
        return self._results.session.own(_Seen)

    def shown(self, runs: Sequence[Run]) -> Shown:
        """Taken before a wait, so that two calls that wait at once both get the output."""
        parts = (part for run in runs for part in (run, *_parts(run)))
        return {part: self._shown.get(part, []) for part in parts}

    async def one(
        self, tab: Tab, run: Run, shown: Shown, remark: str = "", max_bytes: int | None = None
    ) -> ToolResult:
        state, result = run.state, self._with_files(tab, run, _summary(run))
        if _has_broken(run):
            error = BridgeError(state.note, **state.facts)
            return self._results.failure(tab, error, {} if state.phase is Phase.REFUSED else result)
        was_over = _is_final(run)
        news = await self._news(_parts(run) or [run], shown)
        current = run.current if isinstance(run, Batch) and run.needs_kernel else None
        speaker = current if current and not current.over else run
        notes = [
            remark,
            speaker.state.note,
            *map(_hint, news),
            run.finishing,
            self._what_must_stay(run),
        ]
        if shown.get(run, []) is None and isinstance(run, CellRun | Batch | Job):
            notes.append("Its output was already returned; read_cell has all of it.")
        if note := " ".join(filter(None, notes)):
            result["note"] = note
        attachments = self._results.attachments()
        beside = result | {
            "outputs": [],
            "imagesNotShown": 999,
            "notice": self._results.session.news(tab),
        }
        room = self._results.room(beside, max_bytes)
        if isinstance(run, Batch):
            result |= await _cells(run, news if run.parts else [], room, attachments)
        elif isinstance(run, CellRun | Job):
            fresh = await attachments.attach(news[0].fresh, run.id)
            result["outputs"] = await off_the_loop(run.records, fit_outputs, fresh, room, run.id)
        self._mark_shown(news)
        if isinstance(run, Batch) and was_over:
            self._shown[run] = None
        return self._results.of(tab, result, attachments)

    async def several(
        self, tab: Tab, runs: Sequence[Run], shown: Shown, max_bytes: int | None
    ) -> ToolResult:
        """A batch's cells aren't listed here: a wait for it alone has them."""
        if refusal := next((r.state for r in runs if r.state.phase is Phase.REFUSED), None):
            raise BridgeError(refusal.note)
        news, attachments = await self._news(runs, shown), self._results.attachments()
        rows = []
        for each in news:
            note = " ".join(filter(None, (each.run.state.note, _hint(each), each.run.finishing)))
            key = "error" if _has_broken(each.run) else "note"
            entry = self._with_files(tab, each.run, each.summary) | ({key: note} if note else {})
            fresh = each.fresh if isinstance(each.run, CellRun | Job) else []
            rows.append(Row(each.run.id, entry, fresh, is_urgent=not each.run.needs_kernel))
        beside = {"runs": [], "imagesNotShown": 999, "notice": self._results.session.news(tab)}
        entries = await fit_rows(rows, self._results.room(beside, max_bytes), attachments)
        pairs = zip(news, entries, strict=True)
        self._mark_shown([each for each, entry in pairs if "outputs" in entry or not each.fresh])
        return self._results.of(tab, {"runs": entries}, attachments)

    def _with_files(self, tab: Tab, run: Run, summary: Json) -> Json:
        """Only the files that are new to this agent; and for a lost run, what is left of it."""
        sync, marks = dict(summary.get("sync", {})), self._results.session.own(_PulledMarks)
        if isinstance(pulled := sync.get("pulled"), Pulled):
            sync["pulled"], marks[run] = pulled.since(marks.get(run, 0)), pulled.mark
            summary = summary | {"sync": {key: value for key, value in sync.items() if value}}
        if isinstance(run, CellRun) and run.state.outcome and tab.project.has_results:
            for batch in batches_with(tab.target, run):
                summary = summary | {"results": _WITH_ITS_RANGE.format(batch.id)}
        is_elsewhere = isinstance(run, Job) and run.missing_in and run.status == "unconfirmed"
        if not (summary["status"] == "lost" or is_elsewhere):
            return summary
        left = {"checkpoint": tab.project.tally.checkpoint}
        if isinstance(run, Job) and self._shown.get(run):
            text = "".join(output.text for output in self._shown[run] or ())
            left["lastLines"] = "\n".join(text[-_LAST_CHARACTERS:].splitlines()[-_LAST_LINES:])
        return summary | {key: value for key, value in left.items() if value}

    def _what_must_stay(self, run: Run) -> str:
        is_first = isinstance(run, Job) and run.status == "running" and run not in self._shown
        may_close = self._results.sessions.outlasts_its_client
        client = " (this client may close)" if may_close else ", as must this client"
        return _MUST_STAY.format(client) if is_first else ""

    async def _news(self, runs: Sequence[Run], shown: Shown) -> list[_News]:
        # Each run's state and records are taken together, before anything can pause.
        moments = [(run, _summary(run), run.records, _is_final(run)) for run in runs]

        def sort_out() -> list[_News]:
            news = []
            for run, summary, records, is_final in moments:
                earlier = shown.get(run, [])
                outputs = [] if earlier is None else clean(records)
                fresh = unseen(outputs, earlier) if earlier else outputs
                # A cell that is picked up again gives its output from the start. A job goes on.
                is_adrift = summary["status"] in ("lost", "unconfirmed") and isinstance(
                    run, CellRun
                )
                kept = None if is_final else [] if is_adrift else outputs
                news.append(_News(run, summary, kept, fresh))
            return news

        return await off_the_loop([record for run in runs for record in run.records], sort_out)

    def _mark_shown(self, news: Sequence[_News]) -> None:
        for each in news:
            if not isinstance(each.run, Batch):
                self._shown[each.run] = each.outputs


def _summary(run: Run) -> Json:
    summary = {"runId": run.id, **run.facts, **_outcome(run)}
    finishing = {"finishing": True} if run.finishing else {}
    return summary | finishing | {"elapsedSeconds": round(run.seconds, 1)}


def _outcome(run: Run) -> Json:
    outcome = run.state.outcome
    why = {"cause": outcome.cause, "exitCode": outcome.exit_code} if outcome else {}
    return {"status": run.status} | {key: value for key, value in why.items() if value is not None}


def _parts(run: Run) -> Sequence[Run]:
    return run.parts if isinstance(run, Batch) else ()


def _is_final(run: Run) -> bool:
    """Whether its output will not change any more."""
    may_go_on = isinstance(run, Job) and run.may_restart and run.lacks_results
    return not (run.needs_kernel or run.state.is_open or may_go_on)


def _has_broken(run: Run) -> bool:
    return run.state.phase in (Phase.REFUSED, Phase.FAILED)


async def _cells(batch: Batch, news: list[_News], room: int, attachments: Attachments) -> Json:
    """A status per cell; or, where that is too much, counts and the cells that say most."""
    rows = []
    for part, each in zip(batch.parts, news, strict=True):
        why: Json = {key: each.summary[key] for key in ("cause", "exitCode") if key in each.summary}
        is_same = each.summary["status"] == part.status
        status = status_in_batch(part) if is_same else "running"
        is_urgent = status not in ("ok", "queued", "notRun")
        rows.append(
            Row(part.id, {"cellId": part.id, "status": status, **why}, each.fresh, is_urgent)
        )
    cut = {"cellsCut": f"read_cell cellId={batch.id} has every cell's status and output"}
    counts = {"counts": dict(Counter(row.entry["status"] for row in rows))}
    room -= size(cut | counts)
    chosen = rows
    if size([row.entry for row in rows]) > (room // 2 if any(r.outputs for r in rows) else room):
        # An entry takes about 50 bytes, and is of little use without some of its output.
        telling = [row for row in rows if row.outputs or row.is_urgent]
        first = sorted(telling, key=lambda row: row.is_urgent)[-max(room // 300, 1) :]
        chosen = [row for row in telling if row in first]
    entries = await fit_rows(chosen, room, attachments)
    is_cut = any(row.outputs and "outputs" not in e for row, e in zip(chosen, entries, strict=True))
    return {"cells": entries} | (counts | cut if chosen is not rows else cut if is_cut else {})


def _hint(news: _News) -> str:
    run = news.run
    if isinstance(run, Job) and run.leftovers:
        return "It left processes running: stop_run ends them, and sync_project pulls their files."
    if not isinstance(run, CellRun) or run.evidence is None:
        return ""
    if not run.needs_kernel:
        asks_for_help = (
            run.status == "ok" and not run.records and _HELP.search(run.evidence.before.source)
        )
        return (
            "`?` shows its help only in the tab: call help() on it instead."
            if asks_for_help
            else ""
        )
    last = news.outputs[-1].text if news.outputs else ""
    if unanswered_question(last) and re.search(r"(?m)^\s*[!%]|= *!", run.evidence.before.source):
        return (
            "A shell command seems to be waiting for typing: only the user can answer it, in the "
            "tab, or press Stop there."
        )
    # Its prompt may be its only output, so a little text still counts as silence.
    is_silent = sum(len(output.text) for output in news.fresh) < 200
    prompt = prompt_in(run.evidence.before.source) if is_silent else None
    return (
        f"It calls {prompt}, so it is probably waiting for the user in the tab." if prompt else ""
    )
