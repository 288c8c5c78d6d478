"""Getting the kernel's word on a cell, and from that and the page's, the cell's verdict."""

import time
from dataclasses import dataclass

import anyio

from colab_mcp.application.kernel.visit import Visit
from colab_mcp.application.runs.cell import CellRun
from colab_mcp.domain.cells import size_of
from colab_mcp.domain.errors import (
    ForeignKernel,
    Interrupted,
    MachineReplaced,
    NoAnswer,
    NoProof,
    NoSuchCell,
    PageError,
    Released,
    RemoteError,
    TabLost,
    UnknownShape,
)
from colab_mcp.domain.evidence import Ending, Word
from colab_mcp.domain.jsontext import Json
from colab_mcp.domain.ports import CALL_DEADLINE
from colab_mcp.domain.run import Inconclusive, Judged
from colab_mcp.domain.verdict import failure_in, is_vouched_for, judge
from colab_mcp.remote.endings import digest

# The notebook may show a cell's count a little later than the page replies. Reading again costs
# less than a question, unless the output is large.
_PAUSES_FOR_COUNT = (0.1, 0.4)
_SMALL_OUTPUT = 50_000
_SLOWEST_LINK = 1000
"""Bytes a second, from a hidden tab."""
_RELEASED = (
    "The machine was released, so the kernel was not asked how the cell ended: that would start a "
    "new one."
)


@dataclass(frozen=True)
class Answer:
    word: Word
    count: int | None
    """The cell's, when the kernel was asked."""


async def ask(run: CellRun, visit: Visit, patience: float) -> Answer:
    """One question, which a busy kernel holds, or the page turns away."""
    count, source = run.gathered.count, digest(run.gathered.before.source)
    try:
        reply = await visit.probe(
            "journal.look_up", patience, cell=run.cell_id, source=source, count=count
        )
    except ForeignKernel:
        return Answer(Word(is_foreign=True), count)
    except RemoteError as error:
        raise NoAnswer(str(error)) from None
    return Answer(_word_in(reply.value, run, count), count)


def awaited_since(run: CellRun, visit: Visit) -> float | None:
    """When the latest wait for the cell began. Whoever is queued behind it waits for it too."""
    times = [other.joined_at for other in visit.behind if other.holder and other is not visit]
    return max([*times, run.watch_began] if run.watchers else times, default=None)


def is_wanted(run: CellRun, visit: Visit) -> bool:
    """Asking about a cell that has lost its machine starts another, so someone must want it."""
    is_attended = time.monotonic() < run.watch_ended + run.timings.attention
    return is_attended or run.origin == "joined" or awaited_since(run, visit) is not None


async def conclude(
    run: CellRun, visit: Visit, answer: Answer | None
) -> tuple[Judged | Inconclusive, Word | None]:
    """Read how the cell ended, and ask the kernel unless its hooks or `answer` have said it all."""
    word = None
    try:
        await _read_the_end(run)
        word = await _get_word(run, visit, answer)
    except TabLost:
        if not failure_in(run.gathered.as_cell()):
            raise
    verdict = judge(run.gathered, word)
    if isinstance(verdict, Judged) or word:
        run.sent_cells.remove(run.gathered.before)
    if isinstance(verdict, Judged) and (run.gathered.count or (word and word.ending)):
        run.take(run.gathered.confirmed())
    if isinstance(verdict, Inconclusive) and not word and run.has_no_machine:
        verdict = Inconclusive(_RELEASED)
    return verdict, word


async def _read_the_end(run: CellRun) -> None:
    with anyio.move_on_after(CALL_DEADLINE + size_of(run.records) / _SLOWEST_LINK):
        for pause in (0, *_PAUSES_FOR_COUNT):
            is_large = size_of(run.records) > _SMALL_OUTPUT
            if run.gathered.count or (pause and (run.gathered.has_ended or is_large)):
                return
            await anyio.sleep(pause)
            try:
                await run.read()
            except UnknownShape:
                raise
            except (NoSuchCell, PageError):
                return


async def _get_word(run: CellRun, visit: Visit, answer: Answer | None) -> Word | None:
    evidence, kernel, count = run.gathered, run.door.machine.kernel, run.gathered.count
    # A question from before the cell had its count may have missed a record that the count finds.
    if answer and (answer.word.ending or answer.count == count):
        return answer.word
    if run.has_no_machine:
        return None
    if count and not answer and run.origin == "sent":
        # A foreign kernel's counts are only known to grow, until another takes its place.
        is_same_foreign = kernel.is_foreign and count >= (evidence.next_count or 0)
        if is_same_foreign or is_vouched_for(evidence):
            kernel.next_count, kernel.heard_at = count + 1, time.time()
            return Word(is_foreign=True) if is_same_foreign else None
    if visit.turn.done():
        is_worth_asking = bool(count) or is_wanted(run, visit)
    else:  # A failure that the page shows needn't wait behind another cell to be told.
        is_worth_asking = bool(count) and not failure_in(evidence.as_cell())
    if is_worth_asking:
        try:
            with run.asking() as stop, visit.until(stop):
                return await _ask_patiently(run, visit)
        except (Interrupted, Released, PageError):
            pass
        except MachineReplaced:
            if not count:
                raise
    return None


async def _ask_patiently(run: CellRun, visit: Visit) -> Word:
    """The page may hold a question or turn it away while the kernel restarts, or is another's."""
    await visit.wait_for_turn()
    evidence, timings, pause = run.gathered, run.timings, 0.25
    if failure_in(evidence.as_cell()):
        patience = timings.take_turns
    else:
        patience = timings.step if evidence.count else timings.restart
    give_up = time.monotonic() + patience
    while True:
        try:
            return (await ask(run, visit, give_up - time.monotonic())).word
        except NoProof:
            pause = min(pause * 2, 4)
            if not (evidence.outputs or evidence.count) or time.monotonic() + pause >= give_up:
                raise
        await anyio.sleep(pause)


def _word_in(said: Json, run: CellRun, count: int | None) -> Word:
    """What the journal's answer says of this run, since the cell may have run before."""
    evidence, now, entry = run.gathered, time.time(), said.get("entry")
    source, ending = digest(evidence.before.source), None
    ran = said.get("unrecorded", source)
    if entry:
        is_recent = run.sent_at is not None and entry["age"] <= now - run.sent_at
        is_same_source, is_counted = entry["source"] == source, entry["count"] == count
        # The user may have edited the cell since, or in the moment before it was sent.
        is_edited = is_counted and (is_recent or entry["id"]) and not evidence.was_rewritten
        if (is_same_source and (is_recent or is_counted)) or is_edited:
            ending = Ending(entry["count"], entry["kind"], entry["detail"])
        ran = entry["source"] if is_recent or is_counted else ran
    since = run.followed_since if run.origin == "joined" else run.sent_at or run.followed_since
    is_young = said["kernel_age"] < now - since
    died_under_it = None if said["died_in"] is None else said["died_in"] == source
    return Word(
        ending=ending,
        ran_other=ran != source,
        is_fresh=said["is_fresh"],
        is_another=run.is_in_another_kernel,
        died_under_it=died_under_it if is_young else False,
    )
