"""What reading outputs costs as they grow, and how long it keeps other threads waiting."""

import asyncio
import time

from colab_mcp.domain.cells import stream
from colab_mcp.tools.render.budget import fit_outputs
from colab_mcp.tools.render.outputs import clean, unseen
from tests.benchmarks.rig import plot, table, training_log


def _log(scale):
    return training_log(3_000_000 * scale)[0]["text"]


def _bars(scale):
    states = (f"\r{n % 100:3}%|{'█' * (n % 10):10}| {n} [00:01<00:09]" for n in range(10**9))
    return "".join(next(states) + "\n" * (n % 100 == 99) for n in range(70_000 * scale))


# Each makes a cell's records at the usual size, or at ten times that.
GROWING = {
    "A log of 3 MB": lambda scale: [stream(_log(scale))],
    "The same, as a list of lines": lambda scale: [stream(_log(scale).splitlines(keepends=True))],
    "The same, in colour": lambda scale: [stream(_log(scale).replace("\n", "\x1b[0m\r\n"))],
    "The same, with one progress bar": lambda scale: [stream("\r0%\r9%\n" + _log(scale))],
    "3 MB of progress bars": lambda scale: [stream(_bars(scale))],
    "20 plots": lambda scale: [plot(40_000)[0] for _ in range(20 * scale)],
}


async def _measure(records):
    """The time to report what is new, and the longest that the event loop waited meanwhile."""
    shown = clean(records)

    def report():
        began = time.thread_time()
        fit_outputs(unseen(clean([*records, stream("one more line\n")]), shown), 10_000, "id")
        fit_outputs(shown, 10_000, "id")
        return time.thread_time() - began

    work, stall = asyncio.create_task(asyncio.to_thread(report)), 0
    while not work.done():
        began = time.perf_counter()
        await asyncio.sleep(0.001)
        stall = max(stall, time.perf_counter() - began)
    return work.result(), stall


async def main():
    rows = []
    for name, make in GROWING.items():
        (usual, _), (large, stall) = [await _measure(make(scale)) for scale in (1, 10)]
        rows.append([name, *(f"{seconds * 1000:.1f}" for seconds in (usual, large, stall))])
    table(["Outputs, in ms", "Usual size", "Ten times that", "Longest stall"], rows)
