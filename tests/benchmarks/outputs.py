"""What reading outputs costs as they grow, and how long it keeps other threads waiting."""

import asyncio
import time
import tracemalloc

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
    "The same, a record for each state": lambda scale: [
        stream("\r" + state) for state in _bars(scale).split("\r")
    ],
    "20 plots": lambda scale: [plot(40_000)[0] for _ in range(20 * scale)],
}


def _page(html):
    return [{"output_type": "display_data", "data": {"text/html": html}}]


def _plotly(traces):
    return _page(f'<script>Plotly.newPlot("id", {traces}, {{}})</script>')


ABSURD = {
    "A chart of 10 million points": lambda: _plotly(f'[{{"y":[{"1," * 10**7}1]}}]'),
    "A chart nested 100,000 deep": lambda: _plotly("[" * 10**5 + "]" * 10**5),
    "A table of a million rows": lambda: _page("<table>" + "<tr><td>1<td>2" * 10**6),
    "Tables nested 100,000 deep": lambda: _page("<table><tr><td>" * 10**5),
    "A tag with a million attributes": lambda: _page("<a" + " b" * 10**6 + ">"),
    "A data address of 100 MB": lambda: _page(f'<img src="data:image/png;base64,{"A" * 10**8}">'),
}


def _time_and_memory(records):
    began = time.thread_time()
    fit_outputs(clean(records), 10_000, "id")
    seconds = time.thread_time() - began
    tracemalloc.start()
    fit_outputs(clean(records), 10_000, "id")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return f"{seconds * 1000:.0f} ms", f"{peak / 10**6:.0f} MB"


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
    rows = [[name, *_time_and_memory(make())] for name, make in ABSURD.items()]
    table(["Past a limit", "Time", "Peak memory"], rows)
